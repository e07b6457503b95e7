use tenrec_core::Code::{InvalidArgument, Unimplemented};
use tenrec_ops::attrs;

use super::*;

fn floats(shape: &[usize], elements: &[f32]) -> Value {
    tensor(shape, elements)
}

/// 1, 2, 3 and so on.
fn counting(shape: &[usize]) -> Value {
    let count = shape.iter().product::<usize>();
    floats(shape, &Vec::from_iter((1..=count).map(|n| n as f32)))
}

/// Numbers in `[-1, 1)` that depend only on the shape and the seed.
pub fn noise(shape: &[usize], seed: u64) -> Value {
    let mut random = fastrand::Rng::with_seed(seed);
    let count = shape.iter().product::<usize>();
    floats(shape, &Vec::from_iter((0..count).map(|_| random.f32() * 2.0 - 1.0)))
}

pub fn sizes_of(value: &Value) -> Value {
    Value::from_i64s(DType::I32, [value.shape().rank()], &value.shape().to_i64s()).unwrap()
}

/// For `y` linear in `x`, the gradient `dx` that `dy` gives satisfies `x . dx = y . dy`.
#[track_caller]
pub fn assert_adjoint([x, dx]: [&Value; 2], [y, dy]: [&Value; 2]) {
    let dot = |a: &Value, b: &Value| -> f64 {
        assert_eq!(a.shape(), b.shape());
        a.to_f64s().unwrap().iter().zip(b.to_f64s().unwrap()).map(|(a, b)| a * b).sum()
    };
    let (inputs, outputs) = (dot(x, dx), dot(y, dy));
    assert!((inputs - outputs).abs() < 1e-3 && outputs != 0.0, "{inputs} is not {outputs}");
}

fn sliding(stride: i32, padding: &str) -> Attrs {
    attrs! { "strides" => [1, stride, stride, 1], "padding" => padding }
}

#[test]
fn cross_entropy_takes_dense_or_sparse_labels() {
    let logits = floats(&[1, 2], &[0.0, 3f32.ln()]);
    let sparse = "SparseSoftmaxCrossEntropyWithLogits";
    for (op, labels) in
        [("SoftmaxCrossEntropyWithLogits", floats(&[1, 2], &[1.0, 0.0])), (sparse, vector(&[0]))]
    {
        let outputs = run_all(op, attrs! {}, &[logits.clone(), labels]);
        assert_close(&outputs[0], &vector(&[4f32.ln()]));
        assert_close(&outputs[1], &floats(&[1, 2], &[-0.75, 0.75]));
    }
    assert_fails(sparse, attrs! {}, &[logits, vector(&[2])], InvalidArgument, "2");
}

#[test]
fn convolutions_pad_stride_and_dilate() {
    let inputs = [counting(&[1, 3, 3, 1]), floats(&[2, 2, 1, 1], &[1.0; 4])];
    let explicit = sliding(2, "EXPLICIT").with("explicit_paddings", [0, 0, 1, 0, 1, 0, 0, 0]);
    let table: [(Attrs, usize, &[f32]); 4] = [
        (sliding(1, "VALID"), 2, &[12.0, 16.0, 24.0, 28.0]),
        (sliding(2, "SAME"), 2, &[12.0, 9.0, 15.0, 9.0]),
        (explicit, 2, &[1.0, 5.0, 11.0, 28.0]),
        (sliding(1, "VALID").with("dilations", [1, 2, 2, 1]), 1, &[20.0]),
    ];
    for (attrs, side, sums) in table {
        assert_close(&run("Conv2D", attrs, &inputs), &floats(&[1, side, side, 1], sums));
    }
    let line = attrs! {
        "strides" => [1; 3], "padding" => "VALID", "data_format" => "CHANNELS_FIRST", "groups" => 2,
    };
    let inputs = [counting(&[1, 2, 3]), counting(&[2, 1, 2])];
    assert_close(&run("Conv", line, &inputs), &floats(&[1, 2, 2], &[7.0, 11.0, 28.0, 34.0]));
}

