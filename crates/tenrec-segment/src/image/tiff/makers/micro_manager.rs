//! Micro-Manager's indexes, which give each image's channel, slice, frame and position.

use std::collections::{BTreeMap, HashMap};
use std::io::Read;

use serde_json::{Map, Value};
use tenrec_core::{ensure, err};

use super::{Described, Run, Tiff, ome};
use crate::{Calibration, files};

pub(super) const INDEX: &str = "Micro-Manager's index";

/// What follows the TIFF header in a stack and in an NDTiff file, and what starts an index.
const STACK_MAGIC: u64 = 54_773_648;
const NDTIFF_MAGIC: u64 = 483_729;
const INDEX_MAGIC: u64 = 3_453_623;
const SUMMARY_MAGIC: u64 = 2_355_492;

pub(super) fn index_map(tiff: &Tiff) -> Described {
    let reader = tiff.reader();
    let Ok(&[STACK_MAGIC, start]) = reader.longs(8, 2).as_deref() else { return Ok(None) };
    let Ok(&[INDEX_MAGIC, count]) = reader.longs(start, 2).as_deref() else { return Ok(None) };
    // A position that outgrows its file goes on in the next, which only the XML tells.
    let is_split = |series: &super::Series| {
        !series.is_extra && series.storage.runs.iter().any(|run| run.file.is_some())
    };
    if ome::describe(tiff).is_ok_and(|all| all.iter().flatten().any(is_split)) {
        return Ok(None);
    }
    let pages = HashMap::<_, _>::from_iter(tiff.directories.iter().map(|it| it.offset).zip(0..));
    let mut positions = BTreeMap::<_, Vec<_>>::new();
    for &[channel, slice, frame, position, offset] in
        reader.longs(start + 8, 5 * count)?.as_chunks().0.iter().filter(|entry| entry[4] != 0)
    {
        let lacking = || err!(DataLoss, "its index lists a page that the file lacks");
        let directory = *pages.get(&offset).ok_or_else(lacking)?;
        let point = [frame, slice, channel].map(|at| i64::from(at as i32)).to_vec();
        let run = Run { file: None, directory, count: 1, place: 0 };
        positions.entry(position).or_default().push((point, run));
    }
    let series = |placed| {
        let mut series = tiff.of_placed("TZC", placed)?;
        series.calibration = summary(tiff).unwrap_or(series.calibration);
        Ok(series)
    };
    let all = positions.into_values().map(series).collect::<tenrec::Result<Vec<_>>>()?;
    Ok(Some(all).filter(|all| !all.is_empty()))
}

/// The pixel size in the settings that follow the header.
fn summary(tiff: &Tiff) -> Option<Calibration> {
    let header = tiff.reader().longs(8, 8).ok()?;
    let at = header[..7].iter().position(|&number| number == SUMMARY_MAGIC)?;
    let text = tiff.reader().bytes(16 + 4 * at as u64, header[at + 1]).ok()?;
    let summary: Value = serde_json::from_str(&files::lenient_text(&text)).ok()?;
    let [x, z] = ["PixelSize_um", "z-step_um"].map(|key| summary[key].as_f64().map(f64::abs));
    Some(Calibration::of_lengths([x, x, z], Some("um"))).filter(|it| it.unit.is_some())
}

/// `NDTiff.index` lists the images of all the folder's files, in the order of their pages.
pub(super) fn ndtiff(tiff: &Tiff) -> Described {
    if tiff.reader().number_at(8, 4).ok() != Some(NDTIFF_MAGIC) {
        return Ok(None);
    }
    let (path, mut index) = (tiff.beside("NDTiff.index")?, Vec::new());
    let read = files::open(&path).and_then(|mut file| Ok(file.read_to_end(&mut index)?));
    read.map_err(|error| error.within("its NDTiff.index cannot be read, so give its --axes"))?;
    let (mut rest, mut entries) = (&index[..], Vec::new());
    // The index is made longer than it needs to be, with zeros.
    while rest.first_chunk().is_some_and(|len| *len != [0; 4]) {
        entries.push(entry(&mut rest).ok_or_else(|| err!(DataLoss, "NDTiff.index is damaged"))?);
    }
    let mut names = Vec::from_iter(entries.first().into_iter().flat_map(|it| it.0.keys()));
    let letter = |name: &String| match name.as_str() {
        "time" => 'T',
        "z" => 'Z',
        "channel" => 'C',
        "position" | "row" | "column" => 'R',
        _ => 'Q',
    };
    names.sort_by_key(|name| "RTZC".find(letter(name)));
    let (mut labels, mut counts, mut placed) = (HashMap::new(), HashMap::new(), Vec::new());
    for (axes, file) in &entries {
        let is_alike = axes.len() == names.len() && names.iter().all(|it| axes.contains_key(*it));
        ensure!(is_alike, Unimplemented, "its images do not all have the same axes");
        // Names count in the order in which they first come.
        let mut coordinate = |name: &&String| {
            let (value, next) = (&axes[*name], labels.len() as i64);
            value.as_i64().unwrap_or_else(|| *labels.entry(value.to_string()).or_insert(next))
        };
        let point = names.iter().map(&mut coordinate).collect();
        let directory = *counts.entry(file).and_modify(|count| *count += 1).or_insert(0);
        let file = Some(file.clone()).filter(|name| !tiff.is_called(name));
        placed.push((point, Run { file, directory, count: 1, place: 0 }));
    }
    let mut series = tiff.of_placed(&String::from_iter(names.into_iter().map(letter)), placed)?;
    series.calibration = summary(tiff).unwrap_or(series.calibration);
    Ok(Some(vec![series]))
}

/// An image's axes and its file.
fn entry(rest: &mut &[u8]) -> Option<(Map<String, Value>, String)> {
    let mut text = || {
        let len = u32::from_le_bytes(rest.split_off(..4)?.try_into().ok()?);
        rest.split_off(..len as usize).map(files::lenient_text)
    };
    let (axes, file) = (serde_json::from_str(&text()?).ok()?, text()?);
    rest.split_off(..32).map(|_| (axes, file))
}
