// `tf.browser.fromPixels` and `draw` where work started on a GPU. Pictures that are there stay there.

import type * as tf from '@tensorflow/tfjs-core';

import type { Backend } from '../backend.js';
import { canvasFor, paint } from '../kernels/draw.js';
import type { Scope } from '../scope.js';
import { reshaped, type Tf, type Value } from '../value.js';
import type { Gpu } from './gpu.js';
import { Snapshot } from './snapshot.js';

type Pixels = tf.FromPixelsInputs['pixels'];

/** From int32 of shape `[height, width]`, each of which is a pixel's four bytes. */
export function unpack(cx: Scope, packed: Value, channels: number): Value {
  const shifted = cx.run('RightShift', [reshaped(packed, [...packed.shape, 1]), [0, 8, 16, 24].slice(0, channels)]);
  return cx.run('BitwiseAnd', [shifted, 255]);
}

function bytesOf(pixels: Pixels, width: number, height: number): Uint8Array | Uint8ClampedArray {
  if ('data' in pixels) return pixels.data;
  const context = new OffscreenCanvas(width, height).getContext('2d', { willReadFrequently: true });
  if (!context) throw new Error('the browser gives no 2d context');
  context.drawImage(pixels, 0, 0, width, height);
  return context.getImageData(0, 0, width, height).data;
}

function fromPixels(cx: Scope, { context, device, runtime }: Gpu, pixels: Pixels, channels: number): Value {
  const [width, height] = 'videoWidth' in pixels ? [pixels.videoWidth, pixels.videoHeight] : [pixels.width, pixels.height];
  if (!(width > 0 && height > 0)) throw new Error('fromPixels got no picture: wait until the video or the image has loaded');
  // An image is decoded on the host, so it must be uploaded anyway.
  if (!('data' in pixels || 'naturalWidth' in pixels) && device !== 'wasm' && context.takesPixels(width, height + 1)) {
    return context.importPixels(runtime, cx, new Snapshot(pixels, width, height), channels);
  }
  const bytes = bytesOf(pixels, width, height);
  if (bytes.length < 4 * width * height) throw new Error(`${bytes.length} bytes are too few for ${width} x ${height} pixels`);
  const { buffer, byteOffset } = bytes.byteOffset % 4 === 0 ? bytes : Uint8Array.from(bytes);
  return unpack(cx, cx.constant(new Int32Array(buffer, byteOffset, width * height), [height, width], 'int32'), channels);
}

/** Four floats from 0 to 1 for each pixel. */
function toRgba(cx: Scope, image: Value, alpha: number): Value {
  const [height, width, depth = 1] = image.shape;
  const pixels = cx.float(reshaped(image, [height, width, depth]));
  const levels = image.dtype === 'float32' ? pixels : cx.run('Mul', [pixels, cx.scalar(1 / 255)]);
  if (depth === 4) return levels;
  const rgb = depth === 1 ? cx.run('Tile', [levels, [1, 1, 3]]) : levels;
  return cx.run('PadV2', [rgb, cx.pairs([[0, 0], [0, 0], [0, 1]]), cx.scalar(alpha)]);
}

function draw(cx: Scope, { context, device, runtime }: Gpu, { image }: Record<string, Value>, attrs: tf.DrawAttrs): Value {
  const [height, width] = image.shape;
  if (device === 'wasm' || runtime.isOnHost(image) || !context.showsPixels(width, height)) return paint(cx, image, attrs);
  const shown = context.show(runtime, toRgba(cx, image, attrs.options?.imageOptions?.alpha || 1));
  canvasFor(image, attrs).drawImage(shown, 0, 0);
  return image;
}

/** Replaces the kernels that work on the host. */
export function registerPixelKernels(tf: Tf, backendName: string, gpu: Gpu): void {
  tf.unregisterKernel('Draw', backendName);
  const kernels: Record<string, tf.KernelFunc> = {
    Draw: ({ backend, inputs, attrs }) => (backend as Backend).runKernel((cx, x, own) => draw(cx, gpu, x, own), inputs, attrs),
    FromPixels({ backend, inputs, attrs }) {
      const [{ pixels }, { numChannels }] = [inputs as unknown as tf.FromPixelsInputs, attrs as unknown as tf.FromPixelsAttrs];
      return (backend as Backend).compute((cx) => [fromPixels(cx, gpu, pixels, numChannels)])[0];
    },
  };
  for (const [kernelName, kernelFunc] of Object.entries(kernels)) tf.registerKernel({ kernelName, backendName, kernelFunc });
}
