//! Applying an optimizer's rule, written as a formula, to whole variables or to some of their rows.

use std::cell::RefCell;
use std::ops::{Add, Div, Mul, Sub};
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::variable::content;
use crate::prelude::*;
use crate::{Variable, VariableLock};

/// The emitter, or the first error that it gave.
type Sheet<'a> = RefCell<Result<&'a mut Emitter>>;

/// A tensor in a rule. Operators on it emit primitives.
#[derive(Clone, Copy)]
pub(super) struct Term<'a> {
    sheet: &'a Sheet<'a>,
    val: Val,
}

/// Gives the new content of each variable, from the op's `N` inputs.
pub(super) type Rule<const N: usize> = for<'a> fn([Term<'a>; N], &Attrs) -> Result<Vec<Term<'a>>>;

impl<'a> Term<'a> {
    fn emit(self, emit: &dyn Fn(&mut Emitter) -> Result<Val>) -> Term<'a> {
        let mut sheet = self.sheet.borrow_mut();
        match sheet.as_mut().map(|emitter| emit(emitter)) {
            Ok(Ok(val)) => return Term { val, ..self },
            Ok(Err(error)) => *sheet = Err(error),
            Err(_) => {}
        }
        self
    }

    pub fn map(self, op: UnaryOp) -> Term<'a> {
        self.emit(&|emitter| emitter.unary(op, self.val))
    }

    pub fn with(self, op: BinaryOp, other: Term<'a>) -> Term<'a> {
        self.emit(&|emitter| emitter.binary(op, self.val, other.val))
    }

    /// A scalar of the same dtype.
    pub fn number(self, number: f64) -> Term<'a> {
        self.emit(&|emitter| emitter.scalar(emitter.dtype(self.val), number))
    }

    /// `self / divisor`, but 0 wherever `self` is.
    pub fn over_unless_zero(self, divisor: Term<'a>) -> Term<'a> {
        let quotient = self / divisor;
        self.emit(&|emitter| {
            let is_zero = emitter.equal(self.val, 0.0)?;
            emitter.select(is_zero, 0.0, quotient.val)
        })
    }
}

