//! The device under faults, with its disk cache, and before the doctor.

use pollster::block_on;
use tenrec_core::{Code, Device, HostBuffer, Result};
use tenrec_cpu::Cpu;
use tenrec_gpu::doctor::{examine, run_sample};
use tenrec_gpu::testing::each_driver;
use tenrec_gpu::{Call, Fault, Faults, Gpu, Limits, Sample, Settings, samples};

fn sample(name: &str) -> Sample {
    samples().into_iter().find(|sample| sample.name == name).expect(name)
}

/// Runs `sample`, and panics if that succeeds with wrong numbers.
fn attempt(gpu: &Gpu, sample: &Sample) -> Result<()> {
    let expected = block_on(run_sample(&Cpu::new(Some(1)), sample)).unwrap();
    let got = block_on(run_sample(gpu, sample))?;
    assert_eq!(sample.mismatch(0, got[0].bytes(), expected[0].bytes()), None, "{}", gpu.info());
    Ok(())
}

fn supports(gpu: &Gpu, sample: &Sample) -> bool {
    sample.with_spec(|spec| gpu.supports(spec))
}

/// Calls `check` with a new device for each of the driver calls that a gather takes.
fn at_every_call(fault: Fault, check: impl Fn(&Gpu, Call, Result<()>, &Sample)) {
    let (sample, cache) = (sample("gather-float32-by-int32"), tempfile::tempdir().unwrap());
    let settings = Settings { cache: Some(cache.path().into()), ..Settings::default() };
    for adapter in each_driver() {
        let faults = Faults::default();
        let adapter = adapter.with_faults(&faults);
        attempt(&adapter.open(&settings).unwrap(), &sample).unwrap();
        for (after, call) in (0..).zip(faults.calls()) {
            faults.inject(None, after, fault);
            let gpu = adapter.open(&settings).unwrap();
            check(&gpu, call, attempt(&gpu, &sample), &sample);
            assert_eq!(faults.pending(), 0);
        }
    }
}

#[test]
fn a_loss_at_any_call_is_unavailable_and_never_zeros() {
    for fault in [Fault::Loss, Fault::SilentLoss] {
        at_every_call(fault, |gpu, call, outcome, sample| {
            assert_eq!(outcome.unwrap_err().code(), Code::Unavailable, "{fault:?} at {call:?}");
            assert!(gpu.loss().is_some());
            assert_eq!(attempt(gpu, sample).unwrap_err().code(), Code::Unavailable);
        });
    }
}

#[test]
fn a_passing_lack_of_memory_at_any_call_is_overcome() {
    at_every_call(Fault::OutOfMemory, |gpu, call, outcome, sample| {
        // Where the driver gives out no binaries, nothing else stands behind a compile.
        assert!(outcome.is_ok() || call == Call::Compile, "{outcome:?} at {call:?}");
        attempt(gpu, sample).unwrap();
    });
}

#[test]
fn a_lasting_lack_of_memory_is_an_error_that_leaves_the_device_usable() {
    let sample = sample("map-tanh-float32");
    for adapter in each_driver() {
        for call in [Call::Allocate, Call::Write, Call::Submit, Call::Read] {
            let faults = Faults::default();
            let gpu = adapter.with_faults(&faults).open(&Settings::default()).unwrap();
            (0..2).for_each(|after| faults.inject(Some(call), after, Fault::OutOfMemory));
            assert_eq!(attempt(&gpu, &sample).unwrap_err().code(), Code::ResourceExhausted);
            attempt(&gpu, &sample).unwrap();
        }
    }
}

#[test]
fn spare_memory_makes_room_under_the_cap() {
    let bytes = |len: usize| HostBuffer::zeroed(len).unwrap();
    for adapter in each_driver() {
        let gpu =
            adapter.open(&Settings { memory_cap: Some(4096), ..Settings::default() }).unwrap();
        let first = gpu.upload(&bytes(3072)).unwrap();
        let error = gpu.upload(&bytes(2048)).err().unwrap();
        assert_eq!(error.code(), Code::ResourceExhausted);
        assert!(
            ["2048", "3072", "4096"].iter().all(|size| error.message().contains(size)),
            "{error}"
        );
        drop(first);
        drop(gpu.upload(&bytes(4096)).unwrap());
        drop(gpu.upload(&bytes(4090)).unwrap());
        assert_eq!((gpu.counts().allocations, gpu.memory_in_use()), (2, 0));
    }
}

