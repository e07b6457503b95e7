//! The graph that a model becomes.
//!
//! The first node that cannot be added is remembered and later ones are not tried, so that layers
//! can be written as plain arithmetic.

use std::cell::RefCell;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use tenrec_core::{DType, Error, PartialShape, Result, Value, Values, bail, ensure, err};
use tenrec_graph::edit::{Draft, NewNode, TensorFact};
use tenrec_graph::{NodeId, Output};
use tenrec_ops::{Attrs, Call, attrs};

use crate::tensor::Tensor;

/// The attr that marks the variables which the model's author meant to be trained.
pub const TRAINABLE: &str = "_trainable";

/// The largest models of `keras.applications` need a fortieth of this.
const MAX_NODES: usize = 500_000;

pub(crate) struct Builder(pub RefCell<State>);

#[derive(Default)]
pub(crate) struct State {
    pub draft: Draft,
    /// The path of the layer that is adding nodes.
    pub scope: String,
    /// What must be fed and run once, to fill the variables and tables.
    pub feeds: Vec<(Output, Value)>,
    pub targets: Vec<NodeId>,
    uses: FxHashMap<String, usize>,
    failure: Option<Error>,
}

impl Builder {
    pub fn new() -> Builder {
        let draft = Draft::new(Arc::default(), Arc::default(), compute_size);
        Builder(RefCell::new(State { draft, ..State::default() }))
    }

    /// Fails if anything that was asked for could not be done.
    pub fn check(&self) -> Result<()> {
        self.0.borrow().failure.clone().map_or(Ok(()), Err)
    }

    /// The result, or else a stand-in, with the error kept for [`check`](Self::check).
    pub fn attempt<T: Default>(&self, result: Result<T>) -> T {
        result.unwrap_or_else(|error| {
            self.0.borrow_mut().failure.get_or_insert(error);
            T::default()
        })
    }

    /// `wanted`, made valid and unique.
    pub fn name(&self, wanted: &str) -> String {
        let allow = |c: char| if c.is_ascii_alphanumeric() || "._-/".contains(c) { c } else { '_' };
        let start = if wanted.starts_with(|c: char| c.is_ascii_alphanumeric()) { "" } else { "." };
        let stem: String = start.chars().chain(wanted.chars().map(allow)).collect();
        let State { draft, uses, .. } = &mut *self.0.borrow_mut();
        let uses = uses.entry(stem.clone()).or_default();
        loop {
            let name = if *uses == 0 { stem.clone() } else { format!("{stem}_{uses}") };
            *uses += 1;
            if draft.graph().find(&name).is_none() {
                return name;
            }
        }
    }

    /// A name within the current layer.
    pub fn local_name(&self, name: &str) -> String {
        let wanted = format!("{}/{name}", self.0.borrow().scope);
        self.name(&wanted)
    }

