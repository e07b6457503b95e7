// What a kernel computes with: TensorFlow's ops, on values that last until the kernel returns.

import type { Attrs, Runtime } from './runtime.js';
import type { DType, Elements, Tf, Value } from './value.js';

/** A number stands for an int32 scalar, and an array for an int32 vector. */
export type Operand = Value | number | readonly number[];

export class Scope {
  private readonly made: Value[] = [];

  constructor(
    readonly tf: Tf,
    readonly runtime: Runtime,
  ) {}

  /** All outputs of a TensorFlow op. */
  outputs(op: string, operands: readonly Operand[], attrs?: Attrs): Value[] {
    const outputs = this.runtime.run(op, operands.map((operand) => this.value(operand)), attrs);
    for (const output of outputs) this.made.push(output);
    return outputs;
  }

  /** The first output of a TensorFlow op. */
  run(op: string, operands: readonly Operand[], attrs?: Attrs): Value {
    return this.outputs(op, operands, attrs)[0];
  }

  constant(elements: ArrayLike<number> | Uint8Array[], shape: number[], dtype: DType): Value {
    return this.own(this.runtime.write(elements, shape, dtype));
  }

  scalar(element: number | boolean | string, dtype: DType = 'float32'): Value {
    if (dtype === 'string') return this.constant([this.tf.util.encodeString(String(element))], [], dtype);
    if (dtype === 'complex64') return this.constant([Number(element), 0], [], dtype);
    return this.own(this.runtime.scalar(dtype === 'bool' ? Number(Boolean(element)) : Number(element), dtype));
  }

  /** An int32 matrix with two columns, such as paddings. */
  pairs(rows: readonly (readonly number[])[]): Value {
    return { ...this.value(rows.flat()), shape: [rows.length, 2] };
  }

  cast(x: Value, dtype: DType): Value {
    return x.dtype === dtype ? x : this.run('Cast', [x], { DstT: dtype });
  }

  float(x: Value): Value {
    return this.cast(x, 'float32');
  }

  /** Bools as 0 and 1, for the ops that take only numbers. */
  numeric(x: Value): Value {
    return x.dtype === 'bool' ? this.cast(x, 'int32') : x;
  }

  /** The elements of a tensor of real numbers, wherever it is. */
  numbers(x: Value): Exclude<Elements, Uint8Array[]> {
    return this.runtime.readSync(x) as Exclude<Elements, Uint8Array[]>;
  }

  own(value: Value): Value {
    this.made.push(value);
    return value;
  }

  /** Releases what was made here. */
  close(): void {
    for (const value of this.made) this.runtime.release(value);
  }

  private value(operand: Operand): Value {
    if (typeof operand === 'object' && 'handle' in operand) return operand;
    const integers = typeof operand === 'number' ? [operand] : operand;
    const huge = integers.find((integer) => Math.abs(integer) >= 2 ** 31);
    if (huge !== undefined) throw new Error(`${huge} is too large for a size or an index`);
    return this.own(this.runtime.literal(operand));
  }
}
