//! Matrix products, convolutions and their gradients.
//!
//! Each is [lowered](lower) to matrix products whose operands are addressed through [grids](grid)
//! of offsets, so no convolution is ever unrolled into a matrix. float32 products run on
//! [register tiles](tile), and the other dtypes on [plain] loops. [Depthwise](depthwise) and
//! [Winograd](winograd) convolutions have kernels of their own. Where a precision allows it, the
//! same tiles multiply [narrow] numbers, and operands may be [stored](mixed) in narrow types.

pub(crate) mod attention;
mod blocking;
mod depthwise;
mod dequantize;
mod dot;
mod finish;
mod gemm;
mod grid;
mod lower;
mod mixed;
mod narrow;
mod pack;
mod padding;
mod plain;
mod storage;
mod store;
#[cfg(test)]
mod tests;
mod tile;
mod tiny;
mod weights;
mod widened;
mod winograd;

use bytemuck::Pod;
use tenrec_core::prim::{Epilogue, Prim};
use tenrec_core::{
    Complex32, Complex64, DType, Kernel, KernelSpec, Precision, Region, Result, Value, bail, bf16,
    ensure, f16,
};

use self::blocking::Known;
use self::finish::Finish;
use self::lower::{Lowered, Product};
use self::padding::Padding;
use self::storage::Storage;
use crate::io::{self, Shared};
use crate::{Cpu, IS_COMPACT};

/// The vector multiply-adds for which it pays to involve another thread.
const GRAIN: usize = 8192;

/// A way to compute a float32 primitive from its two main operands. One that takes bytes was told
/// how they are stored.
trait Method<A = f32>: Send + Sync {
    /// # Safety
    /// The operands, and those of `finish`, must have the sizes that the method was planned for.
    unsafe fn run(
        &self,
        a: &[A],
        b: &[f32],
        out: Shared<'_, f32>,
        finish: &Finish<'_>,
    ) -> Result<()>;

    fn precision(&self) -> Precision {
        Precision::Float32
    }
}

/// Only a product with narrow operands may be refused.
pub(crate) fn supports(cpu: &Cpu, spec: &KernelSpec<'_>) -> bool {
    spec.prim.epilogue().is_none_or(|it| it.narrow.is_none())
        || !IS_COMPACT && mixed::pays(cpu, spec)
}

pub(crate) fn prepare(cpu: &Cpu, spec: &KernelSpec<'_>) -> Result<Box<dyn Kernel>> {
    let (prim, dtype) = (spec.prim, spec.outputs[0].dtype);
    let epilogue = prim.epilogue().copied().unwrap_or_default();
    if epilogue.narrow.is_some() {
        ensure!(!IS_COMPACT, Unimplemented, "this build has no narrow operands");
        return mixed::prepare(cpu, spec);
    }
    let fits = dtype == DType::F32 || epilogue == Epilogue::default();
    ensure!(fits, Unimplemented, "a {} of {dtype} cannot have an epilogue", prim.name());
    Ok(match dtype {
        DType::F32 if spec.rounds_as_variable => Box::new(Float32 {
            method: choose_cached(cpu, prim, spec.inputs[1].constant)?,
            epilogue,
        }),
        DType::F32 => Box::new(Float32 {
            method: choose(cpu, prim, spec.inputs[1].constant, spec.precision)?,
            epilogue,
        }),
        DType::F16 => widened::kernel::<f16>(choose(cpu, prim, None, Precision::Float32)?),
        DType::BF16 => match widened::in_bfloat16(cpu, prim) {
            Some(kernel) => kernel,
            None => widened::kernel::<bf16>(choose(cpu, prim, None, Precision::Float32)?),
        },
        DType::F64 => plain::kernel::<f64>(cpu, prim)?,
        DType::C64 => plain::kernel::<Complex32>(cpu, prim)?,
        DType::C128 => plain::kernel::<Complex64>(cpu, prim)?,
        // Wrapping arithmetic is the same with and without a sign.
        DType::I8 | DType::U8 => plain::kernel::<u8>(cpu, prim)?,
        DType::I16 | DType::U16 => plain::kernel::<u16>(cpu, prim)?,
        DType::I32 | DType::U32 => plain::kernel::<u32>(cpu, prim)?,
        DType::I64 | DType::U64 => plain::kernel::<u64>(cpu, prim)?,
        _ => bail!(Unimplemented, "there is no {} of {dtype}", prim.name()),
    })
}

