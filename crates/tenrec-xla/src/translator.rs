//! Going through the ops of a region, and those of the functions that it calls.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;
use tenrec_core::{Code, DType, Result, check_cancellation, ensure};
use tenrec_graph::formula::{Builder, Wire};
use tenrec_graph::limits::MAX_NODES;
use tenrec_graph::{Function, NodeId, Output};
use tenrec_ops::{Attrs, Call};

use crate::bytecode::{Module, Op, Region, TensorType, ValueId, damaged};
use crate::dependence::Dependence;
use crate::operation::Operation;
use crate::ops::{self, Scan, Stacks};
use crate::tensor::Tensor;

/// Of regions and calls together. Each level costs native stack.
const MAX_DEPTH: usize = 96;

pub struct Translator<'a> {
    /// That of the module's function.
    pub name: &'a str,
    pub call: &'a Call,
    pub module: &'a Module<'a>,
    pub builder: &'a Builder,
    pub dependence: Dependence,
    /// A function's values are overwritten each time that it is called.
    values: Vec<Option<Tensor<'a>>>,
    /// The shapes of some tensors, for a reshape to see that it changes nothing.
    pub shapes: FxHashMap<Output, Wire<'a>>,
    /// Those of the present region, in order.
    pub effects: Vec<NodeId>,
    /// The present region, if it is the body of such a loop.
    pub scan: Option<Scan<'a>>,
    /// What that wants to be computed once, before the loop.
    pub hoisted: Vec<Wire<'a>>,
    pub stacks: Stacks<'a>,
    /// Whether the present region is written for scalars, and applied to arrays.
    pub is_vectorized: bool,
    pub functions: Vec<Function>,
    /// The nodes of those.
    pub outlined: usize,
    /// Translation goes on without them, so that all are reported at once.
    pub lacking: BTreeSet<String>,
    depth: usize,
    work: usize,
}

impl<'a> Translator<'a> {
    pub fn new(
        name: &'a str,
        call: &'a Call,
        module: &'a Module<'a>,
        builder: &'a Builder,
    ) -> Self {
        Translator {
            name,
            call,
            module,
            builder,
            dependence: Dependence::default(),
            values: vec![None; module.value_count()],
            shapes: FxHashMap::default(),
            effects: Vec::new(),
            scan: None,
            hoisted: Vec::new(),
            stacks: Stacks::default(),
            is_vectorized: false,
            functions: Vec::new(),
            outlined: 0,
            lacking: BTreeSet::new(),
            depth: 0,
            work: 0,
        }
    }

    pub fn value(&self, value: ValueId) -> Result<Tensor<'a>> {
        self.values[value].clone().ok_or_else(|| damaged("a value is used before it is made"))
    }

    pub fn run(
        &mut self,
        region: &'a Region<'a>,
        arguments: Vec<Tensor<'a>>,
    ) -> Result<Vec<Tensor<'a>>> {
        ensure!(self.depth < MAX_DEPTH, ResourceExhausted, "calls nest over {MAX_DEPTH} deep");
        self.bind(&region.arguments, arguments, false)?;
        self.depth += 1;
        let done = region.ops.iter().try_for_each(|op| self.translate(op));
        self.depth -= 1;
        done?;
        region.results.iter().map(|&result| self.value(result)).collect()
    }

    /// Runs a region for scalars on whole arrays. A result that is constant stays a scalar.
    pub fn run_on_arrays(
        &mut self,
        region: &'a Region<'a>,
        arrays: &[Wire<'a>],
    ) -> Result<Vec<Wire<'a>>> {
        let outer = std::mem::replace(&mut self.is_vectorized, true);
        let results = self.run(region, arrays.iter().copied().map(Tensor::scalar).collect());
        self.is_vectorized = outer;
        Ok(results?.iter().map(Tensor::whole).collect())
    }

    /// `are_new` says that nothing else has these tensors.
    fn bind(&mut self, values: &[ValueId], tensors: Vec<Tensor<'a>>, are_new: bool) -> Result<()> {
        if values.len() != tensors.len() {
            return Err(damaged(format_args!(
                "{} values stand for {}",
                tensors.len(),
                values.len()
            )));
        }
        self.work += 1 + values.len();
        ensure!(self.work <= MAX_NODES, ResourceExhausted, "its calls make it too large");
        for (&value, mut tensor) in values.iter().zip(tensors) {
            tensor.is_private &= are_new && self.module.is_used_once(value);
            self.values[value] = Some(tensor);
        }
        Ok(())
    }

    fn translate(&mut self, op: &'a Op<'a>) -> Result<()> {
        check_cancellation()?;
        let is_known = |&result: &ValueId| self.values[result].is_some();
        if op.stem() == "constant" && op.results.first().is_some_and(is_known) {
            return Ok(());
        }
        self.work += op.operands.len();
        self.builder.work_on(op.stem());
        let inputs =
            op.operands.iter().map(|&operand| self.value(operand)).collect::<Result<_>>()?;
        let results = ops::translate(&mut Operation { translator: self, op, inputs });
        let results = match self.builder.check().and(results) {
            Ok(results) => results,
            Err(error) if error.code() == Code::Unimplemented => {
                let name = format!("{} {error}", ops::name(self.module, op));
                self.lacking.insert(name.trim_end().chars().take(200).collect());
                self.stand_ins(op)
            }
            // A stand-in may be the cause.
            Err(error) if error.code() == Code::InvalidArgument && !self.lacking.is_empty() => {
                self.stand_ins(op)
            }
            Err(error) if !op.regions.is_empty() || op.stem() == "call" => return Err(error),
            Err(error) => return Err(error.within(ops::name(self.module, op))),
        };
        self.bind(&op.results, results, true)
    }

    fn stand_ins(&self, op: &Op<'_>) -> Vec<Tensor<'a>> {
        let stand_in = |&result: &ValueId| {
            let declared = self.module.type_of(result).unwrap_or(TensorType::scalar(DType::F32));
            let node = self.builder.unchecked(op.name, &[], Attrs::default(), &[declared.dtype]);
            Tensor::new(node[0], declared.dims)
        };
        op.results.iter().map(stand_in).collect()
    }
}
