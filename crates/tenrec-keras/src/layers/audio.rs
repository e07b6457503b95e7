//! Spectrograms.

use std::f64::consts::TAU;

use tenrec_core::{DType, Result, Value, ensure};
use tenrec_ops::attrs;

use super::convolution::Window;
use super::dense::matmul;
use crate::call::Call;
use crate::definition::{Definition, layer};
use crate::tensor::Tensor;

/// Of the weights that turn frequencies into bands.
const MAX_MEL_WEIGHTS: i64 = 1 << 24;

pub(super) const LAYERS: &[Definition] = &[
    layer(
        "MelSpectrogram",
        "fft_length sequence_stride sequence_length window sampling_rate num_mel_bins min_freq \
         max_freq power_to_db top_db mag_exp min_power ref_power",
        mel_spectrogram,
    ),
    layer(
        "STFTSpectrogram",
        "mode frame_length frame_step fft_length window periodic scaling padding expand_dims \
         data_format",
        stft_spectrogram,
    )
    .weights("real_kernel?!mode=imag imag_kernel?!mode=real"),
];

fn mel_spectrogram(cx: Call<'_>) -> Result<Tensor<'_>> {
    let (graph, x) = (cx.graph, cx.input()?.cast(DType::F32));
    let (length, bands) = (cx.get("fft_length").count()?, cx.get("num_mel_bins").count()?);
    let span = cx.get("sequence_length").count()?;
    ensure!(span <= length && length * bands <= MAX_MEL_WEIGHTS, "its sizes do not fit together");
    let floor = [0.5, 0.54][cx.get("window").choice(&["hann", "hamming"])?];
    let period = (span + (1 - span % 2) - 1).max(1) as f64;
    let mut window = vec![0.0; length as usize];
    for (at, weight) in
        window[(length - span) as usize / 2..][..span as usize].iter_mut().enumerate()
    {
        *weight = floor - (1.0 - floor) * (TAU * at as f64 / period).cos();
    }

    let margins = graph.int_array(&[2, 2], &[0, 0, length / 2, length / 2]);
    let padded = x.op_with("MirrorPad", &[margins], attrs! { "mode" => "REFLECT" });
    let stride = cx.get("sequence_stride").count()? as f64;
    let count = (padded.size(1) - length as f64).against("FloorDiv", stride) + 1.0;
    let positions = (count.count_up() * stride).expand(1) + graph.int(length).count_up();
    let window = graph.constant(Value::from_f64s(DType::F32, [window.len()], &window));
    let frames = padded.gather(positions, 1) * window;
    let magnitudes = frames.op("RFFT", &[graph.ints(&[length])]).map("ComplexAbs");
    let power = magnitudes.against("Pow", cx.get("mag_exp").float()?);
    let mut y =
        matmul(power, graph.constant(mel_weights(cx, length as usize / 2 + 1, bands as usize)));
    if cx.is("power_to_db") {
        let least = cx.get("min_power").float()?;
        let reference = 10.0 * cx.get("ref_power").float()?.abs().max(least).log10();
        y = y.against("Maximum", least).map("Log") * (10.0 / 10f64.ln()) - reference;
        y = y.op("Maximum", &[y.reduce("Max", &[0, 1, 2], false) - cx.get("top_db").float()?]);
    }
    Ok(y.move_axis(-1, -2).cast(cx.dtype()))
}

/// Triangles at even distances on the mel scale. The frequency 0 is in none.
fn mel_weights(cx: Call<'_>, bins: usize, bands: usize) -> Result<Value> {
    let mel = |hertz: f64| 1127.0 * (hertz / 700.0).ln_1p();
    let (low, high) = (mel(cx.get("min_freq").float()?), mel(cx.get("max_freq").float()?));
    let (nyquist, step) =
        (cx.get("sampling_rate").float()? / 2.0, (high - low) / (bands + 1) as f64);
    let weight = |at: usize| {
        let (bin, band) = (at / bands, at % bands);
        let position = (mel(nyquist * bin as f64 / (bins - 1) as f64) - low) / step;
        if bin == 0 { 0.0 } else { (1.0 - (position - (band + 1) as f64).abs()).max(0.0) }
    };
    Value::from_f64s(DType::F32, [bins, bands], &Vec::from_iter((0..bins * bands).map(weight)))
}

/// The windows and waves are weights of the layer.
fn stft_spectrogram(cx: Call<'_>) -> Result<Tensor<'_>> {
    let (x, is_channels_first) = (cx.input()?, cx.is_channels_first()?);
    let x = if is_channels_first { x } else { x.move_axis(2, 1) };
    let is_same = cx.get("padding").choice(&["valid", "same"])? == 1;
    let window = Window { strides: cx.get("frame_step").tuple(1, 1)?, ..Window::plain(1, is_same) };
    let signals = x.merge_axes(0).expand(-1);
    let part = |name| cx.weight(name).map(|kernel| window.convolve(signals, kernel));
    let (real, imaginary) = (|| part("real_kernel"), || part("imag_kernel"));
    let power = || real().and_then(|real| Ok(real.map("Square") + imaginary()?.map("Square")));
    let magnitude = || power().map(|power| power.against("Maximum", 1e-7).map("Sqrt"));
    let modes = ["log", "magnitude", "psd", "real", "imag", "angle", "stft"];
    let y = match modes[cx.get("mode").choice(&modes)?] {
        "log" => magnitude()?.map("Log"),
        "magnitude" => magnitude()?,
        "psd" => power().map(|power| power + power.slice(-1, 1, Some(-1)).pad(2, &[1, 1]))?,
        "real" => real()?,
        "imag" => imaginary()?,
        "angle" => imaginary()?.op("Atan2", &[real()?]),
        _ => cx.graph.concat(&[real()?, imaginary()?], -1),
    };
    // Batch, channel, time and frequency.
    let y = y.regroup(0, 1, &[x.size(0), x.size(1)]);
    Ok(match (is_channels_first, cx.is("expand_dims")) {
        (false, true) => y.move_axis(1, -1),
        (false, false) => y.move_axis(1, 2).merge_axes(2),
        (true, true) => y,
        (true, false) => y.move_axis(-1, 2).merge_axes(1),
    })
}
