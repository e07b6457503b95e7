//! Making the machine's GPUs survive a loss, as the user's settings say.

use std::sync::Arc;
use std::time::Duration;

use tenrec_core::environment::variable;
use tenrec_core::{Device, Result, bail, err};
use tenrec_cpu::Cpu;
use tenrec_gpu::{Adapter, Gpu};
use tenrec_recovery::{Recovering, Reopen, Settings};

use super::{Losses, Target};

/// A driver that is still resetting refuses new devices, so it is asked again after each of these.
const PAUSES: [Duration; 3] =
    [Duration::from_millis(100), Duration::from_millis(400), Duration::from_millis(1500)];

/// What all GPUs of an engine do about a loss.
#[derive(Clone)]
pub(super) struct RecoveryOptions {
    settings: Settings,
    threads: Option<usize>,
}

fn fails_fast(text: &str) -> Result<bool> {
    match &text.to_lowercase()[..] {
        "recover" => Ok(false),
        "fail" => Ok(true),
        _ => bail!("'{text}' is neither recover nor fail"),
    }
}

impl RecoveryOptions {
    /// Without `fail_fast`, the environment decides. `threads` is for the CPU that may take over.
    pub fn read(fail_fast: Option<bool>, threads: Option<usize>) -> Result<RecoveryOptions> {
        let mut settings = Settings::default();
        let count =
            |text: &str| text.parse().map_err(|_| err!("'{text}' is not a count such as 3"));
        settings.retries = variable("TENREC_LOSS_RETRIES", count)?.unwrap_or(settings.retries);
        settings.fail_fast = match fail_fast {
            Some(fail_fast) => fail_fast,
            None => variable("TENREC_ON_LOSS", fails_fast)?.unwrap_or(false),
        };
        Ok(RecoveryOptions { settings, threads })
    }

    /// Where the GPUs report.
    pub fn losses(&self) -> Losses {
        Losses(self.settings.reports.clone())
    }

    /// `device` as the engine's `GPU:index`.
    pub fn wrap(&self, index: usize, device: Arc<dyn Device>, reopen: Reopen) -> Recovering {
        let (name, full_name) = (format!("GPU:{index}"), Target::name_of("GPU", index));
        let settings = Settings { name, full_name, reopens_at_once: true, ..self.settings.clone() };
        Recovering::new(device, reopen, Arc::new(Cpu::new(self.threads)), settings)
    }
}

/// Opens the device of `adapter` again.
pub(super) fn reopen(adapter: Adapter, settings: tenrec_gpu::Settings) -> Reopen {
    Box::new(move || {
        let try_again = |opened: Result<Gpu>, pause| {
            opened.or_else(|_| {
                std::thread::sleep(pause);
                adapter.open(&settings)
            })
        };
        let opened = PAUSES.into_iter().fold(adapter.open(&settings), try_again);
        Box::pin(std::future::ready(opened.map(|gpu| Arc::new(gpu) as _)))
    })
}
