//! TIFF and BigTIFF, as microscopes and their programs write them.
//!
//! Pixels are decoded a row at a time, so even a file that is a single strip is read in bounded
//! memory.

mod calibration;
mod codec;
mod description;
mod directory;
mod page;
mod shaped;
mod write;

use std::fs::File;
use std::io::BufReader;

use description::Description;
use directory::{Directories, Directory, tag};
use page::{ChannelMapping, Page};
use shaped::Shaped;
use tenrec::Result;
use tenrec_core::{ensure, err};
pub use write::TiffWriter;

use super::{Calibration, Extent, Window};

/// The pages of a file, and what they stand for.
pub(super) struct Stack {
    pages: Vec<Page>,
    description: Description,
}

pub(super) fn is_tiff(start: &[u8]) -> bool {
    matches!(start, [b'I', b'I', 42 | 43, 0, ..] | [b'M', b'M', 0, 42 | 43, ..])
}

pub(super) fn open(file: File) -> Result<(Extent, Calibration, Stack)> {
    let len = file.metadata()?.len();
    let (mut directories, mut pages) = (Directories::new(file, len)?, Vec::new());
    let first = directories.next(true)?.ok_or_else(|| err!(DataLoss, "the file holds no image"))?;
    let shaped = |directory: &Directory| Shaped::parse(&directory.text(tag::DESCRIPTION));
    let (is_shaped, mut later) = (shaped(&first).is_some(), Vec::new());
    pages.push(Page::new(&first, len)?);
    while let Some(directory) = directories.next(is_shaped)? {
        // Thumbnails and the levels of a pyramid are no part of the stack.
        if directory.number(tag::SUBFILE_TYPE).is_none_or(|flags| flags & 1 == 0) {
            let page = Page::new(&directory, len)?;
            let number = pages.len() + 1;
            ensure!(page.shape() == pages[0].shape(), "page {number} differs in size from page 1");
            pages.push(page);
            later.extend(shaped(&directory));
        }
    }
    let description = Description::parse(&first, &pages, &later)?;
    let (wanted, found) = (description.page_count(), pages.len());
    if description.is_contiguous && found == 1 {
        for index in 1..wanted {
            pages.push(pages[0].following(index, len)?);
        }
    }
    let is_complete = pages.len() == wanted;
    ensure!(is_complete, DataLoss, "the file describes {wanted} pages, but holds {found}");
    let extent = description.extent(pages[0].shape());
    Ok((extent, description.calibration.clone(), Stack { pages, description }))
}

impl Stack {
    pub fn read(&self, file: File, z: usize, window: &mut Window<'_>) -> Result<()> {
        let mut file = BufReader::with_capacity(1 << 16, file);
        let Extent { slices, channels, .. } = self.description.extent(self.pages[0].shape());
        let sources = Vec::from_iter((0..channels).map(|channel| {
            let (page, sample) = self.description.source([z / slices, z % slices, channel]);
            (page, ChannelMapping { sample, channel })
        }));
        for sources in sources.chunk_by(|a, b| a.0 == b.0) {
            let picks = Vec::from_iter(sources.iter().map(|&(_, pick)| pick));
            self.pages[sources[0].0].read(&mut file, &picks, window)?;
        }
        Ok(())
    }
}
