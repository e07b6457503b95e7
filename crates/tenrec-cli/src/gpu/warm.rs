//! `tenrec warm`.

use clap::Args;
use serde_json::{Value as Json, json};
use tenrec::{Result, internal};
use tenrec_gpu::Counts;

use crate::Report;
use crate::model::ContextArguments;
use crate::workload::Workload;

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    workload: Workload,
    #[command(flatten)]
    device: ContextArguments,
}

pub struct Warmed(Counts);

/// Runs the model once, since which shaders it needs may depend on what it computes.
pub fn warm(arguments: Arguments) -> Result<Warmed> {
    let context = arguments.device.context()?;
    let signature = arguments.workload.model.load(&context)?;
    let inputs = arguments.workload.inputs(&signature)?;
    signature.run(inputs.iter().map(|(name, input)| (&name[..], input)))?;
    Ok(Warmed(internal::engine(&context).gpu_counts()))
}

impl Report for Warmed {
    fn text(&self) -> Result<String> {
        Ok(format!("{} shaders compiled, {} already cached\n", self.0.compiles, self.0.cache_hits))
    }

    fn json(&self) -> Result<Json> {
        Ok(json!({ "compiled": self.0.compiles, "cached": self.0.cache_hits }))
    }
}
