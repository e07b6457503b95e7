//! float32 products whose operands are stored in [narrow types](Narrow).

use tenrec_core::prim::{Activation, Addition, Epilogue, Narrow, Prim};
use tenrec_core::{DType, Kernel, KernelSpec, Precision, Region, Result, Value, err};

use super::blocking::Known;
use super::finish::Finish;
use super::lower::{Product, lower};
use super::narrow::{self, Choice, Integers};
use super::storage::Storage;
use super::store::{Steps, Store};
use super::{Direct, Method, depthwise, dot, winograd};
use crate::Cpu;
use crate::io::{self, Shared};

/// The methods that read narrow inputs, or write through a [`Store`].
#[expect(clippy::large_enum_variant, reason = "it lives only while a kernel is chosen")]
enum Way {
    Depthwise(Box<dyn Method<u8>>),
    /// Codes times codes.
    Integers(Integers),
    /// Floats that are rounded as they come.
    Rounding(Choice),
    Direct,
}

/// All that is decided before the weights are packed.
struct Design<'a> {
    way: Way,
    weights: &'a Value,
    narrow: Narrow,
    /// What the tiles do, and what is left to the store.
    epilogue: Epilogue,
    steps: Option<Steps>,
}

impl<'a> Design<'a> {
    fn new(cpu: &Cpu, spec: &KernelSpec<'a>) -> Option<Design<'a>> {
        // Without a microkernel only half of a model's layers could read what the others write.
        narrow::available(cpu.isa).next()?;
        let (prim, weights) = (spec.prim, spec.inputs[1].constant?);
        let narrow @ Narrow { zero_points, quantizes_input, .. } = prim.epilogue()?.narrow?;
        let input = Storage::of(spec.inputs[0].dtype, zero_points.input)?;
        let (epilogue, steps) = divide(spec, narrow)?;
        let way = match (input, weights.dtype(), quantizes_input) {
            _ if spec.inputs.iter().any(|it| it.count == 0) => return None,
            (Storage::Codes(_), DType::I8 | DType::U8, false) => {
                Way::Integers(Integers::new(cpu, prim, weights.dtype(), zero_points)?)
            }
            (Storage::Float32 | Storage::BFloat16, DType::I8, true) if zero_points.weights == 0 => {
                Way::Rounding(Choice::quantizing(cpu, prim, input)?)
            }
            (_, DType::F32, false) if depthwise::applies(cpu, prim) => {
                let in_words = match (input, steps) {
                    (
                        Storage::Codes(zero),
                        Some(Steps { unary: None, output: Storage::Codes(_), .. }),
                    ) => narrow::Depthwise::new(cpu, prim, weights, zero),
                    _ => None,
                };
                Way::Depthwise(match in_words {
                    Some(method) => Box::new(method),
                    None => depthwise::plan_stored(cpu, prim, input)?,
                })
            }
            (Storage::Float32, DType::F32, false) => {
                narrow::best(cpu, prim, input, spec.precision).map_or(Way::Direct, Way::Rounding)
            }
            (Storage::BFloat16, DType::F32, false) => {
                Way::Rounding(narrow::fastest(cpu, prim, input, spec.precision)?)
            }
            _ => return None,
        };
        Some(Design { way, weights, narrow, epilogue, steps })
    }
}

/// Divides an epilogue between the tiles and a store, if it needs one.
fn divide(spec: &KernelSpec<'_>, narrow: Narrow) -> Option<(Epilogue, Option<Steps>)> {
    let (whole, zero_points) = (*spec.prim.epilogue()?, narrow.zero_points);
    let output = Storage::of(spec.outputs[0].dtype, zero_points.output)?;
    let residual = match whole.residual {
        true => Some(Storage::of(spec.inputs.last()?.dtype, zero_points.residual)?),
        false => None,
    };
    let is_quantized = matches!(output, Storage::Codes(_));
    if narrow.addition.is_some() != (is_quantized && whole.residual) {
        return None;
    }
    if output == Storage::Float32 && residual.is_none_or(|it| it == Storage::Float32) {
        return Some((whole, None));
    }
    let (mut first, mut unary) = (Epilogue { residual: false, ..whole }, None);
    let (mut clamp, mut factors) = ([f32::NEG_INFINITY, f32::INFINITY], [1.0; 2]);
    match (whole.activation, narrow.addition) {
        // The store rounds only what is small, which the clamp makes sure of.
        (Some(Activation::Clamp { low, high }), Some(addition))
            if low.abs().max(high.abs()) < 1e6 =>
        {
            let Addition { low, high, .. } = addition;
            (clamp, factors) = ([low, high], addition.factors);
        }
        (_, Some(_)) => return None,
        (Some(Activation::Clamp { low, high }), _) => {
            (clamp, first.activation) = ([low, high], None)
        }
        (Some(_), _) if whole.residual => return None,
        (Some(Activation::Unary(op)), _) => (unary, first.activation) = (Some(op), None),
        (Some(Activation::Leaky) | None, _) => {}
    }
    if let Storage::Codes(zero) = output {
        let zero = f32::from(zero);
        clamp = clamp.map(|bound| bound.clamp(-zero, 255.0 - zero));
    }
    let steps = Steps { unary, residual: residual.map(|it| (it, factors)), clamp, output };
    steps.is_possible().then_some((first, Some(steps)))
}

/// Whether there is a kernel, which the precision allows and no float32 kernel would beat.
pub(super) fn pays(cpu: &Cpu, spec: &KernelSpec<'_>) -> bool {
    let rounds = spec.inputs.iter().chain(spec.outputs).any(|it| it.dtype == DType::BF16);
    let (prim, is_allowed) = (spec.prim, !rounds || spec.precision > Precision::Float32);
    is_allowed
        && Design::new(cpu, spec).is_some_and(|design| match design.way {
            Way::Rounding(choice) if !design.narrow.quantizes_input => {
                choice.pays(cpu) && !winograd::pays(cpu, prim, choice.share)
            }
            Way::Direct => {
                let is_thin = |product: &Product| dot::plan(cpu, product).is_some();
                lower(prim).is_ok_and(|it| !it.products.iter().any(is_thin))
                    && !(rounds && winograd::pays(cpu, prim, 1.0))
            }
            _ => true,
        })
}

pub(super) fn prepare(cpu: &Cpu, spec: &KernelSpec<'_>) -> Result<Box<dyn Kernel>> {
    let (design, prim): (_, &Prim) = (Design::new(cpu, spec), spec.prim);
    let Design { way, weights, epilogue, steps, .. } =
        design.ok_or_else(|| err!(Unimplemented, "there is no {prim} on these narrow types"))?;
    let reads_weights = matches!(way, Way::Depthwise(_));
    let method = match way {
        Way::Depthwise(method) => method,
        Way::Integers(integers) => integers.plan(cpu, weights)?,
        Way::Rounding(choice) => Box::new(choice.plan(cpu, weights)?),
        Way::Direct => Box::new(Direct::new(cpu, prim, Some(weights), Known::OnlyNow)?),
    };
    Ok(Box::new(Mixed { method, reads_weights, epilogue, steps }))
}

struct Mixed {
    method: Box<dyn Method<u8>>,
    reads_weights: bool,
    epilogue: Epilogue,
    steps: Option<Steps>,
}

impl Kernel for Mixed {
    unsafe fn launch(&self, inputs: &[Region<'_>], outputs: &[Region<'_>]) -> Result<()> {
        // SAFETY: the regions match the spec, and the output overlaps no input. The finish takes
        // only float32 operands, and with a store nothing else writes the output.
        unsafe {
            let store = self.steps.map(|steps| Store {
                steps,
                residual: io::input::<u8>(&inputs[inputs.len() - 1]).as_ptr(),
                output: Shared::of(&outputs[0]).as_ptr(),
            });
            let mut finish = Finish::new(self.epilogue, inputs[2..].iter().map(|at| io::input(at)));
            finish.store = store.as_ref();
            let out = if store.is_some() { Shared::new(&mut []) } else { Shared::of(&outputs[0]) };
            let weights = if self.reads_weights { io::input(&inputs[1]) } else { &[] };
            self.method.run(io::input(&inputs[0]), weights, out, &finish)
        }
    }

    fn precision(&self) -> Precision {
        self.method.precision()
    }
}
