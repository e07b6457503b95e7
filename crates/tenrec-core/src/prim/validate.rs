//! Checks a primitive against its operands, so that kernels may trust its geometry.

use smallvec::{SmallVec, smallvec};

use super::{
    Axis, Conv, Epilogue, FilterKind, Map, MatMul, Piece, Pool, PoolKind, Prim, ReduceOp, Term,
    View, Window,
};
use crate::{DType, KernelSpec, Operand, Result, Value, ensure};

/// The dtype and the number of elements that each operand must have.
type Operands = SmallVec<[(DType, usize); 5]>;

impl KernelSpec<'_> {
    /// Fails with `Internal` if a kernel could reach outside an operand or misread its elements.
    pub fn validate(&self) -> Result<()> {
        self.check().map_err(|error| error.within(format_args!("invalid {}", self.prim.name())))
    }

    fn check(&self) -> Result<()> {
        ensure!(self.outputs.iter().any(|x| x.count > 0), Internal, "no output has elements");
        for Operand { dtype, count, constant } in self.inputs {
            let matches = |x: &Value| (x.dtype().in_kernels(), x.count()) == (*dtype, *count);
            ensure!(constant.is_none_or(matches), Internal, "a constant is not its operand");
        }
        let (inputs, outputs) = self.expected()?;
        for (role, given, wanted) in
            [("inputs", self.inputs, inputs), ("outputs", self.outputs, outputs)]
        {
            let given: Operands = given.iter().map(|x| (x.dtype, x.count)).collect();
            ensure!(given == wanted, Internal, "its {role} are {given:?} instead of {wanted:?}");
        }
        Ok(())
    }

    /// The inputs and the outputs. Where the primitive leaves a choice, they are as given.
    fn expected(&self) -> Result<(Operands, Operands)> {
        use DType::{F32, I32, I64, U32};
        let given = |x: &Operand<'_>| (x.dtype, x.count);
        let input = |at: usize| self.inputs.get(at).map_or((F32, 0), given);
        let (dtype, output) = (input(0).0, given(&self.outputs[0]));
        let data = |dims: &[usize]| (dtype, count(dims));
        let along = |axis: Axis, len: usize| [axis.outer, len, axis.inner];
        let (inputs, output): (Operands, _) = match *self.prim {
            Prim::Map(ref map) => {
                let result = check_map(map, self.inputs)?;
                (self.inputs.iter().map(given).collect(), (result, count(&map.shape)))
            }
            Prim::Copy(ref pieces) => {
                check_pieces(pieces, self.inputs, output.1)?;
                (self.inputs.iter().map(|x| (output.0, x.count)).collect(), output)
            }
            Prim::Reduce(op, axis) => {
                let gives_positions = matches!(op, ReduceOp::ArgMax | ReduceOp::ArgMin);
                let result = if gives_positions { I64 } else { dtype };
                (smallvec![data(&along(axis, axis.len))], (result, count(&along(axis, 1))))
            }
            Prim::MapReduce(ref map, op, axis) => {
                let mapped = (check_map(map, self.inputs)?, count(&map.shape));
                let gives_floats = !matches!(op, ReduceOp::ArgMax | ReduceOp::ArgMin);
                let fits = mapped == (F32, count(&along(axis, axis.len))) && mapped.1 > 0;
                ensure!(fits && gives_floats, Internal, "{op:?} on {axis:?} gets {mapped:?}");
                (self.inputs.iter().map(given).collect(), (F32, count(&along(axis, 1))))
            }
            Prim::Scan(scan) => {
                let all = data(&along(scan.axis, scan.axis.len));
                (smallvec![all], all)
            }
            Prim::MatMul(MatMul { ref batch, m, k, n, ref a, ref b, epilogue }) => {
                for (at, view, matrix) in [(0, a, [m, k]), (1, b, [k, n])] {
                    check_view(view, &[batch, &matrix[..]].concat(), input(at).1)?;
                    let is_forward = view.strides.iter().all(|&stride| stride >= 0);
                    ensure!(is_forward, Internal, "{view:?} has a negative stride");
                }
                self.with_epilogue(
                    [input(0).1, input(1).1, count(&[count(batch), m, n])],
                    epilogue,
                    n,
                )
            }
            Prim::Conv(ref conv, epilogue) => {
                self.with_epilogue(conv_counts(conv)?, epilogue, conv.out_channels)
            }
            Prim::ConvInputGrad(ref conv) => {
                let [x, filter, y] = conv_counts(conv)?.map(|count| (dtype, count));
                (smallvec![y, filter], x)
            }
            Prim::ConvFilterGrad(ref conv) => {
                let [x, filter, y] = conv_counts(conv)?.map(|count| (dtype, count));
                (smallvec![x, y], filter)
            }
            Prim::Pool(_, ref pool) => {
                let [x, y] = pool_counts(pool)?;
                (smallvec![(dtype, x)], (dtype, y))
            }
            Prim::PoolArgMax(ref pool) => {
                let [x, y] = pool_counts(pool)?;
                (smallvec![(dtype, x)], (I64, y))
            }
            Prim::PoolGrad(kind, ref pool) => {
                let [x, y] = pool_counts(pool)?.map(|count| (dtype, count));
                (if kind == PoolKind::Max { smallvec![y, x] } else { smallvec![y] }, x)
            }
            Prim::Softmax { rows, len, .. } => (smallvec![data(&[rows, len])], data(&[rows, len])),
            Prim::LayerNorm { rows, len, .. } => {
                (smallvec![data(&[rows, len]), (dtype, len), (dtype, len)], data(&[rows, len]))
            }
            Prim::Attention(ref it) => {
                let mut inputs = Operands::new();
                for (at, (view, shape)) in it.views().enumerate() {
                    check_view(view, &shape, input(at).1)?;
                    let is_plain = count(&shape) > 0 && view.strides.iter().all(|&it| it >= 0);
                    ensure!(is_plain, Internal, "{view:?} is empty or has a negative stride");
                    let is_mask = at == 3 + usize::from(it.bias.is_some());
                    inputs.push((if is_mask { DType::Bool } else { F32 }, input(at).1));
                }
                let (view, shape) = (&it.output, it.shape(it.queries, it.width));
                check_view(view, &shape, count(&shape))?;
                let has_rows = it.width == 1 || view.strides.last() == Some(&1);
                let is_whole = view.dense_order(&shape).is_some();
                ensure!(has_rows && is_whole, Internal, "{view:?} does not write each row once");
                (inputs, (F32, count(&shape)))
            }
            Prim::Gather(ref it) => {
                let table = data(&[it.batch, it.outer, count(&it.bounds), it.inner]);
                let indices = (input(1).0, count(&[it.batch, it.count, it.bounds.rank()]));
                (smallvec![table, indices], data(&[it.batch, it.outer, it.count, it.inner]))
            }
            Prim::Scatter(ref it) => {
                let base = data(&[count(&it.bounds), it.inner]);
                let indices = (input(1).0, count(&[it.count, it.bounds.rank()]));
                (smallvec![base, indices, data(&[it.count, it.inner])], base)
            }
            Prim::TopK { rows, len, k } => {
                ensure!(k <= len, Internal, "it takes {k} of {len} elements");
                let outputs = smallvec![data(&[rows, k]), (I32, count(&[rows, k]))];
                return Ok((smallvec![data(&[rows, len])], outputs));
            }
            Prim::Resample { axis, size, taps } => {
                let (x, table) = (data(&along(axis, axis.len)), count(&[size, taps]));
                (smallvec![x, (I32, table), (dtype, table)], data(&along(axis, size)))
            }
            Prim::Random(_) => (smallvec![(U32, 6)], output),
            Prim::Filter(it) => {
                ensure!(it.axis.len > 0 && it.taps > 0, Internal, "it has nothing to read");
                let weights = (it.kind == FilterKind::Weighted).then_some((F32, it.taps));
                let x = (F32, count(&along(it.axis, it.axis.len)));
                ([x].into_iter().chain(weights).collect(), (F32, count(&along(it.axis, it.size))))
            }
            Prim::Forest(it) => {
                ensure!(it.trees <= it.leaves, Internal, "a tree has no leaf");
                let inputs = smallvec![
                    (F32, count(&[it.features, it.rows])),
                    (U32, count(&[it.leaves - it.trees, 5])),
                    (U32, it.trees.saturating_add(1)),
                    (F32, count(&[it.classes, it.leaves])),
                    (F32, it.trees),
                ];
                let sums = (F32, count(&[it.classes, it.rows]));
                (inputs, if it.picks_winner { (I32, it.rows) } else { sums })
            }
        };
        Ok((inputs, smallvec![output]))
    }

    /// The inputs and the output of a product, given the counts of its factors and its output.
    fn with_epilogue(
        &self,
        [a, b, output]: [usize; 3],
        epilogue: Epilogue,
        channels: usize,
    ) -> (Operands, (DType, usize)) {
        use DType::{BF16, F32, I8, U8};
        let (is_narrow, first) = (epilogue.narrow.is_some(), self.inputs.first());
        let dtype = first.filter(|_| !is_narrow).map_or(F32, |x| x.dtype);
        let stored = |given: Option<&Operand<'_>>, count| match given {
            Some(x) if is_narrow && matches!(x.dtype, BF16 | I8 | U8) => (x.dtype, count),
            _ => (dtype, count),
        };
        let mut inputs: Operands = smallvec![stored(first, a), stored(self.inputs.get(1), b)];
        let by_channel = [epilogue.scale, epilogue.bias, epilogue.has_slopes()];
        inputs.extend(by_channel.into_iter().filter(|&it| it).map(|_| (dtype, channels)));
        inputs.extend(epilogue.residual.then(|| stored(self.inputs.last(), output)));
        (inputs, stored(self.outputs.first(), output))
    }
}