#[test]
fn convolution_gradients_are_adjoint_in_every_form() {
    let planar = attrs! {
        "strides" => [1, 1, 2, 1], "dilations" => [1, 1, 1, 2], "data_format" => "NCHW",
        "padding" => "EXPLICIT", "explicit_paddings" => [0, 0, 0, 0, 2, 0, 1, 1],
    };
    let volume = attrs! { "strides" => [1, 2, 1, 2, 1], "padding" => "SAME" };
    let table: [(_, _, _, &[usize], &[usize]); 4] = [
        ("Conv2D", "", sliding(2, "SAME"), &[2, 5, 6, 3], &[3, 3, 3, 4]),
        ("Conv2D", "", planar.clone(), &[2, 4, 5, 6], &[3, 2, 2, 6]),
        ("DepthwiseConv2dNative", "", planar, &[2, 4, 5, 6], &[3, 2, 4, 2]),
        ("Conv3D", "V2", volume, &[1, 3, 4, 5, 2], &[2, 2, 3, 2, 3]),
    ];
    for (op, version, attrs, input, filter) in table {
        let (x, filter) = (noise(input, 1), noise(filter, 2));
        let y = run(op, attrs.clone(), &[x.clone(), filter.clone()]);
        let dy = noise(y.shape(), 3);
        let gradient = |of: &str, first: Value, second: Value| {
            run(&format!("{op}Backprop{of}{version}"), attrs.clone(), &[first, second, dy.clone()])
        };
        assert_adjoint([&x, &gradient("Input", sizes_of(&x), filter.clone())], [&y, &dy]);
        assert_adjoint([&filter, &gradient("Filter", x, sizes_of(&filter))], [&y, &dy]);
    }
}

#[test]
fn convolutions_refuse_what_does_not_fit() {
    let x = counting(&[1, 3, 3, 3]);
    let table: [(Attrs, &[usize], Code, &str); 5] = [
        (sliding(1, "VALID"), &[1, 1, 2, 2], InvalidArgument, "no multiple of the filter's 2"),
        (sliding(1, "VALID"), &[5, 1, 3, 1], InvalidArgument, "spans 5"),
        (sliding(0, "SAME"), &[1, 1, 3, 1], InvalidArgument, "positive"),
        (sliding(1, "EXPLICIT"), &[1, 1, 3, 1], InvalidArgument, "8 entries"),
        (sliding(1, "SAME").with("strides", [2; 4]), &[1, 1, 3, 1], Unimplemented, "batch"),
    ];
    for (attrs, filter, code, words) in table {
        assert_fails("Conv2D", attrs, &[x.clone(), counting(filter)], code, words);
    }
}

#[test]
fn fused_ops_apply_their_steps_in_order() {
    let (bias, alpha) = (vector(&[-3f32, 5.0]), vector(&[0.5f32, 0.1]));
    let table: [(&[&str], &[&Value], [f32; 2]); 4] = [
        (&["BiasAdd", "Relu6"], &[&bias], [0.0, 6.0]),
        (&["BiasAdd", "Prelu"], &[&bias, &alpha], [-1.0, 7.0]),
        (&["BiasAdd", "LeakyRelu"], &[&bias], [-0.4, 7.0]),
        (&["NoOp", "Relu"], &[], [1.0, 2.0]),
    ];
    for (op, rank) in [("_FusedConv2D", 4), ("FusedDepthwiseConv2dNative", 4), ("_FusedMatMul", 2)]
    {
        let shape = &[1, 1, 1, 2][4 - rank..];
        for (steps, args, want) in table {
            let mut inputs = vec![counting(&vec![1; rank]), counting(shape)];
            inputs.extend(args.iter().copied().cloned());
            let attrs = sliding(1, "SAME").with("fused_ops", steps.to_vec());
            assert_close(&run(op, attrs, &inputs), &floats(shape, &want));
        }
    }
    let inputs = [counting(&[1, 1]), counting(&[1, 2])];
    let fusing = |step: &str| attrs! { "fused_ops" => [step] };
    assert_fails("_FusedMatMul", fusing("BiasAdd"), &inputs, InvalidArgument, "take 1 args");
    assert_fails("_FusedMatMul", fusing("Cos"), &inputs, Unimplemented, "these can");
}

