//! Dense storage: links or attributes in a fractal heap, listed by a B-tree of version 2. A group
//! gets it once it has over eight members, if the file is of a newer format or a name is not ASCII.

use tenrec_core::{Result, ensure};

use super::source::{Fields, NOWHERE, Source, damaged};

/// The signature, version and type before the records of a tree's node, and the checksum after.
const NODE_FRAME: u64 = 10;

/// `info` has the addresses of the heap and the tree. In a record of the tree, `before_id` bytes
/// precede the id of the message in the heap.
pub(super) fn messages(
    source: &mut Source<'_>,
    info: &mut Fields,
    before_id: u64,
) -> Result<Vec<Fields>> {
    let (heap, tree) = (info.int(8)?, info.int(8)?);
    if heap == NOWHERE {
        return Ok(Vec::new());
    }
    let heap = Heap::read(source, heap)?;
    let ids = records(source, tree)?.into_iter();
    ids.map(|mut id| heap.object(source, id.skip(before_id)?)).collect()
}

/// How many bytes it takes to write `number`.
fn width_of(number: u64) -> u64 {
    u64::from(number.max(1).ilog2() / 8 + 1)
}

fn records(source: &mut Source<'_>, address: u64) -> Result<Vec<Fields>> {
    let mut tree = source.read(address, 26)?;
    let (node_size, size) = (tree.signed(b"BTHD")?.skip(2)?.int(4)?, tree.int(2)?.max(1));
    let (depth, root, count) = (tree.int(2)?, tree.skip(2)?.int(8)?, tree.int(2)?);
    ensure!(depth <= 2, ResourceExhausted, "an HDF5 group has too many members");
    // A pointer has the count of its node, and above the lowest that of all below it too.
    let room = node_size.saturating_sub(NODE_FRAME);
    let (in_leaf, count_width) = (room / size, width_of(room / size));
    let in_twig = room.saturating_sub(8 + count_width) / (size + 8 + count_width);
    let total_width = width_of((in_twig + 1) * in_leaf + in_twig);
    let (mut pending, mut found) = (vec![(root, count, depth)], Vec::new());
    while let Some((address, count, depth)) = pending.pop().filter(|it| it.0 != NOWHERE) {
        let mut node = source.read(address, node_size)?;
        node.signed(if depth == 0 { b"BTLF" } else { b"BTIN" })?.skip(2)?;
        for _ in 0..count {
            found.push(node.take(size)?);
        }
        for _ in (0..=count).take_while(|_| depth > 0) {
            pending.push((node.int(8)?, node.int(count_width)?, depth - 1));
            node.skip(total_width * (depth - 1))?;
        }
    }
    Ok(found)
}

/// A table of blocks. Those of the first two rows have `first_size`, and each later row doubles it.
struct Heap {
    columns: u64,
    first_size: u64,
    max_size: u64,
    offset_width: u64,
    length_width: u64,
    root: u64,
    is_one_block: bool,
    /// The tree that lists objects which are too large for a block.
    huge: u64,
}

impl Heap {
    fn read(source: &mut Source<'_>, address: u64) -> Result<Heap> {
        let mut it = source.read(address, 142)?;
        let max_object = it.signed(b"FRHP")?.skip(6)?.int(4)?;
        let (huge, columns) = (it.skip(8)?.int(8)?, it.skip(80)?.int(2)?);
        let (first_size, max_size, offset_width) = (it.int(8)?, it.int(8)?, it.int(2)?.div_ceil(8));
        let (root, is_one_block) = (it.skip(2)?.int(8)?, it.int(2)? == 0);
        let length_width = width_of(max_object.min(max_size.saturating_sub(1)));
        if columns == 0 || first_size == 0 || max_size > u32::MAX.into() {
            return Err(damaged("a heap has no room"));
        }
        Ok(Heap {
            columns,
            first_size,
            max_size,
            offset_width,
            length_width,
            root,
            is_one_block,
            huge,
        })
    }

    fn object(&self, source: &mut Source<'_>, id: &mut Fields) -> Result<Fields> {
        if id.int(1)? >> 4 == 1 {
            let number = id.int(4)?;
            for mut record in records(source, self.huge)? {
                let (address, length) = (record.int(8)?, record.int(8)?);
                if record.int(8)? == number {
                    return source.read(address, length);
                }
            }
            return Err(damaged("an attribute is missing"));
        }
        let (mut offset, length) = (id.int(self.offset_width)?, id.int(self.length_width)?);
        if self.is_one_block {
            return source.read(self.root.saturating_add(offset), length);
        }
        let (mut row, mut size) = (0, self.first_size);
        while size <= self.max_size && offset >= size * self.columns {
            (offset, size) = (offset - size * self.columns, if row == 0 { size } else { 2 * size });
            row += 1;
        }
        ensure!(size <= self.max_size, ResourceExhausted, "an HDF5 group has too many members");
        let entry = 13 + self.offset_width + 8 * (row * self.columns + offset / size);
        let block = source.read(self.root.saturating_add(entry), 8)?.int(8)?;
        source.read(block.saturating_add(offset % size), length)
    }
}
