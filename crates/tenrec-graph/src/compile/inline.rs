//! Copies the part of a graph that a request needs, with every call replaced by its body.

use std::borrow::Cow;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use tenrec_core::{DType, Result, bail, check_cancellation, ensure, err};
use tenrec_ops::{AttrValue, Attrs, Call, Flow, FunctionRef, Port, Run, attrs};

use super::flat::{Flat, Kind, reachable};
use super::recording::changes_gradient;
use super::{Label, Request, UNFED};
use crate::edit::{Ports, ports};
use crate::limits::{InlinedSizes, MAX_CALL_DEPTH, MAX_CALL_NAME, check_node_count, weight_of_op};
use crate::{CustomGradient, Function, Graph, Library, Node, NodeId, Output};

/// Stands for the op of a node that names a function, or an op that Tenrec lacks.
const INLINED: &str = "PartitionedCall";

pub(super) fn graph(
    graph: &Graph,
    library: &Library,
    request: &Request,
    is_recorded: bool,
) -> Result<Flat> {
    let mut inliner = Inliner::new(library, is_recorded);
    let mut feeds = FxHashMap::default();
    for &feed in &request.feeds {
        let Node { name, op, .. } = graph.node(feed.node)?;
        inliner.flat.parameter_labels.push(match op.starts_with("Placeholder") {
            true => Label { name: name.as_str().into(), op: "Placeholder" },
            false => argument(format!("_arg_{name}_{}", feed.index)),
        });
        let is_new = feeds.insert(feed, inliner.flat.add_parameter()).is_none();
        ensure!(is_new, "'{name}:{}' is fed more than once", feed.index);
    }
    let (attrs, prefix) = (&Attrs::default(), "");
    let scope = Scope { graph, feeds, attrs, prefix, start: None, depth: 0 };
    let wanted = [&request.fetches[..], &request.searched].concat();
    let (mut results, effects) = inliner.copy(&scope, &wanted, &request.targets)?;
    results.truncate(request.fetches.len());
    for name in &request.inner_fetches {
        results.push(inliner.flat.find_output(name)?);
    }
    Ok(Flat { results, effects, ..inliner.flat })
}

pub(super) fn function(
    function: &Function,
    attrs: &Attrs,
    library: &Library,
    is_recorded: bool,
) -> Result<Flat> {
    let mut inliner = Inliner::new(library, is_recorded);
    let arguments: Vec<_> = function.inputs.iter().map(|_| inliner.flat.add_parameter()).collect();
    let prefix = format!("{}/", function.name);
    let nodes = function.body.nodes().iter().take(arguments.len());
    inliner.flat.parameter_labels =
        nodes.map(|n| argument(format!("{prefix}{}", n.name))).collect();
    let (results, effects) = inliner.copy_body(function, attrs, &arguments, &prefix, None, 0)?;
    Ok(Flat { results, effects, ..inliner.flat })
}

fn argument(name: String) -> Label {
    Label { name: name.into(), op: Function::ARGUMENT }
}

/// One graph or function body that is being copied.
struct Scope<'a> {
    graph: &'a Graph,
    /// Tensors that already have a stand-in.
    feeds: FxHashMap<Output, Output>,
    /// What attr placeholders stand for.
    attrs: &'a Attrs,
    prefix: &'a str,
    start: Option<Start>,
    depth: usize,
}

/// A node that a body's nodes without inputs must follow.
#[derive(Clone, Copy)]
struct Start {
    node: NodeId,
    /// Whether the call, or one around it, may lie in a TF1 branch or loop.
    is_among_switches: bool,
}

/// What a node of a scope means.
enum Meaning<'a> {
    Op(Call),
    Call(&'a Function, Attrs),
    Other(Kind),
}

/// The copy of a node. An inlined call has one more node per output, straight after this one.
#[derive(Clone)]
struct Copied {
    id: NodeId,
    call_outputs: Option<usize>,
    /// The dtype behind each output that is a TF1 reference.
    references: Vec<Option<DType>>,
}

