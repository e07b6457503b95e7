//! What Tenrec knows of a class of layer, or of an operation between layers.

use serde_json::{Map, Value as Json};
use tenrec_core::{Result, ensure};

use crate::Version;
use crate::call::Call;
use crate::json::{excerpt, is_on};
use crate::tensor::Tensor;

/// Settings or arguments, by the first of their names.
pub(crate) type Values = Map<String, Json>;

#[derive(Clone, Copy)]
pub(crate) enum Build {
    One(for<'a> fn(Call<'a>) -> Result<Tensor<'a>>),
    Several(for<'a> fn(Call<'a>) -> Result<Vec<Tensor<'a>>>),
}

/// Its lists are words with spaces between.
#[derive(Clone, Copy)]
pub(crate) struct Definition {
    /// `Class` or `Class=variant`, where one function builds several.
    pub classes: &'static str,
    /// The arguments of a call, in order, and the settings. Each is `name|other_name=default`,
    /// with the default in JSON. `*` admits any setting.
    pub arguments: &'static str,
    pub settings: &'static str,
    /// In the order in which Keras creates them, each `folder/name`. `!` in front marks one that
    /// is never trained. `?setting` or `?setting=text` behind it says when it exists, and `?!`
    /// when it does not. `*` admits more.
    pub weights: &'static str,
    /// The settings that hold inner layers, as `setting` or `setting=folder`.
    pub parts: &'static str,
    /// From which version on its output has the mask of its input.
    pub passes_mask: Option<Version>,
    /// An operation has no dtype policy.
    pub is_operation: bool,
    pub build: Build,
}

/// What every layer may have, and what matters only to training or to Keras's own bookkeeping.
const IMMATERIAL: &str = "name trainable dtype seed autocast dynamic batch_input_shape batch_size \
    input_shape input_dim input_dtype input_length dropout recurrent_dropout implementation unroll \
    use_cudnn unit_forget_bias lora_rank lora_alpha build_input_shape training rng_type";
const IMMATERIAL_ENDINGS: [&str; 3] = ["_initializer", "_regularizer", "_constraint"];

pub(crate) const fn layer(
    classes: &'static str,
    settings: &'static str,
    build: for<'a> fn(Call<'a>) -> Result<Tensor<'a>>,
) -> Definition {
    Definition::new(classes, settings, Build::One(build))
}

/// A layer that may have several outputs.
pub(crate) const fn branching(
    classes: &'static str,
    settings: &'static str,
    build: for<'a> fn(Call<'a>) -> Result<Vec<Tensor<'a>>>,
) -> Definition {
    Definition::new(classes, settings, Build::Several(build))
}

/// Splits `word=value`.
pub(crate) fn assignment(word: &str) -> (&str, Option<&str>) {
    word.split_once('=').map_or((word, None), |(name, value)| (name, Some(value)))
}

fn first_name(word: &str) -> &str {
    word.split(['|', '=']).next().unwrap_or_default()
}

impl Definition {
    const fn new(classes: &'static str, settings: &'static str, build: Build) -> Definition {
        let arguments = "inputs|x mask";
        Definition {
            classes,
            arguments,
            settings,
            weights: "",
            parts: "",
            passes_mask: None,
            is_operation: false,
            build,
        }
    }

    pub const fn arguments(self, arguments: &'static str) -> Definition {
        Definition { arguments, ..self }
    }

    pub const fn weights(self, weights: &'static str) -> Definition {
        Definition { weights, ..self }
    }

    pub const fn parts(self, parts: &'static str) -> Definition {
        Definition { parts, ..self }
    }

    pub const fn operation(self) -> Definition {
        Definition { is_operation: true, ..self }
    }

    pub const fn passes_mask(self) -> Definition {
        Definition { passes_mask: Some(Version::TensorFlowJs), ..self }
    }

    pub const fn passes_mask_in_keras_3(self) -> Definition {
        Definition { passes_mask: Some(Version::Keras3(0)), ..self }
    }

    /// The definition of `class` among `families`, and its variant.
    pub fn find(
        families: &[&'static [Definition]],
        class: &str,
    ) -> Option<(&'static Definition, &'static str)> {
        families.iter().copied().flatten().find_map(|definition| {
            let mut classes = definition.classes.split(' ').map(assignment);
            let (name, variant) = classes.find(|(name, _)| *name == class)?;
            Some((definition, variant.unwrap_or(name)))
        })
    }

    fn keys(&self) -> impl Iterator<Item = &'static str> {
        [self.arguments, self.settings].into_iter().flat_map(str::split_whitespace)
    }

    /// The name of the argument at `position`.
    pub fn argument(&self, position: usize) -> Option<&'static str> {
        self.arguments.split_whitespace().nth(position).map(first_name)
    }

    /// Puts a setting or argument into `values`. One that is unknown is refused unless it is off,
    /// since it might change the result.
    pub fn take(&self, values: &mut Values, key: &str, value: &Json) -> Result<()> {
        let names_it = |word: &&str| assignment(word).0.split('|').any(|name| name == key);
        let is_kept = matches!(key, "training" | "dropout" | "recurrent_dropout");
        match self.keys().find(names_it).map(first_name).or(is_kept.then_some(key)) {
            Some(_) if value.is_null() => {}
            Some(name) => drop(values.insert(name.into(), value.clone())),
            None => ensure!(
                !is_on(value)
                    || self.settings.ends_with('*')
                    || self.parts.split(' ').any(|part| assignment(part).0 == key)
                    || IMMATERIAL.split(' ').any(|name| name == key)
                    || IMMATERIAL_ENDINGS.iter().any(|ending| key.ends_with(ending)),
                Unimplemented,
                "Tenrec does not know the setting {key}={}",
                excerpt(value)
            ),
        }
        Ok(())
    }

    pub fn defaults(&self) -> Values {
        let default = |word| {
            let value = serde_json::from_slice(assignment(word).1?.as_bytes()).ok()?;
            Some((first_name(word).to_owned(), value))
        };
        self.keys().filter_map(default).collect()
    }
}
