//! How coarsely a float32 product may be computed.

use std::fmt;
use std::str::FromStr;

use crate::{Error, Result, err};

/// What the operands of float32 matmuls and convolutions may be rounded to. It is a permission: a
/// device takes the fastest of this and the more exact ones. Coarser ones are greater.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Precision {
    /// Nothing is rounded.
    #[default]
    Float32,
    /// Operands keep 8 bits of their mantissa, and sums are float32.
    BFloat16,
    /// Operands are scaled to 8-bit integers, and sums are int32.
    Int8,
}

impl Precision {
    /// The most exact first.
    pub const ALL: [Precision; 3] = [Precision::Float32, Precision::BFloat16, Precision::Int8];

    /// Such as `bfloat16`.
    pub fn name(self) -> &'static str {
        match self {
            Precision::Float32 => "float32",
            Precision::BFloat16 => "bfloat16",
            Precision::Int8 => "int8",
        }
    }

    /// What `TENREC_PRECISION` says, or else float32.
    pub fn from_env() -> Result<Precision> {
        let given = crate::environment::variable("TENREC_PRECISION", str::parse)?;
        Ok(given.unwrap_or(Precision::Float32))
    }
}

impl fmt::Display for Precision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Precision {
    type Err = Error;

    fn from_str(text: &str) -> Result<Precision> {
        let found =
            Precision::ALL.into_iter().find(|it| it.name().eq_ignore_ascii_case(text.trim()));
        found.ok_or_else(|| err!("'{text}' is not a precision: choose float32, bfloat16 or int8"))
    }
}
