//! A model of just the nodes that differ, with the inputs that they had in the reference run.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use prost::Message;
use tenrec_core::{PartialShape, Result, Value, err};
use tenrec_formats::{graph_to_def, write_npy};
use tenrec_fs::StagedFile;
use tenrec_graph::{Graph, Library, Node, Output};
use tenrec_ops::attrs;

use super::Comparison;
use super::recording::Recording;
use crate::watch::tensor_name;

pub struct Reproducer {
    /// A frozen graph.
    pub model: PathBuf,
    /// The names and files of its placeholders. Weights are saved too, but are constants in it,
    /// since kernels treat those differently.
    pub feeds: Vec<(String, PathBuf)>,
}

/// An output of the execution at a position.
type Source = (usize, usize);

impl Comparison {
    /// Writes all the files or none.
    pub fn save_reproducer(&self, folder: &Path) -> Result<Reproducer> {
        let none = || err!(FailedPrecondition, "no single node is at fault");
        let difference = self.difference.as_ref().ok_or_else(none)?;
        let (last, recording) = (difference.position.ok_or_else(none)?, &*self.reference);
        let fused = difference.fused.iter().filter_map(|node| recording.latest(&node.name, last));
        let mut draft =
            Draft { recording, graph: Graph::default(), made: BTreeMap::new(), inputs: vec![] };
        for position in between(recording, fused.chain([last]).collect()) {
            draft.add_node(position)?;
        }

        let (model, def) =
            (folder.join("graph.pb"), graph_to_def(&draft.graph, &Library::default())?);
        let mut staged =
            vec![StagedFile::write(&model, |file| Ok(file.write_all(&def.encode_to_vec())?))?];
        let mut feeds = Vec::new();
        for (name, value, is_weight) in draft.inputs {
            let path = folder.join(format!("{name}.npy"));
            staged.push(StagedFile::write(&path, |file| write_npy(&value, file))?);
            feeds.extend((!is_weight).then_some((name, path)));
        }
        staged.into_iter().try_for_each(StagedFile::publish)?;
        Ok(Reproducer { model, feeds })
    }
}

fn sources(recording: &Recording, position: usize) -> impl Iterator<Item = Option<Source>> {
    recording.executions[position].0.inputs.iter().map(move |input| {
        let (name, slot) = input.as_ref()?;
        Some((recording.latest(name, position)?, *slot))
    })
}

/// `members`, and the executions on the way from one of them to another, such as a reshape.
fn between(recording: &Recording, members: BTreeSet<usize>) -> BTreeSet<usize> {
    let (Some(&first), Some(&last)) = (members.first(), members.last()) else { return members };
    let producers = |position| sources(recording, position).flatten().map(|source| source.0);
    let mut downstream = members.clone();
    for position in first..last {
        if producers(position).any(|producer| downstream.contains(&producer)) {
            downstream.insert(position);
        }
    }
    let mut needed = members;
    for &position in downstream.iter().rev() {
        if needed.contains(&position) {
            needed.extend(producers(position).filter(|producer| downstream.contains(producer)));
        }
    }
    needed
}

struct Draft<'a> {
    recording: &'a Recording,
    graph: Graph,
    made: BTreeMap<Source, Output>,
    /// Each with its name, and whether it is a weight.
    inputs: Vec<(String, Value, bool)>,
}

impl Draft<'_> {
    fn add_node(&mut self, position: usize) -> Result<()> {
        let node = &self.recording.executions[position].0;
        let unknown = || err!(FailedPrecondition, "an input of {} was not recorded", node.label);
        let inputs =
            sources(self.recording, position).map(|source| self.input(source.ok_or_else(unknown)?));
        let mut outputs = inputs.collect::<Result<Vec<_>>>()?;
        if let Some(attrs) = node.attrs.clone() {
            let (name, op) = (node.label.name.to_string(), node.label.op.into());
            let id =
                self.graph.add(Node { name, op, inputs: outputs, attrs, ..Node::default() })?;
            outputs = node.slots.iter().map(|&index| Output { node: id, index }).collect();
        }
        self.made.extend(node.slots.iter().map(|&slot| (position, slot)).zip(outputs));
        Ok(())
    }

    fn input(&mut self, source @ (position, slot): Source) -> Result<Output> {
        if let Some(&made) = self.made.get(&source) {
            return Ok(made);
        }
        let tap = self.recording.output(position, slot);
        let (tap, value) =
            tap.and_then(|tap| Some((tap, tap.tensor()?.clone()))).ok_or_else(|| {
                let name = tensor_name(&self.recording.executions[position].0.label.name, slot);
                err!(FailedPrecondition, "the input '{name}' is not a plain tensor")
            })?;
        let mut name = format!("input_{}", self.inputs.len());
        while self.recording.nth(&name, 0).is_some() {
            name.push('_');
        }
        let attrs = attrs! { "dtype" => value.dtype() };
        let (op, attrs) = match tap.is_weight {
            true => ("Const", attrs.with("value", value.clone())),
            false => ("Placeholder", attrs.with("shape", PartialShape::from(value.shape()))),
        };
        let node =
            self.graph.add(Node { name: name.clone(), op: op.into(), attrs, ..Node::default() })?;
        self.inputs.push((name, value, tap.is_weight));
        Ok(*self.made.entry(source).or_insert(Output { node, index: 0 }))
    }
}
