//! Variables, tables, lists, checkpoints and other ops with effects.

mod backward;
#[cfg(feature = "training")]
mod checkpoint;
mod effects;
pub(crate) mod list;
mod lookup;
#[cfg(feature = "training")]
mod optimizer;
pub(super) mod optional;
#[cfg(feature = "training")]
mod queue;
pub(super) mod resource;
mod slices;
mod stack;
#[cfg(feature = "training")]
mod summary;
pub(super) mod table;
mod tensor_array;
mod tensor_list;
#[cfg(feature = "training")]
mod update_rule;
mod variable;
pub(crate) mod variant;
mod vocabulary;

use crate::Op;

pub(super) const OPS: &[&[Op]] = &[
    #[cfg(feature = "training")]
    checkpoint::OPS,
    effects::OPS,
    lookup::OPS,
    lookup::USES,
    #[cfg(feature = "training")]
    optimizer::OPS,
    optional::OPS,
    #[cfg(feature = "training")]
    queue::OPS,
    resource::OPS,
    slices::OPS,
    slices::SCATTERS,
    stack::OPS,
    #[cfg(feature = "training")]
    summary::OPS,
    tensor_array::OPS,
    tensor_list::OPS,
    variable::OPS,
];
