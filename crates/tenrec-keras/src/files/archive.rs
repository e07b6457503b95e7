//! `.keras` files, zipped or as a folder: the configuration, an HDF5 file with a group for each
//! layer, and vocabularies.

use std::io::{self, BufReader, Cursor, Read, Seek};
use std::rc::Rc;

use rustc_hash::FxHashMap;
use tenrec_core::{Bytes, Code, Error, Result, ensure, err, try_with_capacity};
use zip::result::ZipError;
use zip::{CompressionMethod, ZipArchive};

use super::{Saved, Version};
use crate::definition::assignment;
use crate::hdf5::{Hdf5, max_unpacked};
use crate::json::{MAX_CONFIG, parse_json};
use crate::layer::Layer;
use crate::weights::Weight;

const WEIGHTS: &str = "model.weights.h5";
const VOCABULARY: &str = "vocabulary.txt";

/// Gives a file of the model by its name, if there is one.
type ReadFile<'a> = Box<dyn FnMut(&str) -> Result<Option<Bytes>> + 'a>;

fn damaged(error: impl std::fmt::Display) -> Error {
    err!(DataLoss, "the archive is truncated or corrupt ({error})")
}

impl<'a> Saved<'a> {
    /// A `.keras` file of `size` bytes.
    pub fn archive(file: impl Read + Seek + 'a, size: u64) -> Result<Saved<'a>> {
        let mut zip = ZipArchive::new(BufReader::new(file)).map_err(damaged)?;
        let mut room = max_unpacked(size);
        // Unzipping and zipping again often puts everything into a folder.
        let names = Vec::from_iter(zip.file_names().flatten().map(String::from));
        let root =
            names.iter().filter_map(|name| name.strip_suffix(WEIGHTS)).min_by_key(|it| it.len());
        let root = root.filter(|root| root.is_empty() || root.ends_with('/'));
        let root = root.ok_or_else(|| {
            err!("this is a zip archive, but no Keras model: it has no {WEIGHTS}. Unpack it first")
        })?;
        let mut files = FxHashMap::default();
        for name in &names {
            let Some(inner) = name.strip_prefix(root).map(plain_path) else { continue };
            if matches!(&*inner, "config.json" | "metadata.json") || inner.ends_with(VOCABULARY) {
                files.insert(inner, Bytes::from(unpack(&mut zip, name, MAX_CONFIG, &mut room)?));
            }
        }
        let name = format!("{root}{WEIGHTS}");
        let mut entry = zip.by_name(&name).map_err(damaged)?;
        let weights = match (entry.compression(), entry.data_start()) {
            // It is read once for its checksum, and then in place, weight by weight.
            (CompressionMethod::Stored, Some(start)) => {
                let mut whole = BufReader::with_capacity(256 << 10, &mut entry);
                let length = io::copy(&mut whole, &mut io::sink()).map_err(damaged)?;
                drop(whole);
                drop(entry);
                Hdf5::open(Box::new(zip.into_inner().into_inner()), start..start + length, size)?
            }
            _ => {
                drop(entry);
                let content = unpack(&mut zip, &name, u64::MAX, &mut room)?;
                let length = content.len() as u64;
                Hdf5::open(Box::new(Cursor::new(content)), 0..length, size)?
            }
        };
        Saved::of_parts(weights, Box::new(move |name| Ok(files.get(name).cloned())))
    }

    /// A model that was saved as a folder. `weights` is its HDF5 file, of `size` bytes, and
    /// `read_file` gives the others.
    pub fn folder(
        weights: impl Read + Seek + 'a,
        size: u64,
        read_file: impl Fn(&str) -> Result<Bytes> + 'a,
    ) -> Result<Saved<'a>> {
        let read_file = move |name: &str| match read_file(name) {
            Err(error) if error.code() == Code::NotFound => Ok(None),
            content => content.map(Some),
        };
        Saved::of_parts(Hdf5::open(Box::new(weights), 0..size, size)?, Box::new(read_file))
    }

    fn of_parts(weights: Hdf5<'a>, mut read_file: ReadFile<'a>) -> Result<Saved<'a>> {
        let mut json = |name| {
            let text = read_file(name)?.ok_or_else(|| err!(DataLoss, "the model has no {name}"))?;
            parse_json(&text).map_err(|error| error.within(name))
        };
        let (config, metadata) = (json("config.json")?, json("metadata.json")?);
        let version = Version::parse(metadata["keras_version"].as_str().unwrap_or_default())?;
        let paths = weights.paths().map(|path| (plain_path(path), path.to_owned())).collect();
        let mut store = Store { weights, paths, read_file, seen: FxHashMap::default() };
        Ok(Saved { version, config, fill: Box::new(move |model| store.fill(model, "")) })
    }
}

/// The content of an entry, which takes from the `room` that all have together.
fn unpack(
    zip: &mut ZipArchive<impl Read + Seek>,
    name: &str,
    limit: u64,
    room: &mut u64,
) -> Result<Vec<u8>> {
    let entry = zip.by_name(name).map_err(|error| match error {
        ZipError::UnsupportedArchive(why) => err!("{name} cannot be unpacked: {why}"),
        _ => damaged(error),
    })?;
    let (size, limit) = (entry.size(), limit.min(*room));
    let fits = size <= limit;
    ensure!(fits, ResourceExhausted, "{name} unpacks to {size} bytes, over the limit of {limit}");
    *room -= size;
    let mut content = try_with_capacity(usize::try_from(size).map_err(damaged)?)?;
    entry.take(size + 1).read_to_end(&mut content).map_err(damaged)?;
    ensure!(content.len() as u64 == size, DataLoss, "{name} does not have the size that it states");
    Ok(content)
}

