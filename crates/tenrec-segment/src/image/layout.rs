//! Deciding which of a file's planes are frames, slices and channels.
//!
//! Each format and maker only reports what the file says, as a [`Description`]. Here those are
//! weighed against each other and against the user's word, and one series is chosen.

use tenrec::Result;
use tenrec_core::{bail, ensure, err};

use super::axes::{self, Axes, Axis, is_in_plane, planes, squeezed, words};
use super::{Calibration, Extent};

const MAX_CHANNELS: usize = 1 << 16;
/// Leaves room to count the bytes of every pixel's results.
const MAX_PIXELS: u64 = 1 << 46;
/// How many series an error lists.
const LISTED: usize = 8;

/// What settles a file that can be read in several ways.
#[derive(Clone, Debug, Default)]
pub struct ReadOptions {
    /// Counts from 0, and through the positions of each series.
    pub series: Option<usize>,
    pub axes: Option<Axes>,
}

/// What one part of a file says that the file holds. `S` is where a series' planes are stored.
pub(super) struct Description<S> {
    pub by: &'static str,
    pub series: Result<Vec<Series<S>>>,
}

/// One array. Its planes are numbered along all axes but Y and X.
pub(super) struct Series<S> {
    pub name: Option<String>,
    pub axes: Vec<Axis>,
    /// The entries of an axis `S` that are no channels.
    pub alpha: Vec<usize>,
    pub calibration: Calibration,
    /// A thumbnail, a slide's label or the like, which is read only if it is asked for.
    pub is_extra: bool,
    pub storage: S,
}

impl<S> Series<S> {
    pub fn new(axes: Vec<Axis>, storage: S) -> Series<S> {
        let calibration = Calibration::default();
        Series { name: None, axes, alpha: Vec::new(), calibration, is_extra: false, storage }
    }

    fn is_named(&self) -> bool {
        self.axes.iter().any(|axis| "TZC".contains(axis.0))
    }
}

/// Where an image's planes are among those of its series.
pub(super) struct Layout {
    pub extent: Extent,
    pub calibration: Calibration,
    pub origin: Origin,
    frame_stride: usize,
    /// How many planes lie from one slice to the next, or 0 if there is only one.
    pub slice_stride: usize,
    /// Each channel's plane in the first slice.
    channels: Vec<usize>,
}

/// Why an image was read as it was.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Origin {
    /// The description that was followed.
    pub described_by: &'static str,
    pub series: usize,
    pub series_count: usize,
    /// The stored axes, without those of one entry.
    pub axes: Vec<(char, usize)>,
}

/// `descriptions` start with the most trusted. `labelled` is the image whose labels these are.
pub(super) fn decide<S>(
    descriptions: Vec<Description<S>>,
    options: &ReadOptions,
    labelled: Option<Extent>,
) -> Result<(Layout, S)> {
    let (by, mut all) = weigh(descriptions, options.axes.as_ref())?;
    let name = |series: &Series<S>| match (&options.axes, labelled) {
        (Some(given), _) => given.apply(&series.axes),
        (None, Some(image)) => Ok(as_labels(&series.axes, image)),
        (None, None) => Ok(series.axes.clone()),
    };
    let counts = Vec::from_iter(all.iter().map(|it| name(it).map_or(1, |axes| positions(&axes))));
    let series_count = counts.iter().fold(0, |sum: usize, &count| sum.saturating_add(count));
    // One file of labels may go with any series of its image.
    let asked = options.series.filter(|_| labelled.is_none() || series_count > 1);
    let number = asked.or_else(|| only_series(&all, &counts));
    let Some((number, (index, position))) = number.and_then(|it| Some((it, locate(&counts, it)?)))
    else {
        let list = list(&all, &counts);
        match asked {
            Some(asked) => {
                bail!("the file has no series or position {asked}. They count from 0:{list}")
            }
            None => bail!(
                "the file holds {series_count} series or positions: choose one with --series{list}"
            ),
        }
    };
    let series = all.swap_remove(index);
    let described_by = if options.axes.is_some() { "--axes" } else { by };
    let origin =
        Origin { described_by, series: number, series_count, axes: squeezed(&name(&series)?) };
    Ok((Layout::new(origin, position, &series.alpha, series.calibration)?, series.storage))
}

