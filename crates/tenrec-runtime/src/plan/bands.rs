//! Launching a chain of layers once for each band of its rows.

use tenrec_core::{Region, Result};
use tenrec_graph::optimize::Band;

use super::routine::{Place, Routine};
use super::slices::{Operands, side_by_side};
use crate::profile::Profile;

pub(super) struct Bands {
    /// For each shape of band, a routine and the bytes that it has of each operand. Its registers
    /// are the launch's inputs, and its result the launch's output.
    pub bodies: Vec<(Routine, Vec<usize>)>,
    pub bands: Vec<Band>,
}

impl Bands {
    /// `operands` are the inputs and then the output, with the sizes planned.
    pub fn launch(&self, operands: &[Region<'_>], profile: &Profile) -> Result<()> {
        let (output, operands) = (operands.len() - 1, Operands(operands));
        side_by_side(&self.bodies[0].0.target, self.bands.len(), profile, &|band| {
            let Band { body, starts } = &self.bands[band];
            let (body, lens) = &self.bodies[*body];
            let outside = |place| {
                let at = match place {
                    Place::Input(index) => body.inputs[index],
                    Place::Result(_) => output,
                    _ => return None,
                };
                let Region::Host { data, len } = operands.get(at) else { return None };
                let part = Region::Host { data: data.wrapping_add(starts[at]), len: lens[at] };
                (starts[at] + lens[at] <= len).then_some(part)
            };
            body.launch_all(outside, profile)
        })
    }
}
