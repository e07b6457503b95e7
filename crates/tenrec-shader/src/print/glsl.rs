//! GLSL ES 3.00 fragment shaders, for OpenGL ES 3 and WebGL2.

use std::collections::HashMap;

use super::{LANES, Syntax};
use crate::ir::{Address, Function, Id, Infix, Op, Shader, Statement};
use crate::value::{Kind, Type, Val};

pub(super) struct Glsl {
    /// Whether it reads through the sampler, and not by `texelFetch`.
    samples: bool,
    /// By name, the values that are another one `>> 2`, and that other. Sampling needs no shift.
    quarters: HashMap<String, Val>,
}

const PRELUDE: &str = "#version 300 es
precision highp float;
precision highp int;
precision highp usampler2D;
uniform uint out_width;
uint lane(uvec4 quad, uint at) {
  uint low = (at & 1u) == 0u ? quad.x : quad.y;
  uint high = (at & 1u) == 0u ? quad.z : quad.w;
  return (at & 2u) == 0u ? low : high;
}
";

/// A grid is a texture's width less one, and the width's binary logarithm.
const FETCHING: &str = "#define Grid uvec2
Grid grid_of(ivec2 size) {
  return uvec2(uint(size.x - 1), (floatBitsToUint(float(size.x)) >> 23u) - 127u);
}
ivec2 texel(Grid grid, uint at) { return ivec2(at & grid.x, at >> grid.y); }
";

/// A texel is found from any of its words, and addressed by its middle. The start of a row has few
/// bits, so a float holds it exactly.
const SAMPLING: &str = "struct Grid { uint column; uint row; vec2 scale; vec2 middle; };
Grid grid_of(ivec2 size) {
  vec2 side = 1.0 / vec2(size);
  uint words = uint(4 * size.x);
  return Grid(words - 4u, 0u - words, 0.25 * vec2(side.x, side.x * side.y), 0.5 * side);
}
vec2 texel(Grid grid, uint word) {
  return vec2(ivec2(word & grid.column, word & grid.row)) * grid.scale + grid.middle;
}
";

impl Glsl {
    pub fn new(shader: &Shader, samples: bool) -> Glsl {
        let mut glsl = Glsl { samples, quarters: HashMap::new() };
        if samples {
            glsl.note_quarters(&shader.body);
        }
        glsl
    }

    fn note_quarters(&mut self, statements: &[Statement]) {
        for statement in statements {
            match statement {
                &Statement::Let(name, Op::Infix(Infix::Shr, whole, by))
                    if by.known() == Some(2) =>
                {
                    self.quarters.insert(self.show(name), whole);
                }
                Statement::If(_, then, otherwise) => {
                    self.note_quarters(then);
                    self.note_quarters(otherwise);
                }
                Statement::For { body, .. } | Statement::Loop(body) => self.note_quarters(body),
                _ => {}
            }
        }
    }

    /// The texel of `input` that holds `address`.
    fn texel(&self, input: usize, address: Address) -> String {
        let at = match address {
            Address::Word(at) if self.samples => self.show(at),
            Address::Word(at) => format!("{} >> 2u", self.show(at)),
            Address::Quad(at) if self.samples => match self.quarters.get(&self.show(at)) {
                Some(&word) => self.show(word),
                None => format!("{} * 4u", self.show(at)),
            },
            Address::Quad(at) => self.show(at),
        };
        match self.samples {
            true => format!("texture(in{input}, texel(grid{input}, {at}))"),
            false => format!("texelFetch(in{input}, texel(grid{input}, {at}), 0)"),
        }
    }

    pub fn text(&self, shader: &Shader) -> String {
        let (inputs, outputs) = (0..shader.inputs.len(), 0..=shader.more_outputs);
        let (grids, vectors) =
            (if self.samples { SAMPLING } else { FETCHING }, shader.param_vectors());
        let mut text = format!("{PRELUDE}{grids}uniform uvec4 params[{vectors}];\n");
        text.extend(inputs.clone().map(|i| format!("uniform usampler2D in{i};\n")));
        text.extend(
            outputs.clone().map(|i| format!("layout(location = {i}) out uvec4 color{i};\n")),
        );
        text += "void main() {\n";
        text.extend(outputs.map(|i| format!("  color{i} = uvec4(0u);\n")));
        text.extend(inputs.map(|i| format!("  Grid grid{i} = grid_of(textureSize(in{i}, 0));\n")));
        self.block(&shader.body, 1, &mut text);
        text + "}\n"
    }

