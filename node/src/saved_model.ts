// Running SavedModels.

import { stat } from 'node:fs/promises';
import { join, resolve } from 'node:path';

import * as tf from '@tensorflow/tfjs';

import { converted } from './convert.js';
import { getMetaGraphsFromSavedModel, getSignatureDefEntryFromMetaGraphInfo } from './meta_graphs.js';
import { nodeBackend, selectedBackend } from './nodejs_kernel_backend.js';
import { type NativeModel, runtime } from './runtime.js';
import { type DType, ensure, nearest, type Scope, type Value } from './shared.js';

export {
  getEnumKeyFromValue, getMetaGraphsFromSavedModel, getSignatureDefEntryFromMetaGraphInfo, readSavedModelProto,
} from './meta_graphs.js';

type Tensors = tf.Tensor | tf.Tensor[] | tf.NamedTensorMap;

/** The loaded graphs. The signatures of one share its weights and variables. */
const graphs = new Map<string, { loading: Promise<NativeModel>; users: number }>();

/** It changes when the files do, so that loading a new export never gives the old one. */
async function keyOf(folder: string, tags: readonly string[]): Promise<string> {
  const changed = (file: string) => stat(join(folder, file)).then(({ ctimeMs }) => ctimeMs, () => 0);
  return JSON.stringify([folder, [...tags].sort(), await changed('saved_model.pb'), await changed('variables/variables.index')]);
}

/** One signature of a SavedModel. */
export class TFSavedModel implements tf.InferenceModel {
  private readonly model: NativeModel;
  private readonly dtypes: readonly DType[];
  private isDisposed = false;

  /** @internal */
  constructor(graph: NativeModel, private readonly signature: tf.SignatureDefEntry, private readonly release: () => void) {
    const names = (side: Record<string, tf.ModelTensorInfo>): string[] => Object.values(side).map(({ name }) => name);
    this.model = graph.part(names(signature.inputs), names(signature.outputs));
    this.dtypes = (JSON.parse(this.model.signature()) as { inputs: { dtype: DType }[] }).inputs.map(({ dtype }) => dtype);
  }

  get inputs(): tf.ModelTensorInfo[] {
    return withShortNames(this.signature.inputs);
  }

  get outputs(): tf.ModelTensorInfo[] {
    return withShortNames(this.signature.outputs);
  }

  /** For each output of the signature, its name in the graph. */
  get outputNodeNames(): Record<string, string> {
    return Object.fromEntries(Object.entries(this.signature.outputs).map(([key, { name }]) => [key, name]));
  }

  /** Tensors by name give tensors by name, and an array gives an array. One tensor gives the only output, or an array. */
  // eslint-disable-next-line @typescript-eslint/no-unused-vars -- tfjs-node takes and ignores it
  predict(inputs: Tensors, _config?: tf.ModelPredictConfig): Tensors {
    return this.shaped(inputs, this.run(this.model, inputs));
  }

  /** Like `predict`, on another thread. The inputs and the model may be disposed of before it ends. */
  async predictAsync(inputs: Tensors): Promise<Tensors> {
    const results = await selectedBackend().tensorsAsync(async (cx) => {
      return (await runtime.runModel(this.model, this.feed(cx, inputs))).map((value) => cx.own(value));
    });
    return this.shaped(inputs, results);
  }

  /** Gives `outputs`, each of which is named as in the signature or in the graph. */
  execute(inputs: Tensors, outputs: string | string[]): tf.Tensor | tf.Tensor[] {
    const feeds = Object.values(this.signature.inputs).map(({ name }) => name);
    const part = this.model.part(feeds, [outputs].flat().map((name) => this.outputNodeNames[name] ?? name));
    try {
      const results = this.run(part, inputs);
      return Array.isArray(outputs) ? results : results[0];
    } finally {
      part.free();
    }
  }

  dispose(): void {
    ensure(!this.isDisposed, () => 'This SavedModel has already been deleted.');
    this.isDisposed = true;
    this.model.free();
    this.release();
  }

  private run(model: NativeModel, inputs: Tensors): tf.Tensor[] {
    return selectedBackend().tensors((cx) => runtime.launchModel(model, this.feed(cx, inputs))!.map((value) => cx.own(value)));
  }

  private feed(cx: Scope, inputs: Tensors): Value[] {
    ensure(!this.isDisposed, () => 'The TFSavedModel has already been deleted!');
    const keys = Object.keys(this.signature.inputs);
    return inOrder(inputs, keys).map((tensor, i) => {
      const [what, dtype] = [`input '${keys[i]}'`, this.dtypes[i]];
      ensure(tensor instanceof tf.Tensor, () => `${what} is not a tensor`);
      ensure(!tensor.isDisposed, () => `${what} is disposed`);
      // tfjs-node truncates floats for an input of bytes, such as a resized image.
      const isTruncated = dtype === 'uint8' && tensor.dtype === 'float32';
      ensure(isTruncated || tensor.dtype === nearest(dtype), () => `${what} must be ${nearest(dtype)}, but is ${tensor.dtype}`);
      return converted(cx, cx.cast(nodeBackend().valueOfTensor(tensor), nearest(dtype)), dtype, what);
    });
  }

  private shaped(inputs: Tensors, results: tf.Tensor[]): Tensors {
    if (Array.isArray(inputs)) return results;
    if (inputs instanceof tf.Tensor) return results.length === 1 ? results[0] : results;
    return Object.fromEntries(Object.keys(this.signature.outputs).map((key, i) => [key, results[i]]));
  }
}

function withShortNames(side: Record<string, tf.ModelTensorInfo>): tf.ModelTensorInfo[] {
  return Object.values(side).map((info) => ({ ...info, name: info.name.replace(/:0$/, '') }));
}

function inOrder(inputs: Tensors, keys: readonly string[]): tf.Tensor[] {
  if (inputs instanceof tf.Tensor || Array.isArray(inputs)) {
    const list = [inputs].flat();
    ensure(list.length === keys.length, () => {
      return `Length of input op names (${keys.length}) does not match the length of input tensors (${list.length}).`;
    });
    return list;
  }
  const given = Object.keys(inputs ?? {});
  ensure(given.length === keys.length && keys.every((key) => given.includes(key)), () => {
    return `The model signatureDef input names are ${keys.join()}, however the provided input names are ${given.join()}.`;
  });
  return keys.map((key) => inputs[key]);
}

/** Loads a signature of the graph with these `tags`, from the SavedModel in the folder `path`. */
export async function loadSavedModel(path: string, tags = ['serve'], signature = 'serving_default'): Promise<TFSavedModel> {
  const [backend, folder] = [selectedBackend(), resolve(path)];
  const key = await keyOf(folder, tags);
  const entry = getSignatureDefEntryFromMetaGraphInfo(await getMetaGraphsFromSavedModel(path), tags, signature);
  const shared = graphs.get(key) ?? { loading: backend.loadSavedModelMetaGraph(folder, tags), users: 0 };
  graphs.set(key, shared);
  shared.users += 1;
  let graph: NativeModel | undefined;
  const release = (): void => {
    if (--shared.users > 0) return;
    graphs.delete(key);
    if (graph) backend.deleteSavedModel(graph);
  };
  try {
    graph = await shared.loading;
    return new TFSavedModel(graph, entry, release);
  } catch (error) {
    release();
    throw error;
  }
}

/** How many graphs are loaded. */
export function getNumOfSavedModels(): number {
  return graphs.size;
}
