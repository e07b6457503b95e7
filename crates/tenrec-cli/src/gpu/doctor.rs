//! `tenrec doctor`.

use std::env::consts::{ARCH, OS};

use clap::Args;
use serde_json::{Value as Json, json};
use tenrec_core::{Result, bail, ensure};
use tenrec_gpu::doctor::{Examination, Finding, examine};
use tenrec_gpu::{Adapter, Environment, Info, Saved, samples};
use tenrec_runtime::device::Choice;

use super::{describe, details, progress};
use crate::Report;

#[derive(Args)]
pub struct Arguments {
    /// The GPU to examine [default: every GPU:n]
    #[arg(long, value_name = "DEVICE")]
    device: Option<String>,
    /// Only the checks whose names contain this, such as matmul
    #[arg(long, value_name = "TEXT", default_value = "", hide_default_value = true)]
    only: String,
}

/// For each device, what was found, or why it could not be examined.
pub struct Diagnosis(Vec<(&'static Info, Result<Examination>)>);

pub fn doctor(arguments: Arguments) -> Result<Diagnosis> {
    let environment = Environment::read()?;
    let adapters = match arguments.device.map(|name| Choice::of(&name, &environment, true)) {
        None => environment.searched(),
        Some(choice) => match choice? {
            Choice::Gpu(adapter) => vec![adapter],
            Choice::Other(_) => bail!("GPUs are compared with the CPU, so name a GPU"),
        },
    };
    let mut samples = samples();
    samples.retain(|sample| sample.name.contains(&arguments.only));
    ensure!(!samples.is_empty(), "no check has '{}' in its name", arguments.only);
    let (cpu, mut diagnosis) = (tenrec_cpu::Cpu::new(Some(1)), Vec::new());
    for adapter @ Adapter { info, .. } in adapters {
        let announced = (1..).zip(&samples).map(|(number, sample)| {
            progress::show(|_| {
                format!("{}: {number} of {}, {}", info.api, samples.len(), sample.name)
            });
            sample
        });
        let found =
            pollster::block_on(examine(adapter, &environment.settings(info), &cpu, announced));
        if let Some(found) = found.as_ref().ok().filter(|found| !found.suspects.is_empty()) {
            Saved::edit(|saved| saved.avoid(info, &found.suspects))?;
        }
        diagnosis.push((info, found));
    }
    Ok(Diagnosis(diagnosis))
}

fn verdict(found: &Examination) -> String {
    let Examination { passed, unsupported, shaders, findings, suspects } = found;
    let mut text = format!(
        "  checks  {passed} passed, {} failed, {unsupported} left to the CPU; {shaders} shaders compiled\n",
        findings.len()
    );
    for Finding { sample, fault, is_rejection } in findings {
        let kind = if *is_rejection { "REJECTED" } else { "WRONG" };
        text += &format!("  {kind} {sample}: {}\n", fault.trim().replace('\n', "\n      "));
    }
    if !suspects.is_empty() {
        text += &format!("  From now on the CPU stands in for: {}\n", suspects.join(", "));
    }
    text
}

impl Report for Diagnosis {
    fn text(&self) -> Result<String> {
        let mut text = format!("tenrec {} on {OS} {ARCH}\n", env!("CARGO_PKG_VERSION"));
        for (info, found) in &self.0 {
            let found = found.as_ref().map_or_else(|error| format!("  FAILED {error}\n"), verdict);
            text += &format!("\n{}\n{}{found}", info.name, details(info));
        }
        let none = "There is no GPU to examine. `tenrec devices` says why.\n";
        Ok(if self.0.is_empty() { text + none } else { text })
    }

    fn json(&self) -> Result<Json> {
        let finding = |it: &Finding| json!({ "check": it.sample, "fault": it.fault, "rejected": it.is_rejection });
        let device = |(info, found): &(&Info, Result<Examination>)| {
            let mut device = describe(info);
            device["checks"] = match found {
                Err(error) => json!({ "error": error.message() }),
                Ok(found) => json!({
                    "passed": found.passed,
                    "unsupported": found.unsupported,
                    "shaders": found.shaders,
                    "failed": Vec::from_iter(found.findings.iter().map(finding)),
                    "avoided": found.suspects,
                }),
            };
            device
        };
        let (version, devices) =
            (env!("CARGO_PKG_VERSION"), Vec::from_iter(self.0.iter().map(device)));
        Ok(json!({ "version": version, "os": OS, "arch": ARCH, "devices": devices }))
    }

    fn is_success(&self) -> bool {
        self.0.iter().all(|(_, found)| found.as_ref().is_ok_and(|found| found.findings.is_empty()))
    }
}
