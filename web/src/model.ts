// Whole models, which go to Tenrec's optimiser as their files have them.

import type { DataType, Tensor } from '@tensorflow/tfjs-core';

import type { Backend } from './backend.js';
import type { CoreModel } from './core.js';
import { messageOf } from './files.js';
import { declaredOrder, type LoadOptions, type ModelJson, type ModelSource, readModel } from './model-files.js';
import { ensureFits, nearest, witnesses } from './narrowing.js';
import type { Runtime } from './runtime.js';
import type { Scope } from './scope.js';
import type { DType, Value } from './value.js';

export interface TensorSpec {
  readonly name: string;
  readonly dtype: DataType;
  /** `null` stands for a size, or a whole shape, that the model leaves open. */
  readonly shape: readonly (number | null)[] | null;
}

/** By name, in the order of `inputs`, or the only one. */
export type ModelInputs = Tensor | readonly Tensor[] | Readonly<Record<string, Tensor>>;

/** The caller disposes of the outputs, which stay on the device. */
export interface Model {
  readonly inputs: readonly TensorSpec[];
  readonly outputs: readonly TensorSpec[];
  readonly inputNodes: readonly string[];
  readonly outputNodes: readonly string[];
  /** Gives the outputs by name. */
  run(inputs: ModelInputs): Promise<Record<string, Tensor>>;
  /** Gives the only output, or all in order. They go by name if the converter recorded names for that. */
  predict(inputs: ModelInputs): Tensor | Tensor[] | Record<string, Tensor>;
  predictAsync(inputs: ModelInputs): Promise<Tensor | Tensor[] | Record<string, Tensor>>;
  /** In a graph model, inputs and outputs may also be any nodes. */
  execute(inputs: ModelInputs, outputs?: string | readonly string[]): Tensor | Tensor[];
  executeAsync(inputs: ModelInputs, outputs?: string | readonly string[]): Promise<Tensor | Tensor[]>;
  /** Frees the weights. */
  dispose(): void;
}

type Endpoint = Omit<TensorSpec, 'dtype'> & { dtype: DType };
type Signature = Record<'inputs' | 'outputs', Endpoint[]>;

/** A model between certain tensors. */
interface Part extends Signature {
  core: CoreModel;
}

/** Tensors that are equal if a value fitted into its new type. */
interface Check {
  witnesses: Value[];
  what: string;
  dtype: DType;
}

function convert(cx: Scope, value: Value, dtype: DType, what: string, checks: Check[]): Value {
  const converted = cx.cast(value, dtype);
  checks.push({ witnesses: witnesses(cx, value, converted), what, dtype });
  return converted;
}

const partOf = (core: CoreModel): Part => ({ core, ...(JSON.parse(core.signature()) as Signature) });
const oneOrAll = (tensors: Tensor[]): Tensor | Tensor[] => (tensors.length === 1 ? tensors[0] : tensors);

class LoadedModel implements Model {
  readonly inputs: readonly TensorSpec[];
  readonly outputs: readonly TensorSpec[];
  readonly inputNodes: readonly string[];
  readonly outputNodes: readonly string[];
  private readonly outputKeys?: readonly string[];
  private readonly parts = new Map<string, Part>();

  constructor(
    private readonly currentBackend: () => Backend,
    private readonly runtime: Runtime,
    private core: CoreModel | undefined,
    signature: Signature,
    json?: ModelJson,
  ) {
    [this.inputs, this.outputs] = (['inputs', 'outputs'] as const).map((side) => {
      const order = declaredOrder(json, side);
      const specs = signature[side].map((spec) => ({ ...spec, dtype: nearest(spec.dtype) }));
      return specs.sort((a, b) => order.indexOf(a.name) - order.indexOf(b.name));
    });
    [this.inputNodes, this.outputNodes] = [this.inputs, this.outputs].map((specs) => specs.map(({ name }) => name));
    this.outputKeys = json?.userDefinedMetadata?.structuredOutputKeys;
  }

  readonly run = async (inputs: ModelInputs): Promise<Record<string, Tensor>> => {
    return Object.fromEntries((await this.computeLater(inputs)).map((tensor, i) => [this.outputNodes[i], tensor]));
  };

  predict(inputs: ModelInputs): Tensor | Tensor[] | Record<string, Tensor> {
    return this.structured(this.computeNow(inputs));
  }

  async predictAsync(inputs: ModelInputs): Promise<Tensor | Tensor[] | Record<string, Tensor>> {
    return this.structured(await this.computeLater(inputs));
  }

  execute(inputs: ModelInputs, outputs?: string | readonly string[]): Tensor | Tensor[] {
    return oneOrAll(this.computeNow(inputs, outputs));
  }

  async executeAsync(inputs: ModelInputs, outputs?: string | readonly string[]): Promise<Tensor | Tensor[]> {
    return oneOrAll(await this.computeLater(inputs, outputs));
  }

