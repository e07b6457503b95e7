//! A kernel's description, kept so that any device can prepare it again.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use tenrec_core::prim::Prim;
use tenrec_core::{
    Buffer, DType, Device, Kernel, KernelSpec, Operand, Precision, Region, Result, Value, err,
};

use crate::journal::Id;

/// About what a primitive and its operands take in memory, constants aside.
const SPEC_BYTES: usize = 2048;

struct OwnedOperand {
    dtype: DType,
    count: usize,
    constant: Option<Value>,
}

pub(crate) struct Spec {
    prim: Prim,
    inputs: Vec<OwnedOperand>,
    outputs: Vec<OwnedOperand>,
    precision: Precision,
    /// Roughly how many multiply-adds a launch takes.
    work: u64,
    /// For the device in use, once it has been asked for.
    kernel: Option<Box<dyn Kernel>>,
    /// How many steps of the journal use it.
    steps: usize,
    /// Whether no plan has the kernel any more.
    is_orphan: bool,
}

/// Each stays while a plan or a step needs it.
#[derive(Default)]
pub(crate) struct Specs {
    all: FxHashMap<Id, Spec>,
    last_id: Id,
    orphaned_bytes: usize,
}

impl Specs {
    pub fn add(&mut self, spec: Spec) -> Id {
        self.last_id += 1;
        self.all.insert(self.last_id, spec);
        self.last_id
    }

    pub fn get(&mut self, id: Id) -> Result<&mut Spec> {
        self.all.get_mut(&id).ok_or_else(|| err!(Internal, "the journal has no kernel {id}"))
    }

    /// The host memory of those that only steps need.
    pub fn orphaned_bytes(&self) -> usize {
        self.orphaned_bytes
    }

    /// Notes that one more step uses a spec. Returns its work.
    pub fn add_step(&mut self, id: Id) -> Result<u64> {
        let spec = self.get(id)?;
        spec.steps += 1;
        Ok(spec.work)
    }

    /// Undoes [`add_step`](Self::add_step), and returns the same.
    pub fn remove_step(&mut self, id: Id) -> u64 {
        let Some(spec) = self.all.get_mut(&id) else { return 0 };
        spec.steps -= 1;
        let work = spec.work;
        self.collect(id);
        work
    }

    /// Notes that the plan has let go of a spec.
    pub fn release(&mut self, id: Id) {
        if let Some(spec) = self.all.get_mut(&id) {
            (spec.is_orphan, spec.kernel) = (true, None);
            self.orphaned_bytes += spec.byte_len();
            self.collect(id);
        }
    }

    fn collect(&mut self, id: Id) {
        if self.all.get(&id).is_some_and(|spec| spec.is_orphan && spec.steps == 0) {
            self.orphaned_bytes -= self.all.remove(&id).map_or(0, |spec| spec.byte_len());
        }
    }

    pub fn drop_kernels(&mut self) {
        self.all.values_mut().for_each(|spec| spec.kernel = None);
    }
}

impl Spec {
    pub fn new(spec: &KernelSpec<'_>) -> Spec {
        let own = |&Operand { dtype, count, constant }: &Operand<'_>| OwnedOperand {
            dtype,
            count,
            constant: constant.and_then(without_device_memory),
        };
        let (inputs, outputs) =
            (spec.inputs.iter().map(own).collect(), spec.outputs.iter().map(own).collect());
        let (prim, precision, work) = (spec.prim.clone(), spec.precision, work(spec));
        Spec { prim, inputs, outputs, precision, work, kernel: None, steps: 0, is_orphan: false }
    }

    /// The host memory that it keeps alive.
    fn byte_len(&self) -> usize {
        let constants = self.inputs.iter().filter_map(|input| input.constant.as_ref()?.buffer());
        SPEC_BYTES + constants.map(Buffer::byte_len).sum::<usize>()
    }

    pub fn output_sizes(&self) -> impl Iterator<Item = usize> {
        self.outputs.iter().map(|output| output.count * output.dtype.size())
    }

    /// `device` must be the same as last time, unless kernels were [dropped](Specs::drop_kernels).
    pub fn kernel(&mut self, device: &dyn Device) -> Result<&dyn Kernel> {
        let kernel = match self.kernel.take() {
            Some(kernel) => kernel,
            None => {
                let [inputs, outputs] = [&self.inputs, &self.outputs].map(|all| borrow(all));
                let spec = KernelSpec::new(&self.prim, &inputs, &outputs);
                device.prepare(&KernelSpec { precision: self.precision, ..spec })?
            }
        };
        Ok(&**self.kernel.insert(kernel))
    }

    /// Exchanges the kernel, so that another device can run the spec in between.
    pub fn replace_kernel(&mut self, kernel: Option<Box<dyn Kernel>>) -> Option<Box<dyn Kernel>> {
        std::mem::replace(&mut self.kernel, kernel)
    }

    /// # Safety
    /// As for [`Kernel::launch`], with buffers that `device` holds.
    pub unsafe fn launch(
        &mut self,
        device: &dyn Device,
        inputs: &[Buffer],
        outputs: &[Buffer],
    ) -> Result<()> {
        let [inputs, outputs]: [SmallVec<[Region<'_>; 6]>; 2] =
            [inputs, outputs].map(|all| all.iter().map(Buffer::region).collect());
        // SAFETY: the caller's promise.
        unsafe { self.kernel(device)?.launch(&inputs, &outputs) }
    }
}

fn borrow(operands: &[OwnedOperand]) -> Vec<Operand<'_>> {
    let all = operands.iter();
    all.map(|x| Operand { dtype: x.dtype, count: x.count, constant: x.constant.as_ref() }).collect()
}

/// The journal must pin no device memory: neither a constant's own, if it has a host copy, nor the
/// copies that last as long as its version.
fn without_device_memory(constant: &Value) -> Option<Value> {
    let plain = constant.buffer()?.on_host()?.clone();
    let value = Value::from_buffer(constant.dtype(), constant.shape().clone(), Buffer::Host(plain));
    Some(value.ok()?.stamped_as(constant.stamp()?))
}

fn work(spec: &KernelSpec<'_>) -> u64 {
    let count = |operands: &[Operand<'_>]| operands.iter().map(|x| x.count as u64).sum::<u64>();
    let (results, depth) = match spec.prim {
        Prim::MatMul(product) => (count(spec.outputs), product.k),
        Prim::Conv(conv, _) | Prim::ConvInputGrad(conv) | Prim::ConvFilterGrad(conv) => (
            conv.output_shape().count() as u64,
            conv.filter_shape().count() / conv.out_channels.max(1),
        ),
        Prim::Attention(it) => (count(spec.outputs), 2 * it.keys),
        Prim::MapReduce(_, _, axis) => (count(spec.outputs), axis.len),
        _ => (count(spec.outputs), 1),
    };
    results.saturating_mul(depth as u64)
}
