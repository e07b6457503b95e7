// Resizing, warping and boxes.

import type * as tf from '@tensorflow/tfjs-core';

import type { Attrs } from '../runtime.js';
import type { Operand, Scope } from '../scope.js';
import { reshaped, type Value } from '../value.js';
import { paint } from './draw.js';
import { type Inputs, type Kernels, table } from './kernel.js';

function resizeAttrs({ alignCorners, halfPixelCenters }: tf.ResizeBilinearAttrs): Attrs {
  return { align_corners: alignCorners, half_pixel_centers: halfPixelCenters };
}

function suppression(cx: Scope, { boxes, scores }: Inputs, attrs: tf.NonMaxSuppressionV3Attrs): Operand[] {
  const most = Math.min(attrs.maxOutputSize, 2 ** 31 - 1);
  return [cx.float(boxes), cx.float(scores), most, cx.scalar(attrs.iouThreshold), cx.scalar(attrs.scoreThreshold)];
}

/** A gather from the image's pixels, and from one more that holds the fill. */
function rotate(cx: Scope, image: Value, { radians, fillValue, center }: tf.RotateWithOffsetAttrs): Value {
  const [batch, height, width, channels] = image.shape;
  const [centerX, centerY] = cx.tf.backend_util.getImageCenter(center, height, width);
  const [sin, cos] = [Math.sin(radians), Math.cos(radians)];
  const sources = Int32Array.from({ length: height * width }, (_, i) => {
    const [dx, dy] = [(i % width) - centerX, Math.floor(i / width) - centerY];
    const [x, y] = [Math.round(dx * cos - dy * sin + centerX), Math.round(dx * sin + dy * cos + centerY)];
    return x >= 0 && x < width && y >= 0 && y < height ? y * width + x : height * width;
  });
  const fill = Array.from({ length: batch * channels }, (_, i) => {
    return typeof fillValue === 'number' ? fillValue : (fillValue[i % channels] ?? 255);
  });
  const parts = [reshaped(image, [batch, height * width, channels]), cx.constant(fill, [batch, 1, channels], image.dtype)];
  return cx.run('GatherV2', [cx.run('ConcatV2', [...parts, 1]), cx.constant(sources, [height, width], 'int32'), 1]);
}

export const images: Kernels = {
  ...table('ResizeBilinear ResizeNearestNeighbor', (op) => (cx, { images }, attrs: tf.ResizeBilinearAttrs) => {
    return cx.run(op, [cx.numeric(images), attrs.size], resizeAttrs(attrs));
  }),
  CropAndResize: (cx, { image, boxes, boxInd }, { cropSize, method, extrapolationValue }: tf.CropAndResizeAttrs) =>
    cx.run('CropAndResize', [cx.numeric(image), boxes, boxInd, cropSize], { method, extrapolation_value: extrapolationValue }),
  Draw: (cx, { image }, attrs: tf.DrawAttrs) => paint(cx, image, attrs),
  FlipLeftRight: (cx, { image }) => cx.run('ReverseV2', [image, [2]]),
  NonMaxSuppressionV3: (cx, inputs, attrs: tf.NonMaxSuppressionV3Attrs) =>
    cx.run('NonMaxSuppressionV3', suppression(cx, inputs, attrs)),
  NonMaxSuppressionV4: (cx, inputs, attrs: tf.NonMaxSuppressionV4Attrs) =>
    cx.outputs('NonMaxSuppressionV4', suppression(cx, inputs, attrs), { pad_to_max_output_size: attrs.padToMaxOutputSize }),
  NonMaxSuppressionV5: (cx, inputs, attrs: tf.NonMaxSuppressionV5Attrs) =>
    cx.outputs('NonMaxSuppressionV5', [...suppression(cx, inputs, attrs), cx.scalar(attrs.softNmsSigma)]).slice(0, 2),
  ResizeBilinearGrad: (cx, { images, dy }, attrs: tf.ResizeBilinearGradAttrs) =>
    cx.run('ResizeBilinearGrad', [cx.float(dy), cx.float(images)], resizeAttrs(attrs)),
  ResizeNearestNeighborGrad: (cx, { images, dy }, attrs: tf.ResizeNearestNeighborGradAttrs) =>
    cx.run('ResizeNearestNeighborGrad', [cx.float(dy), images.shape.slice(1, 3)], resizeAttrs(attrs)),
  RotateWithOffset: (cx, { image }, attrs: tf.RotateWithOffsetAttrs) => rotate(cx, image, attrs),
  Transform(cx, { image, transforms }, { interpolation, fillMode, fillValue, outputShape }: tf.TransformAttrs) {
    const operands = [image, transforms, outputShape ?? image.shape.slice(1, 3), cx.scalar(fillValue)];
    const attrs = { interpolation: interpolation.toUpperCase(), fill_mode: fillMode.toUpperCase() };
    return cx.run('ImageProjectiveTransformV3', operands, attrs);
  },
};
