//! Submissions that take too long, that are killed, and that find no memory.

use tenrec_core::prim::Prim;
use tenrec_core::{Buffer, Code, DType, Device, HostBuffer, Value};
use tenrec_gpu::testing::each_driver;
use tenrec_gpu::{Api, Call, Fault, Faults, Limits, Sample, Settings};

use crate::{attempt, sample};

#[test]
fn passes_give_the_same_results_in_parts() {
    let names = ["matmul-tiles", "matmul-bands", "conv-same", "softmax-plain-7x101"];
    let more = ["map-pow-int64", "reduce-mean-float32-2x300x4", "scatter-150-float32"];
    let samples = Vec::from_iter(names.into_iter().chain(more).map(sample));
    for adapter in each_driver() {
        let usual = Limits { is_processor: false, ..adapter.info.limits.clone() };
        for limits in [Limits { window_bytes: 16_384, workgroups: 3, ..usual.clone() }, usual] {
            let launches = [None, Some(1), Some(40_000)].map(|work_cap| {
                let limits = Some(limits.clone());
                let gpu = adapter.open(&Settings { work_cap, limits, ..Settings::default() });
                let gpu = gpu.unwrap();
                let fits = |sample: &&Sample| sample.with_spec(|spec| gpu.supports(spec));
                samples.iter().filter(fits).for_each(|sample| attempt(&gpu, sample).unwrap());
                gpu.counts().launches
            });
            assert!(launches[0] < launches[2] && launches[2] < launches[1], "{launches:?}");
        }
    }
}

#[test]
fn a_watchdog_resets_the_device_only_until_the_budget_fits() {
    let mut large = sample("map-tanh-float32");
    let Prim::Map(map) = &mut large.prim else { unreachable!() };
    let count = 1 << 20;
    map.shape = [count].into();
    let numbers = Vec::from_iter((0..count).map(|at| (at % 100) as f64 / 50.0));
    large.inputs = vec![Value::from_f64s(DType::F32, [count], &numbers).unwrap()];
    large.outputs[0].1 = count;
    for adapter in each_driver() {
        let (faults, settings) = (Faults::default(), Settings::default());
        // A step has 2^18 texels, or 2^12 workgroups.
        faults.watch(if adapter.info.api == Api::Gl { 1 << 16 } else { 1 << 10 });
        let adapter = adapter.with_faults(&faults);
        let (mut gpu, mut resets) = (adapter.open(&settings).unwrap(), 0);
        for _step in 0..4 {
            while let Err(error) = attempt(&gpu, &large) {
                (gpu, resets) = (adapter.open(&settings).unwrap(), resets + 1);
                assert!(error.code() == Code::Unavailable && resets == 1, "{error}");
            }
        }
        assert_eq!(resets, 1, "{}", adapter.info);
    }
}

#[test]
fn a_submission_that_is_killed_in_silence_is_a_loss() {
    let sample = sample("softmax-plain-1x5003");
    for adapter in each_driver().iter().filter(|adapter| adapter.info.api != Api::OpenCl) {
        // The only submission, or one or two in the middle of several.
        for (work_cap, kills) in [(None, &[0][..]), (Some(20_000), &[1]), (Some(20_000), &[1, 2])] {
            let faults = Faults::default();
            let settings = Settings { work_cap, ..Settings::default() };
            let gpu = adapter.with_faults(&faults).open(&settings).unwrap();
            attempt(&gpu, &sample).unwrap();
            kills.iter().for_each(|&after| faults.inject(Some(Call::Submit), after, Fault::Kill));
            assert_eq!(attempt(&gpu, &sample).unwrap_err().code(), Code::Unavailable);
            assert!(faults.pending() == 0 && gpu.loss().unwrap().contains("dropped a submission"));
        }
    }
}

#[test]
fn work_that_never_finds_memory_is_a_loss_and_blocks_nothing_for_good() {
    let sample = sample("map-tanh-float32");
    for adapter in each_driver() {
        let faults = Faults::default();
        let gpu = adapter.with_faults(&faults).open(&Settings::default()).unwrap();
        (0..99).for_each(|after| faults.inject(Some(Call::Submit), after, Fault::OutOfMemory));
        let codes = [(); 2].map(|()| attempt(&gpu, &sample).unwrap_err().code());
        assert_eq!(codes, [Code::ResourceExhausted, Code::Unavailable]);
    }
}

#[test]
fn an_upload_of_several_parts_arrives_whole() {
    let words = Vec::from_iter(0..(8 << 20) + 70_001u32);
    let bytes = HostBuffer::copy_of(&bytemuck::cast_slice(&words)[1..]).unwrap();
    for adapter in each_driver() {
        let gpu = adapter.open(&Settings::default()).unwrap();
        let Buffer::Device(buffer) = gpu.upload(&bytes).unwrap() else { unreachable!() };
        let back = pollster::block_on(buffer.memory.download()).unwrap();
        assert!(back.bytes() == bytes.bytes(), "{}", adapter.info);
    }
}
