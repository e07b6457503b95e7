//! Launching a routine once for each slice of its operands.

use std::sync::OnceLock;

use tenrec_core::{CancellationScopes, Region, Result};

use super::routine::{Place, Routine};
use crate::device::Target;
use crate::profile::Profile;

pub(super) struct Slices {
    pub count: usize,
    /// Its registers are the launch's inputs, and its results the launch's outputs.
    pub body: Routine,
    /// The bytes that one slice has of each operand: a part, or all.
    pub lens: Vec<usize>,
}

/// Operands in host memory.
pub(super) struct Operands<'a>(pub &'a [Region<'a>]);

// SAFETY: slices and branches write only what is their own.
unsafe impl Sync for Operands<'_> {}

impl<'a> Operands<'a> {
    pub fn get(&self, index: usize) -> Region<'a> {
        self.0[index]
    }

    pub fn part(&self, start: usize, len: usize) -> &[Region<'a>] {
        &self.0[start..][..len]
    }
}

impl Slices {
    /// `operands` are the `input_count` inputs and then the outputs, with the sizes planned.
    pub fn launch(
        &self,
        operands: &[Region<'_>],
        input_count: usize,
        profile: &Profile,
    ) -> Result<()> {
        let operands = Operands(operands);
        let run = |slice: usize| {
            let outside = |place| {
                let at = self.operand(place, input_count)?;
                slice_of(operands.get(at), slice, self.lens[at])
            };
            self.body.launch_all(outside, profile)
        };
        side_by_side(&self.body.target, self.count, profile, &run)
    }

    /// Which of the launch's operands a place in the body is a slice of.
    #[inline]
    pub fn operand(&self, place: Place, input_count: usize) -> Option<usize> {
        match place {
            Place::Input(index) => Some(self.body.inputs[index]),
            Place::Result(index) => Some(input_count + index),
            _ => None,
        }
    }
}

/// Calls `run` for each of `count` parts, on the device's threads.
pub(super) fn side_by_side(
    target: &Target,
    count: usize,
    profile: &Profile,
    run: &(dyn Fn(usize) -> Result<()> + Sync),
) -> Result<()> {
    if profile.is_timing() {
        // Steps that overlap would add up to more than the run took.
        return (0..count).try_for_each(run);
    }
    let (failure, scopes) = (OnceLock::new(), CancellationScopes::of_this_thread());
    target.device.side_by_side(count, &|part| {
        if failure.get().is_none() {
            _ = scopes.enter(|| run(part)).map_err(|error| failure.set(error));
        }
    });
    failure.into_inner().map_or(Ok(()), Err)
}

/// The `index`th part of `len` bytes, or all of a region that is no longer than that.
#[inline]
pub(super) fn slice_of(region: Region<'_>, index: usize, len: usize) -> Option<Region<'_>> {
    let Region::Host { data, len: whole } = region else { return None };
    let start = if len < whole { index * len } else { 0 };
    Some(Region::Host { data: data.wrapping_add(start), len })
}
