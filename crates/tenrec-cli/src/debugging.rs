//! The flags of `tenrec run` that look inside the model.

use std::path::{Path, PathBuf};

use clap::Args;
use serde_json::{Value as Json, json};
use tenrec::{Context, Signature, internal};
use tenrec_core::{Result, Value, ensure};
use tenrec_debug::{Settings, Tools, WatchedOutput};
use tenrec_runtime::observe::Content;

use crate::{json, npy, run};

#[derive(Args)]
#[command(next_help_heading = "Debugging")]
pub struct DebugArguments {
    /// Fail at the first node that computes a NaN or an infinity, and describe it
    #[arg(long)]
    check_numerics: bool,
    /// Let the nodes whose names match compute NaNs and infinities
    #[arg(long, value_name = "REGEX", requires = "check_numerics")]
    unchecked: Option<String>,
    /// Also show the nodes whose names match, or with --output-dir, save them
    #[arg(long, value_name = "REGEX")]
    watch: Option<String>,
    /// Write a dump for TensorBoard's Debugger V2
    #[arg(long, value_name = "DIR")]
    dump: Option<PathBuf>,
    /// Write a trace for Perfetto, in Chrome's JSON format
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    /// Write an HTML page with the graph, and each node's time, memory and values
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
}

/// The outputs of the watched nodes.
pub struct Watched(Vec<WatchedOutput>);

impl DebugArguments {
    /// Does `work`, which runs `signature` of the model at `path`.
    pub fn run<T>(
        self,
        (context, signature, path): (&Context, &Signature, &Path),
        watch_folder: Option<PathBuf>,
        work: impl Fn() -> Result<T>,
    ) -> Result<(T, Watched)> {
        let DebugArguments { check_numerics, unchecked, watch, dump, trace, report } = self;
        let title = path.display().to_string();
        let settings =
            Settings { check_numerics, unchecked, watch, watch_folder, dump, trace, report, title };
        let names = || internal::survey(signature).into_iter().flat_map(|survey| survey.nodes);
        let tools = Tools::start(&settings, || names().map(|node| node.name).collect())?;
        Ok((tools.during_repeatable(internal::engine(context), work)?, Watched(tools.watched())))
    }
}

impl Watched {
    /// An output may take the file of a watched node only if it has the same content.
    pub fn check_room(&self, path: &Path, output: &Value) -> Result<()> {
        for seen in self.0.iter().filter(|seen| seen.file.as_deref() == Some(path)) {
            let mut content = Vec::new();
            npy::write(output, &mut content)?;
            let (name, shown) = (&seen.name, path.display());
            ensure!(
                std::fs::read(path)? == content,
                "an output would replace node '{name}' in {shown}"
            );
        }
        Ok(())
    }

    pub fn text(&self) -> String {
        let describe = |WatchedOutput { name, executions, latest, file, .. }: &WatchedOutput| {
            let times =
                if *executions > 1 { format!(", the last of {executions}") } else { String::new() };
            let rest = match (latest, file) {
                (_, Some(file)) => format!(" -> {}\n", file.display()),
                (Content::Tensor(value), None) => format!("\n{}", run::summary(value)),
                _ => "\n".into(),
            };
            format!("{name}: {latest}{times}{rest}")
        };
        self.0.iter().map(describe).collect()
    }

    pub fn added_to(&self, mut report: Json) -> Result<Json> {
        for WatchedOutput { name, executions, latest, file, .. } in &self.0 {
            let fields = &mut report["watched"][name];
            *fields = match (latest, file) {
                (Content::Tensor(value), _) => {
                    json!({ "dtype": value.dtype().name(), "shape": value.shape()[..] })
                }
                _ => json!({ "dtype": latest.to_string() }),
            };
            fields["executions"] = json!(executions);
            match (latest, file) {
                (_, Some(file)) => fields["file"] = json!(file.to_string_lossy()),
                (Content::Tensor(value), None) => fields["values"] = json::write(value)?,
                _ => {}
            }
        }
        Ok(report)
    }
}
