//! Writes TIFF files in the many ways that other programs do.

use std::io::Write;

use super::*;

pub const HEIGHT: usize = 21;
pub const WIDTH: usize = 19;

pub fn value(page: usize, sample: usize, y: usize, x: usize) -> u16 {
    (page * 9000 + sample * 3000 + y * 131 + x / 3 * 7) as u16
}

/// Tags and their values. Those of a resolution are a ratio.
pub type Tags = &'static [(usize, &'static [usize])];

/// How to write a file of 16-bit pages.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tiff {
    pub pages: usize,
    pub samples: usize,
    pub is_big: bool,
    pub is_big_endian: bool,
    pub is_tiled: bool,
    pub is_planar: bool,
    pub is_predicted: bool,
    pub has_one_directory: bool,
    pub compression: u16,
    pub description: &'static str,
    /// Those of the pages after the first.
    pub later_descriptions: &'static [&'static str],
    pub tags: Tags,
    /// The first page's other tags, each with its type, its count and its bytes.
    pub blobs: &'static [(usize, usize, usize, &'static [u8])],
    /// The one strip of each page, as it is stored.
    pub strip: Option<&'static [u8]>,
}

pub fn described(pages: usize, description: impl Into<String>) -> Tiff {
    Tiff { pages, description: description.into().leak(), ..plain() }
}

/// Adds a tag of bytes. Those of a second description or of the software are text.
pub fn tagged(tiff: Tiff, tag: usize, bytes: impl AsRef<[u8]>) -> Tiff {
    let bytes: &[u8] = [bytes.as_ref(), &[0; 9]].concat().leak();
    Tiff { blobs: [tiff.blobs, &[(tag, 1, bytes.len(), bytes)]].concat().leak(), ..tiff }
}

/// `sizes` are frames, slices and channels, and `source` is as for [`assert_reads`].
#[track_caller]
pub fn assert_image(image: &Image, sizes: [usize; 3], source: impl Fn(usize, usize) -> [usize; 2]) {
    let [frames, slices, channels] = sizes;
    assert_eq!(image.extent, Extent { frames, channels, ..stack([slices, HEIGHT, WIDTH]) });
    assert_reads(image, image.extent.region(), source);
}

#[track_caller]
pub fn assert_layout(tiff: Tiff, sizes: [usize; 3], source: fn(usize, usize) -> [usize; 2]) {
    let scratch = Scratch::new();
    assert_image(&Image::open(&scratch.file(tiff.bytes())).unwrap(), sizes, source);
}

pub fn open(tiff: Tiff) -> Result<Image> {
    Image::open(&Scratch::new().file(tiff.bytes()))
}

pub fn plain() -> Tiff {
    Tiff { pages: 1, samples: 1, compression: 1, ..Tiff::default() }
}

impl Tiff {
    fn number(&self, number: usize, width: usize) -> Vec<u8> {
        let mut bytes = (number as u64).to_le_bytes()[..width].to_vec();
        if self.is_big_endian {
            bytes.reverse();
        }
        bytes
    }

    fn compressed(&self, bytes: Vec<u8>) -> Vec<u8> {
        match self.compression {
            5 => weezl::encode::Encoder::with_tiff_size_switch(weezl::BitOrder::Msb, 8)
                .encode(&bytes)
                .unwrap(),
            8 => {
                let mut encoder = flate2::write::ZlibEncoder::new(vec![], Default::default());
                encoder.write_all(&bytes).unwrap();
                encoder.finish().unwrap()
            }
            50000 => ruzstd::encoding::compress_to_vec(
                &bytes[..],
                ruzstd::encoding::CompressionLevel::Fastest,
            ),
            32773 => Vec::from_iter(
                bytes
                    .chunk_by(u8::eq)
                    .flat_map(|run| run.chunks(128))
                    .flat_map(|run| [(1 - run.len() as i32) as u8, run[0]]),
            ),
            _ => bytes,
        }
    }

    fn chunks(&self, page: usize) -> Vec<Vec<u8>> {
        if let Some(strip) = self.strip {
            return vec![strip.into()];
        }
        let [rows, columns] = if self.is_tiled { [16, 16] } else { [8, WIDTH] };
        let together = if self.is_planar { 1 } else { self.samples };
        let grid = [self.samples / together, HEIGHT.div_ceil(rows), WIDTH.div_ceil(columns)];
        let chunk = |[plane, down, across]: [usize; 3]| {
            let height = if self.is_tiled { rows } else { rows.min(HEIGHT - down * rows) };
            let stored = |[y, x, sample]: [usize; 3]| {
                let at = |x| value(page, plane + sample, down * rows + y, across * columns + x);
                let before = if self.is_predicted && x > 0 { at(x - 1) } else { 0 };
                self.number(at(x).wrapping_sub(before).into(), 2)
            };
            self.compressed(points([height, columns, together]).flat_map(stored).collect())
        };
        points(grid).map(chunk).collect()
    }

