//! What each maker says that the pages of a file stand for. Without a description they are slices.

mod imagej;
mod metamorph;
mod micro_manager;
mod olympus;
mod ome;
mod scanimage;
mod shaped;
mod slides;
mod zeiss;

use std::collections::BTreeSet;

use tenrec::Result;
use tenrec_core::{ensure, err};

use super::Tiff;
use super::directory::Directory;
use super::stack::{Pages, Run};
use crate::Calibration;
use crate::image::axes::{self, Axis};
use crate::image::layout::{self, Description};

const MAX_XML_DEPTH: usize = 64;

type Series = layout::Series<Pages>;

/// `None` for a file of another maker.
type Described = Result<Option<Vec<Series>>>;
type Maker = (&'static str, fn(&Tiff) -> Described);

/// From the most trusted.
const MAKERS: [Maker; 13] = [
    (micro_manager::INDEX, micro_manager::index_map),
    ("NDTiff's index", micro_manager::ndtiff),
    ("Zeiss's LSM tag", zeiss::lsm),
    ("OME-XML", ome::describe),
    ("ImageJ's description", imagej::describe),
    ("FluoView's header", olympus::fluoview),
    ("MetaMorph's tags", metamorph::stack),
    ("Olympus's description", olympus::sis),
    ("Leica's description", slides::leica),
    ("the slide scanner's description", slides::describe),
    ("ScanImage's settings", scanimage::describe),
    ("tifffile's description", shaped::describe),
    ("the order of its pages", |tiff| {
        Ok(Some((0..tiff.groups.len()).map(|at| tiff.plain(at)).collect()))
    }),
];

impl Tiff {
    pub fn descriptions(&self) -> Vec<Description<Pages>> {
        let describe =
            |(by, describe): Maker| Some(Description { by, series: describe(self).transpose()? });
        let mut found = Vec::from_iter(MAKERS.into_iter().filter_map(describe));
        self.share_calibration(&mut found);
        // It lists each image as it was taken, and the others say what was planned.
        if found[0].by == micro_manager::INDEX {
            found.drain(1..found.len() - 1);
        }
        found
    }

    /// A description that has no pixel size of its own takes that of another.
    fn share_calibration(&self, found: &mut [Description<Pages>]) {
        let tagged = Calibration::from_tags(self.first());
        let is_own = |it: &Calibration| (it.sizes(), &it.unit) != (tagged.sizes(), &tagged.unit);
        let firsts = found.iter().filter_map(|it| Some((it.by, it.series.as_ref().ok()?.first()?)));
        let Some((by, series)) = firsts.into_iter().find(|(_, it)| is_own(&it.calibration)) else {
            return;
        };
        let (calibration, shape) = (series.calibration.clone(), series.storage.shape);
        let others = found.iter_mut().filter(|it| it.by != by).flat_map(|it| &mut it.series);
        for series in others.flatten() {
            if series.storage.shape == shape && !is_own(&series.calibration) {
                series.calibration = calibration.clone();
            }
        }
    }

    /// The pages of the first shape.
    fn main_pages(&self) -> &[usize] {
        &self.groups[0]
    }

    /// One group's pages, as they come. Smaller copies of the first are a thumbnail or a pyramid.
    fn plain(&self, group: usize) -> Series {
        let pages = &self.groups[group];
        let mut series = self.of_pages(pages, &[('I', pages.len())]);
        let [[height, width], [full_height, full_width]] = [pages[0], self.main_pages()[0]]
            .map(|page| self.directories[page].shape())
            .map(|[height, width, _]| [height as f64, width as f64]);
        let is_alike =
            (height * full_width - width * full_height).abs() < full_width.max(full_height);
        series.is_extra = is_alike && width < full_width && height < full_height;
        metamorph::calibrate(self, &mut series.calibration);
        series
    }

    /// The main pages with these axes, and then the pages of other shapes.
    fn main_series(&self, axes: &[Axis], change: impl FnOnce(&mut Series)) -> Described {
        check_count(axes, self.main_pages().len())?;
        Ok(Some(self.with_rest(self.of_pages(self.main_pages(), axes), change)))
    }

    fn with_rest(&self, mut main: Series, change: impl FnOnce(&mut Series)) -> Vec<Series> {
        change(&mut main);
        [main].into_iter().chain((1..self.groups.len()).map(|at| self.plain(at))).collect()
    }

    fn of_pages(&self, pages: &[usize], axes: &[Axis]) -> Series {
        let run = |(place, &directory)| Run { file: None, directory, count: 1, place };
        series(&self.directories[pages[0]], axes, pages.iter().enumerate().map(run).collect())
    }

    /// A series whose pages each say where they are along the axes with these letters.
    fn of_placed(&self, letters: &str, placed: Vec<(Vec<i64>, Run)>) -> Result<Series> {
        let values = Vec::from_iter((0..letters.chars().count()).map(|axis| {
            Vec::from_iter(BTreeSet::from_iter(placed.iter().map(|(point, _)| point[axis])))
        }));
        let axes = Vec::from_iter(letters.chars().zip(values.iter().map(Vec::len)));
        check_count(&axes, placed.len())?;
        let place = |(point, run): (Vec<i64>, Run)| {
            let step = |place, (values, at): (&Vec<i64>, i64)| {
                place * values.len() + values.partition_point(|&value| value < at)
            };
            Run { place: values.iter().zip(point).fold(0, step), ..run }
        };
        let runs = Vec::from_iter(placed.into_iter().map(place));
        Ok(series(self.page_among(&runs).unwrap_or(self.first()), &axes, runs))
    }

    /// The first of these pages that lies in this file.
    fn page_among(&self, runs: &[Run]) -> Option<&Directory> {
        self.directories.get(runs.iter().find(|run| run.file.is_none())?.directory)
    }
}

/// `axes` are those of the pages, which are all like `page`.
fn series(page: &Directory, axes: &[Axis], runs: Vec<Run>) -> Series {
    let pages = Pages { shape: page.shape(), runs, is_contiguous: false };
    let series = Series::new([axes, &page_axes(page)].concat(), pages);
    Series { alpha: page.alpha(), calibration: Calibration::from_tags(page), ..series }
}

fn page_axes(page: &Directory) -> Vec<Axis> {
    let [height, width, samples] = page.shape();
    let mut axes = vec![('Y', height), ('X', width)];
    if samples != 1 {
        axes.insert(if page.is_planar() { 0 } else { 2 }, ('S', samples));
    }
    axes
}

fn check_count(axes: &[Axis], found: usize) -> Result<()> {
    let wanted = axes::count(axes, |_| true);
    ensure!(
        wanted == found,
        DataLoss,
        "the file describes {wanted} pages, but holds {found}: if it is whole, give its --axes"
    );
    Ok(())
}

/// The size of an axis, if a description gives it.
fn count(key: &str, text: Option<&str>) -> Result<Option<usize>> {
    let Some(text) = text else { return Ok(None) };
    let count = text.trim().parse().ok().filter(|&count| count > 0);
    count.map(Some).ok_or_else(|| err!(DataLoss, "the description has {key} {text:?}"))
}

/// The value in a line `key = value`.
fn setting<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    let mut pairs = text.split(['\n', '\r']).filter_map(|line| line.split_once('='));
    pairs.find(|pair| pair.0.trim() == key).map(|pair| pair.1.trim())
}

