//! What the three dialects print alike: statements, names, and C's operators.

mod glsl;
mod opencl;
mod wgsl;

use crate::ir::{Address, MatrixOp, Op, Place, Shader, Statement};
use crate::value::{Atom, Kind, Type, Val};
use crate::{Dialect, Source, Target};

pub(crate) fn source(name: &str, shader: &Shader, target: &Target) -> Source {
    let windows = target.windows.as_ref();
    let text = match target.dialect {
        Dialect::Wgsl => wgsl::Wgsl { shader, windows }.text(),
        Dialect::OpenCl => opencl::OpenCl.text(shader),
        Dialect::Glsl => glsl::Glsl::new(shader, target.is_swiftshader).text(shader),
    };
    let bindings = windows.map(|windows| windows.inputs.iter().map(|&n| n.max(1) as usize).sum());
    Source {
        name: name.to_owned(),
        text,
        inputs: bindings.unwrap_or(shader.inputs.len()),
        param_vectors: shader.param_vectors(),
        workgroup: shader.workgroup,
        is_in_range: !cfg!(target_family = "wasm") && crate::bounds::are_proved(shader),
        has_loops: has_loops(&shader.body),
    }
}

fn has_loops(statements: &[Statement]) -> bool {
    statements.iter().any(|statement| match statement {
        Statement::If(_, then, otherwise) => has_loops(then) || has_loops(otherwise),
        other => matches!(other, Statement::For { .. } | Statement::Loop(_)),
    })
}

impl Shader {
    fn param_vectors(&self) -> usize {
        self.param_words.div_ceil(4)
    }
}

const LANES: [char; 4] = ['x', 'y', 'z', 'w'];

trait Syntax {
    const BARRIER: &str;
    const LOOP: &str = "for (;;)";
    /// The function from `u32` bits to a float.
    const FLOAT_OF_BITS: &str;
    const FLOAT_SUFFIX: &str = "f";

    fn type_name(&self, ty: Type) -> String;

    /// The operations that this dialect spells in its own way.
    fn special(&self, ty: Type, op: &Op) -> Option<String>;

    fn store(&self, address: Address, value: Val) -> String;

    fn matrix(&self, _name: Val, _side: usize, op: MatrixOp) -> String {
        unreachable!("this dialect has no {op:?}")
    }

    /// `value` as the type that `place` holds.
    fn stored(&self, _place: Place, value: Val) -> String {
        self.show(value)
    }

    /// A vector from its lanes, or from one for all.
    fn vector(&self, ty: Type, lanes: &[Val]) -> String {
        format!("{}({})", self.type_name(ty), self.list(lanes))
    }

    fn declaration(&self, name: Val, _mutable: bool) -> String {
        format!("{} {}", self.type_name(name.ty), self.show(name))
    }

    fn int(&self, number: i32) -> String {
        match number {
            i32::MIN => "(-2147483647 - 1)".into(),
            _ => format!("({number})"),
        }
    }

    fn show(&self, value: Val) -> String {
        let bits = match value.atom {
            Atom::Named(number) => return format!("v{number}"),
            _ if value.lanes() > 1 => return self.vector(value.ty, &[value.lane(0)]),
            Atom::Literal(bits) => bits,
            Atom::Integer(number) => number as u32,
        };
        let number = f32::from_bits(bits);
        match value.kind() {
            Kind::U32 if bits > 9999 => format!("{bits:#x}u"),
            Kind::U32 => format!("{bits}u"),
            Kind::I32 => self.int(bits as i32),
            Kind::Bool => (bits != 0).to_string(),
            Kind::F32 if bits != 0 && !(1e-37..1e38).contains(&number.abs()) => {
                format!("{}({bits:#x}u)", Self::FLOAT_OF_BITS)
            }
            Kind::F32 if number < 0.0 => format!("({number:?}{})", Self::FLOAT_SUFFIX),
            Kind::F32 => format!("{number:?}{}", Self::FLOAT_SUFFIX),
        }
    }

    fn list(&self, values: &[Val]) -> String {
        values.iter().map(|&value| self.show(value)).collect::<Vec<_>>().join(", ")
    }

    fn place(&self, place: Place) -> String {
        match place {
            Place::Variable(variable) => self.show(variable),
            Place::Element(array, at) => format!("array{array}[{}]", self.show(at)),
        }
    }

    fn expression(&self, ty: Type, op: &Op) -> String {
        let show = |value: &Val| self.show(*value);
        self.special(ty, op).unwrap_or_else(|| match op {
            Op::Copy(x) => show(x),
            Op::Neg(x) => format!("-{}", show(x)),
            Op::Not(x) => format!("{}{}", if ty.kind == Kind::Bool { '!' } else { '~' }, show(x)),
            Op::Infix(op, x, y) => format!("{} {} {}", show(x), op.symbol(), show(y)),
            Op::Call(function, operands) => {
                format!("{}({})", format!("{function:?}").to_lowercase(), self.list(operands))
            }
            Op::Select(test, x, y) => format!("{} ? {} : {}", show(test), show(x), show(y)),
            Op::Convert(x) | Op::Bitcast(x) => format!("{}({})", self.type_name(ty), show(x)),
            Op::Vector(lanes) => self.vector(ty, lanes),
            Op::Lane(x, lane) => format!("{}.{}", show(x), LANES[*lane]),
            Op::Param(word) => format!("params[{}].{}", word / 4, LANES[word % 4]),
            Op::Read(place) => self.place(*place),
            _ => unreachable!("this dialect has no {op:?}"),
        })
    }

    fn block(&self, statements: &[Statement], depth: usize, text: &mut String) {
        let indent = "  ".repeat(depth);
        let nested = |head: &str, body: &[Statement], text: &mut String| {
            *text += &format!("{head} {{\n");
            self.block(body, depth + 1, text);
            *text += &format!("{indent}}}");
        };
        for statement in statements {
            *text += &indent;
            match *statement {
                Statement::Let(name, ref op) => {
                    let value = self.expression(name.ty, op);
                    *text += &format!("{} = {value};", self.declaration(name, false));
                }
                Statement::Declare(name, first) => {
                    *text += &format!("{} = {};", self.declaration(name, true), self.show(first));
                }
                Statement::Assign(place, value) => {
                    *text += &format!("{} = {};", self.place(place), self.stored(place, value));
                }
                Statement::Store(address, value) => *text += &self.store(address, value),
                Statement::Color(output, value) => {
                    *text += &format!("color{output} = {};", self.show(value));
                }
                Statement::If(condition, ref then, ref otherwise) => {
                    nested(&format!("if ({})", self.show(condition)), then, text);
                    if !otherwise.is_empty() {
                        nested(" else", otherwise, text);
                    }
                }
                Statement::For { counter, start, end, step, ref body } => {
                    let first = self.declaration(counter, true);
                    let [i, start, end, step] = [counter, start, end, step].map(|x| self.show(x));
                    nested(
                        &format!("for ({first} = {start}; {i} < {end}; {i} += {step})"),
                        body,
                        text,
                    );
                }
                Statement::Loop(ref body) => nested(Self::LOOP, body, text),
                Statement::Break => *text += "break;",
                Statement::Barrier => *text += Self::BARRIER,
                Statement::Matrix(name, side, op) => *text += &self.matrix(name, side, op),
            }
            text.push('\n');
        }
    }
}
