//! The pixels that somebody has marked.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use tenrec::Result;
use tenrec_core::{ensure, err, try_filled};

use crate::classifier::MAX_CLASSES;
use crate::files::{self, about};
use crate::labkit::{self, LabelSets};
use crate::{Class, Image, Region};

/// How many pixels of a label image are in memory at once.
const BAND_PIXELS: usize = 1 << 24;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Mark {
    pub point: [usize; 3],
    pub class: u8,
}

pub struct Labels {
    pub(crate) classes: Vec<Class>,
    /// In row-major order, with no pixel twice.
    pub(crate) marks: Vec<Mark>,
    /// Whether the classes have names, and are not just the values of an image.
    pub(crate) are_named: bool,
}

impl Labels {
    /// Reads the labels of `image`: a Labkit `.labeling`, or an image in which 0 is unlabelled.
    pub fn read(path: &Path, image: &Image) -> Result<Labels> {
        let size = image.extent.region().size;
        if !Image::is_known(path)? {
            let labels = files::read_text(path).and_then(|text| labkit::labeling(&text, size));
            return labels.map_err(about(path));
        }
        let (labels, list) = (image.open_labels(path)?, Labels::list_beside(path));
        check_planes(&labels, size).map_err(about(path))?;
        if !list.exists() {
            return marked(&labels, MAX_CLASSES).map(Labels::of_values);
        }
        let sets = files::read_text(&list).and_then(|text| labkit::label_sets(&text));
        Labels::of_sets(marked(&labels, usize::MAX)?, sets.map_err(about(&list))?)
            .map_err(about(path))
    }

    /// The labels of `image`, from another in which 0 is unlabelled.
    pub fn of_image(labels: &Image, image: &Image) -> Result<Labels> {
        check_size(labels.extent.region().size, image.extent.region().size)?;
        marked(labels, MAX_CLASSES).map(Labels::of_values)
    }

    /// Where Labkit lists what the values of an image of labels stand for.
    pub fn list_beside(path: &Path) -> PathBuf {
        path.with_added_extension("labels")
    }

    fn of_values(points: Vec<([usize; 3], u16)>) -> Labels {
        let values = Vec::from_iter(BTreeSet::from_iter(points.iter().map(|point| point.1)));
        let class = |value| values.partition_point(|&other| other < value) as u8;
        let marks = points.into_iter().map(|(point, value)| Mark { point, class: class(value) });
        let named = |&value: &u16| Class { name: value.to_string(), value, color: None };
        Labels {
            classes: values.iter().map(named).collect(),
            marks: marks.collect(),
            are_named: false,
        }
    }

    fn of_sets(
        points: Vec<([usize; 3], u16)>,
        LabelSets { classes, earliest }: LabelSets,
    ) -> Result<Labels> {
        let is_sound = earliest.first().is_none_or(Option::is_none);
        ensure!(is_sound, DataLoss, "the first set in its .labels file is not empty");
        let mut marks = Vec::new();
        for (point, value) in points {
            let class = earliest.get(usize::from(value));
            let class =
                class.ok_or_else(|| err!(DataLoss, "its .labels file lacks the value {value}"))?;
            marks.extend(class.map(|class| Mark { point, class }));
        }
        Ok(Labels { classes, marks, are_named: true })
    }

