//! One page: a grid of chunks, which are strips or tiles.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek};

use tenrec::Result;
use tenrec_core::{bail, ensure, err, try_filled};

use super::codec::{Compression, Predictor};
use super::directory::{Directory, tag, truncated};
use super::jpeg::Jpeg;
use crate::image::Window;
use crate::image::sample::{Kind, Sample};

#[derive(Clone)]
pub(super) struct Page {
    height: usize,
    width: usize,
    samples: usize,
    /// The samples of a pixel that lie together: all of them, or one in a planar page.
    interleaved: usize,
    sample: Sample,
    is_big_endian: bool,
    compression: Compression,
    predictor: Predictor,
    /// What the chunks share, if they are JPEG streams.
    jpeg: Option<Jpeg>,
    chunk_height: usize,
    chunk_width: usize,
    /// Each chunk's offset and length, by plane, row and column. A scanner leaves out empty tiles.
    chunks: Vec<Option<(u64, u64)>>,
}

/// A sample of a page, and the channel of a window that it fills.
#[derive(Clone, Copy)]
pub(super) struct ChannelMapping {
    pub sample: usize,
    pub channel: usize,
}

fn sample(directory: &Directory) -> Result<Sample> {
    // Zeiss lists three depths even for fewer samples.
    let listed = |tag| directory.numbers(tag).chunks(directory.shape()[2].max(1)).next();
    let shared = |tag| match listed(tag).unwrap_or_default() {
        [] => Ok(1),
        [first, rest @ ..] if rest.iter().all(|other| other == first) => Ok(*first),
        _ => Err(err!(Unimplemented, "channels of different types are not supported")),
    };
    let kind = match shared(tag::SAMPLE_FORMAT)? {
        1 | 4 => Kind::Unsigned,
        2 => Kind::Signed,
        3 => Kind::Float,
        other => bail!(Unimplemented, "sample format {other} is not supported"),
    };
    let sample = Sample { kind, bits: shared(tag::BITS)? as usize };
    ensure!(sample.is_supported(), Unimplemented, "{}-bit samples are not supported", sample.bits);
    Ok(sample)
}

impl Page {
    /// Zeiss gives the length of a compressed strip as that of its pixels, so `has_lengths` is false.
    pub fn new(directory: &Directory, has_lengths: bool) -> Result<Page> {
        let file_len = directory.reader.len;
        let size = |tag, what: &str, default| {
            let size = directory.number(tag).or(default).filter(|size| (1..1 << 32).contains(size));
            let size = size.ok_or_else(|| err!(DataLoss, "the file is damaged: it has no {what}"));
            size.map(|size| size as usize)
        };
        let compression = Compression::of(directory.number(tag::COMPRESSION).unwrap_or(1))?;
        let is_jpeg = compression == Compression::Jpeg;
        let is_ycbcr = directory.number(tag::PHOTOMETRIC) == Some(6);
        ensure!(is_jpeg || !is_ycbcr, Unimplemented, "YCbCr colour is supported only in JPEG");
        let is_reversed = directory.number(tag::FILL_ORDER) == Some(2);
        ensure!(!is_reversed, Unimplemented, "reversed bit order is not supported");
        let is_flat = size(tag::DEPTH, "depth", Some(1))? == 1;
        ensure!(is_flat, Unimplemented, "pages with a depth of their own are not supported");
        let (height, width) =
            (size(tag::HEIGHT, "height", None)?, size(tag::WIDTH, "width", None)?);
        let samples = size(tag::SAMPLES, "channels", Some(1))?;
        ensure!(samples < 1 << 16, DataLoss, "the file is damaged: it has {samples} channels");
        let is_tiled = directory.number(tag::TILE_WIDTH).is_some();
        let (chunk_height, chunk_width) = if is_tiled {
            (size(tag::TILE_HEIGHT, "tiles", None)?, size(tag::TILE_WIDTH, "tiles", None)?)
        } else {
            (size(tag::ROWS_PER_STRIP, "strips", Some(height as u64))?.min(height), width)
        };
        // Early programs listed their tiles as strips.
        let [offsets, lengths] = match directory.number(tag::TILE_OFFSETS) {
            Some(_) => [tag::TILE_OFFSETS, tag::TILE_BYTES],
            None => [tag::STRIP_OFFSETS, tag::STRIP_BYTES],
        }
        .map(|tag| directory.numbers(tag).iter().copied());
        let chunk = |(offset, len)| match (offset, len) {
            (0, 0) if is_tiled => None,
            _ if has_lengths || compression == Compression::None => Some((offset, len)),
            _ => Some((offset, file_len.saturating_sub(offset))),
        };
        let sample = sample(directory)?;
        let page = Page {
            height,
            width,
            samples,
            interleaved: if directory.is_planar() { 1 } else { samples },
            sample,
            is_big_endian: directory.reader.is_big_endian,
            compression,
            predictor: Predictor::of(directory.number(tag::PREDICTOR), compression, sample)?,
            jpeg: is_jpeg.then(|| Jpeg::new(directory, sample)).transpose()?,
            chunk_height,
            chunk_width,
            chunks: offsets.zip(lengths).map(chunk).collect(),
        };
        page.check(file_len).map(|()| page)
    }

