//! TIFF and PNG files, as other programs write them.

use super::tiff::*;
use super::*;

#[test]
fn any_region_of_any_encoding_has_its_pixels() {
    let (scratch, mut rng) = (Scratch::new(), fastrand::Rng::with_seed(6));
    for _ in 0..64 {
        let [is_big, is_big_endian, is_tiled, is_planar] = [0; 4].map(|_| rng.bool());
        let (compression, samples) =
            (rng.choice([1, 5, 8, 32773, 50000]).unwrap(), rng.usize(1..4));
        let is_predicted = compression != 1 && rng.bool();
        let layout =
            Tiff { pages: 2, samples, is_big, is_big_endian, is_tiled, is_planar, ..plain() };
        let tiff = Tiff { compression, is_predicted, ..layout };
        let image = Image::open(&scratch.file(tiff.bytes())).unwrap();
        assert_eq!(image.extent, Extent { channels: samples, ..stack([2, HEIGHT, WIDTH]) });
        for region in image.extent.region().tiles([2, rng.usize(5..30), rng.usize(5..30)]) {
            assert_reads(&image, region, |z, channel| [z, channel]);
        }
    }
}

fn strip(compression: u16, samples: usize, tags: Tags, bytes: Vec<u8>) -> Tiff {
    Tiff { compression, samples, tags, strip: Some(bytes.leak()), ..plain() }
}

#[test]
fn packed_samples_start_at_the_highest_bit_and_each_row_at_a_byte() {
    let scratch = Scratch::new();
    let depths: [Tags; 4] = [&[(258, &[10])], &[(258, &[12])], &[(258, &[14])], &[(258, &[24])]];
    for tags in depths {
        let bits = tags[0].1[0];
        let sample = |y, x| usize::from(value(0, 0, y, x)) * 3 % (1 << bits);
        let row = |y| {
            let bit = |at: usize| {
                (at < WIDTH * bits && sample(y, at / bits) >> (bits - 1 - at % bits) & 1 == 1) as u8
            };
            Vec::from_iter(
                (0..(WIDTH * bits).div_ceil(8))
                    .map(|byte| (0..8).fold(0, |all, at| all << 1 | bit(8 * byte + at))),
            )
        };
        let tiff = strip(1, 1, tags, (0..HEIGHT).flat_map(row).collect());
        let want = points([1, HEIGHT, WIDTH]).map(|[_, y, x]| sample(y, x) as f32);
        assert_eq!(
            pixels(&Image::open(&scratch.file(tiff.bytes())).unwrap()),
            Vec::from_iter(want)
        );
        assert_refused(open(Tiff { is_predicted: true, ..tiff }), "a predictor for");
    }
}

#[test]
fn old_style_lzw_has_its_low_bits_first() {
    let rows = points([1, HEIGHT, WIDTH]).flat_map(|[_, y, x]| value(0, 0, y, x).to_le_bytes());
    let stream = weezl::encode::Encoder::new(weezl::BitOrder::Lsb, 8).encode(&Vec::from_iter(rows));
    assert_layout(strip(5, 1, &[], stream.unwrap()), [1, 1, 1], |_, _| [0, 0]);
}

#[test]
fn a_jpeg_strip_takes_its_tables_and_its_colours_from_the_page() {
    use libjpeg_turbo_rs::{PixelFormat, Subsampling, compress};
    const YCBCR: Tags = &[(258, &[8; 3]), (262, &[6])];
    const RGB: Tags = &[(258, &[8; 3]), (262, &[2])];
    let (scratch, red) = (Scratch::new(), [200, 40, 40].repeat(HEIGHT * WIDTH));
    let whole = compress(&red, WIDTH, HEIGHT, PixelFormat::Rgb, 100, Subsampling::S444).unwrap();
    let find = |marker: u8| whole.windows(2).position(|pair| pair == [0xff, marker]).unwrap();
    // The quantisation tables move to the page, and the JFIF marker before them goes.
    let tables = [&whole[..2], &whole[find(0xdb)..find(0xc0)], &[0xff, 0xd9]].concat().leak();
    let (blobs, body) = (
        vec![(347, 7, tables.len(), &*tables)].leak(),
        [&whole[..2], &whole[find(0xc0)..]].concat(),
    );
    for (tags, want) in [(YCBCR, [200.0, 40.0, 40.0]), (RGB, [88.0, 101.0, 208.0])] {
        let tiff = Tiff { blobs, ..strip(7, 3, tags, body.clone()) };
        let got = pixels(&Image::open(&scratch.file(tiff.bytes())).unwrap());
        let planes = got.chunks(HEIGHT * WIDTH).zip(want);
        assert!(
            planes
                .into_iter()
                .all(|(plane, want)| plane.iter().all(|got| (got - want).abs() <= 1.0))
        );
    }
    let cut = strip(7, 3, YCBCR, whole[..whole.len() - 12].to_vec());
    assert_refused(try_pixels(&Image::open(&scratch.file(cut.bytes())).unwrap()), "damaged");
}

