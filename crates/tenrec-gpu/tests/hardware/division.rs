//! Hardware that divides by multiplying with a reciprocal, and one that is not even the nearest.

use std::sync::Arc;

use tenrec_core::prim::{Axis, Prim, ReduceOp};
use tenrec_core::{DType, Download, Result, Value};
use tenrec_gpu::doctor::run_sample;
use tenrec_gpu::{Api, Dispatch, Driver, Gpu, Info, Resource, Sample, Settings, Source, testing};

use crate::sample;

struct ByReciprocal(Arc<dyn Driver>);

/// Rewrites `float4 v3 = v1 / v2;`. Like a GPU's, the reciprocal is zero below the normal range.
fn rewritten(line: &str) -> Option<String> {
    let (name, (x, y)) =
        line.split_once(" = ").and_then(|(a, b)| Some((a, b.split_once(" / ")?)))?;
    let (lanes, y) = (name.trim().strip_prefix("float")?.split(' ').next()?, y.strip_suffix(';')?);
    let near = format!("as_float{lanes}(as_uint{lanes}(1.0f / {y}) + (as_uint{lanes}({y}) & 1u))");
    Some(format!(
        "{name} = {x} * (fabs({y}) > 0x1p126f ? copysign((float{lanes})0, {y}) : {near});"
    ))
}

impl Driver for ByReciprocal {
    fn compile(&self, source: &Source, _: Option<&[u8]>) -> Result<Resource> {
        let lines = source.text.lines().map(|line| rewritten(line).unwrap_or(line.into()) + "\n");
        self.0.compile(&Source { text: lines.collect(), ..source.clone() }, None)
    }

    fn info(&self) -> &Info {
        self.0.info()
    }

    fn allocate(&self, bytes: u64) -> Result<Resource> {
        self.0.allocate(bytes)
    }

    fn write(&self, buffer: &Resource, offset: usize, bytes: &[u8]) -> Result<()> {
        self.0.write(buffer, offset, bytes)
    }

    fn submit(&self, batch: &mut Vec<Dispatch>) -> Result<()> {
        self.0.submit(batch)
    }

    fn read(&self, buffer: &Resource, bytes: usize) -> Download {
        self.0.read(buffer, bytes)
    }

    fn loss(&self) -> Option<String> {
        self.0.loss()
    }
}

fn mock() -> Option<Gpu> {
    let driver = ByReciprocal(testing::adapter(Api::OpenCl)?.driver().unwrap());
    Some(Gpu::new(Arc::new(driver), &Settings::default()))
}

fn floats(gpu: &Gpu, mut sample: Sample, inputs: &[&[f32]], count: usize) -> Vec<f32> {
    if let Prim::Map(map) = &mut sample.prim {
        map.shape = [count].into();
    }
    sample.inputs = inputs.iter().map(|it| Value::vector(it).unwrap()).collect();
    sample.outputs = vec![(DType::F32, count)];
    bytemuck::pod_collect_to_vec(pollster::block_on(run_sample(gpu, &sample)).unwrap()[0].bytes())
}

#[test]
fn quotients_are_correctly_rounded() {
    let mut pairs = Vec::from_iter(
        (1..=1000).flat_map(|y| [1, 3, 7, 1000].map(|times| ((y * times) as f32, y as f32))),
    );
    pairs.extend([(3e38, 2e38), (f32::INFINITY, -3e38), (0.0, 3e38), (3e38, 0.5), (1.0, 0.0)]);
    // Mantissas of all kinds, with exponents that keep the quotient in the normal range.
    let random = |i: u32| {
        f32::from_bits(
            (i.wrapping_mul(0x9e37_79b9).rotate_left(13).wrapping_mul(0x85eb_ca6b) & 0x9fff_ffff)
                + 0x3000_0000,
        )
    };
    pairs.extend((0..100_000).map(|i| (random(2 * i), random(2 * i + 1))));
    let (x, y): (Vec<f32>, Vec<f32>) = pairs.into_iter().unzip();

    let plain = testing::each_driver().into_iter().map(|it| it.open(&Settings::default()).unwrap());
    for gpu in mock().into_iter().chain(plain) {
        let [quotients, floors] = ["map-div-float32", "map-floordiv-float32"]
            .map(|name| floats(&gpu, sample(name), &[&x, &y], x.len()));
        for (i, (x, y)) in x.iter().zip(&y).enumerate() {
            assert_eq!(
                (quotients[i], floors[i]),
                (x / y, (x / y).floor()),
                "{x} / {y} on {}",
                gpu.info()
            );
        }
    }
}

#[test]
fn the_mean_of_equal_numbers_is_that_number() {
    let Some(gpu) = mock() else { return };
    let [one] = floats(&gpu, sample("map-reciprocal-float32"), &[&[1.000_000_1]], 1)[..] else {
        panic!()
    };
    assert_ne!(one, 1.0 / 1.000_000_1, "the mock divides exactly");
    for len in 2..200 {
        let prim = Prim::Reduce(ReduceOp::Mean, Axis { outer: 1, len, inner: 1 });
        let mean = Sample { prim, ..sample("map-div-float32") };
        assert_eq!(floats(&gpu, mean, &[&vec![3.0; len]], 1), [3.0], "of {len}");
    }
}