struct Inliner<'a> {
    library: &'a Library,
    /// Whether to keep what matters only to gradients.
    is_recorded: bool,
    flat: Flat,
    sizes: InlinedSizes<'a>,
    /// The weight of the nodes that were copied.
    copied: usize,
}

impl<'a> Inliner<'a> {
    fn new(library: &'a Library, is_recorded: bool) -> Inliner<'a> {
        Inliner {
            library,
            is_recorded,
            flat: Flat::default(),
            sizes: InlinedSizes::default(),
            copied: 0,
        }
    }

    fn copy_body(
        &mut self,
        function: &Function,
        attrs: &Attrs,
        arguments: &[Output],
        prefix: &str,
        start: Option<Start>,
        depth: usize,
    ) -> Result<(Vec<Output>, Vec<NodeId>)> {
        let name = &function.name;
        ensure!(
            depth <= MAX_CALL_DEPTH,
            ResourceExhausted,
            "calls nest more than {MAX_CALL_DEPTH} deep at '{name}'"
        );
        ensure!(
            prefix.len() <= MAX_CALL_NAME,
            ResourceExhausted,
            "the name of a call of '{name}' has more than {MAX_CALL_NAME} bytes"
        );
        let feeds = (0..).map(|node| Output { node, index: 0 }).zip(arguments.iter().copied());
        let graph = &function.body;
        let scope = Scope { graph, feeds: feeds.collect(), attrs, prefix, start, depth };
        self.copy(&scope, &function.results, &effects_of(function))
    }

    /// Copies what `results` and `effects` need, and returns their copies.
    fn copy(
        &mut self,
        scope: &Scope<'_>,
        results: &[Output],
        effects: &[NodeId],
    ) -> Result<(Vec<Output>, Vec<NodeId>)> {
        let nodes = scope.graph.nodes();
        let unfed = |output: &&Output| !scope.feeds.contains_key(output);
        let roots = results.iter().filter(unfed).map(|o| o.node).chain(effects.iter().copied());
        let needed = reachable(nodes.len(), roots.clone(), |id, stack| {
            stack.extend(nodes[id].inputs.iter().filter(unfed).map(|input| input.node));
            stack.extend(&nodes[id].control);
        });
        // Nodes get their places before their edges, since an edge may point ahead.
        let mut copies = vec![None; nodes.len()];
        let (mut meanings, mut in_callees) = (Vec::new(), 0usize);
        for (id, node) in nodes.iter().enumerate().filter(|(id, _)| needed[*id]) {
            let meaning = self.meaning(scope, id, node).unwrap_or_else(|error| {
                let place = format!("node '{}{}' ({})", scope.prefix, node.name, node.op);
                Meaning::Other(Kind::Invalid(error.within(place)))
            });
            if let Meaning::Call(function, _) = meaning {
                in_callees = in_callees.saturating_add(self.sizes.of(function, self.library, 0));
            }
            self.copied += match &meaning {
                Meaning::Op(call) => weight_of_op(call.op, &call.attrs),
                _ => 1,
            };
            check_node_count(self.copied.max(self.flat.nodes.len()).saturating_add(in_callees))
                .map_err(|error| error.within("with its calls inlined"))?;
            copies[id] = Some(self.reserve(scope, node, &meaning)?);
            meanings.push((id, meaning));
        }
        let edges = Edges { scope, copies: &copies };
        let has_switches = meanings.iter().any(|(_, meaning)| {
            matches!(meaning, Meaning::Op(call) if matches!(call.run, Run::Flow(Flow::Switch)))
        }) || scope.start.is_some_and(|start| start.is_among_switches);
        for (id, meaning) in meanings {
            self.connect(&edges, id, meaning, has_switches)?;
        }
        let copy_of = |id: NodeId| Ok(edges.copy(id)?.id);
        // In TensorFlow a fetched reference is the variable's own memory, so it shows the run's
        // updates. Here it is read after all else.
        let mut last = Vec::new();
        if results.iter().filter(unfed).any(|&result| edges.is_reference(result)) {
            last = roots.map(copy_of).collect::<Result<_>>()?;
            if has_switches {
                last = vec![self.trigger(last)?];
            }
        }
        let results = results.iter().map(|&result| self.input(&edges, result, false, &last));
        let results = results.collect::<Result<_>>()?;
        Ok((results, effects.iter().copied().map(copy_of).collect::<Result<_>>()?))
    }

    /// A node that follows `control`, and runs even if some of those are dead.
    fn trigger(&mut self, control: Vec<NodeId>) -> Result<NodeId> {
        let op = tenrec_ops::find("ControlTrigger");
        let op = op.ok_or_else(|| err!(Internal, "there is no op ControlTrigger"))?;
        let label = Label { op: op.name, ..Label::default() };
        let id = self.flat.add(label, Kind::Op(op.bind(&attrs! {})?), Vec::new()).node;
        self.flat.nodes[id].control = control;
        Ok(id)
    }

    fn meaning(&self, scope: &Scope<'_>, id: NodeId, node: &Node) -> Result<Meaning<'a>> {
        let attrs = substitute(&node.attrs, scope.attrs);
        let own: &Attrs = &attrs;
        let called = |name: &str, attrs: &Attrs| {
            let function = self.library.require(name)?;
            let (wanted, given) = (function.inputs.len(), node.inputs.len());
            ensure!(wanted == given, "function '{name}' takes {wanted} inputs, but got {given}");
            if self.is_recorded && function.gradient.is_some() {
                return Ok(Meaning::Op(whole_call(
                    &Node { attrs: own.clone(), ..node.clone() },
                    name,
                    attrs,
                    self.library,
                )?));
            }
            Ok(Meaning::Call(function, attrs.clone()))
        };
        let is_fed = scope.feeds.contains_key(&Output { node: id, index: 0 });
        let Some(op) = tenrec_ops::find(&node.op) else {
            return match self.library.contains_key(&node.op) {
                true => called(&node.op, &attrs),
                false if is_fed => Ok(Meaning::Other(Kind::Forward)),
                false => Ok(Meaning::Other(Kind::Missing(node.op.clone()))),
            };
        };
        let mut call = op.bind(&attrs)?;
        if self.is_recorded {
            CustomGradient::copy_attrs(&attrs, &mut call.attrs);
        }
        let (wanted, given) = (call.inputs.len(), node.inputs.len());
        ensure!(wanted == given, "expected {wanted} inputs, got {given}");
        match call.run {
            Run::Flow(Flow::Call) => {
                let callee = call.callee()?;
                called(&callee.name, &callee.attrs)
            }
            Run::Flow(Flow::Placeholder) if is_fed => Ok(Meaning::Other(Kind::Forward)),
            Run::Flow(Flow::Placeholder) => {
                let (dtype, shape) = (call.attrs.dtype("dtype")?, call.attrs.shape("shape")?);
                bail!("{UNFED}, a {dtype}{shape}")
            }
            Run::Flow(Flow::Const) => {
                Ok(Meaning::Other(Kind::Constant(call.constant()?.clone().stamped())))
            }
            Run::Flow(Flow::Enter) => {
                // Two copies of one function must not share their loops.
                let frame = format!("{}{}", scope.prefix, call.attrs.str("frame_name")?);
                Ok(Meaning::Op(op.bind(&call.attrs.with("frame_name", &*frame))?))
            }
            _ => Ok(Meaning::Op(call)),
        }
    }

    fn reserve(&mut self, scope: &Scope<'_>, node: &Node, meaning: &Meaning<'_>) -> Result<Copied> {
        check_cancellation()?;
        let name = Arc::from(format!("{}{}", scope.prefix, node.name));
        let label = Label { name, op: tenrec_ops::find(&node.op).map_or(INLINED, |op| op.name) };
        let mut copied =
            Copied { id: self.flat.nodes.len(), call_outputs: None, references: vec![] };
        match meaning {
            Meaning::Op(call) => {
                let references = call.outputs.iter().map(|port| port.is_ref.then_some(port.dtype));
                copied.references = references.collect();
            }
            Meaning::Call(function, _) => {
                copied.call_outputs = Some(function.results.len());
                self.flat.calls.push((copied.id, label.clone(), function.results.len()));
            }
            Meaning::Other(_) => {}
        }
        self.flat.add(label, Kind::Forward, Vec::new());
        for _ in 0..copied.call_outputs.unwrap_or(0) {
            self.flat.add(Label::default(), Kind::Forward, Vec::new());
        }
        Ok(copied)
    }

    /// The copy of a data input. A reference is read if a value is wanted, after `control`.
    fn input(
        &mut self,
        edges: &Edges<'_>,
        from: Output,
        wants_reference: bool,
        control: &[NodeId],
    ) -> Result<Output> {
        if let Some(&fed) = edges.scope.feeds.get(&from) {
            return Ok(fed);
        }
        let copied = edges.copy(from.node)?;
        if let Some(count) = copied.call_outputs {
            let label = &self.flat.nodes[copied.id].label;
            ensure!(from.index < count, "call '{}' has no output {}", label.name, from.index);
            return Ok(Output { node: copied.id + 1 + from.index, index: 0 });
        }
        let output = Output { node: copied.id, ..from };
        match (copied.references.get(from.index), tenrec_ops::find("ReadVariableOp")) {
            (Some(&Some(dtype)), Some(read)) if !wants_reference => {
                let label = Label { op: read.name, ..Label::default() };
                let call = read.bind(&attrs! { "dtype" => dtype })?;
                let read = self.flat.add(label, Kind::Op(call), vec![output]);
                self.flat.nodes[read.node].control = control.to_vec();
                Ok(read)
            }
            _ => Ok(output),
        }
    }

    fn connect(
        &mut self,
        edges: &Edges<'_>,
        original: NodeId,
        meaning: Meaning<'_>,
        has_switches: bool,
    ) -> Result<()> {
        let (node, id) = (&edges.scope.graph.nodes()[original], edges.copy(original)?.id);
        let control = node.control.iter().map(|&before| Ok(edges.copy(before)?.id));
        let mut control = control.collect::<Result<Vec<_>>>()?;
        if node.inputs.is_empty() {
            control.extend(edges.scope.start.map(|start| start.node));
        }
        let mut inputs = Vec::with_capacity(node.inputs.len());
        for (position, &from) in node.inputs.iter().enumerate() {
            let is_ref = matches!(&meaning, Meaning::Op(call) if call.inputs[position].is_ref);
            inputs.push(self.input(edges, from, is_ref, &control)?);
        }
        let kind = match meaning {
            Meaning::Op(call) if self.is_recorded && changes_gradient(&call) => Kind::Op(call),
            Meaning::Op(call) if matches!(call.run, Run::Flow(Flow::Forward)) => Kind::Forward,
            Meaning::Op(call) => Kind::Op(call),
            Meaning::Other(constant @ Kind::Constant(_)) if !control.is_empty() => {
                inputs = vec![self.flat.add(Label::default(), constant, Vec::new())];
                Kind::Forward
            }
            Meaning::Other(kind) => kind,
            Meaning::Call(function, attrs) => {
                // Among switches the whole body must share the call's frame and its deadness.
                let start = (has_switches || !control.is_empty()).then(|| {
                    let node = self.gate(&mut inputs, control);
                    Start { node, is_among_switches: has_switches }
                });
                return self.inline(id, function, &attrs, inputs, start, edges.scope.depth);
            }
        };
        let copy = &mut self.flat.nodes[id];
        (copy.kind, copy.inputs, copy.control) = (kind, inputs, control);
        Ok(())
    }

    /// Routes `arguments` through one node, which waits for all of them and for `control`.
    fn gate(&mut self, arguments: &mut [Output], control: Vec<NodeId>) -> NodeId {
        let node = self.flat.add(Label::default(), Kind::Forward, arguments.to_vec()).node;
        self.flat.nodes[node].control = control;
        for (index, argument) in arguments.iter_mut().enumerate() {
            *argument = Output { node, index };
        }
        node
    }

    /// Fills the places reserved for a call: `id` follows the whole body, and each output follows
    /// the body's effects.
    fn inline(
        &mut self,
        id: NodeId,
        function: &Function,
        attrs: &Attrs,
        arguments: Vec<Output>,
        start: Option<Start>,
        depth: usize,
    ) -> Result<()> {
        let prefix = format!("{}/", self.flat.nodes[id].label.name);
        let (results, effects) =
            self.copy_body(function, attrs, &arguments, &prefix, start, depth + 1)?;
        let done = (!effects.is_empty()).then(|| {
            let done = self.flat.add(Label::default(), Kind::Forward, Vec::new()).node;
            self.flat.nodes[done].control = effects;
            done
        });
        for (output, &result) in self.flat.nodes[id + 1..].iter_mut().zip(&results) {
            (output.inputs, output.control) = (vec![result], Vec::from_iter(done));
        }
        let start = start.map(|start| start.node);
        self.flat.nodes[id].control =
            (id + 1..=id + results.len()).chain(done).chain(start).collect();
        Ok(())
    }
}

struct Edges<'a> {
    scope: &'a Scope<'a>,
    copies: &'a [Option<Copied>],
}

impl Edges<'_> {
    fn is_reference(&self, Output { node, index }: Output) -> bool {
        self.copy(node).is_ok_and(|copy| matches!(copy.references.get(index), Some(Some(_))))
    }

