//! Fitting a product's operands into float16.
//!
//! A reduced precision permits bfloat16, which has the range of float32. So each example of the
//! input and each column of the weights is scaled by a power of two, which brings its largest finite
//! magnitude, its *peak*, just under float16's limit.

use tenrec_core::prim::{Axis, Prim, Term, UnaryOp, View};
use tenrec_core::{DType, KernelSpec, Precision, Scalar};
use tenrec_shader::{Val, each_quad, inputs, params, select, vector};

use super::layout::Operand;
use crate::fold::Fold;
use crate::fold::reduce::Reduction;
use crate::index::Divisor;
use crate::map::Formula;
use crate::{Limits, Planner, Program, Tensor, Work};

/// The input's parts that are scaled apart: a matmul's rows, or a convolution's images.
pub(super) struct Examples {
    pub count: usize,
    /// Its only term is the input, one example after another.
    elements: Formula,
}

impl Examples {
    /// `None` unless the spec permits rounding, and the device gains by it.
    pub fn of(spec: &KernelSpec<'_>, limits: &Limits, a: Tensor) -> Option<Examples> {
        let is_permitted = spec.precision > Precision::Float32 && spec.inputs[1].constant.is_some();
        let gains = limits.features.matrices.is_some() && !cfg!(target_family = "wasm");
        let (count, shape, view) = match spec.prim {
            _ if !is_permitted || !gains || a.dtype != DType::F32 || a.count == 0 => return None,
            Prim::MatMul(it) => {
                (it.batch.count() * it.m, [&it.batch[..], &[it.m, it.k]].concat(), it.a.clone())
            }
            Prim::Conv(conv, _) => (conv.batch, vec![a.count], View::dense(&[a.count])),
            _ => return None,
        };
        let mut elements = Formula::new(&shape[..]);
        elements.read(a, view);
        Some(Examples { count, elements })
    }

    /// Replaces the weights, whose rows are `stride` apart, by `[pairs of terms, columns]` of words.
    /// Gives the peaks of the examples and of the columns.
    pub fn prepare(
        &self,
        plan: &mut Planner,
        b: &mut Operand,
        [terms, columns]: [usize; 2],
        stride: isize,
    ) -> Option<[Tensor; 2]> {
        let mut weights = Formula::new([terms, columns]);
        weights.read(b.tensor, View { offset: b.offset, strides: [stride, 1][..].into() });
        let of_columns = peaks(plan, weights, Axis { outer: 1, len: terms, inner: columns })?;
        let pairs = terms.next_multiple_of(super::matrices::DEPTH) / 2;
        let packed = plan.temporary(DType::U32, pairs * columns)?;
        let words = [[b.offset, stride as usize, terms], Divisor::params(columns / 4)].concat();
        plan.pass(&Pack, &words, &[b.tensor, of_columns], packed, Work::Quads(packed.count / 4))?;
        *b = Operand::new(packed, 0, Default::default());
        plan.recipe.precision = Precision::BFloat16;
        let len = self.elements.shape.count() / self.count;
        let of_examples =
            peaks(plan, self.elements.clone(), Axis { outer: self.count, len, inner: 1 })?;
        Some([of_examples, of_columns])
    }
}

fn peaks(plan: &mut Planner, mut elements: Formula, axis: Axis) -> Option<Tensor> {
    let [is_finite, magnitude] =
        [UnaryOp::IsFinite, UnaryOp::Abs].map(|op| elements.push(Term::Unary(op, 0)));
    let zero = elements.push(Term::Constant(Scalar::new(0f32)));
    let counted = elements.push(Term::Select(is_finite, magnitude, zero));
    Reduction::new(Fold::Peak, axis).compute_of(plan, &elements, counted)
}

/// The factor that brings `peak` to between 2^14 and 2^15, and its inverse.
pub(super) fn scales(peak: Val) -> [Val; 2] {
    let exponent = (peak.bits() >> 23).max(15);
    [268 - exponent, exponent - 14].map(|exponent| (exponent << 23).as_float())
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Pack;

impl Program for Pack {
    fn name(&self) -> String {
        "product-halves".into()
    }

    fn record(&self) {
        let ([weights, peaks], [offset, stride, terms], quads) =
            (inputs(), params(), Divisor::param());
        each_quad(|index| {
            let (pair, quad) = quads.split(index);
            let [scale, _] = scales(peaks.quad(quad));
            let [even, odd] = [pair * 2, pair * 2 + 1].map(|term| {
                let row = offset + term.min(terms - 1) * stride;
                select(term.lt(terms), weights.float_quad((row >> 2) + quad) * scale, 0.0)
            });
            vector((0..4).map(|lane| even.lane(lane).pack_halves(odd.lane(lane))))
        });
    }
}
