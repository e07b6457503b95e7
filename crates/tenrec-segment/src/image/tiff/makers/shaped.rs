//! tifffile's description of an array: its shape, and perhaps a letter for each axis.
//!
//! tifffile makes pages of the last axes whatever their letters, and takes 3 or 4 entries beside
//! them for colours. So the samples of a pixel may well be slices.

use serde::Deserialize;
use serde_json::{Map, Value};
use tenrec::Result;
use tenrec_core::ensure;

use super::{Described, Series, Tiff, check_count, is_extra_name, page_axes};
use crate::image::axes::{self, Axis};
use crate::image::tiff::directory::tag;

/// The first page of each array has a description.
pub(super) fn describe(tiff: &Tiff) -> Described {
    let shaped = |texts: &[String]| texts.iter().find_map(|text| Shaped::parse(text));
    if shaped(&tiff.descriptions).is_none() {
        return Ok(None);
    }
    let mut all = Vec::new();
    for (group, pages) in tiff.groups.iter().enumerate() {
        let mut arrays = Vec::new();
        for (at, &page) in pages.iter().enumerate() {
            let found = shaped(&tiff.directories[page].texts(tag::DESCRIPTION)?);
            arrays.extend(found.map(|array| (at, array)));
        }
        let Some((0, first)) = arrays.first() else {
            all.push(tiff.plain(group));
            continue;
        };
        // One page after another is a usual way to write a stack.
        let page = tiff.directories[pages[0]].shape();
        let is_paged = size(&first.shape) == size(&page);
        if is_paged && arrays.iter().all(|(_, array)| array.shape == first.shape) {
            arrays.truncate(1);
        }
        for (index, (start, array)) in arrays.iter().enumerate() {
            let end = arrays.get(index + 1).map_or(pages.len(), |next| next.0);
            let mut series = array.series(tiff, &pages[*start..end])?;
            series.is_extra = group > 0 && series.name.as_deref().is_some_and(is_extra_name);
            all.push(series);
        }
    }
    all.sort_by_key(|series| series.storage.runs[0].directory);
    Ok(Some(all))
}

fn size(shape: &[usize]) -> usize {
    shape.iter().fold(1, |size, &length| length.saturating_mul(size))
}

#[derive(Deserialize)]
struct Shaped {
    shape: Vec<usize>,
    #[serde(flatten)]
    metadata: Map<String, Value>,
}

impl Shaped {
    fn parse(text: &str) -> Option<Shaped> {
        let json = match text.strip_prefix("shape=(") {
            Some(old) => format!("{{\"shape\": [{}]}}", old.strip_suffix(')')?),
            // Python writes these numbers, which JSON lacks.
            None => ["NaN", "-Infinity", "Infinity"]
                .iter()
                .fold(text.to_owned(), |text, number| text.replace(number, "null")),
        };
        serde_json::from_str(&json).ok()
    }

    fn value(&self, key: &str) -> Option<String> {
        let value = self.metadata.get(key).filter(|value| !value.is_null())?;
        Some(value.as_str().map_or_else(|| value.to_string(), String::from))
    }

    fn series(&self, tiff: &Tiff, pages: &[usize]) -> Result<Series> {
        let (shape, letters) = (&self.shape, self.value("axes").map(|axes| axes.to_uppercase()));
        let is_named = letters.is_some();
        let letters = letters.unwrap_or_else(|| "Q".repeat(shape.len()));
        let is_whole = letters.chars().count() == shape.len() && !shape.contains(&0);
        ensure!(is_whole, DataLoss, "the axes {letters} do not fit the shape {shape:?}");

        let (page, is_long) = (&tiff.directories[pages[0]], |axis: &Axis| axis.1 > 1);
        let mut axes = Vec::from_iter(letters.chars().zip(shape.iter().copied()).filter(is_long));
        let stored = Vec::from_iter(page_axes(page).into_iter().filter(is_long));
        let mut inner = axes.split_off(axes.len().saturating_sub(stored.len()));
        if !inner.iter().map(|axis| axis.1).eq(stored.iter().map(|axis| axis.1)) {
            // A program that crops an image may copy its description.
            let is_plain = !is_named && shape.len() <= 3;
            ensure!(is_plain, DataLoss, "the shape {shape:?} does not fit the size of the pages");
            (axes, inner) = (Vec::new(), Vec::new());
        }
        if axes.is_empty() {
            axes.push(('Q', pages.len()));
        }
        let mut series = tiff.of_pages(pages, &axes);
        let is_truncated = self.metadata.get("truncated") == Some(&Value::Bool(true));
        series.storage.is_contiguous = is_truncated && pages.len() == 1;
        if !series.storage.is_contiguous {
            check_count(&axes, pages.len())?;
        }
        series.name = self.value("name").or_else(|| self.value("Name"));
        series.calibration.read_shaped(&|key| self.value(key));
        // tifffile marks the last of any four planes as alpha.
        if !is_named && page.is_planar() {
            series.alpha.clear();
        }
        for (&(letter, _), &(stored, _)) in inner.iter().zip(&stored).filter(|_| is_named) {
            ensure!(
                letter == stored || stored == 'S' && !axes::is_in_plane(letter),
                Unimplemented,
                "with the axes {letters} a page is not a YX plane: write Y and X last"
            );
            if let Some(samples) = series.axes.iter_mut().rfind(|it| stored == 'S' && it.0 == 'S') {
                samples.0 = letter;
            }
        }
        Ok(series)
    }
}
