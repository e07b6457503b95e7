//! MetaMorph's stacks, whose planes follow the first, and the XML of its other files.

use super::{Described, Tiff, elements, with_xml};
use crate::image::tiff::directory::tag;
use crate::{Calibration, files};

/// Among the settings.
const IS_CALIBRATED: u64 = 3;
const PIXEL_WIDTH: u64 = 4;
const PIXEL_HEIGHT: u64 = 5;
const UNIT: u64 = 6;

pub(super) fn stack(tiff: &Tiff) -> Described {
    let Some(planes) = tiff.first().blob(tag::METAMORPH_PLANES) else { return Ok(None) };
    // Of each plane: the distance to the next as a ratio, and the days and times of its making.
    let records = tiff.reader().longs(planes.offset, planes.count.saturating_mul(6))?;
    let records = records.as_chunks::<6>().0;
    let pages = tiff.main_pages();
    if records.len() <= 1 && pages.len() > 1 {
        return Ok(None);
    }
    let is_timed = records.windows(2).all(|pair| pair[0][2..4] != pair[1][2..4]);
    let letter = match records.iter().all(|record| record[0] != 0) {
        true => 'Z',
        false if is_timed => 'T',
        false => 'I',
    };
    let axes = [(letter, records.len())];
    let spacing = records.first().map(|it| f64::from(it[0] as i32).abs() / it[1] as f64);
    let calibrate = |series: &mut super::Series| {
        if let Some(found) = calibration(tiff, spacing.filter(|_| letter == 'Z')) {
            series.calibration = found;
        }
    };
    if pages.len() > 1 {
        return tiff.main_series(&axes, calibrate);
    }
    let mut series = tiff.of_pages(pages, &axes);
    series.storage.is_contiguous = true;
    Ok(Some(tiff.with_rest(series, calibrate)))
}

/// Each setting is a number, and its value or where that lies.
fn calibration(tiff: &Tiff, spacing: Option<f64>) -> Option<Calibration> {
    let (reader, blob) = (tiff.reader(), tiff.first().blob(tag::METAMORPH_SETTINGS)?);
    let settings = reader.longs(blob.offset, blob.count.saturating_mul(2)).ok()?;
    let value = |id| settings.as_chunks::<2>().0.iter().find(|it| it[0] == id).map(|it| it[1]);
    value(IS_CALIBRATED).filter(|&is_on| is_on != 0)?;
    let at = value(UNIT)?;
    let unit = files::lenient_text(&reader.bytes(at + 4, reader.number_at(at, 4).ok()?).ok()?);
    let unit = unit.trim_end_matches('\0');
    let length = |id| {
        let ratio = reader.longs(value(id)?, 2).ok()?;
        Some((ratio[0] as f64 / ratio[1] as f64, unit))
    };
    let measures = [length(PIXEL_WIDTH), length(PIXEL_HEIGHT), spacing.map(|it| (it, "um"))];
    Some(Calibration::of_measures(measures))
}

/// Takes the pixel size of a MetaSeries file, whose pages are plain.
pub(super) fn calibrate(tiff: &Tiff, calibration: &mut Calibration) {
    let Some(text) = tiff.descriptions.iter().find(|it| it.starts_with("<MetaData>")) else {
        return;
    };
    let found = with_xml(text, |root| {
        let value = |key: &str| {
            let id = format!("spatial-calibration-{key}");
            elements(root, "prop").find(|it| it.attribute("id") == Some(&id))?.attribute("value")
        };
        let length = |axis| Some((value(axis)?.parse().ok()?, value("units")?));
        let is_on = value("state") == Some("on");
        Ok(is_on.then(|| Calibration::of_measures([length("x"), length("y"), None])))
    });
    if let Ok(Some(found)) = found {
        *calibration = found;
    }
}