/// It saturates, so that no absurd shape passes for a small one.
fn count(dims: &[usize]) -> usize {
    dims.iter().fold(1, |count, &dim| count.saturating_mul(dim))
}

fn check_view(view: &View, shape: &[usize], count: usize) -> Result<()> {
    ensure!(view.fits(shape, count), Internal, "{view:?} over {shape:?} leaves {count} elements");
    Ok(())
}

/// Gives the dtype of the result.
fn check_map(Map { shape, views, expr }: &Map, inputs: &[Operand<'_>]) -> Result<DType> {
    ensure!(views.len() == inputs.len(), Internal, "it does not have a view for each input");
    views.iter().zip(inputs).try_for_each(|(view, x)| check_view(view, shape, x.count))?;
    ensure!(!expr.terms.is_empty(), Internal, "it has no terms");
    for (id, &term) in expr.terms.iter().enumerate() {
        let is_known = !matches!(term, Term::Input(at) if at >= inputs.len());
        let is_ordered = term.map_operands(|x| if x < id { x } else { !x }) == term;
        ensure!(is_known && is_ordered, Internal, "term {id} lacks an operand: {term:?}");
    }
    let dtypes = expr.dtypes(|at| inputs[at].dtype);
    let dtype = |id: usize| dtypes[id].in_kernels();
    for (id, &term) in expr.terms.iter().enumerate() {
        let agrees = match term {
            Term::Binary(_, x, y) | Term::Compare(_, x, y) => dtype(x) == dtype(y),
            Term::Select(test, x, y) => dtype(test) == DType::Bool && dtype(x) == dtype(y),
            _ => true,
        };
        ensure!(agrees, Internal, "term {id} mixes dtypes: {term:?}");
    }
    Ok(dtype(dtypes.len() - 1))
}

fn check_pieces(pieces: &[Piece], inputs: &[Operand<'_>], output: usize) -> Result<()> {
    let mut written = 0usize;
    for Piece { input, shape, from, to } in pieces {
        ensure!(*input < inputs.len(), Internal, "it has no input {input}");
        check_view(from, shape, inputs[*input].count)?;
        check_view(to, shape, output)?;
        let repeats = shape.iter().zip(&to.strides).any(|(&dim, &stride)| dim > 1 && stride == 0);
        ensure!(!repeats || shape.contains(&0), Internal, "{to:?} writes an element twice");
        written = written.saturating_add(count(shape));
    }
    ensure!(written >= output, Internal, "it writes {written} of {output} elements");
    Ok(())
}

fn check_windows(windows: &[Window]) -> Result<()> {
    let advances = windows.iter().all(|window| window.stride > 0 && window.dilation > 0);
    ensure!(advances && !windows.is_empty(), Internal, "it cannot slide {windows:?}");
    Ok(())
}

/// Of the input, the filter and the output.
fn conv_counts(conv: &Conv) -> Result<[usize; 3]> {
    check_windows(&conv.windows)?;
    let divides = |channels: usize| channels.checked_rem(conv.groups) == Some(0);
    let are_even = divides(conv.in_channels) && divides(conv.out_channels);
    ensure!(are_even, Internal, "its channels do not make {} groups", conv.groups);
    Ok([conv.input_shape(), conv.filter_shape(), conv.output_shape()].map(|dims| count(&dims)))
}

/// Of the input and the output.
fn pool_counts(pool: &Pool) -> Result<[usize; 2]> {
    check_windows(&pool.windows)?;
    Ok([pool.input_shape(), pool.output_shape()].map(|dims| count(&dims)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::prim::{BinaryOp, Expr};
    use crate::{Code, Shape};

    fn fault(prim: &Prim, inputs: &[(DType, usize)], output: usize) -> Option<String> {
        let operand = |&(dtype, count)| Operand { dtype, count, constant: None };
        let inputs = &Vec::from_iter(inputs.iter().map(operand));
        let error =
            KernelSpec::new(prim, inputs, &[operand(&(DType::F32, output))]).validate().err()?;
        assert_eq!(error.code(), Code::Internal);
        Some(error.message().into())
    }

    #[test]
    fn a_map_needs_views_that_fit_and_terms_that_agree() {
        let map = |offset, last| {
            let views = vec![View { offset, ..View::dense(&[4]) }, View::dense(&[4])];
            let expr = Expr { terms: vec![Term::Input(0), Term::Input(1), last] };
            Prim::Map(Map { shape: [4].into(), views, expr })
        };
        let (floats, sum) = ([(DType::F32, 4); 2], Term::Binary(BinaryOp::Add, 0, 1));
        assert_eq!(fault(&map(0, sum), &floats, 4), None);
        for (prim, inputs, words) in [
            (map(1, sum), floats, "leaves 4 elements"),
            (map(0, Term::Binary(BinaryOp::Add, 0, 2)), floats, "lacks an operand"),
            (map(0, Term::Input(2)), floats, "lacks an operand"),
            (map(0, sum), [(DType::F32, 4), (DType::U8, 4)], "mixes dtypes"),
            (map(0, Term::Cast(DType::F64, 0)), floats, "its outputs are"),
        ] {
            assert!(fault(&prim, &inputs, 4).unwrap().contains(words), "{prim:?}");
        }
    }

    #[test]
    fn a_copy_must_write_its_whole_output_and_no_more() {
        let copy = |input, stride| {
            let (from, to) = (View::dense(&[4]), View::dense(&[4]).stepped(0, 0, stride));
            Prim::Copy(vec![Piece { input, shape: [4].into(), from, to }])
        };
        let floats = [(DType::F32, 4)];
        assert_eq!(fault(&copy(0, 1), &floats, 4), None);
        for (prim, output) in [(copy(1, 1), 4), (copy(0, 0), 4), (copy(0, 1), 3), (copy(0, 1), 5)] {
            assert!(fault(&prim, &floats, output).is_some(), "{prim:?} {output}");
        }
    }

    #[test]
    fn a_product_needs_the_operands_of_its_epilogue() {
        let matmul = |k| {
            let (a, b, epilogue) =
                (View::dense(&[2, 3]), View::dense(&[3, 4]), Epilogue::default());
            let epilogue = Epilogue { bias: true, ..epilogue };
            Prim::MatMul(MatMul { batch: Shape::scalar(), m: 2, k, n: 4, a, b, epilogue })
        };
        let inputs = [6, 12, 4].map(|count| (DType::F32, count));
        assert_eq!(fault(&matmul(3), &inputs, 8), None);
        assert!(
            fault(&matmul(3), &inputs[..2], 8).is_some() && fault(&matmul(4), &inputs, 8).is_some()
        );
    }

    #[test]
    fn a_count_that_overflows_does_not_pass_for_a_small_one() {
        let prim = Prim::Softmax { rows: usize::MAX / 2 + 3, len: 2, log: false };
        assert!(fault(&prim, &[(DType::F32, 4)], 4).is_some());
    }
}
