//! Reverse-mode differentiation: adding the nodes that compute gradients.

mod calls;
mod custom;

use rustc_hash::{FxHashMap, FxHashSet};
use tenrec_core::{DType, Result, Value, bail, ensure, err};
use tenrec_ops::{ArgDef, Attrs, Builder, Gradient, Wire, attrs};

use super::draft::check_name;
use super::import::names_and_scopes;
use super::order::needed_nodes;
use super::{Draft, NewNode, first_free, inputs_first};
use crate::{CustomGradient, Graph, NodeId, Output};

impl Draft {
    /// Adds the gradient of the sum of `ys` with respect to each of `xs`, or gives `None` where
    /// none flows. `seeds` weigh the elements of `ys`, and are ones by default. The new nodes go
    /// under `prefix`, which must be unused, or else under `gradients`, `gradients_1` and so on.
    pub fn add_gradients(
        &mut self,
        prefix: Option<&str>,
        ys: &[Output],
        xs: &[Output],
        seeds: Option<&[Output]>,
    ) -> Result<Vec<Option<Output>>> {
        let scope = free_scope(&self.graph, prefix)?;
        ys.iter().chain(xs).try_for_each(|&tensor| self.tensor(tensor).map(drop))?;
        check_reachable(&self.graph, ys, xs)?;
        ensure!(seeds.is_none_or(|seeds| seeds.len() == ys.len()), "each y needs one seed");
        let affected = affected_nodes(&self.graph, xs);
        let is_wanted = |tensor: &Output| affected[tensor.node] || xs.contains(tensor);
        let order = inputs_first(&self.graph, 0).order;
        self.atomically(|draft| {
            let (wires, counts, terms) = Default::default();
            let mut pass = Backward { draft, scope, wires, counts, terms, depth: 0 };
            for (position, &y) in ys.iter().enumerate() {
                pass.seed(y, seeds.map(|seeds| seeds[position]))?;
            }
            for id in order.into_iter().rev().filter(|&id| affected[id]) {
                pass.visit(id, &is_wanted).map_err(|error| {
                    let name = &pass.draft.graph.nodes()[id].name;
                    error.within(format_args!("the gradient of node '{name}'"))
                })?;
            }
            xs.iter().map(|&x| Ok(pass.total(x)?.map(|wire| pass.wires[wire.0].0))).collect()
        })
    }
}

fn free_scope(graph: &Graph, prefix: Option<&str>) -> Result<String> {
    let Some(prefix) = prefix else {
        let taken = names_and_scopes(graph);
        return Ok(first_free("gradients", |name| taken.contains(name)));
    };
    check_name(prefix)?;
    let is_under = |name: &str| {
        name.strip_prefix(prefix).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    };
    if let Some(node) = graph.nodes().iter().find(|node| is_under(&node.name)) {
        bail!("the prefix '{prefix}' conflicts with the existing node '{}'", node.name);
    }
    Ok(prefix.into())
}

fn check_reachable(graph: &Graph, ys: &[Output], xs: &[Output]) -> Result<()> {
    let needed = needed_nodes(graph, ys, &[], |_| false);
    for x in xs {
        ensure!(
            needed.binary_search(&x.node).is_ok(),
            "there is no derivative for node '{}': it is unreachable from the outputs",
            graph.nodes()[x.node].name
        );
    }
    Ok(())
}

/// For each node, whether it reads something that depends on `xs`, even around a loop.
fn affected_nodes(graph: &Graph, xs: &[Output]) -> Vec<bool> {
    let xs: FxHashSet<_> = xs.iter().collect();
    let (mut readers, mut pending) = (vec![Vec::new(); graph.nodes().len()], Vec::new());
    for (id, node) in graph.nodes().iter().enumerate() {
        node.inputs.iter().for_each(|input| readers[input.node].push(id));
        pending.extend(node.inputs.iter().any(|input| xs.contains(input)).then_some(id));
    }
    let mut is_affected = vec![false; readers.len()];
    while let Some(id) = pending.pop() {
        is_affected[id] = true;
        pending.append(&mut readers[id]);
    }
    is_affected
}

/// A walk from the outputs to the inputs.
struct Backward<'a> {
    draft: &'a mut Draft,
    scope: String,
    /// What each [`Wire`] stands for.
    wires: Vec<(Output, DType)>,
    /// How many nodes of each op were added, to name the next one.
    counts: FxHashMap<String, usize>,
    /// The contributions to each tensor's gradient so far.
    terms: FxHashMap<Output, Vec<Wire>>,
    /// How many calls enclose the node that is being visited.
    depth: usize,
}

