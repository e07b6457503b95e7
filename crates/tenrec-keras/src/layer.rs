//! A configuration as a tree of layers, whichever Keras wrote it.

use std::rc::Rc;

use serde_json::Value as Json;
use tenrec_core::{Bytes, Result, bail, ensure, err};

use crate::definition::{Definition, Values, assignment};
use crate::json::{is_on, items};
use crate::policy::Policy;
use crate::weights::Weight;
use crate::wiring::Wiring;
use crate::{Version, layers, ops};

/// Of layers, with those of a nested model counted once for each call of it.
const MAX_CALLS: usize = 200_000;
/// Each node of a layer starts with the names of the layer and of those around it.
const MAX_PATH: usize = 1024;
const MAX_NAMED: usize = 50;

pub(crate) struct Layer {
    pub name: String,
    /// With the names of the layers around it.
    pub path: String,
    pub class: String,
    pub definition: &'static Definition,
    pub variant: &'static str,
    pub settings: Values,
    pub policy: Policy,
    pub version: Version,
    pub is_trainable: bool,
    /// The setting of the outer layer that holds it.
    pub role: &'static str,
    /// What Keras gives an object that the configuration has in several places.
    pub identity: Option<u64>,
    pub parts: Vec<Layer>,
    /// How the parts of a functional model are connected.
    pub wiring: Option<Wiring>,
    pub weights: Vec<Rc<Weight>>,
    /// The vocabulary that an archive has for it.
    pub vocabulary: Option<Bytes>,
    /// How many layers one call of it runs.
    calls: usize,
}

/// Where a layer stands.
#[derive(Clone, Copy, Default)]
struct Place<'a> {
    /// The path of the layer around it. The model itself has none, and adds nothing to paths.
    outer: Option<&'a str>,
    role: &'static str,
    is_frozen: bool,
    is_bidirectional: bool,
}

struct Parser {
    version: Version,
    /// Layers that cannot run. Parsing goes on, so that the error names them all.
    strangers: Vec<String>,
}

impl Layer {
    pub fn parse(model: &Json, version: Version) -> Result<Layer> {
        let mut parser = Parser { version, strangers: Vec::new() };
        let parsed = parser.layer(model, Place::default());
        let count = parser.strangers.len();
        parser.strangers.truncate(MAX_NAMED);
        let more = if count > MAX_NAMED { " and more" } else { "" };
        ensure!(
            count == 0,
            Unimplemented,
            "the model has Lambda, custom or unknown layers, and Tenrec never runs Python \
             code: {}{more}",
            parser.strangers.join(", ")
        );
        parsed?.ok_or_else(|| err!("the configuration is no model"))
    }

    pub fn setting(&self, key: &str) -> &Json {
        self.settings.get(key).unwrap_or(&Json::Null)
    }

    pub fn part(&self, role: &str) -> Result<&Layer> {
        let part = self.parts.iter().find(|part| part.role == role);
        part.ok_or_else(|| err!("the setting {role} is missing"))
    }

    pub fn is_model(&self) -> bool {
        self.definition.parts == "layers"
    }

    pub fn is_stateful(&self) -> bool {
        is_on(self.setting("stateful")) || self.parts.iter().any(Layer::is_stateful)
    }

    pub fn place(&self) -> String {
        place(&self.name, &self.class)
    }
}

fn place(name: &str, class: &str) -> String {
    format!("layer '{name}' ({class})")
}

/// The definition for a layer's JSON, unless it is of a class that is not Keras's own.
fn definition_of(
    json: &Json,
    class: &str,
    version: Version,
) -> Option<(&'static Definition, &'static str)> {
    let module = json["module"].as_str();
    let is_keras = match (json.get("module"), module) {
        // The old formats do not say, so a user's class that has a name of Keras's shows only by
        // its settings and weights.
        (None, _) => true,
        (_, Some(module)) => matches!(module.split('.').next(), Some("keras" | "tf_keras")),
        _ => false,
    };
    let config = &json["config"];
    match (class, config["function"].as_str(), module) {
        _ if !is_keras => None,
        ("TFOpLambda" | "SlicingOpLambda", Some(function), _) => ops::find(function),
        (.., Some(module)) if module.contains(".layers") => layers::find(class),
        (.., Some(module)) if module.contains(".ops") || module.ends_with("activations") => {
            ops::find(class)
        }
        // Without a module, an operation differs from the layer of the same name in its settings.
        (.., None) if version.is_3() && config.get("trainable").is_none() => {
            ops::find(class).or_else(|| layers::find(class))
        }
        _ => layers::find(class),
    }
}

