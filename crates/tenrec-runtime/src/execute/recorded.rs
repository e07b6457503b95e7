//! Running the ops that a tape follows.
//!
//! The tape knows a tensor by its stamp. Control flow hands values on as they are, so it is
//! followed as it goes and needs no gradients of its own.

use std::sync::Arc;

use tenrec_core::{Result, Stamp, Value, Values};
use tenrec_graph::CustomGradient;
use tenrec_graph::compile::{Label, Sources};
use tenrec_ops::{Call, Flow, InputRole, Run};

use super::block::{self, Work};
use super::{Scope, Site};
use crate::cache::Key;

/// A tape, for the length of one run.
pub trait Recorder {
    /// What it follows among the run's arguments and variables.
    fn sources(&self) -> &Sources;

    /// Notes an op that has run. It may give the outputs new stamps, to know them again.
    fn record(&self, call: &Call, inputs: &[Value], outputs: &mut [Value]) -> Result<()>;

    /// Whether the plans of what is not recorded may treat such a value as a constant.
    fn may_fold(&self, stamp: Stamp) -> bool;
}

impl Key {
    /// Tells a run under a tape from a plain one, and from one that follows other sources.
    pub(crate) fn sources(&mut self, sources: Option<&Sources>) {
        let Some(Sources { arguments, variables }) = sources else {
            return self.word(0);
        };
        self.word(1 + arguments.len() as u64);
        arguments.iter().for_each(|&is_followed| self.word(is_followed.into()));
        self.word(variables.as_ref().map_or(u64::MAX, |all| all.len() as u64));
        variables.iter().flat_map(|all| all.iter()).for_each(|&address| self.word(address as u64));
    }
}

pub(super) struct Recorded {
    pub site: Arc<Site>,
    is_followed: Vec<bool>,
}

impl Recorded {
    /// A branch or a loop is not recorded itself: the ops of its functions are.
    pub fn link(label: Label, call: Call, mut sources: Sources) -> Result<Work> {
        let is_whole = CustomGradient::name(call.op, &call.attrs).is_some();
        match call.run {
            Run::Flow(Flow::While) if !is_whole => {}
            Run::Flow(Flow::If | Flow::Case) if !is_whole => _ = sources.arguments.remove(0),
            _ => {
                let (site, is_followed) = (Site::new(label, call)?, sources.arguments);
                return Ok(Work::Recorded(Recorded { site, is_followed }));
            }
        }
        Site::following(label, call, Some(&sources)).map(Work::Op)
    }

    pub async fn run(&self, scope: Scope<'_>, mut inputs: Values) -> Result<Values> {
        let site = &self.site;
        site.check(&inputs)?;
        let mut operands = Values::with_capacity(inputs.len());
        for (at, input) in inputs.iter_mut().enumerate() {
            if self.is_followed[at] {
                // An op may keep an input or hand it on, which must not make that the same tensor.
                operands.push(input.clone().unstamped());
                continue;
            }
            if site.call.roles[at] == InputRole::Data {
                upload_weight(input, scope).await?;
            }
            operands.push(input.clone());
        }
        let mut outputs = match site.call.op.name {
            "ReadVariableOp" => {
                let mut content = block::read(site, &operands[0], site.call.outputs[0].dtype)?;
                upload_weight(&mut content, scope).await?;
                Values::from_iter([content])
            }
            _ => Site::run(site, scope, operands).get().await?,
        };
        if let Some(recorder) = scope.recorder {
            recorder.record(&site.call, &inputs, &mut outputs)?;
        }
        Ok(outputs)
    }
}

/// Replaces a weight with its copy on the device, which the backward pass then has too.
async fn upload_weight(value: &mut Value, scope: Scope<'_>) -> Result<()> {
    if value.stamp().is_some() && value.dtype().is_float() {
        *value = scope.target.receive(value.clone()).get().await?;
    }
    Ok(())
}
