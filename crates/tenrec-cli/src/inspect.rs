//! `tenrec inspect`.

use clap::Args;
use serde_json::{Map, Value as Json, json};
use tenrec::{Context, Model, Quantization, Result, Signature, TensorSpec, internal};
use tenrec_graph::compile::Survey;

use crate::model::ModelArguments;
use crate::table::table;
use crate::{Report, quantized};

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    model: ModelArguments,
    /// Also list the nodes, by the names that `run --output` takes
    #[arg(long)]
    nodes: bool,
    /// Exit with 1 if a signature cannot run
    #[arg(long)]
    check: bool,
}

pub struct Inspection {
    model: Model,
    signatures: Vec<(Signature, Survey)>,
    lists_nodes: bool,
    checks: bool,
}

pub fn inspect(arguments: Arguments) -> Result<Inspection> {
    let Arguments { model: wanted, nodes, check } = arguments;
    let model = internal::open(Context::global()?, &wanted.model, wanted.tags().as_deref())?;
    wanted.note_choice(&model);
    let names = match &wanted.signature {
        Some(name) => vec![name.as_str()],
        None => model.signatures().collect(),
    };
    let mut signatures = Vec::new();
    for name in names {
        let signature = model.signature(name)?;
        let survey = internal::survey(&signature)?;
        signatures.push((signature, survey));
    }
    Ok(Inspection { model, signatures, lists_nodes: nodes, checks: check })
}

fn size(bytes: u64) -> String {
    match bytes {
        0..1_000_000 => format!("{:.1} kB", bytes as f64 / 1e3),
        _ => format!("{:.1} MB", bytes as f64 / 1e6),
    }
}

fn line(side: &str, spec: &TensorSpec) -> String {
    let quantization = spec.quantization().map(|it| format!(", {}", quantized::describe(it)));
    format!("  {side:8}{spec}{}\n", quantization.unwrap_or_default())
}

fn verdict(survey: &Survey) -> String {
    const SHOWN: usize = 5;
    let mut text = match survey.missing().join(", ") {
        none if none.is_empty() && survey.faults.is_empty() => {
            "  Tenrec has all of these ops.\n".into()
        }
        none if none.is_empty() => none,
        missing => format!("  Tenrec lacks these ops: {missing}\n"),
    };
    text.extend(survey.faults.iter().take(SHOWN).map(|it| format!("  Tenrec cannot run {it}\n")));
    if let more @ 1.. = survey.faults.len().saturating_sub(SHOWN) {
        text += &format!("  It cannot run {more} more nodes.\n");
    }
    text
}

fn specs(specs: &[TensorSpec]) -> Map<String, Json> {
    let fields = |spec: &TensorSpec| {
        let mut fields = json!({ "dtype": spec.dtype().name(), "shape": spec.shape() });
        if let Some(Quantization { scale, zero_point }) = spec.quantization() {
            fields["quantization"] = json!({ "scale": scale, "zero_point": zero_point });
        }
        fields
    };
    specs.iter().map(|spec| (spec.name().to_owned(), fields(spec))).collect()
}

impl Report for Inspection {
    fn text(&self) -> Result<String> {
        let file = internal::file(&self.model);
        let tags = if file.tags.is_empty() {
            String::new()
        } else {
            format!(", tags {}", file.tags.join(","))
        };
        let mut text = format!("{}, {}{tags}\n", file.format, size(file.size_on_disk));
        for (signature, survey) in &self.signatures {
            text += &format!("\nsignature {}\n", signature.name());
            text.extend(signature.inputs().iter().map(|spec| line("input", spec)));
            text.extend(signature.outputs().iter().map(|spec| line("output", spec)));
            text += &format!("  ops     {} nodes\n", survey.ops.values().sum::<usize>());
            let rows = survey.ops.iter().map(|(op, count)| vec![count.to_string(), op.clone()]);
            text += &table("    ", "><", &Vec::from_iter(rows));
            text += &verdict(survey);
            if self.lists_nodes {
                let rows =
                    survey.nodes.iter().map(|node| vec![node.op.into(), node.name.to_string()]);
                text += &format!("  nodes\n{}", table("    ", "<<", &Vec::from_iter(rows)));
            }
        }
        Ok(text)
    }

    fn is_success(&self) -> bool {
        !self.checks || self.signatures.iter().all(|(_, survey)| survey.verdict().is_ok())
    }

    fn json(&self) -> Result<Json> {
        let describe = |(signature, survey): &(Signature, Survey)| {
            let mut fields = json!({
                "inputs": specs(signature.inputs()),
                "outputs": specs(signature.outputs()),
                "ops": survey.ops,
                "missing_ops": survey.missing(),
                "faults": Vec::from_iter(survey.faults.iter().map(ToString::to_string)),
            });
            if self.lists_nodes {
                let node = |node: &tenrec_graph::compile::Label| json!({ "name": *node.name, "op": node.op });
                fields["nodes"] = survey.nodes.iter().map(node).collect();
            }
            (signature.name().to_owned(), fields)
        };
        let file = internal::file(&self.model);
        Ok(json!({
            "format": file.format.to_string(),
            "bytes": file.size_on_disk,
            "tags": file.tags,
            "signatures": Map::from_iter(self.signatures.iter().map(describe)),
        }))
    }
}
