//! The habits of real GPUs and their drivers, each played by a mock over a software driver.

#![cfg(target_os = "linux")]

mod division;
mod firefox;
mod first_use;
mod mocked;
mod submissions;

use pollster::block_on;
use tenrec_core::Result;
use tenrec_cpu::Cpu;
use tenrec_gpu::doctor::run_sample;
use tenrec_gpu::{Gpu, Sample, samples};

fn sample(name: &str) -> Sample {
    samples().into_iter().find(|sample| sample.name == name).expect(name)
}

/// Runs `sample`, and panics if that succeeds with wrong numbers.
fn attempt(gpu: &Gpu, sample: &Sample) -> Result<()> {
    let expected = block_on(run_sample(&Cpu::new(Some(1)), sample)).unwrap();
    let got = block_on(run_sample(gpu, sample))?;
    let mismatch = sample.mismatch(0, got[0].bytes(), expected[0].bytes());
    assert_eq!(mismatch, None, "{} on {}", sample.name, gpu.info());
    Ok(())
}
