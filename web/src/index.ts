// Tenrec as a TensorFlow.js back end.

import { Backend, registerKernels } from './backend.js';
import { loadFastest, loadMain } from './builds.js';
import type { Device, DeviceLoss, PageContext } from './device.js';
import { Gpu } from './gpu/gpu.js';
import { openContext } from './gpu/open.js';
import { registerPixelKernels } from './gpu/pixels.js';
import { shortenGraphModels } from './graph-models.js';
import { kernels } from './kernels/index.js';
import { load, type Model } from './model.js';
import type { LoadOptions, ModelSource } from './model-files.js';
import type { ModuleOptions } from './modules.js';
import { countThreads } from './threads.js';
import type { Tf } from './value.js';
import { WasmRuntime } from './wasm.js';

export type { Device, DeviceLoss, PageContext } from './device.js';
export type { Model, ModelInputs, TensorSpec } from './model.js';
export type { LoadOptions, ModelSource } from './model-files.js';
export type { ModuleOptions, ModuleSource } from './modules.js';

export interface Options extends PageContext, ModuleOptions {
  /** Where work starts. `auto`, the default, takes WebGPU or else WebGL2 if they are real hardware, and else wasm. */
  device?: Device | 'auto';
  /** The most threads for wasm, in a cross-origin isolated page. The default is one for each core, up to 4. */
  threads?: number;
  /** Whether ops that recur as a model run as one optimised graph. The default is true. */
  optimize?: boolean;
  /** How much host memory the record of a GPU's work may take, beside one copy of each live tensor. The default is 32 MiB. */
  journalBytes?: number;
}

const NAME = 'tenrec';

let registered: { tf: Tf; gpu?: Gpu } | undefined;
const listeners = new Set<{ listener: (loss: DeviceLoss) => void }>();

/** Each in a task of its own, so that none runs inside an op, and one that throws stops no other. */
function announce(loss: DeviceLoss): void {
  for (const entry of listeners) queueMicrotask(() => listeners.has(entry) && entry.listener(loss));
}

function current(): NonNullable<typeof registered> {
  if (!registered) throw new Error('call `await register(tf)` first');
  return registered;
}

function checkUnregistered(tf: Tf): void {
  if (tf.findBackendFactory(NAME)) throw new Error(`Tenrec is registered already; tf.removeBackend('${NAME}') undoes that`);
}

/** Opens the device and offers it to `tf`. Then `await tf.setBackend('tenrec')` selects it. */
export async function register(tf: Tf, options: Options = {}): Promise<void> {
  const { journalBytes = 32 << 20, optimize = true } = options;
  if (!(journalBytes >= 1)) throw new Error(`journalBytes must be a positive number, but is ${journalBytes}`);
  const threads = countThreads(options.threads);
  checkUnregistered(tf);
  const context = await openContext(options.device ?? 'auto', options);
  let gpu: Gpu | undefined, runtime: WasmRuntime;
  try {
    const build = await (context ? loadMain(options) : loadFastest(options, threads));
    checkUnregistered(tf);
    const runtimeOf = (opener?: Gpu): WasmRuntime => new WasmRuntime(new build.bindings.Runtime(opener, threads), build, options);
    gpu = context && new Gpu(context, runtimeOf, journalBytes, announce);
    runtime = gpu?.runtime ?? runtimeOf();
  } catch (error) {
    context?.close();
    throw error;
  }
  runtime.isOptimizing = optimize;
  if (registered && !registered.tf.findBackendFactory(NAME)) registered.gpu?.close();
  registered = { tf, gpu };

  registerKernels(tf, NAME, kernels);
  if (gpu) registerPixelKernels(tf, NAME, gpu);
  shortenGraphModels(tf);
  tf.registerBackend(NAME, () => new Backend(tf, runtime, gpu));
}

/** Where work runs now. */
export function currentDevice(): Device {
  return current().gpu?.device ?? 'wasm';
}

/** Calls `listener` once for each loss of the GPU, after work has resumed. Returns a way to unsubscribe. */
export function onDeviceLost(listener: (loss: DeviceLoss) => void): () => void {
  const entry = { listener };
  listeners.add(entry);
  return () => void listeners.delete(entry);
}

/** Moves all work and tensors to the page's new, or restored, context or device. It must be of the kind that work started on. */
export async function handOver(context: PageContext): Promise<void> {
  const { gpu } = current();
  if (!gpu) throw new Error('work started on wasm, so there is no GPU to replace');
  await gpu.handOver(context);
}

/** Loads a TensorFlow.js graph or layers model from its `model.json`, or a `.tflite` file. */
export async function loadModel(source: ModelSource, options?: LoadOptions): Promise<Model> {
  const { tf } = current();
  const backend = (): Backend => {
    const { backend: selected } = tf.engine();
    if (!(selected instanceof Backend)) throw new Error(`call \`await tf.setBackend('${NAME}')\` first`);
    return selected;
  };
  return load(backend, source, options);
}
