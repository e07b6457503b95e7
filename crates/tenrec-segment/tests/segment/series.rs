//! Files that can be read in several ways, and images that lie in several files.

use super::tiff::*;
use super::*;

/// An image of OME-XML with two channels.
fn ome_image(order: &str, slices: usize, data: &str) -> String {
    format!(
        "<Image><Pixels DimensionOrder='{order}' SizeX='19' SizeY='21' SizeZ='{slices}' SizeC='2' \
         SizeT='1' PhysicalSizeX='5.23'>{data}</Pixels></Image>"
    )
}

fn ome(images: &str) -> String {
    format!("<?xml version='1.0'?><!-- <Pixels SizeZ='9'/> --><OME xmlns='urn:ome'>{images}</OME>")
}

#[test]
fn descriptions_that_agree_are_followed_and_others_need_axes() {
    let (scratch, xml) = (Scratch::new(), ome(&ome_image("XYZCT", 3, "<TiffData/>")));
    let file = |imagej: &str| scratch.file(tagged(described(6, &xml), 270, imagej).bytes());
    for imagej in
        ["ImageJ=1\nchannels=2\nslices=3\norder=zct", "ImageJ=1\nimages=6", "ImageJ=1\nslices=9"]
    {
        let image = Image::open(&file(imagej)).unwrap();
        assert_image(&image, [1, 3, 2], |z, c| [3 * c + z, 0]);
        let words = "as ZCYX 3 x 2 x 21 x 19 (by OME-XML), pixel size 5.23 x 5.23 um";
        assert!(image.to_string().ends_with(words), "{image}");
    }
    let path = file("ImageJ=1\nchannels=2\nslices=3");
    assert_refused(
        Image::open(&path),
        "OME-XML has CZYX 2 x 3 x 21 x 19, but ImageJ's description has ZCYX",
    );
    let with = |axes| Image::open_with(&path, &options(None, axes));
    assert_image(&with("CZYX").unwrap(), [1, 3, 2], |z, c| [3 * c + z, 0]);
    assert_image(&with("ZCYX").unwrap(), [1, 3, 2], |z, c| [2 * z + c, 0]);
    assert_eq!(with("ZCYX").unwrap().calibration.sizes(), [5.23; 2]);
    assert_refused(with("TCYX"), "contradict");
}

#[test]
fn axes_rename_or_divide_the_pages() {
    let scratch = Scratch::new();
    let open =
        |tiff: Tiff, axes| Image::open_with(&scratch.file(tiff.bytes()), &options(None, axes));
    let (six, colours) = (described(6, ""), Tiff { samples: 3, ..described(2, "") });
    assert_image(&open(six, "tyx").unwrap(), [6, 1, 1], |z, _| [z, 0]);
    assert_image(&open(six, "ZC2YX").unwrap(), [1, 3, 2], |z, c| [2 * z + c, 0]);
    assert_image(&open(colours, "TYX").unwrap(), [2, 1, 3], |z, c| [z, c]);
    let planar = Tiff { is_planar: true, ..colours };
    assert_image(&open(planar, "TYX").unwrap(), [2, 1, 3], |z, c| [z, c]);
    assert_image(&open(planar, "CZYX").unwrap(), [1, 3, 2], |z, c| [c, z]);
    let aborted = described(6, "ImageJ=1\nchannels=2\nframes=50");
    assert_image(&open(aborted, "TC2YX").unwrap(), [3, 1, 2], |z, c| [2 * z + c, 0]);
    for axes in ["ZCYX", "ZC4YX", "ZY20X", "YX"] {
        assert_refused(open(six, axes), "does not fit");
    }
    for axes in ["ZXY", "ZZYX", "Z0YX", "\u{e9}YX", "Z"] {
        assert!(axes.parse::<Axes>().is_err(), "{axes}");
    }
}

#[test]
fn one_of_several_series_must_be_chosen() {
    let scratch = Scratch::new();
    let images =
        [0, 2].map(|at| ome_image("XYCZT", 1, &format!("<TiffData IFD='{at}' PlaneCount='2'/>")));
    let path = scratch.file(described(4, ome(&images.concat())).bytes());
    assert_refused(Image::open(&path), "2 series or positions: choose one with --series\n  0: CYX");
    assert_refused(Image::open_with(&path, &options(Some(2), "")), "no series or position 2");
    let second = Image::open_with(&path, &options(Some(1), "")).unwrap();
    assert_image(&second, [1, 1, 2], |_, c| [2 + c, 0]);
    let plain = scratch.file(described(6, "").bytes());
    let position = Image::open_with(&plain, &options(Some(2), "TP3YX")).unwrap();
    assert_image(&position, [2, 1, 1], |z, _| [3 * z + 2, 0]);
}

