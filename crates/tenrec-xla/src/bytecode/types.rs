//! VHLO's types.

use std::rc::Rc;

use tenrec_core::{DType, Dim, MAX_RANK, Result, bail, ensure, err};

use super::Module;
use super::cursor::{Cursor, damaged, entry};

/// The codes that begin an encoding.
const COMPLEX: u64 = 1;
const TENSOR: u64 = 20;
const TOKEN: u64 = 22;

/// The types of elements, by TensorFlow's names where it has them. Then those that are no tensors.
#[rustfmt::skip]
const NAMES: &[(u64, &str)] = &[
    (0, "bool"), (2, "bfloat16"), (3, "float16"), (4, "float32"), (5, "float64"), (9, "int64"),
    (10, "int4"), (11, "int8"), (12, "int16"), (13, "int32"), (14, "int64"), (31, "int2"),
    (15, "uint4"), (16, "uint8"), (17, "uint16"), (18, "uint32"), (19, "uint64"), (32, "uint2"),
    (6, "float8_e4m3fn"), (7, "float8_e5m2"), (27, "float8_e4m3fnuz"), (28, "float8_e5m2fnuz"),
    (29, "float8_e4m3b11fnuz"), (35, "float8_e4m3"), (36, "float8_e3m4"), (40, "float8_e8m0fnu"),
    (37, "float4_e2m1fn"), (38, "float6_e2m3fn"), (39, "float6_e3m2fn"), (34, "tf32"),
    (24, "uniform quantized"), (30, "uniform quantized per axis"),
    (21, "bounded tensor"), (23, "tuple"), (25, "unranked tensor"), (41, "buffer"), (42, "future"),
];

#[derive(Clone)]
pub struct TensorType {
    pub dtype: DType,
    pub dims: Rc<[Dim]>,
    /// A token only orders effects. It is passed around as a bool that nothing reads.
    pub is_token: bool,
}

impl TensorType {
    pub fn scalar(dtype: DType) -> TensorType {
        TensorType { dtype, dims: Rc::new([]), is_token: false }
    }
}

impl<'a> Module<'a> {
    fn encoded_type(&self, index: usize) -> Result<(u64, Cursor<'a>)> {
        let mut encoding = *entry(&self.types, index)?;
        ensure!(encoding.dialect == "vhlo", Unimplemented, "with a type from outside StableHLO");
        Ok((encoding.bytes.number()?, encoding.bytes))
    }

    pub(super) fn tensor_type(&self, index: usize) -> Result<TensorType> {
        let mut rest = match self.encoded_type(index)? {
            (TENSOR, rest) => rest,
            (TOKEN, _) => {
                return Ok(TensorType { is_token: true, ..TensorType::scalar(DType::Bool) });
            }
            (other, _) => return named(other).and(Err(damaged("a value is no tensor"))),
        };
        let dims = rest.list(|rest| match rest.signed()? {
            i64::MIN => Ok(None),
            size @ 0..=0x7fff_ffff => Ok(Some(size as usize)),
            size => bail!(ResourceExhausted, "an axis has a size of {size}"),
        })?;
        ensure!(dims.len() <= MAX_RANK, ResourceExhausted, "a tensor has over {MAX_RANK} axes");
        Ok(TensorType { dtype: self.dtype(rest.index()?)?, dims: dims.into(), is_token: false })
    }

    pub(super) fn dtype(&self, index: usize) -> Result<DType> {
        let (code, mut rest) = self.encoded_type(index)?;
        if code != COMPLEX {
            return named(code);
        }
        match named(self.encoded_type(rest.index()?)?.0)? {
            DType::F32 => Ok(DType::C64),
            DType::F64 => Ok(DType::C128),
            part => Err(damaged(format_args!("complex numbers are made of {part}"))),
        }
    }
}

fn named(code: u64) -> Result<DType> {
    let found = NAMES.iter().find(|(known, _)| *known == code);
    let (_, name) = found.ok_or_else(|| damaged(format_args!("no type has the code {code}")))?;
    DType::from_name(name).ok_or_else(|| err!(Unimplemented, "with the type {name}"))
}
