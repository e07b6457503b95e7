import type { Tensor, TensorInfo } from '@tensorflow/tfjs-core';
import type * as TensorFlowJs from '@tensorflow/tfjs-core';

import type { Handle } from './handle.js';

/** The page's own copy of TensorFlow.js. Tenrec imports nothing but its types. */
export type Tf = Pick<
  typeof TensorFlowJs,
  | 'backend_util'
  | 'engine'
  | 'findBackendFactory'
  | 'getKernelsForBackend'
  | 'io'
  | 'registerBackend'
  | 'registerKernel'
  | 'slice_util'
  | 'unregisterKernel'
  | 'upcastType'
  | 'util'
>;

export type DataId = Tensor['dataId'];
export type { TensorInfo };

/** The numbers of `TF_DataType`. Those after TensorFlow.js's own five occur in ops and as models' inputs. */
export const NUMBERS = {
  float32: 1, int32: 3, string: 7, complex64: 8, bool: 10,
  float16: 19, bfloat16: 14, float64: 2, int8: 6, int16: 5, int64: 9, uint8: 4, uint16: 17, uint32: 22, uint64: 23,
  resource: 20,
} as const;

export type DType = keyof typeof NUMBERS;

export type Numbers = Float32Array | Int32Array | Uint8Array;

/** The elements of a tensor. Each string is its bytes, and complex numbers are interleaved. */
export type Elements = Numbers | Uint8Array[];

/** Elements in the runtime, seen under a shape. Several values may share them. */
export interface Value {
  readonly handle: Handle;
  readonly shape: number[];
  readonly dtype: DType;
  /** Set if TensorFlow.js knows of the elements. */
  readonly dataId?: DataId;
}

/** A TensorFlow op with its attrs, which are a JSON object. */
export interface Op {
  readonly name: string;
  readonly attrs: string;
  /** The two in one. */
  readonly key: string;
}

export function countOf(shape: readonly number[]): number {
  return shape.reduce((count, size) => count * size, 1);
}

export function reshaped(value: Value, shape: number[]): Value {
  return { handle: value.handle, shape, dtype: value.dtype, dataId: value.dataId };
}
