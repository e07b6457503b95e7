//! The shader of a map: four neighbouring elements at a time.

use tenrec_core::DType;
use tenrec_core::prim::Term;
use tenrec_shader::{Val, input, param, vector};

use crate::Program;
use crate::index::{Dims, Strided};
use crate::item::{Item, each_four};
use crate::math;

/// Where an input has the four elements of a group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Access {
    /// Where the output has them.
    Dense,
    /// In one place for all groups.
    Single,
    /// Side by side and aligned, somewhere.
    Aligned,
    /// In one place for the group.
    Repeated,
    Scattered,
}

impl Access {
    pub fn is_strided(self) -> bool {
        !matches!(self, Access::Dense | Access::Single)
    }
}

/// Parameters: the count, a zero, the dims, each input's view or offset, and the constants.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct MapShader {
    /// The constants are zeros that stand for parameters.
    pub terms: Vec<Term>,
    pub inputs: Vec<(DType, Access)>,
    pub output: DType,
    /// 0 if no input is strided.
    pub rank: usize,
    /// Whether every group lies within one row, so that it needs only one set of coordinates.
    pub in_rows: bool,
}

impl Program for MapShader {
    fn name(&self) -> String {
        let ops = self.terms.iter().filter_map(|term| match term {
            Term::Input(_) | Term::Constant(_) => None,
            Term::Unary(op, _) => Some(format!("-{op:?}")),
            Term::Binary(op, ..) => Some(format!("-{op:?}")),
            Term::Compare(op, ..) => Some(format!("-{op:?}")),
            Term::Select(..) => Some("-select".into()),
            Term::Cast(..) => Some("-cast".into()),
        });
        format!("map-{}{}", self.output, ops.take(6).collect::<String>().to_lowercase())
    }

    fn follows_output(&self, input: usize) -> bool {
        let (dtype, access) = self.inputs[input];
        access == Access::Dense
            && dtype.size() == self.output.size()
            && dtype.size() != 2
            && dtype.size() <= 4
    }

    fn record(&self) {
        each_four(self.output, |group| self.four(group));
    }
}

impl MapShader {
    /// Elements `4 * group..4 * group + 4`. It takes the shader's next inputs and parameters.
    pub fn four(&self, group: Val) -> Item {
        let (count, zero, dims) = (param(), param(), Dims::param(self.rank));
        let first = group * 4;
        let flat = if self.in_rows { first } else { (first + vector(0..4)).min(count - 1) };
        let coordinates = if self.rank > 0 { dims.coordinates(flat) } else { Vec::new() };
        let load = |&(dtype, access)| self.load(dtype, access, [group, count], &coordinates);
        evaluate(&self.terms, &self.inputs.iter().map(load).collect::<Vec<_>>(), zero)
    }

    fn load(&self, dtype: DType, access: Access, [group, count]: [Val; 2], at: &[Val]) -> Item {
        let input = input();
        match access {
            Access::Dense => return Item::load_four(input, dtype, group, count),
            Access::Single => return Item::load(input, dtype, param()),
            _ => {}
        }
        let view = Strided::param(self.rank);
        let position = view.position(at);
        match access {
            Access::Aligned => Item::load_four(input, dtype, position >> 2, position + 4),
            Access::Scattered if self.in_rows => {
                Item::load(input, dtype, position + view.strides[self.rank - 1] * vector(0..4))
            }
            _ => Item::load(input, dtype, position),
        }
    }
}

fn evaluate(terms: &[Term], inputs: &[Item], zero: Val) -> Item {
    // Compilers take floats for real numbers, and would fold `x - x`, `x / x` or `(x + y) - y`.
    // A zero that they do not know hides where each float comes from.
    let opaque = |x: Item| match x.dtype {
        DType::F32 => x.map(|x| (x.bits() + zero).as_float()),
        _ => x,
    };
    let mut items: Vec<Item> = Vec::with_capacity(terms.len());
    for &term in terms {
        items.push(match term {
            Term::Input(input) => inputs[input],
            Term::Constant(zero) => Item::param(zero.dtype()),
            Term::Unary(op, x) => opaque(math::unary(op, items[x])),
            Term::Binary(op, x, y) => opaque(math::binary(op, items[x], opaque(items[y]))),
            Term::Compare(op, x, y) => {
                Item::new(DType::Bool, math::compare(op, items[x], items[y]))
            }
            Term::Select(test, x, y) => Item::select(items[test].val(), items[x], items[y]),
            Term::Cast(dtype, x) => opaque(math::cast(items[x], dtype)),
        });
    }
    items[terms.len() - 1]
}
