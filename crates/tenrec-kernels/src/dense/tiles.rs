//! The family of tiles in which invocations share their loads, and a guess at the best.
//!
//! Each tile adds up the same terms in the same order, so the choice changes no bit of a result.

use std::fmt;

use super::workgroup;
use crate::{Limits, Planner};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tile {
    /// The rows and columns of a workgroup.
    pub(super) size: [usize; 2],
    /// Those of an invocation.
    pub(super) own: [usize; 2],
    /// Whether it shares through [subgroups](super::broadcast).
    pub(super) broadcasts: bool,
}

const fn shared(size: [usize; 2], own: [usize; 2]) -> Tile {
    Tile { size, own, broadcasts: false }
}

const FAMILY: [Tile; 9] = [
    shared([128, 128], [8, 8]),
    shared([128, 64], [8, 8]),
    shared([64, 64], [8, 4]),
    shared([64, 64], [4, 4]),
    shared([64, 32], [4, 4]),
    Tile::PLAIN,
    shared([64, 16], [2, 4]),
    shared([16, 64], [4, 4]),
    Tile { size: [8, 256], own: [8, 4], broadcasts: true },
];

impl Tile {
    /// One that samples check against the CPU, and that others can be compared with.
    pub const PLAIN: Tile = shared([32, 32], [4, 4]);

    /// Those that the device can run.
    pub fn all(limits: &Limits) -> impl Iterator<Item = Tile> {
        FAMILY.into_iter().filter(|tile| {
            let has_room = tile.own[0] * tile.own[1] <= 16 || limits.features.has_many_registers;
            let bytes = if tile.broadcasts { 0 } else { workgroup::bytes(tile.size) };
            limits.cooperates(tile.invocations() as u32, bytes as u32)
                && if tile.broadcasts { limits.features.has_subgroups } else { has_room }
        })
    }

    pub(super) fn invocations(self) -> usize {
        self.size[0] / self.own[0] * (self.size[1] / self.own[1])
    }
}

/// Such as `workgroup-64x64-8x4`.
impl fmt::Display for Tile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Tile { size: [height, width], own: [rows, columns], broadcasts } = *self;
        let kind = if broadcasts { "subgroup" } else { "workgroup" };
        write!(f, "{kind}-{height}x{width}-{rows}x{columns}")
    }
}

/// The sizes of a batch of matrix products.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Problem {
    pub batch: usize,
    pub rows: usize,
    pub terms: usize,
    pub columns: usize,
}

impl Problem {
    /// The device's tiles, the likeliest to be fast first.
    pub fn tiles(self, limits: &Limits) -> Vec<Tile> {
        let mut tiles = Vec::from_iter(Tile::all(limits));
        tiles.sort_by_key(|&tile| self.cost(tile));
        tiles
    }

    /// An invocation's multiplications and loads, times the invocations.
    fn cost(self, tile: Tile) -> u64 {
        /// Fewer invocations than this leave a device partly idle, and take no less time.
        const BUSY: u64 = 8192;
        let ([height, width], [rows, columns], invocations) =
            (tile.size, tile.own, tile.invocations());
        let tiles = self.batch * self.rows.div_ceil(height) * self.columns.div_ceil(width);
        let each = rows * columns + 2 * (rows + columns) + 8 * (height + width) / invocations;
        (tiles as u64 * invocations as u64).max(BUSY) * each as u64
    }

    /// `None` if there is too little to share.
    pub(super) fn tile(self, plan: &Planner, may_broadcast: bool) -> Option<Tile> {
        let shares = self.rows >= 8 && self.rows * self.columns >= 256;
        let fitting =
            || Tile::all(plan.limits).filter(|tile| shares && (may_broadcast || !tile.broadcasts));
        let chosen = fitting().find(|&tile| Some(tile) == plan.tile);
        chosen.or_else(|| fitting().min_by_key(|&tile| self.cost(tile)))
    }

    /// A problem that stands for all that are like this, and is quick to time. `None` if this one is
    /// too small for its tile to matter.
    pub(super) fn to_time(self) -> Option<Problem> {
        const FEWEST_PRODUCTS: usize = 1 << 24;
        const MOST_OUTPUTS: usize = 1 << 21;
        // Beyond a few tiles, the ragged last one no longer counts.
        let round = |len: usize| match len.next_power_of_two() {
            power @ ..=256 => len.next_multiple_of((power / 8).max(1)),
            power => power.min(4096),
        };
        let products = (self.batch * self.rows * self.columns).saturating_mul(self.terms);
        let (terms, columns) = (self.terms.next_power_of_two().clamp(8, 512), round(self.columns));
        let rows = round(self.rows).min(MOST_OUTPUTS / columns);
        let batch = self
            .batch
            .next_power_of_two()
            .min(MOST_OUTPUTS / rows.max(terms) / columns.max(terms))
            .max(1);
        (products >= FEWEST_PRODUCTS).then_some(Problem { batch, rows, terms, columns })
    }
}