    /// The pixels come first, and each directory follows the values that do not fit into it.
    pub fn bytes(&self) -> Vec<u8> {
        let word = if self.is_big { 8 } else { 4 };
        let order = if self.is_big_endian { b"MM" } else { b"II" };
        let start = [order.to_vec(), self.number(41 + word / 4, 2), self.number(8, 2), vec![0; 10]];
        let (mut file, mut link, mut pages) = (start.concat(), word, vec![]);
        for chunks in (0..self.pages).map(|page| self.chunks(page)) {
            let (mut offsets, lengths) = (vec![], Vec::from_iter(chunks.iter().map(Vec::len)));
            for chunk in chunks {
                offsets.push(file.len());
                file.extend(chunk);
            }
            pages.push((offsets, lengths));
        }
        pages.truncate(if self.has_one_directory { 1 } else { self.pages });
        let mut blobs = self.blobs;
        let mut descriptions = [&self.description].into_iter().chain(self.later_descriptions);
        for (offsets, lengths) in pages {
            let mut tags = vec![
                (256, vec![WIDTH]),
                (257, vec![HEIGHT]),
                (258, vec![16; self.samples]),
                (259, vec![self.compression.into()]),
                (277, vec![self.samples]),
                (284, vec![1 + usize::from(self.is_planar)]),
                (317, vec![1 + usize::from(self.is_predicted)]),
            ];
            let text = |text: &&str| text.bytes().map(usize::from).chain([0]).collect();
            tags.extend(descriptions.next().map(|description| (270, text(description))));
            tags.extend(self.tags.iter().map(|&(tag, values)| (tag, values.to_vec())));
            tags.extend(match self.is_tiled {
                true => vec![(322, vec![16]), (323, vec![16]), (324, offsets), (325, lengths)],
                false => vec![
                    (273, offsets),
                    (278, vec![self.strip.map_or(8, |_| HEIGHT)]),
                    (279, lengths),
                ],
            });
            let entries = tags.into_iter().map(|(tag, values)| {
                let (kind, width, parts) = match tag {
                    270 => (2, 1, 1),
                    282 | 283 => (5, 4, 2),
                    _ => (4, 4, 1),
                };
                let bytes = Vec::from_iter(values.iter().flat_map(|&v| self.number(v, width)));
                (tag, kind, values.len() / parts, bytes)
            });
            let own = std::mem::take(&mut blobs).iter().map(|it| (it.0, it.1, it.2, it.3.to_vec()));
            let entries = Vec::from_iter(entries.chain(own));
            let mut directory = self.number(entries.len(), if self.is_big { 8 } else { 2 });
            for (tag, kind, count, mut bytes) in entries {
                if bytes.len() > word {
                    let place = self.number(file.len(), word);
                    file.extend(std::mem::replace(&mut bytes, place));
                }
                bytes.resize(word, 0);
                let count = self.number(count, word);
                directory
                    .extend([self.number(tag, 2), self.number(kind, 2), count, bytes].concat());
            }
            let here = self.number(file.len(), word);
            file[link..link + word].copy_from_slice(&here);
            link = file.len() + directory.len();
            file.extend([directory, vec![0; word]].concat());
        }
        file
    }
}

/// Checks a region, given the page and the sample of each z and channel.
#[track_caller]
pub fn assert_reads(image: &Image, region: Region, source: impl Fn(usize, usize) -> [usize; 2]) {
    let (channels, [top, left]) = (image.extent.channels, [region.start[1], region.start[2]]);
    let want =
        points([region.size[0] * channels, region.size[1], region.size[2]]).map(|[at, y, x]| {
            let [page, sample] = source(region.start[0] + at / channels, at % channels);
            f32::from(value(page, sample, top + y, left + x))
        });
    let mut got = vec![0.0; region.count() * channels];
    image.read(region, &mut got, 1).unwrap();
    assert_eq!(differences(&got, &Vec::from_iter(want)), 0, "{region:?}");
}
