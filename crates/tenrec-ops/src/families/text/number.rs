//! Numbers as text, and back.

use std::str::FromStr;

use tenrec_core::{Element, Threads};

use super::trim;
use super::writer::{Writer, write_each};
use crate::prelude::*;

/// Wider than any sensible field, and within what Rust's formatting takes.
const MAX_WIDTH: usize = 1 << 15;

pub(super) const OPS: &[Op] = &[
    Op::new(
        "StringToNumber",
        "string_tensor: string -> output: out_type",
        "out_type: {float32, float64, int32, int64, uint32, uint64} = float32",
    )
    .infer(infer::like_input)
    .host(|cx| {
        let texts = cx.input(0);
        Ok(smallvec![parse_on(
            cx.threads(),
            cx.output_dtype(0),
            texts.shape().clone(),
            texts.strings()?
        )?])
    }),
    Op::new(
        "AsString",
        "input: T -> output: string",
        "T: {reals, complexes, bool, variant, string}; precision: int = -1; \
         scientific: bool = false; shortest: bool = false; width: int = -1; fill: string = ''",
    )
    .infer(|cx| Format::of(cx.attrs, cx.dtype(0)).and(infer::like_input(cx)))
    .host(as_strings),
];

/// A float in C's hexadecimal notation, such as `-0x1.8p3`.
fn hexadecimal(text: &str) -> Option<f64> {
    let text = text.to_ascii_lowercase();
    let (sign, text) = text.split_once("0x").filter(|(sign, _)| matches!(*sign, "" | "+" | "-"))?;
    let (digits, exponent) = text.split_once('p').unwrap_or((text, "0"));
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    let mut digits = whole.chars().chain(fraction.chars()).map(|c| c.to_digit(16).map(f64::from));
    let number =
        digits.next()?.and_then(|first| digits.try_fold(first, |n, d| Some(n * 16.0 + d?)))?;
    let exponent =
        exponent.parse::<i32>().ok()?.checked_sub(i32::try_from(4 * fraction.len()).ok()?)?;
    Some(libm::scalbn(if sign == "-" { -number } else { number }, exponent))
}

fn parse_all<T: Element + FromStr>(
    threads: Threads<'_>,
    shape: Shape,
    texts: &[Bytes],
) -> Result<Value> {
    let parse = |text: &Bytes| {
        let number = str::from_utf8(trim(text)).ok().and_then(|text| {
            let as_hexadecimal = || hexadecimal(text)?.to_string().parse().ok();
            text.parse::<T>().ok().or_else(|| T::DTYPE.is_float().then(as_hexadecimal)?)
        });
        number.ok_or_else(|| err!("'{}' is not a valid {}", text.escape_ascii(), T::DTYPE))
    };
    ensure!(shape.count() == texts.len(), "{} strings do not fill shape {shape}", texts.len());
    threads.make(shape, 1, 20 * texts.len(), &|first, numbers: &mut [T]| {
        numbers
            .iter_mut()
            .zip(&texts[first..])
            .try_for_each(|(to, text)| parse(text).map(|x| *to = x))
    })
}

/// White space may surround each number.
pub(crate) fn parse_numbers(dtype: DType, shape: Shape, texts: &[Bytes]) -> Result<Value> {
    parse_on(Threads::default(), dtype, shape, texts)
}

fn parse_on(threads: Threads<'_>, dtype: DType, shape: Shape, texts: &[Bytes]) -> Result<Value> {
    match dtype {
        DType::F32 => parse_all::<f32>(threads, shape, texts),
        DType::F64 => parse_all::<f64>(threads, shape, texts),
        DType::I32 => parse_all::<i32>(threads, shape, texts),
        DType::I64 => parse_all::<i64>(threads, shape, texts),
        DType::U32 => parse_all::<u32>(threads, shape, texts),
        DType::U64 => parse_all::<u64>(threads, shape, texts),
        _ => bail!("text cannot be read as {dtype}"),
    }
}

/// C's `%f`, `%e` and `%g`.
#[derive(Clone, Copy)]
pub(super) enum Notation {
    Fixed,
    Scientific,
    Shortest,
}

impl Notation {
    pub fn write(self, number: f64, precision: usize) -> String {
        if !number.is_finite() {
            let sign = if number.is_sign_negative() { "-" } else { "" };
            return format!("{sign}{}", if number.is_nan() { "nan" } else { "inf" });
        }
        let parts = |decimals: usize| {
            let text = format!("{number:.decimals$e}");
            let (digits, exponent) = text.split_once('e').unwrap_or_default();
            (digits.to_owned(), exponent.parse::<i64>().unwrap_or_default())
        };
        let trimmed = |digits: String| match digits.contains('.') {
            true => digits.trim_end_matches('0').trim_end_matches('.').to_owned(),
            false => digits,
        };
        let (digits, exponent) = match self {
            Notation::Fixed => return format!("{number:.precision$}"),
            Notation::Scientific => parts(precision),
            Notation::Shortest => {
                let decimals = precision.saturating_sub(1);
                let (digits, exponent) = parts(decimals);
                if (-4..=decimals as i64).contains(&exponent) {
                    let decimals = (decimals as i64 - exponent) as usize;
                    return trimmed(Notation::Fixed.write(number, decimals));
                }
                (trimmed(digits), exponent)
            }
        };
        format!("{digits}e{exponent:+03}")
    }
}

/// A conversion of C's `printf`.
struct Format<'a> {
    notation: Notation,
    precision: usize,
    width: usize,
    flag: &'a str,
}

