//! Calls, branches and loops.

use std::mem::{replace, take};

use tenrec_graph::NodeId;
use tenrec_ops::{AttrValue, Attrs};

use super::custom;
use super::prelude::*;
use super::scan::Scan;
use crate::outline::Outline;
use crate::translator::Translator;

/// These do to arrays what they do to scalars, if the ops in them do.
pub(super) const TRANSPARENT: &[Entry] = &[
    ("call_v1", "callee", |cx| call(cx, "callee")),
    ("composite_v1 composite_v2", "composite_attributes decomposition name", |cx| {
        custom::composite(cx).unwrap_or_else(|| call(cx, "decomposition"))
    }),
    // The last three are of the dialects `sdy` and `builtin`. One device has nothing to shard.
    ("optimization_barrier_v1 sharding_constraint reshard unrealized_conversion_cast", "", pass_on),
];

pub(super) const OPS: &[Entry] = &[
    ("after_all_v1 create_token_v1", "", |cx| {
        cx.give([sizes::scalar(cx.builder(), DType::Bool, 0)])
    }),
    ("case_v1", "", |cx| branch(cx, cx.input(0)?.whole())),
    ("if_v1", "", |cx| {
        let (one, holds) = (cx.builder().int(1), sizes::cast(cx.input(0)?.whole(), DType::I32));
        branch(cx, sizes::binary("Sub", one, holds))
    }),
    ("partition_id_v1 replica_id_v1", "", |cx| cx.give([cx.builder().int(0)])),
    ("while_v1", "", repeat),
];

pub(super) fn pass_on<'a>(cx: &mut Operation<'_, 'a>) -> Results<'a> {
    Ok(take(&mut cx.inputs))
}

fn call<'a>(cx: &mut Operation<'_, 'a>, callee: &str) -> Results<'a> {
    let function = cx.translator.module.function(cx.attribute(callee)?.str()?)?;
    cx.translator.run(function, take(&mut cx.inputs))
}

impl<'a> Translator<'a> {
    /// Translates a region that is to be a function, whose nodes begin at `start`.
    fn outline(
        &mut self,
        region: &'a Region<'a>,
        arguments: Vec<Tensor<'a>>,
        start: NodeId,
        scan: Option<Scan<'a>>,
    ) -> Result<Outline<'a>> {
        let outer =
            (take(&mut self.effects), take(&mut self.hoisted), replace(&mut self.scan, scan));
        let results = self.run(region, arguments);
        let (effects, hoisted) = (take(&mut self.effects), take(&mut self.hoisted));
        (self.effects, self.hoisted, self.scan) = outer;
        let results = results?.iter().map(Tensor::whole).collect();
        Ok(Outline { start, hoisted, arguments: Vec::new(), results, effects })
    }

    /// Adds the op `name`, or its stateless form if no region has an effect.
    fn control(
        &mut self,
        name: &str,
        inputs: &[Wire<'a>],
        attrs: Attrs,
        regions: &[Outline<'a>],
    ) -> Vec<Wire<'a>> {
        if regions.iter().all(|region| region.effects.is_empty()) {
            return self.builder.node(&format!("Stateless{name}"), inputs, attrs).1;
        }
        self.effect(name, inputs, attrs)
    }

    /// Adds a stateful op, which runs after the effect before it.
    pub fn effect(&mut self, op: &str, inputs: &[Wire<'a>], attrs: Attrs) -> Vec<Wire<'a>> {
        let (node, outputs) = self.builder.node(op, inputs, attrs);
        self.builder.delay(node, self.effects.last().copied());
        self.effects.push(node);
        outputs
    }

    /// A loop of a condition and a body.
    pub fn repeat(
        &mut self,
        initial: &[Wire<'a>],
        mut regions: [Outline<'a>; 2],
    ) -> Result<Vec<Wire<'a>>> {
        let captures = self.captures(&regions);
        regions[1].results.extend(&captures);
        let [condition, body] =
            [self.define(&regions[0], &captures)?, self.define(&regions[1], &captures)?];
        let attrs = attrs! { "cond" => condition, "body" => body };
        let mut finals = self.control("While", &[initial, &captures].concat(), attrs, &regions);
        finals.truncate(initial.len());
        Ok(finals)
    }
}

/// An index that is out of range picks the last region.
fn branch<'a>(cx: &mut Operation<'_, 'a>, index: Wire<'a>) -> Results<'a> {
    let (regions, start) = (&cx.op.regions, cx.builder().next_id());
    if let Some(index) = sizes::constant(index) {
        let index = (index as u64).min(regions.len().saturating_sub(1) as u64);
        return cx.translator.run(cx.region(index as usize)?, Vec::new());
    }
    let dtypes = (0..cx.op.results.len()).map(|at| Ok(cx.result_type(at)?.dtype));
    let (dtypes, translator) = (dtypes.collect::<Result<Vec<_>>>()?, &mut *cx.translator);
    let outlines = regions.iter().map(|region| translator.outline(region, Vec::new(), start, None));
    let outlines = outlines.collect::<Result<Vec<_>>>()?;
    let captures = translator.captures(&outlines);
    let branches = outlines.iter().map(|outline| translator.define(outline, &captures));
    let attrs = attrs! { "branches" => branches.collect::<Result<AttrValue>>()?, "Tout" => dtypes };
    let results = translator.control("Case", &[&[index], &captures[..]].concat(), attrs, &outlines);
    cx.give(results)
}

/// A value that the body only hands on is not carried, so that it stays as well known as it is.
fn repeat<'a>(cx: &mut Operation<'_, 'a>) -> Results<'a> {
    let (condition, body, builder) = (cx.region(0)?, cx.region(1)?, cx.builder());
    if [body.arguments.len(), body.results.len()] != [cx.inputs.len(); 2] {
        return Err(damaged("a loop's body does not fit its values"));
    }
    let carried =
        Vec::from_iter((0..cx.inputs.len()).filter(|&at| body.results[at] != body.arguments[at]));
    let mut initial = Vec::from_iter(carried.iter().map(|&at| cx.inputs[at].whole()));
    let start = builder.next_id();
    let arguments = Vec::from_iter(initial.iter().map(|it| builder.argument(it.dtype)));
    let with = |inputs: &[Tensor<'a>], wires: &[Wire<'a>]| {
        let mut values = inputs.to_vec();
        carried
            .iter()
            .zip(wires)
            .for_each(|(&at, &wire)| values[at] = Tensor::new(wire, inputs[at].dims.clone()));
        values
    };
    let values = with(&cx.inputs, &arguments);
    let mut test = cx.translator.outline(condition, values.clone(), start, None)?;
    let scan = Scan::of(cx, &mut test, &values);
    let mut step = Outline { arguments, ..cx.translator.outline(body, values, start, scan)? };
    step.results = carried.iter().map(|&at| step.results[at]).collect();
    let Translator { dependence, stacks, .. } = &mut *cx.translator;
    let listed = scan.map(|scan| (scan, stacks.begin(scan, dependence, &mut initial, &mut step)));
    test.arguments = step.arguments.clone();
    let mut finals = cx.translator.repeat(&initial, [test, step])?;
    if let Some((scan, listed)) = listed {
        cx.translator.stacks.end(scan, listed, &mut finals);
    }
    Ok(with(&cx.inputs, &finals))
}
