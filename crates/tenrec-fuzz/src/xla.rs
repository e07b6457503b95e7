//! StableHLO modules: read, translated and run.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::sync::LazyLock;

use tenrec_core::{Bytes, Result, Values, err};
use tenrec_ops::Attrs;
use tenrec_runtime::DeviceId;

use crate::{Input, in_repository};

/// The attrs and the inputs of each recorded call. An input of the fuzzer has one's name, and a
/// module to take the place of its own.
static CALLS: LazyLock<Result<BTreeMap<String, (Attrs, Values)>>> = LazyLock::new(|| {
    let mut calls = BTreeMap::new();
    for entry in fs::read_dir(in_repository("crates/tenrec/tests/xla/recorded"))? {
        let def = tenrec_proto::decode(fs::read(entry?.path())?.into())?;
        let (graph, _) = tenrec_formats::graph_from_def(def)?;
        for node in graph.nodes().iter().filter(|node| node.op == "XlaCallModule") {
            let fed = |input: &tenrec_graph::Output| {
                let value = graph.find(&format!("{}/value", graph.node(input.node)?.name));
                graph.node(value.unwrap_or(input.node))?.attrs.tensor("value").cloned()
            };
            let inputs = node.inputs.iter().map(fed).collect::<Result<_>>()?;
            calls.insert(node.name.clone(), (node.attrs.clone(), inputs));
        }
    }
    Ok(calls)
});

pub(crate) fn seeds() -> Result<Vec<Input>> {
    let calls = CALLS.as_ref().map_err(Clone::clone)?.iter();
    calls
        .map(|(name, (attrs, _))| Ok(Input::new(name, [attrs.bytes("module")?.to_vec()])))
        .collect()
}

pub(crate) fn check(input: &Input, folder: &Path) -> Result<()> {
    let call = CALLS.as_ref().map_err(Clone::clone)?.get(&input.name);
    let (attrs, inputs) = call.cloned().ok_or_else(|| err!("no call has this name"))?;
    let attrs = attrs.with("module", Bytes::copy_from_slice(input.file(0)));
    let op =
        tenrec_ops::find("XlaCallModule").ok_or_else(|| err!(Internal, "the op is missing"))?;
    crate::engine(folder).run_op(op, &attrs, inputs, DeviceId::CPU).wait().map(drop)
}
