//! Products in the forms that hardware gets: tiles, padding, phases and packed weights.

use tenrec_core::prim::{Conv, Epilogue, Prim, Window};
use tenrec_core::{DType, Device, Precision, Value};
use tenrec_cpu::Cpu;
use tenrec_gpu::doctor::run_sample;
use tenrec_gpu::testing::each_driver;
use tenrec_gpu::{Adapter, Dialect, Features, Limits, Sample, Settings, Tile, samples};
use tenrec_kernels::{Problem, recipe};

fn run(device: &dyn Device, sample: &Sample) -> Vec<u8> {
    pollster::block_on(run_sample(device, sample)).expect(&sample.name)[0].bytes().to_vec()
}

fn sample(name: &str) -> Sample {
    samples().into_iter().find(|sample| sample.name == name).expect(name)
}

fn as_hardware(adapter: &Adapter) -> Settings {
    let usual = adapter.info.limits.clone();
    let features = Features { has_many_registers: true, ..usual.features };
    Settings {
        limits: Some(Limits { is_processor: false, features, ..usual }),
        ..Settings::default()
    }
}

fn with_workgroups() -> impl Iterator<Item = Adapter> {
    each_driver().into_iter().filter(|adapter| adapter.info.limits.dialect != Dialect::Glsl)
}

#[test]
fn every_tile_gives_the_same_bits() {
    let samples = ["matmul-whole-blocks", "matmul-odd", "conv-same"].map(sample);
    for adapter in with_workgroups() {
        let settings = as_hardware(&adapter);
        let results = |tile| {
            let gpu = adapter.open(&Settings { tile: Some(tile), ..settings.clone() }).unwrap();
            samples.each_ref().map(|sample| run(&gpu, sample))
        };
        let plain = results(Tile::PLAIN);
        for (sample, got) in samples.iter().zip(&plain) {
            assert_eq!(sample.mismatch(0, got, &run(&Cpu::new(Some(1)), sample)), None);
        }
        for tile in Tile::all(settings.limits.as_ref().unwrap()) {
            assert!(results(tile) == plain, "{tile} on {}", adapter.info);
        }
    }
}

#[test]
fn tiles_are_timed_once_and_the_choice_is_kept_on_disk() {
    let sample = Problem { batch: 1, rows: 256, terms: 256, columns: 256 }.sample();
    let Some(adapter) = with_workgroups().next() else { return };
    let cache = tempfile::tempdir().unwrap();
    let launches = || {
        let settings = Settings { cache: Some(cache.path().into()), ..as_hardware(&adapter) };
        let gpu = adapter.open(&settings).unwrap();
        let results = [(); 2].map(|()| (run(&gpu, &sample), gpu.counts().launches));
        assert!(results[0].0 == results[1].0);
        [results[0].1, results[1].1 - results[0].1]
    };
    let [first, second] = launches();
    assert!(first > 8 * second, "{first} and then {second} launches");
    assert_eq!(launches(), [second; 2]);
}

#[test]
fn constant_weights_are_packed_once_for_every_kernel() {
    let mut sample = sample("matmul-transposed");
    sample.inputs[1] = sample.inputs[1].clone().stamped();
    let constant = Sample { precision: Precision::BFloat16, ..sample.clone() };
    for adapter in each_driver() {
        let gpu = adapter.open(&as_hardware(&adapter)).unwrap();
        let counted = |sample| {
            let before = gpu.counts();
            (run(&gpu, sample), (gpu.counts() - before).launches)
        };
        let (expected, launches) = counted(&sample);
        let kernel = constant.with_spec(|spec| gpu.prepare(spec)).unwrap();
        assert!(counted(&constant) == (expected.clone(), launches));
        assert!(counted(&constant) == (expected, launches - 1), "{}", adapter.info);
        assert!(gpu.memory_in_use() > 0);
        drop(kernel);
        assert_eq!(gpu.memory_in_use(), 0);
    }
}

