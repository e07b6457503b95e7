//! What microscopes and their programs say about the pages of their files.

use super::tiff::*;
use super::*;

fn longs(numbers: &[u32]) -> Vec<u8> {
    numbers.iter().flat_map(|number| number.to_le_bytes()).collect()
}

/// A structure of zeros, but for these fields.
fn structure(len: usize, fields: &[(usize, &[u8])]) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fields.iter().for_each(|&(at, field)| bytes[at..at + field.len()].copy_from_slice(field));
    bytes
}

#[test]
fn imagej_s_order_is_followed() {
    let tiff = |order| described(6, format!("ImageJ=1\nchannels=2\nslices=3\norder={order}\n"));
    assert_layout(tiff("zct"), [1, 3, 2], |z, c| [3 * c + z, 0]);
    assert_layout(tiff("default"), [1, 3, 2], |z, c| [2 * z + c, 0]);
    assert_refused(open(tiff("xy")), "order");
    let colours = Tiff { samples: 3, ..described(2, "ImageJ=1\nimages=2\nchannels=3\nslices=2") };
    assert_layout(colours, [1, 2, 3], |z, c| [z, c]);
}

#[test]
fn labkit_s_unnamed_axis_is_slices() {
    let text = "SCIFIO=0.42.0\naxes=X,Y,Unknown\nlengths=19,21,5\nscales=1.0,1.0,1.0\n\
        units=null,null,null\nimages=5\nchannels=1\nslices=1\nframes=1\nunit=null\n";
    assert_layout(described(5, text), [1, 5, 1], |z, _| [z, 0]);
    let tags: Tags = &[(282, &[10_000, 1]), (296, &[3])];
    assert_eq!(
        open(Tiff { tags, ..described(5, text) }).unwrap().calibration,
        Calibration::default()
    );
}

#[test]
fn micro_manager_s_index_places_each_page() {
    let (scratch, mut file) = (Scratch::new(), described(8, "ImageJ=1\nslices=8").bytes());
    let number = |file: &[u8], at: usize| u32::from_le_bytes(file[at..at + 4].try_into().unwrap());
    let (mut index, mut link) = (longs(&[3_453_623, 8]), 4);
    for page in 0..8 {
        let offset = number(&file, link);
        index.extend(longs(&[page / 2 % 2, page % 2, 0, page / 4, offset]));
        link = offset as usize + 2 + 12 * usize::from(file[offset as usize]);
    }
    let header = longs(&[54_773_648, file.len() as u32]);
    file[8..16].copy_from_slice(&header);
    let path = scratch.file([file, index].concat());
    assert_refused(Image::open(&path), "2 series or positions");
    let image = Image::open_with(&path, &options(Some(1), "")).unwrap();
    assert_image(&image, [1, 2, 2], |z, c| [4 + 2 * c + z, 0]);
}