/// The description to follow.
fn weigh<S>(
    mut descriptions: Vec<Description<S>>,
    given: Option<&Axes>,
) -> Result<(&'static str, Vec<Series<S>>)> {
    descriptions.sort_by_key(|it| match &it.series {
        Ok(all) => u8::from(!all.iter().any(Series::is_named)),
        Err(_) => 2 * u8::from(given.is_some()),
    });
    let mut descriptions = descriptions.into_iter();
    let first = descriptions.next().ok_or_else(|| err!(DataLoss, "the file holds no image"))?;
    let mut views = vec![(first.by, first.series?)];
    let Some(trusted) = main_axes(&views[0].1) else { return Ok(views.remove(0)) };
    // One that names nothing, or is about other planes, contradicts nothing.
    let disagrees = |axes: Vec<Axis>| {
        let as_channels = |&(letter, size): &Axis| (if letter == 'S' { 'C' } else { letter }, size);
        let is_named = |axes: &[Axis]| !axes.iter().any(|axis| "QI".contains(axis.0));
        let is_same = axes.iter().map(as_channels).eq(trusted.iter().map(as_channels));
        is_named(&axes) && is_named(&trusted) && planes(&axes) == planes(&trusted) && !is_same
    };
    let others = descriptions.filter_map(|it| Some((it.by, it.series.ok()?)));
    views.extend(others.filter(|(_, all)| {
        all.iter().any(Series::is_named) && main_axes(all).is_some_and(disagrees)
    }));
    let claims = Vec::from_iter(views.iter().filter_map(|(_, all)| main_axes(all)));
    let settle = |given: &Axes| {
        let readings = Vec::from_iter(claims.iter().map(|axes| given.apply(axes).ok()));
        let agrees = |&at: &usize| readings[at].as_ref() == Some(&claims[at]);
        match Vec::from_iter((0..claims.len()).filter(agrees))[..] {
            [only] => Some(only),
            _ => readings.iter().all(|reading| *reading == readings[0]).then_some(0),
        }
    };
    let Some(chosen) = given.map_or((views.len() == 1).then_some(0), settle) else {
        let claim = |((by, _), axes): (&(&str, _), &Vec<Axis>)| format!("{by} has {}", words(axes));
        bail!(
            "its descriptions contradict each other: {}. Say which is right with --axes, and give \
             sizes as in Z3C2YX where the letters do not tell",
            Vec::from_iter(views.iter().zip(&claims).map(claim)).join(", but ")
        );
    };
    Ok(views.swap_remove(chosen))
}

/// Those of the one series that is no extra.
fn main_axes<S>(all: &[Series<S>]) -> Option<Vec<Axis>> {
    let mut main = all.iter().filter(|series| !series.is_extra);
    main.next().filter(|_| main.next().is_none()).map(|series| squeezed(&series.axes))
}

fn is_position(letter: char) -> bool {
    matches!(letter, 'P' | 'R' | 'M')
}

fn positions(axes: &[Axis]) -> usize {
    axes::count(axes, is_position)
}

/// The number of the series that needs no choosing. Each has `counts` positions.
fn only_series<S>(all: &[Series<S>], counts: &[usize]) -> Option<usize> {
    let mut main = (0..all.len()).filter(|&at| !all[at].is_extra || all.len() == 1);
    let only = main.next().filter(|&at| counts[at] == 1 && main.next().is_none())?;
    counts[..only].iter().try_fold(0, |sum: usize, &count| sum.checked_add(count))
}

/// The series and the position in it.
fn locate(counts: &[usize], mut number: usize) -> Option<(usize, usize)> {
    for (index, &count) in counts.iter().enumerate() {
        if number < count {
            return Some((index, number));
        }
        number -= count;
    }
    None
}

