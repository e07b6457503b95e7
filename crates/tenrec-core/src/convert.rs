//! Reading and making values through the widest number types, so that host code need not be
//! generic over every dtype.

use crate::float8::{E4M3, E5M2};
use crate::{Bytes, Complex32, Complex64, DType, Element, Result, Shape, Value, bf16, f16};
use crate::{bail, ensure, err, try_with_capacity};

/// Expands `$body` with `$T` bound to the Rust type of each integer dtype; others take `$other`.
macro_rules! match_integer {
    ($dtype:expr, $T:ident => $body:expr, _ => $other:expr) => {
        match_integer!(@ $dtype, $T, $body, $other,
            I8 i8, I16 i16, I32 i32, I64 i64, U8 u8, U16 u16, U32 u32, U64 u64)
    };
    (@ $dtype:expr, $T:ident, $body:expr, $other:expr, $($variant:ident $rust:ty),+) => {
        match $dtype {
            $(DType::$variant => { type $T = $rust; $body })+
            _ => $other,
        }
    };
}

fn widen<T: Copy, Wide>(items: &[T], convert: impl Fn(T) -> Wide) -> Result<Vec<Wide>> {
    let mut wide = try_with_capacity(items.len())?;
    wide.extend(items.iter().map(|&item| convert(item)));
    Ok(wide)
}

fn narrow<Wide: Copy, T: Element>(
    dtype: DType,
    shape: Shape,
    items: &[Wide],
    convert: impl Fn(Wide) -> T,
) -> Result<Value> {
    ensure!(shape.count() == items.len(), "{} elements do not fill shape {shape}", items.len());
    let mut value = Value::zeros(dtype, shape)?;
    for (element, &item) in value.as_mut_slice()?.iter_mut().zip(items) {
        *element = convert(item);
    }
    Ok(value)
}

#[allow(clippy::unnecessary_cast)] // One arm of each `match_integer!` casts a type to itself.
impl Value {
    /// Integers or bools. A `uint64` above `i64::MAX` wraps, and [`from_i64s`](Self::from_i64s)
    /// wraps it back.
    pub fn to_i64s(&self) -> Result<Vec<i64>> {
        match self.dtype() {
            DType::Bool => widen(self.bytes()?, |byte| i64::from(byte != 0)),
            DType::I4 => widen(self.bytes()?, |byte| i64::from((byte << 4) as i8 >> 4)),
            DType::U4 => widen(self.bytes()?, |byte| i64::from(byte & 0xf)),
            DType::F8E5M2 | DType::F8E4M3 => bail!("expected integers, got {self}"),
            dtype => match_integer!(dtype.in_kernels(),
                T => widen(self.as_slice::<T>()?, |number| number as i64),
                _ => bail!("expected integers, got {self}")),
        }
    }

    /// Real numbers of any type.
    pub fn to_f64s(&self) -> Result<Vec<f64>> {
        match self.dtype() {
            DType::F8E5M2 => widen(self.bytes()?, |bits| E5M2.decode(bits)),
            DType::F8E4M3 => widen(self.bytes()?, |bits| E4M3.decode(bits)),
            DType::F16 => widen(self.as_slice()?, f16::to_f64),
            DType::BF16 => widen(self.as_slice()?, bf16::to_f64),
            DType::F32 => widen(self.as_slice::<f32>()?, f64::from),
            DType::F64 => widen(self.as_slice()?, |number| number),
            DType::U64 => widen(self.as_slice::<u64>()?, |number| number as f64),
            DType::C64 | DType::C128 => bail!("expected real numbers, got {self}"),
            _ => widen(&self.to_i64s()?, |number| number as f64),
        }
    }

    /// Numbers of any type.
    pub fn to_complexes(&self) -> Result<Vec<Complex64>> {
        match self.dtype() {
            DType::C64 => {
                widen(self.as_slice()?, |z: Complex32| Complex64::new(z.re.into(), z.im.into()))
            }
            DType::C128 => widen(self.as_slice()?, |z| z),
            _ => widen(&self.to_f64s()?, Complex64::from),
        }
    }

    pub fn to_bools(&self) -> Result<Vec<bool>> {
        ensure!(self.dtype() == DType::Bool, "expected bools, got {self}");
        widen(self.bytes()?, |byte| byte != 0)
    }

    fn check_single(&self) -> Result<()> {
        ensure!(self.count() == 1, "expected a scalar, got {self}");
        Ok(())
    }

    /// The only element, an integer or bool.
    pub fn to_i64(&self) -> Result<i64> {
        self.check_single()?;
        match self.dtype() {
            // Loop counters and conditions come this way, so they skip the vector.
            DType::I32 => Ok(self.as_slice::<i32>()?[0].into()),
            DType::Bool => Ok((self.bytes()?[0] != 0).into()),
            _ => Ok(self.to_i64s()?[0]),
        }
    }

    /// The only element, a real number.
    pub fn to_f64(&self) -> Result<f64> {
        self.check_single()?;
        Ok(self.to_f64s()?[0])
    }

    /// The only element, a string.
    pub fn to_bytes(&self) -> Result<&Bytes> {
        self.check_single()?;
        Ok(&self.strings()?[0])
    }

    /// The only element, a UTF-8 string.
    pub fn to_str(&self) -> Result<&str> {
        str::from_utf8(self.to_bytes()?).map_err(|_| err!("the string is not valid UTF-8"))
    }

