//! Diagonals and bands of matrices.
//!
//! Diagonal `d` holds the elements whose column is `d` more than their row. A band of diagonals is
//! packed as rows, the highest first, each padded to the length of the longest.

use super::backward;
use crate::prelude::*;

const NUMBERS: &str = "T: {floats, complexes, int32, int64}";
const ALIGNED: &str =
    "T: type; align: {'LEFT_RIGHT', 'RIGHT_LEFT', 'LEFT_LEFT', 'RIGHT_RIGHT'} = 'RIGHT_LEFT'";

const DIAG: Op = Op::new("MatrixDiag", "diagonal: T -> output: T", "T: type")
    .infer(infer_matrix_diag)
    .lower_one(matrix_diag)
    .gradient(|cx| derive(cx, &backward::matrix_diag));
const DIAG_V2: Op = Op {
    arguments: "diagonal: T, k: int32, num_rows: int32, num_cols: int32, padding_value: T \
                -> output: T",
    ..DIAG.alias("MatrixDiagV2").reads_on_host(&["k", "num_rows", "num_cols"])
};

const PART: Op = Op::new("MatrixDiagPart", "input: T -> diagonal: T", "T: type")
    .infer(infer_matrix_diag_part)
    .lower_one(matrix_diag_part)
    .gradient(|cx| derive(cx, &backward::matrix_diag_part));
const PART_V2: Op = Op {
    arguments: "input: T, k: int32, padding_value: T -> diagonal: T",
    ..PART.alias("MatrixDiagPartV2").reads_on_host(&["k"])
};

const SET: Op = Op::new("MatrixSetDiag", "input: T, diagonal: T -> output: T", "T: type")
    .infer(infer_matrix_set_diag)
    .lower_one(|cx| with_band(cx, cx.args(), 2))
    .gradient(|cx| derive(cx, &backward::matrix_set_diag));
const SET_V2: Op = Op {
    arguments: "input: T, diagonal: T, k: int32 -> output: T",
    ..SET.alias("MatrixSetDiagV2").reads_on_host(&["k"])
};

pub(super) const OPS: &[Op] = &[
    Op::new("Diag", "diagonal: T -> output: T", NUMBERS)
        .infer(infer_diag)
        .lower_one(diag)
        .gradient(|cx| backward::adjoint(cx, "DiagPart")),
    Op::new("DiagPart", "input: T -> diagonal: T", NUMBERS)
        .infer(infer_diag_part)
        .lower_one(|cx| {
            let (x, len) = (cx.input(0), cx.output_shape(0)?.count());
            cx.strided(x, main_diagonal(len), [len])
        })
        .gradient(|cx| backward::adjoint(cx, "Diag")),
    DIAG,
    DIAG.alias("BatchMatrixDiag"),
    DIAG_V2,
    Op { attrs: ALIGNED, ..DIAG_V2.alias("MatrixDiagV3") },
    PART,
    PART.alias("BatchMatrixDiagPart"),
    PART_V2,
    Op { attrs: ALIGNED, ..PART_V2.alias("MatrixDiagPartV3") },
    SET,
    SET.alias("BatchMatrixSetDiag"),
    SET_V2,
    Op { attrs: ALIGNED, ..SET_V2.alias("MatrixSetDiagV3") },
    Op::new(
        "MatrixBandPart",
        "input: T, num_lower: Tindex, num_upper: Tindex -> band: T",
        "T: type; Tindex: {int32, int64} = int64",
    )
    .reads_on_host(&["num_lower", "num_upper"])
    .infer(infer_band_part)
    .lower_one(band_part)
    .gradient(backward::self_adjoint),
];

fn infer_diag(cx: &Infer<'_>) -> Result<Shapes> {
    cx.check_min_rank(0, 1)?;
    Ok(cx.shape(0).dims().map(|dims| spliced(dims, 0..0, dims)).into_iter().collect())
}

fn infer_diag_part(cx: &Infer<'_>) -> Result<Shapes> {
    let Some(dims) = cx.shape(0).dims() else { return Ok(Shapes::new()) };
    let (rows, columns) = dims.split_at(dims.len() / 2);
    let [rows, columns]: [PartialShape; 2] =
        [rows, columns].map(|half| half.iter().copied().collect());
    infer::one(rows.merge(&columns).map_err(|error| error.within("the two halves of the shape"))?)
}

fn main_diagonal(len: usize) -> View {
    View::dense(&[len]).stepped(0, 0, len as isize + 1)
}

fn diag(cx: &mut Lower<'_>) -> Result<Val> {
    let (x, dtype) = (cx.input(0), cx.output_dtype(0));
    let len = cx.count(x);
    let piece =
        Piece { input: 1, shape: [len].into(), from: View::dense(&[len]), to: main_diagonal(len) };
    let zeros = cx.zeros(dtype, [len, len])?;
    cx.overwrite(&[zeros, x], vec![piece])
}

