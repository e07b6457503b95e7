//! The loop of a `lax.scan` over matrices, in the form of a recurrent layer of TensorFlow's.
//!
//! JAX slices each step's matrix out of one array, and writes its result into another. Here both
//! are items of lists, which lets the runtime compute many steps at once.

use rustc_hash::FxHashMap;
use tenrec_graph::{NodeId, Output};

use super::attribute;
use super::prelude::*;
use crate::dependence::Dependence;
use crate::outline::Outline;
use crate::translator::Translator;

/// What JAX computes an index from a counter with, and how many of them may follow each other.
const INDEX_OPS: [&str; 6] = ["AddV2", "Sub", "Maximum", "Minimum", "Less", "SelectV2"];
const MAX_INDEX_DEPTH: usize = 6;

/// A loop whose counter goes from 0 up to a number of steps that a plan knows.
#[derive(Clone, Copy)]
pub struct Scan<'a> {
    /// Its first node.
    start: NodeId,
    counter: Wire<'a>,
    steps: Wire<'a>,
}

/// A value of the loop that has become the list of what the steps write into it.
pub(super) struct Written<'a> {
    position: usize,
    array: Wire<'a>,
    indices: Wire<'a>,
}

impl<'a> Scan<'a> {
    /// Matches `for (i = 0; i < steps; i = i + 1)`. `values` are what both regions get.
    pub(super) fn of(
        cx: &mut Operation<'_, 'a>,
        test: &mut Outline<'a>,
        values: &[Tensor<'a>],
    ) -> Option<Scan<'a>> {
        let &[counter, steps] = &test.results.first()?.made_by("Less")?[..] else { return None };
        let (at, body) =
            (values.iter().position(|value| value.core == counter)?, cx.region(1).ok()?);
        let ("add", &[old, increment]) = cx.speller(body).source(body.results[at])? else {
            return None;
        };
        let translator = &mut *cx.translator;
        let increment = match body.source(increment) {
            Some(op) => attribute(translator.module, op, "value").ok()?.ints().ok()?.pop(),
            None if body.arguments.contains(&increment) => None,
            None => sizes::constant(translator.value(increment).ok()?.core),
        };
        let counts = (old, increment) == (body.arguments[at], Some(1))
            && (counter.dtype, sizes::constant(cx.inputs[at].core)) == (DType::I32, Some(0))
            && translator.dependence.is_static(steps)
            && translator.dependence.is_invariant(steps, test.start);
        counts.then_some(())?;
        // The runtime knows the number of steps if the condition is given it.
        let steps = sizes::binary("Maximum", steps, counter.builder.int(0));
        test.hoisted.extend(sizes::constant(steps).is_none().then_some(steps));
        test.results[0] = counter.binary("Less", steps);
        Some(Scan { start: test.start, counter, steps })
    }

    /// The vector of the values that the scalar `index` takes, if it follows from the counter.
    fn in_all_steps(self, index: Wire<'a>, dependence: &mut Dependence) -> Option<Wire<'a>> {
        (!dependence.is_invariant(index, self.start))
            .then(|| self.vectorized(index, dependence, 0))?
    }

    fn vectorized(
        self,
        x: Wire<'a>,
        dependence: &mut Dependence,
        depth: usize,
    ) -> Option<Wire<'a>> {
        let builder = x.builder;
        if x == self.counter {
            return Some(builder.int(0).op("Range", &[self.steps, builder.int(1)], attrs! {}));
        }
        if dependence.is_invariant(x, self.start) {
            return Some(x);
        }
        (depth < MAX_INDEX_DEPTH).then_some(())?;
        let (op, inputs) = INDEX_OPS.iter().find_map(|op| Some((op, x.made_by(op)?)))?;
        let inputs = inputs.into_iter().map(|input| self.vectorized(input, dependence, depth + 1));
        Some(builder.op(op, &inputs.collect::<Option<Vec<_>>>()?, attrs! {}))
    }

    /// The matrix that each step takes from `x`, if this block is one.
    pub(super) fn read(
        self,
        translator: &mut Translator<'a>,
        x: Wire<'a>,
        starts: &[Wire<'a>],
        sizes: &[Wire<'a>],
    ) -> Option<Wire<'a>> {
        let (&[index, top, left], &[count, rows, columns]) = (starts, sizes) else { return None };
        let (builder, dependence) = (x.builder, &mut translator.dependence);
        let is_matrix = [count, top, left].map(sizes::constant) == [1, 0, 0].map(Some)
            && [x, rows, columns].iter().all(|&it| dependence.is_invariant(it, self.start));
        let indices = is_matrix.then(|| self.in_all_steps(index, dependence))??;
        let numbers = attrs! {
            "window_dims" => [1, 2], "collapsed_dims" => [0], "index_vector_dim" => 1, "index_map" => [0],
        };
        let all = x.op("TenrecGather", &[indices, sizes::vector(builder, sizes)], numbers);
        let list = all.binary("TensorListFromTensor", builder.int(-1));
        let attrs = attrs! { "element_dtype" => x.dtype };
        let matrix = list.op("TensorListGetItem", &[self.counter, builder.int(-1)], attrs);
        translator.hoisted.push(list);
        translator.shapes.insert(matrix.output, sizes::vector(builder, &[rows, columns]));
        Some(matrix)
    }

    /// Makes a list of each value that the steps only write a block of three axes to.
    pub(super) fn list_writes(
        self,
        dependence: &mut Dependence,
        initial: &mut [Wire<'a>],
        step: &mut Outline<'a>,
    ) -> Vec<Written<'a>> {
        let (builder, mut uses) = (self.counter.builder, FxHashMap::<Output, usize>::default());
        let mut count = |&output: &Output| *uses.entry(output).or_default() += 1;
        builder.nodes()[self.start..].iter().flat_map(|node| &node.inputs).for_each(&mut count);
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
            let indices = is_only_written.then(|| self.in_all_steps(index, dependence))??;
            let (list, attrs) =
                (builder.argument(DType::Variant), attrs! { "element_dtype" => old.dtype });
            step.arguments[position] = list;
            step.results[position] =
                list.op("TensorListSetItem", &[self.counter, block], attrs.clone());
            let empty = builder.int(-1).op("TensorListReserve", &[self.steps], attrs);
            Some(Written {
                position,
                array: std::mem::replace(&mut initial[position], empty),
                indices,
            })
        };
        positions.filter_map(listed).collect()
    }

    /// Does those writes, after the loop.
    pub(super) fn write(self, written: Vec<Written<'a>>, finals: &mut [Wire<'a>]) {
        let builder = self.counter.builder;
        for Written { position, array, indices } in written {
            let Some(list) = finals.get_mut(position) else { continue };
            // Without any step, nothing else tells the shape of a block.
            let size = sizes::binary(
                "Sub",
                builder.int(0),
                sizes::binary("Minimum", self.steps, builder.int(1)),
            );
            let (shape, attrs) =
                (sizes::vector(builder, &[size; 3]), attrs! { "element_dtype" => array.dtype });
            let numbers = attrs! {
                "window_dims" => [1, 2, 3], "index_vector_dim" => 1, "index_map" => [0], "clamps" => true,
            };
            *list = array.op(
                "TenrecScatter",
                &[indices, list.op("TensorListStack", &[shape], attrs)],
                numbers,
            );
        }
    }
}
