//! Passes over a [`Program`] of primitives, for one set of shapes.
//!
//! They see arithmetic and not op names, so a batch norm or a GELU is found however it was spelled.
//! A pass rewrites the last step of what it recognises and leaves the others to die.

mod activation;
mod arena;
mod dataflow;
mod elementary;
mod epilogue;
mod fold;
mod fuse;
mod idioms;
mod layer_norm;
mod slicing;
mod stages;
mod views;
mod widen;

pub use arena::{Arena, lay_out};
use dataflow::{Dataflow, remove_dead_steps};
pub use fold::{FoldCache, Folder};
pub use stages::{Sliced, Stage, stages};
use tenrec_core::{Program, Result, SlotId};
pub use widen::widen_halves;

/// Makes `program` cheaper without changing what it writes to `results`, beyond rounding.
pub fn optimize(program: &mut Program, results: &[SlotId], folder: &mut Folder<'_>) -> Result<()> {
    remove_dead_steps(program, results);
    folder.fold_constants(program, &Dataflow::of(program, results))?;
    elementary::inline_scalars(program);
    // The passes that match one operation per step come before `fuse_maps`.
    let passes: [fn(&mut Program, &Dataflow) -> Result<()>; 8] = [
        idioms::skip_identities,
        views::look_through_copies,
        views::absorb_padding,
        idioms::recognise,
        activation::recognise,
        layer_norm::recognise,
        epilogue::absorb,
        fuse::fuse_maps,
    ];
    for pass in passes {
        remove_dead_steps(program, results);
        if program.steps.len() > 1 {
            pass(program, &Dataflow::of(program, results))?;
        }
    }
    remove_dead_steps(program, results);
    Ok(())
}
