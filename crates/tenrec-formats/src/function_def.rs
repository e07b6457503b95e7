//! Functions to and from `FunctionDef`.
//!
//! A function's body calls a tensor `node:output:index`, where `output` is a name from the
//! signature of the node's op. A [`Graph`] numbers a node's tensors flat.

use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use tenrec_core::{DType, Result, err};
use tenrec_graph::{Function, Graph, Library, Node, NodeId, Output, Parameter};
use tenrec_ops::{ArgDef, ArgType, AttrValue, attrs};
use tenrec_proto::{self as proto, FunctionDef, FunctionDefLibrary, OpDef};

use crate::graph_def::{GraphReader, connect, node_with_names};
use crate::{attrs_from_proto, attrs_to_proto};

/// On a node whose signature is unknown, this attr lists the `output:index` names that the body
/// uses, so that the function can be written again. The tensors are numbered from
/// [`FIRST_UNRESOLVED`], so that none can be mistaken for a real one.
const UNRESOLVED_NAMES: &str = "_unresolved_outputs";
const FIRST_UNRESOLVED: usize = 1 << 30;

/// The position of a named output of a named function.
type CalleeOutput<'a> = &'a dyn Fn(&str, &str) -> Option<usize>;

pub(crate) fn library_from_def(def: FunctionDefLibrary) -> Result<Library> {
    let outputs_of = |def: &OpDef| def.output_arg.iter().map(|arg| arg.name.clone()).collect();
    let signatures = def.function.iter().flat_map(|function| &function.signature);
    let outputs: FxHashMap<String, Vec<String>> =
        signatures.map(|signature| (signature.name.clone(), outputs_of(signature))).collect();
    let callee_output =
        |callee: &str, name: &str| outputs.get(callee)?.iter().position(|o| o == name);
    let table = def.gradient.into_iter().map(|entry| (entry.function_name, entry.gradient_func));
    let table = FxHashMap::from_iter(table);
    let entry = |def| {
        let mut function = read(def, &callee_output)?;
        function.gradient = table.get(&function.name).cloned();
        Ok((function.name.clone(), Arc::new(function)))
    };
    def.function.into_iter().map(entry).collect()
}

/// `library` has the functions that the body calls as if they were ops.
pub fn function_from_def(def: FunctionDef, library: &Library) -> Result<Function> {
    read(def, &|callee, name| library.get(callee)?.outputs.iter().position(|o| o.name == name))
}

/// The functions of `library` that call `callee` like an op and were read before it was known,
/// read again with its outputs resolved.
pub fn callers_resolved(library: &Library, callee: &str) -> Result<Vec<Function>> {
    let is_pending = |node: &Node| node.op == callee && node.attrs.contains(UNRESOLVED_NAMES);
    let callers = library.values().filter(|function| function.body.nodes().iter().any(is_pending));
    let again = |caller: &Arc<Function>| {
        let function = function_from_def(function_to_def(caller, library)?, library)?;
        Ok(Function { gradient: caller.gradient.clone(), ..function })
    };
    callers.map(again).collect()
}

