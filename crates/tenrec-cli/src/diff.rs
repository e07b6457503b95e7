//! `tenrec diff`.

use std::path::PathBuf;

use clap::Args;
use serde_json::{Value as Json, json};
use tenrec::{Context, Precision, internal};
use tenrec_core::{Result, ensure};
use tenrec_debug::diff::{self, Comparison, Difference, Reproducer, Tolerance};
use tenrec_runtime::Engine;

use crate::Report;
use crate::inputs::InputArguments;
use crate::model::{ContextArguments, ModelArguments};

const UNOPTIMIZED: &str = "unoptimized";

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    model: ModelArguments,
    #[command(flatten)]
    inputs: InputArguments,
    #[command(flatten)]
    device: ContextArguments,
    /// The device to trust, or `unoptimized` for the same one without folding and fusion
    /// [default: CPU:0, or `unoptimized` if that is the device]
    #[arg(long, value_name = "DEVICE")]
    against: Option<String>,
    /// How far floats may differ, as a share of the largest in their tensor
    /// [default: 0.001, and 0.03 for 16-bit floats]
    #[arg(long, value_name = "SHARE")]
    rtol: Option<f64>,
    /// How far floats may differ on top of that
    #[arg(long, value_name = "AMOUNT", default_value_t = Tolerance::default().absolute)]
    atol: f64,
    /// Save the node that differs there, as a small model with its inputs
    #[arg(long, value_name = "DIR")]
    save: Option<PathBuf>,
}

pub struct Verdict {
    device: String,
    against: String,
    tolerance: Tolerance,
    comparison: Comparison,
    reproducer: Option<Result<Reproducer>>,
}

pub fn diff(arguments: Arguments) -> Result<Box<dyn Report>> {
    let Some(precision) = arguments.device.precision.filter(|&it| it != Precision::Float32) else {
        return Ok(Box::new(first_difference(arguments)?));
    };
    let Arguments { model, inputs, device, against, rtol, save, .. } = arguments;
    let is_alone = against.is_none() && rtol.is_none() && save.is_none();
    ensure!(
        is_alone,
        "--precision compares with float32, and takes no --against, --rtol or --save"
    );
    let signature = model.load(&device.context()?)?;
    let mut tensors = inputs.read(&signature)?;
    crate::workload::make_up_inputs(&signature, 1, &mut tensors)?;
    Ok(Box::new(crate::tune::sources(&signature, tensors, precision)?))
}

fn first_difference(arguments: Arguments) -> Result<Verdict> {
    let Arguments { model, inputs, device, against, rtol, atol, save } = arguments;
    let is_usable = |amount: f64| amount.is_finite() && amount >= 0.0;
    ensure!(
        rtol.is_none_or(is_usable) && is_usable(atol),
        "a tolerance must be a number from 0 up"
    );
    let tolerance = Tolerance { relative: rtol, absolute: atol };
    let settings = || device.settings().precision(Precision::Float32);
    let subject = settings().build()?;
    let name = internal::engine(&subject).default_device_name()?.to_owned();
    let against =
        against.unwrap_or_else(|| if name == "CPU:0" { UNOPTIMIZED } else { "CPU:0" }.into());
    let reference = match &*against {
        UNOPTIMIZED | "unoptimised" => internal::unoptimized(&subject)?,
        other => settings().device(other).strict_device(false).build()?,
    };
    let run = |context: &Context, attach: &mut dyn FnMut(&Engine)| {
        let signature = model.load(context)?;
        let mut tensors = inputs.read(&signature)?;
        crate::workload::make_up_inputs(&signature, 1, &mut tensors)?;
        attach(internal::engine(context));
        let outputs = signature.run(tensors.iter().map(|(name, x)| (&**name, x)))?;
        outputs.into_iter().map(|(name, x)| Ok((name, internal::value(&x)?))).collect()
    };
    let comparison = diff::compare(
        &|attach| run(&subject, attach),
        &|attach| run(&reference, attach),
        tolerance,
    )?;
    let save = save.filter(|_| comparison.difference.is_some());
    let reproducer = save.map(|folder| comparison.save_reproducer(&folder));
    Ok(Verdict { device: name, against, tolerance, comparison, reproducer })
}

impl Verdict {
    /// The arguments with which `tenrec` shows the difference again.
    fn command(&self, Reproducer { model, feeds }: &Reproducer) -> Vec<String> {
        let mut words = vec!["diff".into(), model.display().to_string()];
        let mut flag = |name: &str, value: String| words.extend([name.into(), value]);
        feeds.iter().for_each(|(name, file)| flag("-i", format!("{name}={}", file.display())));
        flag("--device", self.device.clone());
        flag("--against", self.against.clone());
        self.tolerance.relative.into_iter().for_each(|share| flag("--rtol", share.to_string()));
        if self.tolerance.absolute != Tolerance::default().absolute {
            flag("--atol", self.tolerance.absolute.to_string());
        }
        words
    }
}

fn quoted(word: &str) -> String {
    match word.chars().all(|c| c.is_alphanumeric() || "-_./:=".contains(c)) {
        true => word.into(),
        false => format!("'{}'", word.replace('\'', r"'\''")),
    }
}

impl Report for Verdict {
    fn text(&self) -> Result<String> {
        let Verdict { device, against, comparison, .. } = self;
        let Some(Difference { node, slot, execution, mismatch, fused, .. }) =
            &comparison.difference
        else {
            let count = comparison.executions;
            return Ok(format!(
                "{device} agrees with {against} in all {count} executions of nodes\n"
            ));
        };
        let mut text = match (node.op, execution) {
            ("", _) => format!(
                "{device} differs from {against} in output '{}', but at no watched node\n",
                node.name
            ),
            (_, 0) => format!("{device} first differs from {against} at {node}\n"),
            _ => format!(
                "{device} first differs from {against} at {node}, execution {}\n",
                execution + 1
            ),
        };
        text += &format!("  output {slot}: {mismatch}\n");
        if !fused.is_empty() {
            text += "  it agrees on its own, and differs in one kernel of:\n";
            text.extend(fused.iter().map(|node| format!("    {node}\n")));
        }
        Ok(match &self.reproducer {
            None => text,
            Some(Err(error)) => format!("{text}no reproducer was saved: {error}\n"),
            Some(Ok(reproducer)) => {
                let words =
                    Vec::from_iter(self.command(reproducer).iter().map(|word| quoted(word)));
                format!("{text}to see it again:\n  tenrec {}\n", words.join(" "))
            }
        })
    }

    fn json(&self) -> Result<Json> {
        let difference = self.comparison.difference.as_ref().map(|difference| {
            let Difference { node, slot, execution, mismatch, fused, .. } = difference;
            let fused = Vec::from_iter(fused.iter().map(|node| &*node.name));
            let mut fields =
                json!({ "node": *node.name, "op": node.op, "slot": slot, "fused": fused });
            (fields["execution"], fields["mismatch"]) = (json!(execution + 1), json!(mismatch));
            fields
        });
        let mut report =
            json!({ "executions": self.comparison.executions, "difference": difference });
        match &self.reproducer {
            Some(Ok(reproducer)) => report["reproducer"] = json!(self.command(reproducer)),
            Some(Err(error)) => report["reproducer_error"] = json!(error.message()),
            None => {}
        }
        Ok(report)
    }

    fn is_success(&self) -> bool {
        self.comparison.difference.is_none()
    }
}
