//! Image layouts and sliding windows: the geometry that convolutions, pools and patches share.

use crate::prelude::*;

/// The dimensions of a batch of images, whatever their layout.
#[derive(Clone)]
pub(super) struct Image {
    pub batch: Dim,
    pub spatial: Vec<Dim>,
    pub channels: Dim,
}

/// An op's `data_format`, for images with a given number of spatial axes.
#[derive(Clone, Copy)]
pub(super) struct Layout {
    pub axes: usize,
    pub channels_first: bool,
}

pub(super) fn has_channels_first(attrs: &Attrs) -> Result<bool> {
    if !attrs.contains("data_format") {
        return Ok(false);
    }
    let format = attrs.str("data_format")?;
    ensure!(format != "NCHW_VECT_C", Unimplemented, "data_format must be NHWC or NCHW");
    Ok(matches!(format, "NCHW" | "NCDHW" | "CHANNELS_FIRST"))
}

impl Layout {
    pub fn of(attrs: &Attrs, axes: usize) -> Result<Layout> {
        Ok(Layout { axes, channels_first: has_channels_first(attrs)? })
    }

    pub fn rank(self) -> usize {
        self.axes + 2
    }

    /// The batch, spatial and channel entries of a list with one entry per axis.
    pub fn split<T: Copy>(self, entries: &[T]) -> (T, &[T], T) {
        match self.channels_first {
            true => (entries[0], &entries[2..], entries[1]),
            false => (entries[0], &entries[1..=self.axes], entries[self.axes + 1]),
        }
    }

    /// Like [`split`](Self::split), for a list of strides or window sizes called `name`.
    pub fn steps(self, name: &str, list: &[i64]) -> Result<(usize, Vec<usize>, usize)> {
        let rank = self.rank();
        ensure!(list.len() == rank, "'{name}' must have {rank} entries, but is {list:?}");
        let valid = list.iter().all(|step| (1..=i32::MAX.into()).contains(step));
        ensure!(valid, "'{name}' must hold positive 32-bit integers, but is {list:?}");
        let (batch, spatial, channels) = self.split(list);
        Ok((batch as usize, spatial.iter().map(|&step| step as usize).collect(), channels as usize))
    }

    /// The spatial entries of an attr whose batch and channel entries must be 1.
    pub fn spatial_steps(self, attrs: &Attrs, name: &str) -> Result<Vec<usize>> {
        let list = attrs.ints(name)?;
        let (batch, spatial, channels) = self.steps(name, &list)?;
        ensure!(
            batch == 1 && channels == 1,
            Unimplemented,
            "'{name}' must be 1 for the batch and the channels, but is {list:?}"
        );
        Ok(spatial)
    }

    /// Reads the shape of the images called `name`.
    pub fn image(self, name: &str, shape: &PartialShape) -> Result<Image> {
        let (batch, spatial, channels) = (None, vec![None; self.axes], None);
        let Some(dims) = shape.dims() else { return Ok(Image { batch, spatial, channels }) };
        let rank = self.rank();
        ensure!(dims.len() == rank, "'{name}' must have rank {rank}, but has shape {shape}");
        let (batch, spatial, channels) = self.split(dims);
        Ok(Image { batch, spatial: spatial.to_vec(), channels })
    }

    pub fn shape(self, image: &Image) -> PartialShape {
        let mut dims = [&[image.batch], &image.spatial[..]].concat();
        dims.insert(if self.channels_first { 1 } else { dims.len() }, image.channels);
        dims.into_iter().collect()
    }

    /// Images in this layout as primitives take them, with the channels last.
    pub fn pack(self, cx: &mut Lower<'_>, x: Val) -> Result<Val> {
        if self.channels_first { cx.move_axis(x, 1, self.axes + 1) } else { Ok(x) }
    }

    /// The inverse of [`pack`](Self::pack).
    pub fn unpack(self, cx: &mut Lower<'_>, x: Val) -> Result<Val> {
        if self.channels_first { cx.move_axis(x, self.axes + 1, 1) } else { Ok(x) }
    }
}

pub(super) enum Padding {
    Same,
    /// Before and after each spatial axis. `VALID` is all zeros.
    Explicit(Vec<[usize; 2]>),
}