#[test]
fn ndtiff_s_index_places_each_page() {
    let (scratch, mut file) = (Scratch::new(), described(4, "").bytes());
    file[8..12].copy_from_slice(&longs(&[483_729]));
    let path = scratch.file(file);
    assert_refused(Image::open(&path), "NDTiff.index");
    let entry = |(channel, z): (&str, i32)| {
        let axes = format!(r#"{{"z": {z}, "channel": "{channel}"}}"#);
        [&longs(&[axes.len() as u32]), axes.as_bytes(), &longs(&[1]), b"0", &[0; 32]].concat()
    };
    let index = [("GFP", 1), ("GFP", -1), ("DAPI", 1), ("DAPI", -1)].map(entry).concat();
    fs::write(path.with_file_name("NDTiff.index"), index).unwrap();
    assert_image(&Image::open(&path).unwrap(), [1, 2, 2], |z, c| [2 * c + 1 - z, 0]);
}

#[test]
fn a_metamorph_stack_has_its_planes_behind_the_first() {
    let tiff = |distance| {
        let planes = (0..5).flat_map(|time| longs(&[distance, 2, 1, time, 1, time]));
        let blobs = vec![(33629, 5, 5, &*Vec::from_iter(planes).leak())].leak();
        Tiff { pages: 5, has_one_directory: true, blobs, ..plain() }
    };
    assert_layout(tiff(1), [1, 5, 1], |z, _| [z, 0]);
    assert_layout(tiff(0), [5, 1, 1], |z, _| [z, 0]);

    let (scratch, stack) = (Scratch::new(), tiff(1));
    let with = |end: u32| {
        let settings = &*longs(&[3, 1, 4, end, 5, end, 6, end + 8]).leak();
        Tiff { blobs: vec![stack.blobs[0], (33628, 4, 4, settings)].leak(), ..stack }.bytes()
    };
    let file = [with(with(0).len() as u32), longs(&[1, 4, 3]), b"um\0".into()].concat();
    assert_eq!(Image::open(&scratch.file(file)).unwrap().calibration.sizes(), [0.25, 0.25, 0.5]);
}

#[test]
fn scanimage_s_settings_give_channels_frames_and_slices() {
    let tiff = |settings: &str| {
        let software = format!(
            "SI.hChannels.channelSave = [1;3]\n{}",
            settings.replace('@', "SI.hStackManager.")
        );
        tagged(described(12, "frameNumbers = 1"), 305, software)
    };
    assert_layout(tiff("@framesPerSlice = Inf"), [6, 1, 2], |z, c| [2 * z + c, 0]);
    assert_layout(tiff("@framesPerSlice = 2"), [2, 3, 2], |z, c| [z % 3 * 4 + z / 3 * 2 + c, 0]);
    let fast = "SI.hFastZ.enable = true\n@numSlices = 2\n@numFramesPerVolumeWithFlyback = 3";
    assert_layout(tiff(fast), [2, 2, 2], |z, c| [z / 2 * 6 + z % 2 * 2 + c, 0]);
    assert_refused(open(tiff("@framesPerSlice = 4")), "describes 16 pages, but holds 12");
    let old = described(6, "state.configPath=''\rstate.acq.numberOfChannelsSave=3\r");
    assert_layout(old, [2, 1, 3], |z, c| [3 * z + c, 0]);
}

#[test]
fn an_lsm_file_has_its_sizes_in_a_tag() {
    let (head, voxel) =
        (longs(&[0x0400_494c, 128, 19, 21, 3, 2, 2]), [2e-7, 2e-7, 1e-6].map(f64::to_le_bytes));
    let info = structure(128, &[(0, &head), (40, voxel.as_flattened()), (88, &[6])]);
    let tiff = tagged(Tiff { pages: 6, samples: 2, is_planar: true, ..plain() }, 34412, info);
    assert_layout(tiff, [2, 3, 2], |z, c| [z, c]);
    assert!(open(tiff).unwrap().to_string().ends_with("pixel size 0.2 x 0.2 x 1 um"));
}

#[test]
fn olympus_lists_its_dimensions() {
    let dimension = |(name, size, step): (&str, u32, f64)| {
        structure(
            100,
            &[
                (0, name.as_bytes()),
                (16, &longs(&[size])),
                (28, &step.to_le_bytes()),
                (36, b"\xb5m"),
            ],
        )
    };
    let dimensions = [("X", 19, 0.5), ("Y", 21, 0.5), ("Z", 3, 2.0), ("Ch", 2, 1.0)].map(dimension);
    let tiff = tagged(described(6, ""), 34361, structure(1284, &[(284, &dimensions.concat())]));
    assert_layout(tiff, [1, 3, 2], |z, c| [3 * c + z, 0]);
    assert_eq!(open(tiff).unwrap().calibration.sizes(), [0.5, 0.5, 2.0]);
    let sis = tagged(described(6, ""), 33471, "[Dimension]\r\nBand=2\r\nTime=3\r\n[Z]\r\nZPos1=0");
    assert_layout(sis, [3, 1, 2], |z, c| [3 * c + z, 0]);
}

#[test]
fn slide_scanners_have_channels_or_focal_planes() {
    let akoya = tagged(described(3, ""), 305, "PerkinElmer-QPI");
    assert_layout(akoya, [1, 1, 3], |_, c| [c, 0]);
    let aperio = open(described(1, "Aperio Image Library\n19x21|AppMag = 20|MPP = 0.499"));
    assert_eq!(aperio.unwrap().calibration.sizes(), [0.499; 2]);
    let leica = "<scn><collection sizeX='90000' sizeY='90000'>\
        <image><view sizeX='90000' sizeY='90000'/><pixels><dimension r='0' ifd='0'/></pixels></image>\
        <image><view sizeX='9500' sizeY='10500'/><pixels><dimension r='0' c='1' ifd='1'/>\
        <dimension r='1' c='1' ifd='2'/><dimension r='0' c='0' ifd='3'/></pixels></image></collection></scn>";
    assert_layout(described(4, leica), [1, 1, 2], |_, c| [3 - 2 * c, 0]);
    assert_eq!(open(described(4, leica)).unwrap().calibration.sizes(), [0.5; 2]);
}
