// The back end called 'tensorflow': the browser's, with what tfjs-node's adds.

import * as tf from '@tensorflow/tfjs';

import { addon } from './addon.js';
import { converted } from './convert.js';
import { Int64Scalar } from './int64_tensors.js';
import { NativeModel, runtime } from './runtime.js';
import { Backend, type DType, type Elements, ensure, nearest, NUMBERS, type Scope, type Value } from './shared.js';
import { attrsOf, binding, type TFEOpAttr } from './tfjs_binding.js';

export const NAME = 'tensorflow';

type Operand = tf.TensorInfo | Int64Scalar;

export class NodeJSKernelBackend extends Backend {
  readonly binding = binding;
  readonly isUsingGpuDevice = addon.isOnGpu();
  readonly isGPUPackage = this.isUsingGpuDevice;
  /** `tf.buffer` leaves strings unset, and programs read them back so. The addon has them as empty. */
  private readonly unsetStrings = new WeakMap<object, Elements>();

  constructor() {
    super(tf, runtime);
  }

  override write(values: Elements, shape: number[], dtype: tf.DataType): object {
    const dataId = super.write(values, shape, dtype);
    if (dtype === 'string' && Array.from<unknown>(values ?? []).some((bytes) => !bytes)) this.unsetStrings.set(dataId, values);
    return dataId;
  }

  override readSync(dataId: object): Elements {
    return this.unsetStrings.get(dataId) ?? super.readSync(dataId);
  }

  override async read(dataId: object): Promise<Elements> {
    return this.unsetStrings.get(dataId) ?? super.read(dataId);
  }

  /** Tensors of what `work` returns, each in the nearest type that TensorFlow.js has. */
  tensors(work: (cx: Scope) => Value[]): tf.Tensor[] {
    const cx = this.scope();
    try {
      return this.tensorsOf(cx, work(cx));
    } finally {
      cx.close();
    }
  }

  async tensorsAsync(work: (cx: Scope) => Promise<Value[]>): Promise<tf.Tensor[]> {
    const cx = this.scope();
    try {
      return this.tensorsOf(cx, await work(cx));
    } finally {
      cx.close();
    }
  }

  /** Runs one of TensorFlow's ops, whether or not TensorFlow.js has it. */
  executeMultipleOutputs(name: string, attrs: readonly TFEOpAttr[], inputs: readonly Operand[]): tf.Tensor[] {
    return this.tensors((cx) => {
      const valueOf = (x: Operand): Value =>
        x instanceof Int64Scalar ? cx.constant(x.valueArray, [], 'int64') : this.valueOfTensor(x);
      return runtime.runUntraced(name, inputs.map(valueOf), attrsOf(attrs)).map((output) => cx.own(output));
    });
  }

  executeSingleOutput(name: string, attrs: readonly TFEOpAttr[], inputs: readonly Operand[]): tf.Tensor {
    const [first, ...others] = this.executeMultipleOutputs(name, attrs, inputs);
    tf.dispose(others);
    return first;
  }

  executeSingleInput(name: string, input: tf.TensorInfo): tf.Tensor {
    return this.executeSingleOutput(name, [], [input]);
  }

  async loadSavedModelMetaGraph(folder: string, tags: readonly string[]): Promise<NativeModel> {
    return new NativeModel(await addon.loadSavedModel(folder, tags));
  }

  deleteSavedModel(graph: NativeModel): void {
    graph.free();
  }

  getNumOfTFTensors(): number {
    return this.numDataIds() + binding.getNumOfTensors();
  }

  private tensorsOf(cx: Scope, values: Value[]): tf.Tensor[] {
    return values.map((x, i) => converted(cx, x, nearest(x.dtype), `output ${i}`)).map((x) => this.tensorOf(x));
  }
}

/** The back end, whether or not it is the selected one. */
export function nodeBackend(): NodeJSKernelBackend {
  return tf.findBackend(NAME) as NodeJSKernelBackend;
}

export function ensureTensorflowBackend(): void {
  ensure(tf.getBackend() === NAME, () => `Expect the current backend to be "${NAME}", but got "${tf.getBackend()}"`);
}

/** The back end, for work that needs it to be the selected one. */
export function selectedBackend(): NodeJSKernelBackend {
  ensureTensorflowBackend();
  return tf.backend() as NodeJSKernelBackend;
}

export function getTFDType(dtype: DType): number {
  ensure(Object.hasOwn(NUMBERS, dtype), () => `there is no type called ${dtype}`);
  return NUMBERS[dtype];
}

/** An attr that names a type: the given one, or that of the first tensor. */
export function createTensorsTypeOpAttr(name: string, source: tf.Tensor | tf.Tensor[] | DType): TFEOpAttr {
  const [first] = [source].flat();
  return { name, type: binding.TF_ATTR_TYPE, value: getTFDType(typeof first === 'string' ? first : first?.dtype) };
}
