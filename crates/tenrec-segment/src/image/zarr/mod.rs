//! OME-Zarr 0.1 to 0.5 and plain Zarr arrays, in a folder. Of a pyramid, the largest level is read.

mod array;
mod blosc;
mod codec;
mod metadata;
mod write;

use std::path::Path;

pub(super) use array::Array;
use serde_json::Value as Json;
use tenrec::Result;
use tenrec_core::{bail, ensure, err};
pub(crate) use write::ZarrWriter;

use super::layout::{self, Description};
use super::{Axes, Calibration};
use crate::files::{self, about};

type Series = layout::Series<Array>;

/// The files that make a folder a Zarr group or array.
const MARKERS: [&str; 4] = ["zarr.json", ".zarray", ".zgroup", ".zattrs"];
/// A plate holds wells, which hold images.
const MAX_NESTING: usize = 2;

fn is_zarr(folder: &Path) -> bool {
    MARKERS.iter().any(|name| folder.join(name).is_file())
}

fn read_json(path: &Path) -> Result<Json> {
    if !path.exists() {
        return Ok(Json::Null);
    }
    files::read_text(path).and_then(|text| files::parse_json(&text, "JSON")).map_err(about(path))
}

fn items(json: &Json) -> impl Iterator<Item = &Json> {
    json.as_array().into_iter().flatten()
}

/// An array or a group.
struct Node {
    /// `None` for a group.
    array: Option<Array>,
    attributes: Json,
    /// A name for each dimension of an array, or `Null`.
    dimensions: Json,
}

impl Node {
    fn open(folder: &Path) -> Result<Node> {
        ensure!(is_zarr(folder), NotFound, "{} is no Zarr group or array", folder.display());
        let mut newer = read_json(&folder.join("zarr.json"))?;
        if !newer.is_object() {
            let (array, attributes) =
                (read_json(&folder.join(".zarray"))?, read_json(&folder.join(".zattrs"))?);
            let array = (!array.is_null()).then(|| metadata::version_2(folder, &array));
            let dimensions = attributes["_ARRAY_DIMENSIONS"].clone();
            return Ok(Node { array: array.transpose()?, attributes, dimensions });
        }
        let array = (newer["node_type"] == "array").then(|| metadata::version_3(folder, &newer));
        let attributes = newer["attributes"].get("ome").unwrap_or(&newer["attributes"]).clone();
        Ok(Node {
            array: array.transpose()?,
            attributes,
            dimensions: newer["dimension_names"].take(),
        })
    }
}

/// Axes that are `given` may put Y and X anywhere in an array that names none.
pub(super) fn describe(folder: &Path, given: Option<&Axes>) -> Result<Description<Array>> {
    let Node { array, attributes, dimensions } = Node::open(folder)?;
    if let Some(array) = array {
        let named = Some(String::from_iter(items(&dimensions).map(letter)));
        let mut letters = named.into_iter().chain(given.map(Axes::letters));
        let letters = letters.find(|it| it.len() == array.rank() && has_plane(it));
        let letters = letters.unwrap_or("Q".repeat(array.rank().saturating_sub(2)) + "YX");
        return Ok(Description {
            by: "Zarr's shape",
            series: Ok(vec![array.into_series(&letters)?]),
        });
    }
    let mut all = Vec::new();
    collect(folder, "", &attributes, 0, &mut all)?;
    ensure!(!all.is_empty(), "it is a Zarr group without an OME image: name an array inside it");
    Ok(Description { by: "OME-Zarr's metadata", series: Ok(all) })
}

fn has_plane(letters: &str) -> bool {
    ['Y', 'X'].iter().all(|&letter| letters.matches(letter).count() == 1)
}

/// Adds the images of a group that lies at `name` in its root.
fn collect(
    folder: &Path,
    name: &str,
    attributes: &Json,
    depth: usize,
    all: &mut Vec<Series>,
) -> Result<()> {
    for multiscale in items(&attributes["multiscales"]) {
        let mut series = image(folder, multiscale)?;
        series.name = Some(name)
            .filter(|it| !it.is_empty())
            .or(multiscale["name"].as_str())
            .map(String::from);
        all.push(series);
    }
    let listed = items(&attributes["plate"]["wells"]).chain(items(&attributes["well"]["images"]));
    let mut parts = Vec::from_iter(listed.filter_map(|it| it["path"].as_str().map(String::from)));
    if parts.is_empty()
        && attributes.get("multiscales").is_none()
        && attributes.get("bioformats2raw.layout").is_some()
    {
        parts.extend(
            (0..).map(|at: usize| at.to_string()).take_while(|it| is_zarr(&folder.join(it))),
        );
    }
    ensure!(parts.is_empty() || depth < MAX_NESTING, DataLoss, "its groups are nested too deeply");
    for part in parts {
        let inner = files::inside(folder, &part)?;
        let name = if name.is_empty() { part } else { format!("{name}/{part}") };
        collect(&inner, &name, &Node::open(&inner)?.attributes, depth + 1, all)?;
    }
    Ok(())
}

fn image(folder: &Path, multiscale: &Json) -> Result<Series> {
    let level = &multiscale["datasets"][0];
    let path = level["path"].as_str().ok_or_else(|| err!(DataLoss, "its image has no level"))?;
    let Some(array) = Node::open(&files::inside(folder, path)?)?.array else {
        bail!(DataLoss, "its level {path:?} is no array");
    };
    let axes = Vec::from_iter(items(&multiscale["axes"]));
    // Before version 0.3 there were always these five.
    let letters = match axes.is_empty() {
        true => "TCZYX"[5usize.saturating_sub(array.rank())..].into(),
        false => String::from_iter(axes.iter().copied().map(letter)),
    };
    let transforms = [level, multiscale].map(|it| &it["coordinateTransformations"]);
    let scales = transforms.into_iter().flat_map(items).filter(|it| it["type"] == "scale");
    let scales = Vec::from_iter(scales.map(|it| &it["scale"]));
    let measure = |letter| {
        let at = letters.find(letter).filter(|_| !scales.is_empty())?;
        let scale = scales.iter().map(|it| it[at].as_f64()).product::<Option<f64>>()?;
        Some((scale, axes.get(at)?["unit"].as_str().unwrap_or_default()))
    };
    let mut series = array.into_series(&letters)?;
    series.calibration = Calibration::of_measures(['X', 'Y', 'Z'].map(measure));
    if let Some((interval, unit)) = measure('T').filter(|it| it.0 > 0.0 && !it.1.is_empty()) {
        series.calibration.frame_interval = Some(interval);
        series.calibration.time_unit = Some(unit.into());
    }
    Ok(series)
}

/// An axis is a name, or an object with a name and perhaps a type.
fn letter(axis: &Json) -> char {
    let name = axis.as_str().or(axis["name"].as_str()).unwrap_or_default().to_lowercase();
    match (name.as_str(), axis["type"].as_str()) {
        (_, Some("time")) | ("t" | "time", _) => 'T',
        (_, Some("channel")) | ("c" | "channel", _) => 'C',
        ("z", _) => 'Z',
        ("y", _) => 'Y',
        ("x", _) => 'X',
        _ => 'Q',
    }
}
