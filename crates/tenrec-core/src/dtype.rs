//! Element types.

use std::fmt;

use crate::{Complex32, Complex64, bf16, f16};

macro_rules! dtypes {
    ($($variant:ident = $number:literal, $name:literal, $size:literal;)+) => {
        /// The type of a tensor's elements. The numbers are those of `TF_DataType`.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        #[repr(u8)]
        #[non_exhaustive]
        pub enum DType { $($variant = $number),+ }

        impl DType {
            /// Every element type, by ascending number.
            pub const ALL: &[DType] = &[$(DType::$variant),+];

            /// The name that TensorFlow's Python API uses, such as `float32`.
            pub const fn name(self) -> &'static str {
                match self { $(DType::$variant => $name),+ }
            }

            /// Bytes per element; 0 for strings, resources and variants.
            #[inline]
            pub const fn size(self) -> usize {
                match self { $(DType::$variant => $size),+ }
            }

            /// The type with this `TF_DataType` number.
            pub const fn from_number(number: i32) -> Option<DType> {
                match number { $($number => Some(DType::$variant),)+ _ => None }
            }
        }
    };
}

dtypes! {
    F32 = 1, "float32", 4;
    F64 = 2, "float64", 8;
    I32 = 3, "int32", 4;
    U8 = 4, "uint8", 1;
    I16 = 5, "int16", 2;
    I8 = 6, "int8", 1;
    String = 7, "string", 0;
    C64 = 8, "complex64", 8;
    I64 = 9, "int64", 8;
    Bool = 10, "bool", 1;
    QI8 = 11, "qint8", 1;
    QU8 = 12, "quint8", 1;
    QI32 = 13, "qint32", 4;
    BF16 = 14, "bfloat16", 2;
    QI16 = 15, "qint16", 2;
    QU16 = 16, "quint16", 2;
    U16 = 17, "uint16", 2;
    C128 = 18, "complex128", 16;
    F16 = 19, "float16", 2;
    Resource = 20, "resource", 0;
    Variant = 21, "variant", 0;
    U32 = 22, "uint32", 4;
    U64 = 23, "uint64", 8;
    F8E5M2 = 24, "float8_e5m2", 1;
    F8E4M3 = 25, "float8_e4m3fn", 1;
    I4 = 29, "int4", 1;
    U4 = 30, "uint4", 1;
}

impl DType {
    /// The type with this [`name`](DType::name).
    pub fn from_name(name: &str) -> Option<DType> {
        DType::ALL.iter().copied().find(|dtype| dtype.name() == name)
    }

    /// Real floating point, of 16 bits or more.
    #[inline]
    pub const fn is_float(self) -> bool {
        matches!(self, DType::F16 | DType::BF16 | DType::F32 | DType::F64)
    }

    pub const fn is_complex(self) -> bool {
        matches!(self, DType::C64 | DType::C128)
    }

    /// Signed or unsigned, of 8 bits or more, but neither bool nor quantized.
    pub const fn is_integer(self) -> bool {
        self.is_unsigned() || matches!(self, DType::I8 | DType::I16 | DType::I32 | DType::I64)
    }

    pub const fn is_unsigned(self) -> bool {
        matches!(self, DType::U8 | DType::U16 | DType::U32 | DType::U64)
    }

    /// 8-bit floats and 4-bit integers, which take a byte each. They can be moved and cast, but
    /// have no arithmetic.
    #[inline]
    pub const fn is_compact(self) -> bool {
        matches!(self, DType::F8E5M2 | DType::F8E4M3 | DType::I4 | DType::U4)
    }

    /// Strings, resources and variants: elements that are not plain bytes.
    #[inline]
    pub const fn is_opaque(self) -> bool {
        self.size() == 0
    }

    /// The type of a complex number's parts; any other type is its own.
    #[doc(hidden)]
    pub const fn real(self) -> DType {
        match self {
            DType::C64 => DType::F32,
            DType::C128 => DType::F64,
            other => other,
        }
    }

    /// The type that kernels see. Quantized types are their integers, compact ones their bytes,
    /// and opaque elements pass through primitives as indices into a table that the runtime keeps.
    #[doc(hidden)]
    pub const fn in_kernels(self) -> DType {
        match self {
            DType::QI8 => DType::I8,
            DType::QU8 | DType::F8E5M2 | DType::F8E4M3 | DType::I4 | DType::U4 => DType::U8,
            DType::QI16 => DType::I16,
            DType::QU16 => DType::U16,
            DType::QI32 => DType::I32,
            DType::String | DType::Resource | DType::Variant => DType::U32,
            other => other,
        }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// A Rust number that a tensor can hold. Bools are read as `u8`, where any byte but 0 is true,
/// because memory that C wrote need not hold valid Rust `bool`s.
pub trait Element: bytemuck::Pod + Default + PartialEq + fmt::Debug + Send + Sync {
    const DTYPE: DType;
}

macro_rules! elements {
    ($($rust:ty => $dtype:ident),+) => {
        $(impl Element for $rust { const DTYPE: DType = DType::$dtype; })+
    };
}

elements! {
    f16 => F16, bf16 => BF16, f32 => F32, f64 => F64, Complex32 => C64, Complex64 => C128,
    i8 => I8, i16 => I16, i32 => I32, i64 => I64, u8 => U8, u16 => U16, u32 => U32, u64 => U64
}

/// One number of any plain type, compared and hashed by its bits.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Scalar {
    dtype: DType,
    bytes: [u8; 16],
}

impl Scalar {
    /// The number whose little-endian encoding begins `bytes`.
    pub fn from_bytes(dtype: DType, bytes: &[u8]) -> Scalar {
        let mut scalar = Scalar { dtype, bytes: [0; 16] };
        scalar.bytes[..dtype.size()].copy_from_slice(&bytes[..dtype.size()]);
        scalar
    }

    pub fn new<T: Element>(number: T) -> Scalar {
        Scalar::from_bytes(T::DTYPE, bytemuck::bytes_of(&number))
    }

    pub fn dtype(&self) -> DType {
        self.dtype
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes[..self.dtype.size()]
    }

    /// The number, if its type is `T`.
    pub fn get<T: Element>(&self) -> Option<T> {
        (self.dtype == T::DTYPE).then(|| bytemuck::pod_read_unaligned(self.bytes()))
    }
}

impl fmt::Debug for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.get::<f32>() {
            Some(number) => write!(f, "{number}f32"),
            None => write!(f, "{}{:02x?}", self.dtype, self.bytes()),
        }
    }
}
