//! Turning one call into primitives.

use std::ops::{Deref, DerefMut};

use smallvec::SmallVec;
use tenrec_core::{DType, PartialShape, Result, Shape, Value, bail, err};

use crate::call::with_inputs;
use crate::op::Lowering;
use crate::{Attrs, Call, Emitter, Fact, InputRole, Run, Val};

/// What an op's lowering sees. It derefs to the [`Emitter`] that takes its primitives.
///
/// A lowering is a pure function of the attrs, the inputs' dtypes and shapes, and the values that
/// the op reads on the host, because its result is cached under those. It is skipped when all
/// outputs are known to be empty, but inputs can be empty when it runs.
pub struct Lower<'a> {
    pub call: &'a Call,
    pub attrs: &'a Attrs,
    pub inputs: &'a [Val],
    host_values: &'a [Option<Value>],
    shapes: &'a [PartialShape],
    emitter: &'a mut Emitter,
    lowered: Lowered,
}

/// The values that a lowering produced.
#[derive(Debug, Default)]
pub struct Lowered {
    /// Empty if the op's output is a TF1 reference, which is then its first input.
    pub outputs: SmallVec<[Val; 2]>,
    /// New contents for variables, each with the position of the input that refers to it.
    pub assignments: Vec<(usize, Val)>,
}

impl Call {
    /// Checks the inputs and emits the op. `host_values` has an entry per input, filled for those
    /// whose role is [`InputRole::Host`].
    pub fn lower(
        &self,
        emitter: &mut Emitter,
        inputs: &[Val],
        host_values: &[Option<Value>],
    ) -> Result<Lowered> {
        self.emit(emitter, inputs, host_values).map_err(|error| {
            let describe = |&x: &Val| format!("{}{}", emitter.dtype(x), emitter.shape(x));
            with_inputs(error, inputs.iter().map(describe))
        })
    }

    fn emit(
        &self,
        emitter: &mut Emitter,
        inputs: &[Val],
        host_values: &[Option<Value>],
    ) -> Result<Lowered> {
        let Run::Lower(lower) = self.run else { bail!(Internal, "the op has no lowering") };
        let facts: SmallVec<[Fact<'_>; 4]> = (inputs.iter().zip(host_values))
            .map(|(&input, value)| Fact {
                dtype: emitter.dtype(input),
                shape: (&emitter.shape(input)).into(),
                value: value.as_ref(),
            })
            .collect();
        let shapes = self.infer(&facts)?;
        let (attrs, lowered) = (&self.attrs, Lowered::default());
        let mut cx =
            Lower { call: self, attrs, inputs, host_values, shapes: &shapes, emitter, lowered };
        if !self.op.is_stateful && shapes.iter().all(|shape| shape.count() == Some(0)) {
            for output in 0..shapes.len() {
                let empty = Value::zeros(cx.output_dtype(output), cx.output_shape(output)?)?;
                let empty = cx.constant(empty);
                cx.output(empty)?;
            }
        } else {
            match lower {
                Lowering::One(lower) => lower(&mut cx).and_then(|value| cx.output(value))?,
                Lowering::Any(lower) => lower(&mut cx)?,
            }
        }
        if !self.outputs.iter().any(|port| port.is_ref) {
            self.check_outputs(cx.lowered.outputs.iter().map(|&output| cx.dtype(output)))?;
        }
        Ok(cx.lowered)
    }
}

impl<'a> Lower<'a> {
    pub fn input(&self, input: usize) -> Val {
        self.inputs[input]
    }

    /// The first `N` inputs.
    pub fn args<const N: usize>(&self) -> [Val; N] {
        std::array::from_fn(|input| self.inputs[input])
    }

    /// The value of an input that the op declares it reads on the host.
    pub fn value(&self, input: usize) -> Result<&'a Value> {
        let value = self.host_values[input].as_ref();
        let declared = value.filter(|_| self.call.roles[input] == InputRole::Host);
        declared.ok_or_else(|| err!(Internal, "input {input} is not read on the host"))
    }

    pub fn ints(&self, input: usize) -> Result<Vec<i64>> {
        self.value(input)?.to_i64s()
    }

    pub fn int(&self, input: usize) -> Result<i64> {
        self.value(input)?.to_i64()
    }

    pub fn output_dtype(&self, output: usize) -> DType {
        self.call.outputs[output].dtype
    }

    /// The shape that inference gave for an output.
    pub fn output_shape(&self, output: usize) -> Result<Shape> {
        self.shapes[output].known().ok_or_else(|| err!(Internal, "output {output} has no shape"))
    }

    /// A value that was computed in a wider type, in that of the first output.
    pub fn narrowed(&mut self, value: Val) -> Result<Val> {
        self.emitter.cast(value, self.output_dtype(0))
    }

    /// Makes `value` the next output, reshaped to what inference gave.
    pub fn output(&mut self, value: Val) -> Result<()> {
        let value = match self.shapes.get(self.lowered.outputs.len()).and_then(|s| s.known()) {
            Some(shape) => self.reshape(value, shape)?,
            None => value,
        };
        self.lowered.outputs.push(value);
        Ok(())
    }

    /// Makes a value that the lowering computed itself the next output.
    pub fn output_constant(&mut self, value: Value) -> Result<()> {
        let constant = self.constant(value);
        self.output(constant)
    }

    /// Makes `value` the new content of the variable that `input` refers to, once the whole op has
    /// succeeded.
    pub fn assign(&mut self, input: usize, value: Val) -> Result<()> {
        self.lowered.assignments.push((input, value));
        Ok(())
    }
}

impl Deref for Lower<'_> {
    type Target = Emitter;

    fn deref(&self) -> &Emitter {
        self.emitter
    }
}

impl DerefMut for Lower<'_> {
    fn deref_mut(&mut self) -> &mut Emitter {
        self.emitter
    }
}

/// The lowering of an op that only gives its first input the inferred shape.
pub fn first_input(cx: &mut Lower<'_>) -> Result<Val> {
    Ok(cx.input(0))
}
