//! Writing gradients as formulas: `dy * (1.0 - y * y)` emits the ops that it names.

use std::cell::RefCell;
use std::ops::{Add, Div, Mul, Neg, Sub};

use tenrec_core::Error;

use crate::Builder;
use crate::prelude::*;

/// Takes the ops of one gradient. After an error it emits nothing more, and keeps that error.
struct Sheet<'a> {
    builder: RefCell<&'a mut dyn Builder>,
    error: RefCell<Option<Error>>,
}

/// A tensor in a formula. A number beside it takes its dtype.
#[derive(Clone, Copy)]
pub(crate) struct Sym<'a> {
    sheet: &'a Sheet<'a>,
    wire: Wire,
}

impl<'a> Sym<'a> {
    fn emit(self, emit: &dyn Fn(&mut dyn Builder) -> Result<Wire>) -> Sym<'a> {
        let mut error = self.sheet.error.borrow_mut();
        if error.is_none() {
            match emit(&mut **self.sheet.builder.borrow_mut()) {
                Ok(wire) => return Sym { wire, ..self },
                Err(failure) => *error = Some(failure),
            }
        }
        self
    }

    pub fn dtype(self) -> DType {
        self.sheet.builder.borrow().dtype(self.wire)
    }

    pub fn number(self, number: f64) -> Sym<'a> {
        let dtype = self.dtype();
        self.emit(&|builder| builder.constant(Value::from_f64s(dtype, [], &[number])?))
    }

    /// An int32 scalar, such as an axis.
    pub fn index(self, index: i32) -> Sym<'a> {
        self.emit(&|builder| builder.constant(Value::scalar(index)?))
    }

    /// An int32 vector, such as a list of axes.
    pub fn indices(self, indices: &[i32]) -> Sym<'a> {
        self.emit(&|builder| builder.constant(Value::vector(indices)?))
    }

    /// Like [`call`](Self::call), with all the outputs.
    pub fn call_all(self, name: &str, others: &[Sym<'a>], attrs: Attrs) -> Vec<Sym<'a>> {
        /// After an error, so that a rule can go on to pick the outputs of any op of fixed size.
        const STAND_INS: usize = 8;
        let inputs: Vec<Wire> = [self].iter().chain(others).map(|sym| sym.wire).collect();
        let outputs = RefCell::new(vec![self.wire; STAND_INS]);
        self.emit(&|builder| {
            outputs.replace(builder.op(name, &inputs, attrs.clone())?);
            Ok(self.wire)
        });
        outputs.take().into_iter().map(|wire| Sym { wire, ..self }).collect()
    }

    /// The first output of an op whose inputs are `self` and then `others`.
    pub fn call(self, name: &str, others: &[Sym<'a>], attrs: Attrs) -> Sym<'a> {
        let inputs: Vec<Wire> = [self].iter().chain(others).map(|sym| sym.wire).collect();
        self.emit(&|builder| Ok(builder.op(name, &inputs, attrs.clone())?[0]))
    }

    pub fn op(self, name: &str) -> Sym<'a> {
        self.call(name, &[], attrs! {})
    }

    pub fn with(self, name: &str, other: Sym<'a>) -> Sym<'a> {
        self.call(name, &[other], attrs! {})
    }

    pub fn cast(self, dtype: DType) -> Sym<'a> {
        if self.dtype() == dtype { self } else { self.call("Cast", &[], attrs! {"DstT" => dtype}) }
    }

    pub fn shape(self) -> Sym<'a> {
        self.op("Shape")
    }

    pub fn reshape(self, shape: Sym<'a>) -> Sym<'a> {
        self.with("Reshape", shape)
    }

    pub fn flatten(self) -> Sym<'a> {
        self.reshape(self.indices(&[-1]))
    }

    /// The vector of one or more scalars.
    pub fn pack(scalars: &[Sym<'a>]) -> Sym<'a> {
        scalars[0].call("Pack", &scalars[1..], attrs! {})
    }

    /// The part of a vector from position `start` to before `end`, which may lie beyond it.
    pub fn between(self, start: Sym<'a>, end: Sym<'a>) -> Sym<'a> {
        self.call(
            "StridedSlice",
            &[Sym::pack(&[start]), Sym::pack(&[end]), self.indices(&[1])],
            attrs! {},
        )
    }

    /// The numbers from 0 to below this one.
    pub fn count_up(self) -> Sym<'a> {
        self.number(0.0).call("Range", &[self, self.number(1.0)], attrs! {})
    }

    /// `then` where `self` is true, and `otherwise` elsewhere.
    pub fn choose(self, then: Sym<'a>, otherwise: Sym<'a>) -> Sym<'a> {
        self.call("SelectV2", &[then, otherwise], attrs! {})
    }

    /// Zero wherever `condition` is false.
    pub fn only_where(self, condition: Sym<'a>) -> Sym<'a> {
        condition.choose(self, self.number(0.0))
    }

    /// Undoes broadcasting: sums over the axes along which `operand` was repeated.
    pub fn summed_like(self, operand: Sym<'a>) -> Sym<'a> {
        let shape = operand.op("Shape");
        let axes = shape.with("BroadcastGradientArgs", self.op("Shape"));
        self.with("Sum", axes).with("Reshape", shape)
    }
}

macro_rules! operators {
    ($($operator:ident $method:ident $op:literal),+) => {$(
        impl<'a> $operator for Sym<'a> {
            type Output = Sym<'a>;
            fn $method(self, other: Sym<'a>) -> Sym<'a> {
                self.with($op, other)
            }
        }

        impl<'a> $operator<f64> for Sym<'a> {
            type Output = Sym<'a>;
            fn $method(self, number: f64) -> Sym<'a> {
                self.with($op, self.number(number))
            }
        }

        impl<'a> $operator<Sym<'a>> for f64 {
            type Output = Sym<'a>;
            fn $method(self, other: Sym<'a>) -> Sym<'a> {
                other.number(self).with($op, other)
            }
        }
    )+};
}

operators!(Add add "AddV2", Sub sub "Sub", Mul mul "Mul", Div div "RealDiv");

impl<'a> Neg for Sym<'a> {
    type Output = Sym<'a>;
    fn neg(self) -> Sym<'a> {
        self.op("Neg")
    }
}

/// A call, as its gradient sees it.
pub(crate) struct Forward<'a> {
    pub name: &'static str,
    pub attrs: &'a Attrs,
    pub inputs: Vec<Sym<'a>>,
    pub output: Sym<'a>,
    pub upstream: Sym<'a>,
    /// The outputs after the first, each with its gradient.
    pub later_outputs: Vec<(Sym<'a>, Sym<'a>)>,
    /// Whether any of those gradients is more than a stand-in of zeros.
    pub uses_later_outputs: bool,
    /// As in [`Gradient`].
    pub wanted: &'a [bool],
}

/// The gradient of each input, as in [`Gradients`].
pub(crate) type Partials<'a> = Result<Vec<Option<Sym<'a>>>>;

/// Emits the gradient that `rule` describes. Rules hold for real numbers only.
pub(crate) fn derive(
    cx: &mut Gradient<'_>,
    rule: &dyn for<'a> Fn(&Forward<'a>) -> Partials<'a>,
) -> Result<Gradients> {
    let is_real = cx.call.inputs.iter().all(|port| !port.dtype.is_complex());
    ensure!(is_real, Unimplemented, "{} has a gradient for real numbers only", cx.call.op.name);
    let sheet = Sheet { builder: RefCell::new(&mut *cx.builder), error: RefCell::new(None) };
    let sym = |&wire: &Wire| Sym { sheet: &sheet, wire };
    let partials = rule(&Forward {
        name: cx.call.op.name,
        attrs: &cx.call.attrs,
        uses_later_outputs: cx.used[1..].contains(&true),
        wanted: cx.wanted,
        inputs: cx.inputs.iter().map(sym).collect(),
        output: sym(&cx.outputs[0]),
        upstream: sym(&cx.upstream[0]),
        later_outputs: cx
            .outputs
            .iter()
            .map(sym)
            .zip(cx.upstream.iter().map(sym))
            .skip(1)
            .collect(),
    })?;
    let gradients = partials.iter().map(|partial| partial.map(|sym| sym.wire)).collect();
    sheet.error.take().map_or(Ok(gradients), Err)
}

