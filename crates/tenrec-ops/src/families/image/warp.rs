//! Projective transforms of images: shifts, rotations, shears and changes of perspective.

use tenrec_core::{Element, vectors};

use super::size_input;
use crate::prelude::*;

const fn transform(name: &'static str, arguments: &'static str) -> Op {
    let attrs = "dtype: {floats, uint8, int32, int64}; interpolation: string; \
        fill_mode: string = 'CONSTANT'";
    Op::new(name, arguments, attrs).infer(shape).host(warp)
}

pub(super) const OPS: &[Op] = &[
    transform(
        "ImageProjectiveTransformV2",
        "images: dtype, transforms: float32, output_shape: int32 -> transformed_images: dtype",
    ),
    transform(
        "ImageProjectiveTransformV3",
        "images: dtype, transforms: float32, output_shape: int32, fill_value: float32 \
         -> transformed_images: dtype",
    ),
];

/// What lies beyond the edge of an image.
#[derive(Clone, Copy)]
enum Fill {
    Constant,
    Nearest,
    Reflect,
    Wrap,
}

impl Fill {
    fn of(attrs: &Attrs) -> Result<Fill> {
        Ok(match attrs.str("fill_mode")? {
            "CONSTANT" => Fill::Constant,
            "NEAREST" => Fill::Nearest,
            "REFLECT" => Fill::Reflect,
            "WRAP" => Fill::Wrap,
            mode => {
                bail!("'fill_mode' must be CONSTANT, NEAREST, REFLECT or WRAP, but is '{mode}'")
            }
        })
    }

    /// The position that stands in for `at` on an axis of `side` pixels.
    #[inline(always)]
    fn fold(self, at: f32, side: usize) -> f32 {
        let (side, last) = (side as f32, (side as f32 - 1.0).max(0.0));
        let folded = match self {
            Fill::Constant => return at,
            Fill::Nearest => at,
            _ if last == 0.0 || (0.0..=last).contains(&at) => at,
            Fill::Reflect => match at % (2.0 * side) {
                phase if phase < -side => phase + 2.0 * side,
                phase if at < 0.0 => -phase - 1.0,
                phase if phase >= side => 2.0 * side - phase - 1.0,
                phase => phase,
            },
            // TensorFlow counts the turns in steps of `last`, but moves by whole sides.
            Fill::Wrap if at < 0.0 => at + side * ((-at / last).trunc() + 1.0),
            Fill::Wrap => at - side * (at / last).trunc(),
        };
        folded.clamp(0.0, last)
    }
}

fn is_bilinear(attrs: &Attrs) -> Result<bool> {
    match attrs.str("interpolation")? {
        "BILINEAR" => Ok(true),
        "NEAREST" => Ok(false),
        other => bail!("'interpolation' must be BILINEAR or NEAREST, but is '{other}'"),
    }
}

fn shape(cx: &Infer<'_>) -> Result<Shapes> {
    is_bilinear(cx.attrs).and(Fill::of(cx.attrs))?;
    let ([batch, _, _, channels], [transforms, terms]) = (cx.dims(0)?, cx.dims(1)?);
    infer::same_dim("the numbers in a transform", terms, Some(8))?;
    if transforms != Some(1) {
        infer::same_dim("the numbers of transforms, unless 1, and of images", transforms, batch)?;
    }
    (3..cx.inputs.len()).try_for_each(|fill_value| cx.check_scalar(fill_value))?;
    let [height, width] = size_input(cx, 2)?;
    infer::one([batch, height, width, channels])
}

fn warp(cx: &mut HostCall<'_>) -> Result<Values> {
    let (images, dtype) = (cx.input(0), cx.output_dtype(0));
    let background = cx.inputs.get(3).map_or(Ok(0.0), Value::to_f64)?;
    let background = Value::from_f64s(dtype, [], &[background])?.to_f64()?;
    let result = match dtype {
        DType::U8 => warp_as(cx, images, background as u8, |x| x.into(), |x| x as u8),
        DType::F16 | DType::BF16 | DType::F32 => {
            warp_as(cx, &cx.cast(images, DType::F32)?, background as f32, |x| x, |x| x)
        }
        _ => warp_as(cx, &cx.cast(images, DType::F64)?, background, |x| x as f32, f64::from),
    };
    Ok(smallvec![cx.cast(&result?, dtype)?])
}

