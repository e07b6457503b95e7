//! Fused elementwise expressions. Other kernels use them for their own elementwise steps.

mod formula;
mod shader;

use tenrec_core::prim::{BinaryOp, CompareOp, Map, Term, TermId, View};
use tenrec_core::{DType, Error, Scalar, err};

pub(crate) use formula::Formula;
use shader::Access;
pub(crate) use shader::MapShader;

use crate::fold::{FAULT, reduce};
use crate::index::{Dims, Strided};
use crate::item::Item;
use crate::{Planner, Tensor, Work, math};

pub(crate) fn checked(
    plan: &mut Planner,
    map: &Map,
    inputs: &[Tensor],
    output: Tensor,
) -> Option<()> {
    let mut formula = Formula::of(map, inputs);
    formula.write(plan, formula.terms.len() - 1, output)?;
    let dtypes = formula.dtypes();
    for (test, y, error) in map.expr.terms.iter().filter_map(|&term| fault(term, &dtypes)) {
        if !matches!(formula.terms[y], Term::Constant(y) if is_positive(y.bytes())) {
            let zero = formula.integer(dtypes[y], 0);
            let test = formula.push(Term::Compare(test, y, zero));
            let [fault, sound] = [FAULT, 0].map(|mark| formula.integer(DType::U32, mark.into()));
            let mark = formula.push(Term::Select(test, fault, sound));
            let marks = formula.compute(plan, mark)?;
            reduce::check(plan, marks, error)?;
        }
    }
    Some(())
}

/// The operand that makes `term` fail if it compares so with zero, and the error.
pub(crate) fn fault(term: Term, dtypes: &[DType]) -> Option<(CompareOp, TermId, Error)> {
    use BinaryOp::*;
    match term {
        Term::Binary(_, _, y) if !dtypes[y].is_integer() => None,
        Term::Binary(Div | FloorDiv | Mod | FloorMod, _, y) => {
            Some((CompareOp::Equal, y, err!("Integer division by zero")))
        }
        Term::Binary(Pow, _, y) if !dtypes[y].is_unsigned() => {
            Some((CompareOp::Less, y, err!("Integers to negative integer powers are not allowed")))
        }
        _ => None,
    }
}

/// Of a little-endian integer, taken as signed.
fn is_positive(bytes: &[u8]) -> bool {
    bytes.iter().any(|&byte| byte != 0) && bytes[bytes.len() - 1] < 0x80
}

fn supports(terms: &[Term], dtypes: &[DType]) -> bool {
    terms.iter().all(|&term| match term {
        Term::Input(_) | Term::Constant(_) | Term::Select(..) => true,
        _ if math::complex::takes(term, dtypes) => true,
        Term::Unary(op, x) => math::takes_unary(op, dtypes[x]),
        Term::Binary(op, x, _) => math::takes_binary(op, dtypes[x]),
        Term::Compare(_, x, _) => math::computes(dtypes[x]),
        Term::Cast(to, x) => to == dtypes[x] || math::computes(to) && math::computes(dtypes[x]),
    })
}

fn access(view: &View, shape: &[usize], in_rows: bool) -> Access {
    let Some((&inner, outer)) = view.strides.split_last() else {
        return if view.offset == 0 { Access::Dense } else { Access::Single };
    };
    let aligned = view.offset.is_multiple_of(4) && outer.iter().all(|stride| stride % 4 == 0);
    match inner {
        _ if view.is_dense(shape) => Access::Dense,
        0 if outer.iter().all(|&stride| stride == 0) => Access::Single,
        0 if in_rows => Access::Repeated,
        1 if in_rows && aligned => Access::Aligned,
        _ => Access::Scattered,
    }
}

/// Computes the last term in one pass.
fn single_pass(plan: &mut Planner, formula: Formula, output: Tensor) -> Option<()> {
    let Expression { shader, params, inputs } = expression(formula)?;
    let output = Tensor { dtype: shader.output, ..output };
    plan.pass(&shader, &params, &inputs, output, Work::fours(output))
}

/// A formula as a shader takes it.
pub(crate) struct Expression {
    pub shader: MapShader,
    pub params: Vec<usize>,
    pub inputs: Vec<Tensor>,
}

fn expression(formula: Formula) -> Option<Expression> {
    let dtypes = formula.dtypes();
    supports(&formula.terms, &dtypes).then_some(())?;
    let (inputs, mut views): (Vec<Tensor>, Vec<View>) = formula.inputs.into_iter().unzip();
    let shape = View::collapse(&formula.shape, &mut views);
    let in_rows = shape.last().is_some_and(|dim| dim.is_multiple_of(4));
    let accesses: Vec<Access> = views.iter().map(|view| access(view, &shape, in_rows)).collect();
    let strided = accesses.iter().any(|access| access.is_strided());

    let mut params = vec![formula.shape.count(), 0];
    params.extend(Dims::params(if strided { &shape } else { &[] }));
    for (view, access) in views.iter().zip(&accesses) {
        match access {
            Access::Dense => {}
            Access::Single => params.push(view.offset),
            _ => params.extend(Strided::params(view)),
        }
    }
    let mut terms = formula.terms;
    for term in &mut terms {
        if let Term::Constant(scalar) = term {
            params.extend(Item::params(*scalar));
            *scalar = Scalar::from_bytes(scalar.dtype(), &[0; 16]);
        }
    }
    let shader = MapShader {
        terms,
        inputs: inputs.iter().map(|input| input.dtype).zip(accesses).collect(),
        output: *dtypes.last()?,
        rank: if strided { shape.rank() } else { 0 },
        in_rows: in_rows || !strided,
    };
    Some(Expression { shader, params, inputs })
}
