//! Which input elements each window of a pool covers, with the padding left out.

use std::ops::Range;

use smallvec::{SmallVec, smallvec};
use tenrec_core::prim::{Pool, Window};
use tenrec_core::{Result, try_with_capacity};

/// The taps of one output position that fall on the input. `first` is an offset in elements.
#[derive(Clone, Copy)]
struct Span {
    first: usize,
    taps: usize,
    /// How many positions from this one on have the same taps, a stride apart.
    run: usize,
}

struct Axis {
    /// One per output position.
    spans: Vec<Span>,
    /// Elements from tap to tap.
    step: usize,
    /// Elements from window to window, away from the borders.
    stride: usize,
}

pub(super) struct Windows {
    /// The innermost first.
    axes: Vec<Axis>,
    pub batch: usize,
    pub channels: usize,
    /// The elements of one input image.
    pub image_len: usize,
    /// The windows of one image.
    pub per_image: usize,
    pub most_taps: usize,
}

fn span(window: &Window, output: usize, stride: usize) -> Span {
    let start = output * window.stride;
    let skipped = window.pad.saturating_sub(start).div_ceil(window.dilation);
    let end = (window.input + window.pad).saturating_sub(start).div_ceil(window.dilation);
    match end.min(window.size).saturating_sub(skipped) {
        0 => Span { first: 0, taps: 0, run: 1 },
        taps => {
            Span { first: (start + skipped * window.dilation - window.pad) * stride, taps, run: 1 }
        }
    }
}

impl Windows {
    pub fn new(pool: &Pool) -> Result<Windows> {
        let (mut axes, mut image_len, mut per_image, mut most_taps) = (vec![], pool.channels, 1, 1);
        for window in pool.windows.iter().rev() {
            let mut spans = try_with_capacity(window.output)?;
            spans.extend((0..window.output).map(|output| span(window, output, image_len)));
            let [step, stride] =
                [window.dilation, window.stride].map(|n| n.wrapping_mul(image_len));
            for at in (1..spans.len()).rev() {
                let (before, span): (Span, Span) = (spans[at - 1], spans[at]);
                if (span.taps, span.first) == (before.taps, before.first.wrapping_add(stride)) {
                    spans[at - 1].run += span.run;
                }
            }
            axes.push(Axis { spans, step, stride });
            image_len *= window.input;
            per_image *= window.output;
            most_taps *= window.size.min(window.input);
        }
        let Pool { batch, channels, .. } = *pool;
        Ok(Windows { axes, batch, channels, image_len, per_image, most_taps })
    }

    /// Calls `visit` with the number of each window in `range`, where in the input its first tap
    /// lies, and the offset of each tap from there.
    #[inline(always)]
    pub fn each(
        &self,
        range: Range<usize>,
        mut visit: impl FnMut(usize, usize, &[usize]),
    ) -> Result<()> {
        self.each_run(
            range,
            #[inline(always)]
            |window, Run { origin, stride, count, offsets }| {
                for index in 0..count {
                    visit(window + index, origin + index * stride, offsets);
                }
            },
        )
    }

    /// Calls `visit` with each run of the windows in `range`, and the number of its first.
    #[inline(always)]
    pub fn each_run(
        &self,
        range: Range<usize>,
        mut visit: impl FnMut(usize, Run<'_>),
    ) -> Result<()> {
        let (mut cursor, mut window) = (self.cursor(range.start)?, range.start);
        while window < range.end {
            let run = cursor.next(range.end - window);
            window += run.count;
            visit(window - run.count, run);
        }
        Ok(())
    }

    fn cursor(&self, mut first: usize) -> Result<Cursor<'_>> {
        let mut positions = SmallVec::new();
        for axis in &self.axes {
            positions.push(first % axis.spans.len().max(1));
            first /= axis.spans.len().max(1);
        }
        let (taps, offsets) = (smallvec![0; self.axes.len()], try_with_capacity(self.most_taps)?);
        Ok(Cursor { windows: self, image: first, positions, taps, offsets })
    }
}

/// Windows on one line that have the same taps, `stride` elements apart.
pub(super) struct Run<'a> {
    pub origin: usize,
    pub stride: usize,
    pub count: usize,
    pub offsets: &'a [usize],
}

struct Cursor<'a> {
    windows: &'a Windows,
    image: usize,
    positions: SmallVec<[usize; 4]>,
    /// The taps per axis for which `offsets` was laid out. They change only at the borders.
    taps: SmallVec<[usize; 4]>,
    offsets: Vec<usize>,
}

impl Cursor<'_> {
    /// The next windows, at most `most`, that lie on one line and have the same taps.
    fn next(&mut self, most: usize) -> Run<'_> {
        let origin = self.lay_out();
        let Axis { spans, stride, .. } = &self.windows.axes[0];
        let count = spans[self.positions[0]].run.min(most);
        self.positions[0] += count;
        if self.positions[0] == spans.len() {
            self.next_line();
        }
        Run { origin, stride: *stride, count, offsets: &self.offsets }
    }

    /// Lists the current window's taps, and says where the first one lies.
    fn lay_out(&mut self) -> usize {
        let axes = || self.windows.axes.iter().zip(&self.positions);
        let spans = || axes().map(|(axis, &position)| axis.spans[position]);
        if !spans().map(|span| span.taps).eq(self.taps.iter().copied()) {
            self.taps = spans().map(|span| span.taps).collect();
            self.offsets.clear();
            self.offsets.extend((!self.taps.contains(&0)).then_some(0));
            for (axis, &taps) in self.windows.axes.iter().zip(&self.taps) {
                let inner = self.offsets.len();
                for earlier in 0..inner * taps.saturating_sub(1) {
                    self.offsets.push(self.offsets[earlier] + axis.step);
                }
            }
        }
        self.image * self.windows.image_len + spans().map(|span| span.first).sum::<usize>()
    }

    fn next_line(&mut self) {
        self.positions[0] = 0;
        for (axis, position) in self.windows.axes.iter().zip(&mut self.positions).skip(1) {
            *position += 1;
            if *position < axis.spans.len() {
                return;
            }
            *position = 0;
        }
        self.image += 1;
    }
}
