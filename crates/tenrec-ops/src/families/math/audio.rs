//! The features that speech models compute from sound: spectrograms and cepstral coefficients.

use std::f64::consts::{PI, TAU};

use super::fft_plans;
use crate::prelude::*;

pub(super) const OPS: &[Op] = &[
    Op::new(
        "AudioSpectrogram",
        "input: float32 -> spectrogram: float32",
        "window_size: int; stride: int; magnitude_squared: bool = false",
    )
    .infer(spectrogram_shape)
    .host(spectrogram),
    Op::new(
        "Mfcc",
        "spectrogram: float32, sample_rate: int32 -> output: float32",
        "upper_frequency_limit: float = 4000; lower_frequency_limit: float = 20; \
         filterbank_channel_count: int = 40; dct_coefficient_count: int = 13",
    )
    .infer(mfcc_shape)
    .host(mfcc),
];

fn spectrogram_shape(cx: &Infer<'_>) -> Result<Shapes> {
    let [samples, channels] = cx.dims(0)?;
    let (window, stride) = (cx.attrs.size("window_size")?, cx.attrs.size("stride")?);
    ensure!((2..=1 << 30).contains(&window), "'window_size' must be 2 to 2^30, but is {window}");
    ensure!(stride > 0, "attr 'stride' must be 1 or more");
    let frames = samples.map(|len| len.checked_sub(window).map_or(0, |rest| rest / stride + 1));
    infer::one([channels, frames, Some(window.next_power_of_two() / 2 + 1)])
}

fn spectrogram(cx: &mut HostCall<'_>) -> Result<Values> {
    let shape = cx.output_shape(0)?;
    if shape.count() == 0 {
        return Ok(smallvec![Value::zeros(DType::F32, shape)?]);
    }
    let [channels, frames, bins] = [0, 1, 2].map(|axis| shape[axis]);
    let (len, stride) = (cx.attrs.size("window_size")?, cx.attrs.size("stride")?);
    let (samples, is_squared) =
        (cx.input(0).as_slice::<f32>()?, cx.attrs.bool("magnitude_squared")?);
    let mut hann = try_with_capacity(len)?;
    hann.extend((0..len).map(|at| 0.5 - 0.5 * (TAU * at as f64 / len as f64).cos()));
    let (plan, nanoseconds) =
        (fft_plans::from_real::<f64>(len.next_power_of_two()), 6 * shape.count());
    let result = cx.threads().make(shape, bins, nanoseconds, &|first, rows: &mut [f32]| {
        let mut line = vec![0.0; len.next_power_of_two()];
        let [mut spectrum, mut scratch] =
            [line.len() / 2 + 1, plan.scratch_len].map(|len| vec![Default::default(); len]);
        for (row, magnitudes) in (first..).zip(rows.chunks_mut(bins)) {
            let (channel, start) = (row / frames, row % frames * stride);
            let frame = samples[start * channels + channel..].iter().step_by(channels);
            line.iter_mut()
                .zip(frame.zip(&hann))
                .for_each(|(to, (&x, weight))| *to = f64::from(x) * weight);
            line[len..].fill(0.0);
            (plan.run)(&mut line, &mut spectrum, &mut scratch)?;
            for (magnitude, bin) in magnitudes.iter_mut().zip(&spectrum) {
                *magnitude = if is_squared { bin.norm_sqr() } else { bin.norm_sqr().sqrt() } as f32;
            }
        }
        Ok(())
    })?;
    Ok(smallvec![result])
}

fn mfcc_shape(cx: &Infer<'_>) -> Result<Shapes> {
    let [channels, frames, bins] = cx.dims(0)?;
    cx.check_scalar(1)?;
    ensure!(bins.is_none_or(|bins| bins >= 2), "the spectrogram must have 2 or more frequencies");
    let bands = cx.attrs.size("filterbank_channel_count")?;
    let kept = cx.attrs.size("dct_coefficient_count")?;
    let fits = (1..=bands).contains(&kept);
    ensure!(fits, "'dct_coefficient_count' must be from 1 to {bands}, the number of channels");
    infer::one([channels, frames, Some(kept)])
}

/// Overlapping triangular filters, evenly spaced in mels. Each frequency lies on the falling side
/// of one filter and on the rising side of the next.
struct MelFilters {
    first_bin: usize,
    /// For each bin from the first: the rising filter, and the share that it gets.
    shares: Vec<(usize, f64)>,
}

impl MelFilters {
    fn new(attrs: &Attrs, sample_rate: f64, bins: usize, bands: usize) -> Result<MelFilters> {
        let low = f64::from(attrs.float("lower_frequency_limit")?);
        let high = f64::from(attrs.float("upper_frequency_limit")?);
        let bin_width = sample_rate / 2.0 / (bins - 1) as f64;
        let (first_bin, last_bin) = ((low / bin_width + 1.5) as usize, (high / bin_width) as usize);
        ensure!(
            0.0 <= low && low < high && sample_rate > 0.0 && last_bin < bins,
            "the frequency limits {low} and {high} must rise within 0 to half the sample rate, \
             which is {sample_rate}"
        );
        let mel = |hertz: f64| 1127.0 * (hertz / 700.0).ln_1p();
        let spacing = (mel(high) - mel(low)) / (bands + 1) as f64;
        let mut shares = try_with_capacity(bins)?;
        shares.extend((first_bin..=last_bin).map(|bin| {
            let place = (mel(bin as f64 * bin_width) - mel(low)) / spacing;
            let rising = (place as usize).min(bands);
            (rising, place - rising as f64)
        }));
        Ok(MelFilters { first_bin, shares })
    }

    /// The logarithm of what each filter passes of a power spectrum.
    fn apply(&self, powers: &[f32], levels: &mut [f64]) {
        levels.fill(0.0);
        for (&power, &(rising, share)) in powers.iter().skip(self.first_bin).zip(&self.shares) {
            for (band, share) in [(rising.wrapping_sub(1), 1.0 - share), (rising, share)] {
                if let Some(level) = levels.get_mut(band) {
                    *level += f64::from(power).sqrt() * share;
                }
            }
        }
        levels.iter_mut().for_each(|level| *level = level.clamp(1e-12, f64::INFINITY).ln());
    }
}

fn mfcc(cx: &mut HostCall<'_>) -> Result<Values> {
    let mut result = Value::zeros(DType::F32, cx.output_shape(0)?)?;
    if result.count() == 0 {
        return Ok(smallvec![result]);
    }
    let (bins, kept) = (cx.input(0).shape()[2], result.shape()[2]);
    let bands = cx.attrs.size("filterbank_channel_count")?;
    let mut levels = try_filled(0.0, bands)?;
    let filters = MelFilters::new(cx.attrs, cx.input(1).to_f64()?, bins, bands)?;
    let mut cosines = try_with_capacity(kept.saturating_mul(bands))?;
    cosines.extend((0..kept * bands).map(|at| {
        let (order, band) = ((at / bands) as f64, (at % bands) as f64);
        (2.0 / bands as f64).sqrt() * (PI / bands as f64 * order * (band + 0.5)).cos()
    }));
    let frames = cx.input(0).as_slice::<f32>()?.chunks(bins);
    for (powers, coefficients) in frames.zip(result.as_mut_slice::<f32>()?.chunks_mut(kept)) {
        filters.apply(powers, &mut levels);
        for (coefficient, cosines) in coefficients.iter_mut().zip(cosines.chunks(bands)) {
            *coefficient = cosines.iter().zip(&levels).map(|(a, b)| a * b).sum::<f64>() as f32;
        }
    }
    Ok(smallvec![result])
}
