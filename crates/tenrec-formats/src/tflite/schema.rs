//! The tables of a file. Fields go by their numbers in TensorFlow Lite's `schema.fbs`.
//!
//! Every index is checked here, so what follows can use it as it is.

use std::cell::RefCell;

use rustc_hash::FxHashMap;
use tenrec_core::{Bytes, Result, Value, ensure, err};
use tenrec_proto::flatbuffer::{FlatBuffer, Table};

use super::tensor::Tensor;

const SCHEMA_VERSION: u32 = 3;

pub(super) struct Model<'a> {
    /// There is at least one.
    pub subgraphs: Vec<Subgraph<'a>>,
    pub signatures: Vec<Signature>,
    pub metadata: Vec<(String, &'a [u8])>,
}

pub(super) struct Subgraph<'a> {
    pub tensors: Vec<Tensor>,
    pub inputs: Vec<usize>,
    pub outputs: Vec<usize>,
    /// In the order in which they run.
    pub operators: Vec<Operator<'a>>,
}

pub(super) struct Operator<'a> {
    pub code: i32,
    pub custom_name: std::rc::Rc<str>,
    pub version: i32,
    /// `None` for an optional one that is left out.
    pub inputs: Vec<Option<usize>>,
    pub outputs: Vec<usize>,
    /// Only their quantization counts: that of the results inside an integer LSTM.
    pub intermediates: Vec<usize>,
    pub options: Table<'a>,
    pub custom_options: &'a [u8],
}

/// Names for the inputs and outputs of a subgraph, each with the index of its tensor.
#[derive(Clone, Debug)]
pub struct Signature {
    pub key: String,
    pub subgraph: usize,
    pub inputs: Vec<(String, usize)>,
    pub outputs: Vec<(String, usize)>,
}

pub(super) struct Buffers<'a> {
    /// The whole file, whose memory the constants share.
    pub file: &'a Bytes,
    pub contents: Vec<&'a [u8]>,
    /// By buffer and type, since the subgraphs of a model with several signatures share weights.
    pub decoded: RefCell<FxHashMap<(usize, u8), Value>>,
}

/// `index`, if there is such a `kind` of thing among `count`.
pub(super) fn checked(index: impl Into<i64>, count: usize, kind: &str) -> Result<usize> {
    let index: i64 = index.into();
    let valid = usize::try_from(index).ok().filter(|&index| index < count);
    valid.ok_or_else(|| err!("it refers to {kind} {index}, but there are {count}"))
}

/// Data that lies in a table, or after the FlatBuffer, which cannot exceed 2 GB.
fn data<'a>(file: &FlatBuffer<'a>, table: Table<'a>, inside: u16, offset: u16) -> Result<&'a [u8]> {
    let size = |field| Ok(table.scalar::<u64>(field)?.try_into().unwrap_or(usize::MAX));
    match size(offset)? {
        0 | 1 => table.bytes(inside),
        start => size(offset + 1).and_then(|len| file.range(start, len)),
    }
}

impl<'a> Model<'a> {
    pub fn read(file: &'a FlatBuffer<'a>, content: &'a Bytes) -> Result<Model<'a>> {
        let root = file.root()?;
        let version: u32 = root.scalar(0)?;
        ensure!(
            version == SCHEMA_VERSION,
            "its schema has version {version}, not {SCHEMA_VERSION}"
        );
        let contents = root.each(4, "buffer", |buffer| data(file, buffer, 0, 1))?;
        let buffers = Buffers { file: content, contents, decoded: RefCell::default() };
        let codes = root.each(1, "operator code", |code| {
            // Codes from 127 on did not fit the first field.
            let number = code.int(3)?.max(code.scalar::<i8>(0)?.into());
            Ok((number, std::rc::Rc::from(code.text(1)?), code.scalar_or(2, 1)?))
        })?;
        let subgraphs = root.each(2, "subgraph", |subgraph| {
            let tensors = Tensor::read_all(subgraph, &buffers)?;
            let tensor = |index: i32| checked(index, tensors.len(), "tensor");
            let list = |table: Table<'_>, field| -> Result<Vec<usize>> {
                table.vector(field)?.into_iter().map(tensor).collect()
            };
            let operators = subgraph.each(3, "operator", |operator| {
                let code = checked(operator.scalar::<u32>(0)?, codes.len(), "operator code")?;
                let (code, custom_name, version) = codes[code].clone();
                let input = |index: i32| (index != -1).then(|| tensor(index)).transpose();
                let options = [operator.table(4)?, operator.table(12)?];
                Ok(Operator {
                    code,
                    custom_name,
                    version,
                    inputs: operator.vector(1)?.into_iter().map(input).collect::<Result<_>>()?,
                    outputs: list(operator, 2)?,
                    intermediates: list(operator, 8)?,
                    options: options[usize::from(!options[0].is_present())],
                    custom_options: data(file, operator, 5, 9)?,
                })
            })?;
            let (inputs, outputs) = (list(subgraph, 1)?, list(subgraph, 2)?);
            Ok(Subgraph { tensors, inputs, outputs, operators })
        })?;
        ensure!(!subgraphs.is_empty(), "it has no subgraph");
        let signatures = root.each(7, "signature", |table| Signature::read(table, &subgraphs))?;
        let metadata = root.each(6, "metadata entry", |entry| {
            let buffer = checked(entry.scalar::<u32>(1)?, buffers.contents.len(), "buffer")?;
            Ok((entry.text(0)?, buffers.contents[buffer]))
        })?;
        Ok(Model { subgraphs, signatures, metadata })
    }
}

impl Signature {
    fn read(table: Table<'_>, subgraphs: &[Subgraph<'_>]) -> Result<Signature> {
        let subgraph = checked(table.scalar::<u32>(4)?, subgraphs.len(), "subgraph")?;
        let count = subgraphs[subgraph].tensors.len();
        let named =
            |map: Table<'_>| Ok((map.text(0)?, checked(map.scalar::<u32>(1)?, count, "tensor")?));
        let (inputs, outputs) = (table.each(0, "input", named)?, table.each(1, "output", named)?);
        Ok(Signature { key: table.text(2)?, subgraph, inputs, outputs })
    }
}
