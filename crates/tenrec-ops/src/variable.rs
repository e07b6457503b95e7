//! A mutable tensor, behind a resource handle or a TF1 reference.

use parking_lot::Mutex;
use tenrec_core::{DType, Error, Object, Result, Value, ensure, err};

use crate::{AttrValue, Call};

/// Its content is an immutable [`Value`] that an assignment replaces, so earlier reads never
/// change. Each content has a new stamp, by which plans notice that what they folded is stale.
pub struct Variable {
    pub name: String,
    pub dtype: DType,
    content: Mutex<Option<Value>>,
}

impl Variable {
    /// The `shared_name` that asks for a new variable each time.
    pub const ANONYMOUS: &str = "cd2c89b7-88b7-44c8-ad83-06c2a9158347";

    /// Whether `op` is one of those that name a variable and give its handle.
    pub fn is_declared_by(op: &str) -> bool {
        matches!(op, "VarHandleOp" | "VariableV2" | "Variable")
    }

    pub fn new(name: String, dtype: DType) -> Variable {
        Variable { name, dtype, content: Mutex::new(None) }
    }

    /// The variable that `handle` refers to.
    pub fn of(handle: &Value) -> Result<&Variable> {
        handle.object("a variable")
    }

    /// The content, if it has any.
    pub fn get(&self) -> Option<Value> {
        self.content.lock().clone()
    }

    pub fn read(&self) -> Result<Value> {
        self.get().ok_or_else(|| self.has_no_content())
    }

    fn has_no_content(&self) -> Error {
        err!(FailedPrecondition, "variable '{}' is uninitialised or was destroyed", self.name)
    }

    /// Replaces the content with what `next` makes of it, in one step, and returns the old one.
    pub(crate) fn replace_with(&self, next: impl FnOnce(&Value) -> Result<Value>) -> Result<Value> {
        let mut content = self.content.lock();
        let content = content.as_mut().ok_or_else(|| self.has_no_content())?;
        let new = next(content)?.stamped();
        Ok(std::mem::replace(content, new))
    }

    pub fn assign(&self, value: Value) -> Result<()> {
        let (name, dtype) = (&self.name, self.dtype);
        ensure!(value.dtype() == dtype, "variable '{name}' is {dtype} and cannot hold {value}");
        // Inference could not tell such content from the variable's own handle.
        ensure!(dtype != DType::Resource, Unimplemented, "variable '{name}' cannot hold a handle");
        // The old content may run a client's deallocator, so it is dropped after the lock.
        let _old = self.content.lock().replace(value.stamped());
        Ok(())
    }

    /// Assigns as `call` asks: with `validate_shape`, new content must have the old one's shape.
    pub fn assign_for(&self, call: &Call, value: Value) -> Result<()> {
        if call.attrs.get("validate_shape") == Some(&AttrValue::Bool(true))
            && let Some(old) = self.get()
        {
            let name = &self.name;
            ensure!(old.shape() == value.shape(), "variable '{name}' is {old}, not {value}");
        }
        self.assign(value)
    }

    /// Makes it uninitialised again, and returns what it held.
    pub fn clear(&self) -> Option<Value> {
        self.content.lock().take()
    }
}

impl Object for Variable {
    fn describe(&self) -> String {
        format!("variable '{}'", self.name)
    }
}
