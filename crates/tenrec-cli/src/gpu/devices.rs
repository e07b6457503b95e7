//! `tenrec devices`.

use clap::Args;
use serde_json::{Value as Json, json};
use tenrec_core::{Result, ensure};
use tenrec_gpu::{Adapter, Api, Environment, Saved, adapters};
use tenrec_runtime::device::Choice;
use tenrec_runtime::eager::{DeviceName, DeviceSpec};

use super::{describe, details};
use crate::Report;

#[derive(Args)]
pub struct Arguments {
    /// Save the device that programs use unless they or TENREC_DEVICE name another
    #[arg(long, value_name = "DEVICE")]
    set_default: Option<String>,
}

pub struct Machine {
    /// Each with its name, unless it is a software device that is not listed.
    gpus: Vec<(Option<String>, &'static Adapter)>,
    /// Each with the reason, and what to do about it.
    absent: Vec<(Api, String)>,
    default: String,
    /// Where the default comes from.
    source: String,
}

pub fn devices(arguments: Arguments) -> Result<Machine> {
    if let Some(name) = &arguments.set_default {
        // Not with the saved settings, which this must be able to repair.
        if let Choice::Other(spec) = Choice::of(name, &Environment::with(Saved::default())?, true)?
        {
            let is_cpu = spec.matches(&DeviceSpec::parse(DeviceName::HOST.as_str())?);
            ensure!(is_cpu && !name.trim().is_empty(), "no device matches '{name}'");
        }
        Saved::edit(|saved| saved.set_device(name.trim()))?;
    }
    let environment = Environment::read()?;
    let listed = environment.searched();
    let name = |adapter| listed.iter().position(|&other| std::ptr::eq(other, adapter));
    let gpus = environment.all().map(|it| (name(it).map(|at| format!("GPU:{at}")), it)).collect();
    let absence = |api: Api| match environment.apis.contains(&api) {
        true => adapters(api).err().map(|why| (api, format!("{why}. {}.", api.advice()))),
        false => Some((api, "TENREC_BACKENDS leaves it out.".into())),
    };
    let (default, source) = match (&environment.device, environment.saved.device(), Saved::path()) {
        (Some(name), ..) => (&name[..], "TENREC_DEVICE".into()),
        (_, Some(name), Some(path)) => (name, path.display().to_string()),
        _ => ("CPU:0", "built in".into()),
    };
    let absent = Api::NATIVE.into_iter().filter_map(absence).collect();
    Ok(Machine { gpus, absent, default: default.into(), source })
}

fn threads() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

impl Report for Machine {
    fn text(&self) -> Result<String> {
        let mut text = format!("CPU:0  {}, {} threads\n", std::env::consts::ARCH, threads());
        for (name, Adapter { info, .. }) in &self.gpus {
            text +=
                &format!("\n{}  {}\n{}", name.as_deref().unwrap_or("-"), info.name, details(info));
            if name.is_none() {
                text += &format!(
                    "  unlisted: ask for it with --device {}, or set TENREC_SOFTWARE_GPUS=1\n",
                    info.api
                );
            }
        }
        text += "\n";
        text.extend(self.absent.iter().map(|(api, why)| format!("no {api}: {why}\n")));
        Ok(text + &format!("default: {} ({})\n", self.default, self.source))
    }

    fn json(&self) -> Result<Json> {
        let gpu = |(name, adapter): &(Option<String>, &Adapter)| {
            let mut gpu = describe(&adapter.info);
            gpu["device"] = json!(name);
            gpu
        };
        let cpu =
            json!({ "device": "CPU:0", "name": std::env::consts::ARCH, "threads": threads() });
        let absent = |(api, why): &(Api, String)| json!({ "api": api.name(), "reason": why });
        Ok(json!({
            "devices": Vec::from_iter([cpu].into_iter().chain(self.gpus.iter().map(gpu))),
            "absent": Vec::from_iter(self.absent.iter().map(absent)),
            "default": self.default,
            "default_source": self.source,
        }))
    }
}
