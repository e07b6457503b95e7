//! What an observer gets of a tensor.

use std::fmt;

use smallvec::smallvec;
use tenrec_core::{Complex32, Complex64, DType, Element, Error, Result, Value, bf16, ensure, f16};
use tenrec_ops::Variable;

use crate::device::to_host;

#[derive(Clone, Debug)]
pub enum Content {
    /// On the host. Nothing will ever write to it.
    Tensor(Value),
    /// A reference to a variable that has no content.
    Uninitialized,
    Resource,
    /// A tensor list or another object, which may still change.
    Variant,
    /// It could not be copied to the host.
    Failed(Error),
}

/// A tensor's type and shape, or what there is instead.
impl fmt::Display for Content {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Content::Tensor(value) => write!(f, "{value}"),
            Content::Uninitialized => f.write_str("uninitialised"),
            Content::Resource => f.write_str("resource"),
            Content::Variant => f.write_str("variant"),
            Content::Failed(error) => write!(f, "not copied: {error}"),
        }
    }
}

/// One input or output of an execution.
#[derive(Clone, Debug)]
pub struct Tap {
    pub slot: usize,
    /// Whether it is a TF1 reference or a variable's handle.
    pub is_variable: bool,
    /// Whether it is a constant or a variable's content, or follows from those alone.
    pub is_weight: bool,
    pub content: Content,
}

impl Tap {
    pub(super) async fn of_output(op: &str, slot: usize, value: &Value) -> Tap {
        let variable = (value.dtype() == DType::Resource).then(|| Variable::of(value).ok());
        let variable = variable.flatten();
        let value = match variable {
            Some(variable) if gives_reference(op, slot) => variable.get(),
            _ => Some(value.clone()),
        };
        let is_weight = value.as_ref().is_some_and(|value| value.stamp().is_some());
        let content = match value {
            None => Content::Uninitialized,
            Some(value) if value.dtype() == DType::Resource => Content::Resource,
            Some(value) if value.dtype() == DType::Variant => Content::Variant,
            Some(value) => freeze(value).await.map_or_else(Content::Failed, Content::Tensor),
        };
        Tap { slot, is_variable: variable.is_some(), is_weight, content }
    }

    /// Those of `values` whose type is `wanted`.
    pub(super) async fn of_numbers(
        values: &[Option<Value>],
        wanted: fn(DType) -> bool,
    ) -> Result<Vec<Tap>> {
        let mut taps = Vec::new();
        for (slot, value) in values.iter().enumerate() {
            if let Some(value) = value.as_ref().filter(|value| wanted(value.dtype())) {
                let (is_weight, content) = (value.stamp().is_some(), freeze(value.clone()).await?);
                taps.push(Tap {
                    slot,
                    is_variable: false,
                    is_weight,
                    content: Content::Tensor(content),
                });
            }
        }
        Ok(taps)
    }

    pub fn tensor(&self) -> Option<&Value> {
        if let Content::Tensor(value) = &self.content { Some(value) } else { None }
    }

    pub(super) fn has_bits_of(&self, other: &Tap) -> bool {
        self.tensor().zip(other.tensor()).is_some_and(|(ours, theirs)| {
            ours.dtype() == theirs.dtype() && ours.bytes().ok() == theirs.bytes().ok()
        })
    }

    /// Whether it holds no NaN and no infinity.
    pub fn is_finite(&self) -> bool {
        fn all<T: Element>(value: &Value, holds: impl Fn(T) -> bool) -> bool {
            // Without an early exit the loop is vectorised.
            value.as_slice().unwrap_or_default().iter().fold(true, |all, &x| all & holds(x))
        }
        self.tensor().is_none_or(|value| match value.dtype() {
            DType::F16 => all(value, f16::is_finite),
            DType::BF16 => all(value, bf16::is_finite),
            DType::F32 => all(value, f32::is_finite),
            DType::F64 => all(value, f64::is_finite),
            DType::C64 => all(value, Complex32::is_finite),
            DType::C128 => all(value, Complex64::is_finite),
            _ => true,
        })
    }
}

fn gives_reference(op: &str, slot: usize) -> bool {
    let outputs = tenrec_ops::find(op).map_or(&[][..], |op| &op.signature().outputs);
    outputs.get(slot).is_some_and(|output| output.is_ref)
}

/// Sharing host memory keeps kernels from reusing it. What a client can write to is copied.
async fn freeze(value: Value) -> Result<Value> {
    let value = to_host(smallvec![value], |_| true).get().await?.remove(0).stamped();
    ensure!(value.stamp().is_some(), ResourceExhausted, "there is no memory to copy a {value}");
    Ok(value)
}