#[test]
fn a_smaller_copy_is_no_series_but_another_picture_is() {
    let scratch = Scratch::new();
    let with_second = |[height, width]: [u8; 2]| {
        let mut file = Tiff { strip: Some(&[0; 2 * HEIGHT * WIDTH]), ..described(2, "") }.bytes();
        for (tag, size) in [(0, width), (1, height)] {
            let at = file.windows(8).rposition(|entry| entry == [tag, 1, 4, 0, 1, 0, 0, 0]);
            file[at.unwrap() + 8] = size;
        }
        Image::open(&scratch.file(file))
    };
    assert_eq!(with_second([10, 9]).unwrap().extent, stack([1, HEIGHT, WIDTH]));
    assert_refused(with_second([5, 19]), "2 series");
}

#[test]
fn ome_s_planes_may_lie_in_other_files() {
    let scratch = Scratch::new();
    let at = |name: &str| scratch.folder.path().join(name);
    let xml = |second: &str| {
        let data = |(channel, name, page)| {
            format!(
                "<TiffData FirstC='{channel}' IFD='{page}' PlaneCount='2'><UUID FileName='{name}'>{name}</UUID></TiffData>"
            )
        };
        ome(&ome_image("XYZCT", 2, &[(1, "a.tif", 0), (0, second, 2)].map(data).concat()))
    };
    fs::write(at("a.tif"), described(2, xml("b.tif")).bytes()).unwrap();
    assert_refused(Image::open(&at("a.tif")), "b.tif");
    fs::write(at("all.ome"), xml("b.tif")).unwrap();
    for master in ["a.tif", "all.ome"] {
        fs::write(
            at("b.tif"),
            described(4, ome(&format!("<BinaryOnly MetadataFile='{master}'/>"))).bytes(),
        )
        .unwrap();
        for name in ["a.tif", "b.tif"] {
            let image = Image::open(&at(name)).unwrap();
            assert_image(&image, [1, 2, 2], |z, c| [2 - 2 * c + z, 0]);
            assert!(image.files().contains(&at("a.tif")) && image.files().contains(&at("b.tif")));
        }
    }
    assert_refused(open(described(2, xml("../b.tif"))), "outside its folder");
    let renamed = "<TiffData PlaneCount='2'><UUID FileName='old.tif'>old</UUID></TiffData>";
    assert_layout(described(2, ome(&ome_image("XYZCT", 1, renamed))), [1, 1, 2], |_, c| [c, 0]);
}

#[test]
fn labels_that_were_taken_for_colours_are_slices() {
    let scratch = Scratch::new();
    let image = Image::open(&scratch.file(described(3, "").bytes())).unwrap();
    let rows = |is_planar| {
        let ones: &[u8] = [1, 0].repeat(3 * HEIGHT * WIDTH).leak();
        let one = Tiff { samples: 3, strip: Some(ones), ..plain() };
        let planes = Tiff {
            strip: Some(&ones[..2 * HEIGHT * WIDTH]),
            ..described(3, "ImageJ=1\nchannels=3")
        };
        Labels::read(&scratch.file(if is_planar { planes } else { one }.bytes()), &image)
    };
    assert_eq!(rows(true).unwrap().counts(), [3 * HEIGHT * WIDTH]);
    assert_refused(rows(false), "must have one channel, but have 3");
    let two = scratch.file(described(2, "ImageJ=1\nchannels=2").bytes());
    assert_refused(Labels::read(&two, &image), "have 2 planes, counting channels, but need 3");
}

#[test]
fn a_damaged_description_is_an_error_and_never_a_crash() {
    let (scratch, mut rng) = (Scratch::new(), fastrand::Rng::with_seed(3));
    let data = "<TiffData IFD='0' FirstZ='0' FirstC='0' PlaneCount='6'/>";
    let numbers = ["0", "1", "2", "7", "4294967296", "18446744073709551615", "-1", ""];
    for text in [
        &ome(&ome_image("XYZCT", 3, data)).replace("1.0", "1"),
        "ImageJ=1\nimages=6\nchannels=2\nslices=3\nframes=1",
        "SI.hChannels.channelSave=[1;2]\nSI.hStackManager.numSlices=3\nSI.hStackManager.framesPerSlice=1",
        "SI.hChannels.channelSave=[1;2]\nSI.hFastZ.enable=true\nSI.hStackManager.numSlices=3",
        r#"{"shape": [2, 3, 21, 19], "axes": "CZYX", "truncated": true}"#,
    ] {
        let refused = (0..100).filter(|_| {
            let mut change = |it: char| match it.is_ascii_digit() && rng.usize(..6) == 0 {
                true => rng.choice(numbers).unwrap().to_owned(),
                false => it.into(),
            };
            let tiff = described(6, String::from_iter(text.chars().map(&mut change)));
            let file = scratch.file(Tiff { has_one_directory: rng.bool(), ..tiff }.bytes());
            Image::open(&file).and_then(|image| try_pixels(&image)).is_err()
        });
        assert!(refused.count() > 5, "{text}");
    }
}
