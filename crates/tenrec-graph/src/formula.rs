//! Writing a graph of TensorFlow ops as formulas.
//!
//! A node that cannot be made gives a stand-in, and [`Builder::check`] reports the first such.

use std::cell::{Ref, RefCell};
use std::ops::{Add, Div, Mul, Sub};

use rustc_hash::FxHashMap;
use tenrec_core::{DType, Error, Result, Value, err};
use tenrec_ops::{Attrs, attrs};

use crate::limits::check_node_count;
use crate::{Function, Graph, Node, NodeId, Output, Parameter};

/// Larger constants are not worth comparing.
const MAX_SHARED_BYTES: usize = 256;
/// How many different nodes with one op and the same inputs a later one is compared with.
const MAX_CANDIDATES: usize = 32;

/// An op, its inputs, and the content of a constant.
type Likeness = (String, Vec<Output>, Vec<u8>);

#[derive(Default)]
pub struct Builder {
    nodes: RefCell<Vec<Node>>,
    /// Of each node's outputs.
    dtypes: RefCell<Vec<Vec<DType>>>,
    /// The pure nodes, if it is [`sharing`](Self::sharing).
    shared: Option<RefCell<FxHashMap<Likeness, Vec<NodeId>>>>,
    /// What the names of new nodes start with.
    prefix: RefCell<String>,
    error: RefCell<Option<Error>>,
}

/// A tensor of the graph.
#[derive(Clone, Copy)]
pub struct Wire<'a> {
    pub builder: &'a Builder,
    pub output: Output,
    pub dtype: DType,
}

impl PartialEq for Wire<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.output == other.output
    }
}

/// A node's name cannot hold a colon, and a first output needs no index.
fn node_name(tensor: &str) -> String {
    tensor.strip_suffix(":0").unwrap_or(tensor).replace(':', "_")
}

impl Builder {
    /// A builder that gives the node it already has when it is asked to compute the same again.
    pub fn sharing() -> Builder {
        Builder { shared: Some(RefCell::default()), ..Builder::default() }
    }

