//! A driver that miscompiles a shader.

use std::path::Path;
use std::sync::Arc;

use tenrec_core::prim::{Prim, Term, UnaryOp};
use tenrec_core::{Code, Device};
use tenrec_cpu::Cpu;
use tenrec_gpu::testing::each_driver;
use tenrec_gpu::{Adapter, Call, Fault, Faults, Gpu, Limits, Reference, Sample, Settings, Tile};

use crate::{attempt, sample};

/// As a new process would.
fn open(adapter: &Adapter, cache: &Path) -> Gpu {
    let reference = Some(Arc::new(Reference::new(Arc::new(Cpu::new(Some(1))))));
    adapter.open_later(&Settings { reference, cache: Some(cache.into()), ..Settings::default() })
}

fn supports(gpu: &Gpu, sample: &Sample) -> bool {
    sample.with_spec(|spec| gpu.supports(spec))
}

#[test]
fn a_wrong_shader_is_found_once_and_avoided_from_its_first_use() {
    let [tanh, exp] = ["map-tanh-float32", "map-exp-float32"].map(sample);
    let mut fused = exp.clone();
    let Prim::Map(map) = &mut fused.prim else { unreachable!() };
    map.expr.terms.push(Term::Unary(UnaryOp::Tanh, 1));
    for adapter in each_driver() {
        let (faults, cache) = (Faults::default(), tempfile::tempdir().unwrap());
        let faulty = adapter.with_faults(&faults);
        let gpu = open(&faulty, cache.path());
        faults.inject(Some(Call::Read), 0, Fault::Corruption);
        let error = attempt(&gpu, &tanh).unwrap_err();
        assert!(error.code() == Code::Unimplemented && error.message().contains("is wrong on"));
        assert_eq!([&tanh, &exp].map(|it| supports(&gpu, it)), [false, true]);
        // A check of the very same source compiles nothing more.
        assert_eq!((gpu.counts().reads, gpu.counts().compiles), (2, 2));
        assert!(!supports(&gpu, &fused));

        let later = open(&faulty, cache.path());
        assert_eq!([&tanh, &exp, &fused].map(|it| supports(&later, it)), [false, true, false]);
        assert_eq!(later.counts().launches, 0);

        let (reference, cache) = (Some(Arc::new(Reference::remembered())), cache.path());
        let hosted = Settings { reference, cache: Some(cache.into()), ..Settings::default() };
        let hosted = adapter.open(&hosted).unwrap();
        assert!(!supports(&hosted, &tanh) && supports(&hosted, &sample("map-sin-float32")));
        assert_eq!(hosted.counts().launches, 0);

        let mut updated = adapter.clone();
        updated.info.driver += " and a fix";
        attempt(&open(&updated, cache), &tanh).unwrap();
    }
}

#[test]
fn each_tile_is_checked_itself() {
    let sample = sample("matmul-whole-blocks");
    for adapter in each_driver() {
        let limits = Limits { is_processor: false, ..adapter.info.limits.clone() };
        let reference = Some(Arc::new(Reference::new(Arc::new(Cpu::new(Some(1))))));
        let settings = Settings { reference, limits: Some(limits.clone()), ..Settings::default() };
        let faults = Faults::default();
        for tile in Tile::all(&limits) {
            let settings = Settings { tile: Some(tile), ..settings.clone() };
            let gpu = adapter.with_faults(&faults).open_later(&settings);
            faults.inject(Some(Call::Read), 0, Fault::Corruption);
            let error = attempt(&gpu, &sample).unwrap_err();
            assert!(error.message().starts_with(&format!("product-{tile} is wrong")), "{error}");
        }
    }
}

#[test]
fn a_loss_during_a_check_is_no_verdict() {
    let sample = sample("matmul-tiles");
    for adapter in each_driver() {
        let (faults, cache) = (Faults::default(), tempfile::tempdir().unwrap());
        let faulty = adapter.with_faults(&faults);
        faults.inject(Some(Call::Submit), 0, Fault::SilentLoss);
        let error = attempt(&open(&faulty, cache.path()), &sample).unwrap_err();
        assert_eq!(error.code(), Code::Unavailable);
        attempt(&open(&faulty, cache.path()), &sample).unwrap();
    }
}