/// Pixels are mixed in float32, whatever their type.
fn warp_as<T: Element>(
    cx: &HostCall<'_>,
    images: &Value,
    background: T,
    to_float: impl Fn(T) -> f32 + Sync,
    from_float: impl Fn(f32) -> T + Sync,
) -> Result<Value> {
    let (pixels, shape) = (images.as_slice::<T>()?, cx.output_shape(0)?);
    let (sides, depth) = ([images.shape()[1], images.shape()[2]], shape[3]);
    let (fill, is_bilinear) = (Fill::of(cx.attrs)?, is_bilinear(cx.attrs)?);
    let transforms = cx.input(1).as_slice::<f32>()?.as_chunks::<8>().0;
    let (blank, image_len) = (try_filled(background, depth)?, sides[0] * sides[1] * depth);
    let (line_len, nanoseconds) = (shape[2].saturating_mul(depth), shape.count().saturating_mul(3));
    cx.threads().make(&shape, line_len, nanoseconds, &|first, lines: &mut [T]| {
        let mut sources = [try_filled(0.0, shape[2])?, try_filled(0.0, shape[2])?];
        for (line, targets) in (first..).zip(lines.chunks_exact_mut(line_len)) {
            let image = &pixels[line / shape[1] * image_len..][..image_len];
            let transform = transforms[line / shape[1] % transforms.len()];
            locate(transform, (line % shape[1]) as f32, (fill, sides), &mut sources);
            let find = |y: i32, x: i32| match (y as usize, x as usize) {
                (y, x) if y < sides[0] && x < sides[1] => {
                    &image[(y * sides[1] + x) * depth..][..depth]
                }
                _ => &blank[..depth],
            };
            let places = sources[0].iter().zip(&sources[1]);
            vectors!(
                for (target, (&row, &column)) in targets.chunks_exact_mut(depth).zip(places) {
                    if !is_bilinear {
                        let pixel = find(row.round() as i32, column.round() as i32);
                        target.iter_mut().zip(pixel).for_each(|(target, &x)| *target = x);
                        continue;
                    }
                    let (top, left) = (row.floor(), column.floor());
                    let (y, x) = (top as i32, left as i32);
                    let (below, right) = (y.wrapping_add(1), x.wrapping_add(1));
                    let (a, b, c, d) =
                        (find(y, x), find(y, right), find(below, x), find(below, right));
                    let across = |a: T, b: T| {
                        (left + 1.0 - column) * to_float(a) + (column - left) * to_float(b)
                    };
                    let mix = |at: usize| {
                        from_float(
                            (top + 1.0 - row) * across(a[at], b[at])
                                + (row - top) * across(c[at], d[at]),
                        )
                    };
                    match target {
                        [red, green, blue] => (*red, *green, *blue) = (mix(0), mix(1), mix(2)),
                        _ => {
                            target.iter_mut().enumerate().for_each(|(at, target)| *target = mix(at))
                        }
                    }
                }
            );
        }
        Ok(())
    })
}

/// The rows and columns that the pixels of line `y` come from.
fn locate(
    transform: [f32; 8],
    y: f32,
    (fill, sides): (Fill, [usize; 2]),
    [rows, columns]: &mut [Vec<f32>; 2],
) {
    /// Where a pixel comes from if that is at no finite place.
    const OUTSIDE: f32 = -2.0;
    let [a0, a1, a2, b0, b1, b2, c0, c1] = transform;
    vectors!({
        for (x, (row, column)) in (0i32..).zip(rows.iter_mut().zip(&mut *columns)) {
            let (x, distance) = (x as f32, c0 * x as f32 + c1 * y + 1.0);
            let place = ((b0 * x + b1 * y + b2) / distance, (a0 * x + a1 * y + a2) / distance);
            (*row, *column) = if distance == 0.0 { (f32::NAN, f32::NAN) } else { place };
        }
        if !matches!(fill, Fill::Constant) {
            rows.iter_mut().for_each(|row| *row = fill.fold(*row, sides[0]));
            columns.iter_mut().for_each(|column| *column = fill.fold(*column, sides[1]));
        }
        for (row, column) in rows.iter_mut().zip(columns) {
            let is_finite = row.is_finite() & column.is_finite();
            (*row, *column) = if is_finite { (*row, *column) } else { (OUTSIDE, OUTSIDE) };
        }
    })
}
