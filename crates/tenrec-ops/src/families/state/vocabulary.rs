//! The text files that lookup tables are filled from.

use crate::families::text::parse_numbers;
use crate::prelude::*;

/// The keys and the values in `content`, as the attrs of `InitializeTableFromTextFile` pick them.
pub(super) fn read(
    content: &Bytes,
    attrs: &Attrs,
    [keys, values]: [DType; 2],
) -> Result<[Value; 2]> {
    let lines = first_lines(content, attrs.size("vocab_size").ok())?;
    Ok([column(attrs, "key_index", &lines, keys)?, column(attrs, "value_index", &lines, values)?])
}

/// The first `wanted` lines, or all, without their line ends.
fn first_lines(content: &Bytes, wanted: Option<usize>) -> Result<Vec<Bytes>> {
    let mut lines = Vec::new();
    for line in content.split_inclusive(|&byte| byte == b'\n').take(wanted.unwrap_or(usize::MAX)) {
        let line = line.strip_suffix(b"\n").unwrap_or(line);
        let line = line.strip_suffix(b"\r").unwrap_or(line);
        ensure!(!line.is_empty(), "line {} is empty", lines.len() + 1);
        lines.push(content.slice_ref(line));
    }
    let (found, wanted) = (lines.len(), wanted.unwrap_or(1));
    ensure!(found >= wanted, "expected at least {wanted} lines, but there are {found}");
    Ok(lines)
}

/// What the attr called `index` picks from each line: a field, the line's number or all of it.
fn column(attrs: &Attrs, index: &str, lines: &[Bytes], dtype: DType) -> Result<Value> {
    let &[delimiter] = &attrs.bytes("delimiter")?[..] else { bail!("a delimiter is one byte") };
    let fields = match attrs.int(index)? {
        -2 => lines.to_vec(),
        -1 => {
            ensure!(dtype == DType::I64, "line numbers are int64, but the table needs {dtype}");
            let offset = attrs.int("offset")?;
            let numbers = (0..lines.len() as i64).map(|line| line.wrapping_add(offset));
            return Value::vector(&numbers.collect::<Vec<_>>());
        }
        field => {
            let pick = |(number, line): (usize, &Bytes)| {
                let text = line.split(|&byte| byte == delimiter).nth(field as usize);
                let text = text.ok_or_else(|| err!("line {} has no field {field}", number + 1))?;
                Ok(line.slice_ref(text))
            };
            lines.iter().enumerate().map(pick).collect::<Result<_>>()?
        }
    };
    match dtype {
        DType::String => Value::from_strings([fields.len()], fields),
        _ => parse_numbers(dtype, [fields.len()].into(), &fields),
    }
}
