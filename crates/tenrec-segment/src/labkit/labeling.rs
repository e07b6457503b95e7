//! A `.labeling`: JSON with the pixels of each label.

use std::collections::HashMap;
use std::fmt;

use serde::Deserialize;
use serde::de::{Deserializer, MapAccess, Visitor};
use tenrec::Result;
use tenrec_core::{bail, ensure};

use crate::classifier::MAX_CLASSES;
use crate::labels::{Mark, check_size};
use crate::{Class, Labels, files};

#[derive(Deserialize)]
struct Labeling {
    interval: Interval,
    labels: InOrder,
    colors: Option<HashMap<String, String>>,
}

/// x comes first, and both ends are inside.
#[derive(Deserialize)]
struct Interval {
    min: Point,
    max: Point,
}

/// Whole numbers, which a script may well have written as `3.0`.
#[derive(Deserialize)]
#[serde(try_from = "Vec<f64>")]
struct Point(Vec<i64>);

impl TryFrom<Vec<f64>> for Point {
    type Error = String;

    fn try_from(numbers: Vec<f64>) -> Result<Point, String> {
        match numbers.iter().all(|number| number.fract() == 0.0) {
            true => Ok(Point(numbers.iter().map(|&number| number as i64).collect())),
            false => Err(format!("{numbers:?} lies between pixels")),
        }
    }
}

/// Each label's name and pixels. Their order is that of the classes, which a map would lose.
struct InOrder(Vec<(String, Vec<Point>)>);

impl<'de> Deserialize<'de> for InOrder {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<InOrder, D::Error> {
        deserializer.deserialize_map(InOrder(Vec::new()))
    }
}

impl<'de> Visitor<'de> for InOrder {
    type Value = InOrder;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("labels by name")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<InOrder, A::Error> {
        while let Some(label) = map.next_entry()? {
            self.0.push(label);
        }
        Ok(self)
    }
}

fn color(hex: &str) -> Option<[u8; 3]> {
    let [_, rgb @ ..] = u32::from_str_radix(hex.strip_prefix('#')?, 16).ok()?.to_be_bytes();
    Some(rgb)
}

/// Classes count from 1, as in an image of labels.
pub(crate) fn labeling(text: &str, image: [usize; 3]) -> Result<Labels> {
    let Labeling { interval, labels: InOrder(labels), colors } =
        files::parse_json(text, "a TIFF, a PNG or a Labkit labeling")?;
    let Interval { min: Point(min), max: Point(max) } = interval;
    let is_interval = min.len() == max.len()
        && (2..=4).contains(&min.len())
        && min.iter().zip(&max).all(|(min, max)| min <= max && max.abs_diff(*min) < 1 << 31);
    ensure!(is_interval, "{min:?} to {max:?} is not the interval of an image");
    // A fourth axis is time, through which z counts on.
    let length = |axis: usize| max.get(axis).map_or(1, |max| (max - min[axis]) as usize + 1);
    check_size([length(2).saturating_mul(length(3)), length(1), length(0)], image)?;
    ensure!(labels.len() <= MAX_CLASSES, "there are more than {MAX_CLASSES} labels");
    let (mut classes, mut marks) = (Vec::<Class>::new(), Vec::new());
    for (class, (name, pixels)) in labels.into_iter().enumerate() {
        ensure!(classes.iter().all(|other| other.name != name), "two labels are called '{name}'");
        for Point(pixel) in pixels {
            let is_inside = |axis: usize| (min[axis]..=max[axis]).contains(&pixel[axis]);
            if pixel.len() != min.len() || !(0..min.len()).all(is_inside) {
                bail!("pixel {pixel:?} of label '{name}' lies outside the image");
            }
            let at = |axis: usize| pixel.get(axis).map_or(0, |at| (at - min[axis]) as usize);
            marks.push(Mark {
                point: [at(3) * length(2) + at(2), at(1), at(0)],
                class: class as u8,
            });
        }
        let color = colors.as_ref().and_then(|colors| color(colors.get(&name)?));
        classes.push(Class { name, value: class as u16 + 1, color });
    }
    // Of a pixel's several labels, the earliest stays.
    marks.sort_unstable();
    marks.dedup_by_key(|mark| mark.point);
    Ok(Labels { classes, marks, are_named: true })
}
