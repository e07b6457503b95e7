//! Running a unit that has watched nodes. It is finished only once the observers have been told.

use std::sync::Arc;

use smallvec::smallvec;
use tenrec_core::{Result, Value, Values, bail};
use tenrec_graph::compile::{self, Interest, Probe, Source};
use tenrec_ops::Run;

use super::block::{self, Flowing, Work};
use super::recorded::Recorded;
use super::{Scope, Site};
use crate::device::on_host;
use crate::observe::{ObserverSet, Operands};

pub(super) struct WatchedWork {
    pub work: Work,
    pub probes: Vec<Probe>,
    pub observers: Arc<ObserverSet>,
}

impl WatchedWork {
    /// `first_alive` is the position of the first input that is not dead.
    pub async fn run(
        &self,
        scope: Scope<'_>,
        mut inputs: Values,
        first_alive: usize,
    ) -> Result<Flowing> {
        let outputs = match &self.work {
            Work::Stretch(stretch) if stretch.is_screened => {
                let outputs = stretch.run(scope, inputs.clone()).get().await;
                return self.conclude(&stretch.code, scope, inputs, outputs).await;
            }
            Work::Stretch(stretch) => flowing(stretch.run(scope, inputs).get().await?),
            Work::Op(site) | Work::Recorded(Recorded { site, .. }) => {
                return self.single(site, scope, inputs).await;
            }
            Work::Read(site, dtype) => smallvec![Some(block::read(site, &inputs[0], *dtype)?)],
            Work::Switch(site) => block::switch(site, inputs).await?,
            Work::Merge => flowing(block::merge(&mut inputs, first_alive)?),
            Work::Echo => flowing(inputs),
            _ => bail!(Internal, "this work has no node to watch"),
        };
        self.report(scope, &outputs).await?;
        Ok(outputs)
    }

    async fn report(&self, scope: Scope<'_>, outputs: &[Option<Value>]) -> Result<()> {
        for probe in self.probes.iter().filter(|probe| probe.node.is_reported()) {
            self.observers
                .report(&probe.node, scope.target, &outputs[probe.outputs.clone()])
                .await?;
        }
        Ok(())
    }

    async fn single(&self, site: &Arc<Site>, scope: Scope<'_>, inputs: Values) -> Result<Flowing> {
        let node = &self.probes[0].node;
        let computes = !matches!(site.call.run, Run::Flow(_));
        let kept = (computes && node.has(Interest::NonFinite))
            .then(|| Operands::of(site.call.op.name, &inputs));
        site.check(&inputs)?;
        let outputs = flowing(match &self.work {
            Work::Recorded(op) => op.run(scope, inputs).await?,
            _ => Site::run(site, scope, inputs).get().await?,
        });
        self.report(scope, &outputs).await?;
        if let Some(operands) = kept {
            self.observers.screen_op(node, scope.target, &operands, &outputs).await?;
        }
        Ok(outputs)
    }

    /// Acts on the verdict of a screened stretch, which is its last output.
    async fn conclude(
        &self,
        code: &compile::Stretch,
        scope: Scope<'_>,
        inputs: Values,
        outputs: Result<Values>,
    ) -> Result<Flowing> {
        let mut outputs = match outputs {
            Ok(outputs) => flowing(outputs),
            Err(error) => {
                // A NaN may be what made an index bad.
                return self.search(code, scope, inputs, &[]).await.and(Err(error));
            }
        };
        let Some(Some(verdict)) = outputs.pop() else { bail!(Internal, "there is no verdict") };
        self.report(scope, &outputs).await?;
        if on_host(verdict).await?.to_i64()? == 0 {
            self.search(code, scope, inputs, &outputs).await?;
        }
        Ok(outputs)
    }

    /// Runs the members again, one by one, which is harmless as they are pure. `results` stand in
    /// for what that gives, so that a NaN which only the fused kernels make is reported too.
    async fn search(
        &self,
        code: &compile::Stretch,
        scope: Scope<'_>,
        inputs: Values,
        results: &[Option<Value>],
    ) -> Result<()> {
        let mut last_reader = rustc_hash::FxHashMap::default();
        for (index, member) in code.members.iter().enumerate() {
            last_reader.extend(slots_of(&member.inputs).map(|slot| (slot, index)));
        }
        let mut slots = Vec::from_iter(inputs.into_iter().map(Some));
        for (index, member) in code.members.iter().enumerate() {
            let read = |source: &Source| match source {
                Source::Slot(slot) => slots[*slot].clone(),
                Source::Constant(value) => Some(value.clone()),
            };
            let operands: Flowing = member.inputs.iter().map(read).collect();
            for slot in slots_of(&member.inputs).filter(|slot| last_reader[slot] == index) {
                slots[slot] = None;
            }
            let Some(call) = &member.call else {
                slots.extend(operands);
                continue;
            };
            let (site, first) = (Site::new(member.label.clone(), call.clone())?, slots.len());
            let arguments: Values = operands.iter().flatten().cloned().collect();
            site.check(&arguments)?;
            slots.extend(flowing(Site::run(&site, scope, arguments).get().await?));
            for (&slot, result) in code.results.iter().zip(results) {
                if (first..slots.len()).contains(&slot) {
                    slots[slot].clone_from(result);
                }
            }
            if let Some(node) = &member.screened {
                self.observers.screen(node, scope.target, &operands, &slots[first..]).await?;
            }
        }
        Ok(())
    }
}

fn flowing(values: Values) -> Flowing {
    values.into_iter().map(Some).collect()
}

fn slots_of(sources: &[Source]) -> impl Iterator<Item = usize> {
    sources
        .iter()
        .filter_map(|source| if let Source::Slot(slot) = source { Some(*slot) } else { None })
}
