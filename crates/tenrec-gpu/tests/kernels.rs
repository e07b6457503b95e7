//! Every kernel against the CPU, on every driver that is installed.

use std::io::Write;
use std::process::Command;

use tenrec_core::prim::{BinaryOp, Prim, Term, UnaryOp};
use tenrec_core::{Code, DType, Device, Result, Value};
use tenrec_cpu::Cpu;
use tenrec_gpu::doctor::run_sample;
use tenrec_gpu::testing::{adapter, each_driver};
use tenrec_gpu::{Adapter, Api, Dialect, Limits, Settings};
use tenrec_kernels::{Sample, recipe, samples};

fn run(device: &dyn Device, sample: &Sample) -> Result<Vec<Vec<u8>>> {
    let outputs = pollster::block_on(run_sample(device, sample))?;
    Ok(outputs.iter().map(|output| output.bytes().to_vec()).collect())
}

fn sample(name: &str) -> Sample {
    samples().into_iter().find(|sample| sample.name == name).expect(name)
}

/// Runs the samples that `limits` treat in a way of their own, or all without them.
fn assert_agreement(adapter: &Adapter, limits: Option<Limits>, samples: &[Sample]) {
    let gpu = adapter.open(&Settings { limits: limits.clone(), ..Settings::default() }).unwrap();
    let planned =
        |sample: &Sample, limits| format!("{:?}", sample.with_spec(|spec| recipe(spec, limits)));
    let mut faults = Vec::new();
    for sample in samples {
        // Without workgroups that share memory, attention stays in separate steps.
        let is_declined = || sample.with_spec(|spec| recipe(spec, gpu.limits())).is_none();
        if matches!(sample.prim, Prim::Attention(_)) && is_declined() {
            continue;
        }
        if limits
            .as_ref()
            .is_some_and(|own| planned(sample, own) == planned(sample, &adapter.info.limits))
        {
            continue;
        }
        let expected = run(&Cpu::new(Some(1)), sample).expect(&sample.name);
        let fault = match run(&gpu, sample) {
            Ok(got) => (0..got.len()).find_map(|i| sample.mismatch(i, &got[i], &expected[i])),
            Err(error) => Some(error.to_string()),
        };
        faults.extend(fault.map(|fault| format!("{}: {fault}", sample.name)));
    }
    assert!(faults.is_empty(), "on {} with {limits:?}:\n{}", adapter.info, faults.join("\n"));
}

#[test]
fn the_samples_agree_with_the_cpu() {
    each_driver().iter().for_each(|adapter| assert_agreement(adapter, None, &samples()));
}

#[test]
fn the_samples_agree_in_the_forms_for_the_other_kind_of_device() {
    for adapter in each_driver() {
        let usual = adapter.info.limits.clone();
        assert_agreement(
            &adapter,
            Some(Limits { is_processor: !usual.is_processor, ..usual }),
            &samples(),
        );
    }
}

#[test]
fn the_samples_agree_when_split_at_inputs_workgroups_and_loops() {
    for adapter in each_driver() {
        let usual = adapter.info.limits.clone();
        let small =
            Limits { is_processor: false, inputs: 5, workgroups: 8, loop_iterations: 144, ..usual };
        let fits = |sample: &Sample| sample.with_spec(|spec| recipe(spec, &small)).is_some();
        let is_dense =
            |sample: &Sample| ["matmul", "conv"].iter().any(|name| sample.name.starts_with(name));
        let samples = Vec::from_iter(
            samples().into_iter().filter(|sample| !is_dense(sample) || fits(sample)),
        );
        assert_agreement(&adapter, Some(small), &samples);
    }
}

#[test]
fn operands_just_past_a_window_are_split() {
    for adapter in
        each_driver().iter().filter(|adapter| adapter.info.limits.dialect == Dialect::Wgsl)
    {
        for sample in samples() {
            let inputs = sample.inputs.iter().map(|x| (x.dtype(), x.count()));
            let sizes = inputs
                .chain(sample.outputs.iter().copied())
                .map(|(dtype, count)| dtype.size() * count);
            let window_bytes = (sizes.max().unwrap() as u64).next_power_of_two() / 2;
            let limits =
                Limits { window_bytes, is_processor: false, ..adapter.info.limits.clone() };
            // The shaders of one op differ from another's only in their arithmetic.
            let is_plain_op = matches!(&sample.prim, Prim::Map(map) if map.expr.terms.len() < 4);
            if window_bytes >= 256 && !is_plain_op {
                assert_agreement(adapter, Some(limits), &[sample]);
            }
        }
    }
}

#[test]
fn a_fault_in_the_values_is_an_error_and_leaves_the_device_usable() {
    let spoiled = |name: &str, number: i64| {
        let mut sample = sample(name);
        let (dtype, mut numbers) = (sample.inputs[1].dtype(), sample.inputs[1].to_i64s().unwrap());
        *numbers.last_mut().unwrap() = number;
        sample.inputs[1] = Value::from_i64s(dtype, [numbers.len()], &numbers).unwrap();
        sample
    };
    let faulty = [
        spoiled("gather-float32-by-int32", 5),
        spoiled("gather-float32-by-int32", -1),
        spoiled("gather-float32-by-int64", 1 << 32),
        spoiled("scatter-150-float32", 11),
        spoiled("map-floormod-int32", 0),
        spoiled("map-pow-int64", -1),
    ];
    for adapter in each_driver() {
        let gpu = adapter.open(&Settings::default()).unwrap();
        for spoiled in &faulty {
            assert_eq!(
                run(&gpu, spoiled).unwrap_err().code(),
                Code::InvalidArgument,
                "{}",
                spoiled.name
            );
            run(&gpu, &sample(&spoiled.name)).unwrap();
        }
    }
}

