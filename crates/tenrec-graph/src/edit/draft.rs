//! A graph under construction.

use std::sync::Arc;

use tenrec_core::{Code, DType, Error, PartialShape, Result, Value, ensure, err};
use tenrec_ops::{ArgType, AttrValue, Attrs, Flow, FunctionRef, Run, Signature};

use super::order::needed_nodes;
use super::{Evaluate, Facts, TensorFact, ports};
use crate::graph::split_index;
use crate::{Function, Graph, Library, Node, NodeId, Output};

/// A graph that grows by checked steps, of which a failed one changes nothing. Sessions share the
/// graph as it stands, and facts are worked out only when someone needs them.
#[derive(Default)]
pub struct Draft {
    pub(super) graph: Arc<Graph>,
    pub(super) library: Arc<Library>,
    facts: Facts,
    evaluate: Option<Evaluate>,
    /// The first node that was changed to read a later one.
    first_rewired: Option<NodeId>,
}

/// A node to add. Attrs that follow from the inputs, or have defaults, may be left out.
#[derive(Clone, Debug, Default)]
pub struct NewNode {
    pub name: String,
    pub op: String,
    /// The tensors of each argument of the op.
    pub arguments: Vec<Vec<Output>>,
    pub control: Vec<NodeId>,
    pub attrs: Attrs,
    pub device: String,
}

impl NewNode {
    /// A node whose arguments are single tensors.
    pub fn new(name: impl Into<String>, op: &str, inputs: &[Output], attrs: Attrs) -> NewNode {
        let arguments = inputs.iter().map(|&input| vec![input]).collect();
        NewNode { name: name.into(), op: op.into(), arguments, attrs, ..NewNode::default() }
    }
}

impl Draft {
    /// With `evaluate`, shapes are known also where they depend on arithmetic over constants.
    pub fn new(graph: Arc<Graph>, library: Arc<Library>, evaluate: Evaluate) -> Draft {
        Draft { graph, library, evaluate: Some(evaluate), ..Draft::default() }
    }

    pub fn graph(&self) -> &Arc<Graph> {
        &self.graph
    }

    pub fn library(&self) -> &Arc<Library> {
        &self.library
    }

    pub(super) fn facts(&mut self) -> &mut Facts {
        self.facts.extend(&self.graph, &self.library, self.evaluate);
        &mut self.facts
    }

    pub fn tensor(&mut self, tensor: Output) -> Result<&TensorFact> {
        self.facts();
        let name = &self.graph.node(tensor.node)?.name;
        self.facts.tensor(tensor).map_err(|error| error.within(format_args!("node '{name}'")))
    }

    /// The type of a tensor, which unlike its shape takes no look at the rest of the graph.
    pub fn dtype(&self, Output { node, index }: Output) -> Result<DType> {
        let node = self.graph.node(node)?;
        let outputs = ports(node, &self.library)?.outputs;
        let missing = || err!(OutOfRange, "node '{}' has no output {index}", node.name);
        Ok(outputs.get(index).ok_or_else(missing)?.dtype)
    }

    /// Adds what a user knows of a tensor's shape.
    pub fn refine(&mut self, tensor: Output, shape: &PartialShape) -> Result<()> {
        self.facts().refine(tensor, shape, &PartialShape::unknown())
    }

    /// Adds what a user knows of the shape of the variable behind a handle.
    pub fn refine_content(&mut self, handle: Output, shape: &PartialShape) -> Result<()> {
        self.facts().refine(handle, &PartialShape::unknown(), shape)
    }

    /// Changes a node, but not its name. Nothing is checked, since an edit may take several steps.
    pub fn change(&mut self, id: NodeId, edit: impl FnOnce(&mut Node)) -> Result<()> {
        let node = Arc::make_mut(&mut self.graph).node_mut(id)?;
        edit(node);
        let first_stale = self.first_rewired.map_or(id, |first| first.min(id));
        if node.inputs.iter().any(|input| input.node > id) {
            self.first_rewired = Some(first_stale);
        }
        self.facts.truncate(first_stale);
        Ok(())
    }

