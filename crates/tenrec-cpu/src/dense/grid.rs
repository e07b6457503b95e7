//! One axis of a matrix that is really several axes of an array.

use std::ops::Range;

use smallvec::SmallVec;

/// Maps an index to an offset by reading it as a position in nested `(length, stride)` axes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Grid {
    /// Innermost first, and never empty.
    axes: SmallVec<[(usize, isize); 4]>,
    len: usize,
}

impl Grid {
    /// From axes listed outermost first.
    pub(super) fn new(axes: impl IntoIterator<Item = (usize, isize)>) -> Grid {
        let mut merged = SmallVec::<[(usize, isize); 4]>::new();
        for (len, stride) in axes.into_iter().filter(|(len, _)| *len != 1) {
            match merged.last_mut() {
                Some(outer) if outer.1 == stride.wrapping_mul(len as isize) => {
                    *outer = (outer.0.wrapping_mul(len), stride);
                }
                _ => merged.push((len, stride)),
            }
        }
        merged.reverse();
        if merged.is_empty() {
            merged.push((1, 1));
        }
        // Only a grid with an empty axis can overflow on the way.
        Grid { len: merged.iter().fold(1, |len, axis| axis.0.wrapping_mul(len)), axes: merged }
    }

    pub(super) fn line(len: usize, stride: isize) -> Grid {
        Grid::new([(len, stride)])
    }

    /// The same offsets, `times` over.
    pub(super) fn repeated(&self, times: usize) -> Grid {
        Grid::new([(times, 0)].into_iter().chain(self.axes.iter().rev().copied()))
    }

    /// The same offsets in units of `size`, if they are all multiples of that.
    pub(super) fn divided(&self, size: usize) -> Option<Grid> {
        let divide = |&(len, stride): &(usize, isize)| {
            (len == 1 || stride % size as isize == 0).then_some((len, stride / size as isize))
        };
        Some(Grid::new(self.axes.iter().rev().map(divide).collect::<Option<Vec<_>>>()?))
    }

    /// The grid of groups of `size` adjacent elements, if it consists of aligned ones.
    pub(super) fn grouped(&self, size: usize) -> Option<Grid> {
        let mut groups = self.clone();
        groups.axes[0] = (self.run() / size, size as isize);
        (self.stride() == 1 && self.run().is_multiple_of(size)).then(|| groups.divided(size))?
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.len
    }

    /// The length of the innermost axis.
    #[inline]
    pub(super) fn run(&self) -> usize {
        self.axes[0].0
    }

    /// The stride of the innermost axis.
    #[inline]
    pub(super) fn stride(&self) -> isize {
        self.axes[0].1
    }

    /// A length such that `range` is whole runs of so many adjacent offsets.
    #[inline]
    pub(super) fn adjacent(&self, range: &Range<usize>) -> usize {
        let ends = [self.run(), range.start, range.end];
        let divides = |size: &usize| ends.iter().all(|end| end % size == 0);
        match (self.stride(), self.is_line()) {
            (1, true) => range.len(),
            (1, false) => [4, 3].into_iter().find(divides).unwrap_or(1),
            _ => 1,
        }
    }

    /// Whether all offsets are one [`stride`](Self::stride) apart.
    #[inline]
    pub(super) fn is_line(&self) -> bool {
        self.axes.len() == 1
    }

    #[inline]
    pub(super) fn offset(&self, mut index: usize) -> isize {
        let mut offset = 0;
        for &(len, stride) in &self.axes {
            if index < len || index == 0 {
                return offset + index as isize * stride;
            }
            offset += (index % len) as isize * stride;
            index /= len;
        }
        offset
    }

    /// Cuts `range` into runs along the innermost axis, and gives each with its first offset.
    #[inline(always)]
    pub(super) fn runs(&self, range: Range<usize>) -> Runs<'_> {
        Runs { grid: self, range }
    }

    /// The offsets of `range`, written to `buffer`.
    pub(super) fn offsets<'a>(&self, range: Range<usize>, buffer: &'a mut Offsets) -> &'a [isize] {
        if buffer.len() < range.len() {
            buffer.resize(range.len(), 0);
        }
        let (offsets, start) = (&mut buffer[..range.len()], range.start);
        for (run, mut offset) in self.runs(range) {
            for to in &mut offsets[run.start - start..run.end - start] {
                (*to, offset) = (offset, offset.wrapping_add(self.stride()));
            }
        }
        offsets
    }
}

pub(super) struct Runs<'a> {
    grid: &'a Grid,
    range: Range<usize>,
}

impl Iterator for Runs<'_> {
    type Item = (Range<usize>, isize);

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        let Range { start, end } = self.range;
        if start >= end {
            return None;
        }
        let run = self.grid.run();
        self.range.start = if end <= run { end } else { end.min(start - start % run + run) };
        Some((start..self.range.start, self.grid.offset(start)))
    }
}

/// Room for the offsets of one block.
pub(super) type Offsets = SmallVec<[isize; 256]>;

/// A grid that keeps its offsets, if they are few enough.
pub(super) struct Table {
    grid: Grid,
    kept: Box<[isize]>,
}

impl Table {
    pub(super) fn new(grid: &Grid) -> Table {
        const MOST_KEPT: usize = 4096;
        const KEPT_OF_LINE: usize = 512;
        let kept = match grid.len() {
            len @ ..=MOST_KEPT => 0..len,
            _ if grid.is_line() => 0..KEPT_OF_LINE,
            _ => 0..0,
        };
        Table { kept: grid.offsets(kept, &mut Offsets::new()).into(), grid: grid.clone() }
    }

    #[inline]
    pub(super) fn get<'a>(&'a self, range: Range<usize>, buffer: &'a mut Offsets) -> &'a [isize] {
        self.kept.get(range.clone()).unwrap_or_else(|| self.grid.offsets(range, buffer))
    }

    /// The offsets of `range` as an origin and the rest, which a line need not compute.
    #[inline]
    pub(super) fn relative<'a>(
        &'a self,
        range: Range<usize>,
        buffer: &'a mut Offsets,
    ) -> (isize, &'a [isize]) {
        match self.kept.get(..range.len()).filter(|_| self.grid.is_line()) {
            Some(kept) => (range.start as isize * self.grid.stride(), kept),
            None => (0, self.get(range, buffer)),
        }
    }
}

/// Cuts `range` into the fewest runs of nearly equal length that are no longer than `most`. An
/// empty range gives one empty run.
#[inline]
pub(super) fn blocks(range: Range<usize>, most: usize) -> impl Iterator<Item = Range<usize>> {
    let (count, size) = match range.len() {
        len if len <= most => (1, len),
        len => (len.div_ceil(most), len.div_ceil(len.div_ceil(most))),
    };
    (0..count).map(move |at| range.start + at * size..range.end.min(range.start + (at + 1) * size))
}
