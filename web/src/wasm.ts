// The runtime on the wasm module.

import type * as wasm from '../generated/main/tenrec.js';
import type { Build } from './builds.js';
import type { CoreModel } from './core.js';
import { translate } from './importer.js';
import type { ModuleOptions } from './modules.js';
import { decode, encode, Runtime } from './runtime.js';
import { type DType, type Numbers, NUMBERS, type Value } from './value.js';

export class WasmRuntime extends Runtime {
  /** `core` must be of that build. */
  constructor(readonly core: wasm.Runtime, private readonly build: Build, private readonly locations: ModuleOptions) {
    super();
  }

  openModel(content: Uint8Array, named: ReadonlyMap<string, Uint8Array>, isGraph: boolean): CoreModel | Promise<CoreModel> {
    const { Files, Model } = this.build.bindings;
    if (!isGraph) return translate(this.locations, content, named).then((graph) => Model.translated(this.core, graph));
    const files = new Files();
    try {
      named.forEach((file, name) => files.add(name, file));
      return new Model(this.core, content, files);
    } finally {
      files.free();
    }
  }

  compile(trace: string): CoreModel {
    return this.build.bindings.Model.traced(this.core, trace);
  }

  protected prepare(name: string, attrs: string): wasm.Op {
    return new this.build.bindings.Op(name, attrs);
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
    const { buffer } = this.build.memory;
    if (dtype === 'bool') return new Uint8Array(buffer, address, count);
    if (dtype === 'int32') return new Int32Array(buffer, address, count);
    return new Float32Array(buffer, address, dtype === 'complex64' ? 2 * count : count);
  }
}
