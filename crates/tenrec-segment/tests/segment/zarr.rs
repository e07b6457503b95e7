//! Zarr folders, as other programs write them and as we do.

use std::io::Write;

use serde_json::{Value as Json, json};

use super::tiff::*;
use super::*;

const SHAPE: [usize; 4] = [2, 3, HEIGHT, WIDTH];
const CHUNK: [usize; 3] = [2, 16, 16];

fn put(path: PathBuf, content: impl AsRef<[u8]>) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, content).unwrap();
}

/// The little-endian chunk of a channel. Its slices are the pages of [`value`].
fn chunk(channel: usize, cell: [usize; 3], is_transposed: bool) -> Vec<u8> {
    let reversed = |[a, b, c]: [usize; 3]| if is_transposed { [c, b, a] } else { [a, b, c] };
    let element = |point: [usize; 3]| {
        let [z, y, x] = [0, 1, 2].map(|axis| cell[axis] * CHUNK[axis] + point[axis]);
        value(z, channel, y, x).to_le_bytes()
    };
    points(reversed(CHUNK)).map(reversed).flat_map(element).collect()
}

fn multiscales() -> Json {
    let axes = ["c", "z", "y", "x"].map(|name| json!({ "name": name, "unit": "nanometer" }));
    let scale = |scale: [f64; 4]| json!([{ "type": "scale", "scale": scale }]);
    let level =
        json!({ "path": "s0", "coordinateTransformations": scale([1.0, 1000.0, 250.0, 250.0]) });
    json!({ "multiscales": [{ "axes": axes, "datasets": [level], "coordinateTransformations": scale([1.0, 2.0, 1.0, 1.0]) }] })
}

fn version_2(folder: &Path, compressor: Json, order: &str, encode: impl Fn(Vec<u8>) -> Vec<u8>) {
    let array = json!({
        "shape": SHAPE, "chunks": [1, 2, 16, 16], "dtype": "<u2", "fill_value": 7, "order": order,
        "compressor": compressor, "filters": null,
    });
    put(folder.join(".zattrs"), multiscales().to_string());
    put(folder.join("s0/.zarray"), array.to_string());
    for (c, cell @ [z, y, x]) in (0..2).flat_map(|c| points([2; 3]).map(move |cell| (c, cell))) {
        put(folder.join(format!("s0/{c}.{z}.{y}.{x}")), encode(chunk(c, cell, order == "F")));
    }
}

#[track_caller]
fn assert_whole(image: &Image) {
    assert_image(image, [1, 3, 2], |z, c| [z, c]);
    image.extent.region().tiles([2, 9, 17]).for_each(|at| assert_reads(image, at, |z, c| [z, c]));
    assert!(image.to_string().ends_with("pixel size 0.25 x 0.25 x 2 um"), "{image}");
}

fn zstandard(bytes: Vec<u8>) -> Vec<u8> {
    ruzstd::encoding::compress_to_vec(&bytes[..], ruzstd::encoding::CompressionLevel::Fastest)
}

/// One block of `len` bytes, with these streams.
fn blosc(flags: u8, len: usize, streams: &[Vec<u8>]) -> Vec<u8> {
    let long = |number: usize| (number as u32).to_le_bytes().to_vec();
    let body = Vec::from_iter(streams.iter().flat_map(|it| [long(it.len()), it.clone()].concat()));
    [vec![2, 1, flags, 2], long(len), long(len), long(20 + body.len()), long(20), body].concat()
}