/// The fastest method for `prim`, whose second operand may be `constant`.
fn choose(
    cpu: &Cpu,
    prim: &Prim,
    constant: Option<&Value>,
    precision: Precision,
) -> Result<Box<dyn Method>> {
    if let Some(method) = depthwise::plan(cpu, prim) {
        return Ok(method);
    }
    let narrow = constant
        .and_then(|weights| Some((narrow::best(cpu, prim, Storage::Float32, precision)?, weights)));
    let to_beat = narrow.as_ref().map_or(1.0, |(choice, _)| choice.share);
    match (winograd::plan(cpu, prim, constant, to_beat)?, narrow) {
        (Some(method), _) => Ok(method),
        (None, Some((choice, weights))) => Ok(Box::new(choice.plan(cpu, weights)?)),
        (None, None) => Ok(Box::new(Direct::new(cpu, prim, constant, Known::Constant)?)),
    }
}

/// What [`choose`] gives without a constant, with `constant` packed once where that changes no bit.
fn choose_cached(cpu: &Cpu, prim: &Prim, constant: Option<&Value>) -> Result<Box<dyn Method>> {
    match depthwise::plan(cpu, prim)
        .map_or_else(|| winograd::plan(cpu, prim, None, 1.0), |it| Ok(Some(it)))?
    {
        Some(method) => Ok(method),
        None => Ok(Box::new(Direct::new(cpu, prim, constant, Known::Cached)?)),
    }
}

/// Runs the products that a primitive lowers to.
struct Direct {
    cpu: Cpu,
    padding: Option<Padding>,
    products: Vec<Box<dyn Method>>,
}

impl Direct {
    fn new(cpu: &Cpu, prim: &Prim, constant: Option<&Value>, known: Known) -> Result<Direct> {
        Direct::of(cpu, lower::lower(prim)?, constant, known)
    }

    fn of(cpu: &Cpu, lowered: Lowered, constant: Option<&Value>, known: Known) -> Result<Direct> {
        let Lowered { padding, products } = lowered;
        let plan = |product: Product| match constant.filter(|_| known == Known::OnlyNow) {
            Some(constant) => gemm::plan_packed(cpu, product, constant, None),
            None => tiny::plan(cpu, &product)
                .or_else(|| dot::plan(cpu, &product))
                .map_or_else(|| gemm::plan(cpu, product, constant, known), Ok),
        };
        let products = products.into_iter().map(plan).collect::<Result<_>>()?;
        Ok(Direct { cpu: cpu.clone(), padding, products })
    }
}

impl<A: Pod> Method<A> for Direct {
    unsafe fn run(
        &self,
        a: &[A],
        b: &[f32],
        out: Shared<'_, f32>,
        finish: &Finish<'_>,
    ) -> Result<()> {
        let a: &[f32] = bytemuck::cast_slice(a);
        let padded = self.padding.as_ref().map(|pad| pad.apply(&self.cpu, a)).transpose()?;
        let a = padded.as_deref().unwrap_or(a);
        // SAFETY: the products were lowered for these operands, with `a` padded.
        self.products.iter().try_for_each(|product| unsafe { product.run(a, b, out, finish) })
    }
}

struct Float32 {
    method: Box<dyn Method>,
    epilogue: Epilogue,
}

impl Kernel for Float32 {
    unsafe fn launch(&self, inputs: &[Region<'_>], outputs: &[Region<'_>]) -> Result<()> {
        // SAFETY: the regions match the spec, and the output overlaps no input.
        unsafe {
            let finish = Finish::new(self.epilogue, inputs[2..].iter().map(|at| io::input(at)));
            let (a, b) = (io::input(&inputs[0]), io::input(&inputs[1]));
            self.method.run(a, b, Shared::of(&outputs[0]), &finish)
        }
    }

    fn precision(&self) -> Precision {
        self.method.precision()
    }
}
