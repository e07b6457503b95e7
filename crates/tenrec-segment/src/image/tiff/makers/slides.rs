//! Slide scanners. Besides the slide, their files hold its smaller levels and pictures of its label.

use std::collections::HashSet;

use tenrec::Result;
use tenrec_core::err;

use super::{Described, Run, Tiff, elements, with_xml};
use crate::Calibration;
use crate::image::tiff::directory::tag;

/// Aperio, Hamamatsu, Philips, Ventana and Akoya. The slide comes first, except in Ventana's.
pub(super) fn describe(tiff: &Tiff) -> Described {
    let text = tiff.descriptions.first().map_or("", String::as_str);
    let is_by = |program: &str| tiff.software.starts_with(program);
    let is_akoya = is_by("PerkinElmer-QPI") || text.contains("<PerkinElmer-QPI-ImageDescription");
    let is_ventana = is_by("Ventana") || is_by("ScanOutputManager");
    let is_slide = is_akoya
        || is_ventana
        || text.starts_with("Aperio ")
        || tiff.first().blob(tag::NDPI).is_some()
        || is_by("Philips DP");
    if !is_slide {
        return Ok(None);
    }
    let width = |pages: &&Vec<usize>| tiff.directories[pages[0]].shape()[1];
    let widest = tiff.groups.iter().max_by_key(width).filter(|_| is_ventana);
    let pages = widest.map_or(tiff.main_pages(), Vec::as_slice);
    let mut series = tiff.of_pages(pages, &[(if is_akoya { 'C' } else { 'Z' }, pages.len())]);
    let mut fields = text.split('|').filter_map(|field| field.split_once('='));
    if let Some((_, size)) = fields.find(|field| field.0.trim() == "MPP") {
        let size = size.trim().parse().ok();
        series.calibration = Calibration::of_lengths([size, size, None], Some("um"));
    }
    Ok(Some(vec![series]))
}

/// Leica's XML lists the pages of each scanned region, and of an overview of the whole slide.
pub(super) fn leica(tiff: &Tiff) -> Described {
    let is_leica = |text: &&String| text.trim_end().ends_with("</scn>");
    let Some(text) = tiff.descriptions.iter().find(is_leica) else { return Ok(None) };
    with_xml(text, |root| {
        let whole = HashSet::<_>::from_iter(elements(root, "collection").map(size));
        let series = |image| {
            let is_full = |it: &roxmltree::Node| it.attribute("r").is_none_or(|level| level == "0");
            let placed = elements(image, "dimension").filter(is_full).map(|it| {
                let number = |key| it.attribute(key).unwrap_or("0").parse::<u32>().ok();
                let run =
                    Run { file: None, directory: number("ifd")? as usize, count: 1, place: 0 };
                Some((vec![number("c")?.into(), number("z")?.into()], run))
            });
            let damaged = || err!(DataLoss, "its list of pages is damaged");
            let mut series =
                tiff.of_placed("CZ", placed.collect::<Option<_>>().ok_or_else(damaged)?)?;
            series.name = image.attribute("name").map(String::from);
            if let Some(view) = elements(image, "view").next().map(size) {
                series.is_extra = whole.contains(&view);
                let [height, width, _] = series.storage.shape;
                let [x, y] = [(view[0], width), (view[1], height)]
                    .map(|(span, pixels)| Some((span? as f64 / pixels as f64, "nm")));
                series.calibration = Calibration::of_measures([x, y, None]);
            }
            Ok(series)
        };
        let all = elements(root, "image").map(series).collect::<Result<Vec<_>>>()?;
        Ok(Some(all).filter(|all| !all.is_empty()))
    })
}

/// In nanometres, along x and y.
fn size(node: roxmltree::Node<'_, '_>) -> [Option<u64>; 2] {
    ["sizeX", "sizeY"].map(|key| node.attribute(key)?.parse().ok())
}
