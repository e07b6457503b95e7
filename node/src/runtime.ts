// The runtime on the addon.

import { addon, type Model } from './addon.js';
import {
  type Attrs, type Core, type CoreModel, type CoreOp, decode, type DType, encode, type Numbers, NUMBERS, type Resolvers,
  Runtime, toJson, type Value,
} from './shared.js';

// The addon is slow to reach a new typed array, so small calls pass through these.
const words = new Uint32Array(1024);
const smallBytes = new Uint8Array(1024);

type ArrayType = new (buffer: ArrayBufferLike, offset?: number, length?: number) => Numbers;

function layout(type: new (buffer: ArrayBuffer) => { BYTES_PER_ELEMENT: number }, parts = 1) {
  const small = new type(smallBytes.buffer) as Numbers;
  return { type: type as unknown as ArrayType, parts, size: parts * small.BYTES_PER_ELEMENT, small };
}

/** The array for each type, and how many of its numbers make an element. */
const LAYOUTS: Partial<Record<DType, ReturnType<typeof layout>>> = {
  float32: layout(Float32Array), float64: layout(Float64Array), complex64: layout(Float32Array, 2),
  int32: layout(Int32Array), int64: layout(Int32Array, 2), uint8: layout(Uint8Array), bool: layout(Uint8Array),
};

export function layoutOf(dtype: DType): ReturnType<typeof layout> {
  const found = LAYOUTS[dtype];
  if (!found) throw new Error(`JavaScript has no array for a tensor of ${dtype}`);
  return found;
}

export class NativeModel implements CoreModel {
  constructor(private readonly model: Model) {}

  signature(): string {
    return addon.signature(this.model);
  }

  part(inputs: string[], outputs: string[]): NativeModel {
    return new NativeModel(addon.part(this.model, inputs, outputs));
  }

  run(_: Core, inputs: Uint32Array, to: Resolvers): void {
    const running = addon.runModelAsync(this.model, inputs).then((outputs) => addon.adopt(outputs));
    running.then((outputs) => to.resolve(outputs), (error: Error) => to.reject(error));
  }

  runNow(_: Core, inputs: Uint32Array): Uint32Array {
    return addon.runModel(this.model, inputs);
  }

  free(): void {
    addon.free(this.model);
  }
}

interface NativeOp extends CoreOp {
  readonly op: number;
}

class NativeRuntime extends Runtime {
  readonly core: Core = {
    ...addon,
    writeStrings(bytes, lengths) {
      if (lengths.length > words.length) return addon.writeStrings(bytes, lengths);
      words.set(lengths);
      return addon.writeStrings(bytes, words.subarray(0, lengths.length));
    },
    // Reads wait for a GPU themselves, so there is nothing to fetch.
    fetch: (_, to) => to.resolve(new Uint32Array()),
    fetchNow: () => true,
  };

  /** At once, since a program that predicts in a loop may never let a promise settle. */
  openModel(content: Uint8Array, files: ReadonlyMap<string, Uint8Array>): NativeModel {
    return new NativeModel(addon.openModel(content, [...files.keys()], [...files.values()]));
  }

  compile(trace: string): NativeModel {
    return new NativeModel(addon.traced(trace));
  }

  /** Like `run`, for an op that no kernel has checked. A trace would assume that its outputs' shapes stay the same. */
  runUntraced(name: string, inputs: readonly Value[], attrs: Attrs): Value[] {
    const json = toJson(attrs);
    return this.launch({ name, attrs: json, key: name + json }, inputs);
  }

  /** Like `run`, on one of libuv's threads. The inputs may be released at once. */
  async runAsync(name: string, inputs: readonly Value[], attrs: Attrs): Promise<Value[]> {
    return decode(addon.adopt(await addon.runAsync(name, toJson(attrs), encode(inputs))));
  }

  protected prepare(name: string, attrs: string): NativeOp {
    const op = addon.prepare(name, attrs);
    return { op, free: () => addon.forget(op) };
  }

  protected execute({ op }: NativeOp, inputs: readonly Value[]): Value[] {
    const encoded = encode(inputs);
    const room = encoded.length <= words.length ? words : new Uint32Array(encoded.length);
    for (let i = 0; i < encoded.length; i++) room[i] = encoded[i];
    const outputs = addon.run(op, room, encoded.length);
    return typeof outputs === 'number' ? decode(room, outputs) : decode(outputs);
  }

  protected writeNumbers(numbers: ArrayLike<number>, dtype: DType, count: number): number {
    const { type, parts, size, small } = layoutOf(dtype);
    const length = count * parts;
    if (length <= small.length) {
      for (let i = 0; i < length; i++) small[i] = i < numbers.length ? numbers[i] : 0;
      return addon.write(NUMBERS[dtype], count, smallBytes);
    }
    let array = numbers as Numbers;
    if (!(numbers instanceof type) || numbers.length < length) {
      array = new type(new ArrayBuffer(count * size));
      array.set(numbers.length > length ? Array.prototype.slice.call(numbers, 0, length) : numbers);
    }
    return addon.write(NUMBERS[dtype], count, new Uint8Array(array.buffer, array.byteOffset, array.byteLength));
  }

  protected readNumbers(handle: number, dtype: DType, count: number): Numbers {
    const { type, parts, size, small } = layoutOf(dtype);
    if (count * parts <= small.length) {
      addon.read(handle, smallBytes);
      return small.slice(0, count * parts);
    }
    const bytes = Buffer.allocUnsafeSlow(count * size);
    addon.read(handle, bytes);
    return new type(bytes.buffer);
  }
}

export const runtime = new NativeRuntime();
