//! The elements of a string tensor. Padded batches are mostly empty strings, and copying or
//! dropping a [`Bytes`] is an indirect call, so empty ones are passed over.

use std::mem::{forget, replace};

use crate::{Bytes, Charge, Result, Shape, Value, err, try_with_capacity};

pub(crate) struct Strings(pub Vec<Bytes>, #[expect(dead_code, reason = "it is only held")] Charge);

impl Strings {
    /// Under a cap the text is copied into one block. A part of a longer string would otherwise
    /// keep more alive than it is charged for.
    pub fn new(mut strings: Vec<Bytes>) -> Result<Strings> {
        if !Charge::is_capped() {
            return Ok(Strings(strings, Charge::default()));
        }
        let len = strings.iter().map(Bytes::len).fold(0, usize::saturating_add);
        let mut block = try_with_capacity(len)?;
        let charge = Charge::new(len + size_of::<Strings>() + size_of_val(&strings[..]))?;
        strings.iter().for_each(|string| block.extend_from_slice(string));
        let mut block = Bytes::from(block);
        strings.iter_mut().for_each(|string| *string = block.split_to(string.len()));
        Ok(Strings(strings, charge))
    }

    pub fn single(text: Bytes) -> Strings {
        let charge = Charge::regardless(text.len() + size_of::<Strings>() + size_of::<Bytes>());
        Strings(vec![text], charge)
    }
}

/// The strings that an op has made so far. Each counts against the cap at once, so an op whose
/// result is far larger than its inputs stops in time.
#[derive(Default)]
pub struct NewStrings {
    strings: Vec<Bytes>,
    charge: Charge,
}

impl NewStrings {
    /// A tensor of `shape` that holds `strings`.
    pub fn collect(
        shape: impl Into<Shape>,
        strings: impl IntoIterator<Item = Result<Bytes>>,
    ) -> Result<Value> {
        let (shape, mut made) = (shape.into(), NewStrings::default());
        made.reserve(shape.checked_count()?)?;
        strings.into_iter().try_for_each(|string| made.push(string?))?;
        made.into_value(shape)
    }

    /// All of `parts`, one after another.
    pub fn joined(mut parts: Vec<NewStrings>) -> Result<NewStrings> {
        if parts.len() == 1 {
            return Ok(parts.swap_remove(0));
        }
        let mut strings = try_with_capacity(parts.iter().map(NewStrings::count).sum())?;
        let mut charge = Charge::default();
        for mut part in parts {
            strings.append(&mut part.strings);
            charge.absorb(part.charge);
        }
        Ok(NewStrings { strings, charge })
    }

    /// Makes room for `count` more.
    #[inline]
    pub fn reserve(&mut self, count: usize) -> Result<()> {
        self.charge.grow(count.saturating_mul(size_of::<Bytes>()))?;
        let reserved = self.strings.try_reserve(count);
        reserved.map_err(|_| err!(ResourceExhausted, "out of memory for {count} strings"))
    }

    /// Adds one of those that there is room for.
    #[inline]
    pub fn push(&mut self, string: Bytes) -> Result<()> {
        self.charge.grow(string.len())?;
        self.strings.push(string);
        Ok(())
    }

    pub fn count(&self) -> usize {
        self.strings.len()
    }

    pub fn into_value(self, shape: impl Into<Shape>) -> Result<Value> {
        drop(self.charge);
        Value::from_strings(shape, self.strings)
    }
}

impl Drop for Strings {
    fn drop(&mut self) {
        let blank = Bytes::new().as_ptr();
        for string in self.0.drain(..) {
            if string.is_empty() && string.as_ptr() == blank {
                forget(string);
            }
        }
    }
}

/// Shares the first `count` of `strings`.
#[inline]
pub fn share_strings<'a>(
    count: usize,
    strings: impl Iterator<Item = &'a Bytes>,
) -> Result<Vec<Bytes>> {
    let mut shared = try_with_capacity(count)?;
    shared.resize_with(count, Bytes::new);
    strings.enumerate().filter(|(_, string)| !string.is_empty()).for_each(|(at, string)| {
        if let Some(slot) = shared.get_mut(at) {
            forget(replace(slot, string.clone()));
        }
    });
    Ok(shared)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    #[test]
    fn shared_strings_are_equal_and_release_their_memory() {
        let owner: Arc<[u8]> = Arc::from(&b"text"[..]);
        let mut emptied = Bytes::from_owner(owner.clone());
        emptied.truncate(0);
        let strings =
            Strings::new(vec![Bytes::new(), Bytes::from_owner(owner.clone()), emptied]).unwrap();
        let shared = Strings::new(share_strings(3, strings.0.iter()).unwrap()).unwrap();
        assert_eq!(shared.0, ["", "text", ""]);
        drop((strings, shared));
        assert_eq!(Arc::strong_count(&owner), 1);
    }
}
