//! A compiled expression, and its interpreter.

use tenrec_core::{HostBuffer, Result, Scalar};

use crate::math::{Chunk, Fault, Loop, by_width};
use crate::simd::Isa;

/// Where a step finds or leaves a chunk. Offsets are in bytes per element of a chunk.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Place {
    Input(usize),
    Constant(usize),
    Temporary(usize),
    Output,
}

pub(super) struct Step {
    pub run: Loop,
    pub operands: [Place; 3],
    pub result: Place,
}

/// Only its last step writes the output, which therefore may be one of the inputs.
pub(crate) struct Program {
    pub(super) steps: Vec<Step>,
    pub(super) constants: Vec<Scalar>,
    pub(super) temporary_width: usize,
    /// The output's width if the last loop may be one that the compiler vectorised, and else 0. In
    /// place such a loop takes one element at a time, so it writes to a spare buffer instead.
    pub(super) spare_width: usize,
    /// The time per element, roughly, in additions.
    pub(super) cost: usize,
}

impl Program {
    fn constant_width(&self) -> usize {
        self.constants.iter().map(|scalar| scalar.bytes().len()).sum()
    }

    /// The bytes per element that it touches besides its inputs and its output.
    pub fn working_width(&self) -> usize {
        self.temporary_width + self.constant_width()
    }

    /// Readies it for chunks of up to `len` elements.
    pub fn for_chunks_of(self, len: usize, isa: Isa) -> Result<Interpreter> {
        // A multiple of 16 aligns every buffer for its type, and float32 to cache lines.
        let capacity = len.next_multiple_of(16);
        let constants = HostBuffer::zeroed(capacity * self.constant_width())?;
        let mut at = constants.as_ptr();
        for bytes in self.constants.iter().map(Scalar::bytes) {
            // SAFETY: the new buffer has `capacity` elements for each constant.
            unsafe {
                by_width!(bytes.len(), T => std::slice::from_raw_parts_mut(at.cast(), capacity)
                    .fill(bytemuck::pod_read_unaligned::<T>(bytes)));
                at = at.add(capacity * bytes.len());
            }
        }
        let Program { steps, temporary_width, spare_width, .. } = self;
        let scratch_bytes = capacity * (temporary_width + spare_width);
        Ok(Interpreter { steps, constants, capacity, scratch_bytes, spare_width, isa })
    }
}

pub(crate) struct Interpreter {
    steps: Vec<Step>,
    /// Each constant, repeated for a whole chunk, so that no loop needs a scalar form.
    constants: HostBuffer,
    pub capacity: usize,
    pub scratch_bytes: usize,
    spare_width: usize,
    isa: Isa,
}

impl Interpreter {
    /// Computes `len` elements.
    ///
    /// # Safety
    /// `len` is within the capacity, `input(i)` and `output` lead to that many elements of their
    /// types, and `scratch` to `scratch_bytes` that are aligned to 16.
    #[inline(always)]
    pub unsafe fn run(
        &self,
        len: usize,
        input: impl Fn(usize) -> *const u8,
        output: *mut u8,
        scratch: *mut u8,
    ) -> Result<(), Fault> {
        let address = |place| match place {
            Place::Input(index) => input(index).cast_mut(),
            Place::Constant(offset) => self.constants.as_ptr().wrapping_add(offset * self.capacity),
            Place::Temporary(offset) => scratch.wrapping_add(offset * self.capacity),
            Place::Output => output,
        };
        for &Step { run, operands: [a, b, c], result } in &self.steps {
            let operands = [address(a).cast_const(), address(b), address(c)];
            let chunk = Chunk { result: address(result), operands, len, isa: self.isa };
            // SAFETY: the compiler matched each loop with places of its types. Only the last step
            // can work in place, and the spare buffer ends the scratch memory.
            unsafe {
                if len * self.spare_width < 256 || !operands.contains(&chunk.result.cast_const()) {
                    run(&chunk)?;
                    continue;
                }
                let spare = scratch.add(self.scratch_bytes - self.capacity * self.spare_width);
                run(&Chunk { result: spare, ..chunk })?;
                output.copy_from_nonoverlapping(spare, len * self.spare_width);
            }
        }
        Ok(())
    }
}
