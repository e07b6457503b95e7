//! Image files, of which any region can be read without the rest.

mod axes;
mod calibration;
mod layout;
mod png;
mod sample;
mod tiff;
mod zarr;

use std::fmt;
use std::io::Read;
use std::ops::Range;
use std::path::{Path, PathBuf};

pub use axes::Axes;
pub use calibration::Calibration;
pub(crate) use calibration::size_words;
use layout::{Description, Layout, Series, decide};
pub use layout::{Origin, ReadOptions};
use tenrec::Result;
use tenrec_core::{Value, bail};
pub use tiff::TiffWriter;
pub(crate) use zarr::ZarrWriter;

use crate::Region;
use crate::files::{self, about};
use crate::workers::in_parallel;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Extent {
    pub frames: usize,
    pub slices: usize,
    pub channels: usize,
    pub height: usize,
    pub width: usize,
}

impl Extent {
    /// The size of one frame.
    pub fn frame(&self) -> [usize; 3] {
        [self.slices, self.height, self.width]
    }

    /// All frames, one after another.
    pub fn region(&self) -> Region {
        Region::whole([self.frames * self.slices, self.height, self.width])
    }
}

/// A TIFF or PNG file, a Zarr folder, or an array in memory.
pub struct Image {
    pub path: PathBuf,
    pub extent: Extent,
    pub calibration: Calibration,
    layout: Layout,
    storage: Storage,
}

enum Storage {
    Png,
    Tiff(tiff::Stack),
    Zarr(zarr::Array),
    Memory(Value),
}

enum Format {
    Png,
    Tiff,
    Zarr,
}

impl Format {
    fn of(path: &Path) -> Result<Option<Format>> {
        if path.is_dir() {
            return Ok(Some(Format::Zarr));
        }
        let mut start = Vec::new();
        files::open(path)?.take(8).read_to_end(&mut start)?;
        let png = start.starts_with(png::SIGNATURE).then_some(Format::Png);
        Ok(png.or(tiff::is_tiff(&start).then_some(Format::Tiff)))
    }
}

/// A rectangle of one slice, to be read into `[channel, y, x]`.
struct Window<'a> {
    rows: Range<usize>,
    columns: Range<usize>,
    pixels: &'a mut [f32],
}

impl Window<'_> {
    fn row(&mut self, channel: usize, y: usize) -> &mut [f32] {
        let row = channel * self.rows.len() + y - self.rows.start;
        &mut self.pixels[row * self.columns.len()..][..self.columns.len()]
    }

    /// Fills it from a plane of `array` for each channel.
    fn copy(&mut self, array: &[f32], Extent { height, width, .. }: Extent, planes: &[usize]) {
        for (channel, plane) in planes.iter().enumerate() {
            for y in self.rows.clone() {
                let row = &array[(plane * height + y) * width..][self.columns.clone()];
                self.row(channel, y).copy_from_slice(row);
            }
        }
    }
}

impl Image {
    /// Whether it is in a format that can be opened.
    pub(crate) fn is_known(path: &Path) -> Result<bool> {
        Ok(Format::of(path).map_err(about(path))?.is_some())
    }

    pub fn open(path: &Path) -> Result<Image> {
        Image::open_with(path, &ReadOptions::default())
    }

    pub fn open_with(path: &Path, options: &ReadOptions) -> Result<Image> {
        Image::load(path, options, None).map_err(about(path))
    }

    /// An image of float32 `[t, z, channel, y, x]`. Errors call it `name`.
    pub fn in_memory(name: &str, pixels: Value, calibration: Calibration) -> Result<Image> {
        pixels.as_slice::<f32>()?;
        let axes = "TZCYX".chars().zip(pixels.shape().iter().copied()).collect();
        let series = Ok(vec![Series { calibration, ..Series::new(axes, ()) }]);
        let description = Description { by: "its shape", series };
        let (layout, ()) = decide(vec![description], &ReadOptions::default(), None)?;
        let (extent, calibration) = (layout.extent, layout.calibration.clone());
        Ok(Image {
            path: name.into(),
            extent,
            calibration,
            layout,
            storage: Storage::Memory(pixels),
        })
    }

    /// Opens the labels of this image. If they have several series, that of the image is taken.
    pub(crate) fn open_labels(&self, path: &Path) -> Result<Image> {
        let Origin { series, series_count, .. } = *self.origin();
        let options = ReadOptions { series: (series_count > 1).then_some(series), axes: None };
        Image::load(path, &options, Some(self.extent)).map_err(about(path))
    }

