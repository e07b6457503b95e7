//! What ImageJ, OME and tifffile say about a file's pages and the size of its pixels.

use super::tiff::*;
use super::*;

#[test]
fn descriptions_say_what_the_pages_are() {
    let scratch = Scratch::new();
    let open = |description, has_one_directory| {
        Image::open(
            &scratch.file(Tiff { pages: 6, description, has_one_directory, ..plain() }.bytes()),
        )
    };
    let imagej = "ImageJ=1.54\nimages=6\nchannels=2\nslices=3\nunit=micron\nspacing=2.5\n";
    let ome = "<OME><Image><Pixels DimensionOrder=\"XYZCT\" PhysicalSizeX=\"0.5\" SizeC=\"2\" \
        PhysicalSizeZ=\"2500\" PhysicalSizeZUnit=\"nm\" SizeT=\"1\" SizeZ=\"3\"/></Image></OME>";
    let shaped = r#"{"shape": [2, 3, 21, 19], "axes": "CZYX"}"#;
    for (description, has_one_directory, [z_step, channel_step], spacing) in [
        (imagej, false, [2, 1], Some(2.5)),
        (imagej, true, [2, 1], Some(2.5)),
        (ome, false, [1, 3], Some(2.5)),
        (shaped, false, [1, 3], None),
    ] {
        let image = open(description, has_one_directory).unwrap();
        assert_eq!(image.extent, Extent { channels: 2, ..stack([3, HEIGHT, WIDTH]) });
        assert_eq!(image.calibration.spacing, spacing);
        assert_reads(&image, image.extent.region(), |z, c| [z * z_step + c * channel_step, 0]);
    }
    assert_eq!(open("ImageJ=1.54\nimages=6\nframes=6\n", false).unwrap().extent.frames, 6);
    assert_refused(open("ImageJ=1.54\nimages=8\nslices=8\n", false), "8 pages, but holds 6");
    assert_refused(open("ImageJ=1.54\nimages=8\nslices=8\n", true), "truncated");
}

#[test]
fn calibration_survives_writing_and_reading() {
    let calibration = Calibration {
        pixel_size: Some([0.125, 0.5]),
        spacing: Some(0.3),
        unit: Some("micron".into()),
        frame_interval: Some(1.5),
        time_unit: Some("min".into()),
    };
    let (scratch, extent) = (Scratch::new(), Extent { frames: 2, ..stack([2, 1, 1]) });
    let image = scratch.calibrated(extent, &[0.0; 4], &calibration);
    assert_eq!((image.extent, image.calibration), (extent, calibration));
}

