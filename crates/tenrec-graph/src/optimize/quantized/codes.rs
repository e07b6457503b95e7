//! Whole numbers as bytes, and conversions between their forms.

use smallvec::smallvec;
use tenrec_core::prim::{BinaryOp, Expr, Map, Prim, Term, View};
use tenrec_core::{DType, Scalar, SlotId, Step};

use super::{Pass, is_byte};

/// Each number is the byte in `slot`, signed or not, less `zero`.
#[derive(Clone, Copy)]
pub(super) struct Codes {
    pub slot: SlotId,
    pub zero: i32,
    /// The least and the greatest number.
    pub range: [i32; 2],
}

fn range_of(dtype: DType) -> [i32; 2] {
    if dtype == DType::I8 { [-128, 127] } else { [0, 255] }
}

impl Codes {
    pub fn plus(self, shift: i32) -> Codes {
        Codes { zero: self.zero - shift, range: self.range.map(|end| end + shift), ..self }
    }

    /// Whether bytes of `dtype` with that zero point can hold the numbers.
    pub fn fits(self, dtype: DType, zero: i32) -> bool {
        let [least, most] = range_of(dtype);
        least <= self.range[0] + zero && self.range[1] + zero <= most
    }
}

/// The least zero point with which unsigned bytes hold `range`, and zero for a padding.
pub(super) fn zero_for([low, high]: [i32; 2]) -> Option<i32> {
    (high.max(0) - low.min(0) <= 255).then(|| -low.min(0))
}

impl Pass<'_, '_> {
    pub(super) fn codes_of(&self, slot: SlotId) -> Option<Codes> {
        let dtype = self.program.slots[slot].dtype;
        let own = is_byte(dtype).then(|| Codes { slot, zero: 0, range: range_of(dtype) });
        self.codes.get(&slot).copied().or(own)
    }

    /// A zero point for unsigned bytes: if possible the one that they have.
    pub(super) fn unsigned_zero(&self, codes: Codes) -> Option<i32> {
        let is_unsigned = self.program.slots[codes.slot].dtype == DType::U8;
        let suits =
            is_unsigned && (0..256).contains(&codes.zero) && codes.fits(DType::U8, codes.zero);
        if suits { Some(codes.zero) } else { zero_for(codes.range) }
    }

    /// The slot of unsigned bytes with that zero point.
    pub(super) fn with_zero(&mut self, codes: Codes, zero: i32, like: &Step) -> SlotId {
        let (slot, shift) = (&self.program.slots[codes.slot], zero - codes.zero);
        if (slot.dtype, shift) == (DType::U8, 0) {
            return codes.slot;
        }
        if let Some(&known) = self.conversions.get(&(codes.slot, shift)) {
            return known;
        }
        let output = self.program.add_slot(DType::U8, slot.count);
        self.steps.push(self.conversion(codes.slot, shift, output, like));
        self.conversions.insert((codes.slot, shift), output);
        output
    }

    /// Records that `slot` has these codes. Gives the step that writes it from them.
    pub(super) fn define(&mut self, slot: SlotId, codes: Codes, like: &Step) -> Option<Step> {
        self.codes.insert(slot, codes);
        // Weights keep their steps, by which plans find what others have folded.
        let is_constant = self.program.slots[codes.slot].constant.is_some();
        (!is_constant).then(|| self.conversion(codes.slot, -codes.zero, slot, like))
    }

    /// Casts `from`, and then adds `shift`, which wraps in bytes.
    pub(super) fn conversion(&self, from: SlotId, shift: i32, to: SlotId, like: &Step) -> Step {
        let (dtype, shape) = (self.program.slots[to].dtype, [self.program.slots[to].count]);
        let mut terms = vec![Term::Input(0), Term::Cast(dtype, 0)];
        if shift != 0 {
            let shift = match dtype {
                DType::F32 => Scalar::new(shift as f32),
                _ => Scalar::from_bytes(dtype, &shift.to_le_bytes()[..dtype.size()]),
            };
            terms.extend([Term::Constant(shift), Term::Binary(BinaryOp::Add, 1, 2)]);
        }
        let map =
            Map { shape: shape.into(), views: vec![View::dense(&shape)], expr: Expr { terms } };
        let sources = like.sources.clone();
        Step { prim: Prim::Map(map), inputs: smallvec![from], outputs: smallvec![to], sources }
    }
}
