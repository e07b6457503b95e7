//! Large batches, which run a slice at a time, and large images, which run a band at a time.

use fastrand::Rng;

use super::*;

/// How often the most frequent kernel ran for the graph that `write` builds. Its results must be
/// those without optimisation, and the same whether the slices run in turn or side by side.
#[track_caller]
fn slices(shape: &[usize], write: impl FnOnce(&mut Builder, Wire, &mut Rng) -> Vec<Wire>) -> u64 {
    let (mut b, rng) = (Builder::default(), &mut Rng::with_seed(3));
    let x = b.placeholder(DType::F32);
    let fetches = write(&mut b, x, rng);
    let feeds = [(x, noise(rng, shape))];
    let (session, unoptimised) =
        (b.start(Options::default()), Options { optimize: false, ..Options::default() });
    let results = session.run(&feeds, &fetches, &[]).unwrap();
    let plain = b.start(unoptimised).run(&feeds, &fetches, &[]).unwrap();
    results.iter().zip(&plain).for_each(|(got, want)| assert_close(got, want, "sliced and plain"));
    let profile = session.0.engine().profile();
    profile.start();
    assert!(session.run(&feeds, &fetches, &[]).unwrap() == results);
    profile.stop().iter().map(|step| step.runs).max().unwrap()
}

#[test]
fn a_convolutional_block_runs_an_image_at_a_time() {
    let count = slices(&[5, 100, 96, 4], |b, x, rng| {
        let mut conv = |b: &mut Builder, x, filter: &[usize]| {
            let filter = b.constant(noise(rng, filter));
            b.with(
                "Conv2D",
                attrs! { "strides" => [1, 1, 1, 1], "padding" => "SAME" },
                &[x, filter],
            )
        };
        let wide = conv(b, x, &[1, 1, 4, 24]);
        let window =
            attrs! { "ksize" => [1, 3, 3, 1], "strides" => [1, 1, 1, 1], "padding" => "SAME" };
        let pooled = b.with("MaxPool", window, &[wide]);
        let narrow = conv(b, pooled, &[3, 3, 24, 4]);
        let sum = b.op("AddV2", &[narrow, x]);
        let axis = b.constant(scalar(3));
        let joined = b.op("ConcatV2", &[sum, wide, axis]);
        vec![b.by("Mean", joined, vector(&[1, 2])), sum]
    });
    assert_eq!(count, 5);
}

#[test]
fn attention_is_sliced_with_its_mask() {
    let count = slices(&[6, 3, 250, 8], |b, x, rng| {
        let scores = b.with("BatchMatMulV2", attrs! { "adj_y" => true }, &[x, x]);
        let masked = b.by("Mul", scores, noise(rng, &[6, 1, 1, 250]));
        let shifted = b.by("Maximum", masked, noise(rng, &[3, 250, 1]));
        let weights = b.op("Softmax", &[shifted]);
        vec![b.op("BatchMatMulV2", &[weights, x])]
    });
    assert_eq!(count, 6);
}

#[test]
fn steps_that_mix_the_batch_see_all_of_it() {
    type Mixer = fn(&mut Builder, Wire) -> Wire;
    let mixers: [Mixer; 5] = [
        |b, y| b.by("ReverseV2", y, vector(&[0])),
        |b, y| b.by("Transpose", y, vector(&[1, 0])),
        |b, y| b.by("Pad", y, tensor(&[2, 2], &[1, 1, 0, 0])),
        |b, y| b.op("MatMul", &[y, y]),
        |b, y| {
            let mean = b.by("Mean", y, vector(&[1]));
            b.op("Sub", &[y, mean])
        },
    ];
    for mix in mixers {
        let count = slices(&[1040, 4], |b, x, rng| {
            let wide = b.by("MatMul", x, noise(rng, &[4, 1040]));
            let rows = b.op("Softmax", &[wide]);
            let scaled = b.by("Mul", rows, scalar(100f32));
            let mixed = mix(b, scaled);
            vec![b.op("LogSoftmax", &[mixed])]
        });
        assert_eq!(count, 5);
    }
}

#[test]
fn the_layers_of_one_image_run_a_band_of_rows_at_a_time() {
    let windows = [(3, 1, 1, "SAME"), (3, 2, 1, "SAME"), (5, 2, 1, "VALID"), (3, 1, 2, "SAME")];
    for (size, stride, dilation, padding) in windows {
        let count = slices(&[1, 301, 60, 4], |b, x, rng| {
            let window = attrs! { "strides" => [1, stride, stride, 1], "padding" => padding };
            let pointwise = attrs! { "strides" => [1, 1, 1, 1], "padding" => "SAME" };
            let [expand, spread, project] = [[1, 1, 4, 40], [size, size, 40, 1], [1, 1, 40, 4]]
                .map(|filter| b.constant(noise(rng, &filter)));
            let wide = b.with("Conv2D", pointwise.clone(), &[x, expand]);
            let dilated = window.with("dilations", [1, dilation, dilation, 1]);
            let mixed = b.with("DepthwiseConv2dNative", dilated, &[wide, spread]);
            let gated = b.op("Softsign", &[mixed]);
            let narrow = b.with("Conv2D", pointwise, &[gated, project]);
            vec![if stride == 1 { b.op("AddV2", &[narrow, x]) } else { narrow }]
        });
        assert!(count > 1, "{size} {stride}");
    }
}

#[test]
fn bands_keep_a_pools_padding_and_leave_out_what_others_read() {
    for is_read_again in [false, true] {
        let count = slices(&[1, 300, 64, 4], |b, x, rng| {
            let wide = b.by("BatchMatMulV2", x, noise(rng, &[4, 40]));
            let window =
                attrs! { "ksize" => [1, 3, 3, 1], "strides" => [1, 2, 2, 1], "padding" => "SAME" };
            let pooled = b.with("AvgPool", window, &[wide]);
            if is_read_again { vec![pooled, wide] } else { vec![pooled] }
        });
        assert_eq!(count == 1, is_read_again);
    }
}