#[test]
fn any_region_of_any_encoding_has_its_pixels() {
    let gzip = |bytes: Vec<u8>| {
        let mut encoder = flate2::write::GzEncoder::new(vec![], Default::default());
        encoder.write_all(&bytes).unwrap();
        encoder.finish().unwrap()
    };
    let shuffled = |bytes: Vec<u8>| {
        let stream = |first| Vec::from_iter(bytes[first..].iter().step_by(2).copied());
        blosc(
            1 << 5 | 1,
            bytes.len(),
            &[0, 1].map(|first| lz4_flex::block::compress(&stream(first))),
        )
    };
    let bit_shuffled = |bytes: Vec<u8>| {
        let bit = |element: usize, bit: usize| bytes[2 * element + bit / 8] >> (bit % 8) & 1;
        let byte = |[_, plane, at]: [usize; 3]| (0..8).map(|k| bit(8 * at + k, plane) << k).sum();
        blosc(
            4 << 5 | 16 | 4,
            bytes.len(),
            &[zstandard(points([1, 16, bytes.len() / 16]).map(byte).collect())],
        )
    };
    let cases: [(_, _, fn(_) -> _); 5] = [
        (None, "F", |bytes| bytes),
        (Some("gzip"), "C", gzip),
        (Some("zstd"), "C", zstandard),
        (Some("blosc"), "C", shuffled),
        (Some("blosc"), "F", bit_shuffled),
    ];
    let (scratch, mut rng) = (Scratch::new(), fastrand::Rng::with_seed(4));
    for (id, order, encode) in cases {
        let folder = scratch.path();
        version_2(&folder, json!(id.map(|id| json!({ "id": id }))), order, encode);
        let (image, path) = (Image::open(&folder).unwrap(), folder.join("s0/0.0.0.0"));
        assert_whole(&image);
        let (whole, corner) = (fs::read(&path).unwrap(), Region::whole([1; 3]));
        for _ in 0..40 {
            let mut damaged = whole.clone();
            damaged[rng.usize(..40)] = rng.u8(..);
            put(path.clone(), damaged);
            _ = image.read(corner, &mut [0.0; 2], 1);
        }
        put(path.clone(), &whole[..whole.len() / 2]);
        assert_refused(try_pixels(&image), "chunk 0.0.0.0 cannot be read");
        fs::remove_file(path).unwrap();
        assert_eq!(pixels(&image)[0], 7.0);
    }
}

#[test]
fn blosclz_repeats_what_it_has_written() {
    let (scratch, stream) = (Scratch::new(), vec![0x23, 1, 0, 2, 0, 0xe0, 255, 3, 3, 0, 0]);
    let (folder, len) = (scratch.path(), 4 + 9 + 255 + 3 + 1);
    let array = json!({ "shape": [1, len / 2], "chunks": [1, len / 2], "dtype": "<u2", "compressor": { "id": "blosc" } });
    put(folder.join(".zarray"), array.to_string());
    put(folder.join("0.0"), blosc(16, len, &[stream]));
    assert_eq!(pixels(&Image::open(&folder).unwrap()), [1.0, 2.0].repeat(len / 4));
}

#[test]
fn a_shard_s_index_finds_its_chunks() {
    let (scratch, bytes) =
        (Scratch::new(), json!({ "name": "bytes", "configuration": { "endian": "little" } }));
    let sharding = json!({ "chunk_shape": [1, 2, 16, 16], "codecs": [bytes, { "name": "zstd" }], "index_codecs": [bytes, { "name": "crc32c" }] });
    let array = json!({
        "node_type": "array", "shape": SHAPE, "data_type": "uint16", "fill_value": 0,
        "chunk_grid": { "name": "regular", "configuration": { "chunk_shape": [1, 4, 32, 32] } },
        "chunk_key_encoding": { "name": "default" },
        "codecs": [{ "name": "sharding_indexed", "configuration": sharding }],
    });
    let folder = scratch.path();
    put(
        folder.join("zarr.json"),
        json!({ "node_type": "group", "attributes": { "ome": multiscales() } }).to_string(),
    );
    put(folder.join("s0/zarr.json"), array.to_string());
    let shard = |channel| {
        let (mut file, mut index) = (vec![], vec![]);
        for stored in points([2; 3]).map(|cell| zstandard(chunk(channel, cell, false))) {
            index.extend([file.len(), stored.len()].map(|it| (it as u64).to_le_bytes()).concat());
            file.extend(stored);
        }
        [&file, &index, &crc32c::crc32c(&index).to_le_bytes()[..]].concat()
    };
    (0..2).for_each(|channel| put(folder.join(format!("s0/c/{channel}/0/0/0")), shard(channel)));
    assert_whole(&Image::open(&folder).unwrap());
    put(folder.join("s0/c/1/0/0/0"), &shard(1)[..500]);
    assert_refused(try_pixels(&Image::open(&folder).unwrap()), "wrong checksum");
}