    pub fn add(&self, node: NewNode) -> Tensor<'_> {
        let added = self.check().and_then(|()| {
            let id = self.0.borrow_mut().draft.add(node)?;
            ensure!(id < MAX_NODES, ResourceExhausted, "the model needs over {MAX_NODES} nodes");
            Ok(id)
        });
        Tensor { graph: self, at: Output { node: self.attempt(added), index: 0 }, mask: None }
    }

    /// Each of `arguments` is a list of tensors. Gives the first output.
    pub fn node(&self, op: &str, arguments: &[&[Tensor<'_>]], attrs: Attrs) -> Tensor<'_> {
        let arguments = arguments.iter().map(|list| list.iter().map(|x| x.at).collect()).collect();
        self.add(NewNode { arguments, ..NewNode::new(self.local_name(op), op, &[], attrs) })
    }

    pub fn fact<T: Default>(&self, at: Output, take: fn(&TensorFact) -> T) -> T {
        let found = self.check().and_then(|()| self.0.borrow_mut().draft.tensor(at).map(take));
        self.attempt(found)
    }

    pub fn constant(&self, value: Result<Value>) -> Tensor<'_> {
        let attrs = value.map(|value| attrs! { "dtype" => value.dtype(), "value" => value });
        self.node("Const", &[], self.attempt(attrs))
    }

    pub fn number(&self, dtype: DType, number: f64) -> Tensor<'_> {
        self.constant(Value::from_f64s(dtype, [], &[number]))
    }

    pub fn int(&self, number: i64) -> Tensor<'_> {
        self.int_array(&[], &[number])
    }

    pub fn ints(&self, numbers: &[i64]) -> Tensor<'_> {
        self.int_array(&[numbers.len()], numbers)
    }

    pub fn int_array(&self, shape: &[usize], numbers: &[i64]) -> Tensor<'_> {
        self.constant(match numbers.iter().find(|&&number| i32::try_from(number).is_err()) {
            Some(number) => Err(err!("a size of {number} is too large")),
            None => Value::from_i64s(DType::I32, shape, numbers),
        })
    }

    pub fn concat(&self, parts: &[Tensor<'_>], axis: i64) -> Tensor<'_> {
        match parts {
            [only] => only.moved_to(self),
            _ => self.node("ConcatV2", &[parts, &[self.int(axis)]], attrs! {}),
        }
    }

    pub fn stack(&self, parts: &[Tensor<'_>], axis: i64) -> Tensor<'_> {
        self.node("Pack", &[parts], attrs! { "axis" => axis })
    }

    pub fn zeros(&self, dtype: DType, sizes: &[Tensor<'_>]) -> Tensor<'_> {
        self.stack(sizes, 0).op("Fill", &[self.number(dtype, 0.0)]).with_sizes(sizes)
    }

    pub fn placeholder(&self, name: &str, dtype: DType, shape: PartialShape) -> Tensor<'_> {
        let attrs = attrs! { "dtype" => dtype, "shape" => shape };
        self.add(NewNode::new(self.name(name), "Placeholder", &[], attrs))
    }

    /// A tensor that has `value` while the model is set up, and keeps no copy of it afterwards.
    pub fn fed_at_setup(&self, name: &str, value: Value) -> Tensor<'_> {
        let fed = self.placeholder(name, value.dtype(), value.shape().into());
        self.0.borrow_mut().feeds.push((fed.at, value));
        fed
    }

    pub fn run_at_setup(&self, node: Tensor<'_>) {
        self.0.borrow_mut().targets.push(node.at.node);
    }

    /// The handle of a new variable.
    pub fn variable(&self, name: &str, value: Value, is_trainable: bool) -> Tensor<'_> {
        let (name, dtype) = (self.name(name), value.dtype());
        let attrs = attrs! {
            "shared_name" => &*name,
            "dtype" => dtype,
            "shape" => PartialShape::from(value.shape()),
        };
        let attrs = attrs.with(TRAINABLE, is_trainable && dtype.is_float());
        let handle = self.add(NewNode::new(&name, "VarHandleOp", &[], attrs));
        let initial = self.fed_at_setup(&format!("{name}/initial"), value);
        self.run_at_setup(handle.op("AssignVariableOp", &[initial]));
        handle
    }
}

/// Arithmetic on sizes, so that the shapes which layers work out are known before a run.
fn compute_size(call: &Call, inputs: Values) -> Result<Values> {
    let numbers = inputs.iter().map(Value::to_i64).collect::<Result<Vec<_>>>()?;
    let dtype = call.outputs[0].dtype;
    let result = match (call.op.name, &numbers[..]) {
        ("Pack", _) if inputs.iter().all(|input| input.shape().rank() == 0) => {
            return Ok([Value::from_i64s(dtype, [numbers.len()], &numbers)?].into_iter().collect());
        }
        _ if inputs.iter().any(|input| input.shape().rank() != 0) => None,
        ("AddV2", &[a, b]) => a.checked_add(b),
        ("Sub", &[a, b]) => a.checked_sub(b),
        ("Mul", &[a, b]) => a.checked_mul(b),
        ("FloorDiv", &[a, b]) if b > 0 => Some(a.div_euclid(b)),
        _ => bail!("it is not arithmetic on sizes"),
    };
    let result = result.filter(|&n| i32::try_from(n).is_ok()).ok_or_else(|| err!("no size"))?;
    Ok([Value::from_i64s(dtype, [], &[result])?].into_iter().collect())
}
