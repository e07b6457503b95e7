//! `XlaCallModule`, and the ops that `tenrec-xla` needs for what TensorFlow's cannot say.
//!
//! Each of those is an op of StableHLO, made simpler. Their outputs have shapes only once all
//! their inputs have.

mod blocks;
mod body;
mod conv;
mod pad;
mod window;

use super::math::linalg::lapack;
use crate::Flow;
use crate::prelude::*;

pub(super) const OPS: &[&[Op]] =
    &[blocks::OPS, conv::OPS, pad::OPS, window::OPS, lapack::OPS, MODULES];

const MODULES: &[Op] = &[
    Op::new(
        "XlaCallModule",
        "args: Tin -> output: Tout",
        "version: int; module: string; Sout: list(shape) >= 0; Tout: list(type) >= 0; \
         Tin: list(type) >= 0; dim_args_spec: list(string) = []; platforms: list(string) = []; \
         function_list: list(func) = []; has_token_input_output: bool = false; \
         disabled_checks: list(string) = []; use_shardy_partitioner: bool = false",
    )
    .infer(|cx| Ok(cx.attrs.shapes("Sout")?.into_iter().cloned().collect()))
    .flow(Flow::Call)
    .stateful(),
    // Unlike `Assert` it is pure, so it is checked once for each plan and costs a run nothing.
    Op::new(
        "TenrecShapeAssertion",
        "holds: bool, sizes: T ->",
        "T: list(type) >= 0; message: string",
    )
    .reads_on_host(&["holds", "sizes"])
    .infer(check_assertion)
    .lower(|_| Ok(())),
];

/// The message has `{0}` for the first size, and so on.
fn check_assertion(cx: &Infer<'_>) -> Result<Shapes> {
    if cx.int(0)? != Some(0) {
        return Ok(Shapes::new());
    }
    let mut message = cx.attrs.str("message")?.to_owned();
    for input in 1..cx.inputs.len() {
        let size = cx.int(input)?.map_or("?".into(), |size| size.to_string());
        message = message.replace(&format!("{{{}}}", input - 1), &size);
    }
    bail!("{message}")
}

/// The inputs of an op, once all their shapes and the values that it reads are known.
struct Known<'a> {
    attrs: &'a Attrs,
    shapes: Vec<Shape>,
    values: Vec<Option<&'a Value>>,
}

impl<'a> Known<'a> {
    /// Infers with `shape`, which all outputs have.
    fn infer(cx: &Infer<'a>, shape: fn(&Known<'_>) -> Result<Shape>) -> Result<Shapes> {
        let inputs = cx.inputs.iter().zip(&cx.call.roles);
        let shapes = inputs.map(|(input, &role)| {
            input.shape.known().filter(|_| role != crate::InputRole::Host || input.value.is_some())
        });
        let Some(shapes) = shapes.collect() else { return Ok(Shapes::new()) };
        let values = cx.inputs.iter().map(|input| input.value).collect();
        let shape = shape(&Known { attrs: cx.attrs, shapes, values })?;
        Ok(smallvec![(&shape).into(); cx.call.outputs.len()])
    }

    fn of(cx: &Lower<'a>) -> Known<'a> {
        let shapes = cx.inputs.iter().map(|&input| cx.shape(input)).collect();
        let values = (0..cx.inputs.len()).map(|input| cx.value(input).ok()).collect();
        Known { attrs: cx.attrs, shapes, values }
    }

    /// The `len` numbers of an input, none of which may be below `least`.
    fn ints(&self, input: usize, len: usize, least: i64) -> Result<Vec<i64>> {
        let numbers = self.values[input].map_or(Ok(Vec::new()), Value::to_i64s)?;
        ensure!(numbers.len() == len, "input {input} must have {len} numbers, but is {numbers:?}");
        let valid = numbers.iter().all(|&number| number >= least);
        ensure!(valid, "input {input} must have no number below {least}, but is {numbers:?}");
        Ok(numbers)
    }

    fn sizes(&self, input: usize, len: usize, least: i64) -> Result<Vec<usize>> {
        Ok(self.ints(input, len, least)?.into_iter().map(|number| number as usize).collect())
    }
}