#[test]
fn the_images_of_a_plate_are_series_and_a_bare_array_needs_axes() {
    let scratch = Scratch::new();
    let plate = scratch.path();
    put(plate.join(".zattrs"), json!({ "plate": { "wells": [{ "path": "A/1" }] } }).to_string());
    let well =
        |second: &str| json!({ "well": { "images": [{ "path": "0" }, { "path": second }] } });
    put(plate.join("A/1/.zattrs"), well("1").to_string());
    version_2(&plate.join("A/1/0"), Json::Null, "C", |bytes| vec![0; bytes.len()]);
    version_2(&plate.join("A/1/1"), Json::Null, "C", |bytes| bytes);
    assert_refused(Image::open(&plate), "1: CZYX 2 x 3 x 21 x 19, \"A/1/1\"");
    assert_whole(&Image::open_with(&plate, &options(Some(1), "")).unwrap());
    let bare = plate.join("A/1/1/s0");
    assert_refused(Image::open(&bare), "--axes");
    assert_image(&Image::open_with(&bare, &options(None, "CZYX")).unwrap(), [1, 3, 2], |z, c| {
        [z, c]
    });
    put(plate.join("A/1/.zattrs"), well("../../..").to_string());
    assert_refused(Image::open(&plate), "outside its folder");
    version_2(&plate, json!({ "id": "bz2" }), "C", |bytes| bytes);
    assert_refused(Image::open(&plate), "the codec \"bz2\"");
}

#[test]
fn results_are_those_of_a_tiff_whatever_the_chunks() {
    let scratch = Scratch::new();
    for size in [[1, 24, 24], [5, 24, 24]] {
        let (model, extent) =
            (Squares::new(&scratch, size).model(), Extent { frames: 2, ..stack([5, 13, 17]) });
        let values = Vec::from_iter((0..extent.region().count()).map(|at| (at * at % 700) as f32));
        let unit = Some("um".into());
        let calibration = Calibration {
            pixel_size: Some([0.5; 2]),
            spacing: Some(2.0),
            unit,
            ..Default::default()
        };
        let tiff = scratch.calibrated(extent, &values, &calibration);
        let [copy, path] = [0; 2].map(|_| scratch.path().with_extension("zarr"));
        let original = FeatureSet::new(&tiff, &[Family::Original], &[], false).unwrap();
        write_features(&in_pieces(7), &original, &tiff, &copy, &drop).unwrap();
        let zarr = Image::open(&copy).unwrap();
        assert_eq!((pixels(&zarr), &zarr.calibration), (values, &calibration));
        for (workers, probabilities) in [(in_pieces(9), false), (cpu(2), true)] {
            let want = pixels(&scratch.try_apply(&cpu(1), &model, &tiff, probabilities).unwrap());
            apply(
                &workers,
                &model,
                &zarr,
                &Outputs { path: &path, probabilities, overlay: None },
                &drop,
            )
            .unwrap();
            assert_eq!(pixels(&Image::open(&path).unwrap()), want);
            assert_eq!(
                pixels(&scratch.try_apply(&workers, &model, &zarr, probabilities).unwrap()),
                want
            );
        }
    }
}

#[test]
fn only_a_zarr_is_replaced_and_only_by_a_whole_one() {
    let scratch = Scratch::new();
    let [good, bad] = [1.0, f32::NAN].map(|last| scratch.image([1, 1, 2], &[0.0, last]));
    let features = FeatureSet::new(&good, &[Family::Original], &[], false).unwrap();
    let write = |image, path: &Path| write_features(&cpu(1), &features, image, path, &drop);
    let [path, other] = [0; 2].map(|_| scratch.path().with_extension("zarr"));
    put(path.with_added_extension("tmp0").join(".zgroup"), "what a killed run left");
    write(&good, &path).unwrap();
    assert_refused(write(&bad, &path), "NaN");
    assert_eq!((pixels(&Image::open(&path).unwrap()), scratch.file_count()), (vec![0.0, 1.0], 3));
    put(other.join("thesis"), "text");
    assert_refused(write(&good, &other), "no Zarr folder");
    assert!(other.join("thesis").exists());
    write(&good, &path).unwrap();
    put(path.join("labels/nuclei"), "annotations");
    assert_refused(write(&good, &path), "would delete its \"labels\"");
    assert!(path.join("labels/nuclei").exists());
}
