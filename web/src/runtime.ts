// The core's tensors and ops, in JavaScript's terms.

import type { Core, CoreModel, CoreOp } from './core.js';
import { Handle } from './handle.js';
import type { Launcher } from './trace/trace.js';
import { Tracer } from './trace/tracer.js';
import { countOf, type DType, type Elements, type Numbers, NUMBERS, type Op, type Value } from './value.js';

export type Attr = number | boolean | string | readonly number[] | readonly string[];
export type Attrs = Readonly<Record<string, Attr | undefined>>;

const NAMES = new Map(Object.entries(NUMBERS).map(([name, number]) => [number as number, name as DType]));
const MAX_PREPARED_OPS = 1024;
const MAX_KEPT_CONSTANTS = 1024;

/** JSON has no infinity or NaN, so those go as text. A replacer is slow, and seldom needed. */
export function toJson(attrs: Attrs): string {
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
    words.push(handle.id, NUMBERS[dtype], shape.length);
    for (const size of shape) {
      if (size >= 2 ** 32) throw new Error(`${size} is too large for a size`);
      words.push(size);
    }
  }
  // The bindings copy from any array, and a typed one would cost more than most small ops.
  return words as unknown as Uint32Array;
}

export function decode(words: Uint32Array, length = words.length): Value[] {
  const values: Value[] = [];
  for (let at = 0; at < length; ) {
    const [handle, dtype, shape] = [words[at++], NAMES.get(words[at++]), [] as number[]];
    for (let rank = words[at++]; rank > 0; rank--) shape.push(words[at++]);
    if (!dtype) throw new Error('an op gave a type that TensorFlow.js lacks');
    values.push({ handle: new Handle(handle), shape, dtype });
  }
  return values;
}

export abstract class Runtime implements Launcher {
  abstract readonly core: Core;
  /** Whether ops that recur as a model may run as one graph. */
  isOptimizing = true;
  private readonly tracer = new Tracer(this);
  private pauses = 0;
  private readonly ops = new Map<string, CoreOp>();
  private readonly constants = new Map<string, Value>();

  /** `content` is a `model.json` or a `.tflite` file, and `files` are its weight files by name. */
  abstract openModel(
    content: Uint8Array, files: ReadonlyMap<string, Uint8Array>, isGraph: boolean,
  ): CoreModel | Promise<CoreModel>;

  abstract compile(trace: string): CoreModel;

  /** `attrs` is a JSON object. */
  protected abstract prepare(name: string, attrs: string): CoreOp;

  protected abstract execute(op: CoreOp, inputs: readonly Value[]): Value[];

  /** `tf.buffer` and some ops hand over more numbers than their tensor has. Missing ones are zeros. */
  protected abstract writeNumbers(numbers: ArrayLike<number>, dtype: DType, count: number): number;

  protected abstract readNumbers(handle: number, dtype: DType, count: number): Numbers;

  /** Runs a TensorFlow op, now or when a result is needed. The caller releases the results. */
  run(name: string, inputs: readonly Value[], attrs?: Attrs): Value[] {
    const json = attrs ? toJson(attrs) : '{}';
    const op = { name, attrs: json, key: attrs ? name + json : name };
    return this.isOptimizing && this.pauses === 0 ? this.tracer.run(op, inputs) : this.launch(op, inputs);
  }

  /** Returns the way to resume. */
  pauseTracing(): () => void {
    this.pauses += 1;
    return () => void (this.pauses -= 1);
  }

  /** Runs what was put off. */
  flush(): void {
    this.tracer.flush();
  }

  launch({ name, attrs, key }: Op, inputs: readonly Value[]): Value[] {
    // First, since that may prepare other ops, and forget this one.
    if (inputs.some(({ handle }) => typeof handle.source !== 'number')) this.flush();
    let op = this.ops.get(key);
    if (!op) {
      if (this.ops.size >= MAX_PREPARED_OPS) this.forgetOps();
      op = this.prepare(name, attrs);
      this.ops.set(key, op);
    }
    return this.execute(op, inputs);
  }

  launchModel(model: CoreModel, inputs: readonly Value[], isHurried = false): Value[] | undefined {
    const words = model.runNow(this.core, encode(inputs), isHurried);
    return words && decode(words);
  }

