//! What each op of StableHLO becomes.

mod custom;
mod elementwise;
mod erfc;
mod flow;
mod indexing;
mod layout;
mod matrices;
mod products;
mod random;
mod reduce;
mod scan;
mod scatter;
mod sort;
mod stacks;

use std::sync::LazyLock;

use rustc_hash::FxHashMap;
pub use scan::Scan;
pub use stacks::Stacks;
use tenrec_core::{Result, bail, ensure};

use crate::bytecode::{Attribute, Module, Op};
use crate::operation::{Operation, Results};

/// What nearly every file here needs.
mod prelude {
    pub(super) use tenrec_core::{DType, Result, bail, ensure};
    pub(super) use tenrec_graph::formula::Wire;
    pub(super) use tenrec_ops::attrs;

    pub(super) use super::Entry;
    pub(super) use crate::bytecode::{Region, damaged};
    pub(super) use crate::operation::{Operation, Results};
    pub(super) use crate::sizes;
    pub(super) use crate::tensor::{Tensor, inverse, transposed};
}

type Rule = for<'a> fn(&mut Operation<'_, 'a>) -> Results<'a>;

/// The versions of an op that are alike, its attributes in alphabetical order as far as they are
/// read, and its translation.
type Entry = (&'static str, &'static str, Rule);

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    /// It treats arrays as it treats scalars.
    Elementwise,
    /// So does this, if the ops that it calls do. It has no arithmetic of its own.
    Transparent,
    /// It has no arithmetic, or does that in a wider type.
    Moving,
    Computing,
}

static ENTRIES: LazyLock<FxHashMap<&str, (&Entry, Kind)>> = LazyLock::new(|| {
    let families: [(Kind, &[&[Entry]]); 4] = [
        (Kind::Elementwise, &[elementwise::OPS]),
        (Kind::Transparent, &[elementwise::MOVES, flow::TRANSPARENT]),
        (Kind::Moving, &[flow::OPS, indexing::OPS, layout::OPS, products::OPS]),
        (
            Kind::Computing,
            &[custom::OPS, matrices::OPS, random::OPS, reduce::OPS, scatter::OPS, sort::OPS],
        ),
    ];
    let mut entries = FxHashMap::default();
    for (kind, tables) in families {
        for entry in tables.iter().copied().flatten() {
            entries.extend(entry.0.split(' ').map(|name| (name, (entry, kind))));
        }
    }
    entries
});

pub fn attribute<'a>(module: &'a Module<'a>, op: &Op<'_>, name: &str) -> Result<Attribute<'a, 'a>> {
    module.attribute_of(op, ENTRIES.get(op.name).map_or("", |(entry, _)| entry.1), name)
}

pub fn translate<'a>(cx: &mut Operation<'_, 'a>) -> Results<'a> {
    let Some(&((.., rule), kind)) = ENTRIES.get(cx.op.name) else { bail!(Unimplemented, "") };
    if cx.translator.is_vectorized && matches!(kind, Kind::Moving | Kind::Computing) {
        let keeps_scalar = matches!(cx.op.stem(), "broadcast_in_dim" | "reshape" | "constant")
            && cx.result_type(0)?.dims.is_empty();
        ensure!(keeps_scalar, Unimplemented, "in the body of a reduction");
    }
    if let (Kind::Elementwise | Kind::Computing, Some(input)) =
        (kind, cx.inputs.iter().find(|input| input.core.dtype.is_compact()))
    {
        bail!(Unimplemented, "with the type {}", input.core.dtype);
    }
    rule(cx)
}

/// As StableHLO's text has it, and a version only if that is what Tenrec lacks.
pub fn name(module: &Module<'_>, op: &Op<'_>) -> String {
    let is_other_version =
        !ENTRIES.contains_key(op.name) && ENTRIES.contains_key(&*format!("{}_v1", op.stem()));
    match attribute(module, op, "call_target_name").and_then(Attribute::str) {
        Ok(target) => format!("stablehlo.custom_call @{target}"),
        _ if op.dialect != "vhlo" => format!("{}.{}", op.dialect, op.name),
        _ => format!("stablehlo.{}", if is_other_version { op.name } else { op.stem() }),
    }
}