    /// Makes an input of a node read `source`, whose type and shape must agree with the old one's.
    pub fn rewire(&mut self, id: NodeId, input: usize, source: Output) -> Result<()> {
        let node = self.graph.node(id)?;
        let old = node.inputs.get(input).copied();
        let old =
            old.ok_or_else(|| err!(OutOfRange, "node '{}' has no input {input}", node.name))?;
        let (old, new) = (self.tensor(old)?.clone(), self.tensor(source)?);
        let (ours, theirs) = (old.port.dtype, new.port.dtype);
        ensure!(ours == theirs, "input {input} must be {ours}, but would be {theirs}");
        old.shape.merge(&new.shape)?;
        self.change(id, |node| node.inputs[input] = source)
    }

    /// Runs `edit`, and takes back its nodes and functions if it fails.
    pub(super) fn atomically<T>(
        &mut self,
        edit: impl FnOnce(&mut Draft) -> Result<T>,
    ) -> Result<T> {
        let (len, library) = (self.graph.nodes().len(), self.library.clone());
        edit(self).inspect_err(|_| {
            if self.graph.nodes().len() > len {
                Arc::make_mut(&mut self.graph).truncate(len);
            }
            self.facts.truncate(len);
            self.library = library;
        })
    }

    /// Adds a node, if its op exists and its attrs and the types and shapes of its inputs are valid.
    pub fn add(&mut self, new: NewNode) -> Result<NodeId> {
        let NewNode { name, op, arguments, control, attrs, device } = new;
        let place = format!("node '{name}' ({op})");
        let mut node = Node { name, op, inputs: arguments.concat(), control, attrs, device };
        let added = self.atomically(|draft| {
            // Edges are stored as `node:index` and `^node`. Go's binding uses any other character.
            let is_plain = !node.name.is_empty() && !node.name.starts_with('^');
            let is_plain = is_plain && split_index(&node.name).0 == node.name;
            ensure!(is_plain, "a name cannot be empty, start with ^, or end in : and a number");
            node.control.iter().try_for_each(|&source| draft.graph.node(source).map(drop))?;
            let dtypes = node.inputs.iter().map(|&input| Ok(draft.tensor(input)?.port.dtype));
            let dtypes = dtypes.collect::<Result<Vec<_>>>()?;
            if let Some(op) = tenrec_ops::find(&node.op) {
                complete_attrs(op.signature(), &arguments, &dtypes, &mut node.attrs)?;
            }
            let id = Arc::make_mut(&mut draft.graph).add(node)?;
            match draft.facts().check(id) {
                // A valid node that Tenrec cannot compute may still be exported or never run.
                Err(error) if error.code() != Code::Unimplemented => Err(error),
                _ => Ok(id),
            }
        });
        added.map_err(|error: Error| error.within(place))
    }

    /// Adds a function. Adding an equal one again does nothing, but may give it a gradient.
    pub fn add_function(&mut self, function: Arc<Function>) -> Result<()> {
        let name = &function.name;
        ensure!(
            tenrec_ops::find(name).is_none(),
            "a function cannot be called '{name}', like an op"
        );
        if let Some(old) = self.library.get(name) {
            let with_ours = |it: &Function| {
                let gradient = it.gradient.as_ref().or(old.gradient.as_ref());
                Function {
                    gradient: gradient.or(function.gradient.as_ref()).cloned(),
                    ..it.clone()
                }
            };
            let is_same = with_ours(old) == with_ours(&function);
            ensure!(is_same, "a different function is called '{name}' already");
            if function.gradient.is_none() {
                return Ok(());
            }
        }
        Arc::make_mut(&mut self.library).insert(name.clone(), function);
        Ok(())
    }

    /// Adds the functions of `library` that `attrs` name, and all that those need, each with
    /// `prefix` before its name. Returns `attrs` with the new names.
    pub fn import_callees(&mut self, attrs: &Attrs, library: &Library, prefix: &str) -> Attrs {
        let mut pending = Vec::new();
        let rename = |name: &mut String, pending: &mut Vec<Arc<Function>>| {
            if let Some(function) = library.get(name) {
                pending.push(function.clone());
                name.insert_str(0, prefix);
            }
        };
        let attrs = with_callees_renamed(attrs, &mut |name| rename(name, &mut pending));
        while let Some(function) = pending.pop() {
            let name = format!("{prefix}{}", function.name);
            if self.library.contains_key(&name) {
                continue;
            }
            let mut copy = Function { name, ..Function::clone(&function) };
            let rename = &mut |name: &mut String| rename(name, &mut pending);
            copy.gradient.iter_mut().for_each(&mut *rename);
            for node in copy.body.nodes_mut() {
                rename(&mut node.op);
                node.attrs = with_callees_renamed(&node.attrs, rename);
            }
            self.set_function(copy);
        }
        attrs
    }