    /// Each comes after its inputs.
    pub fn nodes(&self) -> Ref<'_, Vec<Node>> {
        self.nodes.borrow()
    }

    pub fn wire(&self, output: Output) -> Wire<'_> {
        let dtype = self.dtypes.borrow()[output.node].get(output.index).copied();
        Wire { builder: self, output, dtype: dtype.unwrap_or(DType::F32) }
    }

    pub fn check(&self) -> Result<()> {
        self.error.take().map_or_else(|| check_node_count(self.next_id()), Err)
    }

    pub fn next_id(&self) -> NodeId {
        self.nodes.borrow().len()
    }

    /// Has the nodes that follow named after `tensor`. The converter joins the names of all the
    /// nodes that it fused into one, and the first will do.
    pub fn work_on(&self, tensor: &str) {
        let first = String::from_iter(tensor.chars().take_while(|&c| c != ';').take(200));
        self.prefix.replace(node_name(&first) + "/");
    }

    /// Makes `node` wait for `others`.
    pub fn delay(&self, node: NodeId, others: impl IntoIterator<Item = NodeId>) {
        self.nodes.borrow_mut()[node].control.extend(others);
    }

    /// A node as it is given, whether or not Tenrec has its op.
    pub fn unchecked(
        &self,
        op: &str,
        inputs: &[Wire<'_>],
        attrs: Attrs,
        outputs: &[DType],
    ) -> Vec<Wire<'_>> {
        self.add(op, inputs, attrs, outputs).1
    }

    fn add(
        &self,
        op: &str,
        inputs: &[Wire<'_>],
        attrs: Attrs,
        outputs: &[DType],
    ) -> (NodeId, Vec<Wire<'_>>) {
        let inputs = Vec::from_iter(inputs.iter().map(|input| input.output));
        let node = self.twin(op, &inputs, &attrs).unwrap_or_else(|| {
            let (id, name) = (self.next_id(), format!("{}{}", self.prefix.borrow(), node_name(op)));
            let node = Node { name, op: op.into(), inputs, attrs, ..Node::default() };
            self.nodes.borrow_mut().push(node);
            self.dtypes.borrow_mut().push(outputs.to_vec());
            id
        });
        (node, (0..outputs.len()).map(|index| self.wire(Output { node, index })).collect())
    }

    /// An earlier node that computes the same. If there is none, the next node is noted as that.
    fn twin(&self, op: &str, inputs: &[Output], attrs: &Attrs) -> Option<NodeId> {
        let mut shared = self.shared.as_ref()?.borrow_mut();
        tenrec_ops::find(op).filter(|op| !op.is_stateful)?;
        let content = if op == "Const" { attrs.tensor("value").ok()?.bytes().ok()? } else { &[] };
        let content = (content.len() <= MAX_SHARED_BYTES).then(|| content.to_vec())?;
        let candidates = shared.entry((op.into(), inputs.to_vec(), content)).or_default();
        let twin = candidates.iter().copied().find(|&id| self.nodes()[id].attrs == *attrs);
        if twin.is_none() && candidates.len() < MAX_CANDIDATES {
            candidates.push(self.next_id());
        }
        twin
    }

    /// A node and its outputs. The attrs that follow from the inputs' types need not be given.
    pub fn node(&self, op: &str, inputs: &[Wire<'_>], attrs: Attrs) -> (NodeId, Vec<Wire<'_>>) {
        let dtypes = Vec::from_iter(inputs.iter().map(|input| input.dtype));
        let def = tenrec_ops::find(op).ok_or_else(|| err!(Unimplemented, "Tenrec lacks this op"));
        let (attrs, outputs) = match def.and_then(|def| def.bind_to(&attrs, &dtypes)) {
            Ok(call) => (call.attrs, call.outputs.iter().map(|port| port.dtype).collect()),
            Err(error) => {
                self.error.borrow_mut().get_or_insert(error.within(op));
                (attrs, Vec::new())
            }
        };
        self.add(op, inputs, attrs, &outputs)
    }

    /// The first `N` outputs of a new node.
    pub fn outputs<const N: usize>(
        &self,
        op: &str,
        inputs: &[Wire<'_>],
        attrs: Attrs,
    ) -> [Wire<'_>; N] {
        let (node, outputs) = self.node(op, inputs, attrs);
        let stand_in = Wire { builder: self, output: Output { node, index: 0 }, dtype: DType::F32 };
        std::array::from_fn(|index| outputs.get(index).copied().unwrap_or(stand_in))
    }

    pub fn op(&self, op: &str, inputs: &[Wire<'_>], attrs: Attrs) -> Wire<'_> {
        self.outputs::<1>(op, inputs, attrs)[0]
    }

    pub fn constant(&self, value: Result<Value>) -> Wire<'_> {
        let value = value.unwrap_or_else(|error| {
            self.error.borrow_mut().get_or_insert(error);
            Value::string("")
        });
        let dtype = value.dtype();
        self.unchecked("Const", &[], attrs! { "value" => value, "dtype" => dtype }, &[dtype])[0]
    }

    pub fn int(&self, number: i32) -> Wire<'_> {
        self.constant(Value::scalar(number))
    }

    pub fn ints(&self, numbers: &[i32]) -> Wire<'_> {
        self.constant(Value::vector(numbers))
    }

    pub fn float(&self, number: f64) -> Wire<'_> {
        self.constant(Value::scalar(number as f32))
    }

    /// Joins along a new axis.
    pub fn stack(&self, parts: &[Wire<'_>], axis: i32) -> Wire<'_> {
        self.op("Pack", parts, attrs! { "axis" => axis })
    }

    pub fn concat<'a>(&'a self, parts: &[Wire<'a>], axis: i32) -> Wire<'a> {
        match parts {
            [only] => *only,
            _ => self.op("ConcatV2", &[parts, &[self.int(axis)]].concat(), attrs! {}),
        }
    }

    /// The next parameter of a function. All of them come before any other node.
    pub fn argument(&self, dtype: DType) -> Wire<'_> {
        self.unchecked(Function::ARGUMENT, &[], attrs! {}, &[dtype])[0]
    }

    /// Takes the nodes, and numbers the names that come more than once.
    pub fn graph(&self) -> Result<Graph> {
        self.check()?;
        self.dtypes.take();
        let (mut graph, mut uses) = (Graph::default(), FxHashMap::<String, usize>::default());
        for mut node in self.nodes.take() {
            if graph.find(&node.name).is_some() {
                let stem = node.name.clone();
                let count = uses.entry(stem.clone()).or_default();
                while graph.find(&node.name).is_some() {
                    *count += 1;
                    node.name = format!("{stem}_{count}");
                }
            }
            graph.add(node)?;
        }
        Ok(graph)
    }

    pub fn function(
        &self,
        name: String,
        arguments: &[Wire<'_>],
        results: &[Wire<'_>],
    ) -> Result<Function> {
        Ok(Function {
            name,
            inputs: Parameter::numbered("input", arguments.iter().map(|it| it.dtype)),
            outputs: Parameter::numbered("output", results.iter().map(|it| it.dtype)),
            body: self.graph()?,
            results: results.iter().map(|result| result.output).collect(),
            ..Function::default()
        })
    }
}

/// The second operand of an elementwise op. A number takes the type of the first.
pub trait Operand<'a> {
    fn beside(self, first: Wire<'a>) -> Wire<'a>;
}

impl<'a> Operand<'a> for Wire<'a> {
    fn beside(self, _: Wire<'a>) -> Wire<'a> {
        self
    }
}

impl<'a> Operand<'a> for f64 {
    fn beside(self, first: Wire<'a>) -> Wire<'a> {
        first.builder.constant(Value::from_f64s(first.dtype, [], &[self]))
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident $op:literal),+) => {$(
        impl<'a, T: Operand<'a>> $trait<T> for Wire<'a> {
            type Output = Wire<'a>;

            fn $method(self, other: T) -> Wire<'a> {
                self.binary($op, other)
            }
        }
    )+};
}

operators!(Add add "AddV2", Sub sub "Sub", Mul mul "Mul", Div div "Div");

impl<'a> Wire<'a> {
    /// The inputs of its node, if that is an `op`.
    pub fn made_by(self, op: &str) -> Option<Vec<Wire<'a>>> {
        let node = &self.builder.nodes()[self.output.node];
        (node.op == op).then(|| node.inputs.iter().map(|&input| self.builder.wire(input)).collect())
    }

    /// Its value, if it is a constant.
    pub fn value(self) -> Option<Value> {
        self.made_by("Const")?;
        self.builder.nodes()[self.output.node].attrs.tensor("value").ok().cloned()
    }

    /// Gives its node the name of a tensor, if that has one.
    pub fn named(self, tensor: &str) -> Wire<'a> {
        if !tensor.is_empty() {
            self.builder.nodes.borrow_mut()[self.output.node].name = node_name(tensor);
        }
        self
    }

    /// The first output of `op`, with this as its first input.
    pub fn op(self, op: &str, others: &[Wire<'a>], attrs: Attrs) -> Wire<'a> {
        self.builder.op(op, &[&[self], others].concat(), attrs)
    }

    pub fn unary(self, op: &str) -> Wire<'a> {
        self.op(op, &[], attrs! {})
    }

    pub fn binary(self, op: &str, other: impl Operand<'a>) -> Wire<'a> {
        self.op(op, &[other.beside(self)], attrs! {})
    }

    /// An infinite end is left open.
    pub fn clamp(self, low: f64, high: f64) -> Wire<'a> {
        let ends = [("Maximum", low), ("Minimum", high)].into_iter();
        ends.filter(|(_, end)| end.is_finite()).fold(self, |x, (op, end)| x.binary(op, end))
    }

    /// `then` where this holds, and `otherwise` elsewhere.
    pub fn select(self, then: Wire<'a>, otherwise: Wire<'a>) -> Wire<'a> {
        self.op("SelectV2", &[then, otherwise], attrs! {})
    }

    /// This where `condition` holds, and 0 elsewhere.
    pub fn masked(self, condition: Wire<'a>) -> Wire<'a> {
        condition.select(self, 0.0.beside(self))
    }

    pub fn cast(self, dtype: DType) -> Wire<'a> {
        if dtype == self.dtype { self } else { self.op("Cast", &[], attrs! { "DstT" => dtype }) }
    }

    pub fn reshape(self, shape: &[i32]) -> Wire<'a> {
        self.reshape_to(self.builder.ints(shape))
    }

    pub fn reshape_to(self, shape: Wire<'a>) -> Wire<'a> {
        self.binary("Reshape", shape)
    }

    pub fn expand(self, axis: i32) -> Wire<'a> {
        self.binary("ExpandDims", self.builder.int(axis))
    }

    pub fn transpose(self, order: &[i32]) -> Wire<'a> {
        self.binary("Transpose", self.builder.ints(order))
    }

    /// The size of an axis. Inputs can be resized, so what the file declares is only an example.
    pub fn dim(self, axis: i32) -> Wire<'a> {
        self.unary("Shape").at(axis)
    }

    /// `self[..., index]`
    pub fn at(self, index: i32) -> Wire<'a> {
        self.last_axis(index, index.saturating_add(1), attrs! { "shrink_axis_mask" => 2 })
    }

    /// `self[..., start:end]`
    pub fn slice(self, start: i32, end: i32) -> Wire<'a> {
        self.last_axis(start, end, attrs! {})
    }

    fn last_axis(self, start: i32, end: i32, attrs: Attrs) -> Wire<'a> {
        let bounds = [start, end, 1].map(|bound| self.builder.ints(&[1, bound]));
        self.op("StridedSlice", &bounds, attrs.with("ellipsis_mask", 1))
    }

    pub fn gather(self, indices: Wire<'a>, axis: i32, batch_dims: i32) -> Wire<'a> {
        self.op(
            "GatherV2",
            &[indices, self.builder.int(axis)],
            attrs! { "batch_dims" => batch_dims },
        )
    }

    /// Over the last axis, which stays.
    pub fn reduce_rows(self, op: &str) -> Wire<'a> {
        self.op(op, &[self.builder.int(-1)], attrs! { "keep_dims" => true })
    }

    /// Times the transpose of `weights`, which is how the file keeps them.
    pub fn dense(self, weights: Wire<'a>) -> Wire<'a> {
        self.op("BatchMatMulV2", &[weights], attrs! { "adj_y" => true })
    }
}
