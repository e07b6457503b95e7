//! How much work one submission may hold, so that it ends before the system's watchdog resets
//! the GPU. That takes 2 s on Windows and amdgpu, and 0.5 s on Mali.

use parking_lot::Mutex;
use tenrec_kernels::Pass;

use crate::{Binding, Class, Dialect, Dispatch, Info, Limits};

/// Any GPU does this many multiply-adds in time, so a loss with fewer has another cause.
const SMALLEST: u64 = 1 << 22;
/// The budget doubles again after this many submissions. Each loss makes the wait four times as
/// long, so that a GPU which really is that slow is seldom reset.
const PATIENCE: u64 = 1024;

/// What losses have taught about a device. It outlasts the device's contexts.
#[derive(Debug, Default)]
pub struct Budget(Mutex<Option<Lowered>>);

#[derive(Debug)]
struct Lowered {
    work: u64,
    patience: u64,
    submissions: u64,
}

/// In multiply-adds. The slowest GPUs of each kind should need about half of their time limit.
pub(crate) fn usual(info: &Info) -> u64 {
    let is_mobile = ["Mali", "Adreno", "PowerVR", "V3D"].iter().any(|it| info.name.contains(it));
    match info.class {
        _ if is_mobile => 1 << 30,
        Class::Discrete => 1 << 35,
        _ => 1 << 33,
    }
}

impl Budget {
    pub(crate) fn get(&self, usual: u64) -> u64 {
        self.0.lock().as_ref().map_or(usual, |lowered| lowered.work.min(usual))
    }

    /// No API says whether the watchdog caused a loss, so the `heaviest` submission is suspected.
    pub(crate) fn note_loss(&self, heaviest: u64) {
        if heaviest > SMALLEST {
            let lowered = &mut *self.0.lock();
            let (work, patience) =
                lowered.as_ref().map_or((heaviest, PATIENCE), |it| (it.work, it.patience));
            let work = (work.min(heaviest) / 8).max(SMALLEST);
            *lowered = Some(Lowered { work, patience: patience.saturating_mul(4), submissions: 0 });
        }
    }

    /// The loss may have been a laptop's sleep, which should not slow a program down for good.
    pub(crate) fn note_submission(&self, usual: u64) {
        self.0.lock().take_if(|lowered| {
            lowered.submissions += 1;
            if lowered.submissions == lowered.patience {
                (lowered.work, lowered.submissions) = (2 * lowered.work, 0);
            }
            lowered.work >= usual
        });
    }
}

/// The dispatch of `pass` in parts that keep to `budget`, each with its work. A part is at least
/// a workgroup, or in GLSL a row of texels.
pub(crate) fn split(
    whole: Dispatch,
    pass: &Pass,
    budget: u64,
    limits: &Limits,
    mut emit: impl FnMut(Dispatch, u64) -> tenrec_core::Result<()>,
) -> tenrec_core::Result<()> {
    if pass.work <= budget {
        return emit(whole, pass.work);
    }
    let is_drawn = limits.dialect == Dialect::Glsl;
    let units = match is_drawn {
        true => whole.output.bytes.end / 16,
        false => whole.workgroups.iter().map(|&count| u64::from(count)).product(),
    };
    let most = units.div_ceil(pass.work.div_ceil(budget)).min(limits.workgroups.into());
    (0..units).step_by(most as usize).try_for_each(|first| {
        let (mut part, count) = (whole.clone(), most.min(units - first));
        if is_drawn {
            part.output = Binding { bytes: 16 * first..16 * (first + count), ..part.output };
        } else {
            let mut params = pass.params.clone();
            params[0] += first as u32 * pass.stride;
            (part.params, part.workgroups) = (params.into(), [count as u32, 1, 1]);
        }
        emit(part, pass.work.div_ceil(units) * count)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lowered_budget_grows_back_more_slowly_after_each_loss() {
        let (budget, usual) = (Budget::default(), 1 << 33);
        let submissions_until =
            |work| (1..).find(|_| (budget.note_submission(usual), budget.get(usual)).1 == work);
        budget.note_loss(1000);
        assert_eq!(budget.get(usual), usual);
        budget.note_loss(usual);
        assert_eq!((budget.get(usual), submissions_until(1 << 31)), (1 << 30, Some(4096)));
        budget.note_loss(1 << 31);
        assert_eq!((budget.get(usual), submissions_until(1 << 29)), (1 << 28, Some(16_384)));
        assert_eq!(submissions_until(usual), Some(4 * 16_384));
    }
}
