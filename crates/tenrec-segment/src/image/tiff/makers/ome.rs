//! OME-XML, which places each plane in this file or in others beside it.

use std::collections::{HashMap, HashSet};

use roxmltree::Node;
use tenrec::Result;
use tenrec_core::{ensure, err};

use super::{
    Described, Run, Series, Tiff, check_count, count, elements, is_extra_name, series, with_xml,
};
use crate::files::{self, about};
use crate::image::axes::{self, Axis};
use crate::{Image, image::tiff::directory::Directory};

fn xml(tiff: &Tiff) -> Option<&String> {
    let is_ome = |text: &&String| {
        let text = text.trim();
        text.starts_with('<') && (text.ends_with("OME>") || text.contains("<OME"))
    };
    tiff.descriptions.iter().find(is_ome)
}

pub(super) fn describe(tiff: &Tiff) -> Described {
    let Some(text) = xml(tiff) else { return Ok(None) };
    with_xml(text, |root| {
        let uuid = root.attribute("UUID");
        let companion = elements(root, "BinaryOnly").find_map(|it| it.attribute("MetadataFile"));
        let Some(name) = companion else { return Reader::new(tiff, root, uuid).all(root) };
        let path = tiff.beside(name)?;
        let text = match Image::is_known(&path)? {
            true => Tiff::open(&path).map(|other| xml(&other).cloned().unwrap_or_default()),
            false => files::read_text(&path),
        };
        let read = |text: String| with_xml(&text, |root| Reader::new(tiff, root, uuid).all(root));
        text.and_then(read).map_err(about(&path))
    })
}

struct Reader<'a, 'b> {
    tiff: &'a Tiff,
    /// Of the file that was opened.
    uuid: Option<&'a str>,
    /// Whether every plane is in one file. Unless a UUID says otherwise, that is this one, renamed.
    is_alone: bool,
    annotations: HashMap<&'a str, Node<'a, 'b>>,
}

impl<'a, 'b> Reader<'a, 'b> {
    fn new(tiff: &'a Tiff, root: Node<'a, 'b>, uuid: Option<&'a str>) -> Self {
        let name = |data| elements(data, "UUID").next().and_then(|it| it.attribute("FileName"));
        let is_alone = HashSet::<_>::from_iter(elements(root, "TiffData").map(name)).len() == 1;
        let annotations = elements(root, "XMLAnnotation");
        let annotations = annotations.filter_map(|it| Some((it.attribute("ID")?, it))).collect();
        Reader { tiff, uuid, is_alone, annotations }
    }

    fn all(&self, root: Node<'a, 'b>) -> Described {
        let is_placed = elements(root, "TiffData").next().is_some();
        let has_planes =
            |pixels: &Node| !is_placed || elements(*pixels, "TiffData").next().is_some();
        let images = Vec::from_iter(elements(root, "Pixels").filter(has_planes));
        let (mut all, mut next) = (Vec::new(), 0);
        for &pixels in &images {
            all.push(self.series(pixels, images.len() == 1, &mut next)?);
        }
        // A small "label" is a picture of the slide's. One as large as the image is a mask.
        let width = |series: &Series| series.storage.shape[1];
        let widest = all.iter().map(width).max().unwrap_or_default();
        for series in &mut all {
            let is_picture = series.name.as_deref().is_some_and(is_extra_name);
            series.is_extra |= is_picture && width(series) < widest;
        }
        Ok(Some(all).filter(|all| !all.is_empty()))
    }

    /// `next` is the page at which a series without `TiffData` starts.
    fn series(&self, pixels: Node<'a, 'b>, is_only: bool, next: &mut usize) -> Result<Series> {
        let (tiff, size) = (self.tiff, |key: &str| count(key, pixels.attribute(key)));
        let data = Vec::from_iter(elements(pixels, "TiffData"));
        let mut runs = data.iter().map(|&data| self.run(data)).collect::<Result<Vec<_>>>()?;
        if runs.is_empty() {
            runs.push(Run { file: None, directory: *next, count: usize::MAX, place: 0 });
        }
        let own = tiff.page_among(&runs);
        let page = own.unwrap_or(tiff.first());
        let order = pixels.attribute("DimensionOrder").unwrap_or("XYCZT");
        let mut axes = Vec::new();
        for letter in ['T', 'Z', 'C'] {
            ensure!(order.contains(letter), DataLoss, "the description has order {order:?}");
            let samples = if letter == 'C' { page.shape()[2].max(1) } else { 1 };
            axes.push((letter, size(&format!("Size{letter}"))?.unwrap_or(1).div_ceil(samples)));
        }
        axes.sort_by_key(|axis| std::cmp::Reverse(order.find(axis.0)));
        for (run, data) in runs.iter_mut().zip(data) {
            run.place = place(data, &axes)?;
        }
        *next = next.saturating_add(axes::count(&axes, |_| true));
        if is_only && runs.iter().all(|run| run.file.is_none()) {
            self.check_pages(&axes, &runs)?;
        }
        let image = pixels.parent().unwrap_or(pixels);
        self.split_modulo(image, &mut axes)?;

        let mut series = series(page, &axes, runs);
        series.name = image.attribute("Name").map(String::from);
        series.is_extra = own.is_none_or(Directory::is_reduced);
        series.calibration.read_ome(&|key| pixels.attribute(key).map(String::from));
        for (letter, size_now) in series.axes.iter_mut().filter(|it| axes::is_in_plane(it.0)) {
            *size_now = size(&format!("Size{letter}"))?.unwrap_or(*size_now);
            series.storage.shape[usize::from(*letter == 'X')] = *size_now;
        }
        let (found, wanted) = (page.shape(), series.storage.shape);
        ensure!(
            found == wanted || !is_only,
            DataLoss,
            "its pages are {found:?}, but are described as {wanted:?}: give its --axes"
        );
        Ok(series)
    }

