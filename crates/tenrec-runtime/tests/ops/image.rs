use tenrec_core::Code::{InvalidArgument, OutOfRange};
use tenrec_ops::attrs;

use super::nn::{assert_adjoint, noise};
use super::*;

/// One image of one row and one channel.
fn row(pixels: &[f32]) -> Value {
    tensor(&[1, 1, pixels.len(), 1], pixels)
}

#[test]
fn resizing_follows_the_grid() {
    let (corners, centers) =
        (attrs! { "align_corners" => true }, attrs! { "half_pixel_centers" => true });
    let table: [(&str, &Attrs, &[f32]); 7] = [
        ("ResizeBilinear", &attrs! {}, &[0.0, 3.0, 6.0, 6.0]),
        ("ResizeBilinear", &corners, &[0.0, 2.0, 4.0, 6.0]),
        ("ResizeBilinear", &centers, &[0.0, 1.5, 4.5, 6.0]),
        ("ResizeBicubic", &attrs! {}, &[0.0, 3.0, 6.0, 6.5625]),
        ("ResizeArea", &attrs! {}, &[0.0, 3.0, 6.0]),
        ("ResizeNearestNeighbor", &attrs! {}, &[0.0, 0.0, 6.0]),
        ("ResizeNearestNeighbor", &centers, &[0.0, 6.0, 6.0]),
    ];
    for (op, attrs, want) in table {
        let inputs = [row(&[0.0, 6.0]), vector(&[1, want.len() as i32])];
        assert_close(&run(op, attrs.clone(), &inputs), &row(want));
    }
    let inputs = [row(&[1.0]), vector(&[1, 0])];
    assert_fails("ResizeBilinear", attrs! {}, &inputs, InvalidArgument, "must be positive");
}

#[test]
fn gradients_of_resampling_are_adjoint() {
    let (x, dy, size) = (noise(&[2, 5, 4, 3], 1), noise(&[2, 3, 9, 3], 2), vector(&[3, 9]));
    let (scale, shift) = (vector(&[0.6f32, 2.0]), vector(&[0f32, 1.5]));
    let (boxes, images) = (noise(&[2, 4], 3), vector(&[1, 0]));
    let (original, whole) = (vector(&[5, 4]), vector(&[2, 5, 4, 3]));
    let table: [(&str, &str, &[&Value], &[&Value]); 5] = [
        ("ResizeBilinear", "Grad", &[&x, &size], &[&dy, &x]),
        ("ResizeBicubic", "Grad", &[&x, &size], &[&dy, &x]),
        ("ResizeNearestNeighbor", "Grad", &[&x, &size], &[&dy, &original]),
        ("ScaleAndTranslate", "Grad", &[&x, &size, &scale, &shift], &[&dy, &x, &scale, &shift]),
        (
            "CropAndResize",
            "GradImage",
            &[&x, &boxes, &images, &size],
            &[&dy, &boxes, &images, &whole],
        ),
    ];
    let run = |op: &str, inputs: &[&Value]| {
        let attrs = attrs! { "half_pixel_centers" => true, "T" => DType::F32 };
        run(op, attrs, &Vec::from_iter(inputs.iter().copied().cloned()))
    };
    for (op, suffix, forward, backward) in table {
        assert_adjoint([&x, &run(&format!("{op}{suffix}"), backward)], [&run(op, forward), &dy]);
    }
}

#[test]
fn crops_extrapolate_and_check_their_image() {
    let boxes = tensor(&[1, 4], &[0f32, 0.5, 0.0, 1.5]);
    let inputs = |image: i32| [row(&[0.0, 6.0]), boxes.clone(), vector(&[image]), vector(&[1, 3])];
    let attrs = attrs! { "extrapolation_value" => -1f32 };
    assert_close(&run("CropAndResize", attrs.clone(), &inputs(0)), &row(&[3.0, 6.0, -1.0]));
    assert_fails("CropAndResize", attrs, &inputs(1), OutOfRange, "image 1");
    let attrs = attrs! {
        "centered" => false, "normalized" => false, "uniform_noise" => false, "noise" => "zero",
    };
    let inputs = [row(&[1.0, 2.0]), vector(&[1, 2]), tensor(&[1, 2], &[0f32, 1.0])];
    assert_close(&run("ExtractGlimpseV2", attrs, &inputs), &row(&[2.0, 0.0]));
}

/// A red pixel and then a blue one.
const GIF: &[u8] =
    b"GIF89a\x02\0\x01\0\x80\0\0\xff\0\0\0\0\xff,\0\0\0\0\x02\0\x01\0\0\x02\x02\x44\x0a\0;";
