//! VHLO's attributes, and the dictionaries and strings of MLIR itself.

use tenrec_core::{DType, MAX_RANK, Result, Shape, Value, try_filled};

use super::cursor::{Cursor, damaged, entry};
use super::{Module, Op};

/// Longer lists of axes or sizes are damage.
const MAX_LIST: usize = 2 * MAX_RANK;

#[derive(Clone, Copy)]
pub struct Attribute<'m, 'a> {
    module: &'m Module<'a>,
    /// Equal attributes have the same.
    pub index: usize,
}

impl<'a> Module<'a> {
    /// The attribute of `op` that is called `name`. Newer files keep an op's own attributes as
    /// `properties`, without their names, which are these in alphabetical order.
    pub fn attribute_of(
        &self,
        op: &Op<'_>,
        properties: &str,
        name: &str,
    ) -> Result<Attribute<'_, 'a>> {
        let position = properties.split_whitespace().position(|property| property == name);
        match (op.properties.zip(position), op.dictionary) {
            (Some((all, position)), _) => {
                let mut all = Cursor(entry(&self.properties, all)?);
                let index = (0..=position).try_fold(0, |_, _| all.index())?;
                Ok(Attribute { module: self, index })
            }
            (None, Some(index)) => Attribute { module: self, index }.get(name),
            (None, None) => Err(missing(name)),
        }
    }
}

fn missing(name: &str) -> tenrec_core::Error {
    damaged(format_args!("the attribute '{name}' is missing"))
}

fn other_than<T>(wanted: &str) -> Result<T> {
    Err(damaged(format_args!("an attribute is not {wanted}")))
}

impl<'m, 'a> Attribute<'m, 'a> {
    /// Its dialect, the code of its kind, and the rest.
    fn open(self) -> Result<(&'a str, u64, Cursor<'a>)> {
        let mut encoding = *entry(&self.module.attributes, self.index)?;
        Ok((encoding.dialect, encoding.bytes.number()?, encoding.bytes))
    }

    fn inner(self, at: &mut Cursor<'_>) -> Result<Attribute<'m, 'a>> {
        Ok(Attribute { index: at.index()?, ..self })
    }

    pub fn str(self) -> Result<&'a str> {
        let (("vhlo", 14, mut rest) | ("builtin", 2, mut rest)) = self.open()? else {
            return other_than("a string");
        };
        entry(&self.module.strings, rest.index()?).copied()
    }

    /// An integer, a bool, or the number of a case of an enum.
    pub fn int(self) -> Result<i64> {
        match self.open()? {
            ("vhlo", 2..=5 | 7 | 12 | 13 | 16, mut rest) => Ok(rest.number()? as i64),
            ("vhlo", 9, mut rest) => match self.module.dtype(rest.index()?)? {
                DType::I32 => Ok((rest.signed()? as i32).into()),
                dtype if dtype.size() == 1 => Ok(rest.byte()?.into()),
                _ => rest.signed(),
            },
            _ => other_than("an integer"),
        }
    }

    /// The first item of an array.
    pub fn first(self) -> Result<Attribute<'m, 'a>> {
        let ("vhlo", 1, mut rest) = self.open()? else { return other_than("an array") };
        rest.index().and_then(|_count| self.inner(&mut rest))
    }

    /// An entry of a dictionary.
    pub fn get(self, name: &str) -> Result<Attribute<'m, 'a>> {
        let (("vhlo", 6, mut rest) | ("builtin", 1, mut rest)) = self.open()? else {
            return other_than("a dictionary");
        };
        for _ in 0..rest.index()?.min(MAX_LIST) {
            let (key, value) = (self.inner(&mut rest)?, self.inner(&mut rest)?);
            if key.str()? == name {
                return Ok(value);
            }
        }
        Err(missing(name))
    }

    /// A tensor's shape and elements. If those are all the same, they are one scalar.
    pub fn tensor(self) -> Result<(Shape, Value)> {
        let ("vhlo", 15, mut rest) = self.open()? else { return other_than("a tensor") };
        let (declared, bytes) = (self.module.tensor_type(rest.index()?)?, rest.blob()?);
        let Some(shape): Option<Shape> = declared.dims.iter().copied().collect() else {
            return other_than("of a known shape");
        };
        let (dtype, count) = (declared.dtype, shape.checked_count()?);
        let value = match (dtype, bytes) {
            _ if count == 0 => Value::zeros(dtype, []),
            (DType::Bool, &[all]) if count == 1 || count > 8 || all == 0 || all == 0xff => {
                Value::from_bools([], &[all != 0])
            }
            (DType::Bool, bits) if bits.len() == count.div_ceil(8) => {
                let bit = |at: usize| bits[at / 8] >> (at % 8) & 1 == 1;
                Value::from_bools(&shape, &Vec::from_iter((0..count).map(bit)))
            }
            _ if bytes.len() == dtype.size() => Value::from_bytes(dtype, [], bytes),
            _ => Value::from_bytes(dtype, &shape, bytes),
        };
        Ok((shape, value.map_err(damaged)?))
    }

    /// The elements of a short tensor of integers or bools.
    pub fn ints(self) -> Result<Vec<i64>> {
        match self.tensor()? {
            (shape, _) if shape.count() > MAX_LIST => other_than("short"),
            (shape, value) if value.shape().rank() == 0 => {
                try_filled(value.to_i64()?, shape.count())
            }
            (_, value) => value.to_i64s(),
        }
    }
}