/// The greatest error of a function, in units of 2^-23 of the result, or of `floor` if that is more.
fn accuracy(term: Term) -> Option<(f64, f64)> {
    use UnaryOp::*;
    Some(match term {
        Term::Unary(Gelu | GeluTanh | Lgamma | Digamma, _) => (48.0, 1.0),
        Term::Unary(IsNan | IsInf | IsFinite, _) => return None,
        Term::Unary(Erfc | Erfinv | Ndtri | BesselI0e | BesselI1e, _) => (16.0, 1e-30),
        Term::Unary(HardSwish, _) => (8.0, 1.0),
        Term::Binary(BinaryOp::Pow, ..) => (64.0, 1e-30),
        Term::Unary(..) | Term::Binary(BinaryOp::Mod | BinaryOp::Atan2, ..) => (8.0, 1e-30),
        _ => return None,
    })
}

#[test]
fn functions_are_accurate_over_their_whole_range() {
    let sweep = |seed: u32| -> Vec<f64> {
        let number = |i: u32| {
            let unit =
                f64::from((i + seed).wrapping_mul(0x9e37_79b9 + 2 * seed)) / 2f64.powi(31) - 1.0;
            [unit, 15.0 * unit, 87.0 * unit, (69.0 * unit).exp(), -(20.0 * unit).exp()]
                [(i / (seed + 1)) as usize % 5]
        };
        (0..5000).map(|i| f64::from(number(i) as f32)).collect()
    };
    let gpus = Vec::from_iter(
        each_driver().iter().map(|adapter| adapter.open(&Settings::default()).unwrap()),
    );
    let mut faults = Vec::new();
    for mut sample in samples().into_iter().filter(|sample| sample.outputs[0].0 == DType::F32) {
        let Prim::Map(map) = &mut sample.prim else { continue };
        let Some((most, floor)) = accuracy(*map.expr.terms.last().unwrap()) else { continue };
        let inputs = Vec::from_iter((0..sample.inputs.len() as u32).map(sweep));
        map.shape = [5000].into();
        let mut run_as = |device: &dyn Device, dtype| {
            sample.inputs =
                inputs.iter().map(|x| Value::from_f64s(dtype, [5000], x).unwrap()).collect();
            sample.outputs = vec![(dtype, 5000)];
            Value::from_bytes(dtype, [5000], &run(device, &sample).unwrap()[0])
                .unwrap()
                .to_f64s()
                .unwrap()
        };
        let exact = run_as(&Cpu::new(Some(1)), DType::F64);
        let results = Vec::from_iter(gpus.iter().map(|gpu| run_as(gpu, DType::F32)));
        for (gpu, got) in gpus.iter().zip(results) {
            let error = |i: usize| match (got[i], exact[i]) {
                (x, y) if x == f64::from(y as f32) || x.is_nan() && y.is_nan() => 0.0,
                (x, y) => ((x - y).abs() / y.abs().max(floor) * 2f64.powi(23)).min(f64::MAX),
            };
            let worst = (0..5000).max_by(|&a, &b| error(a).total_cmp(&error(b))).unwrap();
            if error(worst) > most {
                let at = Vec::from_iter(inputs.iter().map(|x| x[worst]));
                faults.push(format!(
                    "{} of {at:?} on {} is off by {:.1e}",
                    sample.name,
                    gpu.info(),
                    error(worst)
                ));
            }
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

/// OpenCL chooses its drivers once, so the test starts itself again with Oclgrind as the only one.
#[test]
fn oclgrind_finds_no_race_or_stray_access() {
    const LIBRARY: &str = "/usr/lib/oclgrind/liboclgrind-rt-icd.so";
    if std::env::var_os("OCLGRIND_LOG").is_some() {
        let adapter = adapter(Api::OpenCl).unwrap();
        assert!(adapter.info.name.contains("Oclgrind"), "{}", adapter.info);
        let usual = adapter.info.limits.clone();
        assert_agreement(&adapter, None, &samples());
        let other =
            Limits { is_processor: !usual.is_processor, inputs: 5, workgroups: 64, ..usual };
        return assert_agreement(&adapter, Some(other), &samples());
    }
    if !std::path::Path::new(LIBRARY).exists() {
        assert!(
            std::env::var_os("TENREC_REQUIRE_GPUS").is_none_or(|value| value != "1"),
            "{LIBRARY} is missing"
        );
        return writeln!(std::io::stderr(), "skipped Oclgrind: {LIBRARY} is missing").unwrap();
    }
    let log = tempfile::NamedTempFile::new().unwrap();
    let mut test = Command::new(std::env::current_exe().unwrap());
    test.arg("oclgrind").env("OCL_ICD_VENDORS", LIBRARY).env("OCLGRIND_LOG", log.path());
    // It misreads some of what its own optimiser emits, such as vectors of bits.
    test.env("OCLGRIND_BUILD_OPTIONS", "-cl-opt-disable");
    let output = test.env("OCLGRIND_DATA_RACES", "1").output().unwrap();
    assert_eq!(std::fs::read_to_string(log.path()).unwrap(), "");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stdout));
}