  readonly dispose = (): void => {
    for (const { core } of this.parts.values()) core.free();
    this.parts.clear();
    this.core?.free();
    this.core = undefined;
  };

  private structured(tensors: Tensor[]): Tensor | Tensor[] | Record<string, Tensor> {
    const keys = this.outputKeys;
    return keys ? Object.fromEntries(tensors.map((tensor, i) => [keys[i], tensor])) : oneOrAll(tensors);
  }

  private computeNow(given: ModelInputs, wanted?: string | readonly string[]): Tensor[] {
    const [backend, part, tensors] = this.prepare(given, wanted);
    if (backend.tf.engine().state.gradientDepth > 0) {
      throw new Error("loadModel's models have no gradient: load this one with tf.loadGraphModel or tf.loadLayersModel");
    }
    const cx = backend.scope();
    try {
      const checks: Check[] = [];
      const results = this.runtime.launchModel(part.core, this.feed(backend, cx, part, tensors, checks), true);
      if (!results) throw new Error("the model must wait for the page's buffer: use `executeAsync`");
      const outputs = this.collect(cx, part, results, checks);
      for (const { witnesses, what, dtype } of checks) ensureFits(witnesses.map((x) => cx.numbers(x)), what, dtype);
      return outputs.map((output) => backend.tensorOf(output));
    } finally {
      cx.close();
    }
  }

  private async computeLater(given: ModelInputs, wanted?: string | readonly string[]): Promise<Tensor[]> {
    const [backend, part, tensors] = this.prepare(given, wanted);
    const cx = backend.scope();
    try {
      const checks: Check[] = [];
      const results = await this.runtime.runModel(part.core, this.feed(backend, cx, part, tensors, checks));
      const outputs = this.collect(cx, part, results, checks);
      for (const { witnesses, what, dtype } of checks) {
        if (witnesses.length > 0) ensureFits(await Promise.all(witnesses.map((x) => this.runtime.read(x))), what, dtype);
      }
      return outputs.map((output) => backend.tensorOf(output));
    } finally {
      cx.close();
    }
  }

  private prepare(given: ModelInputs, wanted: string | readonly string[] = this.outputNodes): [Backend, Part, Tensor[]] {
    const backend = this.currentBackend();
    if (!this.core || backend.runtime !== this.runtime) throw new Error('the model is disposed');
    const list = given && 'dataId' in given ? [given] : given;
    const [inputs, tensors] = [Array.isArray(list) ? [...this.inputNodes] : Object.keys(list ?? {}), Object.values(list ?? {})];
    const usage = `the model takes a tensor for each of: ${this.inputNodes.join(', ')}`;
    if (tensors.length !== inputs.length || !tensors.every((x: Partial<Tensor> | null) => x?.dataId)) throw new Error(usage);
    const outputs = [wanted].flat();
    const key = JSON.stringify([inputs, outputs]);
    try {
      const part = this.parts.get(key) ?? partOf(this.core.part(inputs, outputs));
      this.parts.set(key, part);
      return [backend, part, tensors as Tensor[]];
    } catch (cause) {
      throw new Error(`${messageOf(cause)}; ${usage}, and gives: ${this.outputNodes.join(', ')}`, { cause });
    }
  }

  private feed(backend: Backend, cx: Scope, { inputs }: Part, tensors: Tensor[], checks: Check[]): Value[] {
    return inputs.map(({ name, dtype }, i) => {
      const [tensor, what] = [tensors[i], `input '${name}'`];
      if (tensor.isDisposed) throw new Error(`${what} is disposed`);
      if (tensor.dtype !== nearest(dtype)) throw new Error(`${what} must be ${nearest(dtype)}, but is ${tensor.dtype}`);
      return convert(cx, backend.valueOfTensor(tensor), dtype, what, checks);
    });
  }

  private collect(cx: Scope, { outputs }: Part, results: Value[], checks: Check[]): Value[] {
    const owned = results.map((result) => cx.own(result));
    return owned.map((result, i) => convert(cx, result, nearest(result.dtype), `output '${outputs[i].name}'`, checks));
  }
}

/** @internal */
export function modelOf(currentBackend: () => Backend, runtime: Runtime, core: CoreModel, json?: ModelJson): Model {
  return new LoadedModel(currentBackend, runtime, core, partOf(core), json);
}

/** @internal `currentBackend` gives the back end of the moment, since TensorFlow.js may replace it. */
export async function load(currentBackend: () => Backend, source: ModelSource, options?: LoadOptions | null): Promise<Model> {
  const { tf, runtime } = currentBackend();
  try {
    const { content, weights, json, isGraph } = await readModel(tf, source, options ?? {});
    return modelOf(currentBackend, runtime, await runtime.openModel(content, weights, isGraph), json);
  } catch (cause) {
    const name = typeof source === 'string' || source instanceof URL ? String(source) : 'the model';
    throw new Error(`cannot load ${name}: ${messageOf(cause)}`, { cause });
  }
}
