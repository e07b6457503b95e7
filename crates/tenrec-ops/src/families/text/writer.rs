//! Making many short strings: on several threads, and with one allocation for many of them.

use std::ops::Range;

use tenrec_core::Threads;

use crate::prelude::*;

/// The bytes that share an allocation. A string that outlives the others keeps all of them alive.
const BLOCK: usize = 8 << 10;

#[derive(Default)]
pub(super) struct Writer {
    made: NewStrings,
    /// The strings that wait for their block to fill, and then the one that is being written.
    text: Vec<u8>,
    ends: Vec<usize>,
}

impl Writer {
    /// Adds to the current string.
    #[inline]
    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.reserve(bytes.len())?;
        self.text.extend_from_slice(bytes);
        Ok(())
    }

    /// Makes room for `more` bytes of the current string.
    #[inline]
    pub fn reserve(&mut self, more: usize) -> Result<()> {
        if self.text.capacity() - self.text.len() < more { self.grow(more) } else { Ok(()) }
    }

    #[cold]
    fn grow(&mut self, more: usize) -> Result<()> {
        tenrec_core::Charge::new(self.text.len().saturating_add(more))?;
        let room = self.text.try_reserve(more.max(256));
        room.map_err(|_| err!(ResourceExhausted, "out of memory for a string"))
    }

    /// Ends the current string.
    #[inline]
    pub fn end(&mut self) -> Result<()> {
        self.ends.push(self.text.len());
        if self.text.len() + self.ends.len() < BLOCK { Ok(()) } else { self.flush() }
    }

    /// Adds a whole string without copying it.
    #[inline]
    pub fn share(&mut self, string: Bytes) -> Result<()> {
        if !self.ends.is_empty() {
            self.flush()?;
        }
        self.made.reserve(1)?;
        self.made.push(string)
    }

    /// Makes sure that `count` more strings fit, before time is spent on them.
    pub fn expect(&self, count: usize) -> Result<()> {
        if count > BLOCK { try_with_capacity::<Bytes>(count).map(drop) } else { Ok(()) }
    }

    pub fn count(&self) -> usize {
        self.made.count() + self.ends.len()
    }

    fn flush(&mut self) -> Result<()> {
        let mut block = match self.text.len() > 4 * BLOCK {
            true => Bytes::from(std::mem::take(&mut self.text)),
            false => Bytes::copy_from_slice(&self.text),
        };
        self.text.clear();
        self.made.reserve(self.ends.len())?;
        let mut start = 0;
        for end in self.ends.drain(..) {
            self.made.push(block.split_to(end - std::mem::replace(&mut start, end)))?;
        }
        Ok(())
    }
}

/// The strings that `write` makes for each of `rows`, and how many each row has. One thread takes
/// roughly `nanoseconds` for all of them.
pub(super) fn write_rows(
    threads: Threads<'_>,
    rows: usize,
    nanoseconds: usize,
    write: &(dyn Fn(usize, &mut Writer) -> Result<()> + Sync),
) -> Result<(NewStrings, Vec<usize>)> {
    let parts = threads.map(Threads::ranges(rows, nanoseconds), &|rows: Range<usize>| {
        let (mut writer, mut counts) = (Writer::default(), try_with_capacity(rows.len())?);
        for row in rows {
            let before = writer.count();
            write(row, &mut writer)?;
            counts.push(writer.count() - before);
        }
        writer.flush().map(|()| (writer.made, counts))
    })?;
    let (made, counts): (Vec<_>, Vec<_>) = parts.into_iter().unzip();
    Ok((NewStrings::joined(made)?, counts.concat()))
}

/// The one output of an op, of which `write` writes each string from its flat index.
pub(super) fn write_each(
    cx: &HostCall<'_>,
    nanoseconds_each: usize,
    write: &(dyn Fn(usize, &mut Writer) -> Result<()> + Sync),
) -> Result<Values> {
    let shape = cx.output_shape(0)?;
    let count = shape.checked_count()?;
    Writer::default().expect(count)?;
    let whole = |index, writer: &mut Writer| write(index, writer).and_then(|()| writer.end());
    let (made, _) =
        write_rows(cx.threads(), count, count.saturating_mul(nanoseconds_each), &whole)?;
    Ok(smallvec![made.into_value(shape)?])
}
