//! Waiting until a device has done all that was launched, so that a kernel can be timed.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tenrec_core::prim::{Expr, Map, Prim, Term};
use tenrec_core::{DType, Device, Kernel, KernelSpec, Operand, Result, Scalar};

use crate::device::download;

type Fence = (Weak<dyn Device>, Arc<dyn Kernel>);

/// For each device, a kernel that writes one number. Work takes effect in order, so once that
/// number has arrived, all before it is done.
#[derive(Default)]
pub(crate) struct Fences(Mutex<Vec<Fence>>);

impl Fences {
    pub fn wait(&self, device: &Arc<dyn Device>) -> Result<()> {
        let kernel = self.kernel(device)?;
        // SAFETY: the kernel was prepared for this one output, which is new and which it fills.
        let number = unsafe {
            let number = device.allocate(size_of::<f32>())?;
            kernel.launch(&[], &[number.region()]).map(|()| number)?
        };
        pollster::block_on(download(&number)).map(drop)
    }

    fn kernel(&self, device: &Arc<dyn Device>) -> Result<Arc<dyn Kernel>> {
        let (mut fences, key) = (self.0.lock(), Arc::downgrade(device));
        if let Some((_, kernel)) = fences.iter().find(|(other, _)| other.ptr_eq(&key)) {
            return Ok(kernel.clone());
        }
        let expr = Expr { terms: vec![Term::Constant(Scalar::new(0f32))] };
        let prim = &Prim::Map(Map { shape: [1].into(), views: Vec::new(), expr });
        let outputs = &[Operand { dtype: DType::F32, count: 1, constant: None }];
        let kernel: Arc<dyn Kernel> = device.prepare(&KernelSpec::new(prim, &[], outputs))?.into();
        fences.push((key, kernel.clone()));
        Ok(kernel)
    }
}
