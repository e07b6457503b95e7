//! OpenCL C 1.2. A vector of bools is one of `int`, with -1 for true.

use super::{LANES, Syntax};
use crate::ir::{Address, Function, Id, Infix, Op, Shader};
use crate::value::{Kind, Type, Val};

pub(super) struct OpenCl;

impl OpenCl {
    pub fn text(&self, shader: &Shader) -> String {
        let [x, y, z] = shader.workgroup;
        let mut text = format!(
            "__kernel __attribute__((reqd_work_group_size({x}, {y}, {z})))\n\
             void run(__global uint* restrict out"
        );
        text.extend(
            (0..shader.inputs.len()).map(|i| format!(", __global const uint* restrict in{i}")),
        );
        text.extend((0..shader.param_vectors()).map(|i| format!(", uint4 params{i}")));
        text += ") {\n";
        for (number, array) in shader.arrays.iter().enumerate() {
            let (ty, len) = (self.type_name(array.ty), array.len);
            text += &format!("  __local {ty} array{number}[{len}] __attribute__((aligned(16)));\n");
        }
        self.block(&shader.body, 1, &mut text);
        text + "}\n"
    }

    fn cast_bits(&self, ty: Type, value: &str) -> String {
        format!("as_{}({value})", self.type_name(ty))
    }

    fn infix(&self, op: Infix, x: Val, y: Val) -> Option<String> {
        let [a, b] = [x, y].map(|value| self.show(value));
        match (x.kind(), op) {
            // Signed overflow is undefined.
            (Kind::I32, Infix::Add | Infix::Sub | Infix::Mul | Infix::Shl) => {
                let [a, b] = [a, b].map(|value| self.cast_bits(x.ty.of(Kind::U32), &value));
                Some(self.cast_bits(x.ty, &format!("{a} {} {b}", op.symbol())))
            }
            (Kind::I32, Infix::Shr) => Some(format!("{a} >> {}", self.cast_bits(x.ty, &b))),
            _ => None,
        }
    }

    fn call(&self, function: Function, operands: &[Val]) -> Option<String> {
        let name = match (function, operands[0].kind()) {
            // `fma` is emulated where the hardware lacks it; this contracts where that pays.
            (Function::Fma, _) => {
                let [x, y, addend] = [0, 1, 2].map(|i| self.show(operands[i]));
                return Some(format!("{x} * {y} + {addend}"));
            }
            (Function::Abs, _) => "fabs",
            (Function::Round, _) => "rint",
            (Function::Min, Kind::F32) => "fmin",
            (Function::Max, Kind::F32) => "fmax",
            (Function::MulHigh, _) => "mul_hi",
            _ => return None,
        };
        Some(format!("{name}({})", self.list(operands)))
    }
}

impl Syntax for OpenCl {
    const BARRIER: &'static str = "barrier(CLK_LOCAL_MEM_FENCE);";
    const FLOAT_OF_BITS: &'static str = "as_float";

    fn type_name(&self, ty: Type) -> String {
        let scalar = match ty.kind {
            Kind::U32 => "uint",
            Kind::I32 | Kind::Bool => "int",
            Kind::F32 => "float",
        };
        if ty.lanes == 1 { scalar.into() } else { format!("{scalar}{}", ty.lanes) }
    }

    fn vector(&self, ty: Type, lanes: &[Val]) -> String {
        let sign = if ty.kind == Kind::Bool { "-" } else { "" };
        let lanes: Vec<_> = lanes.iter().map(|&x| format!("{sign}{}", self.show(x))).collect();
        format!("(({})({}))", self.type_name(ty), lanes.join(", "))
    }

    fn special(&self, ty: Type, op: &Op) -> Option<String> {
        Some(match *op {
            Op::Infix(op, x, y) => self.infix(op, x, y)?,
            Op::Call(function, ref operands) => self.call(function, operands)?,
            Op::Convert(x) => format!("convert_{}({})", self.type_name(ty), self.show(x)),
            Op::Bitcast(x) => self.cast_bits(ty, &self.show(x)),
            Op::Lane(x, lane) => {
                let sign = if ty.kind == Kind::Bool { "-" } else { "" };
                format!("{sign}{}.s{lane:x}", self.show(x))
            }
            Op::Param(word) => format!("params{}.{}", word / 4, LANES[word % 4]),
            Op::Id(Id::Local(axis)) => format!("(uint)get_local_id({axis})"),
            Op::Id(Id::Group(axis)) => format!("(uint)get_group_id({axis})"),
            Op::Id(Id::Groups(axis)) => format!("(uint)get_num_groups({axis})"),
            Op::Load(input, Address::Quad(at)) => {
                format!("((__global const uint4*)in{input})[{}]", self.show(at))
            }
            Op::Load(input, Address::Word(at)) => match ty.lanes {
                1 => format!("in{input}[{}]", self.show(at)),
                lanes => format!("vload{lanes}(0, in{input} + {})", self.show(at)),
            },
            _ => return None,
        })
    }

    fn store(&self, address: Address, value: Val) -> String {
        let (lanes, value) = (value.lanes(), self.show(value));
        match address {
            Address::Quad(at) => format!("((__global uint4*)out)[{}] = {value};", self.show(at)),
            Address::Word(at) if lanes == 1 => format!("out[{}] = {value};", self.show(at)),
            Address::Word(at) => format!("vstore{lanes}({value}, 0, out + {});", self.show(at)),
        }
    }
}
