// Int64 operands for `executeSingleOutput`, since TensorFlow.js has no such type.

/** Each integer as its low and its high word. */
export function encodeInt32ArrayAsInt64(integers: Int32Array): Int32Array {
  return new Int32Array(BigInt64Array.from(integers, BigInt).buffer);
}

export class Int64Scalar {
  readonly dtype = 'int64';
  readonly rank = 1;
  readonly shape: number[] = [];
  readonly valueArray: Int32Array;

  constructor(readonly value: number) {
    if (!Number.isInteger(value)) throw new Error(`${value} is not an integer`);
    if (value !== (value | 0)) throw new Error(`${value} is outside the bounds of int32`);
    this.valueArray = encodeInt32ArrayAsInt64(Int32Array.of(value));
  }
}