    fn copy(&self, id: NodeId) -> Result<&Copied> {
        let copy = self.copies.get(id).and_then(Option::as_ref);
        copy.ok_or_else(|| err!("the graph has no node number {id}"))
    }
}

/// A call that is not inlined, since its gradient is not that of its body.
fn whole_call(node: &Node, name: &str, attrs: &Attrs, library: &Library) -> Result<Call> {
    let Ports { inputs, outputs } = ports(node, library)?;
    let dtypes = |ports: Vec<Port>| AttrValue::from_iter(ports.iter().map(|port| port.dtype));
    let callee = FunctionRef { name: name.into(), attrs: attrs.clone() };
    let op = tenrec_ops::find("StatefulPartitionedCall");
    let op = op.ok_or_else(|| err!(Internal, "there is no op StatefulPartitionedCall"))?;
    op.bind(&attrs! { "Tin" => dtypes(inputs), "Tout" => dtypes(outputs), "f" => callee })
}

/// The nodes that a call runs whatever is used of it. Older functions list none, and rely on
/// stateful nodes being run.
pub(super) fn effects_of(function: &Function) -> Vec<NodeId> {
    let acts = |node: &Node| {
        tenrec_ops::find(&node.op)
            .is_some_and(|op| op.is_stateful && op.signature().outputs.is_empty())
    };
    let nodes = function.body.nodes().iter().enumerate();
    let implied = nodes.filter(|(_, node)| acts(node)).map(|(id, _)| id);
    implied.chain(function.effects.iter().copied()).collect()
}

/// `attrs` with each placeholder replaced by the caller's attr of that name.
fn substitute<'a>(attrs: &'a Attrs, caller: &Attrs) -> Cow<'a, Attrs> {
    if caller.is_empty() {
        return Cow::Borrowed(attrs);
    }
    let replace = |value: &AttrValue| match value {
        AttrValue::Placeholder(name) => caller.get(name).unwrap_or(value).clone(),
        AttrValue::Function(callee) => {
            let attrs = substitute(&callee.attrs, caller).into_owned();
            FunctionRef { name: callee.name.clone(), attrs }.into()
        }
        _ => value.clone(),
    };
    Cow::Owned(Attrs::distinct(attrs.iter().map(|(name, value)| (name.clone(), replace(value)))))
}
