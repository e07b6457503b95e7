// Between TensorFlow.js's five types and those of models and ops.

import { type DType, ensureFits, type Scope, type Value, witnesses } from './shared.js';

/** A cast that fails, naming `what`, if an element does not fit. */
export function converted(cx: Scope, x: Value, dtype: DType, what: string): Value {
  const result = cx.cast(x, dtype);
  const pair = x.dtype === 'uint8' && dtype === 'int32' ? [] : witnesses(cx, x, result);
  if (pair.length > 0 && !cx.numbers(cx.run('All', [cx.run('Equal', pair), x.shape.map((_, axis) => axis)]))[0]) {
    ensureFits(pair.map((witness) => cx.numbers(witness)), what, dtype);
  }
  return result;
}
