//! ImageJ's description, and that of SCIFIO, through which Labkit saves.

use tenrec::Result;
use tenrec_core::ensure;

use super::{Described, Directory, Series, Tiff, count, setting};
use crate::Calibration;
use crate::image::axes::{self, Axis};

pub(super) fn describe(tiff: &Tiff) -> Described {
    let is_imagej = |text: &&String| text.starts_with("ImageJ=") || text.starts_with("SCIFIO=");
    let Some(text) = tiff.descriptions.iter().find(is_imagej) else { return Ok(None) };
    let pages = tiff.main_pages();
    let calibrate = |series: &mut Series| {
        series.calibration.read_imagej(&|key| setting(text, key).map(String::from));
        if let Some(found) = scifio_calibration(text) {
            series.calibration = found;
        }
    };
    let axes = match scifio_axes(text).filter(|it| axes::count(it, |_| true) == pages.len()) {
        Some(axes) => axes,
        None => hyperstack_axes(text, pages.len(), &tiff.directories[pages[0]])?,
    };
    if pages.len() > 1 {
        return tiff.main_series(&axes, calibrate);
    }
    let mut series = tiff.of_pages(pages, &axes);
    series.storage.is_contiguous = true;
    Ok(Some(tiff.with_rest(series, calibrate)))
}

fn hyperstack_axes(text: &str, pages: usize, page: &Directory) -> Result<Vec<Axis>> {
    let [images, frames, slices, channels] =
        ["images", "frames", "slices", "channels"].map(|key| count(key, setting(text, key)));
    let [frames, slices, mut channels] = [frames?, slices?, channels?].map(|it| it.unwrap_or(1));
    // A script that appends pages leaves the count of the first.
    let mut images = images?.filter(|&images| images > 1).unwrap_or(pages);
    // Bio-Formats counts the samples of a page as channels.
    let stack = frames.saturating_mul(slices);
    if channels > 1
        && channels == page.shape()[2]
        && (images == stack || pages == stack && page.is_planar())
    {
        (channels, images) = (1, stack);
    }
    let order = setting(text, "order").map(str::to_uppercase).filter(|order| order != "DEFAULT");
    let order = order.unwrap_or("CZT".into());
    let mut axes = vec![('T', frames), ('Z', slices), ('C', channels)];
    let is_order = axes.iter().all(|axis| order.contains(axis.0));
    ensure!(is_order, DataLoss, "the description has order {order:?}");
    axes.sort_by_key(|axis| std::cmp::Reverse(order.find(axis.0)));
    let rest = (images / axes::count(&axes, |_| true)).max(1);
    match axes.iter_mut().find(|axis| **axis == ('Z', 1)) {
        Some(axis) => *axis = ('I', rest),
        None => axes.insert(0, ('I', rest)),
    }
    Ok(axes::squeezed(&axes))
}

fn list<'a>(text: &'a str, key: &str) -> Option<impl Iterator<Item = &'a str>> {
    Some(setting(text, key)?.split(',').map(str::trim))
}

/// SCIFIO lists the axes from the fastest. Labkit names none beyond X and Y, and has slices first.
fn scifio_axes(text: &str) -> Option<Vec<Axis>> {
    let names = Vec::from_iter(list(text, "axes")?);
    let mut unnamed = ['Z', 'T'].into_iter().zip(["Z", "Time"]).filter(|it| !names.contains(&it.1));
    let pairs = names.iter().zip(list(text, "lengths")?);
    let mut axes = Vec::new();
    for (name, length) in pairs.skip_while(|(name, _)| **name != "Y").skip(1) {
        let size = length.parse().ok()?;
        let letter = match *name {
            _ if size == 1 => continue,
            "Z" => 'Z',
            "Time" => 'T',
            "Channel" => 'C',
            "Unknown" => unnamed.next().map_or('Q', |it| it.0),
            _ => 'E',
        };
        axes.insert(0, (letter, size));
    }
    Some(axes)
}

/// Its tags claim a micrometre also where it knows no unit.
fn scifio_calibration(text: &str) -> Option<Calibration> {
    let measure = |axis: &str| {
        let at = list(text, "axes")?.position(|name| name == axis)?;
        let unit = list(text, "units")?.nth(at).filter(|unit| *unit != "null");
        Some((list(text, "scales")?.nth(at)?.parse().ok()?, unit.unwrap_or_default()))
    };
    let measures = ["X", "Y", "Z"].map(measure);
    measures[0].map(|_| Calibration::of_measures(measures))
}