/// Whether a series of this name is a picture that goes with the image.
fn is_extra_name(name: &str) -> bool {
    let name = name.to_lowercase();
    let word = name.trim_end_matches("image").trim_end_matches([' ', '_']);
    matches!(word, "thumbnail" | "macro" | "label" | "overview" | "preview")
}

/// Microscopes copy control characters into their XML, which allows none.
fn with_xml<T>(text: &str, read: impl FnOnce(roxmltree::Node<'_, '_>) -> Result<T>) -> Result<T> {
    let text = text.trim().replace(|it: char| it < ' ' && !it.is_ascii_whitespace(), " ");
    let document = roxmltree::Document::parse(&text).map_err(|error| {
        err!(DataLoss, "its XML description is damaged ({error}): give its --axes")
    })?;
    let is_deep = document.descendants().any(|node| node.ancestors().nth(MAX_XML_DEPTH).is_some());
    ensure!(!is_deep, DataLoss, "its XML description is nested too deeply");
    read(document.root_element())
}

/// The elements of this name within `node`, in any namespace.
fn elements<'a, 'b>(
    node: roxmltree::Node<'a, 'b>,
    name: &'static str,
) -> impl Iterator<Item = roxmltree::Node<'a, 'b>> {
    node.descendants().filter(move |it| it.tag_name().name() == name)
}
