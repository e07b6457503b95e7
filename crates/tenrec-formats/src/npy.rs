//! Writing NumPy's `.npy` files.

use std::io::Write;

use tenrec_core::{Bytes, DType, Result, Shape, Value, err};

pub const NPY_MAGIC: &[u8] = b"\x93NUMPY";

/// The letter that NumPy gives each dtype's kind, for those that it has.
pub fn npy_kind(dtype: DType) -> Option<char> {
    Some(match dtype {
        DType::Bool => 'b',
        DType::F16 | DType::F32 | DType::F64 => 'f',
        _ if dtype.is_complex() => 'c',
        _ if dtype.is_unsigned() => 'u',
        _ if dtype.is_integer() => 'i',
        _ => return None,
    })
}

/// Writes `value` as an `.npy` file. NumPy lacks bfloat16 and the 8-bit floats, which become
/// float32, and the 4-bit integers, which become int8.
pub fn write_npy(value: &Value, file: &mut dyn Write) -> Result<()> {
    let dtype = value.dtype();
    if dtype == DType::BF16 || dtype.is_compact() {
        let wider = if matches!(dtype, DType::I4 | DType::U4) { DType::I8 } else { DType::F32 };
        return write_npy(&Value::from_f64s(wider, value.shape(), &value.to_f64s()?)?, file);
    }
    if let Ok(strings) = value.strings() {
        let width = strings.iter().map(Bytes::len).max().unwrap_or(0).max(1);
        write_header(&format!("|S{width}"), value.shape(), file)?;
        for string in strings {
            file.write_all(string)?;
            file.write_all(&vec![0; width - string.len()])?;
        }
        return Ok(());
    }
    let kind = npy_kind(dtype.in_kernels()).filter(|_| !dtype.is_opaque());
    let kind = kind.ok_or_else(|| err!("a {dtype} cannot be saved"))?;
    let order = if dtype.size() == 1 { '|' } else { '<' };
    write_header(&format!("{order}{kind}{}", dtype.size()), value.shape(), file)?;
    Ok(file.write_all(value.bytes()?)?)
}

fn write_header(element: &str, shape: &Shape, file: &mut dyn Write) -> Result<()> {
    const PREFIX: usize = 10;
    let dims: String = shape.iter().map(|dim| format!("{dim}, ")).collect();
    let fields = format!("{{'descr': '{element}', 'fortran_order': False, 'shape': ({dims})}}");
    let length = (PREFIX + fields.len() + 1).next_multiple_of(64) - PREFIX;
    file.write_all(&[NPY_MAGIC, &[1, 0], &(length as u16).to_le_bytes()].concat())?;
    Ok(writeln!(file, "{fields:<0$}", length - 1)?)
}
