//! Reading PNG files. Alpha and a palette are ignored.

use std::fs::File;
use std::io::BufReader;

use png::{ColorType, Decoder, DecodingError, Reader};
use tenrec::{Error, Result};
use tenrec_core::{err, try_filled};

use super::Window;
use super::layout::{Description, Series};
use super::sample::{Kind, Sample};

pub(super) const SIGNATURE: &[u8] = b"\x89PNG";

fn damaged(error: DecodingError) -> Error {
    err!(DataLoss, "the PNG file is truncated or damaged ({error})")
}

fn reader(file: File) -> Result<Reader<BufReader<File>>> {
    Decoder::new(BufReader::new(file)).read_info().map_err(damaged)
}

pub(super) fn describe(file: File) -> Result<Description<()>> {
    let reader = reader(file)?;
    let (width, height) = reader.info().size();
    let is_colour = matches!(reader.info().color_type, ColorType::Rgb | ColorType::Rgba);
    let axes =
        [('Y', height as usize), ('X', width as usize), ('S', if is_colour { 3 } else { 1 })];
    Ok(Description { by: "PNG", series: Ok(vec![Series::new(axes.into(), ())]) })
}

/// The format has no way into its middle, so each window is decoded from the top.
pub(super) fn read(file: File, samples: &[usize], window: &mut Window<'_>) -> Result<()> {
    let mut reader = reader(file)?;
    let (color, height) = (reader.info().color_type, reader.info().height as usize);
    let sample = Sample { kind: Kind::Unsigned, bits: reader.info().bit_depth as usize };
    let (row_bytes, rows) = (reader.info().raw_row_length() - 1, window.rows.clone());
    let mut keep = |y: usize, row: &mut [u8]| {
        sample.swap_bytes(row);
        for (channel, at) in samples.iter().enumerate() {
            let first = window.columns.start * color.samples() + at;
            sample.convert(row, first, color.samples(), window.row(channel, y));
        }
    };
    if reader.info().interlaced {
        let mut frame = try_filled(0, row_bytes.saturating_mul(height))?;
        reader.next_frame(&mut frame).map_err(damaged)?;
        rows.for_each(|y| keep(y, &mut frame[y * row_bytes..][..row_bytes]));
        return Ok(());
    }
    let mut row = try_filled(0, row_bytes)?;
    for y in 0..rows.end {
        let read = reader.read_row(&mut row).map_err(damaged)?;
        read.ok_or_else(|| err!(DataLoss, "the PNG file ends at row {y}"))?;
        if y >= rows.start {
            keep(y, &mut row);
        }
    }
    // The last checksum comes after the last row.
    if rows.end == height { reader.finish().map_err(damaged) } else { Ok(()) }
}