impl Parser {
    /// `None` for a stranger, or a layer that holds one.
    fn layer(&mut self, json: &Json, place_of_it: Place<'_>) -> Result<Option<Layer>> {
        let (config, class) = (&json["config"], json["class_name"].as_str());
        let Some(class) = class else { bail!(DataLoss, "a layer of the model has no class") };
        let name = json["name"].as_str().or(config["name"].as_str()).unwrap_or(class);
        let Some(found) = definition_of(json, class, self.version) else {
            let function = config["function"].as_str().filter(|_| class.ends_with("OpLambda"));
            let what = function.map_or(class.to_owned(), |function| format!("tf.{function}"));
            self.strangers.push(format!("'{name}' ({what})"));
            return Ok(None);
        };
        let layer = self.known_layer(json, [name, class], found, place_of_it);
        match place_of_it.outer {
            Some(_) => layer.map_err(|error| error.within(place(name, class))),
            None => layer,
        }
    }

    fn known_layer(
        &mut self,
        json: &Json,
        [name, class]: [&str; 2],
        (definition, variant): (&'static Definition, &'static str),
        place: Place<'_>,
    ) -> Result<Option<Layer>> {
        let config = &json["config"];
        let path = match place.outer {
            None => String::new(),
            Some("") => name.to_owned(),
            Some(outer) => format!("{outer}/{name}"),
        };
        ensure!(path.len() <= MAX_PATH, ResourceExhausted, "its name is over {MAX_PATH} bytes");
        let is_frozen = place.is_frozen || config["trainable"] == false;
        let is_bidirectional = class == "Bidirectional";
        ensure!(!(is_bidirectional && place.is_bidirectional), "it cannot be inside another");
        let is_bidirectional = is_bidirectional || place.is_bidirectional;
        let inside = Place { outer: Some(&path), role: "", is_frozen, is_bidirectional };
        let Some(parts) = self.parts(config, definition, inside)? else { return Ok(None) };

        let is_wrapped_op = class.ends_with("OpLambda");
        let mut settings = definition.defaults();
        for (key, value) in config.as_object().into_iter().flatten().filter(|_| !is_wrapped_op) {
            definition.take(&mut settings, key, value)?;
        }
        let policy = match definition.is_operation {
            true => Policy::default(),
            false => Policy::parse(&config["dtype"])?,
        };
        if let Some(mode) = policy.quantization {
            let can_be = definition.weights.contains("?quantization");
            ensure!(can_be, Unimplemented, "it cannot be quantized");
            settings.insert("quantization".into(), mode.into());
        }
        let is_functional = variant == "Functional";
        let wiring =
            is_functional.then(|| Wiring::parse(config, &parts, self.version)).transpose()?;
        let called = wiring.iter().flat_map(|wiring| &wiring.steps).map(|step| &parts[step.layer]);
        let calls = (called.chain(parts.iter().filter(|_| !is_functional)))
            .fold(1, |sum: usize, part| sum.saturating_add(part.calls));
        ensure!(calls <= MAX_CALLS, ResourceExhausted, "the model runs over {MAX_CALLS} layers");
        Ok(Some(Layer {
            name: name.into(),
            class: class.into(),
            definition,
            variant,
            settings,
            policy,
            version: self.version,
            is_trainable: !is_frozen,
            role: place.role,
            identity: json["shared_object_id"].as_u64(),
            parts,
            wiring,
            weights: Vec::new(),
            vocabulary: None,
            calls,
            path,
        }))
    }

    fn parts(
        &mut self,
        config: &Json,
        definition: &'static Definition,
        inside: Place<'_>,
    ) -> Result<Option<Vec<Layer>>> {
        let (mut parts, mut failure) = (Vec::new(), None);
        for role in definition.parts.split_whitespace().map(|part| assignment(part).0) {
            // Keras 2 leaves out a backward layer that mirrors the forward one.
            let is_mirror = role == "backward_layer" && !is_on(&config[role]);
            let held = match config {
                // Before Keras 2.2.3, the configuration of a `Sequential` was its list of layers.
                Json::Array(_) => config,
                _ => &config[if is_mirror { "layer" } else { role }],
            };
            let is_layer = held.is_object() && held["class_name"] != "function";
            for json in if is_layer { std::slice::from_ref(held) } else { items(held) } {
                // Errors wait, so that strangers further on are found too.
                let mut part = self.layer(json, Place { role, ..inside }).unwrap_or_else(|error| {
                    failure.get_or_insert(error);
                    None
                });
                if let Some(part) = part.as_mut().filter(|_| is_mirror) {
                    let goes_backwards = !is_on(part.setting("go_backwards"));
                    part.settings.insert("go_backwards".into(), goes_backwards.into());
                    part.path += "_backward";
                }
                parts.push(part);
            }
        }
        failure.map_or_else(|| Ok(parts.into_iter().collect()), Err)
    }
}
