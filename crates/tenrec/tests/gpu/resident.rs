//! Host ops that stay on the GPU when their data is there.

use tenrec::{Context, Op, Tensor};

use crate::owned::{contexts, vector};
use crate::{assert_close, counted, floats};

/// Numbers from 0 to 1 that `context` has computed.
fn noise(context: &Context, shape: &[usize]) -> Tensor {
    let number = |i: usize| ((i as u32).wrapping_mul(0x9e37_79b9) >> 22) as f32 / -1024.0;
    let numbers = Vec::from_iter((0..shape.iter().product()).map(|i| number(i * i + shape.len())));
    run("Abs", &[&Tensor::new(shape, &numbers).unwrap().in_context(context)])
}

fn run(op: &str, inputs: &[&Tensor]) -> Tensor {
    Op::new(op).inputs(inputs.iter().copied()).run().unwrap().remove(0)
}

/// Compares `work` on each GPU with the CPU. Its second run must read back only `reads` times.
fn assert_resident(reads: u64, tolerance: f32, work: impl Fn(&Context) -> Vec<Tensor>) {
    let expected = work(&Context::builder().device("cpu").build().unwrap());
    for context in contexts() {
        work(&context);
        let (results, counts) = counted(&context, || work(&context));
        assert_eq!(counts.reads, reads);
        for (got, expected) in results.iter().zip(&expected) {
            assert_close(&floats(got), &floats(expected), tolerance);
        }
    }
}

#[test]
fn fourier_transforms_read_nothing_back() {
    assert_resident(0, 2e-4, |context| {
        let mut results = Vec::new();
        for lengths in [&[350][..], &[1], &[111], &[6, 5]] {
            let shape =
                Vec::from_iter([3].into_iter().chain(lengths.iter().map(|&len| len as usize + 1)));
            let (lengths, axes) = (vector::<i32>(context, lengths), ["", "2D"][lengths.len() - 1]);
            let spectrum = run(&format!("RFFT{axes}"), &[&noise(context, &shape), &lengths]);
            let back = run(&format!("IFFT{axes}"), &[&spectrum]);
            results.extend(["Real", "Imag", "ComplexAbs"].map(|part| run(part, &[&spectrum])));
            results.push(run("Imag", &[&back]));
            results.push(run(&format!("IRFFT{axes}"), &[&back, &lengths]));
        }
        results
    });
}

#[test]
fn a_transform_with_large_tables_is_left_to_the_host() {
    for (len, reads) in [(2048, 0), (1009, 1), (4096, 1)] {
        assert_resident(reads, 1e-3, |context| {
            let signal = noise(context, &[len as usize]);
            vec![run("Real", &[&run("RFFT", &[&signal, &vector(context, &[len])])])]
        });
    }
}

#[test]
fn padded_suppression_reads_nothing_back() {
    assert_resident(0, 0.0, |context| {
        let (boxes, scores) = (noise(context, &[300, 4]), noise(context, &[300]));
        let suppress = |least: f32| {
            let rules =
                [Tensor::new([], &[12]), Tensor::new([], &[0.2f32]), Tensor::new([], &[least])];
            let op = Op::new("NonMaxSuppressionV4").attr("pad_to_max_output_size", true);
            let op = op
                .inputs([&boxes, &scores])
                .inputs(&rules.map(|it| it.unwrap().in_context(context)));
            op.run().unwrap().into_iter().map(|it| it.cast(tenrec::DType::F32).unwrap())
        };
        [0.1, 0.98, 2.0].into_iter().flat_map(suppress).collect()
    });
}
