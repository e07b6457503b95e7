//! What the shaders of a product share: their parameters, and the division into tasks.

use tenrec_core::DType;
use tenrec_shader::{
    Input, IntoVal, Kind, Val, Var, fma, group_index, inputs, param, params, select, store_quad,
    uint, var, when,
};

use super::finish::{Finisher, Steps};
use super::padding::Test;
use super::tiles::Tile;
use super::{bands, broadcast, matrices, registers, workgroup};
use crate::index::{Dims, Divisor};
use crate::{Matrices, Program, Tensor};

/// How `a` is read.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Reads {
    Words,
    /// Four terms of a sum in one load.
    Terms,
    /// Four columns in one load.
    Columns,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Form {
    /// One vector for each invocation.
    Gather,
    /// One vector in each of a fragment's outputs.
    Bands,
    Registers(registers::Tile),
    /// Invocations share what they load.
    Shared(Tile),
    Matrices(Matrices),
}

/// Wrapping arithmetic is the same with and without a sign.
pub(super) fn kind(tensor: Tensor) -> Kind {
    if tensor.dtype == DType::F32 { Kind::F32 } else { Kind::U32 }
}

/// The words from `at` on, which is a multiple of `lanes` or of 4.
pub(super) fn vector_at(input: Input, at: Val, lanes: usize) -> Val {
    if lanes == 4 { input.quad(at >> 2) } else { input.run(at, lanes) }
}

