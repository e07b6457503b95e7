// What the scenarios share.

import * as tenrec from '../dist/tenrec.js';
import { INPUTS, OUTPUTS, weights } from './model.js';

export const input = (rows) => Float32Array.from({ length: rows * INPUTS }, (_, i) => Math.cos(i * rows));
export const once = (target, name) => new Promise((resolve) => target.addEventListener(name, resolve, { once: true }));
export const nextTask = () => new Promise((resolve) => setTimeout(resolve));

export function same(actual, expected) {
  const [got, wanted] = [actual, expected].map((value) => JSON.stringify(value));
  if (got !== wanted) throw new Error(`expected ${wanted}, got ${got}`);
}

export function close(actual, expected) {
  same(actual.length, expected.length);
  const wrong = expected.findIndex((value, i) => !(Math.abs(actual[i] - value) < 1e-3));
  if (wrong >= 0) throw new Error(`expected ${expected[wrong]} at ${wrong}, got ${actual[wrong]}`);
}

export async function fails(action, pattern) {
  const error = await Promise.resolve().then(action).then(() => 'no error', String);
  if (!pattern.test(error)) throw new Error(`expected ${pattern}, got ${error}`);
}

export async function start(tf, options, expected = options.device) {
  if (tf.findBackendFactory('tenrec')) tf.removeBackend('tenrec');
  await tenrec.register(tf, options);
  await tf.setBackend('tenrec');
  same(tenrec.currentDevice(), expected);
}

/** The test model as a function of TensorFlow.js ops, whose weights only the device has. */
export function layer(tf) {
  const [w, b] = tf.tidy(() => tf.split(tf.tensor(weights, [INPUTS + 1, OUTPUTS]).neg().neg(), [INPUTS, 1]));
  return (x) => tf.tidy(() => tf.tensor(x, [x.length / INPUTS, INPUTS]).matMul(w).add(b).relu());
}

/** Has `after` see each result of `owner[name]`, and replace it if it returns something. */
export function intercept(owner, name, after) {
  const original = owner[name];
  owner[name] = function (...args) {
    const result = original.apply(this, args);
    return after(result, ...args) ?? result;
  };
}

/** For each API: a context of the page's, and how to lose it and get the next. */
export const PAGE_CONTEXTS = {
  webgl2: {
    open: () => ({ gl: new OffscreenCanvas(1, 1).getContext('webgl2') }),
    async lose({ gl }) {
      const extension = gl.getExtension('WEBGL_lose_context');
      gl.canvas.addEventListener('webglcontextlost', (event) => event.preventDefault());
      extension.loseContext();
      await once(gl.canvas, 'webglcontextlost');
      return async () => {
        extension.restoreContext();
        await once(gl.canvas, 'webglcontextrestored');
        return { gl };
      };
    },
    owns: ({ gl }, { texture }) => gl.isTexture(texture),
  },
  webgpu: {
    open: async () => ({ gpuDevice: await (await navigator.gpu.requestAdapter()).requestDevice() }),
    async lose({ gpuDevice }) {
      gpuDevice.destroy();
      await gpuDevice.lost;
      return this.open;
    },
    async owns({ gpuDevice }, { buffer }) {
      gpuDevice.pushErrorScope('validation');
      gpuDevice.queue.writeBuffer(buffer, 0, new Float32Array(1));
      return (await gpuDevice.popErrorScope()) === null;
    },
  },
};

/** Has Tenrec take the browser's software WebGPU for hardware. */
export function disguiseWebGpu() {
  const get = () => ({ description: 'Radeon' });
  Object.defineProperty(GPUAdapter.prototype, 'info', { get });
  Object.defineProperty(GPUDevice.prototype, 'adapterInfo', { get });
}

export function wave(tf, shape, seed = 0) {
  return tf.tensor(Float32Array.from({ length: tf.util.sizeFromShape(shape) }, (_, i) => Math.sin(i * i + seed)), shape);
}
