//! Runs a primitive on a narrow type by casting to a wide one and back, so that arithmetic kernels
//! are compiled for five types only.
//!
//! Large operands are cast a tile at a time: some [slices] that do not depend on each other, or a
//! part of a long [axis].

mod axis;
mod slices;

use smallvec::SmallVec;
use tenrec_core::prim::{BinaryOp, Expr, Map, PoolKind, Prim, ReduceOp, Term, View};
use tenrec_core::{DType, Kernel, KernelSpec, Operand, Region, Result, Scalar, bf16, f16};

use super::launch::kernel;
use super::map;
use crate::Cpu;
use crate::io::Scratch;

/// The elements of a tile: enough for several threads, and few enough for their caches.
const TILE: usize = if cfg!(test) { 1 << 9 } else { 1 << 17 };

pub(super) fn computed_as(prim: &Prim, dtype: DType) -> DType {
    let compares = matches!(prim, Prim::Reduce(ReduceOp::Max | ReduceOp::Min, _));
    match dtype {
        DType::F16 | DType::BF16 | DType::F32 => DType::F32,
        // float32 holds these exactly, and has vectors.
        _ if compares && dtype.size() <= 2 => DType::F32,
        DType::C64 | DType::C128 => DType::C128,
        DType::F64 | DType::U64 => dtype,
        _ => DType::I64,
    }
}

pub(super) fn prepare(cpu: &Cpu, spec: &KernelSpec<'_>) -> Result<Box<dyn Kernel>> {
    if spec.inputs[0].count.max(spec.outputs[0].count) <= TILE {
        return at_once(cpu, spec);
    }
    Ok(axis::prepare(cpu, spec).unwrap_or_else(|| slices::prepare(cpu, spec)))
}

/// A kernel that casts `count` elements, after it has combined each with a constant, if any.
fn cast(
    cpu: &Cpu,
    count: usize,
    [from, to]: [DType; 2],
    first: Option<(BinaryOp, Scalar)>,
) -> Result<Box<dyn Kernel>> {
    let mut terms = vec![Term::Input(0)];
    terms.extend(first.into_iter().flat_map(|(op, x)| [Term::Constant(x), Term::Binary(op, 0, 1)]));
    terms.push(Term::Cast(to, terms.len() - 1));
    let map =
        Map { shape: [count].into(), views: vec![View::dense(&[count])], expr: Expr { terms } };
    map::prepare(cpu.clone(), &map, &|_| from, to)
}

/// An operand's cast, and the size of its wide form.
struct Conversion {
    operand: usize,
    bytes: usize,
    cast: Box<dyn Kernel>,
}

/// Casts the operands whole.
fn at_once(cpu: &Cpu, spec: &KernelSpec<'_>) -> Result<Box<dyn Kernel>> {
    let narrow = spec.inputs[0].dtype;
    let wide = computed_as(spec.prim, narrow);
    let first_output = spec.inputs.len();
    // The lowest float32 would round to an infinity.
    let lowest = match (spec.prim, narrow) {
        (Prim::Pool(PoolKind::Max, _), DType::F16) => Some(f16::MIN.to_f32()),
        (Prim::Pool(PoolKind::Max, _), DType::BF16) => Some(bf16::MIN.to_f32()),
        _ => None,
    };
    let mut operands = [spec.inputs, spec.outputs].concat();
    let (mut before, mut after) = (vec![], None);
    // Only the first output can hold data. Positions are never of a narrow type.
    for (index, operand) in operands.iter_mut().enumerate().take(first_output + 1) {
        let Operand { count, dtype, .. } = *operand;
        if dtype != narrow {
            continue;
        }
        *operand = Operand { dtype: wide, count, constant: None };
        let bytes = count.saturating_mul(wide.size());
        let conversion = |cast| Conversion { operand: index, bytes, cast };
        if index == first_output {
            let clamp = lowest.map(|lowest| (BinaryOp::Max, Scalar::new(lowest)));
            after = Some(conversion(cast(cpu, count, [wide, narrow], clamp)?));
        } else if count > 0 {
            before.push(conversion(cast(cpu, count, [narrow, wide], None)?));
        }
    }
    let (inputs, outputs) = operands.split_at(first_output);
    let inner = super::prepare(cpu, &KernelSpec::new(spec.prim, inputs, outputs))?;

    Ok(kernel(move |given| {
        let conversions = || before.iter().chain(&after);
        let room = |conversion: &Conversion| conversion.bytes.div_ceil(64);
        let lines = conversions().map(room).fold(0, usize::saturating_add);
        let mut scratch = Scratch::<[u8; 64]>::new(lines)?;
        let mut regions: SmallVec<[Region<'_>; 4]> = given.inputs.into();
        regions.extend_from_slice(given.outputs);
        let mut next = scratch.as_mut_ptr();
        for conversion in conversions() {
            regions[conversion.operand] = Region::Host { data: next.cast(), len: conversion.bytes };
            next = next.wrapping_add(room(conversion));
        }
        let (inputs, outputs) = regions.split_at(first_output);
        // SAFETY: each kernel gets the operands that it was prepared for, in separate memory.
        unsafe {
            for Conversion { operand, cast, .. } in &before {
                cast.launch(&[given.inputs[*operand]], &[inputs[*operand]])?;
            }
            inner.launch(inputs, outputs)?;
            after.iter().try_for_each(|last| last.cast.launch(&outputs[..1], &given.outputs[..1]))
        }
    }))
}