/// The diagonals from `low` to `high`.
#[derive(Clone, Copy, Default)]
struct Band {
    low: i64,
    high: i64,
}

impl Band {
    fn new(k: &Value) -> Result<Band> {
        match k.to_i64s()?[..] {
            [only] => Ok(Band { low: only, high: only }),
            [low, high] if low <= high => Ok(Band { low, high }),
            ref k => bail!("'k' must be one diagonal, or the lowest and the highest, but is {k:?}"),
        }
    }

    /// The band in input `k`, if it is known. Ops without that input have the main diagonal.
    fn inferred(cx: &Infer<'_>, k: usize) -> Result<Option<Band>> {
        let Some(input) = cx.inputs.get(k) else { return Ok(Some(Band::default())) };
        cx.check_rank(k, 0..=1)?;
        input.value.map(Band::new).transpose()
    }

    fn lowered(cx: &Lower<'_>, k: usize) -> Result<Band> {
        if k < cx.inputs.len() { Band::new(cx.value(k)?) } else { Ok(Band::default()) }
    }

    fn count(self) -> usize {
        (self.high - self.low + 1) as usize
    }

    /// How many rows and columns lie before the start of the longest diagonal.
    fn margins(self) -> [usize; 2] {
        [(-self.high).max(0) as usize, self.low.max(0) as usize]
    }

    /// The shape of the band, packed, of matrices of shape `dims`.
    fn packed_shape(self, dims: &[Dim]) -> Result<PartialShape> {
        let (Band { low, high }, matrix) = (self, dims.len() - 2);
        let mut len = None;
        if let [Some(rows), Some(columns)] = dims[matrix..] {
            let exists = |d: i64| d == 0 || -(rows as i64) < d && d < columns as i64;
            let fits = exists(low) && exists(high);
            ensure!(fits, "a {rows}x{columns} matrix lacks some diagonals from {low} to {high}");
            let [above, left] = self.margins();
            len = Some(rows.saturating_sub(above).min(columns.saturating_sub(left)));
        }
        let packed = [Some(self.count()), len];
        Ok(spliced(dims, matrix..dims.len(), &packed[usize::from(low == high)..]))
    }

    /// Copies of input 1 from the packed band, whose rows are `width` long, into `matrices`.
    fn pieces(self, attrs: &Attrs, matrices: &Shape, width: usize) -> Result<Vec<Piece>> {
        let align = if attrs.contains("align") { attrs.str("align")? } else { "LEFT_LEFT" };
        let &[ref batch @ .., rows, columns] = &matrices[..] else { bail!(Internal, "no matrix") };
        let piece = |(row, d): (usize, i64)| {
            let [above, left] = Band { low: d, high: d }.margins();
            let len = rows.saturating_sub(above).min(columns.saturating_sub(left));
            let is_left = d >= 0 && align.starts_with("LEFT") || d <= 0 && align.ends_with("LEFT");
            let start = row * width + if is_left { 0 } else { width - len };
            let from = View::dense(&[1, self.count() * width]).stepped(1, start, 1);
            let to = View::dense(&[1, rows * columns]);
            let to = to.stepped(1, above.min(rows) * columns + left, columns as isize + 1);
            Piece { input: 1, shape: [batch.iter().product(), len].into(), from, to }
        };
        let count = if width == 0 { 0 } else { self.count() };
        let mut pieces = try_with_capacity(count)?;
        pieces.extend((0..count).zip((self.low..=self.high).rev()).map(piece));
        Ok(pieces)
    }
}

fn infer_matrix_diag(cx: &Infer<'_>) -> Result<Shapes> {
    (2..cx.inputs.len()).try_for_each(|input| cx.check_scalar(input))?;
    cx.check_min_rank(0, 1)?;
    let (Some(band), Some(dims)) = (Band::inferred(cx, 1)?, cx.shape(0).dims()) else {
        return Ok(Shapes::new());
    };
    let mut batch = dims.len() - 1;
    if band.count() > 1 {
        cx.check_min_rank(0, 2)?;
        batch -= 1;
        infer::same_dim("the diagonals in 'k' and in 'diagonal'", Some(band.count()), dims[batch])?;
    }
    let given = |input: usize| if input < cx.inputs.len() { cx.int(input) } else { Ok(Some(-1)) };
    let matrix = match (dims[dims.len() - 1], given(2)?, given(3)?) {
        (Some(len), Some(rows), Some(columns)) => {
            matrix_size(band, len, [rows, columns])?.map(Some)
        }
        _ => [None; 2],
    };
    infer::one(spliced(dims, batch..dims.len(), &matrix))
}