fn list<S>(all: &[Series<S>], counts: &[usize]) -> String {
    let (mut lines, mut first) = (String::new(), 0usize);
    for (series, &count) in all.iter().zip(counts).take(LISTED) {
        let next = first.saturating_add(count);
        let numbers =
            if count > 1 { format!("{first} to {}", next - 1) } else { first.to_string() };
        let name = series.name.as_ref().map(|name| format!(", {name:?}")).unwrap_or_default();
        lines += &format!("\n  {numbers}: {}{name}", words(&series.axes));
        first = next;
    }
    lines + if all.len() > LISTED { "\n  and more" } else { "" }
}

/// Labels have no channels. Planes that a writer took for channels, or left unnamed, are the
/// image's frames and slices if they have that shape.
fn as_labels(stored: &[Axis], image: Extent) -> Vec<Axis> {
    let (stored, Extent { frames, slices, height, width, .. }) = (squeezed(stored), image);
    let wanted = squeezed(&[('T', frames), ('Z', slices), ('Y', height), ('X', width)]);
    let fits = |(stored, wanted): (&Axis, &Axis)| {
        stored == wanted || stored.1 == wanted.1 && "CSQI".contains(stored.0)
    };
    let is_alike = stored.len() == wanted.len() && stored.iter().zip(&wanted).all(fits);
    if is_alike && stored.last() == wanted.last() { wanted } else { stored }
}

impl Layout {
    fn new(
        origin: Origin,
        mut position: usize,
        alpha: &[usize],
        calibration: Calibration,
    ) -> Result<Layout> {
        let (axes, shown) = (&origin.axes, words(&origin.axes));
        let pixels = axes::count(axes, |_| true) as u64;
        ensure!(
            (1..=MAX_PIXELS).contains(&pixels),
            DataLoss,
            "{shown} is not the size of an image"
        );
        let has_plane = axes.iter().map(|it| it.0).filter(|&it| is_in_plane(it)).count() == 2;
        ensure!(has_plane, "the axes {shown} have no YX plane");
        let size = |letters: &str| axes::count(axes, |letter| letters.contains(letter));
        let is_few = size("CS") <= MAX_CHANNELS;
        ensure!(is_few, Unimplemented, "{shown} has more than {MAX_CHANNELS} channels");
        let (mut strides, mut channels, mut stride) = ([None; 2], vec![0], 1);
        for &(letter, size) in axes.iter().rev().filter(|axis| !is_in_plane(axis.0)) {
            match letter {
                'T' | 'Z' | 'Q' | 'I' => ensure!(
                    strides[usize::from(letter != 'T')].replace(stride).is_none(),
                    "{shown} does not say which are frames, slices and channels: name them with \
                     --axes"
                ),
                'C' | 'S' => {
                    let kept = (0..size).filter(|at| letter == 'C' || !alpha.contains(at));
                    let planes = |at| channels.iter().map(move |plane| plane + at * stride);
                    channels = kept.flat_map(planes).collect();
                }
                _ if is_position(letter) => {
                    channels.iter_mut().for_each(|plane| *plane += position % size * stride);
                    position /= size;
                }
                _ => {
                    bail!("axis {letter} of {shown} is not one of T, Z and C: name it with --axes")
                }
            }
            stride *= size;
        }
        let [frames, slices, height, width] = ["T", "ZQI", "Y", "X"].map(size);
        let extent = Extent { frames, slices, channels: channels.len(), height, width };
        let [frame_stride, slice_stride] = strides.map(Option::unwrap_or_default);
        Ok(Layout { extent, calibration, origin, frame_stride, slice_stride, channels })
    }

    /// The plane of each channel, where `z` counts on through the frames.
    pub fn planes(&self, z: usize) -> impl Iterator<Item = usize> {
        let (frame, slice) = (z / self.extent.slices, z % self.extent.slices);
        let first = frame * self.frame_stride + slice * self.slice_stride;
        self.channels.iter().map(move |plane| first + plane)
    }
}
