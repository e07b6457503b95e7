//! Passes over a [`Program`] of primitives, for one set of shapes.
//!
//! They see arithmetic and not op names, so a batch norm or a GELU is found however it was spelled.
//! A pass rewrites the last step of what it recognises and leaves the others to die.

mod activation;
mod arena;
mod attention;
mod bands;
mod concatenation;
mod dataflow;
mod dilation;
mod elementary;
mod epilogue;
mod fold;
mod forks;
mod fuse;
mod halves;
mod idioms;
mod layer_norm;
mod leaky;
mod producers;
mod quantized;
mod ramps;
mod slicing;
mod stages;
mod views;
mod widen;

pub use arena::{Arena, lay_out};
pub use bands::{Band, Banded};
use dataflow::{Dataflow, remove_dead_steps};
pub use fold::{FoldCache, Folder};
pub use forks::{Fork, forks};
pub use stages::{Sliced, Stage, recurrent_slices, stages};
use tenrec_core::prim::Prim;
use tenrec_core::{Program, Result, SlotId, Step};
pub use widen::widen_halves;

/// Whether the device has a kernel for a step that no op lowers to: attention, or a product with
/// narrow operands.
pub type Supports<'a> = &'a dyn Fn(&Program, &Step) -> bool;

type Pass = fn(&mut Program, &Dataflow) -> Result<()>;

/// Makes `program` cheaper without changing what it writes to `results`, beyond rounding. Without
/// `supports`, it makes no such step. Only the CPU has narrow operands, and overwrites inputs.
pub fn optimize(
    program: &mut Program,
    results: &[SlotId],
    folder: &mut Folder<'_>,
    supports: Option<Supports<'_>>,
    is_cpu: bool,
) -> Result<()> {
    let flow = |program: &mut Program| {
        remove_dead_steps(program, results);
        Dataflow::of(program, results)
    };
    let run = |program: &mut Program, pass: Pass| {
        let flow = flow(program);
        if program.steps.len() > 1 { pass(program, &flow) } else { Ok(()) }
    };
    // To stay small, the browser's module does without some passes.
    let is_native = !cfg!(target_family = "wasm");
    let (natively, narrow) = (supports.filter(|_| is_native), supports.filter(|_| is_cpu));
    let first = flow(program);
    let integer_weights = narrow.map(|_| quantized::weights(program, &first)).unwrap_or_default();
    folder.fold_constants(program, &first, &integer_weights)?;
    elementary::inline_scalars(program);
    // The passes that match one operation per step come before `fuse_maps`.
    let passes: [Pass; _] = [
        idioms::skip_identities,
        ramps::broadcast,
        dilation::recognise,
        views::look_through_copies,
        views::absorb_padding,
        idioms::recognise,
        activation::recognise,
        layer_norm::recognise,
    ];
    passes.into_iter().try_for_each(|pass| run(program, pass))?;
    let has_softmax = program.steps.iter().any(|step| matches!(step.prim, Prim::Softmax { .. }));
    if let Some(supports) = natively.filter(|_| has_softmax) {
        let before = flow(program);
        attention::recognise(program, &before, supports);
    }
    run(program, epilogue::absorb)?;
    if let Some(supports) = supports.filter(|_| !integer_weights.is_empty()) {
        let before = flow(program);
        quantized::keep_in_bytes(program, &before, folder, supports)?;
        let after = flow(program);
        folder.fold_constants(program, &after, &Default::default())?;
        run(program, views::look_through_copies)?;
    }
    run(program, fuse::fuse_maps)?;
    let last = flow(program);
    if let Some(supports) = natively.filter(|_| is_cpu) {
        halves::pass_between_products(program, &last, supports);
    }
    if is_native && is_cpu {
        concatenation::concatenate_in_place(program, results)?;
    }
    if let Some(supports) = natively {
        producers::fuse_into_reductions(program, results, supports);
    }
    Ok(())
}