    /// For operations that GLSL has on scalars only.
    fn by_lane(&self, ty: Type, operands: &[Val], spell: impl Fn(&[String]) -> String) -> String {
        let lanes = (0..ty.lanes).map(|lane| {
            let of = |&x: &Val| match x.known() {
                None if x.lanes() > 1 => format!("{}.{}", self.show(x), LANES[lane]),
                _ => self.show(x.lane(0)),
            };
            spell(&operands.iter().map(of).collect::<Vec<_>>())
        });
        format!("{}({})", self.type_name(ty), lanes.collect::<Vec<_>>().join(", "))
    }

    fn infix(&self, ty: Type, op: Infix, x: Val, y: Val) -> Option<String> {
        let function = match op {
            Infix::And | Infix::Or if ty.kind == Kind::Bool => {
                let symbol = op.symbol().repeat(2);
                return Some(self.by_lane(ty, &[x, y], |v| format!("{} {symbol} {}", v[0], v[1])));
            }
            _ if ty.lanes == 1 => return None,
            Infix::Eq => "equal",
            Infix::Ne => "notEqual",
            Infix::Lt => "lessThan",
            Infix::Le => "lessThanEqual",
            _ => return None,
        };
        Some(format!("{function}({})", self.list(&[x, y])))
    }
}

impl Syntax for Glsl {
    const BARRIER: &'static str = "";
    const FLOAT_OF_BITS: &'static str = "uintBitsToFloat";
    const FLOAT_SUFFIX: &'static str = "";

    fn type_name(&self, ty: Type) -> String {
        let (scalar, vector) = match ty.kind {
            Kind::U32 => ("uint", "uvec4"),
            Kind::I32 => ("int", "ivec4"),
            Kind::F32 => ("float", "vec4"),
            Kind::Bool => ("bool", "bvec4"),
        };
        if ty.lanes == 1 { scalar } else { vector }.into()
    }

    fn special(&self, ty: Type, op: &Op) -> Option<String> {
        let call = |name: &str, operands: &[Val]| format!("{name}({})", self.list(operands));
        Some(match *op {
            Op::Not(x) if ty == Kind::Bool.lanes(4) => call("not", &[x]),
            Op::Infix(op, x, y) => self.infix(ty, op, x, y)?,
            Op::Call(Function::Round, ref x) => call("roundEven", x),
            Op::Call(Function::Fma, ref v) => {
                format!("{} * {} + {}", self.show(v[0]), self.show(v[1]), self.show(v[2]))
            }
            Op::Select(test, x, y) if test.lanes() > 1 => {
                self.by_lane(ty, &[test, x, y], |v| format!("{} ? {} : {}", v[0], v[1], v[2]))
            }
            Op::Bitcast(x) => match (x.kind(), ty.kind) {
                (Kind::F32, Kind::U32) => call("floatBitsToUint", &[x]),
                (Kind::F32, _) => call("floatBitsToInt", &[x]),
                (Kind::U32, Kind::F32) => call("uintBitsToFloat", &[x]),
                (_, Kind::F32) => call("intBitsToFloat", &[x]),
                _ => return None,
            },
            // Processors convert to signed integers in one step.
            Op::Id(Id::Texel) => {
                "uint(int(gl_FragCoord.y)) * out_width + uint(int(gl_FragCoord.x))".into()
            }
            Op::Load(input, quad @ Address::Quad(_)) => self.texel(input, quad),
            Op::Load(input, word @ Address::Word(at)) => {
                format!("lane({}, {})", self.texel(input, word), self.show(at))
            }
            _ => return None,
        })
    }

    fn store(&self, _: Address, _: Val) -> String {
        unreachable!("GLSL has only the gather forms")
    }
}