    /// Finds a truncated file before any work is done, and sizes that the file cannot hold.
    fn check(&self, file_len: u64) -> Result<()> {
        let [down, across] = self.grid();
        let wanted = (down * across).saturating_mul(self.samples / self.interleaved);
        let found = self.chunks.len();
        ensure!(
            found == wanted,
            DataLoss,
            "a page needs {wanted} strips or tiles, but has {found}"
        );
        let ratio = self.compression.best_ratio();
        for (index, chunk) in self.chunks.iter().enumerate() {
            let Some((offset, len)) = *chunk else { continue };
            if offset.saturating_add(len) > file_len {
                return Err(truncated());
            }
            let rows =
                self.chunk_height.min(self.height - index / across % down * self.chunk_height);
            let fits = (rows as u64).saturating_mul(self.row_bytes()) <= len.saturating_mul(ratio);
            ensure!(fits, DataLoss, "the file is damaged: a strip or tile is too short");
        }
        Ok(())
    }

    /// The page that lies `index` pages behind this one, in a file with nothing between them.
    pub fn following(&self, index: usize, file_len: u64) -> Result<Page> {
        let is_plain = self.compression == Compression::None && !self.chunks.contains(&None);
        ensure!(is_plain, DataLoss, "the file lacks its later pages");
        let planes = self.samples / self.interleaved;
        let rows = ((self.height * planes) as u64).saturating_mul(index as u64);
        let shift = self.row_bytes().saturating_mul(rows);
        let shifted = |(offset, len): (u64, u64)| (offset.saturating_add(shift), len);
        let chunks = self.chunks.iter().map(|chunk| chunk.map(shifted)).collect();
        let page = Page { chunks, jpeg: None, ..*self };
        page.check(file_len).map(|()| page)
    }

    fn grid(&self) -> [usize; 2] {
        [self.height.div_ceil(self.chunk_height), self.width.div_ceil(self.chunk_width)]
    }

    fn row_bytes(&self) -> u64 {
        (self.chunk_width as u64 * (self.interleaved * self.sample.bits) as u64).div_ceil(8)
    }

    pub fn read(
        &self,
        file: &mut BufReader<File>,
        picks: &[ChannelMapping],
        window: &mut Window<'_>,
    ) -> Result<()> {
        let ([down, across], rows, columns) = (self.grid(), &window.rows, &window.columns);
        let chunk_rows = rows.start / self.chunk_height..rows.end.div_ceil(self.chunk_height);
        let chunk_columns =
            columns.start / self.chunk_width..columns.end.div_ceil(self.chunk_width);
        let mut row = try_filled(0, self.row_bytes() as usize)?;
        let plane_of = |pick: &ChannelMapping| pick.sample / self.interleaved;
        for picks in picks.chunk_by(|a, b| plane_of(a) == plane_of(b)) {
            let plane = plane_of(&picks[0]);
            for (y, x) in
                chunk_rows.clone().flat_map(|y| chunk_columns.clone().map(move |x| (y, x)))
            {
                let chunk = self.chunks[(plane * down + y) * across + x];
                let corner = [y * self.chunk_height, x * self.chunk_width];
                self.read_chunk(file, chunk, corner, picks, &mut row, window).map_err(|error| {
                    err!(DataLoss, "the pixels near row {} are damaged ({error})", corner[0])
                })?;
            }
        }
        Ok(())
    }

    fn read_chunk(
        &self,
        file: &mut BufReader<File>,
        chunk: Option<(u64, u64)>,
        [top, left]: [usize; 2],
        picks: &[ChannelMapping],
        row: &mut [u8],
        window: &mut Window<'_>,
    ) -> io::Result<()> {
        let bottom = self.height.min(top + self.chunk_height);
        let rows = window.rows.start.max(top)..window.rows.end.min(bottom);
        let columns =
            window.columns.start.max(left)..window.columns.end.min(left + self.chunk_width);
        let (before, to) = ((rows.start - top) as u64 * self.row_bytes(), window.columns.start);
        let Some((offset, len)) = chunk else {
            for (y, pick) in rows.flat_map(|y| picks.iter().map(move |pick| (y, pick))) {
                window.row(pick.channel, y)[columns.start - to..columns.end - to].fill(0.0);
            }
            return Ok(());
        };
        let sought = if self.compression == Compression::None { before } else { 0 };
        // A relative seek keeps what is buffered, which is usually the next strip.
        let distance = (offset + sought) as i64 - file.stream_position()? as i64;
        file.seek_relative(distance)?;
        let stored = file.take(len - sought);
        let mut bytes = match &self.jpeg {
            Some(jpeg) => {
                let shape = [self.chunk_height, self.chunk_width, self.interleaved];
                Box::new(io::Cursor::new(jpeg.decode(stored, shape)?))
            }
            None => self.compression.decoder(stored)?,
        };
        io::copy(&mut bytes.by_ref().take(before - sought), &mut io::sink())?;
        for y in rows.clone() {
            bytes.read_exact(row)?;
            self.predictor.undo(row, self.sample, self.interleaved, self.is_big_endian);
            for &ChannelMapping { sample, channel } in picks {
                let first = (columns.start - left) * self.interleaved + sample % self.interleaved;
                let pixels = &mut window.row(channel, y)[columns.start - to..columns.end - to];
                self.sample.convert(row, first, self.interleaved, pixels);
            }
        }
        if rows.end == bottom && self.compression == Compression::Deflate {
            // The checksum comes last.
            io::copy(&mut bytes, &mut io::sink())?;
        }
        Ok(())
    }
}
