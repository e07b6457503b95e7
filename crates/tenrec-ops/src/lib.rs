//! What each TensorFlow op means: its signature, checks, output shapes, lowering and gradient.
//!
//! An op is one [`Op`] in its family's file under `families/`. Eager calls, graphs and the C API
//! all reach it the same way: [`find`] the definition, [`OpDef::bind`] its attrs into a [`Call`],
//! then infer and either lower to primitives or run on the host. Ops know no device.
//!
//! This crate is internal. Its interface may change in any release; use the `tenrec` crate.

mod attr;
mod call;
mod emit;
mod families;
mod gradient;
mod host;
mod infer;
mod lower;
mod op;
mod random_streams;
mod registry;
mod signature;
mod variable;

pub use attr::{AttrValue, Attrs, FunctionRef, Name};
pub use call::{Call, InputRole, Port};
pub use emit::{Emitter, Val};
#[cfg(feature = "callback")]
pub use families::callback::Callback;
pub use families::state::list::List;
pub use families::text::legacy_hash;
pub use gradient::{Builder, Gradient, Gradients, Wire};
pub use host::{Checkpoint, Host, HostCall, ResourceKey, SavedTensor};
pub use infer::{Fact, Infer, Shapes};
pub use lower::{Lower, Lowered};
pub use op::{Flow, Op, Run};
pub use random_streams::{RandomState, RandomStreams};
pub use registry::{OpDef, all, find};
pub use signature::{ArgDef, ArgType, AttrDef, AttrKind, Signature};
pub use variable::{Variable, VariableLock};

/// What nearly every family's file needs.
mod prelude {
    pub(crate) use smallvec::smallvec;
    pub(crate) use tenrec_core::prim::{
        Axis, BinaryOp, CompareOp, Gather, Piece, Prim, ReduceOp, Scatter, UnaryOp, View, Window,
    };
    pub(crate) use tenrec_core::{
        Bytes, DType, Dim, NewStrings, Object, PartialShape, Result, Shape, Value, Values, bail,
        ensure, err, try_filled, try_with_capacity,
    };

    pub(crate) use crate::families::array::sizes::{self, extended, spliced};
    pub(crate) use crate::families::math::formula::{Forward, Partials, Sym, derive, unchanged};
    pub(crate) use crate::infer::{self, axis_index};
    pub(crate) use crate::op::{HostFn, LowerOneFn};
    pub(crate) use crate::{
        Attrs, Call, Emitter, Gradient, Gradients, HostCall, Infer, Lower, Op, Shapes, Val, Wire,
        attrs, lower,
    };
}