/// Adds a product to `sum`.
pub(super) fn accumulate(sum: Var, a: Val, b: Val) {
    sum.set(if a.kind() == Kind::F32 { fma(a, b, sum) } else { a * b + sum });
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Multiply {
    pub kind: Kind,
    /// Of the batch, the rows and the sums.
    pub ranks: [usize; 3],
    pub reads: Reads,
    pub form: Form,
    pub steps: Steps,
    /// Whether there is one product in one slice, which spares each invocation two divisions.
    pub is_single: bool,
    /// Whether `a` has padding.
    pub is_guarded: bool,
    /// Whether each block of terms is full, and lies along the last axis of the sums.
    pub has_whole_blocks: bool,
}

/// A list of axes inside a shader.
pub(super) struct Walk {
    dims: Dims,
    /// Of `a`, `b` and the guard, along each axis.
    pub strides: Vec<[Val; 3]>,
}

impl Walk {
    fn param(rank: usize, is_guarded: bool) -> Walk {
        let strides = |_| [param(), param(), if is_guarded { param() } else { uint(0) }];
        Walk { dims: Dims::param(rank), strides: (0..rank).map(strides).collect() }
    }

    /// The strides along the last axis.
    pub fn step(&self) -> [Val; 3] {
        self.strides[self.strides.len() - 1]
    }

    /// How far into `a`, `b` and the guard the walk is after `steps`, and its position on the last axis.
    pub fn after(&self, steps: Val) -> ([Val; 3], Val) {
        let coordinates = self.dims.coordinates(steps);
        let offset = |operand: usize| {
            let axes = coordinates.iter().zip(&self.strides);
            axes.fold(uint(0), |sum, (&at, strides)| sum + at * strides[operand])
        };
        ([0, 1, 2].map(offset), coordinates[coordinates.len() - 1])
    }
}

/// A product inside a shader.
pub(super) struct Frame {
    pub a: Input,
    pub b: Input,
    pub kind: Kind,
    pub reads: Reads,
    pub rows: Val,
    /// A multiple of 4.
    pub columns: Val,
    pub tiles: Val,
    pub row_walk: Walk,
    pub sum_walk: Walk,
    /// The length of the last axis of the sums.
    pub run: Val,
    pub finisher: Finisher,
    pub has_whole_blocks: bool,
    guard: Option<Test>,
    offsets: [Val; 2],
    terms: Val,
    span: Val,
    panel: Val,
    /// The members of the batch, and the tiles down and across one.
    grid: [Divisor; 3],
    batch_walk: Walk,
    is_single: bool,
}

/// The part of the work that one invocation or workgroup does.
pub(super) struct Task {
    pub row: Val,
    pub column: Val,
    /// Where `a` starts for its member of the batch, and where `b` does for its first column.
    pub origins: [Val; 2],
    /// The first term, and the end.
    pub terms: [Val; 2],
    /// Where the output's row 0 and column 0 lie.
    pub output: Val,
}

impl Frame {
    fn declare(program: &Multiply) -> Frame {
        let ([a, b], offsets, [rows, columns, terms, span, panel, tiles]) =
            (inputs(), params(), params());
        let grid = [(); 3].map(|()| Divisor::param());
        let [batch_walk, row_walk, sum_walk] =
            program.ranks.map(|rank| Walk::param(rank, program.is_guarded));
        let guard = program.is_guarded.then(Test::param);
        let (run, finisher) = (param(), Finisher::declare(program.steps));
        let Multiply { kind, reads, is_single, has_whole_blocks, .. } = *program;
        #[rustfmt::skip]
        return Frame {
            a, b, kind, reads, rows, columns, tiles, row_walk, sum_walk, run, finisher,
            has_whole_blocks, guard, offsets, terms, span, panel, grid, batch_walk, is_single,
        };
    }

    /// Tile `index`, for tiles of this size. They are numbered across and then down, or if they go
    /// `downwards` the other way, so that neighbours share `b` instead of `a`.
    pub fn task(&self, index: Val, [height, width]: [usize; 2], downwards: bool) -> Task {
        let [members, down, across] = self.grid;
        let (inner, outer) = if downwards { (down, across) } else { (across, down) };
        let (rest, minor) = inner.split(index);
        let (matrix, major) = if self.is_single { (uint(0), rest) } else { outer.split(rest) };
        let (slice, member) = if self.is_single { (matrix, matrix) } else { members.split(matrix) };
        let (row, column) = if downwards { (minor, major) } else { (major, minor) };
        let ([a, b, _], _) = self.batch_walk.after(member);
        let first = slice * self.span;
        Task {
            row: row * height,
            column: column * width,
            origins: [self.offsets[0] + a, self.offsets[1] + b + column * self.panel],
            terms: [first, self.terms.min(first + self.span)],
            output: matrix * self.rows * self.columns,
        }
    }

    pub fn tiles_down(&self) -> Val {
        self.grid[1].value
    }

    /// Where `a` and its guard start for `row`. A row past the end stands for the last one.
    pub fn row_start(&self, task: &Task, row: Val) -> [Val; 2] {
        let ([a, _, guard], _) = self.row_walk.after(row.min(self.rows - 1));
        [task.origins[0] + a, self.guard.map_or(guard, |test| test.bias + guard)]
    }

    pub fn is_guarded(&self) -> bool {
        self.guard.is_some()
    }

    /// Whether `a` has an element there, and not padding.
    pub fn is_inside(&self, guard: Val) -> Val {
        self.guard.map_or(true.val(), |test| test.is_inside(guard))
    }

    /// The elements from `at` on if they exist, and otherwise the input's first. There is no
    /// branch, so a device can start all its loads before it waits for one.
    pub fn load(&self, from: Input, at: Val, lanes: usize, exist: Val) -> Val {
        vector_at(from, select(exist, at, 0), lanes).cast_bits(self.kind)
    }

    pub fn zeros(&self, lanes: usize) -> Var {
        var(uint(0).splat(lanes).cast_bits(self.kind))
    }

    /// The finished `sum` of `row`, from `column` on, and its position in the output.
    pub fn finished(&self, task: &Task, [row, column]: [Val; 2], sum: Val) -> (Val, Val) {
        let position = task.output + row * self.columns + column;
        (self.finisher.apply(sum, column, position), position)
    }

    /// Finishes and stores a quad of a workgroup's tile, if the output has it.
    pub fn store(&self, task: &Task, [row, column]: [Val; 2], sum: Val) {
        let (row, column) = (task.row + row, task.column + column);
        when(group_index().lt(self.tiles) & row.lt(self.rows) & column.lt(self.columns), || {
            let (sum, at) = self.finished(task, [row, column], sum);
            store_quad(at >> 2, sum);
        });
    }

    /// The workgroup's tile. A spare workgroup repeats the last, because it may not skip a barrier.
    pub fn shared_task(&self, size: [usize; 2]) -> Task {
        self.task(group_index().min(self.tiles - 1), size, false)
    }

    /// Where `b` starts for a quad of the tile's columns. One past the end stands for the last.
    pub fn quad_start(&self, task: &Task, quad: Val) -> Val {
        task.origins[1] + (quad * 4).min(self.columns - task.column - 4)
    }
}

impl Program for Multiply {
    fn name(&self) -> String {
        let form = match self.form {
            Form::Gather => "gather".into(),
            Form::Bands => "bands".into(),
            Form::Registers(_) => "registers".into(),
            Form::Shared(tile) => tile.to_string(),
            Form::Matrices(_) => "matrices".into(),
        };
        format!("product-{form}")
    }

    fn record(&self) {
        let frame = Frame::declare(self);
        match self.form {
            Form::Gather => registers::gather(&frame),
            Form::Bands => bands::multiply(&frame),
            Form::Registers(tile) => registers::tiled(&frame, tile),
            // The browser's module leaves out what WebGPU's driver never offers.
            Form::Shared(tile) if tile.broadcasts && !cfg!(target_family = "wasm") => {
                broadcast::tiled(&frame, tile)
            }
            Form::Shared(tile) => workgroup::tiled(&frame, tile),
            Form::Matrices(_) if cfg!(target_family = "wasm") => {}
            Form::Matrices(shape) => matrices::tiled(&frame, shape),
        }
    }
}
