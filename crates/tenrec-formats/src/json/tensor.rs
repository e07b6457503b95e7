//! Tensors as nested arrays.

use std::str::FromStr;

use tenrec_core::{Bytes, DType, Result, Shape, Value, ensure, err};

use super::Json;
use super::syntax::Cursor;

/// A tensor without elements takes no memory, however many empty arrays spell it.
const MAX_EMPTY_ARRAYS: usize = 1 << 20;

/// Refuses a tensor that is empty and yet too large to write.
pub fn check_empty_rows(value: &Value) -> Result<()> {
    let lengths = value.shape().iter().take_while(|&&len| len > 0);
    let arrays = lengths.fold(1usize, |arrays, &len| arrays.saturating_mul(len));
    let fits = value.count() > 0 || arrays <= MAX_EMPTY_ARRAYS;
    ensure!(fits, ResourceExhausted, "{value} has too many empty rows for JSON");
    Ok(())
}

enum Elements {
    Floats(Vec<f32>),
    /// For every other type of float.
    Doubles(Vec<f64>),
    /// A `uint64` wraps.
    Integers(Vec<i64>),
    Bools(Vec<bool>),
    Strings(Vec<Bytes>),
}

/// Stacks rows of one shape into a tensor. A number must fit the type.
pub struct TensorReader {
    dtype: DType,
    elements: Elements,
    rows: usize,
    /// A row's length at each depth, once an array at that depth has ended.
    lengths: Vec<Option<usize>>,
    /// Whether the depth of the elements has been seen.
    has_rank: bool,
}

impl TensorReader {
    pub fn new(dtype: DType) -> TensorReader {
        let elements = match dtype {
            DType::F32 => Elements::Floats(Vec::new()),
            DType::Bool => Elements::Bools(Vec::new()),
            DType::String => Elements::Strings(Vec::new()),
            _ if dtype.is_integer() => Elements::Integers(Vec::new()),
            _ => Elements::Doubles(Vec::new()),
        };
        TensorReader { dtype, elements, rows: 0, lengths: Vec::new(), has_rank: false }
    }

    pub fn rows(&self) -> usize {
        self.rows
    }

    pub fn push(&mut self, row: Json<'_>) -> Result<()> {
        self.rows += 1;
        self.read(&mut Cursor::new(row.0), 0)
    }

    fn read(&mut self, cursor: &mut Cursor<'_>, depth: usize) -> Result<()> {
        let ragged = || err!("the arrays at depth {depth} differ in length");
        if depth == self.lengths.len() {
            if self.has_rank || cursor.peek() != b'[' {
                self.has_rank = true;
                return self.element(cursor.next().ok_or_else(ragged)?);
            }
            self.lengths.push(None);
        }
        ensure!(cursor.eat(b'['), "the arrays at depth {depth} differ in length");
        let mut length = 0;
        while cursor.peek() != b']' {
            self.read(cursor, depth + 1)?;
            length += 1;
        }
        cursor.eat(b']');
        self.has_rank = true;
        (*self.lengths[depth].get_or_insert(length) == length).then_some(()).ok_or_else(ragged)
    }

    fn element(&mut self, json: Json<'_>) -> Result<()> {
        let dtype = self.dtype;
        let unfit = || err!("{json} is no {dtype}");
        match &mut self.elements {
            Elements::Floats(all) => all.push(json.float(dtype)?),
            Elements::Doubles(all) => all.push(json.float(dtype)?),
            Elements::Integers(all) => {
                let number = json.whole_number().ok_or_else(unfit)?;
                let bits = 8 * dtype.size() as u32;
                let least = if dtype.is_unsigned() { 0 } else { -1i128 << (bits - 1) };
                let fits = (least..least + (1 << bits)).contains(&number);
                ensure!(fits, "{json} does not fit in {dtype}");
                all.push(number as i64);
            }
            Elements::Bools(all) => all.push(json.0.parse().map_err(|_| unfit())?),
            Elements::Strings(all) => all.push(json.bytes()?),
        }
        Ok(())
    }

    pub fn finish(self) -> Result<Value> {
        let dtype = self.dtype;
        let shape: Shape = [Some(self.rows)].into_iter().chain(self.lengths).flatten().collect();
        match self.elements {
            Elements::Floats(all) => Value::from_slice(shape, &all),
            Elements::Integers(all) => Value::from_i64s(dtype, shape, &all),
            Elements::Bools(all) => Value::from_bools(shape, &all),
            Elements::Strings(all) => Value::from_strings(shape, all),
            Elements::Doubles(all) => {
                let value = Value::from_f64s(dtype, shape, &all)?;
                for (given, held) in all.iter().zip(value.to_complexes()?) {
                    let fits = given.is_finite() == held.is_finite();
                    ensure!(fits, "{given:?} does not fit in {dtype}");
                }
                Ok(value)
            }
        }
    }
}

impl Json<'_> {
    /// The tensor of type `dtype` that this spells out.
    pub fn tensor(self, dtype: DType) -> Result<Value> {
        let mut reader = TensorReader::new(dtype);
        reader.push(self)?;
        let stacked = reader.finish()?;
        let shape = Shape::from(&stacked.shape()[1..]);
        stacked.reshaped(shape)
    }

    pub(super) fn float<T: FromStr + Into<f64> + Copy>(self, dtype: DType) -> Result<T> {
        let number: T = self.0.parse().map_err(|_| err!("{self} is no {dtype}"))?;
        let overflows = number.into().is_infinite() && !self.0.contains('I');
        ensure!(!overflows, "{self} does not fit in {dtype}");
        Ok(number)
    }

    /// Many writers spell 1 as `1.0`. That is taken as long as no other integer is read as the same float.
    fn whole_number(self) -> Option<i128> {
        let is_whole = |number: &f64| number.fract() == 0.0 && number.abs() < 2f64.powi(53);
        let rounded = || self.0.parse().ok().filter(is_whole).map(|number| number as i128);
        self.0.parse().ok().or_else(rounded)
    }
}