    pub fn remove_function(&mut self, name: &str) -> Result<()> {
        let removed = Arc::make_mut(&mut self.library).remove(name);
        removed.map(drop).ok_or_else(|| err!("the graph has no function '{name}'"))
    }

    /// Adds a function, or replaces the one of the same name.
    pub fn set_function(&mut self, function: Function) {
        Arc::make_mut(&mut self.library).insert(function.name.clone(), Arc::new(function));
    }

    /// If `tensor` is the same in every run, gives the known tensors from which it follows.
    pub fn constant_sources(&mut self, tensor: Output) -> Result<Option<Vec<(Output, Value)>>> {
        self.tensor(tensor)?;
        let known = |tensor| Some((tensor, self.facts.tensor(tensor).ok()?.value.clone()?));
        let needed = needed_nodes(&self.graph, &[tensor], &[], |tensor| known(tensor).is_some());
        let nodes = || needed.iter().map(|&id| &self.graph.nodes()[id]);
        let mut read: Vec<_> = nodes().flat_map(|node| &node.inputs).chain([&tensor]).collect();
        read.sort();
        read.dedup();
        Ok(nodes().all(is_pure).then(|| read.into_iter().copied().filter_map(known).collect()))
    }
}

fn with_callees_renamed(attrs: &Attrs, rename: &mut dyn FnMut(&mut String)) -> Attrs {
    fn renamed(value: &AttrValue, rename: &mut dyn FnMut(&mut String)) -> AttrValue {
        match value {
            AttrValue::List(items) => items.iter().map(|item| renamed(item, rename)).collect(),
            AttrValue::Function(callee) => {
                let mut name = callee.name.clone();
                rename(&mut name);
                FunctionRef { name, attrs: with_callees_renamed(&callee.attrs, rename) }.into()
            }
            _ => value.clone(),
        }
    }
    Attrs::distinct(attrs.iter().map(|(name, value)| (name.clone(), renamed(value, rename))))
}

fn is_pure(node: &Node) -> bool {
    let call = tenrec_ops::find(&node.op).and_then(|op| op.bind(&node.attrs).ok());
    call.is_some_and(|call| match call.run {
        _ if call.op.is_stateful || node.op == "PlaceholderWithDefault" => false,
        Run::Flow(flow) => matches!(flow, Flow::Const | Flow::Forward),
        Run::Lower(_) | Run::Host(_) => true,
    })
}

pub(super) fn check_name(name: &str) -> Result<()> {
    let mut characters = name.chars();
    let is_valid = characters.next().is_some_and(|c| c.is_ascii_alphanumeric() || c == '.')
        && characters.all(|c| c.is_ascii_alphanumeric() || "._-/>".contains(c));
    ensure!(is_valid, "'{name}' is not a valid name: use letters, digits and . _ - / >");
    Ok(())
}

/// `dtypes` are those of all the arguments' tensors, in order.
fn complete_attrs(
    signature: &Signature,
    arguments: &[Vec<Output>],
    mut dtypes: &[DType],
    attrs: &mut Attrs,
) -> Result<()> {
    let (wanted, given) = (signature.inputs.len(), arguments.len());
    ensure!(wanted == given, "expected {wanted} inputs, got {given}");
    for (arg, tensors) in signature.inputs.iter().zip(arguments) {
        let ours;
        (ours, dtypes) = dtypes.split_at(tensors.len());
        arg.deduce_attrs(ours, attrs);
        // In a graph, unlike in an eager call, a reference has the type of its variable.
        if let (ArgType::Attr(name), Some(&dtype)) = (arg.dtype, ours.first()) {
            attrs.set_default(name, dtype);
        }
        let (wanted, given) = (arg.length(attrs)?, tensors.len());
        ensure!(wanted == given, "input '{}' takes {wanted} tensors, not {given}", arg.name);
    }
    for attr in &signature.attrs {
        attr.default.iter().for_each(|default| attrs.set_default(attr.name, default.clone()));
    }
    Ok(())
}
