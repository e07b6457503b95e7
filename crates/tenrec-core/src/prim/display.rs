//! Primitives in a few words, for profiles.

use std::fmt;

use super::{Axis, Conv, MatMul, Pool, Prim, Window};

/// The name and the geometry, such as `matmul [12] 128x32x128`.
impl fmt::Display for Prim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())?;
        match self {
            Prim::Map(map) => write!(f, " {}, {} terms", map.shape, map.expr.terms.len()),
            Prim::Copy(pieces) => pieces.first().map_or(Ok(()), |p| write!(f, " {}", p.shape)),
            Prim::Reduce(_, axis) | Prim::MapReduce(_, _, axis) => {
                let Axis { outer, len, inner } = axis;
                write!(f, " [{outer},{len},{inner}]")
            }
            Prim::MatMul(MatMul { batch, m, k, n, .. }) => write!(f, " {batch} {m}x{k}x{n}"),
            Prim::Conv(conv, _) | Prim::ConvInputGrad(conv) | Prim::ConvFilterGrad(conv) => {
                let Conv { windows, .. } = conv;
                write!(f, " {} {} {}", conv.input_shape(), taps(windows), conv.filter_shape())
            }
            Prim::Pool(_, pool) | Prim::PoolArgMax(pool) | Prim::PoolGrad(_, pool) => {
                let Pool { windows, .. } = pool;
                write!(f, " {} {}", pool.input_shape(), taps(windows))
            }
            Prim::Softmax { rows, len, .. } | Prim::LayerNorm { rows, len, .. } => {
                write!(f, " [{rows},{len}]")
            }
            Prim::Attention(it) => {
                write!(f, " {} {}x{}x{}x{}", it.batch, it.queries, it.depth, it.keys, it.width)
            }
            _ => Ok(()),
        }
    }
}

/// Each window's size and stride, such as `3/2x3/2`.
fn taps(windows: &[Window]) -> String {
    let axes: Vec<_> = windows.iter().map(|w| format!("{}/{}", w.size, w.stride)).collect();
    axes.join("x")
}
