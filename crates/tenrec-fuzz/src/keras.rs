//! Keras files: read, imported, set up and run. A checksum guards what is in an archive, so most
//! seeds are the same files in a folder.

use std::fs;
use std::io::Read;
use std::path::Path;

use serde_json::{Value as Json, json};
use tenrec_core::{Result, bail, err};

use crate::choices::Choices;
use crate::{Input, in_repository, models};

const FOLDER: [&str; 3] = ["config.json", "metadata.json", "model.weights.h5"];

pub(crate) fn seeds() -> Result<Vec<Input>> {
    let recorded = in_repository("crates/tenrec/tests/keras/recorded");
    let mut seeds = Vec::new();
    for name in ["small.keras", "packed.h5", "latest.h5"] {
        seeds.push(Input::new("model", [fs::read(recorded.join(name))?]));
    }
    let layers =
        ["model.json", "weights.bin"].map(|name| fs::read(recorded.join("layers").join(name)));
    seeds.push(Input::new("model.json", layers.into_iter().collect::<Result<Vec<_>, _>>()?));
    for case in
        ["arithmetic", "attention", "convolutions", "elementwise", "images", "nesting", "sequences"]
    {
        for version in [2, 3] {
            let file = fs::File::open(recorded.join(format!("{case}{version}.keras")))?;
            let mut archive = zip::ZipArchive::new(file).map_err(|error| err!("{error}"))?;
            let mut files = vec![Vec::new(); FOLDER.len()];
            for (name, content) in FOLDER.iter().zip(&mut files) {
                archive.by_name(name).map_err(|error| err!("{error}"))?.read_to_end(content)?;
            }
            seeds.push(Input { choices: vec![0], ..Input::new(FOLDER[0], files) });
        }
    }
    Ok(seeds)
}

pub(crate) fn check(input: &Input, folder: &Path) -> Result<()> {
    let names = match &*input.name {
        "config.json" => &FOLDER[..],
        "model.json" => &["model.json", "weights.bin"],
        "model" => &["model"],
        name => bail!("no model is called '{name}'"),
    };
    let path = input.write(folder, names)?;
    if !input.choices.is_empty()
        && let Ok(mut config) = serde_json::from_slice(input.file(0))
    {
        edit(&mut config, &mut Choices::new(&input.choices));
        fs::write(&path, config.to_string())?;
    }
    models::run(tenrec_formats::load(path, None)?, folder)
}

/// Damage to bytes seldom leaves JSON, so the choices replace values, by odd ones or by others.
fn edit(config: &mut Json, choices: &mut Choices<'_>) {
    let odd = json!([
        null,
        true,
        0,
        1,
        -1,
        2,
        3,
        -5,
        0.5,
        2147483647,
        -2147483647,
        1e300,
        "",
        [],
        [0],
        {}
    ]);
    for _ in 0..choices.below(4) {
        let mut places = Vec::new();
        list_places(config, String::new(), &mut places);
        let mut place = || &places[choices.below(places.len())];
        let (target, source) = (place(), place());
        let value =
            if choices.one_in(4) { config.pointer(source) } else { odd.get(choices.below(16)) };
        if let (Some(value), Some(slot)) = (value.cloned(), config.pointer_mut(target)) {
            *slot = value;
        }
    }
}

/// The JSON pointers to all values but those that no model depends on.
fn list_places(json: &Json, place: String, places: &mut Vec<String>) {
    let matters =
        |key: &str| !key.ends_with("izer") && !key.ends_with("constraint") && key != "build_config";
    for (key, member) in json.as_object().into_iter().flatten().filter(|(key, _)| matters(key)) {
        list_places(member, format!("{place}/{key}"), places);
    }
    for (index, item) in json.as_array().into_iter().flatten().enumerate() {
        list_places(item, format!("{place}/{index}"), places);
    }
    places.push(place);
}
