//! What a command runs when only the running matters, and so inputs may be made up.

use clap::Args;
use tenrec::{Signature, TensorSpec, internal};
use tenrec_core::{Result, Shape, Value, err, try_with_capacity};

use crate::inputs::{InputArguments, Inputs};
use crate::model::ModelArguments;

/// A model, with inputs that are given or made up.
#[derive(Args)]
pub struct Workload {
    #[command(flatten)]
    pub model: ModelArguments,
    #[command(flatten)]
    inputs: InputArguments,
    /// The size of the first axis of inputs that are not given, where the model leaves it open.
    /// Such inputs are made up: floats from 0 to 1, and zeros or empty strings otherwise
    #[arg(long, value_name = "N", default_value_t = 1)]
    batch: usize,
}

impl Workload {
    pub fn inputs(&self, signature: &Signature) -> Result<Inputs> {
        let mut inputs = self.inputs.read(signature)?;
        make_up_inputs(signature, self.batch, &mut inputs).map(|()| inputs)
    }
}

/// Adds the signature's inputs that are missing.
pub fn make_up_inputs(signature: &Signature, batch: usize, inputs: &mut Inputs) -> Result<()> {
    for spec in signature.inputs() {
        if !inputs.contains_key(spec.name()) {
            inputs.insert(spec.name().into(), internal::tensor(made_up(spec, batch)?));
        }
    }
    Ok(())
}

fn made_up(spec: &TensorSpec, batch: usize) -> Result<Value> {
    let size = |(axis, dim): (usize, &Option<usize>)| dim.or((axis == 0).then_some(batch));
    let shape: Option<Shape> =
        spec.shape().and_then(|dims| dims.iter().enumerate().map(size).collect());
    let shape =
        shape.ok_or_else(|| err!("the size of input {spec} is open: give it with --input"))?;
    if !spec.dtype().is_float() {
        return Value::zeros(spec.dtype(), shape);
    }
    let mut numbers = try_with_capacity(shape.checked_count()?)?;
    numbers.extend((0..shape.count()).map(|index| (index as f64 * 0.618_033_988_75).fract()));
    Value::from_f64s(spec.dtype(), shape, &numbers)
}
