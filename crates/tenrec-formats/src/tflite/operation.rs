//! One operator as its translation sees it. Inputs and outputs go by their positions.

use tenrec_core::{DType, Result, ensure, err};
use tenrec_graph::NodeId;
use tenrec_ops::{ArgType, Attrs, attrs};
use tenrec_proto::flatbuffer::Table;

use super::quantized::{Activation, Quantizer, Scaled};
use super::schema::Operator;
use super::scope::{Forms, Scope};
use super::tensor::{Granularity, Tensor};
use tenrec_graph::formula::{Builder, Wire};

pub(super) struct Operation<'a> {
    pub scope: &'a Scope<'a>,
    pub builder: &'a Builder,
    pub operator: &'a Operator<'a>,
    pub options: Table<'a>,
    first_node: NodeId,
}

impl<'a> Operation<'a> {
    pub fn new(scope: &'a Scope<'a>, operator: &'a Operator<'a>) -> Operation<'a> {
        let (builder, options) = (scope.builder, operator.options);
        Operation { scope, builder, operator, options, first_node: builder.next_id() }
    }

    pub fn activation(&self, field: u16) -> Result<Activation> {
        Activation::from_number(self.options.scalar::<u8>(field)?)
    }

    pub fn has(&self, input: usize) -> bool {
        self.operator.inputs.get(input).is_some_and(Option::is_some)
    }

    fn input_index(&self, input: usize) -> Result<usize> {
        let index = self.operator.inputs.get(input).copied().flatten();
        index.ok_or_else(|| err!("input {input} is missing"))
    }

    fn output_index(&self, output: usize) -> Result<usize> {
        self.operator.outputs.get(output).copied().ok_or_else(|| err!("output {output} is missing"))
    }

    pub fn input(&self, input: usize) -> Result<&'a Tensor> {
        Ok(&self.scope.subgraph.tensors[self.input_index(input)?])
    }

    pub fn output(&self, output: usize) -> Result<&'a Tensor> {
        Ok(&self.scope.subgraph.tensors[self.output_index(output)?])
    }

    pub fn outputs(&self) -> impl Iterator<Item = &'a Tensor> + use<'a> {
        let tensors = &self.scope.subgraph.tensors;
        self.operator.outputs.iter().map(move |&output| &tensors[output])
    }

    pub fn output_types(&self) -> Vec<DType> {
        self.outputs().map(|output| output.dtype).collect()
    }

    /// What `form` gives for each input that is there.
    pub fn inputs<T>(&self, form: impl Fn(&Self, usize) -> Result<T>) -> Result<Vec<T>> {
        (0..self.operator.inputs.len())
            .filter(|&at| self.has(at))
            .map(|at| form(self, at))
            .collect()
    }

    pub fn optional<T>(
        &self,
        input: usize,
        form: impl Fn(&Self, usize) -> Result<T>,
    ) -> Result<Option<T>> {
        self.has(input).then(|| form(self, input)).transpose()
    }

    pub fn stored(&self, input: usize) -> Result<Wire<'a>> {
        self.scope.stored(self.input_index(input)?)
    }

    pub fn real(&self, input: usize) -> Result<Wire<'a>> {
        self.scope.real(self.input_index(input)?)
    }

    /// The steps of a quantized input, and any other as it is stored.
    pub fn steps(&self, input: usize) -> Result<Wire<'a>> {
        match Quantizer::of(self.input(input)?) {
            Some(quantizer) => self.scope.steps(self.input_index(input)?, quantizer),
            None => self.stored(input),
        }
    }

    /// An input with one scale.
    pub fn scaled(&self, input: usize) -> Result<Scaled<'a>> {
        match self.input(input)?.quantized().and_then(|parameters| parameters.uniform()) {
            Some((scale, _)) => Ok(Scaled { steps: self.steps(input)?, scales: vec![scale] }),
            None => self.real(input).map(Scaled::from),
        }
    }

    /// A layer's weights, with one scale or with one for each index of `axis`.
    pub fn weights(&self, input: usize, axis: Option<usize>) -> Result<Scaled<'a>> {
        let tensor = self.input(input)?;
        let Some(quantizer) = Quantizer::of_weights(tensor) else {
            return self.stored(input).map(Scaled::from);
        };
        // The first models with float activations declared their int8 weights as uint8.
        let steps = match tensor.dtype == DType::U8 && self.output(0)?.dtype.is_float() {
            true => self
                .stored(input)?
                .op("Bitcast", &[], attrs! { "type" => DType::I8 })
                .cast(DType::F32),
            false => self.scope.steps(self.input_index(input)?, quantizer)?,
        };
        Ok(match quantizer.parameters.granularity {
            Granularity::Channel(own) if Some(own) != axis => quantizer.real(steps).into(),
            Granularity::Block(_) => quantizer.real(steps).into(),
            _ => Scaled { steps, scales: quantizer.parameters.scales.clone() },
        })
    }

    /// Weights or a bias, of any type, as float32.
    pub fn real_weights(&self, input: usize) -> Result<Wire<'a>> {
        Ok(self.weights(input, None)?.real().cast(DType::F32))
    }

    /// Whether all inputs of the outputs' type have the outputs' quantization, so that moving their
    /// steps moves their integers.
    pub fn keeps_quantization(&self) -> Result<bool> {
        let Tensor { dtype, quantization, .. } = self.output(0)?;
        let inputs = self.inputs(Operation::input)?.into_iter();
        let mut all = inputs
            .filter(|it| it.dtype == *dtype || it.quantized().is_some())
            .chain(self.outputs());
        let is_uniform = self.output(0)?.quantized().is_some_and(|it| it.uniform().is_some());
        Ok(is_uniform && all.all(|it| it.dtype == *dtype && it.quantization == *quantization))
    }

    /// Emits `op`. The attrs for its outputs' types and number follow from `outputs`.
    pub fn emit(&self, op: &str, inputs: &[Wire<'a>], attrs: Attrs) -> Vec<Wire<'a>> {
        self.scope.node(op, inputs, self.with_output_attrs(op, attrs))
    }

    pub fn with_output_attrs(&self, op: &str, mut attrs: Attrs) -> Attrs {
        let Some(signature) = tenrec_ops::find(op).map(|op| op.signature()) else { return attrs };
        let dtypes = self.output_types();
        for (position, arg) in signature.outputs.iter().enumerate() {
            if let Some(count) = arg.repeat {
                attrs.set_default(count, dtypes.len());
            }
            if let (ArgType::Attr(name), Some(&dtype)) = (arg.dtype, dtypes.get(position))
                && signature.inputs.iter().all(|input| input.dtype != arg.dtype)
            {
                attrs.set_default(name, dtype);
            }
        }
        attrs
    }

    fn set(&self, output: usize, forms: Forms<'a>) -> Result<()> {
        let name = &self.output(output)?.name;
        let (wire, name) = match forms.steps {
            Some(steps) => (Some(steps), format!("{name}/steps")),
            None => (forms.stored, name.clone()),
        };
        let is_own =
            |wire: &Wire<'_>| wire.output.node >= self.first_node && wire.output.index == 0;
        wire.filter(is_own).inspect(|wire| _ = wire.named(&name));
        self.scope.set(self.output_index(output)?, forms);
        Ok(())
    }

    pub fn set_stored(&self, output: usize, stored: Wire<'a>) -> Result<()> {
        let stored = Some(stored.cast(self.output(output)?.dtype));
        self.set(output, Forms { stored, ..Forms::default() })
    }

    pub fn set_steps(&self, output: usize, steps: Wire<'a>) -> Result<()> {
        self.set(output, Forms { steps: Some(steps), ..Forms::default() })
    }

    /// Applies the activation, and rounds if the output is quantized.
    pub fn set_activated(
        &self,
        output: usize,
        x: impl Into<Scaled<'a>>,
        activation: Activation,
    ) -> Result<()> {
        match Quantizer::of(self.output(output)?) {
            Some(quantizer) => self.set_steps(output, quantizer.round(x.into(), activation)),
            None => self.set_stored(output, activation.apply(x.into().real())),
        }
    }

    pub fn set_real(&self, output: usize, x: impl Into<Scaled<'a>>) -> Result<()> {
        self.set_activated(output, x, Activation::NONE)
    }

    /// Gives each output its result, in the way that `set` does.
    pub fn set_all(
        &self,
        results: &[Wire<'a>],
        set: impl Fn(&Self, usize, Wire<'a>) -> Result<()>,
    ) -> Result<()> {
        let (wanted, given) = (results.len(), self.operator.outputs.len());
        ensure!(wanted == given, "it must have {wanted} outputs, but has {given}");
        results.iter().enumerate().try_for_each(|(output, &result)| set(self, output, result))
    }

    /// Changes an input that is the state of a recurrent layer.
    pub fn update(&self, input: usize, real: Wire<'a>) -> Result<()> {
        let (index, tensor) = (self.input_index(input)?, self.input(input)?);
        let stored = match Quantizer::of(tensor) {
            Some(quantizer) => quantizer.stored(quantizer.round(real.into(), Activation::NONE)),
            None => real.cast(tensor.dtype),
        };
        if tensor.is_variable {
            self.scope.assign(self.scope.state(index), stored);
            self.scope.set(index, Forms { stored: Some(stored), ..Forms::default() });
        }
        Ok(())
    }
}
