//! The members of a group, and the B-trees that list those and the chunks of datasets.

use tenrec_core::Result;

use super::dense;
use super::header::{Header, Kind};
use super::source::{Fields, NOWHERE, Source, damaged, outside};

/// Their names and addresses. A dataset has none.
pub(super) fn members(source: &mut Source<'_>, header: &Header) -> Result<Vec<(String, u64)>> {
    if let Some(table) = header.find(Kind::SymbolTable) {
        return symbols(source, table);
    }
    let mut links = Vec::from_iter(header.all(Kind::Link));
    if let Some(mut info) = header.find(Kind::LinkInfo) {
        let flags = info.skip(1)?.int(1)?;
        links.extend(dense::messages(source, info.skip_if(flags, 0, 8)?, 4)?);
    }
    links.into_iter().map(link).collect()
}

fn link(mut message: Fields) -> Result<(String, u64)> {
    let flags = message.skip(1)?.int(1)?;
    if flags & 8 != 0 && message.int(1)? != 0 {
        return Err(outside());
    }
    let length = message.skip_if(flags, 2, 8)?.skip_if(flags, 4, 1)?.int(1 << (flags & 3))?;
    Ok((String::from_utf8_lossy(&message.take(length)?.0).into(), message.int(8)?))
}

fn symbols(source: &mut Source<'_>, mut table: Fields) -> Result<Vec<(String, u64)>> {
    const ENTRY_SIZE: u64 = 40;
    let (tree, mut heap) = (table.int(8)?, source.read(table.int(8)?, 32)?);
    let (size, address) = (heap.signed(b"HEAP")?.skip(4)?.int(8)?, heap.skip(8)?.int(8)?);
    let (names, mut members) = (source.read(address, size)?, Vec::new());
    for (_, address) in leaves(source, tree, 8)? {
        let count = source.read(address, 8)?.signed(b"SNOD")?.skip(2)?.int(2)?;
        let mut entries = source.read(address + 8, count * ENTRY_SIZE)?;
        for _ in 0..count {
            let mut entry = entries.take(ENTRY_SIZE)?;
            let (rest, address) = (names.clone().skip(entry.int(8)?)?.0.clone(), entry.int(8)?);
            if address == NOWHERE {
                return Err(outside());
            }
            let name = rest.split(|&byte| byte == 0).next().unwrap_or_default();
            source.charge(name.len() as u64)?;
            members.push((String::from_utf8_lossy(name).into(), address));
        }
    }
    Ok(members)
}

/// What the lowest nodes of a B-tree of version 1 point to, each with the key before it.
pub(super) fn leaves(source: &mut Source<'_>, root: u64, key: u64) -> Result<Vec<(Fields, u64)>> {
    let (mut pending, mut found) = (vec![(root, u64::MAX)], Vec::new());
    while let Some((address, level_above)) = pending.pop() {
        let mut node = source.read(address, 8)?;
        let (level, count) = (node.signed(b"TREE")?.skip(1)?.int(1)?, node.int(2)?);
        if level >= level_above {
            return Err(damaged("a tree has a loop"));
        }
        let mut entries = source.read(address + 24, count * (key + 8))?;
        for _ in 0..count {
            match (entries.take(key)?, entries.int(8)?) {
                leaf if level == 0 => found.push(leaf),
                (_, child) => pending.push((child, level)),
            }
        }
    }
    Ok(found)
}