impl Padding {
    pub fn of(attrs: &Attrs, layout: Layout) -> Result<Padding> {
        let name = "explicit_paddings";
        let list = if attrs.contains(name) { attrs.sizes(name)? } else { Vec::new() };
        let mode = attrs.str("padding")?;
        if mode != "EXPLICIT" {
            ensure!(list.is_empty(), "'{name}' must be empty when the padding is {mode}");
            let none = || Padding::Explicit(vec![[0, 0]; layout.axes]);
            return Ok(if mode == "SAME" { Padding::Same } else { none() });
        }
        let wanted = 2 * layout.rank();
        ensure!(list.len() == wanted, "'{name}' must have {wanted} entries, but is {list:?}");
        let (batch, spatial, channels) = layout.split(list.as_chunks().0);
        ensure!(
            batch == [0, 0] && channels == [0, 0],
            "'{name}' must be 0 for the batch and the channels, but is {list:?}"
        );
        Ok(Padding::Explicit(spatial.to_vec()))
    }
}

/// How a window moves over images. The lists have an entry per spatial axis.
pub(super) struct Sliding {
    pub layout: Layout,
    pub strides: Vec<usize>,
    pub dilations: Vec<usize>,
    pub padding: Padding,
}

impl Sliding {
    /// From the attrs `strides`, `padding` and, if the op has them, `dilations` or `rates`.
    pub fn of(attrs: &Attrs, axes: usize) -> Result<Sliding> {
        let layout = Layout::of(attrs, axes)?;
        let is_given = |name: &&str| attrs.ints(name).is_ok_and(|list| !list.is_empty());
        let dilations = match ["dilations", "rates"].into_iter().find(is_given) {
            Some(name) => layout.spatial_steps(attrs, name)?,
            None => vec![1; axes],
        };
        let strides = layout.spatial_steps(attrs, "strides")?;
        Ok(Sliding { layout, strides, dilations, padding: Padding::of(attrs, layout)? })
    }

    fn window(&self, axis: usize, input: usize, size: usize) -> Result<Window> {
        ensure!(size > 0, "the window must have a size of at least 1 on every axis");
        let (stride, dilation) = (self.strides[axis], self.dilations[axis]);
        let (length, step) = (input as i128, stride as i128);
        let extent = (size as i128 - 1) * dilation as i128 + 1;
        let (output, before, after) = match &self.padding {
            Padding::Same => {
                let output = (length + step - 1) / step;
                let total = ((output - 1) * step + extent - length).max(0);
                (output, total / 2, total - total / 2)
            }
            Padding::Explicit(amounts) => {
                let [before, after] = amounts[axis].map(|amount| amount as i128);
                ((length + before + after - extent + step) / step, before, after)
            }
        };
        ensure!(output >= 0, "a window that spans {extent} does not fit an axis of size {input}");
        let fits = isize::try_from(length + before + after + extent + step).is_ok();
        ensure!(fits, "an axis of size {input} is too long with its padding and window");
        Ok(Window { input, output: output as usize, size, stride, dilation, pad: before as usize })
    }

    pub fn windows(&self, inputs: &[usize], sizes: &[usize]) -> Result<Vec<Window>> {
        (0..self.layout.axes).map(|axis| self.window(axis, inputs[axis], sizes[axis])).collect()
    }

    /// The shape that a window of `sizes` makes of `image`, with as many `channels` as given.
    pub fn output(&self, image: &Image, sizes: &[Dim], channels: Dim) -> Result<PartialShape> {
        let output = |axis: usize| match (image.spatial[axis], sizes[axis], &self.padding) {
            (Some(input), Some(size), _) => Ok(Some(self.window(axis, input, size)?.output)),
            (Some(input), None, Padding::Same) => Ok(Some(input.div_ceil(self.strides[axis]))),
            _ => Ok(None),
        };
        let spatial = (0..self.layout.axes).map(output).collect::<Result<_>>()?;
        Ok(self.layout.shape(&Image { batch: image.batch, spatial, channels }))
    }
}

/// Checks that an input, such as the gradient of an op's output, is shaped like that `output`.
pub(super) fn check_like_output(cx: &Infer<'_>, input: usize, output: &PartialShape) -> Result<()> {
    let (name, shape) = (cx.call.input_name(input), cx.shape(input));
    let agrees = shape.merge(output).is_ok();
    ensure!(agrees, "'{name}' must have shape {output}, but has shape {shape}");
    Ok(())
}
