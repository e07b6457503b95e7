//! Olympus's FluoView header, which Andor writes too, and the settings of its SIS programs.

use tenrec::Result;

use super::{Described, Tiff, count};
use crate::image::tiff::directory::tag;
use crate::{Calibration, files};

/// The header has ten dimensions, from the fastest: a name, a size, an origin, a step and a unit.
const DIMENSIONS_AT: u64 = 284;
const DIMENSION_BYTES: usize = 100;

fn letter(name: &str) -> char {
    match name.to_uppercase().as_str() {
        "Z" => 'Z',
        "T" | "TIME" => 'T',
        "CH" | "WAVELENGTH" | "BAND" => 'C',
        "XY" | "MONTAGE" => 'R',
        "EVENT" => 'V',
        "EXPOSURE" => 'L',
        _ => 'Q',
    }
}

fn text(bytes: &[u8]) -> String {
    files::lenient_text(bytes.split(|&byte| byte == 0).next().unwrap_or_default()).trim().into()
}

pub(super) fn fluoview(tiff: &Tiff) -> Described {
    let Some(blob) = tiff.first().blob(tag::FLUOVIEW) else { return Ok(None) };
    let reader = tiff.reader();
    let bytes =
        reader.bytes(blob.offset.saturating_add(DIMENSIONS_AT), 10 * DIMENSION_BYTES as u64)?;
    let dimensions = Vec::from_iter(bytes.chunks_exact(DIMENSION_BYTES).map(|it| {
        let axis = (letter(&text(&it[..16])), reader.number(&it[16..20]) as usize);
        (axis, f64::from_bits(reader.number(&it[28..36])).abs(), text(&it[36..]))
    }));
    let axes = Vec::from_iter(dimensions[2..].iter().rev().map(|it| it.0).filter(|it| it.1 > 1));
    let slices = (2..dimensions.len()).find(|&at| dimensions[at].0.0 == 'Z');
    let measure = |at: usize| (dimensions[at].1, dimensions[at].2.as_str());
    let found = Calibration::of_measures([Some(0), Some(1), slices].map(|at| at.map(measure)));
    tiff.main_series(&axes, |series| {
        if found.pixel_size.is_some() {
            series.calibration = found;
        }
    })
}

/// The section `[Dimension]` has a line for each axis, from the slowest.
pub(super) fn sis(tiff: &Tiff) -> Described {
    let settings = text(&tiff.first().bytes(tag::OLYMPUS_INI)?);
    let Some((_, section)) = settings.split_once("[Dimension]") else { return Ok(None) };
    let lines = section.lines().take_while(|line| !line.trim_start().starts_with('['));
    let axis = |(key, size): (&str, &str)| {
        let size = count(key, Some(size).filter(|size| size.trim() != "0"))?;
        Ok((letter(key.trim()), size.unwrap_or(1)))
    };
    let axes = lines.filter_map(|line| line.split_once('=')).map(axis);
    tiff.main_series(&axes.collect::<Result<Vec<_>>>()?, |_| {})
}