#[test]
fn a_padded_convolution_takes_one_pass() {
    for adapter in each_driver() {
        let limits = Limits { outputs: 1, ..as_hardware(&adapter).limits.unwrap() };
        for name in ["conv-same", "conv-depthwise", "conv-depthwise-strips"] {
            let passes = sample(name).with_spec(|spec| recipe(spec, &limits)).unwrap().passes;
            assert_eq!(passes.len(), 1, "{name} on {}", adapter.info);
        }
    }
}

#[test]
#[ignore = "it needs cooperative matrices, which `.ci/full gpus` installs"]
fn a_reduced_precision_uses_matrices_and_stays_within_bfloat16s_error() {
    let adapter = tenrec_gpu::testing::adapter(tenrec_gpu::Api::Vulkan).unwrap();
    let (gpu, mut random) =
        (adapter.open(&as_hardware(&adapter)).unwrap(), fastrand::Rng::with_seed(1));
    for mut sample in ["matmul-rounded", "conv-rounded"].map(sample) {
        let exact = |sample: &Sample| {
            run(&Cpu::new(Some(1)), &Sample { precision: Precision::Float32, ..sample.clone() })
        };
        let kernel = sample.with_spec(|spec| gpu.prepare(spec)).unwrap();
        assert_eq!(kernel.precision(), Precision::BFloat16);
        assert_eq!(sample.mismatch(0, &run(&gpu, &sample), &exact(&sample)), None);

        // Far below float16's range and far above it, with an infinity that spoils only its own sums.
        for (input, size) in [(0, 1e-12), (1, 1e12)] {
            let mut numbers = Vec::from_iter(
                (0..sample.inputs[input].count()).map(|_| (random.f32() - 0.5) * size),
            );
            numbers[0] = if input == 0 { f32::INFINITY } else { numbers[0] };
            sample.inputs[input] = Value::vector(&numbers).unwrap().stamped();
        }
        sample.tolerance = 4e-3;
        assert_eq!(sample.mismatch(0, &run(&gpu, &sample), &exact(&sample)), None);
    }
}

/// A convolution or one of its gradients, with any stride, dilation and padding.
fn random_convolution(random: &mut fastrand::Rng) -> Sample {
    let mut window = || {
        let [input, size, stride] = [9, 5, 4].map(|most| random.usize(1..=most));
        let (dilation, pad) = ([1, 1, 1, 2][random.usize(..4)], random.usize(..=size));
        Window { input, output: random.usize(1..=input / stride + 2), size, stride, dilation, pad }
    };
    let windows = vec![window(), window()];
    let [groups, ins, outs] =
        [[1, 8, 16], [1, 3, 8], [2, 4, 4], [8, 1, 1], [4, 1, 2]][random.usize(..5)];
    let conv =
        Conv { batch: 2, windows, in_channels: groups * ins, out_channels: groups * outs, groups };
    let [x, w, y] =
        [conv.input_shape(), conv.filter_shape(), conv.output_shape()].map(|it| it.count());
    let (prim, counts, output) = match random.usize(..4) {
        0 => (Prim::Conv(conv, Epilogue::NONE), [x, w], y),
        1 => (Prim::ConvFilterGrad(conv), [x, y], w),
        _ => (Prim::ConvInputGrad(conv), [y, w], x),
    };
    let noise =
        |count| Value::vector(&Vec::from_iter((0..count).map(|_| random.f32() - 0.5))).unwrap();
    let (name, inputs) = (format!("{prim:?}"), counts.map(noise).into());
    let outputs = vec![(DType::F32, output)];
    Sample { name, prim, inputs, outputs, tolerance: 1e-4, precision: Precision::Float32 }
}

#[test]
fn random_convolutions_and_their_gradients_agree_with_the_cpu() {
    for (seed, adapter) in (0..).zip(each_driver()) {
        let (gpu, mut random) =
            (adapter.open(&as_hardware(&adapter)).unwrap(), fastrand::Rng::with_seed(seed));
        for sample in (0..60).map(|_| random_convolution(&mut random)) {
            let (got, expected) = (run(&gpu, &sample), run(&Cpu::new(Some(1)), &sample));
            assert_eq!(
                sample.mismatch(0, &got, &expected),
                None,
                "{} on {}",
                sample.name,
                adapter.info
            );
        }
    }
}
