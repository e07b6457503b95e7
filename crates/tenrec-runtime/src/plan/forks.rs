//! Launching the branches of a routine side by side.

use smallvec::SmallVec;
use tenrec_core::{Region, Result, ensure};
use tenrec_graph::optimize::Fork;

use super::routine::{Place, Routine, locate};
use super::slices::{Operands, side_by_side};
use crate::profile::Profile;

impl Routine {
    /// Takes `forks`, for which the arena was laid out. The launches' dependencies check that.
    pub fn set_forks(&mut self, forks: Vec<Fork>) -> Result<()> {
        for Fork { stages, branches } in &forks {
            let is_alone = |branch: &Vec<usize>| {
                let mut awaited = branch.iter().flat_map(|&at| &self.launches[at].after);
                awaited.all(|other| *other < stages.start || branch.contains(other))
            };
            ensure!(branches.iter().all(is_alone), Internal, "two branches share memory");
        }
        self.forks = forks;
        Ok(())
    }

    pub fn launch_with_forks<'a>(
        &self,
        region: &dyn Fn(Place) -> Option<Region<'a>>,
        profile: &Profile,
    ) -> Result<()> {
        let in_turn = |launches: &[_]| {
            launches.iter().try_for_each(|launch| self.launch(launch, region, profile))
        };
        let mut done = 0;
        for Fork { stages, branches } in &self.forks {
            in_turn(&self.launches[done..stages.start])?;
            // Only this thread can ask where the operands are.
            let (mut regions, mut starts) = (Vec::new(), SmallVec::<[usize; 32]>::new());
            for launch in &self.launches[stages.clone()] {
                starts.push(regions.len());
                for &place in &launch.operands {
                    regions.push(locate(region, place)?);
                }
            }
            let operands = Operands(&regions);
            side_by_side(&self.target, branches.len(), profile, &|branch| {
                branches[branch].iter().try_for_each(|&at| {
                    let (launch, start) = (&self.launches[at], starts[at - stages.start]);
                    self.launch_on(launch, operands.part(start, launch.operands.len()), profile)
                })
            })?;
            done = stages.end;
        }
        in_turn(&self.launches[done..])
    }
}
