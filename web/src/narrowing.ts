// Noticing when a value does not survive the cast to a type that TensorFlow.js or a model has.

import type { DataType } from '@tensorflow/tfjs-core';

import type { Scope } from './scope.js';
import type { DType, Elements, Value } from './value.js';

const WIDENINGS = new Set(['int32 int64', 'float32 float64']);

/** The type that TensorFlow.js has in place of `dtype`. */
export function nearest(dtype: DType): DataType {
  if (dtype.includes('int')) return 'int32';
  return dtype.includes('float') ? 'float32' : (dtype as DataType);
}

/**
 * Two tensors that are equal only if all of `wide` fitted into `narrow`, or none if it always does. An integer that
 * wraps around changes by more than float32 rounds. A float may be rounded, but must not become infinite.
 */
export function witnesses(cx: Scope, wide: Value, narrow: Value): Value[] {
  if (wide.dtype === narrow.dtype || WIDENINGS.has(`${wide.dtype} ${narrow.dtype}`)) return [];
  return [wide, narrow].map((x) => (x.dtype.includes('float') ? cx.run('IsFinite', [x]) : cx.float(x)));
}

/** Takes the elements of the {@link witnesses}. */
export function ensureFits([wide, narrow]: readonly Elements[], what: string, dtype: DType): void {
  const at = wide?.findIndex((element, i) => element !== narrow[i]) ?? -1;
  if (at >= 0) throw new Error(`element ${at} of ${what} does not fit in ${dtype}`);
}

/** A kernel's int64 result, which the host has. */
export function toInt32(cx: Scope, wide: Value): Value {
  const narrow = cx.cast(wide, 'int32');
  ensureFits(witnesses(cx, wide, narrow).map((x) => cx.numbers(x)), 'the result', 'int32');
  return narrow;
}
