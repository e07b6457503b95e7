//! The pages of the series that was chosen, which may lie in several files.

use std::collections::{BTreeMap, HashMap};
use std::io::BufReader;
use std::path::PathBuf;

use tenrec::Result;
use tenrec_core::{ensure, err};

use super::Tiff;
use super::directory::tag;
use super::page::{ChannelMapping, Page};
use crate::files::{self, about};
use crate::image::Window;
use crate::image::layout::Layout;

const MAX_PLANES: usize = 1 << 24;

/// Where the pages of a series are.
pub(in crate::image) struct Pages {
    /// Height, width and samples.
    pub(super) shape: [usize; 3],
    pub(super) runs: Vec<Run>,
    /// Whether they all follow the first, without directories of their own.
    pub(super) is_contiguous: bool,
}

/// Pages of a series that follow each other in one file.
pub(super) struct Run {
    /// The name of another file than the one that was opened.
    pub file: Option<String>,
    pub directory: usize,
    pub count: usize,
    /// The number of the first in its series.
    pub place: usize,
}

pub(in crate::image) struct Stack {
    pub files: Vec<PathBuf>,
    samples: usize,
    /// By their number in the series, each with its file.
    pages: HashMap<usize, (usize, Page)>,
}

impl Pages {
    /// The file and the directory of a page.
    fn locate(&self, place: usize) -> Option<(Option<&str>, usize)> {
        let run = self.runs[..self.runs.partition_point(|run| run.place <= place)].last()?;
        let directory = run.directory.checked_add(place - run.place)?;
        (place - run.place < run.count).then_some((run.file.as_deref(), directory))
    }

    fn page(&self, tiff: &Tiff, index: usize) -> Result<Page> {
        let (number, found) = (index.saturating_add(1), tiff.directories.len());
        let lacking = || err!(DataLoss, "page {number} is described, but the file holds {found}");
        let directory = tiff.directories.get(index).ok_or_else(lacking)?;
        let page = Page::new(directory, tiff.first().blob(tag::LSM).is_none())?;
        let (found, wanted) = (directory.shape(), self.shape);
        ensure!(
            found == wanted,
            DataLoss,
            "page {number} has the shape {found:?}, but is described as {wanted:?}"
        );
        Ok(page)
    }
}

impl Stack {
    /// Finds and checks every page that `layout` reads.
    pub fn new(tiff: &Tiff, mut stored: Pages, layout: &Layout) -> Result<Stack> {
        stored.runs.sort_by_key(|run| run.place);
        let samples = stored.shape[2];
        let mut stack = Stack { files: Vec::new(), samples, pages: HashMap::new() };
        let planes = layout.extent.region().range(0).flat_map(|z| layout.planes(z));
        let places = planes.map(|plane| plane / samples);
        if stored.is_contiguous {
            let first = stored.page(tiff, stored.runs[0].directory)?;
            stack.files.push(tiff.path.clone());
            for place in places {
                let len = tiff.reader().len;
                let page = if place == 0 { first.clone() } else { first.following(place, len)? };
                stack.pages.insert(place, (0, page));
            }
            return Ok(stack);
        }
        // By file, since a series may have more files than can be open at once.
        let mut wanted = BTreeMap::<_, BTreeMap<_, _>>::new();
        for (count, place) in places.enumerate() {
            let lacking = || err!(DataLoss, "page {} of the series is missing", place + 1);
            let (file, directory) = stored.locate(place).ok_or_else(lacking)?;
            ensure!(count < MAX_PLANES, Unimplemented, "it has more than {MAX_PLANES} planes");
            wanted.entry(file).or_default().insert(place, directory);
            if file.is_none() && directory >= tiff.directories.len() {
                break;
            }
        }
        for (name, pages) in wanted {
            let path = name.map_or(Ok(tiff.path.clone()), |name| tiff.beside(name))?;
            let file = stack.files.len();
            let mut add = |holder: &Tiff| {
                pages.iter().try_for_each(|(&place, &directory)| {
                    stack.pages.insert(place, (file, stored.page(holder, directory)?));
                    Ok(())
                })
            };
            match name {
                None => add(tiff)?,
                Some(_) => Tiff::open(&path).and_then(|other| add(&other)).map_err(about(&path))?,
            }
            stack.files.push(path);
        }
        Ok(stack)
    }

    /// Fills each channel of the window from its plane.
    pub fn read(&self, planes: &[usize], window: &mut Window<'_>) -> Result<()> {
        let sources = Vec::from_iter(planes.iter().enumerate().map(|(channel, plane)| {
            let (file, page) = &self.pages[&(plane / self.samples)];
            (*file, page, ChannelMapping { sample: plane % self.samples, channel })
        }));
        for sources in sources.chunk_by(|a, b| a.0 == b.0) {
            let file = files::open(&self.files[sources[0].0])?;
            let mut file = BufReader::with_capacity(1 << 16, file);
            for sources in sources.chunk_by(|a, b| std::ptr::eq(a.1, b.1)) {
                let picks = Vec::from_iter(sources.iter().map(|source| source.2));
                sources[0].1.read(&mut file, &picks, window)?;
            }
        }
        Ok(())
    }
}
