// Whole models, run through Tenrec's optimiser instead of kernel by kernel.

import type { DataType, Tensor } from '@tensorflow/tfjs-core';

import type { Backend } from './backend.js';
import type { CoreModel } from './core.js';
import { fetchFile, messageOf } from './files.js';
import { ensureFits, witnesses } from './narrowing.js';
import { decode, encode } from './runtime.js';
import type { DType } from './value.js';

export interface TensorSpec {
  readonly name: string;
  readonly dtype: DataType;
  /** `null` stands for a size, or a whole shape, that the model leaves open. */
  readonly shape: readonly (number | null)[] | null;
}

export interface Model {
  readonly inputs: readonly TensorSpec[];
  readonly outputs: readonly TensorSpec[];
  /** Takes the inputs by name, or the only one. The caller disposes of the outputs, which stay on the device. */
  run(inputs: Tensor | Readonly<Record<string, Tensor>>): Promise<Record<string, Tensor>>;
  /** Frees the weights. */
  dispose(): void;
}

type Signature = Record<'inputs' | 'outputs', (Omit<TensorSpec, 'dtype'> & { dtype: DType })[]>;

/** The type that TensorFlow.js has in place of `dtype`. */
function nearest(dtype: DType): DataType {
  if (dtype.includes('int')) return 'int32';
  return dtype.includes('float') ? 'float32' : (dtype as DataType);
}

interface ModelJson {
  modelTopology: { node?: unknown };
  weightsManifest?: { paths: string[] }[];
}

/** The names of the weight files, and whether the importer must read the model. If the file is amiss, the module says how. */
function survey(content: Uint8Array): { names: string[]; needsImporter: boolean } {
  const decoder = new TextDecoder();
  if (decoder.decode(content.subarray(4, 8)) === 'TFL3') return { names: [], needsImporter: true };
  try {
    const { modelTopology, weightsManifest = [] } = JSON.parse(decoder.decode(content)) as ModelJson;
    const names = [...new Set(weightsManifest.flatMap(({ paths }) => paths.map(String)))];
    return { names, needsImporter: !Array.isArray(modelTopology.node) };
  } catch {
    return { names: [], needsImporter: false };
  }
}

/** As in TensorFlow.js, the query goes along: it may hold a signature. So a model must not name another place. */
function locate(name: string, model: URL): URL {
  const file = new URL(name + model.search, model);
  if (!file.href.startsWith(new URL('.', model).href)) {
    throw new Error(`cannot load ${model.href}: the weight file '${name}' lies outside the model's folder`);
  }
  return file;
}

async function open(backend: Backend, url: URL, options?: RequestInit): Promise<CoreModel> {
  const read = async (from: URL): Promise<Uint8Array> => new Uint8Array(await (await fetchFile(from, options)).arrayBuffer());
  const content = await read(url);
  const { names, needsImporter } = survey(content);
  const contents = await Promise.all(names.map((name) => locate(name, url)).map(read));
  try {
    return await backend.runtime.openModel(content, new Map(names.map((name, i) => [name, contents[i]])), !needsImporter);
  } catch (cause) {
    throw new Error(`cannot load ${url.href}: ${messageOf(cause)}`, { cause });
  }
}

/** @internal `currentBackend` gives the back end of the moment, since TensorFlow.js may replace it. */
export async function load(currentBackend: () => Backend, url: URL, options?: RequestInit): Promise<Model> {
  const { runtime } = currentBackend();
  let model: CoreModel | undefined = await open(currentBackend(), url, options);
  const signature = JSON.parse(model.signature()) as Signature;
  const [inputs, outputs] = [signature.inputs, signature.outputs].map((specs) => {
    return specs.map((spec) => ({ ...spec, dtype: nearest(spec.dtype) }));
  });

  function inOrder(given: Tensor | Readonly<Record<string, Tensor>>): Tensor[] {
    const names = inputs.map(({ name }) => name);
    const named = ('dataId' in given && names.length === 1 ? { [names[0]]: given } : given) as Record<string, Tensor>;
    if (Object.keys(named).length !== names.length || !names.every((name) => named[name]?.dataId)) {
      throw new Error(`the model takes a tensor for each of: ${names.join(', ')}`);
    }
    return inputs.map(({ name, dtype }) => {
      if (named[name].isDisposed) throw new Error(`input '${name}' is disposed`);
      if (named[name].dtype !== dtype) throw new Error(`input '${name}' must be ${dtype}, but is ${named[name].dtype}`);
      return named[name];
    });
  }

  async function run(given: Tensor | Readonly<Record<string, Tensor>>): Promise<Record<string, Tensor>> {
    const [backend, running] = [currentBackend(), model];
    if (!running || backend.runtime !== runtime) throw new Error('the model is disposed');
    const checks: Promise<unknown>[] = [];
    const done = new Promise<Uint32Array>((resolve, reject) => {
      backend.compute((cx) => {
        const values = inOrder(given).map((tensor, i) => {
          const [wide, { name, dtype }] = [backend.valueOfTensor(tensor), signature.inputs[i]];
          const narrow = cx.cast(wide, dtype);
          const reads = Promise.all(witnesses(cx, wide, narrow).map((x) => runtime.read(x)));
          checks.push(reads.then((elements) => ensureFits(elements, `input '${name}'`, dtype)));
          return narrow;
        });
        running.run(runtime.core, encode(values), { resolve, reject });
        return [];
      });
    });
    const [checked] = await Promise.allSettled([Promise.all(checks), done]);
    if (checked.status === 'rejected') {
      await done.then((words) => decode(words).forEach((value) => runtime.release(value)), () => {});
      throw checked.reason;
    }
    const words = await done;
    const results = backend.compute((cx) => decode(words).map((value) => cx.own(value)));
    const tensors = results.map((info) => backend.tf.engine().makeTensorFromTensorInfo(info, backend));
    return Object.fromEntries(outputs.map(({ name }, i) => [name, tensors[i]]));
  }

  function dispose(): void {
    model?.free();
    model = undefined;
  }

  return { inputs, outputs, run, dispose };
}
