//! Dealing a file's weights out to its layers. Each format has its own way to say whose they are.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use rustc_hash::FxHashMap;
use tenrec_core::{Result, Value, ensure, err};
use tenrec_graph::Output;
use tenrec_ops::attrs;

use crate::builder::Builder;
use crate::definition::assignment;
use crate::json::is_on;
use crate::layer::Layer;
use crate::tensor::Tensor;

/// Weights with the names that a file has for them.
pub(crate) type Named = Vec<(String, Value)>;

pub(crate) struct Weight {
    pub name: &'static str,
    pub value: Value,
    /// The name of its variable.
    path: String,
    is_trainable: bool,
    handle: OnceCell<Output>,
}

impl Weight {
    /// Its variable, which all calls of the layer share.
    pub fn handle<'a>(&self, graph: &'a Builder) -> Tensor<'a> {
        let create = || graph.variable(&self.path, self.value.clone(), self.is_trainable).at;
        Tensor { graph, at: *self.handle.get_or_init(create), mask: None }
    }

    pub fn read<'a>(&self, handle: Tensor<'a>) -> Tensor<'a> {
        let read = handle.op_with("ReadVariableOp", &[], attrs! { "dtype" => self.value.dtype() });
        read.with_shape(&self.value.shape().into())
    }
}

/// A weight that a layer needs.
#[derive(Clone, Copy)]
pub(crate) struct Slot {
    /// With the folder that an archive has it in, as in `cell/kernel`.
    pub name: &'static str,
    is_trainable: bool,
}

impl Layer {
    pub fn slots(&self) -> Vec<Slot> {
        let holds = |condition: &str| {
            let (key, text) = assignment(condition.trim_start_matches('!'));
            let setting = self.setting(key);
            text.map_or(is_on(setting), |text| setting == text) != condition.starts_with('!')
        };
        let slot = |word: &'static str| {
            let (name, is_trainable) = (word.trim_start_matches('!'), !word.starts_with('!'));
            let mut parts = name.split('?');
            let name = parts.next().filter(|name| *name != "*")?;
            parts.all(holds).then_some(Slot { name, is_trainable })
        };
        self.definition.weights.split_whitespace().filter_map(slot).collect()
    }

    pub fn fill(&mut self, slot: Slot, value: Value) {
        self.weights.push(Rc::new(Weight {
            name: slot.name,
            value,
            path: format!("{}/{}", self.path, slot.name),
            is_trainable: slot.is_trainable && self.is_trainable,
            handle: OnceCell::new(),
        }));
    }

    /// The slots of the layer and all within it, in order, each with whether it is trained.
    fn all_slots(&self, found: &mut Vec<(Slot, bool)>) {
        found.extend(self.slots().into_iter().map(|it| (it, it.is_trainable && self.is_trainable)));
        self.parts.iter().for_each(|part| part.all_slots(found));
    }

    fn fill_all(&mut self, values: &mut dyn Iterator<Item = Value>) {
        for (slot, value) in self.slots().into_iter().zip(&mut *values) {
            self.fill(slot, value);
        }
        self.parts.iter_mut().for_each(|part| part.fill_all(values));
    }

    /// Deals out a list of the weights of this layer and all within it, the trained ones first.
    pub fn fill_from_list(&mut self, mut listed: Named) -> Result<()> {
        let mut slots = Vec::new();
        self.all_slots(&mut slots);
        let (wanted, given) = (slots.len(), listed.len());
        ensure!(wanted == given, DataLoss, "it needs {wanted} weights, but the file has {given}");
        let mut order = Vec::from_iter(0..wanted);
        order.sort_by_key(|&index| !slots[index].1);
        // Versions disagree on the order where layers are frozen, so names count if they all fit.
        let mut kinds =
            [order.iter().map(|&index| kind(slots[index].0.name)).collect(), Vec::new()];
        kinds[1].extend(listed.iter().map(|(name, _)| kind(name)));
        kinds.iter_mut().for_each(|kinds: &mut Vec<_>| kinds.sort());
        if kinds[0] == kinds[1] {
            order.sort_by_key(|&index| kind(slots[index].0.name));
            listed.sort_by(|(a, _), (b, _)| kind(a).cmp(kind(b)));
        }
        let values = BTreeMap::from_iter(order.into_iter().zip(listed));
        self.fill_all(&mut values.into_values().map(|(_, value)| value));
        Ok(())
    }

    /// Deals out weights that are named `layer/kernel`, perhaps with more before and between.
    pub fn fill_by_name(&mut self, mut weights: Named) -> Result<()> {
        weights.sort_by(|(a, _), (b, _)| {
            (a.contains("backward"), a).cmp(&(b.contains("backward"), b))
        });
        let mut scopes = FxHashMap::<_, Vec<_>>::default();
        for weight in &weights {
            let name = &weight.0;
            let ends = Vec::from_iter(name.match_indices('/').map(|(at, _)| at).take(MAX_SCOPES));
            for start in [0].into_iter().chain(ends.iter().map(|end| end + 1)) {
                for &end in ends.iter().filter(|&&end| end > start) {
                    scopes.entry((start > 0, &name[start..end])).or_default().push(weight);
                }
            }
        }
        self.parts.iter_mut().try_for_each(|part| part.fill_from_scopes(&scopes))
    }

    fn fill_from_scopes(&mut self, scopes: &Scopes<'_>) -> Result<()> {
        let mut slots = Vec::new();
        self.all_slots(&mut slots);
        let found = [false, true].map(|is_inner| scopes.get(&(is_inner, &*self.name)));
        let fitting = found.into_iter().flatten().find(|found| found.len() == slots.len());
        match fitting.filter(|_| !self.is_model()) {
            Some(found) => self.fill_from_list(found.iter().map(|&it| it.clone()).collect()),
            None if self.slots().is_empty() => {
                self.parts.iter_mut().try_for_each(|part| part.fill_from_scopes(scopes))
            }
            None => Err(err!(DataLoss, "the files do not have its {} weights", slots.len())),
        }
        .map_err(|error| error.within(self.place()))
    }
}

/// Weights by each run of the folders in their names, and whether other folders precede it.
type Scopes<'a> = FxHashMap<(bool, &'a str), Vec<&'a (String, Value)>>;
const MAX_SCOPES: usize = 8;

/// `kernel` for `dense/kernel_1:0`.
fn kind(name: &str) -> &str {
    let last = name.rsplit('/').next().unwrap_or_default();
    last.trim_end_matches(|c: char| c.is_ascii_digit() || c == ':' || c == '_')
}
