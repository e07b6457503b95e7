//! Subgroups, their cooperative matrices, and the float16 that those multiply. WGSL only, and only
//! on a device that has them. A whole subgroup must reach each broadcast and use of a matrix.

use crate::ir::{Id, MatrixOp, Op, Square, Statement};
use crate::record::{emit, fresh, push, with};
use crate::{Array, Kind, Val};

fn id(id: Id) -> Val {
    with(|recorder| recorder.shader.has_subgroups = true);
    emit(Kind::U32.lanes(1), Op::Id(id))
}

/// The subgroup's number in its workgroup.
pub fn subgroup_id() -> Val {
    id(Id::Subgroup)
}

/// The invocation's number in its subgroup.
pub fn subgroup_lane() -> Val {
    id(Id::SubgroupLane)
}

impl Val {
    /// What this is in invocation `lane` of the subgroup.
    pub fn broadcast(self, lane: usize) -> Val {
        emit(self.ty, Op::Broadcast(self, lane))
    }

    /// A word of two float16, with this scalar in its low half.
    pub fn pack_halves(self, high: Val) -> Val {
        emit(Kind::U32.lanes(1), Op::PackHalves(self, high))
    }

    /// The low and the high float16 of a word.
    pub fn unpack_halves(self) -> [Val; 2] {
        [0, 1].map(|half| emit(Kind::F32.lanes(1), Op::UnpackHalf(self, half)))
    }
}

/// Rows of float16 in workgroup memory.
#[derive(Clone, Copy, Debug)]
pub struct HalfArray {
    array: Array,
    pitch: usize,
}

impl HalfArray {
    pub fn shared(rows: usize, pitch: usize) -> HalfArray {
        let array = Array::shared(Kind::F32.lanes(1), rows * pitch);
        with(|recorder| recorder.shader.arrays[array.number].is_half = true);
        HalfArray { array, pitch }
    }

    /// Rounds a float, which must fit.
    pub fn set(self, [row, column]: [Val; 2], value: Val) {
        self.array.set(row * self.pitch + column, value);
    }
}

fn square(array: Array, pitch: usize, [row, column]: [Val; 2]) -> Square {
    Square { array: array.number, at: row * pitch + column, pitch }
}

/// A square of float32 sums, which a subgroup holds together.
#[derive(Clone, Copy, Debug)]
pub struct Matrix {
    name: Val,
    side: usize,
}

impl Matrix {
    pub fn zeros(side: usize) -> Matrix {
        let matrix = Matrix { name: fresh(Kind::F32.lanes(1)), side };
        matrix.record(MatrixOp::Declare);
        matrix
    }

    fn record(self, op: MatrixOp) {
        push(Statement::Matrix(self.name, self.side, op));
    }

    /// Adds the product of two squares, each given by its array and its first row and column.
    pub fn add_product(self, factors: [(HalfArray, [Val; 2]); 2]) {
        let squares = factors.map(|(halves, corner)| square(halves.array, halves.pitch, corner));
        self.record(MatrixOp::MultiplyAdd(squares));
    }

    /// Writes it to an array of floats, whose rows are `pitch` apart.
    pub fn store(self, array: Array, pitch: usize, corner: [Val; 2]) {
        self.record(MatrixOp::Store(square(array, pitch, corner)));
    }
}
