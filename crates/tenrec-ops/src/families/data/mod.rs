//! The `tf.data` that appears inside models. Elements are made one at a time, when they are asked
//! for, on the thread that asks. So the ops that only add threads or buffers change nothing.

mod batch;
mod dataset;
mod functions;
mod iterator;
mod sequence;

use crate::prelude::*;

pub(super) const OPS: &[&[Op]] = &[batch::OPS, functions::OPS, iterator::OPS, sequence::OPS];

/// The attrs that describe a dataset's elements, after those of the op.
macro_rules! elements {
    ($($own:literal)?) => {
        concat!(
            $($own, "; ",)?
            "output_types: list(type) >= 1; output_shapes: list(shape) >= 1; metadata: string = ''"
        )
    };
}
use elements;

/// An op that makes a dataset.
const fn dataset_op(
    name: &'static str,
    arguments: &'static str,
    attrs: &'static str,
    host: HostFn,
) -> Op {
    Op::new(name, arguments, attrs).infer(infer::scalars).host(host)
}
