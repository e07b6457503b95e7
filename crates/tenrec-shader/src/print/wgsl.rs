//! WGSL, for wgpu and WebGPU.

use super::{LANES, Syntax};
use crate::Windows;
use crate::ir::{Address, Id, MatrixOp, Op, Place, Shader, Square};
use crate::value::{Kind, Type, Val};

pub(super) struct Wgsl<'a> {
    pub shader: &'a Shader,
    pub windows: Option<&'a Windows>,
}

/// The last word of the parameters' header.
const WINDOW_START: &str = "params[0].z";

/// naga takes a branch on the subgroup's number for one that may divide a subgroup.
const MATRICES: &str =
    "enable f16;\nenable wgpu_cooperative_matrix;\ndiagnostic(off, derivative_uniformity);\n";
const SUBGROUPS: &str =
    ", @builtin(subgroup_id) subgroup: u32, @builtin(subgroup_invocation_id) subgroup_lane: u32";

fn element(quads: bool) -> &'static str {
    if quads { "vec4<u32>" } else { "u32" }
}

impl Wgsl<'_> {
    /// Writing one lane of a vector may write them all, so an output with any word store is words.
    fn stores_quads(&self) -> bool {
        !self.shader.output.words
    }

    pub fn text(&self) -> String {
        let shader = self.shader;
        let (vectors, stored) = (shader.param_vectors(), element(self.stores_quads()));
        let directives = if shader.arrays.iter().any(|it| it.is_half) { MATRICES } else { "" };
        let subgroups = if shader.has_subgroups { SUBGROUPS } else { "" };
        let mut text = format!(
            "{directives}@group(0) @binding(0) var<uniform> params: array<vec4<u32>, {vectors}>;\n\
             @group(0) @binding(1) var<storage, read_write> out: array<{stored}>;\n"
        );
        // A binding that nothing mentions would be missing from a derived layout.
        let mut prologue = "  _ = params[0];\n".to_owned();
        let mut binding = 2;
        for (input, access) in shader.inputs.iter().enumerate() {
            let (ty, first) = (element(access.quads), binding - 2);
            let parts = self.windows.map_or(1, |windows| windows.inputs[input]);
            for buffer in first..first + parts.max(1) {
                text += &format!(
                    "@group(0) @binding({binding}) var<storage, read> in{buffer}: array<{ty}>;\n"
                );
                prologue += &format!("  _ = &in{buffer};\n");
                binding += 1;
            }
            if let Some(windows) = self.windows {
                text += &window_reader(input, first, parts, windows.words, access.quads);
            }
        }
        for (number, array) in shader.arrays.iter().enumerate() {
            let ty = if array.is_half { "f16".into() } else { self.type_name(array.ty) };
            text += &format!("var<workgroup> array{number}: array<{ty}, {}>;\n", array.len);
        }
        let [x, y, z] = shader.workgroup;
        // A constant expression may not be infinite or NaN, but a function's result may.
        text += &format!(
            "fn float_of(bits: u32) -> f32 {{ return bitcast<f32>(bits); }}\n\
             @compute @workgroup_size({x}, {y}, {z})\n\
             fn main(@builtin(local_invocation_id) local_id: vec3<u32>, \
             @builtin(workgroup_id) group_id: vec3<u32>, \
             @builtin(num_workgroups) groups: vec3<u32>{subgroups}) {{\n{prologue}"
        );
        self.block(&shader.body, 1, &mut text);
        text + "}\n"
    }

    fn load(&self, input: usize, address: Address) -> String {
        let element = |at: String| match self.windows {
            Some(_) => format!("read{input}({at})"),
            None => format!("in{input}[{at}]"),
        };
        match address {
            Address::Word(at) if self.shader.inputs[input].quads => {
                let at = self.show(at);
                format!("{}[{at} & 3u]", element(format!("{at} >> 2u")))
            }
            Address::Word(at) | Address::Quad(at) => element(self.show(at)),
        }
    }

    fn store_element(&self, at: &str, value: &str) -> String {
        if self.windows.is_none() {
            return format!("out[{at}] = {value};");
        }
        let at = format!("{at} - {WINDOW_START} / {}u", if self.stores_quads() { 4 } else { 1 });
        format!("if ({at} < arrayLength(&out)) {{ out[{at}] = {value}; }}")
    }
}

