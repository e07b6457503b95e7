//! The numbers by which JavaScript holds tensors.

use std::cell::RefCell;

use slab::Slab;
use tenrec_core::{Bytes, DType, Result, Value, bail, err};
use tenrec_runtime::eager::{Context, Handle, Handles};

#[derive(Default)]
pub struct Table(RefCell<Slab<Handle>>);

pub fn dtype(number: u32) -> Result<DType> {
    DType::from_number(number as i32).ok_or_else(|| err!("there is no type number {number}"))
}

impl Table {
    pub fn add(&self, tensor: impl Into<Handle>) -> u32 {
        self.0.borrow_mut().insert(tensor.into()) as u32
    }

    /// A vector of the strings that lie one after another in `bytes`.
    pub fn add_strings(&self, mut bytes: Bytes, lengths: &[u32]) -> Result<u32> {
        let strings =
            lengths.iter().map(|&length| bytes.split_to(bytes.len().min(length as usize)));
        Ok(self.add(Value::from_strings([lengths.len()], strings.collect())?))
    }

    /// Another handle to the same tensor.
    pub fn share(&self, handle: u32) -> Result<u32> {
        Ok(self.add(self.get(handle)?))
    }

    pub fn get(&self, handle: u32) -> Result<Handle> {
        self.0.borrow().get(handle as usize).cloned().ok_or_else(|| err!("a tensor is disposed"))
    }

    /// The value of a tensor on the host, under a stamp that it keeps. So every graph that has it
    /// as a constant shares one packed copy.
    pub(crate) fn stamp(&self, handle: u32, context: &Context) -> Result<Value> {
        let value = context.peek_on_host(&self.get(handle)?);
        let value = value.ok_or_else(|| err!(Internal, "the host lacks a constant"))?.stamped();
        self.0.borrow_mut()[handle as usize] = value.clone().into();
        Ok(value)
    }

    pub fn remove(&self, handle: u32) -> Option<Handle> {
        self.0.borrow_mut().try_remove(handle as usize)
    }

    /// Tensors cross as words: for each, its handle, dtype, rank and dimensions. JavaScript
    /// reshapes on its own, so the shapes are its.
    pub fn decode(&self, mut words: &[u32]) -> Result<Handles> {
        let mut tensors = Handles::new();
        while let [handle, _, rank, rest @ ..] = words {
            let Some((dims, rest)) = rest.split_at_checked(*rank as usize) else {
                bail!("a shape is cut short")
            };
            let shape = dims.iter().map(|&size| size as usize).collect();
            tensors.push(self.get(*handle)?.reshaped(shape));
            words = rest;
        }
        Ok(tensors)
    }

    /// The inverse of [`decode`](Self::decode), with a new handle for each. It fails only for a
    /// pending tensor whose shape is open.
    pub fn encode(&self, tensors: Handles) -> Result<Vec<u32>> {
        tensors.iter().try_for_each(|tensor| tensor.shape().map(drop))?;
        let mut words = Vec::with_capacity(8);
        for tensor in tensors {
            let (dtype, shape) = (tensor.dtype(), tensor.shape()?);
            words.extend([self.add(tensor), dtype as u32, shape.rank() as u32]);
            words.extend(shape.iter().map(|&size| size as u32));
        }
        Ok(words)
    }
}