#[test]
fn an_operand_just_past_the_largest_buffer_is_left_to_the_cpu() {
    let sample = sample("map-tanh-float32");
    let bytes = (4 * sample.outputs[0].1 as u64).next_multiple_of(16);
    for adapter in each_driver() {
        let open = |buffer_bytes| {
            let limits = Limits { buffer_bytes, ..adapter.info.limits.clone() };
            adapter.open(&Settings { limits: Some(limits), ..Settings::default() }).unwrap()
        };
        attempt(&open(bytes), &sample).unwrap();
        assert!(!supports(&open(bytes - 16), &sample));
        let refused = open(bytes).upload(&HostBuffer::zeroed(bytes as usize + 1).unwrap());
        assert_eq!(refused.err().unwrap().code(), Code::ResourceExhausted);
    }
}

#[test]
fn a_shader_that_is_rejected_is_unsupported_and_tried_once() {
    let (tanh, exp) = (sample("map-tanh-float32"), sample("map-exp-float32"));
    for adapter in each_driver() {
        let faults = Faults::default();
        let gpu = adapter.with_faults(&faults).open(&Settings::default()).unwrap();
        faults.inject(Some(Call::Compile), 0, Fault::Rejection);
        assert!(!supports(&gpu, &tanh));
        assert!(attempt(&gpu, &tanh).unwrap_err().message().contains("an injected rejection"));
        assert_eq!(faults.calls(), [Call::Compile]);
        attempt(&gpu, &exp).unwrap();
    }
}

#[test]
fn a_second_run_compiles_nothing_and_a_damaged_cache_is_rebuilt() {
    let sample = sample("map-tanh-float32");
    for adapter in each_driver() {
        let cache = tempfile::tempdir().unwrap();
        let compiles = || {
            let settings = Settings { cache: Some(cache.path().into()), ..Settings::default() };
            attempt(&adapter.open(&settings).unwrap(), &sample).unwrap();
            settings.counters.get().compiles
        };
        assert_eq!(compiles(), 1);
        let Ok(mut shelves) = cache.path().join("kernels").read_dir() else {
            assert_ne!(std::env::consts::OS, "linux", "{} keeps no binaries", adapter.info);
            continue;
        };
        assert_eq!(compiles(), 0);
        for file in shelves.next().unwrap().unwrap().path().read_dir().unwrap() {
            let path = file.unwrap().path();
            let content = std::fs::read(&path).unwrap();
            std::fs::write(path, &content[..content.len() - 1]).unwrap();
        }
        assert_eq!([compiles(), compiles()], [1, 0]);
    }
}

#[test]
fn the_doctor_names_the_shader_that_is_wrong_and_goes_on_after_a_loss() {
    let samples =
        ["map-tanh-float32", "map-exp-float32", "map-sin-float32", "map-cos-float32"].map(sample);
    for adapter in each_driver() {
        let faults = Faults::default();
        faults.inject(Some(Call::Read), 0, Fault::Corruption);
        faults.inject(Some(Call::Read), 1, Fault::Loss);
        let (faulty, cpu) = (adapter.with_faults(&faults), Cpu::new(Some(1)));
        let examined = samples.iter().inspect(|sample| {
            if sample.name.contains("sin") {
                faults.inject(Some(Call::Compile), 0, Fault::Rejection);
            }
        });
        let found = block_on(examine(&faulty, &Settings::default(), &cpu, examined)).unwrap();
        let rejections = Vec::from_iter(found.findings.iter().map(|finding| finding.is_rejection));
        assert_eq!((found.passed, rejections), (1, vec![false, false, true]));
        assert_eq!(found.suspects, ["map-float32-exp", "map-float32-tanh"]);

        let gpu =
            adapter.open(&Settings { avoided: found.suspects, ..Settings::default() }).unwrap();
        assert_eq!(samples.each_ref().map(|it| supports(&gpu, it)), [false, false, true, true]);
    }
}