#[test]
fn pools_leave_out_the_padding() {
    let (x, attrs) = ([counting(&[1, 3, 3, 1])], sliding(2, "SAME").with("ksize", [1, 2, 2, 1]));
    let maxima = run_all("MaxPoolWithArgmax", attrs.clone(), &x);
    assert_close(&maxima[0], &floats(&[1, 2, 2, 1], &[5.0, 6.0, 8.0, 9.0]));
    assert_close(&maxima[1], &tensor(&[1, 2, 2, 1], &[4i64, 5, 7, 8]));
    assert_close(&run("AvgPool", attrs, &x), &floats(&[1, 2, 2, 1], &[3.0, 4.5, 7.5, 9.0]));
    let vast = sliding(1, "SAME").with("ksize", [1, i32::MAX, i32::MAX, 1]);
    assert_close(&run("AvgPool", vast, &x), &floats(&[1, 3, 3, 1], &[5.0; 9]));
    let deep = attrs! { "ksize" => [1, 1, 1, 2], "strides" => [1, 1, 1, 2], "padding" => "VALID" };
    let maxima = run("MaxPool", deep, &[counting(&[1, 1, 1, 4])]);
    assert_close(&maxima, &floats(&[1, 1, 1, 2], &[2.0, 4.0]));
}

#[test]
fn pool_gradients_are_adjoint_with_channels_first() {
    let attrs = attrs! {
        "ksize" => [1, 1, 3, 2], "strides" => [1, 1, 2, 1], "padding" => "SAME",
        "data_format" => "NCHW",
    };
    let (x, dy) = (noise(&[2, 3, 5, 4], 1), noise(&[2, 3, 3, 4], 2));
    let run = |op, inputs: &[&Value]| {
        run(op, attrs.clone(), &Vec::from_iter(inputs.iter().copied().cloned()))
    };
    let (means, maxima) = (run("AvgPool", &[&x]), run("MaxPool", &[&x]));
    assert_adjoint([&x, &run("AvgPoolGrad", &[&sizes_of(&x), &dy])], [&means, &dy]);
    assert_adjoint([&x, &run("MaxPoolGrad", &[&x, &maxima, &dy])], [&maxima, &dy]);
    assert_close(&run("MaxPoolGradGrad", &[&x, &maxima, &x]), &maxima);
}

#[test]
fn a_beam_adds_up_the_alignments_of_a_label() {
    // Two blanks are the likeliest alignment, but the other three all spell the label.
    let inputs = [floats(&[2, 1, 2], &[0.4f32, 0.6, 0.4, 0.6].map(f32::ln)), vector(&[2])];
    let search = |paths: i32| attrs! { "beam_width" => 4, "top_paths" => paths };
    let outputs = run_all("CTCBeamSearchDecoder", search(2), &inputs);
    assert_eq!(outputs[2..4], [vector(&[0i64]), vector::<i64>(&[])]);
    assert_close(&outputs[6], &floats(&[1, 2], &[0.64f32, 0.36].map(f32::ln)));
    assert_fails("CTCBeamSearchDecoder", search(3), &inputs, Code::InvalidArgument, "only 2 of 3");
}

#[test]
fn the_ctc_loss_counts_every_alignment() {
    let logits = floats(&[2, 1, 2], &[0.4f32, 0.6, 0.4, 0.6].map(f32::ln));
    let mut inputs = [logits, tensor(&[1, 2], &[0i64, 0]), vector(&[0]), vector(&[2])];
    let outputs = run_all("CTCLoss", attrs! {}, &inputs);
    assert_close(&outputs[0], &floats(&[1], &[-0.64f32.ln()]));
    // Alignments with a weight of 0.4 in 0.64 have the label at each step.
    assert_close(&outputs[1], &floats(&[2, 1, 2], &[-0.225, 0.225, -0.225, 0.225]));
    inputs[3] = vector(&[3]);
    assert_fails("CTCLoss", attrs! {}, &inputs, Code::InvalidArgument, "3 of 2 time steps");
}

#[test]
fn partial_shapes_give_what_is_certain() {
    let (known, unknown) = (|dims| Known::Shape(DType::F32, dims), || Known::Nothing(DType::F32));
    let same = || sliding(2, "SAME").with("ksize", [1, 3, 3, 1]);
    let image = || known(&[-1, 9, -1, 3]);
    assert_eq!(infer("Conv2D", same(), &[image(), unknown()]), ["[?,5,?,?]"]);
    let depthwise = infer("DepthwiseConv2dNative", same(), &[unknown(), known(&[3, 3, 3, 2])]);
    assert_eq!(depthwise, ["[?,?,?,6]"]);
    assert_eq!(infer("MaxPool", same(), &[image()]), ["[?,5,?,3]"]);
    assert_eq!(infer("BiasAdd", attrs! {}, &[known(&[2, -1]), known(&[7])]), ["[2,7]"]);
}