    /// A run without a count takes every page from its first.
    fn run(&self, data: Node<'_, '_>) -> Result<Run> {
        let given = data.attribute("PlaneCount").or(data.attribute("NumPlanes"));
        let all = if data.has_attribute("IFD") { 1 } else { usize::MAX };
        let count = count("PlaneCount", given.filter(|&count| count != "0"))?.unwrap_or(all);
        let file = elements(data, "UUID").next().filter(|uuid| {
            let is_own = match self.uuid.zip(uuid.text()) {
                Some((own, named)) => own == named.trim(),
                None => self.is_alone,
            };
            let is_called = |name| self.tiff.is_called(name);
            !is_own && !uuid.attribute("FileName").is_some_and(is_called)
        });
        let name = |uuid: Node<'_, '_>| {
            let name = uuid.attribute("FileName").map(String::from);
            name.ok_or_else(|| {
                err!(DataLoss, "some of its planes are in a file that it does not name")
            })
        };
        Ok(Run {
            file: file.map(name).transpose()?,
            directory: index(data, "IFD")?,
            count,
            place: 0,
        })
    }

    fn check_pages(&self, axes: &[Axis], runs: &[Run]) -> Result<()> {
        let held = |run: &Run| match run.count {
            usize::MAX => self.tiff.main_pages().len().saturating_sub(run.directory),
            count => count.min(self.tiff.directories.len().saturating_sub(run.directory)),
        };
        check_count(axes, runs.iter().map(held).sum())
    }

    /// Lifetimes, wavelengths, angles and tiles are folded into T, Z or C.
    fn split_modulo(&self, image: Node<'_, '_>, axes: &mut Vec<Axis>) -> Result<()> {
        let references = elements(image, "AnnotationRef").filter_map(|it| it.attribute("ID"));
        for along in
            references.filter_map(|id| self.annotations.get(id)).flat_map(Node::descendants)
        {
            let folded = along.tag_name().name().strip_prefix("ModuloAlong");
            let is_folded = |axis: &Axis| folded.is_some_and(|name| name.starts_with(axis.0));
            let Some(at) = axes.iter().position(is_folded) else { continue };
            let number = |key| along.attribute(key).and_then(|text| text.parse::<f64>().ok());
            let size = match number("Start").zip(number("End")) {
                Some((start, end)) => {
                    ((end - start) / number("Step").unwrap_or(1.0) + 1.5) as usize
                }
                None => elements(along, "Label").count(),
            };
            let fits = size > 0 && axes[at].1.is_multiple_of(size);
            ensure!(fits, DataLoss, "its modulo of {size} does not divide axis {}", axes[at].0);
            let letter = match along.attribute("Type") {
                Some("tile") => 'R',
                Some("lambda") => 'E',
                Some("lifetime" | "phase") => 'H',
                Some("angle") => 'A',
                _ => 'Q',
            };
            axes[at].1 /= size;
            axes.insert(at + 1, (letter, size));
        }
        Ok(())
    }
}

fn index(data: Node<'_, '_>, key: &str) -> Result<usize> {
    let text = data.attribute(key).unwrap_or("0");
    text.trim().parse().map_err(|_| err!(DataLoss, "the description has {key} {text:?}"))
}

/// The number in its series of the first page of a `TiffData`.
fn place(data: Node<'_, '_>, axes: &[Axis]) -> Result<usize> {
    axes.iter().try_fold(0, |place: usize, &(letter, size)| {
        let at = index(data, &format!("First{letter}"))?;
        ensure!(
            at < size,
            DataLoss,
            "it places a plane at {letter} {at} of {size}: give its --axes"
        );
        Ok(place.saturating_mul(size).saturating_add(at))
    })
}
