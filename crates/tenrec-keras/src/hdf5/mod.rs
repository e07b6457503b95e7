//! The part of HDF5 that h5py writes for Keras: groups, arrays of numbers and attributes of text.
//!
//! All that is read counts against a budget in proportion to the file's size, so no file can make
//! the reader loop or multiply its data. Nothing outside the file is ever opened.

mod dataset;
mod dense;
mod groups;
mod header;
mod source;

use std::collections::BTreeMap;
use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};
use tenrec_core::{Bytes, Result, Value, ensure};

use self::dataset::Element;
use self::header::Header;
use self::source::{Fields, ReadSeek, Source, damaged};

/// How much the compressed parts of a file of `size` bytes may unpack to. Weights that are mostly
/// zero shrink by less, and a bomb by ten times more.
pub(crate) fn max_unpacked(size: u64) -> u64 {
    size.saturating_mul(100).saturating_add(64 << 20)
}

pub(crate) struct Hdf5<'a> {
    source: Source<'a>,
    /// Groups and datasets by their paths. That of the root is empty.
    objects: BTreeMap<String, Header>,
    /// The global heaps that have been read, which hold texts, by their addresses.
    heaps: FxHashMap<u64, FxHashMap<u64, Bytes>>,
}

impl<'a> Hdf5<'a> {
    /// The HDF5 file in `span` of `file`, which came from one of `size_on_disk` bytes.
    pub fn open(file: Box<dyn ReadSeek + 'a>, span: Range<u64>, size_on_disk: u64) -> Result<Self> {
        let mut source = Source::new(file, span, max_unpacked(size_on_disk));
        let mut pending = vec![(String::new(), root(&mut source)?)];
        let (mut objects, mut groups) = (BTreeMap::new(), FxHashSet::default());
        while let Some((path, address)) = pending.pop() {
            let header = Header::read(&mut source, address)?;
            let members = groups::members(&mut source, &header)?;
            if !members.is_empty() && !groups.insert(address) {
                return Err(damaged("a group is in two places"));
            }
            for (name, address) in members {
                source.charge((path.len() + name.len()) as u64)?;
                let slash = if path.is_empty() { "" } else { "/" };
                pending.push((format!("{path}{slash}{name}"), address));
            }
            objects.insert(path, header);
        }
        Ok(Hdf5 { source, objects, heaps: FxHashMap::default() })
    }

    pub fn paths(&self) -> impl Iterator<Item = &str> {
        self.objects.keys().map(String::as_str)
    }

    pub fn dataset(&mut self, path: &str) -> Result<Option<Value>> {
        let read = |header| dataset::read(&mut self.source, header);
        self.objects.get(path).map(read).transpose().map_err(|error| error.within(path))
    }

    /// The texts of an attribute. There are none if it or the object is missing.
    pub fn texts(&mut self, path: &str, name: &str) -> Result<Vec<String>> {
        let attribute = self.objects.get(path).and_then(|it| it.attributes.get(name.as_bytes()));
        let Some([datatype, dataspace, mut data]) = attribute.cloned() else {
            return Ok(Vec::new());
        };
        let (element, count) = (Element::parse(datatype), dataset::shape(dataspace)?.count());
        let mut texts = Vec::new();
        for _ in 0..count {
            let bytes = match element.clone()? {
                Element::Text(size @ 1..) => data.take(size)?.0,
                Element::TextInHeap => self.heap_object(&mut data)?,
                _ => return Err(damaged("an attribute is no text")),
            };
            self.source.charge(bytes.len() as u64)?;
            texts.push(String::from_utf8_lossy(&bytes).trim_end_matches('\0').into());
        }
        Ok(texts)
    }

    fn heap_object(&mut self, reference: &mut Fields) -> Result<Bytes> {
        let (length, address, index) = (reference.int(4)?, reference.int(8)?, reference.int(4)?);
        if length == 0 {
            return Ok(Bytes::new());
        }
        if !self.heaps.contains_key(&address) {
            let size = self.source.read(address, 16)?.signed(b"GCOL")?.skip(4)?.int(8)?;
            let (mut heap, mut objects) = (self.source.read(address, size)?, FxHashMap::default());
            heap.skip(16)?;
            // Free space has the index 0, and comes last.
            while let Ok(index @ 1..) = heap.int(2) {
                let size = heap.skip(6)?.int(8)?;
                objects.insert(index, heap.take(size)?.0);
                heap.skip(size.wrapping_neg() % 8)?;
            }
            self.heaps.insert(address, objects);
        }
        self.heaps[&address].get(&index).cloned().ok_or_else(|| damaged("a text is missing"))
    }
}

/// Reads the superblock, and gives the address of the root group.
fn root(source: &mut Source<'_>) -> Result<u64> {
    let mut block = source.read(0, 100.min(source.size()))?;
    let version = block.signed(b"\x89HDF\r\n\x1a\n")?.int(1)?;
    let widths = block.skip(if version < 2 { 4 } else { 0 })?.int(2)?;
    ensure!(version < 4 && widths == 0x0808, Unimplemented, "this kind of HDF5 is not supported");
    let (size, rest) = match version {
        0 => (block.skip(9 + 16)?.int(8)?, 16),
        1 => (block.skip(13 + 16)?.int(8)?, 16),
        _ => (block.skip(1 + 16)?.int(8)?, 0),
    };
    let present = source.size();
    ensure!(size <= present, DataLoss, "the file is truncated: it has {present} of {size} bytes");
    block.skip(rest)?.int(8)
}