fn png(color: png::ColorType, depth: png::BitDepth, size: [u32; 2], data: &[u8]) -> Vec<u8> {
    let mut file = vec![];
    let mut encoder = png::Encoder::new(&mut file, size[1], size[0]);
    encoder.set_color(color);
    encoder.set_depth(depth);
    encoder.write_header().unwrap().write_image_data(data).unwrap();
    file
}

#[test]
fn a_png_is_read_without_its_alpha_and_at_its_own_depth() {
    let scratch = Scratch::new();
    let data = points([HEIGHT, WIDTH, 4]).flat_map(|[y, x, s]| value(0, s, y, x).to_be_bytes());
    let size = [HEIGHT as u32, WIDTH as u32];
    let file = png(png::ColorType::Rgba, png::BitDepth::Sixteen, size, &Vec::from_iter(data));
    let image = Image::open(&scratch.file(&file)).unwrap();
    assert_eq!(image.extent.channels, 3);
    image.extent.region().tiles([1, 9, 11]).for_each(|at| assert_reads(&image, at, |_, c| [0, c]));
    let cut = Image::open(&scratch.file(&file[..file.len() - 30])).unwrap();
    assert_refused(try_pixels(&cut), "truncated");
    let file = png(png::ColorType::Grayscale, png::BitDepth::Two, [1, 5], &[0b0001_1011, 0x80]);
    assert_eq!(pixels(&Image::open(&scratch.file(file)).unwrap()), [0.0, 1.0, 2.0, 3.0, 2.0]);
}

#[test]
fn a_damaged_tiff_is_an_error_and_never_a_crash() {
    let (scratch, mut rng) = (Scratch::new(), fastrand::Rng::with_seed(8));
    let read = |bytes: &[u8]| try_pixels(&Image::open(&scratch.file(bytes))?);
    for compression in [1, 5, 8, 32773, 50000] {
        let whole = Tiff { pages: 2, compression, is_tiled: compression == 5, ..plain() }.bytes();
        for _ in 0..150 {
            assert_refused(read(&whole[..rng.usize(4..whole.len())]), "truncated");
            let mut damaged = whole.clone();
            damaged[whole.len() - rng.usize(1..400)] = rng.u8(..);
            _ = read(&damaged);
        }
    }
    let mut flipped = Tiff { compression: 8, ..plain() }.bytes();
    flipped[60] ^= 1;
    assert_refused(read(&flipped), "damaged");
    assert_refused(read(&Tiff { compression: 34712, ..plain() }.bytes()), "JPEG 2000");
    assert_refused(read(b"GIF89a"), "neither a TIFF nor a PNG");
}

#[test]
fn a_tiff_is_read_without_its_alpha() {
    let scratch = Scratch::new();
    let cases: [(usize, Tags, &[usize]); 4] = [
        (4, &[(338, &[2])], &[0, 1, 2]),
        (2, &[(338, &[1])], &[0]),
        (4, &[(338, &[0, 2, 0])], &[0, 1, 3]),
        (1, &[(338, &[2, 2])], &[0]),
    ];
    for (samples, tags, kept) in cases {
        for is_planar in [false, true] {
            let tiff = Tiff { pages: 2, samples, is_planar, tags, ..plain() };
            let image = Image::open(&scratch.file(tiff.bytes())).unwrap();
            assert_eq!(image.extent.channels, kept.len());
            assert_reads(&image, image.extent.region(), |z, channel| [z, kept[channel]]);
        }
    }
}