macro_rules! arithmetic {
    ($($operator:ident $method:ident),+) => {$(
        impl<'a> $operator for Term<'a> {
            type Output = Term<'a>;
            fn $method(self, other: Term<'a>) -> Term<'a> {
                self.with(BinaryOp::$operator, other)
            }
        }

        impl<'a> $operator<Term<'a>> for f64 {
            type Output = Term<'a>;
            fn $method(self, other: Term<'a>) -> Term<'a> {
                other.number(self).with(BinaryOp::$operator, other)
            }
        }
    )+};
}

arithmetic!(Add add, Sub sub, Mul mul, Div div);

fn is_variable(call: &Call, input: usize) -> bool {
    call.inputs[input].carried() == DType::Resource
}

fn is_gradient(call: &Call, input: usize) -> bool {
    matches!(call.op.signature().inputs[input].name, "grad" | "delta")
}

/// Checks an optimizer op. Its variables come first, and all but the gradient are scalars.
pub(super) fn check(cx: &Infer<'_>) -> Result<Shapes> {
    let (dtype, indices) = (cx.attrs.dtype("T")?, cx.call.input_span("indices").ok());
    ensure!(dtype.is_float(), NotFound, "optimizers need real floats, not {dtype}");
    let mut shape = PartialShape::unknown();
    for input in 0..cx.inputs.len() {
        if is_variable(cx.call, input) {
            shape = shape.merge(&content(cx, input, dtype)?)?;
        } else if !is_gradient(cx.call, input) {
            let rank = usize::from(indices.as_ref().is_some_and(|span| span.contains(&input)));
            cx.check_rank(input, rank..=rank)?;
        } else if let Some(indices) = &indices {
            cx.check_min_rank(input, 1)?;
            let [rows, count] = [input, indices.start].map(|input| cx.shape(input).dim(0));
            infer::same_dim("the numbers of gradient rows and indices", rows, count)?;
        } else {
            shape = shape.merge(cx.shape(input))?;
        }
    }
    infer::one(shape)
}

/// 16-bit floats are rounded only once, when they are stored.
pub(super) fn apply<const N: usize>(cx: &mut Lower<'_>, rule: Rule<N>) -> Result<()> {
    let (mut inputs, attrs) = (cx.args::<N>(), cx.attrs);
    let stored = cx.dtype(inputs[0]);
    for input in &mut inputs {
        *input = cx.cast(*input, if stored == DType::F64 { stored } else { DType::F32 })?;
    }
    let sheet: Sheet<'_> = RefCell::new(Ok(&mut **cx));
    let contents = rule(inputs.map(|val| Term { sheet: &sheet, val }), attrs)?;
    let contents: Vec<Val> = contents.iter().map(|term| term.val).collect();
    sheet.borrow().as_ref().map_err(Clone::clone)?;
    for (variable, content) in contents.into_iter().enumerate() {
        let content = cx.cast(content, stored)?;
        cx.assign(variable, content)?;
    }
    Ok(())
}

/// The rows that a sparse update names.
#[derive(Default)]
struct Rows {
    /// Each once.
    distinct: Vec<usize>,
    /// Each round has the next occurrence of every row: its places in the indices, and in `distinct`.
    rounds: Vec<(Vec<usize>, Vec<usize>)>,
}

impl Rows {
    fn of(indices: &[i64], bound: usize) -> Result<Rows> {
        let (mut rows, mut seen) = (Rows::default(), FxHashMap::default());
        for (position, &index) in indices.iter().enumerate() {
            let row = usize::try_from(index).ok().filter(|&row| row < bound);
            let row =
                row.ok_or_else(|| err!("indices[{position}] = {index} is not in [0, {bound})"))?;
            let (place, round) = seen.entry(row).or_insert_with(|| {
                rows.distinct.push(row);
                (rows.distinct.len() - 1, 0)
            });
            rows.rounds.resize_with(rows.rounds.len().max(*round + 1), Default::default);
            rows.rounds[*round].extend([(position, *place)]);
            *round += 1;
        }
        Ok(rows)
    }
}

/// Runs the op's dense form on copies of the indexed rows, and stores those. A row that is indexed
/// several times gets one update after the other, so only the host can plan this.
pub(super) fn apply_to_rows(cx: &mut HostCall<'_>) -> Result<Values> {
    let (call, dtype) = (cx.call, cx.attrs.dtype("T")?);
    let dense = format!("Resource{}", call.op.name.rsplit("Sparse").next().unwrap_or_default());
    let at = call.input_span("indices")?.start;
    let handles = &cx.inputs[..(0..at).take_while(|&input| is_variable(call, input)).count()];
    let variables = handles.iter().map(Variable::of).collect::<Result<Vec<_>>>()?;
    let mut lock = VariableLock::exclusive(variables.iter().copied());
    let contents = variables.iter().map(|variable| cx.host.download(variable.read()?));
    let contents = contents.collect::<Result<Vec<_>>>()?;
    let shape = contents[0].shape();
    ensure!(contents.iter().all(|it| it.shape() == shape), "the variables differ in shape");
    let bound = shape.first().ok_or_else(|| err!("the variable must have rank 1 or more"))?;
    let rows = Rows::of(&cx.input(at).to_i64s()?, *bound)?;
    let updated = contents.iter().map(|content| content.take_rows(&rows.distinct));
    let mut updated = updated.collect::<Result<Vec<_>>>()?;
    for (positions, places) in &rows.rounds {
        let mut inputs = Values::new();
        for (input, value) in cx.inputs.iter().enumerate().filter(|(input, _)| *input != at) {
            inputs.push(if let Some(rows) = updated.get(input) {
                let copy = Variable::new(call.input_name(input).into(), dtype);
                copy.assign(rows.take_rows(places)?)?;
                Value::resource(Arc::new(copy))
            } else if is_gradient(call, input) {
                value.take_rows(positions)?
            } else {
                value.clone()
            });
        }
        cx.host.run(&dense, cx.attrs, inputs.clone())?;
        for (rows, copy) in updated.iter_mut().zip(&inputs) {
            rows.put_rows(places, &Variable::of(copy)?.read()?)?;
        }
    }
    for ((variable, content), new) in variables.iter().zip(contents).zip(&updated) {
        // Unless it is a download, `content` must go for the variable to be the only holder.
        let download = content.stamp().is_none().then_some(content);
        if let Some(download) = download {
            lock.assign(variable, download)?;
        }
        lock.modify(variable, |content| content.put_rows(&rows.distinct, new))?;
    }
    Ok(handles[..call.outputs.len()].into())
}