/// The rows and columns of a matrix whose longest diagonal in `band` has `len` elements. A `given`
/// size of -1 is as small as can be, and two of them ask for a square.
fn matrix_size(band: Band, len: usize, given: [i64; 2]) -> Result<[usize; 2]> {
    let least = band.margins().map(|margin| margin + len);
    let size = match given {
        [-1, -1] => [least[0].max(least[1]); 2],
        _ => [0, 1].map(|side| match given[side] {
            -1 => least[side],
            size => size.max(0) as usize,
        }),
    };
    let holds = |side: usize| given[side] >= -1 && size[side] >= least[side];
    ensure!(
        holds(0) && holds(1) && (size[0] == least[0] || size[1] == least[1]),
        "the rows and columns are {given:?}, but must be at least {least:?}, and not both more"
    );
    Ok(size)
}

/// An array of the output's shape, filled with input `padding`, or zeros if the op has none.
fn background(cx: &mut Lower<'_>, padding: usize) -> Result<Val> {
    let (dtype, shape) = (cx.output_dtype(0), cx.output_shape(0)?);
    match cx.inputs.get(padding) {
        Some(&padding) => cx.broadcast_to(padding, shape),
        None => cx.zeros(dtype, shape),
    }
}

fn with_band(cx: &mut Lower<'_>, [matrices, packed]: [Val; 2], k: usize) -> Result<Val> {
    let width = cx.shape(packed).pop().unwrap_or(0);
    let pieces = Band::lowered(cx, k)?.pieces(cx.attrs, &cx.shape(matrices), width)?;
    cx.overwrite(&[matrices, packed], pieces)
}

fn matrix_diag(cx: &mut Lower<'_>) -> Result<Val> {
    let matrices = background(cx, 4)?;
    with_band(cx, [matrices, cx.input(0)], 1)
}

/// The shape of the first input's band, which input `k` names.
fn infer_band(cx: &Infer<'_>, k: usize) -> Result<PartialShape> {
    cx.check_min_rank(0, 2)?;
    match (Band::inferred(cx, k)?, cx.shape(0).dims()) {
        (Some(band), Some(dims)) => band.packed_shape(dims),
        _ => Ok(PartialShape::unknown()),
    }
}

fn infer_matrix_diag_part(cx: &Infer<'_>) -> Result<Shapes> {
    (2..cx.inputs.len()).try_for_each(|padding| cx.check_scalar(padding))?;
    infer::one(infer_band(cx, 1)?)
}

fn matrix_diag_part(cx: &mut Lower<'_>) -> Result<Val> {
    let (matrices, width) = (cx.input(0), cx.output_shape(0)?.pop().unwrap_or(0));
    let mut pieces = Band::lowered(cx, 1)?.pieces(cx.attrs, &cx.shape(matrices), width)?;
    pieces.iter_mut().for_each(|piece| std::mem::swap(&mut piece.from, &mut piece.to));
    let packed = background(cx, 2)?;
    cx.overwrite(&[packed, matrices], pieces)
}

fn infer_matrix_set_diag(cx: &Infer<'_>) -> Result<Shapes> {
    let (wanted, given) = (infer_band(cx, 2)?, cx.shape(1));
    ensure!(wanted.merge(given).is_ok(), "'diagonal' must have shape {wanted}, but has {given}");
    infer::like_input(cx)
}

fn infer_band_part(cx: &Infer<'_>) -> Result<Shapes> {
    cx.check_min_rank(0, 2)?;
    for input in [1, 2] {
        cx.check_scalar(input)?;
        let size = cx.shape(0).rank().and_then(|rank| cx.shape(0).dim(rank + input - 3));
        if let (Some(count), Some(size)) = (cx.int(input)?, size) {
            let name = cx.call.input_name(input);
            ensure!(count <= size as i64, "'{name}' is {count}, but must be at most {size}");
        }
    }
    infer::like_input(cx)
}

fn band_part(cx: &mut Lower<'_>) -> Result<Val> {
    let (x, shape, dtype) = (cx.input(0), cx.output_shape(0)?, cx.output_dtype(0));
    let [rows, columns] = [shape[shape.rank() - 2], shape[shape.rank() - 1]];
    sizes::check_fits(DType::I32, rows.max(columns))?;
    // A negative count keeps the whole triangle.
    let reach = |count: i64| if count < 0 { i64::MAX } else { count };
    let (kept, mut flags) =
        (-reach(cx.int(1)?)..=reach(cx.int(2)?), try_with_capacity(rows + columns)?);
    flags.extend((1 - rows as i64..columns as i64).map(|diagonal| kept.contains(&diagonal)));
    // One flag for each diagonal, of which each row sees a window.
    let flags = cx.constant(Value::from_bools([flags.len()], &flags)?);
    let inside =
        cx.strided(flags, View { offset: rows - 1, strides: smallvec![-1, 1] }, [rows, columns])?;
    let zero = cx.zeros(dtype, [])?;
    cx.select(inside, x, zero)
}