    fn load(path: &Path, options: &ReadOptions, labelled: Option<Extent>) -> Result<Image> {
        let (layout, storage) = match Format::of(path)? {
            Some(Format::Png) => (
                decide(vec![png::describe(files::open(path)?)?], options, labelled)?.0,
                Storage::Png,
            ),
            Some(Format::Tiff) => {
                let tiff = tiff::Tiff::open(path)?;
                let (layout, pages) = decide(tiff.descriptions(), options, labelled)?;
                let stack = tiff::Stack::new(&tiff, pages, &layout)?;
                (layout, Storage::Tiff(stack))
            }
            Some(Format::Zarr) => {
                let description = zarr::describe(path, options.axes.as_ref())?;
                let (layout, array) = decide(vec![description], options, labelled)?;
                (layout, Storage::Zarr(array))
            }
            None => bail!("it is neither a TIFF nor a PNG file, nor a Zarr folder"),
        };
        let (extent, calibration) = (layout.extent, layout.calibration.clone());
        Ok(Image { path: path.into(), extent, calibration, layout, storage })
    }

    pub fn origin(&self) -> &Origin {
        &self.layout.origin
    }

    /// Its own path, and those of other files that hold its pixels.
    pub fn files(&self) -> Vec<PathBuf> {
        match &self.storage {
            Storage::Tiff(stack) => [&self.path].into_iter().chain(&stack.files).cloned().collect(),
            _ => vec![self.path.clone()],
        }
    }

    /// How many slices are stored together, and so are best read together.
    pub(crate) fn chunk_depth(&self) -> usize {
        match &self.storage {
            Storage::Zarr(array) => array.chunk_depth(self.layout.slice_stride),
            _ => 1,
        }
    }

    /// Fills `pixels` with `[z, channel, y, x]` of a region inside the image.
    pub fn read(&self, region: Region, pixels: &mut [f32], threads: usize) -> Result<()> {
        let len = self.extent.channels * region.size[1] * region.size[2];
        if let Storage::Zarr(array) = &self.storage {
            let planes = region.range(0).flat_map(|z| self.layout.planes(z));
            array.read(planes, region, pixels, threads).map_err(about(&self.path))?;
        }
        let finish = |(z, pixels): (usize, &mut [f32])| {
            let mut window = Window { rows: region.range(1), columns: region.range(2), pixels };
            let planes = Vec::from_iter(self.layout.planes(z));
            match &self.storage {
                Storage::Png => png::read(files::open(&self.path)?, &planes, &mut window)?,
                Storage::Tiff(stack) => stack.read(&planes, &mut window)?,
                Storage::Zarr(_) => {}
                Storage::Memory(array) => window.copy(array.as_slice()?, self.extent, &planes),
            }
            // A blur would spread one such pixel over all its neighbours' labels.
            let is_finite = window.pixels.iter().fold(true, |all, value| all & value.is_finite());
            if !is_finite && let Some(at) = window.pixels.iter().position(|v| !v.is_finite()) {
                let x = region.start[2] + at % region.size[2];
                let y = region.start[1] + at / region.size[2] % region.size[1];
                bail!("the pixel at x {x}, y {y}, z {z} is {}", window.pixels[at]);
            }
            Ok(())
        };
        let slices = region.range(0).zip(pixels.chunks_exact_mut(len));
        in_parallel(threads, slices, finish).map(drop).map_err(about(&self.path))
    }
}

/// How it was read.
impl fmt::Display for Image {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Extent { frames, slices, channels, height, width } = self.extent;
        let axes = [('T', frames), ('Z', slices), ('C', channels), ('Y', height), ('X', width)];
        let Origin { described_by, series, series_count, .. } = self.origin();
        write!(f, "{} as {} (by {described_by}", self.path.display(), axes::words(&axes))?;
        if *series_count > 1 {
            write!(f, ", series {series}")?;
        }
        match (&self.calibration.sizes()[..], &self.calibration.unit) {
            ([], _) => write!(f, "), pixel size unknown"),
            (sizes, None) => write!(f, "), pixel size {} without a unit", size_words(sizes)),
            (sizes, Some(unit)) => write!(f, "), pixel size {} {unit}", size_words(sizes)),
        }
    }
}
