//! From a saved model to a graph with named inputs and outputs.

use std::sync::Arc;

use rustc_hash::FxHashSet;
use serde_json::Value as Json;
use tenrec_core::{DType, MAX_RANK, PartialShape, Result, Value, bail, ensure, err};
use tenrec_graph::{Graph, Library, NodeId, Output};

use crate::Saved;
use crate::builder::Builder;
use crate::json::{excerpt, is_on, items, unwrap_containers};
use crate::layer::Layer;
use crate::tensor::Tensor;

pub struct Imported {
    pub graph: Graph,
    pub library: Library,
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
    /// One run with these feeds and targets fills the variables and tables.
    pub feeds: Vec<(Output, Value)>,
    pub targets: Vec<NodeId>,
}

/// An input or output of a model.
pub struct Port {
    pub name: String,
    pub tensor: Output,
    pub dtype: DType,
    pub shape: PartialShape,
}

impl Saved<'_> {
    /// What Keras could run but Tenrec cannot is an error with the code `Unimplemented`.
    pub fn import(mut self) -> Result<Imported> {
        unwrap_containers(&mut self.config);
        let mut model = Layer::parse(&self.config, self.version)?;
        ensure!(model.is_model(), "it holds one {}, not a model", model.class);
        (self.fill)(&mut model)?;

        let graph = Builder::new();
        let (mut names, mut inputs) = (Vec::new(), Vec::new());
        // A `Sequential` without an `Input` keeps the size of the first batch that it met.
        let has_free_batch = model.wiring.is_none() && !model.is_stateful();
        for (name, config) in declared_inputs(&model, &self.config)? {
            let place = |error: tenrec_core::Error| error.within(format_args!("input '{name}'"));
            inputs.push(placeholder(&graph, &name, config, has_free_batch).map_err(place)?);
            names.push(name);
        }
        let outputs = model.apply(&graph, &inputs, false)?;
        let inputs = ports(&mut names.into_iter(), &inputs);
        let outputs = match (&model.wiring, model.parts.last()) {
            (Some(wiring), _) => ports(&mut wiring.outputs.iter().map(|it| it.0.clone()), &outputs),
            (_, last) => ports(&mut last.into_iter().cycle().map(|it| it.name.clone()), &outputs),
        };
        graph.check()?;
        let state = graph.0.into_inner();
        let (graph, library) = (state.draft.graph().clone(), Library::clone(state.draft.library()));
        drop(state.draft);
        let graph = Arc::unwrap_or_clone(graph);
        Ok(Imported { graph, library, inputs, outputs, feeds: state.feeds, targets: state.targets })
    }
}

/// The name of each input, and the settings that have its shape and type.
fn declared_inputs<'j>(model: &Layer, json: &'j Json) -> Result<Vec<(String, &'j Json)>> {
    let config = &json["config"];
    let layers = items(if config.is_array() { config } else { &config["layers"] });
    if let Some(wiring) = &model.wiring {
        let settings = |step: usize| &layers[wiring.steps[step].layer]["config"];
        return Ok(wiring
            .inputs
            .iter()
            .map(|(name, at)| (name.clone(), settings(at.step)))
            .collect());
    }
    let Some((first, first_json)) = model.parts.first().zip(layers.first()) else {
        bail!("the model has no layers");
    };
    let name = match &*first.class {
        "InputLayer" => first.name.clone(),
        _ => format!("{}_input", first.name),
    };
    let places =
        [&first_json["config"], config, &json["build_config"], &first_json["build_config"]];
    match places.into_iter().find(|settings| shape_in(settings).is_some()) {
        Some(settings) => Ok(vec![(name, settings)]),
        None if first.is_model() => declared_inputs(first, first_json),
        None => bail!("the model does not say the shape of its input; build it before saving"),
    }
}

fn shape_in(settings: &Json) -> Option<&[Json]> {
    let keys = ["batch_shape", "batch_input_shape", "build_input_shape", "input_shape"];
    keys.into_iter().find_map(|key| settings[key].as_array()).map(Vec::as_slice)
}

fn placeholder<'g>(
    graph: &'g Builder,
    name: &str,
    settings: &Json,
    has_free_batch: bool,
) -> Result<Tensor<'g>> {
    let is_dense = !is_on(&settings["sparse"]) && !is_on(&settings["ragged"]);
    ensure!(is_dense, Unimplemented, "sparse and ragged inputs are not supported");
    let dim = |json: &Json| match json.as_u64() {
        Some(size) if size <= i32::MAX as u64 => Ok(Some(size as usize)),
        _ if json.is_null() => Ok(None),
        _ => Err(err!(DataLoss, "{} is no size", excerpt(json))),
    };
    let shape = shape_in(settings).filter(|shape| shape.len() < MAX_RANK / 2);
    let shape = shape.ok_or_else(|| err!(DataLoss, "it has no shape"))?;
    let dtype = settings["dtype"].as_str().and_then(DType::from_name).unwrap_or(DType::F32);
    let mut dims = shape.iter().map(dim).collect::<Result<Vec<_>>>()?;
    if let Some(batch) = dims.first_mut().filter(|_| has_free_batch) {
        *batch = None;
    }
    let tensor = graph.placeholder(name, dtype, dims.into_iter().collect());
    graph.check().map(|()| tensor)
}

/// Where a layer has several outputs, the later ones get a number.
fn ports(names: &mut dyn Iterator<Item = String>, tensors: &[Tensor<'_>]) -> Vec<Port> {
    let (mut taken, mut suffix, mut last) = (FxHashSet::default(), 0, String::new());
    let port = |(x, stem): (&Tensor<'_>, String)| {
        let mut name = stem.clone();
        if last != stem && !taken.contains(&name) {
            suffix = 0;
        }
        while !taken.insert(name.clone()) {
            suffix += 1;
            name = format!("{stem}_{suffix}");
        }
        last = stem;
        Port { name, tensor: x.at, dtype: x.dtype(), shape: x.shape() }
    };
    tensors.iter().zip(names).map(port).collect()
}
