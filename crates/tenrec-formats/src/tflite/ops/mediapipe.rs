//! The custom operators of MediaPipe's vision models.

use super::super::flexbuffer::Flex;
use super::layers::transposed;
use super::prelude::*;

/// The first three keep their options as a C struct of ints, which starts with the padding.
fn struct_options<const N: usize>(op: &Operation<'_>) -> Result<(&'static str, [i32; N])> {
    let words = op.operator.custom_options.as_chunks().0;
    let words = words.get(..=N).ok_or_else(|| err!("its options are too short"))?;
    let padding = if i32::from_le_bytes(words[0]) == 1 { "SAME" } else { "VALID" };
    Ok((padding, std::array::from_fn(|index| i32::from_le_bytes(words[index + 1]))))
}

pub(super) fn transposed_convolution(op: &Operation<'_>) -> Result<()> {
    let (padding, [across, down]) = struct_options(op)?;
    let (x, weights) = (op.real(0)?, op.real(1)?);
    let size = |axis: i32, stride: i32| {
        let (last, stride) = (x.dim(axis) - 1.0, f64::from(stride));
        let reach = match padding {
            "SAME" => weights.dim(axis).binary("Minimum", last.binary("FloorMod", stride) + 1.0),
            _ => weights.dim(axis),
        };
        last * stride + reach
    };
    let shape = op.builder.stack(&[x.dim(0), size(1, down), size(2, across), weights.dim(0)], 0);
    let attrs = attrs! { "padding" => padding, "strides" => [1, down, across, 1] };
    op.set_real(0, transposed(x, weights, shape, attrs) + op.real(2)?)
}

/// The padding, the height and width of the window, and the activation.
fn pool_options(op: &Operation<'_>) -> Result<(&'static str, [i32; 2], Activation)> {
    let (padding, [across, down, width, height, activation]) = struct_options(op)?;
    ensure!([down, across] == [height, width], Unimplemented, "its windows must tile the image");
    Ok((padding, [height, width], Activation::from_number(activation)?))
}

/// The second output says where each maximum lies in its window, as a float.
pub(super) fn pool_with_positions(op: &Operation<'_>) -> Result<()> {
    let ((padding, [height, width], activation), x) = (pool_options(op)?, op.real(0)?);
    let window = [1, height, width, 1];
    let attrs = attrs! { "padding" => padding, "ksize" => window, "strides" => window };
    let [maxima, positions] = op.builder.outputs("MaxPoolWithArgmax", &[x], attrs);
    let pixels = positions.cast(DType::I32) / x.dim(3);
    let in_window = |position, axis: i32, size: i32| {
        let overhang = x.dim(axis).unary("Neg").binary("FloorMod", f64::from(size));
        let before = overhang / 2.0 * f64::from(padding == "SAME");
        Wire::binary(before + position, "FloorMod", f64::from(size))
    };
    let (row, column) = (pixels / x.dim(2), pixels.binary("FloorMod", x.dim(2)));
    let positions = in_window(row, 1, height) * f64::from(width) + in_window(column, 2, width);
    op.set_activated(0, maxima, activation)?;
    // MediaPipe adds a little, so that truncating a position is safe.
    op.set_real(1, positions.cast(DType::F32) + 0.1)
}

/// Puts each number back at its position in a window of zeros.
pub(super) fn unpool(op: &Operation<'_>) -> Result<()> {
    let ((_, [height, width], _), builder, x) = (pool_options(op)?, op.builder, op.real(0)?);
    let bounds = [0, height.saturating_mul(width), 1].map(|bound| builder.int(bound));
    let places = builder.op("Range", &bounds, attrs! {}).reshape(&[height, 1, width, 1]);
    let is_place = op.real(1)?.cast(DType::I32).expand(2).expand(4).binary("Equal", places);
    let shape = x.unary("Shape") * builder.ints(&[1, height, width, 1]);
    op.set_real(0, x.expand(2).expand(4).masked(is_place).reshape_to(shape))
}

fn is_within<'a>(position: Wire<'a>, size: Wire<'a>) -> Wire<'a> {
    position
        .binary("GreaterEqual", 0.0)
        .binary("LogicalAnd", position.binary("LessEqual", size - 1.0))
}

