//! ScanImage's settings. It writes a page for each saved channel of each frame.

use std::collections::HashMap;

use super::{Described, Tiff};
use crate::files;

/// What follows the header of a BigTIFF, before a version and the length of the settings.
const MAGIC: u64 = 0x0703_0301;

/// The names that its versions give to each setting.
const CHANNELS: [&str; 2] = ["hChannels.channelSave", "channelsSave"];
const SLICES: [&str; 4] = [
    "hStackManager.actualNumSlices",
    "hStackManager.numSlices",
    "stackNumSlices",
    "acq.numberOfZSlices",
];
const FRAMES: [&str; 3] = ["hStackManager.framesPerSlice", "acqNumFrames", "acq.numberOfFrames"];
const AVERAGED: [&str; 3] =
    ["hScan2D.logAverageFactor", "acqNumAveragedFrames", "acq.numAvgFramesSave"];
const IS_FAST: [&str; 2] = ["hFastZ.enable", "fastZEnable"];
const PER_VOLUME: [&str; 2] =
    ["hStackManager.numFramesPerVolumeWithFlyback", "hFastZ.numFramesPerVolume"];

pub(super) fn describe(tiff: &Tiff) -> Described {
    let header = match tiff.reader().longs(16, 3).as_deref() {
        Ok(&[MAGIC, _, len]) => files::lenient_text(&tiff.reader().bytes(32, len)?),
        _ => String::new(),
    };
    let texts = tiff.descriptions.iter().chain([&tiff.software, &header]);
    let settings = HashMap::<_, _>::from_iter(
        texts.flat_map(|it| it.split(['\n', '\r', '\0'])).filter_map(|line| {
            let (key, value) =
                line.trim_start().trim_start_matches("scanimage.").split_once('=')?;
            let (program, key) = key.split_once('.')?;
            matches!(program, "SI" | "SI4" | "SI5" | "state").then_some((key.trim(), value.trim()))
        }),
    );
    let value = |keys: &[&str]| keys.iter().find_map(|key| settings.get(key).copied());
    let number = |keys: &[&str]| value(keys)?.parse::<usize>().ok().filter(|&number| number > 0);
    let is_on = |keys: &[&str]| value(keys).map(|value| matches!(value, "true" | "1"));
    let listed = |list: &str| {
        list.split(|it: char| !it.is_ascii_digit()).filter(|it| !it.is_empty()).count()
    };
    let channels = value(&CHANNELS).map(listed).or_else(|| number(&["acq.numberOfChannelsSave"]));
    let Some(channels) = channels.filter(|&channels| channels > 0) else { return Ok(None) };

    let images = tiff.main_pages().len().div_ceil(channels);
    let slices =
        if is_on(&["hStackManager.enable"]) == Some(false) { Some(1) } else { number(&SLICES) };
    if let Some(slices @ 2..) = slices.filter(|_| is_on(&IS_FAST) == Some(true)) {
        // While the focus flies back, it goes on saving frames.
        let saved = number(&PER_VOLUME).unwrap_or(slices).max(slices);
        let volumes = images.div_ceil(saved);
        return tiff.main_series(&[('T', volumes), ('Z', saved), ('C', channels)], |series| {
            let pages = tiff.main_pages().chunks(saved * channels);
            let kept = Vec::from_iter(pages.flat_map(|it| &it[..slices * channels]).copied());
            *series = tiff.of_pages(&kept, &[('T', volumes), ('Z', slices), ('C', channels)]);
        });
    }
    let frames = number(&FRAMES).map(|frames| frames.div_ceil(number(&AVERAGED).unwrap_or(1)));
    let frames = frames.filter(|&frames| frames < images && slices != Some(1)).unwrap_or(images);
    let steps = images.div_ceil(frames);
    let slices = slices.map_or(steps, |slices| slices.min(steps));
    let axes = [('T', steps.div_ceil(slices)), ('Z', slices), ('T', frames), ('C', channels)];
    tiff.main_series(&axes, |_| {})
}
