//! Weights that passes have rearranged for a product. They are made by the first launch that needs
//! them, shared by the kernels for all shapes, and released with the last of those.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tenrec_core::KernelSpec;
use tenrec_kernels::{Recipe, Storage};

use crate::Source;
use crate::pool::Block;

/// Empty until they are made.
type Blocks = Mutex<Vec<Arc<Block>>>;

/// The weights' stamp, how many blocks are made of them, and the passes that do it.
type Key = (u64, usize, Vec<(Arc<Source>, Vec<u32>)>);

#[derive(Default)]
pub(crate) struct WeightCache(Mutex<HashMap<Key, Weak<Blocks>>>);

pub(crate) struct Packed {
    /// Which temporaries of the recipe the blocks are.
    pub temporaries: Vec<usize>,
    pub blocks: Arc<Blocks>,
}

impl WeightCache {
    /// `None` if the recipe packs nothing.
    pub fn find(&self, spec: &KernelSpec<'_>, recipe: &Recipe) -> Option<Packed> {
        let stamp = spec.inputs.get(1)?.constant?.stamp()?.get();
        let passes =
            |packs: bool| recipe.passes.iter().filter(move |pass| pass.is_packing == packs);
        let is_kept = |&at: &usize| {
            let storage = Storage::Temporary(at);
            passes(true).any(|pass| pass.output.storage == storage)
                && passes(false).flat_map(|pass| &pass.inputs).any(|it| it.storage == storage)
        };
        let temporaries = Vec::from_iter((0..recipe.temporaries.len()).filter(is_kept));
        (!temporaries.is_empty()).then_some(())?;
        let packing = passes(true).map(|pass| (pass.source.clone(), pass.params.clone()));
        let known = &mut *self.0.lock();
        known.retain(|_, blocks| blocks.strong_count() > 0);
        let shared = known.entry((stamp, temporaries.len(), packing.collect())).or_default();
        let blocks = shared.upgrade().unwrap_or_default();
        *shared = Arc::downgrade(&blocks);
        Some(Packed { temporaries, blocks })
    }
}
