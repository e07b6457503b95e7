//! Which layers a functional model calls, with what, and in which order.

use rustc_hash::FxHashMap;
use serde_json::{Value as Json, json};
use tenrec_core::{Result, bail, ensure, err};

use crate::Version;
use crate::definition::Values;
use crate::json::{excerpt, items};
use crate::layer::Layer;

/// Among a call's arguments, `{TENSOR: n}` stands for its `n`th tensor.
pub(crate) const TENSOR: &str = "__tensor";

/// One output of one step.
#[derive(Clone, Copy)]
pub(crate) struct Source {
    pub step: usize,
    pub output: usize,
}

/// One call of a layer.
pub(crate) struct Step {
    /// The position of the layer among the model's.
    pub layer: usize,
    pub arguments: Values,
    pub tensors: Vec<Source>,
}

pub(crate) struct Wiring {
    pub steps: Vec<Step>,
    /// The steps that the outputs need, each after those that it reads. Inputs are left out.
    pub order: Vec<usize>,
    /// Each with the key that it has in a dictionary, or else the name of its layer.
    pub inputs: Vec<(String, Source)>,
    pub outputs: Vec<(String, Source)>,
}

/// A tensor as the configuration names it: the position of a layer, its call, and its output.
type Mention = [usize; 3];

struct Reader<'a> {
    positions: FxHashMap<&'a str, usize>,
    mentions: Vec<Mention>,
}

impl Wiring {
    /// `layers` are those of `config`.
    pub fn parse(config: &Json, layers: &[Layer], version: Version) -> Result<Wiring> {
        let positions = FxHashMap::from_iter(layers.iter().map(|layer| &*layer.name).zip(0..));
        ensure!(positions.len() == layers.len(), "two layers of the model have the same name");
        let mut reader = Reader { positions, mentions: Vec::new() };
        let (mut steps, mut spans, mut starts) = (Vec::new(), Vec::new(), Vec::new());
        for (position, (json, layer)) in items(&config["layers"]).iter().zip(layers).enumerate() {
            starts.push(steps.len());
            let is_input = layer.class == "InputLayer";
            for node in if is_input { &[Json::Null] } else { items(&json["inbound_nodes"]) } {
                let first = reader.mentions.len();
                let arguments = reader.call(node, layer).map_err(|e| e.within(layer.place()))?;
                steps.push(Step { layer: position, arguments, tensors: Vec::new() });
                spans.push(first..reader.mentions.len());
            }
        }
        ensure!(starts.len() == layers.len(), DataLoss, "the model's layers are no list");
        starts.push(steps.len());
        let first_input = reader.mentions.len();
        let input_names = reader.ends(&config["input_layers"], None)?;
        let first_output = reader.mentions.len();
        let output_names = reader.ends(&config["output_layers"], None)?;

        // A nested model may count its own construction as its call 0. Keras 3 does so only where
        // it lists outputs, and Keras 2 everywhere but for some `Sequential`s.
        let mut mentions = reader.mentions;
        for [layer, call, _] in mentions[first_output..].iter_mut().filter(|_| version.is_3()) {
            *call = call.saturating_sub(layers[*layer].wiring.is_some().into());
        }
        let mut skipped = Vec::from_iter(layers.iter().map(Layer::is_model));
        mentions.iter().for_each(|&[layer, call, _]| skipped[layer] &= call > 0);
        let source = |&[layer, call, output]: &Mention| {
            let step = starts[layer].saturating_add(call - usize::from(skipped[layer]));
            let name = &layers[layer].name;
            ensure!(step < starts[layer + 1], DataLoss, "layer '{name}' has no call {call}");
            Ok(Source { step, output })
        };
        let sources = mentions.iter().map(source).collect::<Result<Vec<_>>>()?;
        steps.iter_mut().zip(spans).for_each(|(step, span)| step.tensors = sources[span].to_vec());
        let named = |names: Vec<String>, first: usize| {
            Vec::from_iter(names.into_iter().zip(sources[first..].iter().copied()))
        };
        let (inputs, outputs) =
            (named(input_names, first_input), named(output_names, first_output));
        ensure!(!outputs.is_empty(), DataLoss, "the model has no outputs");
        Ok(Wiring { order: order(&steps, &inputs, &outputs)?, steps, inputs, outputs })
    }
}

