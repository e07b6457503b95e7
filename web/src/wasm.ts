// The runtime on the wasm module.

import init, * as wasm from '../generated/tenrec.js';
import type { CoreModel } from './core.js';
import { translate } from './importer.js';
import { compileMain, type ModuleOptions } from './modules.js';
import { decode, encode, Runtime } from './runtime.js';
import { type DType, type Numbers, NUMBERS, type Value } from './value.js';

let loading: Promise<wasm.InitOutput> | undefined;
let memory: WebAssembly.Memory;
let locations: ModuleOptions = {};

export class WasmRuntime extends Runtime {
  /** Without `core`, it computes on wasm. The module must be loaded. */
  constructor(readonly core = new wasm.Runtime()) {
    super();
  }

  /** The main module is loaded only once. */
  static async load(options: ModuleOptions): Promise<void> {
    locations = options;
    loading ??= compileMain(options).then((module) => init({ module_or_path: module })).catch((error: unknown) => {
      loading = undefined;
      throw error;
    });
    ({ memory } = await loading);
  }

  openModel(content: Uint8Array, named: ReadonlyMap<string, Uint8Array>, isGraph: boolean): CoreModel | Promise<CoreModel> {
    if (!isGraph) return translate(locations, content, named).then((graph) => wasm.Model.translated(this.core, graph));
    const files = new wasm.Files();
    try {
      named.forEach((file, name) => files.add(name, file));
      return new wasm.Model(this.core, content, files);
    } finally {
      files.free();
    }
  }

  compile(trace: string): CoreModel {
    return wasm.Model.traced(this.core, trace);
  }

  protected prepare(name: string, attrs: string): wasm.Op {
    return new wasm.Op(name, attrs);
  }

  protected execute(op: wasm.Op, inputs: readonly Value[]): Value[] {
    return decode(this.core.run(op, encode(inputs)));
  }

  protected writeNumbers(numbers: ArrayLike<number>, dtype: DType, count: number): number {
    const handle = this.core.allocate(NUMBERS[dtype], count);
    const view = this.view(handle, dtype, count);
    view.set(numbers.length > view.length ? Array.prototype.slice.call(numbers, 0, view.length) : numbers);
    return handle;
  }

  protected readNumbers(handle: number, dtype: DType, count: number): Numbers {
    return this.view(handle, dtype, count).slice();
  }

  /** Valid until the next call into the module, which may move its memory. */
  private view(handle: number, dtype: DType, count: number): Numbers {
    const address = this.core.address(handle);
    const { buffer } = memory;
    if (dtype === 'bool') return new Uint8Array(buffer, address, count);
    if (dtype === 'int32') return new Int32Array(buffer, address, count);
    return new Float32Array(buffer, address, dtype === 'complex64' ? 2 * count : count);
  }
}