const BMP: &[u8] =
    b"BM\x3e\0\0\0\0\0\0\0\x36\0\0\0\x28\0\0\0\x02\0\0\0\x01\0\0\0\x01\0\x18\0\0\0\0\0\
    \0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\xff\xff\0\0\0\0";

#[test]
fn decoding_goes_by_the_contents() {
    let image = tensor(&[1, 2, 3], &[255u8, 0, 0, 0, 0, 255]);
    let png = [run("EncodePng", attrs! {}, std::slice::from_ref(&image))];
    assert_close(&run("DecodeJpeg", attrs! {}, &png), &image);
    assert_close(&run("DecodePng", attrs! {}, &[Value::string(GIF)]), &image);
    assert_close(&run("DecodeBmp", attrs! {}, &[Value::string(BMP)]), &image);
    assert_close(
        &run("DecodePng", attrs! { "channels" => 1 }, &png),
        &tensor(&[1, 2, 1], &[76u8, 29]),
    );
    assert_fails("DecodeBmp", attrs! {}, &png, InvalidArgument, "a PNG file");
}

#[test]
fn a_jpeg_keeps_a_flat_colour() {
    let flat =
        |height, width| tensor(&[height, width, 3], &[200u8, 100, 50].repeat(height * width));
    let file = [run("EncodeJpeg", attrs! { "quality" => 100 }, &[flat(9, 20)])];
    assert_close(&run("ExtractJpegShape", attrs! {}, &file), &vector(&[9, 20, 3]));
    assert_close(&run("DecodeJpeg", attrs! {}, &file), &flat(9, 20));
    assert_close(&run("DecodeJpeg", attrs! { "ratio" => 4 }, &file), &flat(3, 5));
    let inputs = |top: i32| [file[0].clone(), vector(&[top, 2, 4, 5])];
    assert_close(&run("DecodeAndCropJpeg", attrs! {}, &inputs(5)), &flat(4, 5));
    assert_fails("DecodeAndCropJpeg", attrs! {}, &inputs(6), InvalidArgument, "crop window");
}

#[test]
fn files_that_end_early_are_refused() {
    let image = [tensor(&[8, 8, 3], &Vec::from_iter((0..192).map(|n: u8| n.wrapping_mul(37))))];
    let wav = run("EncodeWav", attrs! {}, &[noise(&[9, 2], 1), scalar(8000)]);
    let [png, jpeg] = ["EncodePng", "EncodeJpeg"].map(|op| run(op, attrs! {}, &image));
    let images = [png, jpeg, Value::string(GIF), Value::string(BMP)];
    for (op, file) in
        images.map(|file| ("DecodeImage", file)).into_iter().chain([("DecodeWav", wav)])
    {
        let file = file.to_bytes().unwrap();
        for length in 0..file.len() * 3 / 4 {
            let result = try_run(op, attrs! {}, &[Value::string(file.slice(..length))]);
            assert_eq!(result.unwrap_err().code(), InvalidArgument);
        }
    }
}

#[test]
fn a_webp_file_gains_or_loses_alpha_and_survives_damage() {
    let files = recorded::calls_of_tensors().into_iter().filter(|(op, ..)| op == "DecodeImage");
    let files = files.map(|(.., inputs)| inputs[0].to_bytes().unwrap().clone());
    let (files, mut random) =
        (Vec::from_iter(files.filter(|it| it.starts_with(b"RIFF"))), fastrand::Rng::with_seed(1));
    assert_eq!(files.len(), 3);
    for file in files {
        let decode = |file: Bytes, channels: i32| {
            try_run("DecodeImage", attrs! { "channels" => channels }, &[Value::string(file)])
        };
        let [rgb, rgba] = [3, 4].map(|channels| decode(file.clone(), channels).unwrap().remove(0));
        let colours = rgba.bytes().unwrap().chunks(4).map(|pixel| &pixel[..3]);
        assert!(colours.eq(rgb.bytes().unwrap().chunks(3)));
        assert_eq!(decode(file.slice(..file.len() / 2), 0).unwrap_err().code(), InvalidArgument);
        // The sizes at its start are left alone, since large pictures take long.
        for at in 30..file.len() {
            let mut damaged = file.to_vec();
            damaged[at] = random.u8(..);
            assert!(
                decode(damaged.into(), 0).err().is_none_or(|error| error.code() == InvalidArgument)
            );
        }
    }
}

#[test]
fn partial_shapes_give_what_is_certain() {
    let inputs = [Known::Shape(DType::U8, &[-1, -1, -1, 3]), Known::Value(vector(&[7, 8]))];
    assert_eq!(infer("ResizeBilinear", attrs! {}, &inputs), ["[?,7,8,3]"]);
    let contents = [Known::Nothing(DType::String)];
    assert_eq!(infer("DecodeJpeg", attrs! { "channels" => 3 }, &contents), ["[?,?,3]"]);
}
