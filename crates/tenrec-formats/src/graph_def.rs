//! Graphs to and from `GraphDef`.

use tenrec_core::{PartialShape, Result, err};
use tenrec_graph::{Graph, Library, Node, NodeId, Output};
use tenrec_proto::{GraphDef, NodeDef, VersionDef};

use crate::function_def::library_from_def;
use crate::{attrs_from_proto, attrs_to_proto, library_to_def, limits};

/// The version of the graphs that Tenrec writes. Any TensorFlow reads them.
pub const VERSIONS: VersionDef = VersionDef { producer: 2129, min_consumer: 0 };

/// Before this version, a placeholder's shape `[]` meant that the shape is unknown.
const SCALAR_PLACEHOLDERS_SINCE: i32 = 22;

/// Checks only that names are unique and that inputs exist. The rest is checked when a node runs.
pub fn graph_from_def(def: GraphDef) -> Result<(Graph, Library)> {
    GraphReader::default().finish(def)
}

/// A graph whose nodes have no edges yet.
#[derive(Default)]
pub(crate) struct GraphReader {
    pub graph: Graph,
    /// The input names of the nodes that came from a `NodeDef`.
    pub inputs: Vec<(NodeId, Vec<String>)>,
}

impl GraphReader {
    pub fn add(&mut self, NodeDef { name, op, input, device, attr }: NodeDef) -> Result<()> {
        let node = Node { name, op, device, attrs: attrs_from_proto(attr), ..Node::default() };
        self.inputs.push((self.graph.add(node)?, input));
        Ok(())
    }

    /// Takes whatever of the `GraphDef` was not added node by node.
    pub fn finish(mut self, rest: GraphDef) -> Result<(Graph, Library)> {
        let library = library_from_def(rest.library.unwrap_or_default())?;
        rest.node.into_iter().try_for_each(|node| self.add(node))?;
        let mut graph = self.graph;
        limits::check_graph(&graph, &library)?;
        for (id, inputs) in self.inputs {
            connect(&mut graph, id, &inputs, |graph, name, outputs| {
                graph.find_output(name).map(|output| outputs.push(output))
            })?;
        }
        if rest.versions.unwrap_or_default().producer < SCALAR_PLACEHOLDERS_SINCE {
            forget_scalar_placeholders(&mut graph)?;
        }
        Ok((graph, library))
    }
}

/// Gives a node its edges. `resolve` appends the tensors that the name of a data input stands for.
pub(crate) fn connect(
    graph: &mut Graph,
    id: NodeId,
    names: &[String],
    mut resolve: impl FnMut(&mut Graph, &str, &mut Vec<Output>) -> Option<()>,
) -> Result<()> {
    let (mut inputs, mut control) = (Vec::with_capacity(names.len()), Vec::new());
    for name in names {
        let found = match name.strip_prefix('^') {
            Some(node) => graph.find(node).map(|node| control.push(node)),
            None => resolve(graph, name, &mut inputs),
        };
        found.ok_or_else(|| {
            err!("node '{}' has an unknown input, '{name}'", graph.nodes()[id].name)
        })?;
    }
    let node = graph.node_mut(id)?;
    (node.inputs, node.control) = (inputs, control);
    Ok(())
}

fn forget_scalar_placeholders(graph: &mut Graph) -> Result<()> {
    for id in 0..graph.nodes().len() {
        let node = graph.node_mut(id)?;
        if node.op == "Placeholder" && node.attrs.shape("shape").is_ok_and(|s| s.rank() == Some(0))
        {
            node.attrs.set("shape", PartialShape::unknown());
        }
    }
    Ok(())
}

pub fn graph_to_def(graph: &Graph, library: &Library) -> Result<GraphDef> {
    let node = graph.nodes().iter().map(|node| node_to_def(graph, node)).collect::<Result<_>>()?;
    Ok(GraphDef { node, library: Some(library_to_def(library)?), versions: Some(VERSIONS) })
}

/// One node of `graph`, with its inputs named as in a `GraphDef`.
pub fn node_to_def(graph: &Graph, node: &Node) -> Result<NodeDef> {
    node_with_names(graph, node, |input| {
        let name = &graph.node(input.node)?.name;
        Ok(if input.index == 0 { name.clone() } else { format!("{name}:{}", input.index) })
    })
}

pub(crate) fn node_with_names(
    graph: &Graph,
    node: &Node,
    name_of: impl Fn(Output) -> Result<String>,
) -> Result<NodeDef> {
    let control = node.control.iter().map(|&id| Ok(format!("^{}", graph.node(id)?.name)));
    let place = format_args!("node '{}'", node.name);
    Ok(NodeDef {
        name: node.name.clone(),
        op: node.op.clone(),
        input: node.inputs.iter().copied().map(name_of).chain(control).collect::<Result<_>>()?,
        device: node.device.clone(),
        attr: attrs_to_proto(&node.attrs).map_err(|error| error.within(place))?,
    })
}

#[cfg(test)]
mod tests {
    use tenrec_core::DType;
    use tenrec_ops::attrs;

    use super::*;
    use crate::testing::{graph_def, node};

    #[test]
    fn edges_may_point_forwards_and_unknown_ops_are_kept() {
        let def = graph_def([
            node("b", "Exotic", &["a:1", "a", "^a"], attrs! { "N" => 2 }),
            node("a", "Source", &[], attrs! {}),
        ]);
        let (graph, library) = graph_from_def(def.clone()).unwrap();
        let b = &graph.nodes()[0];
        assert_eq!(b.inputs, [Output { node: 1, index: 1 }, Output { node: 1, index: 0 }]);
        assert_eq!(b.control, [1]);
        assert_eq!(graph_to_def(&graph, &library).unwrap().node, def.node);
    }

    #[test]
    fn a_dangling_input_is_named() {
        let error = graph_from_def(graph_def([node("b", "Neg", &["a"], attrs! {})])).unwrap_err();
        assert_eq!(error.message(), "node 'b' has an unknown input, 'a'");
    }

    #[test]
    fn old_placeholders_have_no_scalar_shape() {
        let attrs = attrs! { "dtype" => DType::F32, "shape" => PartialShape::scalar() };
        let mut def = graph_def([node("x", "Placeholder", &[], attrs)]);
        for (producer, rank) in [(21, None), (22, Some(0))] {
            def.versions = Some(VersionDef { producer, min_consumer: 0 });
            let (graph, _) = graph_from_def(def.clone()).unwrap();
            assert_eq!(graph.nodes()[0].attrs.shape("shape").unwrap().rank(), rank);
        }
    }
}