#[test]
fn tifffile_s_pages_follow_its_axes() {
    for description in [
        r#"{"shape": [3, 2, 21, 19], "axes": "zcyx"}"#,
        r#"{"shape": [3, 2, 21, 19], "axes": "QCYX", "gain": NaN}"#,
        r#"{"shape": [1, 3, 2, 21, 19, 1], "axes": "EICYXS"}"#,
    ] {
        assert_layout(described(6, description), [1, 3, 2], |z, c| [2 * z + c, 0]);
    }
    let truncated = described(5, r#"{"shape": [5, 21, 19], "truncated": true}"#);
    assert_layout(Tiff { has_one_directory: true, ..truncated }, [1, 5, 1], |z, _| [z, 0]);
    const PAGE: &str = r#"{"shape": [21, 19]}"#;
    let paged = Tiff { later_descriptions: &[PAGE; 2], ..described(3, PAGE) };
    assert_layout(paged, [1, 3, 1], |z, _| [z, 0]);
    assert_layout(described(1, r#"{"shape": [512, 512]}"#), [1, 1, 1], |_, _| [0, 0]);
}

#[test]
fn what_tifffile_took_for_colours_follows_its_axes() {
    let rgba = |pages, is_planar, description| Tiff {
        samples: 4,
        is_planar,
        tags: &[(338, &[2])],
        ..described(pages, description)
    };
    let czyx = r#"{"shape": [2, 4, 21, 19], "axes": "CZYX"}"#;
    assert_layout(rgba(2, true, czyx), [1, 4, 2], |z, c| [c, z]);
    let tyx = r#"{"shape": [4, 21, 19], "axes": "TYX"}"#;
    assert_layout(rgba(1, true, tyx), [4, 1, 1], |z, _| [0, z]);
    let zyxc = r#"{"shape": [2, 21, 19, 4], "axes": "ZYXC"}"#;
    assert_layout(rgba(2, false, zyxc), [1, 2, 4], |z, c| [z, c]);
    assert_layout(rgba(1, true, r#"{"shape": [4, 21, 19]}"#), [1, 1, 4], |_, c| [0, c]);
    assert_layout(rgba(1, false, r#"{"shape": [21, 19, 4]}"#), [1, 1, 3], |_, c| [0, c]);
}

#[test]
fn a_layout_that_cannot_be_followed_is_refused() {
    for (description, words) in [
        (r#"{"shape": [6, 21, 19], "axes": "YXC"}"#, "axes YXC a page is not a YX plane"),
        (r#"{"shape": [2, 3, 21, 19], "axes": "ZYXC"}"#, "not a YX plane"),
        (r#"{"shape": [2, 3, 21, 19]}"#, "does not say which are frames"),
        ("shape=(2,3,21,19)", "does not say which are frames"),
        (r#"{"shape": [2, 3, 21, 19], "axes": "QZYX"}"#, "does not say which are frames"),
        (r#"{"shape": [6, 21, 19], "axes": "EYX"}"#, "axis E"),
        (r#"{"shape": [6, 21, 19], "axes": "YX"}"#, "do not fit the shape"),
        (r#"{"shape": [6, 20, 19], "axes": "CYX"}"#, "does not fit the size"),
        (r#"{"shape": [7, 21, 19]}"#, "7 pages, but holds 6"),
        (r#"<OME><Pixels SizeZ="3"/><Pixels SizeZ="3"/></OME>"#, "2 series"),
    ] {
        assert_refused(open(described(6, description)), words);
    }
    const STACK: &str = r#"{"shape": [3, 21, 19]}"#;
    let two = Tiff { later_descriptions: &["", "", STACK], ..described(6, STACK) };
    assert_refused(open(two), "2 series");
    let mixed = Tiff { later_descriptions: &[STACK], ..described(4, r#"{"shape": [21, 19]}"#) };
    assert_refused(open(mixed), "2 series");
}

#[test]
fn lengths_are_brought_to_one_unit() {
    const HALF: Tags = &[(282, &[2, 1]), (283, &[2, 1]), (296, &[2])];
    const HALF_IN_CM: Tags = &[(282, &[20_000, 1]), (283, &[20_000, 1]), (296, &[3])];
    let shaped = r#"{"shape": [2, 21, 19], "spacing": 2, "unit": "um"}"#;
    let ome = "<OME><Pixels SizeZ='2' PhysicalSizeX='5' PhysicalSizeXUnit='\u{c5}' \
        PhysicalSizeY='6' PhysicalSizeYUnit='&#197;' PhysicalSizeZ='2' PhysicalSizeZUnit='nm'/></OME>";
    for (description, tags, want, unit) in [
        ("ImageJ=1\nunit=um\nyunit=mm\nzunit=nm\nspacing=250", HALF, [0.5, 500.0, 0.25], "um"),
        ("ImageJ=1\nunit=nm\nzunit=\\u00B5m", HALF, [0.5, 0.5, 1000.0], "nm"),
        ("ImageJ=1\nunit=micron\nyunit=ms\nspacing=3", HALF, [0.5, 0.5, 3.0], "micron"),
        ("ImageJ=1\nunit=um\nspacing=2", HALF_IN_CM, [0.5, 0.5, 2.0], "um"),
        (
            "SCIFIO=0\naxes=X,Y,Z\nlengths=19,21,2\nscales=250,250,2\nunits=nm,nm,um",
            HALF,
            [0.25, 0.25, 2.0],
            "um",
        ),
        (shaped, HALF, [0.5, 0.5, 2.0], "um"),
        (shaped, HALF_IN_CM, [0.5, 0.5, 2.0], "um"),
        (ome, HALF, [5e-4, 6e-4, 2e-3], "um"),
    ] {
        let found = open(Tiff { tags, ..described(2, description) }).unwrap().calibration;
        let ([x, y], z) = (found.pixel_size.unwrap(), found.spacing.unwrap());
        let is_close =
            [x, y, z].iter().zip(want).all(|(got, want)| (got / want - 1.0).abs() < 1e-9);
        assert!(is_close && found.unit.as_deref() == Some(unit), "{description}: {found:?}");
    }
}