fn read(mut def: FunctionDef, callee_output: CalleeOutput<'_>) -> Result<Function> {
    let signature = def.signature.take().filter(|signature| !signature.name.is_empty());
    let signature = signature.ok_or_else(|| err!("a function has no name"))?;
    let parameter =
        |arg: proto::ArgDef| Parameter { name: arg.name, dtype: DType::from_number(arg.r#type) };
    let mut function = Function {
        name: signature.name,
        inputs: signature.input_arg.into_iter().map(parameter).collect(),
        outputs: signature.output_arg.into_iter().map(parameter).collect(),
        ..Function::default()
    };
    match read_body(&mut function, def, callee_output) {
        Ok(()) => Ok(function),
        Err(error) => Err(error.within(format_args!("function '{}'", function.name))),
    }
}

fn read_body(
    function: &mut Function,
    def: FunctionDef,
    callee_output: CalleeOutput<'_>,
) -> Result<()> {
    let mut reader = GraphReader::default();
    for (index, input) in function.inputs.iter().enumerate() {
        let mut attrs = attrs! { "index" => index };
        input.dtype.inspect(|&dtype| attrs.set("T", dtype));
        let (name, op) = (input.name.clone(), Function::ARGUMENT.into());
        reader.graph.add(Node { name, op, attrs, ..Node::default() })?;
    }
    def.node_def.into_iter().try_for_each(|node| reader.add(node))?;
    function.body = reader.graph;
    let body = &mut function.body;
    let resolve = |body: &mut Graph, name: &str, tensors: &mut Vec<Output>| {
        let (node, indices) = find_tensors(body, name, callee_output)?;
        tensors.extend(indices.map(|index| Output { node, index }));
        Some(())
    };
    for (id, inputs) in reader.inputs {
        connect(body, id, &inputs, resolve)?;
    }
    for Parameter { name, .. } in &function.outputs {
        let found = def.ret.get(name).and_then(|ret| resolve(body, ret, &mut function.results));
        found.ok_or_else(|| err!("no tensor is given for output '{name}'"))?;
    }
    let effect = |name: &String| body.find(name).ok_or_else(|| err!("there is no node '{name}'"));
    function.effects = def.control_ret.values().map(effect).collect::<Result<_>>()?;
    if function.effects.is_empty() {
        function.effects = unread_stateful_nodes(body, &function.results);
    }
    function.attrs = attrs_from_proto(def.attr);
    Ok(())
}

/// Functions from before there were control outputs run all their stateful nodes.
fn unread_stateful_nodes(body: &Graph, results: &[Output]) -> Vec<NodeId> {
    let mut is_read = tenrec_graph::edit::read_nodes(body);
    results.iter().for_each(|result| is_read[result.node] = true);
    let is_effect = |&id: &NodeId| !is_read[id] && is_stateful(&body.nodes()[id]);
    (0..is_read.len()).filter(is_effect).collect()
}

fn is_stateful(node: &Node) -> bool {
    tenrec_ops::find(&node.op).is_some_and(|op| op.is_stateful)
}

/// Resolves `argument`, `node:output:index`, or `node:output` for all of a list.
fn find_tensors(
    body: &mut Graph,
    name: &str,
    callee_output: CalleeOutput<'_>,
) -> Option<(NodeId, Range<usize>)> {
    let Some((node, rest)) = name.split_once(':') else { return Some((body.find(name)?, 0..1)) };
    let id = body.find(node)?;
    let node = body.node_mut(id).ok()?;
    let single = |index: usize| Some((id, index..index.checked_add(1)?));
    if let Ok(index) = rest.parse() {
        return single(index);
    }
    let (output, index) = match rest.split_once(':') {
        Some((output, index)) => (output, Some(index.parse::<usize>().ok()?)),
        None => (rest, None),
    };
    if let Some(position) = callee_output(&node.op, output) {
        return single(position);
    }
    let mut spans = output_spans(node).into_iter();
    match (spans.find(|(name, _)| *name == output), index) {
        (Some((_, span)), Some(index)) => single(span.clone().nth(index)?),
        (Some((_, span)), None) if span.end != usize::MAX => Some((id, span)),
        _ => single(FIRST_UNRESOLVED + note_unresolved(node, rest)),
    }
}

/// The flat positions of a node's named outputs, as far as they are known. A list whose length is
/// left to the function's caller has no end, and nothing after it has a position.
fn output_spans(node: &Node) -> Vec<(&'static str, Range<usize>)> {
    let Some(op) = tenrec_ops::find(&node.op) else { return Vec::new() };
    let signature = op.signature();
    let length = |arg: &ArgDef| {
        let attr = match (arg.repeat, arg.dtype) {
            (Some(attr), _) | (None, ArgType::ListAttr(attr)) => attr,
            _ => return Some(1),
        };
        match node.attrs.get(attr).or(signature.attr(attr)?.default.as_ref())? {
            AttrValue::Int(length) => u16::try_from(*length).ok().map(usize::from),
            AttrValue::List(items) => Some(items.len()),
            _ => None,
        }
    };
    let mut next = Some(0);
    let span = |arg: &ArgDef| {
        let start = next?;
        next = length(arg).map(|length| start + length);
        Some((arg.name, start..next.unwrap_or(usize::MAX)))
    };
    signature.outputs.iter().map_while(span).collect()
}

fn note_unresolved(node: &mut Node, name: &str) -> usize {
    let mut names = node.attrs.strs(UNRESOLVED_NAMES).unwrap_or_default();
    let position = names.iter().position(|known| *known == name).unwrap_or_else(|| {
        names.push(name);
        names.len() - 1
    });
    let names = AttrValue::from(names);
    node.attrs.set(UNRESOLVED_NAMES, names);
    position
}

/// The functions in the order of their names.
pub fn library_to_def(library: &Library) -> Result<FunctionDefLibrary> {
    let mut functions: Vec<_> = library.values().collect();
    functions.sort_by_key(|function| &function.name);
    let function = functions.iter().map(|f| function_to_def(f, library)).collect::<Result<_>>()?;
    let entry = |f: &Arc<Function>| {
        Some(proto::GradientDef {
            function_name: f.name.clone(),
            gradient_func: f.gradient.clone()?,
        })
    };
    Ok(FunctionDefLibrary { function, gradient: functions.into_iter().filter_map(entry).collect() })
}

/// `library` has the functions that the body calls as if they were ops.
pub fn function_to_def(function: &Function, library: &Library) -> Result<FunctionDef> {
    let body = &function.body;
    let name_of = |tensor: Output| match function.inputs.get(tensor.node) {
        Some(input) => Ok(input.name.clone()),
        None => tensor_name(body, tensor, library),
    };
    let node_def = |node| {
        let mut def = node_with_names(body, node, name_of)?;
        def.attr.remove(UNRESOLVED_NAMES);
        Ok(def)
    };
    let ret = |(output, &tensor): (&Parameter, _)| Ok((output.name.clone(), name_of(tensor)?));
    let effects = function.effects.iter().map(|&id| Ok(body.node(id)?.name.clone()));
    let effects: Vec<String> = effects.collect::<Result<_>>()?;
    let arg = |parameter: &Parameter| proto::ArgDef {
        name: parameter.name.clone(),
        r#type: parameter.dtype.map_or(0, |dtype| dtype as i32),
        ..proto::ArgDef::default()
    };
    Ok(FunctionDef {
        node_def: body
            .nodes()
            .iter()
            .skip(function.inputs.len())
            .map(node_def)
            .collect::<Result<_>>()?,
        ret: function.outputs.iter().zip(&function.results).map(ret).collect::<Result<_>>()?,
        attr: attrs_to_proto(&function.attrs)?,
        control_ret: effects.iter().map(|name| (name.clone(), name.clone())).collect(),
        signature: Some(OpDef {
            name: function.name.clone(),
            input_arg: function.inputs.iter().map(arg).collect(),
            output_arg: function.outputs.iter().map(arg).collect(),
            is_stateful: body.nodes().iter().any(is_stateful),
            control_output: effects,
            ..OpDef::default()
        }),
    })
}

fn tensor_name(body: &Graph, Output { node, index }: Output, library: &Library) -> Result<String> {
    let node = body.node(node)?;
    let name = &node.name;
    let unresolved = || {
        let position = index.checked_sub(FIRST_UNRESOLVED)?;
        Some(format!("{name}:{}", node.attrs.strs(UNRESOLVED_NAMES).ok()?.get(position)?))
    };
    let of_function =
        || Some(format!("{name}:{}:0", library.get(&node.op)?.outputs.get(index)?.name));
    let of_op = || {
        let (output, span) = output_spans(node).into_iter().find(|(_, at)| at.contains(&index))?;
        Some(format!("{name}:{output}:{}", index - span.start))
    };
    let found = unresolved().or_else(of_function).or_else(of_op);
    found.ok_or_else(|| err!("node '{name}' ({}) has no output {index}", node.op))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::node;

    fn function(name: &str, node_def: Vec<proto::NodeDef>, rets: &[(&str, &str)]) -> FunctionDef {
        let arg = |name: &str| proto::ArgDef { name: name.into(), r#type: 1, ..Default::default() };
        let signature = OpDef {
            name: name.into(),
            input_arg: vec![arg("x")],
            output_arg: rets.iter().map(|(name, _)| arg(name)).collect(),
            ..OpDef::default()
        };
        let ret = rets.iter().map(|&(name, tensor)| (name.into(), tensor.into())).collect();
        FunctionDef { signature: Some(signature), node_def, ret, ..FunctionDef::default() }
    }

    #[test]
    fn names_resolve_through_ops_and_functions_and_are_written_back() {
        let nodes = vec![
            node("both", "IdentityN", &["x", "x"], attrs! { "T" => [DType::F32; 2] }),
            node("merge", "Merge", &["both:output:1", "^both"], attrs! { "N" => 1 }),
            node("call", "second", &["merge:value_index:0"], attrs! {}),
            node("odd", "Exotic", &["call:b:0"], attrs! {}),
        ];
        let function = vec![
            function("first", nodes, &[("y", "odd:out:3"), ("z", "odd:other:0")]),
            function("second", Vec::new(), &[("a", "x"), ("b", "x")]),
        ];
        let def = FunctionDefLibrary { function, gradient: Vec::new() };
        let library = library_from_def(def.clone()).unwrap();
        let inputs: Vec<_> =
            library["first"].body.nodes()[2..].iter().map(|n| n.inputs[0]).collect();
        assert_eq!(inputs, [1, 2, 3].map(|node| Output { node, index: 1 }));
        assert_eq!(library_to_def(&library).unwrap(), def);
    }

    #[test]
    fn a_callee_may_arrive_after_its_caller() {
        let caller =
            function("caller", vec![node("call", "f", &["x"], attrs! {})], &[("y", "call:b:0")]);
        let mut library = Library::default();
        for def in [caller, function("f", Vec::new(), &[("a", "x"), ("b", "x")])] {
            let function = function_from_def(def, &library).unwrap();
            library.insert(function.name.clone(), Arc::new(function));
        }
        assert_eq!(
            callers_resolved(&library, "f").unwrap()[0].results,
            [Output { node: 1, index: 1 }]
        );
    }

    #[test]
    fn a_misspelt_output_is_none_of_a_long_list() {
        let unpack = node("rows", "Unpack", &["x"], attrs! { "num" => 5000 });
        let def = function("f", vec![unpack], &[("y", "rows:output:7"), ("z", "rows:outptu:7")]);
        let results = function_from_def(def, &Library::default()).unwrap().results;
        assert_eq!(results[0].index, 7);
        assert!(results[1].index >= 5000);
    }

    #[test]
    fn a_missing_result_names_the_function() {
        let error =
            function_from_def(function("f", vec![], &[("y", "z:z:0")]), &Library::default());
        assert_eq!(error.unwrap_err().message(), "function 'f': no tensor is given for output 'y'");
    }
}
