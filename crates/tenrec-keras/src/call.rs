//! One call of a layer: what its definition has to work with.

use serde_json::json;
use tenrec_core::{DType, Result, ensure, err};
use tenrec_graph::edit::NewNode;
use tenrec_ops::attrs;

use crate::Version;
use crate::builder::Builder;
use crate::definition::{Build, Values};
use crate::json::is_on;
use crate::layer::Layer;
use crate::setting::Setting;
use crate::tensor::Tensor;
use crate::weights::Weight;
use crate::wiring::TENSOR;

#[derive(Clone, Copy)]
pub(crate) struct Call<'a> {
    pub graph: &'a Builder,
    pub layer: &'a Layer,
    pub arguments: &'a Values,
    /// What the markers among the arguments stand for.
    pub tensors: &'a [Tensor<'a>],
    /// Whether the model says `training=True` here, which then holds for inference too.
    pub is_training: bool,
}

impl Layer {
    /// Adds the nodes of one call. Its first output can be fetched by the layer's path.
    pub fn call<'g>(
        &self,
        graph: &'g Builder,
        arguments: &Values,
        tensors: &[Tensor<'g>],
        is_training: bool,
    ) -> Result<Vec<Tensor<'g>>> {
        let outer = std::mem::replace(&mut graph.0.borrow_mut().scope, self.path.clone());
        let tensors = Vec::from_iter(tensors.iter().map(|&x| self.autocast(x)));
        // Keras 3 before 3.16 saves defaults here, and overrides them all when it predicts.
        let counts = !self.version.within(0..16);
        let is_training = arguments.get("training").filter(|_| counts).map_or(is_training, is_on);
        let built = Call { graph, layer: self, arguments, tensors: &tensors, is_training }.build();
        let place = |error: tenrec_core::Error| match self.path.is_empty() {
            true => error,
            false => error.within(self.place()),
        };
        // An inner layer has said more of a failure than the graph can.
        let outputs = match (built, graph.check()) {
            (Err(error), _) if !self.parts.is_empty() => Err(error),
            (built, checked) => checked.and(built),
        };
        let mut outputs = Vec::from_iter(outputs.map_err(place)?.iter().map(|x| x.moved_to(graph)));
        if let Some(first) = outputs.first_mut().filter(|_| !self.path.is_empty()) {
            let name = NewNode::new(graph.name(&self.path), "Identity", &[first.at], attrs! {});
            *first = graph.add(name).masked(first.mask());
        }
        graph.0.borrow_mut().scope = outer;
        Ok(outputs)
    }

    /// Calls it with `inputs` as its one argument.
    pub fn apply<'g>(
        &self,
        graph: &'g Builder,
        inputs: &[Tensor<'g>],
        is_training: bool,
    ) -> Result<Vec<Tensor<'g>>> {
        let markers = match inputs.len() {
            1 => json!({ TENSOR: 0 }),
            count => (0..count).map(|index| json!({ TENSOR: index })).collect(),
        };
        let name = self.definition.argument(0).unwrap_or_default();
        self.call(graph, &Values::from_iter([(name.into(), markers)]), inputs, is_training)
    }

    pub fn autocast<'g>(&self, x: Tensor<'g>) -> Tensor<'g> {
        let casts = x.dtype().is_float() && !self.is_model();
        self.policy.float().filter(|_| casts).map_or(x, |dtype| x.cast(dtype))
    }

    pub fn weight(&self, name: &str) -> Option<&Weight> {
        self.weights.iter().find(|weight| weight.name == name).map(|weight| &**weight)
    }
}

