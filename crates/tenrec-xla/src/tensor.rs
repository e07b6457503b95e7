//! What a value of the module has become.
//!
//! StableHLO broadcasts nothing by itself, so JAX spells out a broadcast before nearly every
//! elementwise op. Those are put off until an op needs the whole array, which most never do.

use std::rc::Rc;

use tenrec_core::Dim;
use tenrec_graph::formula::Wire;

use crate::sizes;

#[derive(Clone)]
pub struct Tensor<'a> {
    /// It has the tensor's rank, or is a scalar.
    pub core: Wire<'a>,
    pub is_core_scalar: bool,
    /// The shape that the core is yet to be broadcast to.
    pub spread: Option<Wire<'a>>,
    /// As its type declares them.
    pub dims: Rc<[Dim]>,
    /// Whether only one op reads it, so that this op may compute it another way at no cost.
    pub is_private: bool,
}

impl<'a> Tensor<'a> {
    pub fn new(whole: Wire<'a>, dims: Rc<[Dim]>) -> Tensor<'a> {
        Tensor {
            core: whole,
            is_core_scalar: dims.is_empty(),
            spread: None,
            dims,
            is_private: false,
        }
    }

    pub fn scalar(whole: Wire<'a>) -> Tensor<'a> {
        Tensor::new(whole, Rc::new([]))
    }

    pub fn rank(&self) -> usize {
        self.dims.len()
    }

    pub fn whole(&self) -> Wire<'a> {
        match (self.spread, self.items()) {
            (None, _) => self.core,
            (_, Some(items)) => sizes::vector(self.core.builder, &items),
            (Some(shape), None) => self.core.binary("BroadcastTo", shape),
        }
    }

    /// Its scalars, if it is a short vector of integers that was made of such.
    pub fn items(&self) -> Option<Vec<Wire<'a>>> {
        let &[Some(len @ 1..=sizes::MAX_ITEMS)] = &self.dims[..] else { return None };
        match (self.core.dtype.is_integer(), self.is_core_scalar) {
            (false, _) => None,
            (true, true) => Some(vec![self.core; len]),
            (true, false) => sizes::items(self.core).filter(|items| items.len() == len),
        }
    }

    /// The size of an axis that it has, as an int32.
    pub fn dim(&self, axis: usize) -> Wire<'a> {
        match (self.dims[axis], self.spread) {
            (Some(size), _) => self.core.builder.int(size as i32),
            (None, Some(shape)) => sizes::item(shape, axis),
            (None, None) => self.core.dim(axis as i32),
        }
    }

    pub fn sizes(&self) -> Vec<Wire<'a>> {
        (0..self.rank()).map(|axis| self.dim(axis)).collect()
    }
}

/// Axis `i` of the result is axis `order[i]` of `x`.
pub fn transposed<'a>(x: Wire<'a>, order: &[usize]) -> Wire<'a> {
    if order.is_sorted() { x } else { x.binary("Transpose", sizes::list(x.builder, order)) }
}

/// The order that undoes `order`.
pub fn inverse(order: &[usize]) -> Vec<usize> {
    let mut inverse = Vec::from_iter(0..order.len());
    inverse.sort_unstable_by_key(|&at| order[at]);
    inverse
}
