//! The tensors of a subgraph that a program can call, and what a call does with them.

use std::cell::{Cell, UnsafeCell};

use tenrec_core::{Shape, Values};
use tenrec_formats::tflite::Entry;
use tenrec_graph::{NodeId, Output};
use tenrec_runtime::Session;

use super::tensor::{TfLiteTensor, shape_of};
use crate::prelude::*;

pub(super) struct Subgraph {
    /// C has pointers to them. Only inputs, outputs and constants have memory.
    tensors: Vec<UnsafeCell<TfLiteTensor>>,
    pub inputs: Vec<c_int>,
    pub outputs: Vec<c_int>,
    feeds: Vec<Output>,
    fetches: Vec<Output>,
    done: NodeId,
    is_resized: Cell<bool>,
    pub is_allocated: Cell<bool>,
}

impl Subgraph {
    pub unsafe fn new(entry: Entry) -> Result<Subgraph> {
        let tensors =
            entry.tensors.iter().map(|it| TfLiteTensor::declared(it).map(UnsafeCell::new));
        let split =
            |side: &[(usize, Output)]| side.iter().map(|&(at, end)| (at as c_int, end)).unzip();
        let ((inputs, feeds), (outputs, fetches)) = (split(&entry.inputs), split(&entry.outputs));
        let (tensors, done) = (tensors.collect::<Result<_>>()?, entry.done);
        let (is_resized, is_allocated) = Default::default();
        Ok(Subgraph { tensors, inputs, outputs, feeds, fetches, done, is_resized, is_allocated })
    }

    pub fn tensor(&self, index: c_int) -> Result<*mut TfLiteTensor> {
        item(&self.tensors, index, "tensor").map(UnsafeCell::get)
    }

    pub unsafe fn resize(&self, index: c_int, dims: *const c_int, rank: i32) -> Result<()> {
        let (tensor, shape) =
            (&mut *self.tensor(index)?, shape_of(slice(dims, rank, "the sizes")?)?);
        if tensor.shape()? != shape {
            tensor.reshape(&shape)?;
            self.is_resized.set(true);
            self.is_allocated.set(false);
        }
        Ok(())
    }

    /// An output whose shape depends on the data gets it from a run.
    pub unsafe fn allocate(&self, session: &Session) -> Result<()> {
        if self.is_resized.get() {
            for (&output, shape) in self.outputs.iter().zip(self.output_shapes(session)?) {
                let tensor = &mut *self.tensor(output)?;
                shape.filter(|_| !tensor.is_constant()).map_or(Ok(()), |it| tensor.reshape(&it))?;
            }
        }
        for &index in self.inputs.iter().chain(&self.outputs) {
            (*self.tensor(index)?).allocate()?;
        }
        self.is_allocated.set(true);
        Ok(())
    }

    unsafe fn output_shapes(&self, session: &Session) -> Result<Vec<Option<Shape>>> {
        let shapes = self.inputs.iter().map(|&input| (*self.tensor(input)?).shape());
        session.infer_shapes(&self.feeds, &shapes.collect::<Result<Vec<_>>>()?, &self.fetches)
    }

    pub unsafe fn invoke(&self, session: &Session) -> Result<()> {
        ensure!(self.is_allocated.get(), FailedPrecondition, "the tensors must be allocated first");
        let values = self.inputs.iter().map(|&input| (*self.tensor(input)?).read());
        let values = values.collect::<Result<Values>>()?;
        let results = session.run(&self.feeds, values, &self.fetches, &[self.done]).wait()?;
        for (&output, result) in self.outputs.iter().zip(results) {
            let tensor = &mut *self.tensor(output)?;
            if !tensor.is_constant() {
                tensor.write(&result)?;
            }
        }
        Ok(())
    }
}
