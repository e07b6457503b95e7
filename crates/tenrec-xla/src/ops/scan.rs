//! The loop of a `lax.scan` over matrices, in the form of a recurrent layer of TensorFlow's.
//!
//! JAX slices each step's matrix out of one array. Here it is an item of a list, and so is the
//! step's [result](super::stacks), which lets the runtime compute many steps at once.

use tenrec_graph::NodeId;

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
    pub(super) start: NodeId,
    pub(super) counter: Wire<'a>,
    pub(super) steps: Wire<'a>,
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
    pub(super) fn in_all_steps(
        self,
        index: Wire<'a>,
        dependence: &mut Dependence,
    ) -> Option<Wire<'a>> {
        let builder = index.builder;
        let all = builder.int(0).op("Range", &[self.steps, builder.int(1)], attrs! {});
        (!dependence.is_invariant(index, self.start)).then(|| self.at(index, all, dependence, 0))?
    }

    /// Its last value, if that is known now.
    pub(super) fn in_last_step(self, index: Wire<'a>, dependence: &mut Dependence) -> Option<i64> {
        let last = sizes::constant(self.steps).filter(|&steps| steps > 0)? - 1;
        sizes::constant(self.at(index, index.builder.int(last as i32), dependence, 0)?)
    }

    /// `x`, with `count` in the place of the counter.
    fn at(
        self,
        x: Wire<'a>,
        count: Wire<'a>,
        dependence: &mut Dependence,
        depth: usize,
    ) -> Option<Wire<'a>> {
        if x == self.counter {
            return Some(count);
        }
        if dependence.is_invariant(x, self.start) {
            return Some(x);
        }
        (depth < MAX_INDEX_DEPTH).then_some(())?;
        let (op, inputs) = INDEX_OPS.iter().find_map(|op| Some((op, x.made_by(op)?)))?;
        let inputs = inputs.into_iter().map(|input| self.at(input, count, dependence, depth + 1));
        Some(match inputs.collect::<Option<Vec<_>>>()?[..] {
            [a, b] if sizes::constant(count).is_some() => sizes::binary(op, a, b),
            ref inputs => x.builder.op(op, inputs, attrs! {}),
        })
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
}
