//! TIFF and BigTIFF, as microscopes and their programs write them.
//!
//! Pixels are decoded a row at a time, so even a file that is a single strip is read in bounded
//! memory.

mod calibration;
mod codec;
mod directory;
mod jpeg;
mod makers;
mod page;
mod stack;
mod write;

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use directory::{Directory, Reader, tag};
pub(super) use stack::Stack;
use tenrec::Result;
pub use write::TiffWriter;

use crate::files;

pub(super) fn is_tiff(start: &[u8]) -> bool {
    matches!(start, [b'I', b'I', 42 | 43, 0, ..] | [b'M', b'M', 0, 42 | 43, ..])
}

/// The directories of one file.
pub(super) struct Tiff {
    path: PathBuf,
    directories: Vec<Directory>,
    /// The pages of each shape and type, without those that are marked as reduced.
    groups: Vec<Vec<usize>>,
    /// Of the first page.
    descriptions: Vec<String>,
    software: String,
}

impl Tiff {
    pub fn open(path: &Path) -> Result<Tiff> {
        let mut directories = Reader::new(files::open(path)?)?.directories()?;
        // Descriptions count along the chain, so children are put behind it.
        let mut order = Vec::new();
        for parent in 0..directories.len() {
            let (first, children) = (directories.len(), directories[parent].children());
            directories.extend(children);
            order.extend([parent].into_iter().chain(first..directories.len()));
        }
        let descriptions = directories[0].texts(tag::DESCRIPTION)?;
        let software = directories[0].texts(tag::SOFTWARE)?.concat();
        let has_full_size = !directories.iter().all(Directory::is_reduced);
        let (mut groups, mut known) = (Vec::<Vec<usize>>::new(), HashMap::new());
        for (index, page) in order.into_iter().map(|index| (index, &directories[index])) {
            if !(has_full_size && page.is_reduced()) {
                let format = page.number(tag::SAMPLE_FORMAT).unwrap_or(1);
                let kind = (page.shape(), page.number(tag::BITS), format);
                let group = *known.entry(kind).or_insert(groups.len());
                groups.resize(known.len(), Vec::new());
                groups[group].push(index);
            }
        }
        Ok(Tiff { path: path.into(), directories, groups, descriptions, software })
    }

    fn first(&self) -> &Directory {
        &self.directories[0]
    }

    fn reader(&self) -> &Reader {
        &self.first().reader
    }

    fn beside(&self, name: &str) -> Result<PathBuf> {
        files::inside(self.path.parent().unwrap_or(&self.path), name)
    }

    fn is_called(&self, name: &str) -> bool {
        self.path.file_name().is_some_and(|own| own == name)
    }
}
