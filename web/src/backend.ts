// What TensorFlow.js asks of a back end: counted references to tensors' elements, and kernels.

import type * as tf from '@tensorflow/tfjs-core';

import type { Exported } from './gpu/context.js';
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
  private readonly data = new Map<DataId, Data>();
  private isDisposed = false;

  constructor(
    readonly tf: Tf,
    readonly runtime: Runtime,
    private readonly gpu?: Gpu,
  ) {}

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
    const cx = new Scope(this.tf, this.runtime);
    let outputs: Value[] = [];
    try {
      if (this.isDisposed) throw new Error('the back end is disposed');
      outputs = work(cx).map((output) => (output.dtype === 'int64' ? toInt32(cx, output) : output));
      return outputs.map((output) => {
        if (output.dataId) this.incRef(output.dataId);
        return { dataId: output.dataId ?? this.add(output), shape: output.shape, dtype: output.dtype as tf.DataType };
      });
    } finally {
      cx.close(outputs);
    }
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
    let copy!: Exported;
    const [info] = this.compute((cx) => {
      copy = context.export(runtime, value, options);
      return [cx.own({ ...value, handle: this.runtime.core.share(value.handle) })];
    });
    this.get(info.dataId).dispose = copy.dispose;
    return { ...copy.fields, tensorRef: this.tf.engine().makeTensorFromTensorInfo(info, this) };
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

  memory(): { unreliable: boolean } {
    return { unreliable: false };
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
    const start = performance.now();
    work();
    if (this.gpu) await this.gpu.finished();
    return { kernelMs: performance.now() - start };
  }

  /** The device and its compiled shaders stay, for the next back end from the same factory. */
  dispose(): void {
    for (const dataId of this.data.keys()) this.disposeData(dataId, true);
    this.isDisposed = true;
    this.runtime.trim();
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
