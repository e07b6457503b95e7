// Drawing a tensor on a canvas, by way of the host.

import type * as tf from '@tensorflow/tfjs-core';

import type { Scope } from '../scope.js';
import type { Value } from '../value.js';
import { ensure } from './kernel.js';

/** The canvas's context, cleared and of the image's size. */
export function canvasFor({ shape: [height, width] }: Value, { canvas, options }: tf.DrawAttrs): CanvasRenderingContext2D {
  const context = canvas.getContext('2d', options?.contextOptions?.contextAttributes) as CanvasRenderingContext2D | null;
  ensure(context !== null, () => 'Tenrec draws on canvases that have a 2d context, or none yet');
  Object.assign(canvas, { width, height });
  return context;
}

export function paint(cx: Scope, image: Value, attrs: tf.DrawAttrs): Value {
  const [[height, width, depth = 1], levels] = [image.shape, cx.numbers(image)];
  const [scale, alpha] = [image.dtype === 'float32' ? 255 : 1, 255 * (attrs.options?.imageOptions?.alpha || 1)];
  const picture = new ImageData(width, height);
  const [pixels, step] = [new Uint32Array(picture.data.buffer), depth === 1 ? 0 : 1];
  // A clamped array would round halves to even, and slowly.
  const byte = (level: number): number => (level >= 255 ? 255 : level > 0 ? (level + 0.5) | 0 : 0);
  for (let pixel = 0, at = 0; pixel < pixels.length; pixel++, at += depth) {
    const rgb = byte(scale * levels[at]) | (byte(scale * levels[at + step]) << 8) | (byte(scale * levels[at + 2 * step]) << 16);
    pixels[pixel] = rgb | (byte(depth === 4 ? scale * levels[at + 3] : alpha) << 24);
  }
  canvasFor(image, attrs).putImageData(picture, 0, 0);
  return image;
}
