import type * as tf from '@tensorflow/tfjs-core';

import type { Scope } from '../scope.js';
import type { Value } from '../value.js';
import type { WasmRuntime } from '../wasm.js';
import type { Snapshot } from './snapshot.js';

/** A copy of a tensor for the page, as `dataToGPU` describes it. */
export interface Exported {
  fields: Omit<tf.GPUData, 'tensorRef'>;
  dispose: () => void;
}

/** A WebGL2 context or a WebGPU device. Once it is lost it stays so. */
export interface Context {
  readonly api: 'webgl2' | 'webgpu';
  /** Whether it is the page's. */
  readonly isShared: boolean;
  /** Called when it is lost, and when something that the runtime waits for may have happened. */
  onNews: () => void;
  loss(): string | undefined;
  /** Whether a read can block until the GPU has done the work so far. */
  canBlock(): boolean;
  /** When the GPU will have done the work so far, in milliseconds on its own clock, if it has one. */
  timestamp?(): Promise<number> | undefined;
  export(runtime: WasmRuntime, value: Value, options: tf.DataToGPUOptions): Exported;
  import(runtime: WasmRuntime, cx: Scope, source: tf.WebGLData | tf.WebGPUData, shape: number[], dtype: tf.DataType): Value;
  takesPixels(width: number, height: number): boolean;
  /** As int32 of shape `[height, width, channels]`. */
  importPixels(runtime: WasmRuntime, cx: Scope, snapshot: Snapshot, channels: number): Value;
  showsPixels(width: number, height: number): boolean;
  /** A canvas that shows floats of shape `[height, width, 4]`, until the next call. */
  show(runtime: WasmRuntime, rgba: Value): CanvasImageSource;
  /** Lets go of it, and destroys it unless it is the page's. */
  close(): void;
}

/** Whether a renderer's name is that of a processor in disguise. */
export function isSoftware(name: string): boolean {
  return /swiftshader|llvmpipe|lavapipe|softpipe|basic render|software|\bwarp\b/i.test(name);
}
