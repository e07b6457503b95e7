//! Object headers: the messages that say what a group or dataset is.

use rustc_hash::FxHashMap;
use tenrec_core::{Bytes, Result};

use super::dense;
use super::source::{Fields, Source, damaged, outside};

#[derive(Clone, Copy)]
pub(super) enum Kind {
    Dataspace = 0x01,
    LinkInfo = 0x02,
    Datatype = 0x03,
    Link = 0x06,
    ExternalFiles = 0x07,
    Layout = 0x08,
    Filters = 0x0b,
    Attribute = 0x0c,
    Continuation = 0x10,
    SymbolTable = 0x11,
    AttributeInfo = 0x15,
}

/// The class of layout of a dataset that is made of others.
const VIRTUAL: u8 = 3;

#[derive(Default)]
pub(super) struct Header {
    messages: Vec<(u64, Fields)>,
    /// The datatype, dataspace and data of each.
    pub attributes: FxHashMap<Bytes, [Fields; 3]>,
}

impl Header {
    pub fn read(source: &mut Source<'_>, address: u64) -> Result<Header> {
        let mut header = Header { messages: messages(source, address)?, ..Header::default() };
        let is_virtual =
            header.find(Kind::Layout).is_some_and(|it| it.0.starts_with(&[4, VIRTUAL]));
        if is_virtual || header.find(Kind::ExternalFiles).is_some() {
            return Err(outside());
        }
        let mut attributes = Vec::from_iter(header.all(Kind::Attribute));
        if let Some(mut info) = header.find(Kind::AttributeInfo) {
            let flags = info.skip(1)?.int(1)?;
            attributes.extend(dense::messages(source, info.skip_if(flags, 0, 2)?, 0)?);
        }
        header.attributes = attributes.into_iter().map(attribute).collect::<Result<_>>()?;
        Ok(header)
    }

    pub fn all(&self, kind: Kind) -> impl Iterator<Item = Fields> {
        self.messages.iter().filter(move |(it, _)| *it == kind as u64).map(|(_, it)| it.clone())
    }

    pub fn find(&self, kind: Kind) -> Option<Fields> {
        self.all(kind).next()
    }

    pub fn require(&self, kind: Kind) -> Result<Fields> {
        self.find(kind).ok_or_else(|| damaged("a weight is no dataset"))
    }
}

fn messages(source: &mut Source<'_>, address: u64) -> Result<Vec<(u64, Fields)>> {
    let mut start = source.read(address, 16)?;
    let is_new = start.0.starts_with(b"OHDR");
    let (first, flags) = if is_new {
        let flags = start.skip(5)?.int(1)?;
        let (at, width) = (6 + 16 * (flags >> 5 & 1) + 4 * (flags >> 4 & 1), 1 << (flags & 3));
        ((address + at + width, source.read(address + at, width)?.int(width)?), flags)
    } else {
        ((address + 16, start.signed(&[1])?.skip(7)?.int(4)?), 0)
    };
    let (kind_width, padding) = if is_new { (1, 2 * (flags >> 2 & 1)) } else { (2, 3) };
    let (mut blocks, mut messages) = (vec![first], Vec::new());
    while let Some((address, length)) = blocks.pop() {
        let mut block = source.read(address, length)?;
        while block.0.len() as u64 >= kind_width + 3 + padding {
            let (kind, size, flags) = (block.int(kind_width)?, block.int(2)?, block.int(1)?);
            let mut message = block.skip(padding)?.take(size)?;
            if kind == Kind::Continuation as u64 {
                // A new block has a signature before its messages and a checksum after them.
                let (address, length, frame) =
                    (message.int(8)?, message.int(8)?, 4 * u64::from(is_new));
                blocks.push((address.saturating_add(frame), length.saturating_sub(2 * frame)));
            } else if kind != 0 && flags & 2 == 0 {
                // With that flag it would only point to a message that objects share.
                messages.push((kind, message));
            }
        }
    }
    Ok(messages)
}

fn attribute(mut message: Fields) -> Result<(Bytes, [Fields; 3])> {
    let version = message.int(1)?;
    let sizes = [message.skip(1)?.int(2)?, message.int(2)?, message.int(2)?];
    message.skip((version == 3).into())?;
    let mut next = |size: u64| {
        message.take(if version == 1 { size.next_multiple_of(8) } else { size })?.take(size)
    };
    let name = next(sizes[0])?.take(sizes[0].saturating_sub(1))?.0;
    let (datatype, dataspace) = (next(sizes[1])?, next(sizes[2])?);
    Ok((name, [datatype, dataspace, message]))
}
