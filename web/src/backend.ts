// What TensorFlow.js asks of a back end: counted references to tensors' elements, and kernels.

import type * as tf from '@tensorflow/tfjs-core';

import { DataTable } from './data-table.js';
import type { Gpu } from './gpu/gpu.js';
import type { Kernel, Kernels } from './kernels/kernel.js';
import { toInt32 } from './narrowing.js';
import type { Runtime } from './runtime.js';
import { Scope } from './scope.js';
import type { DataId, Elements, TensorInfo, Tf, Value } from './value.js';

interface Data {
  readonly value: Value;
  references: number;
  /** Frees the texture or buffer that `dataToGPU` gave the page. */
  dispose?: () => void;
}

/** Gives the back end called `backendName` these kernels, and no others. */
export function registerKernels(tf: Tf, backendName: string, kernels: Kernels): void {
  for (const { kernelName } of tf.getKernelsForBackend(backendName)) tf.unregisterKernel(kernelName, backendName);
  for (const [kernelName, kernel] of Object.entries(kernels)) {
    tf.registerKernel({
      kernelName,
      backendName,
      kernelFunc: ({ backend, inputs, attrs }) => (backend as Backend).runKernel(kernel, inputs, attrs),
    });
  }
}

export class Backend implements tf.KernelBackend {
  private readonly data = new DataTable<Data>();
  private isDisposed = false;

  constructor(
    readonly tf: Tf,
    readonly runtime: Runtime,
    private readonly gpu?: Gpu,
  ) {}

  get hasGpu(): boolean {
    return this.gpu !== undefined;
  }

  runKernel(kernel: Kernel, tensors: tf.NamedTensorInfoMap, attrs: unknown): TensorInfo | TensorInfo[] {
    const inputs: Record<string, Value> = {};
    for (const name in tensors) {
      const given = tensors[name] as TensorInfo | TensorInfo[] | null | undefined;
      if (Array.isArray(given)) given.forEach((item, i) => (inputs[name + i] = this.valueOfTensor(item)));
      else if (given) inputs[name] = this.valueOfTensor(given);
    }
    let isList = false;
    const results = this.compute((cx) => {
      const outputs = kernel(cx, inputs, attrs as never);
      isList = Array.isArray(outputs);
      return Array.isArray(outputs) ? outputs : [outputs];
    });
    return isList ? results : results[0];
  }

  /** Hands TensorFlow.js what `work` returns, and frees all else that it made. */
  compute(work: (cx: Scope) => Value[]): TensorInfo[] {
    const cx = this.scope();
    try {
      return work(cx).map((output) => (output.dtype === 'int64' ? toInt32(cx, output) : output)).map((x) => this.infoOf(x));
    } finally {
      cx.close();
    }
  }

  /** The caller closes it. */
  scope(): Scope {
    if (this.isDisposed) throw new Error('the back end is disposed');
    return new Scope(this.tf, this.runtime);
  }

  /** The tensor has a reference of its own. */
  tensorOf(value: Value): tf.Tensor {
    return this.tf.engine().makeTensorFromTensorInfo(this.infoOf(value), this);
  }

  /** A tensor of another back end moves here. */
  valueOfTensor({ dataId, shape, dtype }: TensorInfo): Value {
    if (!this.data.has(dataId)) this.tf.engine().moveData(this, dataId);
    return { handle: this.get(dataId).value.handle, shape, dtype, dataId };
  }

  write(values: Elements, shape: number[], dtype: tf.DataType): DataId {
    return this.add(this.runtime.write(values ?? [], shape, dtype));
  }

  move(dataId: DataId, values: Elements, shape: number[], dtype: tf.DataType, references: number): void {
    this.data.set(dataId, { value: this.runtime.write(values, shape, dtype), references });
  }

  async read(dataId: DataId): Promise<Elements> {
    return this.runtime.read(this.get(dataId).value);
  }

  readSync(dataId: DataId): Elements {
    return this.runtime.readSync(this.get(dataId).value);
  }

  readToGPU(dataId: DataId, options: tf.DataToGPUOptions = {}): tf.GPUData {
    const [{ context, runtime }, { value }] = [this.gpuFor('dataToGPU()'), this.get(dataId)];
    if (value.dtype === 'string' || value.dtype === 'complex64') throw new Error(`dataToGPU() takes no ${value.dtype} tensor`);
    const { fields, dispose } = context.export(runtime, value, options);
    const tensorRef = this.tensorOf(value);
    this.get(tensorRef.dataId).dispose = dispose;
    return { ...fields, tensorRef };
  }

  createTensorFromGPUData(source: tf.WebGLData | tf.WebGPUData, shape: number[], dtype: tf.DataType): tf.Tensor {
    const { context, runtime } = this.gpuFor('a tensor from a texture or buffer');
    const [info] = this.compute((cx) => [context.import(runtime, cx, source, shape, dtype)]);
    return this.tf.engine().makeTensorFromTensorInfo(info, this);
  }

  incRef(dataId: DataId): void {
    if (!this.data.has(dataId)) this.tf.engine().moveData(this, dataId);
    this.get(dataId).references += 1;
  }

  refCount(dataId: DataId): number {
    return this.data.get(dataId)?.references ?? 0;
  }

  disposeData(dataId: DataId, force = false): boolean {
    const data = this.data.get(dataId);
    if (!data) return true;
    data.references -= 1;
    if (data.references > 0 && !force) return false;
    this.data.delete(dataId);
    this.runtime.release(data.value);
    data.dispose?.();
    return true;
  }

  numDataIds(): number {
    return this.data.size;
  }

  memory(): { unreliable: boolean; numBytesInGPU?: number; numBytesInJournal?: number } {
    const core = this.gpu?.runtime.core;
    return { unreliable: false, ...(core && { numBytesInGPU: core.bytesOnGpu(), numBytesInJournal: core.bytesInJournal() }) };
  }

  floatPrecision(): 32 {
    return 32;
  }

  epsilon(): number {
    return 1e-7;
  }

  timerAvailable(): boolean {
    return true;
  }

  /** The time until the device has finished what `work` launched. */
  async time(work: () => void): Promise<tf.BackendTimingInfo> {
    const all = (): number => {
      const start = performance.now();
      work();
      this.runtime.flush();
      return performance.now() - start;
    };
    this.runtime.flush();
    return { kernelMs: this.gpu && this.gpu.device !== 'wasm' ? await this.gpu.time(all) : all() };
  }

  /** The device and its compiled shaders stay, for the next back end from the same factory. */
  dispose(): void {
    for (const dataId of this.data.keys()) this.disposeData(dataId, true);
    this.isDisposed = true;
    this.runtime.trim();
  }

  private infoOf(value: Value): TensorInfo {
    if (value.dataId) this.incRef(value.dataId);
    else value.handle.retain();
    return { dataId: value.dataId ?? this.add(value), shape: value.shape, dtype: value.dtype as tf.DataType };
  }

  private add({ handle, shape, dtype }: Value): DataId {
    const dataId = {};
    this.data.set(dataId, { value: { handle, shape, dtype }, references: 1 });
    return dataId;
  }

  private get(dataId: DataId): Data {
    const data = this.data.get(dataId);
    if (!data) throw new Error('the tensor is disposed, or belongs to another back end');
    return data;
  }

  private gpuFor(what: string): Gpu {
    if (!this.gpu || this.gpu.device === 'wasm') throw new Error(`${what} needs a GPU, but work runs on wasm`);
    return this.gpu;
  }
}