    /// Numbers of type `dtype`. Integers that do not fit wrap.
    pub fn from_i64s(dtype: DType, shape: impl Into<Shape>, numbers: &[i64]) -> Result<Value> {
        Value::narrow_i64s(dtype, shape.into(), numbers)
    }

    /// Not generic, like [`narrow_f64s`](Self::narrow_f64s), so that its loops are compiled once.
    fn narrow_i64s(dtype: DType, shape: Shape, numbers: &[i64]) -> Result<Value> {
        ensure!(!dtype.is_opaque(), "{dtype} holds no numbers");
        if matches!(dtype, DType::I4 | DType::U4) {
            return narrow(dtype, shape, numbers, |number| number as u8 & 0xf);
        }
        match_integer!(if dtype.is_compact() { dtype } else { dtype.in_kernels() },
            T => narrow(dtype, shape, numbers, |number| number as T),
            _ => Value::from_f64s(dtype, shape, &widen(numbers, |number| number as f64)?))
    }

    /// Numbers of type `dtype`. For integer types they are truncated and saturate.
    pub fn from_f64s(dtype: DType, shape: impl Into<Shape>, numbers: &[f64]) -> Result<Value> {
        Value::narrow_f64s(dtype, shape.into(), numbers)
    }

    fn narrow_f64s(dtype: DType, shape: Shape, numbers: &[f64]) -> Result<Value> {
        ensure!(!dtype.is_opaque(), "{dtype} holds no numbers");
        match dtype {
            DType::F8E5M2 => narrow(dtype, shape, numbers, |number| E5M2.encode(number)),
            DType::F8E4M3 => narrow(dtype, shape, numbers, |number| E4M3.encode(number)),
            DType::I4 => narrow(dtype, shape, numbers, |x| (x as i8).clamp(-8, 7) as u8 & 0xf),
            DType::U4 => narrow(dtype, shape, numbers, |number| (number as u8).min(15)),
            DType::F16 => narrow(dtype, shape, numbers, f16::from_f64),
            DType::BF16 => narrow(dtype, shape, numbers, bf16::from_f64),
            DType::F32 => narrow(dtype, shape, numbers, |number| number as f32),
            DType::F64 => Value::from_slice(shape, numbers),
            DType::Bool => narrow(dtype, shape, numbers, |number| u8::from(number != 0.0)),
            _ => match_integer!(dtype.in_kernels(),
                T => narrow(dtype, shape, numbers, |number| number as T),
                _ => Value::from_complexes(dtype, shape, &widen(numbers, Complex64::from)?)),
        }
    }

    /// Numbers of type `dtype`. For real types the imaginary parts are dropped.
    pub fn from_complexes(
        dtype: DType,
        shape: impl Into<Shape>,
        numbers: &[Complex64],
    ) -> Result<Value> {
        let shape = shape.into();
        match dtype {
            DType::C64 => {
                narrow(dtype, shape, numbers, |z| Complex32::new(z.re as f32, z.im as f32))
            }
            DType::C128 => Value::from_slice(shape, numbers),
            _ => Value::from_f64s(dtype, shape, &widen(numbers, |z| z.re)?),
        }
    }

    /// The first `limit` elements in row-major order, as text for people: `[1 2 3 ...]`.
    pub fn summary(&self, limit: usize) -> String {
        let shown = self.count().min(limit);
        let head = self.clone().reshaped([self.count()]).and_then(|flat| flat.rows(0..shown));
        let Ok(words) = head.and_then(|head| head.words()) else {
            return "[not on the host]".into();
        };
        format!("[{}{}]", words.join(" "), if shown < self.count() { " ..." } else { "" })
    }

    fn words(&self) -> Result<Vec<String>> {
        fn show<T: ToString>(items: &[T]) -> Vec<String> {
            items.iter().map(T::to_string).collect()
        }
        Ok(match self.dtype() {
            DType::String => self
                .strings()?
                .iter()
                .map(|s| format!("{:?}", String::from_utf8_lossy(s)))
                .collect(),
            DType::Resource | DType::Variant => {
                self.objects()?.iter().map(|object| format!("<{}>", object.describe())).collect()
            }
            DType::Bool => show(&self.to_bools()?),
            DType::U64 => show(self.as_slice::<u64>()?),
            DType::F64 => show(self.as_slice::<f64>()?),
            DType::C64 => show(self.as_slice::<Complex32>()?),
            DType::C128 => show(self.as_slice::<Complex64>()?),
            dtype if dtype.is_float() || dtype.is_compact() => {
                show(&widen(&self.to_f64s()?, |number| number as f32)?)
            }
            _ => show(&self.to_i64s()?),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn small_integers_survive_every_number_type() {
        for &dtype in DType::ALL.iter().filter(|d| !d.is_opaque() && **d != DType::Bool) {
            let value = Value::from_i64s(dtype, [3], &[0, 1, 7]).unwrap();
            let parts: Vec<f64> = value.to_complexes().unwrap().iter().map(|z| z.re).collect();
            assert_eq!((value.dtype(), parts), (dtype, vec![0.0, 1.0, 7.0]));
        }
    }

    #[test]
    fn strings_are_not_numbers() {
        assert!(Value::string("1").to_i64s().is_err());
        assert!(Value::from_i64s(DType::String, [1], &[1]).is_err());
    }

    #[test]
    fn a_summary_shows_the_first_elements() {
        assert_eq!(Value::vector(&[0.1f32, 2.0, 3.0]).unwrap().summary(2), "[0.1 2 ...]");
    }
}