impl<'a> Call<'a> {
    fn build(self) -> Result<Vec<Tensor<'a>>> {
        let drops = |key| self.get(key).json.as_f64().is_some_and(|rate| rate > 0.0);
        self.refuse_training(drops("dropout") || drops("recurrent_dropout"))?;
        let definition = self.layer.definition;
        match definition.build {
            Build::Several(build) => build(self),
            Build::One(build) if definition.passes_mask.is_some_and(|it| self.version() >= it) => {
                Ok(vec![build(self)?.masked(self.mask()?)])
            }
            Build::One(build) => Ok(vec![build(self)?]),
        }
    }

    pub fn refuse_training(self, is_random: bool) -> Result<()> {
        let is_refused = is_random && self.is_training;
        ensure!(!is_refused, Unimplemented, "it is random, as it is called with training=True");
        Ok(())
    }

    pub fn version(self) -> Version {
        self.layer.version
    }

    pub fn variant(self) -> &'static str {
        self.layer.variant
    }

    /// The type that the layer computes in.
    pub fn dtype(self) -> DType {
        self.layer.policy.compute.unwrap_or(DType::F32)
    }

    /// An argument of the call, or else a setting of the layer.
    pub fn get(self, key: &'static str) -> Setting<'a> {
        let json = self.arguments.get(key).unwrap_or_else(|| self.layer.setting(key));
        Setting { key, json, call: self }
    }

    pub fn is(self, key: &'static str) -> bool {
        is_on(self.get(key).json)
    }

    pub fn first(self) -> Setting<'a> {
        self.get(self.layer.definition.argument(0).unwrap_or_default())
    }

    pub fn input(self) -> Result<Tensor<'a>> {
        self.first().tensor()
    }

    /// The tensors of the first argument. There is at least one.
    pub fn inputs(self) -> Result<Vec<Tensor<'a>>> {
        let inputs = self.first().tensors()?;
        ensure!(!inputs.is_empty(), "it has no input");
        Ok(inputs)
    }

    /// The mask that the call names for its input at `position`, or else that input's own.
    pub fn mask_of(self, position: usize, input: Tensor<'a>) -> Result<Option<Tensor<'a>>> {
        match self.get("mask").items().get(position).and_then(|mask| mask.given()) {
            Some(mask) => Ok(Some(mask.tensor()?.cast(DType::Bool))),
            None => Ok(input.mask()),
        }
    }

    pub fn mask(self) -> Result<Option<Tensor<'a>>> {
        self.mask_of(0, self.inputs()?[0])
    }

    /// A weight in the type that it is stored in.
    pub fn stored(self, name: &str) -> Option<Tensor<'a>> {
        self.layer.weight(name).map(|weight| weight.read(weight.handle(self.graph)))
    }

    pub fn optional(self, name: &str) -> Option<Tensor<'a>> {
        self.stored(name).map(|weight| self.layer.autocast(weight))
    }

    pub fn weight(self, name: &str) -> Result<Tensor<'a>> {
        self.optional(name).ok_or_else(|| err!(DataLoss, "the weight '{name}' is missing"))
    }

    /// Checks a size of a weight against the setting that it follows from.
    pub fn check_size(self, key: &'static str, weight: Tensor<'_>, axis: i64) -> Result<()> {
        let (wanted, shape) = (self.get(key).int()?, weight.shape());
        let fits = weight.fixed_dim(axis) == wanted;
        ensure!(fits, DataLoss, "it has {key}={wanted}, but a weight of shape {shape}");
        Ok(())
    }

    /// Adds the bias if there is one, and applies the activation.
    pub fn finish(self, y: Tensor<'a>) -> Result<Tensor<'a>> {
        self.activate("activation", self.optional("bias").map_or(y, |bias| y + bias))
    }

    pub fn is_channels_first(self) -> Result<bool> {
        let formats = ["channels_last", "channels_first", "NWC", "NHWC", "NDHWC"];
        Ok(self.get("data_format").choice(&formats)? == 1)
    }

    /// Computes on the input with its channels last, wherever `data_format` has them.
    pub fn channels_last(
        self,
        compute: &dyn Fn(Tensor<'a>) -> Result<Tensor<'a>>,
    ) -> Result<Tensor<'a>> {
        match self.is_channels_first()? {
            true => Ok(compute(self.input()?.move_axis(1, -1))?.move_axis(-1, 1)),
            false => compute(self.input()?),
        }
    }

    /// The `n` of a class such as `Conv2D`, which `x` must suit. An operation follows `x`.
    pub fn spatial_rank(self, x: Tensor<'_>) -> Result<usize> {
        let digit = self.layer.class.chars().find_map(|c| c.to_digit(10)).map(i64::from);
        let is_free = self.layer.definition.is_operation;
        let digit = if is_free { (x.rank() - 2).clamp(1, 3) } else { digit.unwrap_or(2) };
        let (rank, shape) = (digit + 2, x.shape());
        ensure!(x.rank() == rank, "its input must have {rank} axes, but has shape {shape}");
        Ok(digit as usize)
    }
}
