import type { Scope } from '../scope.js';
import type { Value } from '../value.js';

/** Inputs by the names that TensorFlow.js gives them. A list is numbered from 0. */
export type Inputs = Readonly<Record<string, Value>>;

/** A TensorFlow.js kernel in terms of TensorFlow's ops. An int64 result becomes int32, if it fits. */
export type Kernel<Attrs = never> = (cx: Scope, inputs: Inputs, attrs: Attrs) => Value | Value[];

export type Kernels = Readonly<Record<string, Kernel>>;

/** Kernels for `names`, each of which is `Kernel` or, where the op's name differs, `Kernel=Op`. */
export function table(names: string, make: (op: string) => Kernel): Kernels {
  const entries = names.trim().split(/\s+/).map((entry) => entry.split('='));
  return Object.fromEntries(entries.map(([kernel, op = kernel]) => [kernel, make(op)]));
}

export function ensure(holds: boolean, message: () => string): asserts holds {
  if (!holds) throw new Error(message());
}

/** The inputs whose names are `prefix` and a number, in order. */
export function listOf(inputs: Inputs, prefix = ''): Value[] {
  const list: Value[] = [];
  while (prefix + list.length in inputs) list.push(inputs[prefix + list.length]);
  return list;
}