/// Without what differs between versions and systems: backslashes, the underscores of private
/// attributes, and the first name that the list of layers had.
fn plain_path(path: &str) -> String {
    let part = |part| match part {
        "_layer_checkpoint_dependencies" => "layers",
        _ => str::trim_start_matches(part, '_'),
    };
    Vec::from_iter(path.split(['/', '\\']).map(part)).join("/")
}

struct Store<'a> {
    weights: Hdf5<'a>,
    /// From plain paths to those of the file.
    paths: FxHashMap<String, String>,
    read_file: ReadFile<'a>,
    /// By name and class. A layer that several models share is stored only with the first.
    seen: FxHashMap<(String, String), Shared>,
}

struct Shared {
    identity: Option<u64>,
    weights: Vec<Rc<Weight>>,
    vocabulary: Option<Bytes>,
}

impl Store<'_> {
    /// `folder` is that of the layer, with a slash at its end unless it is empty.
    fn fill(&mut self, layer: &mut Layer, folder: &str) -> Result<()> {
        let key = (layer.name.clone(), layer.class.clone());
        match self.seen.get(&key).filter(|_| !self.paths.contains_key(&format!("{folder}vars"))) {
            Some(shared) if shared.weights.len() == layer.slots().len() => {
                (layer.weights, layer.vocabulary) =
                    (shared.weights.clone(), shared.vocabulary.clone());
            }
            _ => {
                self.fill_own(layer, folder)?;
                let (weights, vocabulary) = (layer.weights.clone(), layer.vocabulary.clone());
                self.seen.insert(key, Shared { identity: layer.identity, weights, vocabulary });
            }
        }
        let mut counts = FxHashMap::<String, usize>::default();
        for part in &mut layer.parts {
            let mut roles = layer.definition.parts.split(' ').map(assignment);
            let role = roles.find(|(role, _)| *role == part.role).and_then(|(_, folder)| folder);
            let mut inner = format!("{folder}{}/", role.unwrap_or(part.role));
            if matches!(part.role, "layers" | "cells") {
                // Keras 2 does not count a layer that it has stored already.
                let earlier = self.seen.get(&(part.name.clone(), part.class.clone()));
                // It may give the layer an identity only from its second place on.
                let is_same = |it: &Shared| it.identity.is_none() || it.identity == part.identity;
                let is_shared = part.identity.is_some() && earlier.is_some_and(is_same);
                inner += &match is_shared && !part.version.is_3() {
                    true => "shared".into(),
                    false => numbered(snake_case(&part.class), &mut counts),
                };
                inner.push('/');
            }
            self.fill(part, &inner).map_err(|error| error.within(part.place()))?;
        }
        Ok(())
    }

    fn fill_own(&mut self, layer: &mut Layer, folder: &str) -> Result<()> {
        let mut counts = FxHashMap::<&str, usize>::default();
        for slot in layer.slots() {
            let (inner, name) = slot.name.split_at(slot.name.rfind('/').map_or(0, |at| at + 1));
            let count = counts.entry(inner).or_default();
            let path = |name: &str| self.paths.get(&format!("{folder}{inner}vars/{name}"));
            let path = path(&count.to_string()).or_else(|| path(name));
            let value = path.map(|path| self.weights.dataset(path)).transpose()?.flatten();
            layer
                .fill(slot, value.ok_or_else(|| err!(DataLoss, "the weight '{name}' is missing"))?);
            *count += 1;
        }
        let has_more =
            |(inner, count)| self.paths.contains_key(&format!("{folder}{inner}vars/{count}"));
        let is_exact = layer.definition.weights.ends_with('*') || !counts.into_iter().any(has_more);
        ensure!(is_exact, DataLoss, "the file has more weights for it than its settings need");
        if layer.definition.settings.contains("vocabulary") {
            layer.vocabulary = (self.read_file)(&format!("assets/{folder}{VOCABULARY}"))?;
        }
        Ok(())
    }
}

/// `name` the first time, then `name_1` and so on.
fn numbered(name: String, counts: &mut FxHashMap<String, usize>) -> String {
    let count = counts.entry(name.clone()).or_default();
    *count += 1;
    if *count == 1 { name } else { format!("{name}_{}", *count - 1) }
}

/// As Keras does it: `PReLU` is `p_re_lu`, and `Conv2DTranspose` is `conv2d_transpose`.
fn snake_case(class: &str) -> String {
    // A configuration may have the name that this class is exported under.
    let class = class.replace("GroupQuery", "GroupedQuery");
    let (mut snake, letters) = (String::new(), class.as_bytes());
    for (at, letter) in letters.iter().enumerate() {
        let is_lower = |at: usize| letters.get(at).is_some_and(u8::is_ascii_lowercase);
        if at > 0 && letter.is_ascii_uppercase() && (is_lower(at - 1) || is_lower(at + 1)) {
            snake.push('_');
        }
        snake.push(letter.to_ascii_lowercase().into());
    }
    snake
}