/// Interpolates a batch of images, which are 0 beyond their edges, at a batch of points.
fn sample<'a>(images: Wire<'a>, x: Wire<'a>, y: Wire<'a>) -> Wire<'a> {
    let builder = images.builder;
    let pixels =
        images.reshape_to(builder.stack(&[images.dim(0), builder.int(-1), images.dim(3)], 0));
    // The two neighbours along an axis, each with its weight.
    let neighbours = |position: Wire<'a>, axis: i32| {
        let (low, size) = (position.unary("Floor"), images.dim(axis).cast(DType::F32));
        [(low, low + 1.0 - position), (low + 1.0, position - low)].map(|(at, weight)| {
            let is_inside = is_within(at, size);
            (at.masked(is_inside).cast(DType::I32), weight.masked(is_inside))
        })
    };
    let [left, right] = neighbours(x, 2);
    let [upper, lower] = neighbours(y, 1).map(|(row, down)| {
        let [left, right] = [left, right].map(|(column, across)| {
            pixels.gather(row * images.dim(2) + column, 1, 1) * (down * across).expand(-1)
        });
        left + right
    });
    upper + lower
}

pub(super) fn resample(op: &Operation<'_>) -> Result<()> {
    let points = op.real(1)?;
    op.set_real(0, sample(op.real(0)?, points.at(0), points.at(1)))
}

/// The images of points in the plane under a 4 by 4 matrix.
fn transform<'a>(matrix: Wire<'a>, x: Wire<'a>, y: Wire<'a>) -> [Wire<'a>; 2] {
    let entries = matrix.reshape(&[16]);
    [0, 4].map(|row| x * entries.at(row) + y * entries.at(row + 1) + entries.at(row + 3))
}

/// Crops an image. The matrix leads from the centres of the crop's pixels to the image.
pub(super) fn transform_image(op: &Operation<'_>) -> Result<()> {
    let (options, image) = (Flex::root(op.operator.custom_options)?, op.real(0)?);
    let centres = |key, shape: [i32; 3]| -> Result<Wire<'_>> {
        let bounds = [0.5, options.require(key)?.number()?, 1.0].map(|it| op.builder.float(it));
        Ok(op.builder.op("Range", &bounds, attrs! {}).reshape(&shape))
    };
    let (x, y) = (centres("output_width", [1, 1, -1])?, centres("output_height", [1, -1, 1])?);
    let [x, y] = transform(op.real(1)?, x, y).map(|position| position - 0.5);
    let [across, down] =
        [(x, 2), (y, 1)].map(|(at, axis)| is_within(at, image.dim(axis).cast(DType::F32)));
    op.set_real(0, sample(image, x, y).masked(across.binary("LogicalAnd", down).expand(-1)))
}

/// A third coordinate stays as it is.
pub(super) fn transform_landmarks(op: &Operation<'_>) -> Result<()> {
    let points = op.real(0)?;
    let [x, y] = transform(op.real(1)?, points.slice(0, 1), points.slice(1, 2));
    op.set_real(0, op.builder.concat(&[x, y, points.slice(2, i32::MAX)], -1))
}

/// The matrix for a crop around some landmarks, turned so that two of them lie at a given angle.
pub(super) fn landmarks_to_matrix(op: &Operation<'_>) -> Result<()> {
    let (builder, options) = (op.builder, Flex::root(op.operator.custom_options)?);
    let number = |key| options.require(key)?.number();
    let points = op.real(0)?.reshape(&[-1, 3]);
    let point =
        |key| -> Result<Wire<'_>> { Ok(points.gather(builder.int(number(key)? as i32), 0, 0)) };
    let line = point("right_rotation_idx")? - point("left_rotation_idx")?;
    let angle = line.at(1).binary("Atan2", line.at(0)) - number("target_rotation_radians")?;
    let (cos, sin) = (angle.unary("Cos"), angle.unary("Sin"));

    let subset = options.require("subset_idxs")?.items()?;
    let subset =
        subset.iter().map(|index| Ok(index.number()? as i32)).collect::<Result<Vec<_>>>()?;
    let subset = points.gather(builder.ints(&subset), 0, 0);
    let (x, y) = (subset.at(0), subset.at(1));
    // Along one axis of the crop: the size of a pixel, and where the crop starts.
    let fit = |positions, scale, pixels| -> Result<[Wire<'_>; 2]> {
        let [low, high] = ["Min", "Max"].map(|extreme| Wire::reduce_rows(positions, extreme).at(0));
        let size = (high - low) * number(scale)?;
        Ok([size / number(pixels)?, (low + high - size) * 0.5])
    };
    let [across, left] = fit(x * cos + y * sin, "scale_x", "output_width")?;
    let [down, top] = fit(y * cos - x * sin, "scale_y", "output_height")?;
    let (zero, one) = (builder.float(0.0), builder.float(1.0));
    let rows = [
        [cos * across, sin.unary("Neg") * down, zero, cos * left - sin * top],
        [sin * across, cos * down, zero, sin * left + cos * top],
        [zero, zero, one, zero],
        [zero, zero, zero, one],
    ];
    op.set_real(0, builder.stack(rows.as_flattened(), 0).reshape(&[1, 4, 4]))
}