  /** The inputs may be released at once. */
  async runModel(model: CoreModel, inputs: readonly Value[]): Promise<Value[]> {
    return decode(await new Promise((resolve, reject) => model.run(this.core, encode(inputs), { resolve, reject })));
  }

  write(elements: ArrayLike<number> | Uint8Array[], shape: number[], dtype: DType): Value {
    const count = countOf(shape);
    if (dtype === 'string') return { handle: new Handle(this.writeStrings(elements as Uint8Array[], count)), shape, dtype };
    const handle = new Handle(this.writeNumbers(elements as ArrayLike<number>, dtype, count));
    if (count === 1) handle.content = elements[0] as number;
    return { handle, shape, dtype };
  }

  /** A kernel's constant. It is kept, so that a GPU need not be sent it for every call. */
  scalar(number: number, dtype: DType): Value {
    return this.keep(`${dtype} ${Object.is(number, -0) ? '-0' : number}`, () => this.write([number], [], dtype));
  }

  /** A kernel's sizes, axes and the like: an int32 scalar or vector on which the shapes of outputs may depend. */
  literal(integers: number | readonly number[]): Value {
    const text = typeof integers === 'number' ? `=${integers}` : `[${integers.join()}]`;
    return this.keep(text, () => {
      const value = this.write([integers].flat(), typeof integers === 'number' ? [] : [integers.length], 'int32');
      value.handle.content = text;
      return value;
    });
  }

  /** Drops cached constants, plans and spare memory. */
  trim(): void {
    this.flush();
    this.forgetConstants();
    this.core.trim();
  }

  release({ handle }: Pick<Value, 'handle'>): void {
    if (--handle.references > 0) return;
    handle.dependents?.forEach((notify) => notify());
    if (typeof handle.source === 'number') this.core.release(handle.source);
  }

  isOnHost({ handle }: Value): boolean {
    return this.core.isOnHost(handle.id);
  }

  /** The elements, if reading them involves no GPU. */
  peek(value: Value): Elements | undefined {
    return this.isOnHost(value) ? this.copyOut(value) : undefined;
  }

  readSync(value: Value): Elements {
    if (!this.core.fetchNow(value.handle.id)) {
      throw new Error("this WebGPU device cannot read what comes from the page's buffers at once: `await tensor.data()` first");
    }
    return this.copyOut(value);
  }

  /** The value may be released at once. */
  async read(value: Value): Promise<Elements> {
    const known = this.peek(value);
    if (known) return known;
    const { id } = value.handle.retain();
    try {
      await new Promise((resolve, reject) => this.core.fetch(id, { resolve, reject }));
      return this.copyOut(value);
    } finally {
      this.release(value);
    }
  }

  private keep(key: string, make: () => Value): Value {
    let kept = this.constants.get(key);
    if (!kept) {
      if (this.constants.size >= MAX_KEPT_CONSTANTS) this.forgetConstants();
      this.constants.set(key, (kept = make()));
    }
    kept.handle.retain();
    return kept;
  }

  private forgetConstants(): void {
    this.constants.forEach((constant) => this.release(constant));
    this.constants.clear();
  }

  private forgetOps(): void {
    this.ops.forEach((op) => op.free());
    this.ops.clear();
  }

  private writeStrings(strings: Uint8Array[], count: number): number {
    const lengths = Uint32Array.from({ length: count }, (_, i) => strings[i]?.length ?? 0);
    // One string may be a whole file.
    if (count === 1 && strings[0] instanceof Uint8Array) return this.core.writeStrings(strings[0], lengths);
    const bytes = new Uint8Array(lengths.reduce((total, length) => total + length, 0));
    lengths.reduce((at, length, i) => (length > 0 && bytes.set(strings[i], at), at + length), 0);
    return this.core.writeStrings(bytes, lengths);
  }

  private copyOut({ handle: { id: handle }, dtype, shape }: Value): Elements {
    if (dtype !== 'string') return this.readNumbers(handle, dtype, countOf(shape));
    const bytes = this.core.stringBytes(handle);
    let end = 0;
    return Array.from(this.core.stringLengths(handle), (length) => bytes.slice(end, (end += length)));
  }
}