/// The gradient of `y = f(x)`, given the derivative as a function of `x` and `y`.
pub(super) fn slope(
    cx: &mut Gradient<'_>,
    derivative: for<'a> fn(Sym<'a>, Sym<'a>) -> Sym<'a>,
) -> Result<Gradients> {
    derive(cx, &|f| Ok(vec![Some(f.upstream * derivative(f.inputs[0], f.output))]))
}

/// The gradient of `z = f(x, y)` with broadcasting, given both partials from `[x, y, z, dz]`.
pub(super) fn partials(
    cx: &mut Gradient<'_>,
    rule: for<'a> fn([Sym<'a>; 4]) -> [Sym<'a>; 2],
) -> Result<Gradients> {
    derive(cx, &|f| {
        let (x, y) = (f.inputs[0], f.inputs[1]);
        let [dx, dy] = rule([x, y, f.output, f.upstream]);
        Ok(vec![Some(dx.summed_like(x)), Some(dy.summed_like(y))])
    })
}

/// The gradient of a function that only moves in steps.
pub(crate) fn flat(_: &mut Gradient<'_>) -> Result<Gradients> {
    Ok(Gradients::new())
}

/// The gradient of an op that passes each output's gradient on to the input of the same position.
pub(crate) fn unchanged(cx: &mut Gradient<'_>) -> Result<Gradients> {
    Ok(cx.upstream.iter().copied().map(Some).collect())
}