    /// Gives the labels of several images the same classes, and checks that they are enough to
    /// train on. Classes of one name are one, and named ones keep the order in which they come.
    pub fn unite(all: &mut [Labels]) -> Result<()> {
        let are_named = all.iter().any(|labels| labels.are_named);
        ensure!(
            all.iter().all(|labels| labels.are_named == are_named),
            "some labels have names and others only values, so their classes cannot be matched"
        );
        let mut classes = Vec::<Class>::new();
        for class in all.iter().flat_map(|labels| &labels.classes) {
            if classes.iter().all(|known| known.name != class.name) {
                let value = if are_named { classes.len() as u16 + 1 } else { class.value };
                classes.push(Class { value, ..class.clone() });
                ensure!(
                    classes.len() <= MAX_CLASSES,
                    "the labels have more than {MAX_CLASSES} classes"
                );
            }
        }
        classes.sort_by_key(|class| class.value);
        let mut used = BTreeSet::new();
        for labels in all.iter_mut() {
            let place = |old: &Class| classes.iter().position(|new| new.name == old.name);
            let places = Vec::from_iter(labels.classes.iter().filter_map(place));
            labels
                .marks
                .iter_mut()
                .for_each(|mark| mark.class = places[usize::from(mark.class)] as u8);
            labels.classes = classes.clone();
            used.extend(labels.counts().iter().zip(0..).filter(|it| *it.0 > 0).map(|it| it.1));
        }
        let first: &usize = used.first().ok_or_else(|| err!("no pixel is labelled"))?;
        let first = &classes[*first].name;
        ensure!(used.len() > 1, "only class '{first}' is labelled, and training needs two");
        let count: usize = all.iter().map(|labels| labels.marks.len()).sum();
        ensure!(u32::try_from(count).is_ok(), "too many pixels are labelled");
        Ok(())
    }

    /// The labelled pixels of each class.
    pub fn counts(&self) -> Vec<usize> {
        let mut counts = vec![0; self.classes.len()];
        self.marks.iter().for_each(|mark| counts[usize::from(mark.class)] += 1);
        counts
    }

    /// The positions in `marks` of those that lie in `region`.
    pub(crate) fn within(&self, region: Region) -> impl Iterator<Item = usize> {
        let before = |point| self.marks.partition_point(|mark| mark.point < point);
        let rows = region.range(1);
        let slice = move |z| before([z, rows.start, 0])..before([z, rows.end, 0]);
        region.range(0).flat_map(slice).filter(move |&at| region.contains(self.marks[at].point))
    }
}

/// The pixels that are not 0, in row-major order. They have at most `most` different values.
fn marked(image: &Image, most: usize) -> Result<Vec<([usize; 3], u16)>> {
    let (whole, name) = (image.extent.region(), image.path.display());
    let (mut points, mut values) = (Vec::new(), BTreeSet::new());
    let depth = image.chunk_depth().min(BAND_PIXELS.div_ceil(whole.size[2]));
    for band in whole.tiles([depth, BAND_PIXELS.div_ceil(depth * whole.size[2]), whole.size[2]]) {
        let mut pixels = try_filled(0.0, band.count())?;
        image.read(band, &mut pixels, 1)?;
        for ([z, y, _], row) in band.rows().zip(pixels.chunks_exact(band.size[2])) {
            for (x, &pixel) in row.iter().enumerate().filter(|(_, pixel)| **pixel != 0.0) {
                let value = pixel as u16;
                let is_label = f32::from(value) == pixel;
                ensure!(is_label, "{name}: {pixel} is not a whole number from 0 to 65535");
                values.insert(value);
                ensure!(values.len() <= most, "{name}: the labels have more than {most} classes");
                points.push(([z, y, x], value));
            }
        }
    }
    points.sort_unstable();
    Ok(points)
}

/// Whether `labels` have one plane for each slice and frame of an image of this `size`.
fn check_planes(labels: &Image, size @ [wanted, ..]: [usize; 3]) -> Result<()> {
    let ([depth, height, width], channels) = (labels.extent.region().size, labels.extent.channels);
    check_size([1, height, width], [1, size[1], size[2]])?;
    let planes = depth * channels;
    ensure!(
        planes == wanted,
        "the labels have {planes} planes, counting channels, but need {wanted}: one for each slice \
         and frame of the image"
    );
    ensure!(
        channels == 1,
        "labels must have one channel, but have {channels}. If those are slices, name them with --axes"
    );
    Ok(())
}

pub(crate) fn check_size(labels: [usize; 3], image: [usize; 3]) -> Result<()> {
    let words = |[z, y, x]: [usize; 3]| match z {
        1 => format!("{x} x {y}"),
        _ => format!("{x} x {y} x {z}"),
    };
    ensure!(labels == image, "the labels are {}, but the image is {}", words(labels), words(image));
    Ok(())
}
