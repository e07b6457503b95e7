//! Proof that every submission ran to its end.
//!
//! Under wgpu, a command buffer that Metal has killed counts as finished, and a GL context without
//! a reset strategy reports nothing. So each submission ends with a pass that advances a serial
//! number on the device, and each read brings that number back.

use std::sync::Arc;

use tenrec_core::Result;
use tenrec_shader::{Target, compile, each_quad, input, param, select};

use crate::{Api, Binding, Dispatch, Driver, Info, Resource};

/// OpenCL gives the status of each command, and a browser answers for its own drivers.
pub(crate) fn is_needed(info: &Info) -> bool {
    !cfg!(target_arch = "wasm32") && info.api != Api::OpenCl
}

pub(crate) struct Serial {
    program: Resource,
    /// The first is the one that was last written.
    buffers: [Resource; 2],
    /// What that should hold. It is odd, and a missed pass leaves 0 there for good.
    number: u32,
}

impl Serial {
    pub fn new(driver: &dyn Driver) -> Result<Serial> {
        let mut target = Target::new(driver.info().limits.dialect);
        target.gather_workgroup = 1;
        // The parameter travels with the submission's uploads, and so proves those too.
        let source = compile("serial", &target, || {
            let (found, expected) = (input(), param());
            each_quad(|_| select(found.word(0).eq(expected), expected + 2, 0u32).splat(4));
        });
        let (buffers, number) = ([driver.allocate(16)?, driver.allocate(16)?], 1u32);
        driver.write(&buffers[0], 0, &number.to_le_bytes())?;
        driver.write(&buffers[1], 0, &[0; 4])?;
        Ok(Serial { program: driver.compile(&source, None)?, buffers, number })
    }

    /// The pass that ends a submission.
    pub fn advance(&mut self) -> Dispatch {
        let [from, to] = self.buffers.clone().map(|buffer| Binding { buffer, bytes: 0..16 });
        let params = Arc::new([0, 1, 0, self.number]);
        self.buffers.reverse();
        self.number = self.number.wrapping_add(2);
        let (program, more_outputs) = (self.program.clone(), Vec::new());
        Dispatch {
            program,
            params,
            inputs: vec![from],
            output: to,
            more_outputs,
            workgroups: [1; 3],
        }
    }

    /// Where the number is, and what it should be.
    pub fn current(&self) -> (Resource, u32) {
        (self.buffers[0].clone(), self.number)
    }
}