/// The function that reads an element of `input` from whichever of its bindings holds it.
fn window_reader(input: usize, first: u32, parts: u32, words: u32, quads: bool) -> String {
    let unit = if quads { 4 } else { 1 };
    let mut text = format!("fn read{input}(at: u32) -> {} {{\n", element(quads));
    for part in (1..parts).rev() {
        let start = part * (words / unit);
        text += &format!("  if (at >= {start}u) {{ return in{}[at - {start}u]; }}\n", first + part);
    }
    let start = if parts == 0 { format!(" - {WINDOW_START} / {unit}u") } else { String::new() };
    text + &format!("  return in{first}[at{start}];\n}}\n")
}

impl Syntax for Wgsl<'_> {
    const BARRIER: &'static str = "workgroupBarrier();";
    const LOOP: &'static str = "loop";
    const FLOAT_OF_BITS: &'static str = "float_of";

    fn type_name(&self, ty: Type) -> String {
        let scalar = match ty.kind {
            Kind::U32 => "u32",
            Kind::I32 => "i32",
            Kind::F32 => "f32",
            Kind::Bool => "bool",
        };
        if ty.lanes == 1 { scalar.into() } else { format!("vec4<{scalar}>") }
    }

    fn declaration(&self, name: Val, mutable: bool) -> String {
        format!("{} {}", if mutable { "var" } else { "let" }, self.show(name))
    }

    fn int(&self, number: i32) -> String {
        format!("i32({number})")
    }

    fn special(&self, ty: Type, op: &Op) -> Option<String> {
        Some(match *op {
            Op::Select(test, x, y) => format!("select({})", self.list(&[y, x, test])),
            Op::Bitcast(x) => format!("bitcast<{}>({})", self.type_name(ty), self.show(x)),
            Op::Id(Id::Local(axis)) => format!("local_id.{}", LANES[axis]),
            Op::Id(Id::Group(axis)) => format!("group_id.{}", LANES[axis]),
            Op::Id(Id::Groups(axis)) => format!("groups.{}", LANES[axis]),
            Op::Id(Id::Subgroup) => "subgroup".into(),
            Op::Id(Id::SubgroupLane) => "subgroup_lane".into(),
            Op::Broadcast(x, lane) => format!("subgroupBroadcast({}, {lane}u)", self.show(x)),
            Op::PackHalves(x, y) => format!("pack2x16float(vec2({}))", self.list(&[x, y])),
            Op::UnpackHalf(x, half) => format!("unpack2x16float({}).{}", self.show(x), LANES[half]),
            Op::Load(input, address) => self.load(input, address),
            _ => return None,
        })
    }

    fn matrix(&self, name: Val, side: usize, op: MatrixOp) -> String {
        let (name, ty) = (self.show(name), format!("coop_mat{side}x{side}"));
        let place = |it: Square| format!("&array{}[{}], {}u", it.array, self.show(it.at), it.pitch);
        let load = |role, square| format!("coopLoadT<{ty}<f16, {role}>>({})", place(square));
        match op {
            MatrixOp::Declare => format!("var {name} = {ty}<f32, C>();"),
            MatrixOp::MultiplyAdd([a, b]) => {
                format!("{name} = coopMultiplyAdd({}, {}, {name});", load('A', a), load('B', b))
            }
            MatrixOp::Store(square) => format!("coopStoreT({name}, {});", place(square)),
        }
    }

    fn stored(&self, place: Place, value: Val) -> String {
        match place {
            Place::Element(array, _) if self.shader.arrays[array].is_half => {
                format!("f16({})", self.show(value))
            }
            _ => self.show(value),
        }
    }

    fn store(&self, address: Address, value: Val) -> String {
        let value = self.show(value);
        match address {
            Address::Quad(at) if !self.stores_quads() => {
                let at = |lane| format!("{} * 4u + {lane}u", self.show(at));
                let word =
                    |lane| self.store_element(&at(lane), &format!("{value}.{}", LANES[lane]));
                [0, 1, 2, 3].map(word).join(" ")
            }
            Address::Word(at) | Address::Quad(at) => self.store_element(&self.show(at), &value),
        }
    }
}
