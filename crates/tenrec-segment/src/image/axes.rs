//! The axes of a stored array, each with one of tifffile's letters, from the slowest to the fastest.
//!
//! `T`, `Z` and `C` are frames, slices and channels, and `S` the samples of a pixel. `P`, `R` and
//! `M` are positions of the stage. `Q` and `I` are axes that nobody has named.

use std::fmt;
use std::str::FromStr;

use tenrec::{Error, Result};
use tenrec_core::{ensure, err};

/// A letter and a size.
pub(super) type Axis = (char, usize);

pub(super) fn is_in_plane(letter: char) -> bool {
    matches!(letter, 'Y' | 'X')
}

/// The product of the sizes of the axes with such letters.
pub(super) fn count(axes: &[Axis], is_counted: impl Fn(char) -> bool) -> usize {
    let counted = axes.iter().filter(|axis| is_counted(axis.0));
    counted.fold(1, |count, axis| axis.1.saturating_mul(count))
}

pub(super) fn planes(axes: &[Axis]) -> usize {
    count(axes, |letter| !is_in_plane(letter))
}

/// An axis of one entry has no effect on the order of the pixels.
pub(super) fn squeezed(axes: &[Axis]) -> Vec<Axis> {
    axes.iter().copied().filter(|&(letter, size)| size != 1 || is_in_plane(letter)).collect()
}

/// Such as `ZYX 9 x 20 x 24`.
pub(super) fn words(axes: &[Axis]) -> String {
    let (letters, sizes): (String, Vec<_>) =
        squeezed(axes).iter().map(|(letter, size)| (letter, size.to_string())).unzip();
    format!("{letters} {}", sizes.join(" x "))
}

/// What a user says that the axes are: letters, each perhaps with its size, as in `ZC2YX`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Axes(Vec<(char, Option<usize>)>);

impl FromStr for Axes {
    type Err = Error;

    fn from_str(text: &str) -> Result<Axes> {
        let (text, mut axes) = (text.to_ascii_uppercase(), Vec::new());
        let mut rest = text.as_str();
        while let Some(letter) = rest.chars().next() {
            let is_new = "PTZCYXS".contains(letter) && axes.iter().all(|&(it, _)| it != letter);
            ensure!(is_new, "the axes are P, T, Z, C, Y, X and S, each at most once");
            let after = rest[1..].trim_start_matches(|digit: char| digit.is_ascii_digit());
            let digits = &rest[1..rest.len() - after.len()];
            let size = digits.parse().ok().filter(|&size| size > 0);
            ensure!(digits.is_empty() || size.is_some(), "{digits} is not the size of an axis");
            axes.push((letter, size));
            rest = after;
        }
        let axes = Axes(axes);
        ensure!(axes.letters().contains("YX"), "the axes must have Y and then X");
        Ok(axes)
    }
}

impl fmt::Display for Axes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|(letter, size)| match size {
            Some(size) => write!(f, "{letter}{size}"),
            None => write!(f, "{letter}"),
        })
    }
}

impl Axes {
    pub(super) fn letters(&self) -> String {
        self.0.iter().map(|axis| axis.0).collect()
    }

    /// Gives the stored axes these letters, or else divides their planes anew.
    pub(super) fn apply(&self, stored: &[Axis]) -> Result<Vec<Axis>> {
        let squeezed = squeezed(stored);
        let named = self.rename(&squeezed).or_else(|| self.rename(stored));
        named.or_else(|| self.reshape(&squeezed)).ok_or_else(|| {
            err!(
                "--axes {self} does not fit {}: give a letter for each axis, or the sizes of all \
                 but one, as in ZC2YX",
                words(stored)
            )
        })
    }

    fn rename(&self, stored: &[Axis]) -> Option<Vec<Axis>> {
        let rename = |(&(letter, given), &(old, size)): (&(char, Option<usize>), &Axis)| {
            let keeps_plane = letter == old || !is_in_plane(letter) && !is_in_plane(old);
            (keeps_plane && given.is_none_or(|given| given == size)).then_some((letter, size))
        };
        (self.0.len() == stored.len()).then(|| self.0.iter().zip(stored).map(rename).collect())?
    }

    fn reshape(&self, stored: &[Axis]) -> Option<Vec<Axis>> {
        let size_of = |letter| stored.iter().find(|axis| axis.0 == letter).map(|axis| axis.1);
        let mut given = self.0.clone();
        // Colours need no letter.
        if size_of('S').is_some() && !self.letters().contains('S') && given.last()?.0 == 'X' {
            given.push(('S', None));
            if let Some(axes) = Axes(given.clone()).rename(stored) {
                return Some(axes);
            }
        }
        for (letter, size) in given.iter_mut().filter(|axis| "YXS".contains(axis.0)) {
            let stored = size_of(*letter).unwrap_or(1);
            if size.replace(stored).is_some_and(|size| size != stored) {
                return None;
            }
        }
        let filled = |rest| Vec::from_iter(given.iter().map(|it| (it.0, it.1.unwrap_or(rest))));
        let axes = filled(planes(stored) / planes(&filled(1)));
        let unknown = given.iter().filter(|axis| axis.1.is_none()).count();
        (unknown <= 1 && planes(&axes) == planes(stored)).then_some(axes)
    }
}
