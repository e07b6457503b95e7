//! A mutable tensor, behind a resource handle or a TF1 reference.

use parking_lot::{Mutex, RwLock, RwLockReadGuard, RwLockWriteGuard};
use smallvec::SmallVec;
use tenrec_core::{Buffer, DType, Error, Object, Result, Value, ensure, err};

/// An update replaces its content, or writes to it if nobody else holds it, so earlier reads never
/// change. Each content has a new stamp, by which plans notice that what they folded is stale.
pub struct Variable {
    pub name: String,
    pub dtype: DType,
    content: Mutex<Option<Value>>,
    /// See [`VariableLock`].
    access: RwLock<()>,
}

impl Variable {
    /// The `shared_name` that asks for a new variable each time.
    pub const ANONYMOUS: &str = "cd2c89b7-88b7-44c8-ad83-06c2a9158347";

    /// Whether `op` is one of those that name a variable and give its handle.
    pub fn is_declared_by(op: &str) -> bool {
        matches!(op, "VarHandleOp" | "VariableV2" | "Variable")
    }

    pub fn new(name: String, dtype: DType) -> Variable {
        Variable { name, dtype, content: Mutex::new(None), access: RwLock::new(()) }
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
        let (mut lock, old) = (VariableLock::exclusive([self]), self.read()?);
        lock.assign(self, next(&old)?).map(|()| old)
    }

    pub fn assign(&self, value: Value) -> Result<()> {
        VariableLock::exclusive([self]).assign(self, value)
    }

    /// Makes it uninitialised again, and returns what it held.
    pub fn clear(&self) -> Option<Value> {
        let _lock = VariableLock::exclusive([self]);
        self.content.lock().take()
    }
}

/// Held by an op from reading its variables to changing them, so that no update is lost.
pub struct VariableLock<'a> {
    _shared: SmallVec<[RwLockReadGuard<'a, ()>; 1]>,
    _exclusive: SmallVec<[RwLockWriteGuard<'a, ()>; 4]>,
    /// Old contents may run a client's deallocator, so they are dropped after the guards.
    replaced: SmallVec<[Value; 1]>,
}

/// Each once, and in the one order that all threads keep to.
fn in_lock_order<'a>(
    variables: impl IntoIterator<Item = &'a Variable>,
) -> impl Iterator<Item = &'a RwLock<()>> {
    let mut locks: SmallVec<[_; 4]> = variables.into_iter().map(|it| &it.access).collect();
    locks.sort_unstable_by_key(|lock| std::ptr::from_ref(*lock));
    locks.dedup_by_key(|lock| std::ptr::from_ref(*lock));
    locks.into_iter()
}

impl<'a> VariableLock<'a> {
    /// For an op that only reads. An update waits for it, instead of copying what it is reading.
    pub fn shared(variables: impl IntoIterator<Item = &'a Variable>) -> Self {
        let _shared = in_lock_order(variables).map(RwLock::read).collect();
        VariableLock { _shared, _exclusive: SmallVec::new(), replaced: SmallVec::new() }
    }

    pub fn exclusive(variables: impl IntoIterator<Item = &'a Variable>) -> Self {
        let _exclusive = in_lock_order(variables).map(RwLock::write).collect();
        VariableLock { _shared: SmallVec::new(), _exclusive, replaced: SmallVec::new() }
    }

    pub fn assign(&mut self, variable: &Variable, value: Value) -> Result<()> {
        let (name, dtype) = (&variable.name, variable.dtype);
        ensure!(value.dtype() == dtype, "variable '{name}' is {dtype} and cannot hold {value}");
        // Inference could not tell such content from the variable's own handle.
        ensure!(dtype != DType::Resource, Unimplemented, "variable '{name}' cannot hold a handle");
        self.replaced.extend(variable.content.lock().replace(value.stamped()));
        Ok(())
    }

    /// Lets `change` work on the content itself, which no reader can get meanwhile. It may write
    /// to memory that nobody else holds, but only if it then succeeds.
    pub fn modify(
        &mut self,
        variable: &Variable,
        change: impl FnOnce(&mut Value) -> Result<()>,
    ) -> Result<()> {
        let slot = &mut *variable.content.lock();
        let mut content = slot.take().ok_or_else(|| variable.has_no_content())?;
        if !content.buffer().is_some_and(Buffer::is_exclusive) {
            self.replaced.push(content.clone());
        }
        let outcome = change(&mut content);
        *slot = Some(content.stamped());
        outcome
    }
}

impl Object for Variable {
    fn describe(&self) -> String {
        format!("variable '{}'", self.name)
    }
}