impl<'a> Format<'a> {
    fn of(attrs: &'a Attrs, dtype: DType) -> Result<Format<'a>> {
        let (precision, width) = (attrs.size("precision").ok(), attrs.size("width").unwrap_or(0));
        let notation = match (attrs.bool("scientific")?, attrs.bool("shortest")?) {
            (false, false) => Notation::Fixed,
            (true, false) => Notation::Scientific,
            (false, true) => Notation::Shortest,
            (true, true) => bail!("'scientific' and 'shortest' exclude each other"),
        };
        let is_plain = matches!(notation, Notation::Fixed) && precision.is_none();
        let takes_any = dtype.is_float() || dtype.is_complex() || dtype == DType::String;
        ensure!(is_plain || takes_any, "{dtype} takes neither a precision nor a notation");
        let (flag, precision) = (attrs.str("fill")?, precision.unwrap_or(6));
        let flags = ["", " ", "+", "-", "0", "#"];
        ensure!(flags.contains(&flag), "'fill' is '{flag}', but must be one of {flags:?}");
        ensure!(width.max(precision) <= MAX_WIDTH, "width and precision end at {MAX_WIDTH}");
        Ok(Format { notation, precision, width, flag })
    }

    fn float(&self, number: f64) -> String {
        let mut text = self.notation.write(number, self.precision);
        // This flag asks for a decimal point even when no digit follows it.
        if self.flag == "#" && number.is_finite() && !text.contains('.') {
            text.insert(text.find('e').unwrap_or(text.len()), '.');
        }
        self.pad(&text, true)
    }

    /// Like [`float`](Self::float), and without its allocations for the usual numbers and formats.
    fn write_float(&self, number: f64, writer: &mut Writer) -> Result<()> {
        let is_plain =
            matches!(self.notation, Notation::Fixed) && self.is_bare() && self.precision <= 9;
        if !(is_plain && (1e-20..1e9).contains(&number.abs())) {
            return writer.write(self.float(number).as_bytes());
        }
        // The number in units of its last decimal, which is exact in 128 bits, rounded to even.
        let (bits, unit) = (number.abs().to_bits(), 10u64.pow(self.precision as u32));
        let (scaled, shift) =
            (u128::from(bits & ((1 << 52) - 1) | 1 << 52) * u128::from(unit), 1075 - (bits >> 52));
        let units = (scaled + (1 << (shift - 1)) - 1 + (scaled >> shift & 1)) >> shift;
        write_decimal(number < 0.0, units as u64, self.precision, writer)
    }

    fn is_bare(&self) -> bool {
        self.width == 0 && self.flag.is_empty()
    }

    fn pad(&self, number: &str, is_signed: bool) -> String {
        let (sign, digits) = match (number.strip_prefix('-'), self.flag) {
            (Some(digits), _) => ("-", digits),
            (None, " " | "+") if is_signed => (self.flag, number),
            (None, _) => ("", number),
        };
        let missing = self.width.saturating_sub(sign.len() + digits.len());
        match self.flag {
            "-" => format!("{sign}{digits}{}", " ".repeat(missing)),
            "0" if !matches!(digits, "nan" | "inf") => {
                format!("{sign}{}{digits}", "0".repeat(missing))
            }
            _ => format!("{}{sign}{digits}", " ".repeat(missing)),
        }
    }
}

/// Writes `units`, with a point before the last `decimals` digits if there are any.
fn write_decimal(
    is_negative: bool,
    mut units: u64,
    decimals: usize,
    writer: &mut Writer,
) -> Result<()> {
    let (mut text, mut start) = ([b'-'; 24], 24);
    for digit in 0.. {
        if digit == decimals && digit > 0 {
            start -= 1;
            text[start] = b'.';
        }
        start -= 1;
        (text[start], units) = (b'0' + (units % 10) as u8, units / 10);
        if units == 0 && digit >= decimals {
            break;
        }
    }
    writer.write(&text[start - usize::from(is_negative)..])
}

pub(super) fn each<T>(items: &[T], write: impl Fn(&T) -> String) -> Vec<Bytes> {
    items.iter().map(|item| write(item).into()).collect()
}

fn as_strings(cx: &mut HostCall<'_>) -> Result<Values> {
    let input = cx.input(0);
    let format = Format::of(cx.attrs, input.dtype())?;
    // The padding alone may be more than there is room for.
    tenrec_core::Charge::new(input.count().saturating_mul(format.width.max(format.precision)))?;
    let strings = match input.dtype() {
        DType::String => {
            let pad = |text: &Bytes| {
                let spaces = &vec![b' '; format.width.saturating_sub(text.len())][..];
                if format.flag == "-" { [text, spaces] } else { [spaces, text] }.concat().into()
            };
            input.strings()?.iter().map(pad).collect()
        }
        DType::Variant => each(input.objects()?, |object| object.describe()),
        DType::Bool => each(&input.to_bools()?, bool::to_string),
        dtype if dtype.is_complex() => each(&input.to_complexes()?, |z| {
            format!("({},{})", format.float(z.re), format.float(z.im))
        }),
        dtype if dtype.is_float() => {
            let numbers = input.to_f64s()?;
            return write_each(cx, 30, &|at, writer| format.write_float(numbers[at], writer));
        }
        dtype => {
            let (numbers, is_signed) = (input.to_i64s()?, !dtype.is_unsigned());
            return write_each(cx, 20, &|at, writer| {
                let is_negative = is_signed && numbers[at] < 0;
                let size =
                    if is_negative { numbers[at].unsigned_abs() } else { numbers[at] as u64 };
                if format.is_bare() {
                    return write_decimal(is_negative, size, 0, writer);
                }
                let text = format!("{}{size}", if is_negative { "-" } else { "" });
                writer.write(format.pad(&text, is_signed).as_bytes())
            });
        }
    };
    Ok(smallvec![Value::from_strings(input.shape(), strings)?])
}
