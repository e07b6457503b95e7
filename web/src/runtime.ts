// The core's tensors and ops, in JavaScript's terms.

import type { Core, CoreModel, CoreOp } from './core.js';
import { countOf, type DType, type Elements, type Numbers, NUMBERS, type Value } from './value.js';

export type Attr = number | boolean | string | readonly number[] | readonly string[];
export type Attrs = Readonly<Record<string, Attr | undefined>>;

const NAMES = new Map(Object.entries(NUMBERS).map(([name, number]) => [number as number, name as DType]));
const MAX_PREPARED_OPS = 1024;
const MAX_KEPT_SCALARS = 256;

/** JSON has no infinity or NaN, so those go as text. A replacer is slow, and seldom needed. */
function toJson(attrs: Attrs): string {
  const json = JSON.stringify(attrs);
  if (!json.includes('null')) return json;
  return JSON.stringify(attrs, (_, attr: unknown) => {
    return typeof attr === 'number' && !Number.isFinite(attr) ? String(attr) : (attr ?? undefined);
  });
}

/** Values as the core takes and gives them: for each, its handle, dtype, rank and dimensions. */
export function encode(values: readonly Value[]): Uint32Array {
  const words: number[] = [];
  for (const { handle, dtype, shape } of values) {
    words.push(handle, NUMBERS[dtype], shape.length);
    for (const size of shape) {
      if (size >= 2 ** 32) throw new Error(`${size} is too large for a size`);
      words.push(size);
    }
  }
  // The bindings copy from any array, and a typed one would cost more than most small ops.
  return words as unknown as Uint32Array;
}

export function decode(words: Uint32Array): Value[] {
  const values: Value[] = [];
  for (let at = 0; at < words.length; ) {
    const [handle, dtype, shape] = [words[at++], NAMES.get(words[at++]), [] as number[]];
    for (let rank = words[at++]; rank > 0; rank--) shape.push(words[at++]);
    if (!dtype) throw new Error('an op gave a type that TensorFlow.js lacks');
    values.push({ handle, shape, dtype });
  }
  return values;
}

export abstract class Runtime {
  abstract readonly core: Core;
  private readonly ops = new Map<string, CoreOp>();
  private readonly scalars = new Map<string, Value>();

  /** `content` is a `model.json` or a `.tflite` file, and `files` are its weight files by name. */
  abstract openModel(content: Uint8Array, files: ReadonlyMap<string, Uint8Array>, isGraph: boolean): Promise<CoreModel>;

  /** `attrs` is a JSON object. */
  protected abstract prepare(name: string, attrs: string): CoreOp;

  protected abstract execute(op: CoreOp, inputs: readonly Value[]): Value[];

  /** `tf.buffer` and some ops hand over more numbers than their tensor has. Missing ones are zeros. */
  protected abstract writeNumbers(numbers: ArrayLike<number>, dtype: DType, count: number): number;

  protected abstract readNumbers(handle: number, dtype: DType, count: number): Numbers;

  /** Runs a TensorFlow op. The caller releases the results. */
  run(name: string, inputs: readonly Value[], attrs?: Attrs): Value[] {
    const json = attrs ? toJson(attrs) : '';
    const key = name + json;
    let op = this.ops.get(key);
    if (!op) {
      if (this.ops.size >= MAX_PREPARED_OPS) this.forgetOps();
      op = this.prepare(name, json || '{}');
      this.ops.set(key, op);
    }
    return this.execute(op, inputs);
  }

  write(elements: ArrayLike<number> | Uint8Array[], shape: number[], dtype: DType): Value {
    const count = countOf(shape);
    if (dtype === 'string') return { handle: this.writeStrings(elements as Uint8Array[], count), shape, dtype };
    return { handle: this.writeNumbers(elements as ArrayLike<number>, dtype, count), shape, dtype };
  }

  /** A kernel's constant. It is kept, so that a GPU need not be sent it for every call. */
  scalar(number: number, dtype: DType): Value {
    const key = `${dtype} ${Object.is(number, -0) ? '-0' : number}`;
    let kept = this.scalars.get(key);
    if (!kept) {
      if (this.scalars.size >= MAX_KEPT_SCALARS) this.forgetScalars();
      kept = this.write([number], [], dtype);
      this.scalars.set(key, kept);
    }
    return { handle: this.core.share(kept.handle), shape: [], dtype };
  }

  /** Drops cached scalars, plans and spare memory. */
  trim(): void {
    this.forgetScalars();
    this.core.trim();
  }

  release({ handle }: Pick<Value, 'handle'>): void {
    this.core.release(handle);
  }

  /** The elements, if reading them involves no GPU. */
  peek(value: Value): Elements | undefined {
    return this.core.isOnHost(value.handle) ? this.copyOut(value) : undefined;
  }

  readSync(value: Value): Elements {
    if (!this.core.fetchNow(value.handle)) {
      throw new Error('WebGPU cannot be read synchronously: `await tensor.data()` first');
    }
    return this.copyOut(value);
  }

  /** The value may be released at once. */
  async read(value: Value): Promise<Elements> {
    const known = this.peek(value);
    if (known) return known;
    const kept = { ...value, handle: this.core.share(value.handle) };
    try {
      await new Promise((resolve, reject) => this.core.fetch(kept.handle, { resolve, reject }));
      return this.copyOut(kept);
    } finally {
      this.release(kept);
    }
  }

  private forgetScalars(): void {
    this.scalars.forEach((scalar) => this.release(scalar));
    this.scalars.clear();
  }

  private forgetOps(): void {
    this.ops.forEach((op) => op.free());
    this.ops.clear();
  }

  private writeStrings(strings: Uint8Array[], count: number): number {
    const lengths = Uint32Array.from({ length: count }, (_, i) => strings[i]?.length ?? 0);
    const bytes = new Uint8Array(lengths.reduce((total, length) => total + length, 0));
    lengths.reduce((at, length, i) => (length > 0 && bytes.set(strings[i], at), at + length), 0);
    return this.core.writeStrings(bytes, lengths);
  }

  private copyOut({ handle, dtype, shape }: Value): Elements {
    if (dtype !== 'string') return this.readNumbers(handle, dtype, countOf(shape));
    const bytes = this.core.stringBytes(handle);
    let end = 0;
    return Array.from(this.core.stringLengths(handle), (length) => bytes.slice(end, (end += length)));
  }
}
