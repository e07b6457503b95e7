//! Tensors that change.

use std::sync::{Arc, Weak};

use tenrec_core::{DType, Result, Value};

use crate::model::Loaded;
use crate::{Attr, Op, Tensor};

/// A tensor that can be assigned. Cloning shares it, and what was read earlier never changes.
#[derive(Clone, Debug)]
pub struct Variable {
    pub(crate) handle: Tensor,
    pub(crate) dtype: DType,
    /// The model that it belongs to, whose random ops a checkpoint saves with it.
    pub(crate) model: Weak<Loaded>,
}

impl Variable {
    /// A variable in the context of `initial`, and on its device if that is another task's.
    pub fn new(initial: &Tensor) -> Result<Variable> {
        let (dtype, shape) = (initial.dtype(), Attr::known_shape(&initial.handle.shape()?));
        let op = Op::new("VarHandleOp").attr("shared_name", tenrec_ops::Variable::ANONYMOUS);
        let op = op.attr("dtype", dtype).attr("shape", shape);
        let op = if initial.handle.is_remote() { op.device(initial.device()) } else { op };
        let handle = op.execute(initial.context.clone())?.remove(0);
        // A tape knows a variable by the object behind its handle, so that must not be pending.
        if !handle.handle.is_remote() {
            handle.handle.value()?;
        }
        let variable = Variable { handle, dtype, model: Weak::new() };
        variable.assign(initial)?;
        Ok(variable)
    }

    /// A variable that stays on the host, so that reading it never waits for a device.
    pub(crate) fn on_host(initial: Value) -> Result<Variable> {
        let (dtype, variable) =
            (initial.dtype(), tenrec_ops::Variable::new(String::new(), initial.dtype()));
        variable.assign(initial)?;
        let handle = Tensor::from_value(Value::resource(Arc::new(variable)));
        Ok(Variable { handle, dtype, model: Weak::new() })
    }

    /// The current content.
    pub fn read(&self) -> Result<Tensor> {
        Op::new("ReadVariableOp").attr("dtype", self.dtype).input(&self.handle).run_one()
    }

    /// Replaces the content.
    pub fn assign(&self, value: &Tensor) -> Result<()> {
        Op::new("AssignVariableOp").inputs([&self.handle, value]).run().map(drop)
    }

    /// Adds to the content. Additions from several threads are never lost.
    pub fn assign_add(&self, value: &Tensor) -> Result<()> {
        Op::new("AssignAddVariableOp").inputs([&self.handle, value]).run().map(drop)
    }

    /// The resource tensor that ops such as `ResourceApplyAdam` take.
    pub fn handle(&self) -> &Tensor {
        &self.handle
    }
}
