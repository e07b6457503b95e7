//! The arrays that the steps of a [`Scan`] only write to.
//!
//! The loop fills a list instead, which is written to the array afterwards. A recurrent layer often
//! reads only the last step's block. That is taken from the list, and if the array then turns out to
//! be unused, a second translation keeps no other block.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;
use tenrec_graph::{NodeId, Output};

use super::prelude::*;
use super::scan::Scan;
use crate::dependence::Dependence;
use crate::outline::Outline;

#[derive(Default)]
pub struct Stacks<'a> {
    /// They are numbered as they are met, which is the same in each translation.
    count: usize,
    /// Those that an earlier translation found unused.
    short: BTreeSet<usize>,
    /// By the node that gives the array.
    made: BTreeMap<NodeId, Stack<'a>>,
}

pub(super) struct Stack<'a> {
    number: usize,
    /// Among the loop's values.
    position: usize,
    /// Until the loop ends, the array before it. Then the last step's block.
    value: Wire<'a>,
    indices: Wire<'a>,
    /// The index and the shape of the last step's block.
    last: Option<(i64, Wire<'a>)>,
    is_used: bool,
}

impl<'a> Stacks<'a> {
    pub fn new(unused: BTreeSet<usize>) -> Stacks<'a> {
        Stacks { short: unused, ..Stacks::default() }
    }

    /// Notes that a function has `node`.
    pub fn note_use(&mut self, node: NodeId) {
        self.made.entry(node).and_modify(|stack| stack.is_used = true);
    }

    pub fn unused(&self) -> BTreeSet<usize> {
        self.made.values().filter(|stack| !stack.is_used).map(|stack| stack.number).collect()
    }

    /// Makes a list of each value of the loop that only has blocks of three axes written to it.
    pub(super) fn begin(
        &mut self,
        scan: Scan<'a>,
        dependence: &mut Dependence,
        initial: &mut [Wire<'a>],
        step: &mut Outline<'a>,
    ) -> Vec<Stack<'a>> {
        let (builder, mut uses) = (scan.counter.builder, FxHashMap::<Output, usize>::default());
        let mut count = |&output: &Output| *uses.entry(output).or_default() += 1;
        builder.nodes()[scan.start..].iter().flat_map(|node| &node.inputs).for_each(&mut count);
        step.results.iter().for_each(|result| count(&result.output));
        let positions = 0..initial.len();
        let listed = |position: usize| {
            let result = step.results[position];
            let &[old, index, block] = &result.made_by("TenrecScatter")?[..] else { return None };
            let attrs = builder.nodes()[result.output.node].attrs.clone();
            let is_only_written = old == step.arguments[position]
                && uses[&old.output] + uses[&result.output] == 2
                && attrs.bool("clamps").ok()?
                && attrs.ints("index_map").ok()? == [0]
                && attrs.ints("window_dims").ok()?.len() == 3;
            let indices = is_only_written.then(|| scan.in_all_steps(index, dependence))??;
            let (number, attrs) = (self.count, attrs! { "element_dtype" => old.dtype });
            self.count += 1;
            let (at, len) = match self.short.contains(&number) {
                true => (builder.int(0), builder.int(1)),
                false => (scan.counter, scan.steps),
            };
            let list = builder.argument(DType::Variant);
            step.arguments[position] = list;
            step.results[position] = list.op("TensorListSetItem", &[at, block], attrs.clone());
            let empty = builder.int(-1).op("TensorListReserve", &[len], attrs);
            let value = std::mem::replace(&mut initial[position], empty);
            let shape = block.made_by("BroadcastTo").map(|inputs| inputs[1]);
            let last = scan.in_last_step(index, dependence).zip(shape);
            Some(Stack { number, position, value, indices, last, is_used: false })
        };
        positions.filter_map(listed).collect()
    }

    /// Puts the arrays in the places of their lists, among the loop's results.
    pub(super) fn end(&mut self, scan: Scan<'a>, stacks: Vec<Stack<'a>>, finals: &mut [Wire<'a>]) {
        let builder = scan.counter.builder;
        // Without any step, nothing else tells the shape of a block.
        let has_steps = sizes::binary("Minimum", scan.steps, builder.int(1));
        let shape = sizes::vector(builder, &[sizes::binary("Sub", builder.int(0), has_steps); 3]);
        let numbers = attrs! { "window_dims" => [1, 2, 3], "index_vector_dim" => 1 };
        let numbers = numbers.with("index_map", [0]).with("clamps", true);
        for stack in stacks {
            let Some(&list) = finals.get(stack.position) else { continue };
            let attrs = attrs! { "element_dtype" => stack.value.dtype };
            let inputs = [stack.indices, list.op("TensorListStack", &[shape], attrs)];
            let array = stack.value.op("TenrecScatter", &inputs, numbers.clone());
            finals[stack.position] = array;
            let at = if self.short.contains(&stack.number) { builder.int(1) } else { scan.steps };
            let inputs = [sizes::binary("Sub", at, builder.int(1)), builder.int(-1)];
            let value =
                list.op("TensorListGetItem", &inputs, attrs! { "element_dtype" => array.dtype });
            self.made.insert(array.output.node, Stack { value, ..stack });
        }
    }

    /// The block of `x` with this corner and shape, if it is what a last step wrote.
    pub(super) fn last_block(
        &self,
        x: &Tensor<'a>,
        starts: &[Wire<'a>],
        shape: Wire<'a>,
    ) -> Option<Wire<'a>> {
        let (&[row, top, left], &[Some(len), ..]) = (starts, &x.dims[..]) else { return None };
        let (mut array, mut row, end) = (x.whole(), sizes::constant(row)?, len as i64 - 1);
        if let Some(inputs) = array.made_by("ReverseV2")
            && inputs[1] == sizes::list(shape.builder, [0])
        {
            (array, row) = (inputs[0], end - row);
        }
        let stack = self.made.get(&array.output.node)?;
        let is_inside =
            (0..=end).contains(&row) && [top, left].map(sizes::constant) == [Some(0); 2];
        let is_one_row = sizes::constant(sizes::item(shape, 0)) == Some(1);
        (is_inside && is_one_row && stack.last == Some((row, shape))).then_some(stack.value)
    }
}