impl Backward<'_> {
    fn name_for(&mut self, op: &str) -> String {
        let count = self.counts.entry(op.into()).or_default();
        let suffix = if *count == 0 { String::new() } else { format!("_{count}") };
        *count += 1;
        format!("{}/{op}{suffix}", self.scope)
    }

    fn wires(&mut self, tensors: impl IntoIterator<Item = Output>) -> Result<Vec<Wire>> {
        let first = self.wires.len();
        for tensor in tensors {
            self.wires.push((tensor, self.draft.tensor(tensor)?.port.dtype));
        }
        Ok((first..self.wires.len()).map(Wire).collect())
    }

    fn seed(&mut self, y: Output, given: Option<Output>) -> Result<()> {
        let seed = match given {
            Some(given) => {
                let (ours, theirs) = (self.draft.tensor(y)?.clone(), self.draft.tensor(given)?);
                let (dtype, shape) = (theirs.port.dtype, theirs.shape.clone());
                ensure!(
                    dtype == ours.port.dtype && shape.merge(&ours.shape).is_ok(),
                    "the gradient given for '{}' must be {} {}, but is {dtype} {shape}",
                    self.draft.graph.nodes()[y.node].name,
                    ours.port.dtype,
                    ours.shape
                );
                self.wires([given])?
            }
            None => self.wires([y]).and_then(|y| self.op("OnesLike", &y, attrs! {}))?,
        };
        self.terms.entry(y).or_default().extend(seed);
        Ok(())
    }

    /// The gradient of a tensor whose readers have all been visited.
    fn total(&mut self, tensor: Output) -> Result<Option<Wire>> {
        let Some(mut terms) = self.terms.remove(&tensor) else { return Ok(None) };
        if terms.len() > 1 {
            terms = self.op("AddN", &terms, attrs! {})?;
        }
        Ok(Some(self.terms.entry(tensor).or_insert(terms)[0]))
    }

    /// The gradient of each of `outputs`: its total, or else zeros. A handle stands for its own.
    fn upstream(&mut self, outputs: &[Output], totals: &[Option<Wire>]) -> Result<Vec<Wire>> {
        let outputs = self.wires(outputs.iter().copied())?;
        let or_zeros = |(output, total): (Wire, &Option<Wire>)| match total {
            Some(total) => Ok(*total),
            None if self.dtype(output) == DType::Resource => Ok(output),
            None => Ok(self.op("ZerosLike", &[output], attrs! {})?[0]),
        };
        outputs.into_iter().zip(totals).map(or_zeros).collect()
    }

    /// Hands the gradients of a node's outputs on to its inputs.
    fn visit(&mut self, id: NodeId, is_wanted: &dyn Fn(&Output) -> bool) -> Result<()> {
        let count = self.draft.facts().outputs(id).map_or(0, <[_]>::len);
        let outputs = Vec::from_iter((0..count).map(|index| Output { node: id, index }));
        let totals: Vec<_> = outputs.iter().map(|&y| self.total(y)).collect::<Result<_>>()?;
        if totals.iter().all(Option::is_none) {
            return Ok(());
        }
        self.draft.facts().check(id)?;
        let node = self.draft.graph.nodes()[id].clone();
        let wanted = &Vec::from_iter(node.inputs.iter().map(is_wanted));
        if let Some(function) = self.draft.library.callee(&node).cloned() {
            return match &function.gradient {
                Some(gradient) => self.visit_tabled(gradient, &node, &outputs, &totals),
                None => self.visit_call(&function, &node.inputs, wanted, totals),
            };
        }
        let op = tenrec_ops::find(&node.op);
        if let Some(name) = op.and_then(|op| CustomGradient::name(op, &node.attrs)) {
            return self.visit_custom(name, &node, &outputs, &totals);
        }
        let Some((op, rule)) = op.and_then(|op| Some((op, op.gradient?))) else {
            // As in TensorFlow, sizes and comparisons stop a gradient, but `ArgMax` is an error.
            let is_flat = matches!(&*node.op, "Shape" | "ShapeN" | "Size" | "Rank")
                || totals.iter().flatten().all(|&term| self.dtype(term) == DType::Bool);
            ensure!(is_flat, NotFound, "No gradient defined for op: {}", node.op);
            return Ok(());
        };
        let (call, upstream) = (&op.bind(&node.attrs)?, &self.upstream(&outputs, &totals)?);
        let (inputs, outputs) = (&self.wires(node.inputs.clone())?, &self.wires(outputs)?);
        let used = &Vec::from_iter(totals.iter().map(Option::is_some));
        let gradients =
            rule(&mut Gradient { builder: self, call, inputs, outputs, upstream, used, wanted })?;
        for (input, gradient) in node.inputs.into_iter().zip(gradients) {
            if let Some(gradient) = gradient {
                self.terms.entry(input).or_default().push(gradient);
            }
        }
        Ok(())
    }
}

impl Builder for Backward<'_> {
    fn op(&mut self, name: &str, inputs: &[Wire], mut attrs: Attrs) -> Result<Vec<Wire>> {
        let op = tenrec_ops::find(name).ok_or_else(|| err!(Internal, "there is no op {name}"))?;
        // A rule may pass on the forward node's attrs, with notes such as `_output_shapes`.
        attrs.retain(|name| op.signature().attrs.iter().any(|attr| attr.name == name));
        let (tensors, dtypes): (Vec<_>, Vec<_>) =
            inputs.iter().map(|wire| self.wires[wire.0]).unzip();
        let call = op.bind_to(&attrs, &dtypes)?;
        let argument = |arg: &ArgDef| Ok(tensors[call.input_span(arg.name)?].to_vec());
        let arguments = op.signature().inputs.iter().map(argument).collect::<Result<_>>()?;
        let named = NewNode::new(self.name_for(name), name, &[], call.attrs);
        let node = self.draft.add(NewNode { arguments, ..named })?;
        self.wires((0..call.outputs.len()).map(|index| Output { node, index }))
    }

    fn constant(&mut self, value: Value) -> Result<Wire> {
        Ok(self.op("Const", &[], attrs! { "dtype" => value.dtype(), "value" => value })?[0])
    }

    fn dtype(&self, wire: Wire) -> DType {
        self.wires[wire.0].1
    }
}