fn order(
    steps: &[Step],
    inputs: &[(String, Source)],
    outputs: &[(String, Source)],
) -> Result<Vec<usize>> {
    let (mut is_open, mut is_done) = (vec![false; steps.len()], vec![false; steps.len()]);
    inputs.iter().for_each(|(_, source)| is_done[source.step] = true);
    let mut pending = Vec::from_iter(outputs.iter().rev().map(|(_, it)| (it.step, false)));
    let mut order = Vec::new();
    while let Some((step, has_inputs)) = pending.pop() {
        if has_inputs {
            is_done[step] = true;
            order.push(step);
        } else if !is_done[step] {
            ensure!(!is_open[step], DataLoss, "the model's layers form a cycle");
            is_open[step] = true;
            pending.push((step, true));
            pending.extend(steps[step].tensors.iter().rev().map(|source| (source.step, false)));
        }
    }
    Ok(order)
}

impl Reader<'_> {
    /// Reads `[layer, call, output]`.
    fn mention(&self, json: &Json) -> Option<Mention> {
        let number = |json: &Json| usize::try_from(json.as_u64()?).ok();
        Some([*self.positions.get(json[0].as_str()?)?, number(&json[1])?, number(&json[2])?])
    }

    /// The inputs or outputs of the model, flattened.
    fn ends(&mut self, json: &Json, key: Option<&str>) -> Result<Vec<String>> {
        let nested: Vec<_> = match (json, self.mention(json), json[0].as_str()) {
            (_, Some(mention), Some(layer)) => {
                self.mentions.push(mention);
                return Ok(vec![key.unwrap_or(layer).into()]);
            }
            (Json::Array(list), _, None) => list.iter().map(|item| (None, item)).collect(),
            (Json::Object(map), ..) => map.iter().map(|(key, item)| (Some(&**key), item)).collect(),
            _ => bail!(DataLoss, "the model has no tensor {}", excerpt(json)),
        };
        let names = nested.into_iter().map(|(key, item)| self.ends(item, key));
        Ok(names.collect::<Result<Vec<_>>>()?.concat())
    }

    fn call(&mut self, node: &Json, layer: &Layer) -> Result<Values> {
        let first = self.mentions.len();
        let (positional, keywords) = match node {
            Json::Null => (&[][..], node),
            _ if node["args"].is_array() => (items(&node["args"]), &node["kwargs"]),
            // Keras 2 has one argument, and repeats the keywords with each tensor of it.
            _ => {
                let mut leaf = node;
                while !leaf[0].is_string() {
                    let inner = leaf.get(0).or_else(|| leaf.as_object()?.values().next());
                    leaf = inner.ok_or_else(|| err!(DataLoss, "a call of it has no input"))?;
                }
                (std::slice::from_ref(node), &leaf[3])
            }
        };
        let (definition, mut arguments) = (layer.definition, Values::new());
        for (position, json) in positional.iter().enumerate() {
            let name = definition.argument(position);
            let name = name.ok_or_else(|| err!(Unimplemented, "it has too many arguments"))?;
            let is_old = !node["args"].is_array();
            let value = match self.argument(json, first, is_old)? {
                Json::Array(mut list) if is_old && list.len() == 1 && !ops_keep_lists(layer) => {
                    list.remove(0)
                }
                value => value,
            };
            definition.take(&mut arguments, name, &value)?;
        }
        for (key, json) in keywords.as_object().into_iter().flatten() {
            definition.take(&mut arguments, key, &self.argument(json, first, false)?)?;
        }
        Ok(arguments)
    }

    /// `json` with a marker for each tensor. In Keras 2's first argument, every list that starts
    /// with a string is a tensor or a constant.
    fn argument(&mut self, json: &Json, first: usize, is_old: bool) -> Result<Json> {
        let history =
            (json["class_name"] == "__keras_tensor__").then(|| &json["config"]["keras_history"]);
        if json[0] == "_CONSTANT_VALUE" {
            return Ok(json[2].clone());
        }
        if let Some(mention) = self.mention(history.unwrap_or(json)) {
            self.mentions.push(mention);
            return Ok(json!({ TENSOR: self.mentions.len() - 1 - first }));
        }
        let is_tensor = history.is_some() || is_old && json[0].is_string();
        ensure!(
            !is_tensor,
            DataLoss,
            "the model has no tensor {}",
            excerpt(history.unwrap_or(json))
        );
        let mut inner = |json| self.argument(json, first, is_old);
        Ok(match json {
            Json::Array(list) => Json::Array(list.iter().map(inner).collect::<Result<_>>()?),
            Json::Object(map) => {
                let members = map.iter().map(|(key, json)| Ok((key.clone(), inner(json)?)));
                Json::Object(members.collect::<Result<_>>()?)
            }
            _ => json.clone(),
        })
    }
}

/// Keras 2 wraps a single input in a list, except that of a TensorFlow function.
fn ops_keep_lists(layer: &Layer) -> bool {
    layer.class.ends_with("OpLambda")
}
