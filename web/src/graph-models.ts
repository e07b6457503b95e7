// Running the program's `tf.GraphModel`s whole, as `loadModel` would.
//
// A trace gives any model the optimiser, but TensorFlow.js still walks the nodes, which can take as long as computing
// them. Where its class is within reach, a call that recurs skips that too, once it has given the same both ways.

import type { Tensor } from '@tensorflow/tfjs-core';

import { Backend } from './backend.js';
import { type Model, type ModelInputs, modelOf } from './model.js';
import type { DataId, Numbers, Tf } from './value.js';

type Outputs = Tensor | Tensor[];
type Names = string | string[] | undefined;

interface Graph {
  nodes: Record<string, { op: string; category: string }>;
  functions?: Record<string, Graph>;
}

interface GraphModel {
  readonly executor: { graph: Graph };
  readonly inputNodes: string[];
  readonly outputNodes: string[];
  readonly weights: Record<string, Tensor[]>;
  readonly modelSignature?: object;
  readonly artifacts?: { modelTopology?: object };
  execute: (this: GraphModel, inputs: ModelInputs, outputs?: Names) => Outputs;
  executeAsync: (this: GraphModel, inputs: ModelInputs, outputs?: Names) => Promise<Outputs>;
}

interface Call {
  readonly inputs: Readonly<Record<string, Tensor>>;
  readonly outputs: string | string[];
  /** It is the same for calls of the same method with the same names and shapes. */
  readonly key: string;
}

/** TensorFlow.js keeps the state of these, or has its own random numbers. */
const STATEFUL = /Random|TruncatedNormal|Multinomial|Table|Print/;
const MAX_CALLS = 64;
/** Of the largest magnitude in an output. */
const TOLERANCE = 1e-3;

const patched = new WeakSet<GraphModel>();
const shortcuts = new WeakMap<GraphModel, Shortcut>();

const isNumeric = ({ dtype }: Tensor): boolean => dtype === 'float32' || dtype === 'int32' || dtype === 'bool';
const formOf = ({ dtype, shape }: Tensor): string => `${dtype}[${shape.join()}]`;

function needsTensorFlowJs({ nodes, functions = {} }: Graph): boolean {
  const hasOwnOp = Object.values(nodes).some(({ op, category }) => category === 'custom' || STATEFUL.test(op));
  return hasOwnOp || Object.values(functions).some(needsTensorFlowJs);
}

function agree(ours: Numbers, theirs: Numbers): boolean {
  if (!(theirs instanceof Float32Array)) return theirs.every((x, i) => x === ours[i]);
  const bound = TOLERANCE * theirs.reduce((most, x) => (Number.isFinite(x) ? Math.max(most, Math.abs(x)) : most), 0);
  return theirs.every((x, i) => Math.abs(x - ours[i]) <= bound || Object.is(x, ours[i]));
}

class Shortcut {
  private readonly calls = new Map<string, 'seen' | 'proven' | 'refuted'>();
  private model?: Model;
  /** Those that the model was made of. */
  private weights?: DataId[];
  private isClosed = false;

  constructor(
    readonly backend: Backend,
    private readonly source: GraphModel,
  ) {}

  /** The outputs of a proven call. An error is TensorFlow.js's to raise, in its own words. */
  run({ inputs, outputs, key }: Call): Outputs | undefined {
    if (this.calls.get(key) !== 'proven') return undefined;
    const weights = Object.values(this.source.weights);
    if (weights.some(([{ dataId }], i) => dataId !== this.weights?.[i])) this.close();
    try {
      return this.model?.execute(inputs, outputs);
    } catch {
      return undefined;
    }
  }

  /** Call it before TensorFlow.js runs `call`. If it is time to try that whole, it gives a judge for the true outputs. */
  trial({ inputs, outputs, key }: Call): ((expected?: Outputs) => void) | undefined {
    if (this.calls.size >= MAX_CALLS && !this.calls.has(key)) this.calls.clear();
    if (!this.calls.has(key)) return void this.calls.set(key, 'seen');
    if (this.calls.get(key) !== 'seen' || this.isClosed) return undefined;
    let results: Tensor[] = [];
    try {
      if (!this.weights) this.open();
      if (!this.model) return undefined;
      this.calls.set(key, 'refuted');
      results = [this.model.execute(inputs, outputs)].flat();
      const [forms, elements] = [results.map(formOf), results.map((result) => result.dataSync())];
      return (given) => {
        const expected = [given].flat();
        const isSame = (tensor: Tensor | undefined, i: number): boolean =>
          tensor !== undefined && formOf(tensor) === forms[i] && isNumeric(tensor) && agree(elements[i], tensor.dataSync());
        if (expected.length === forms.length && expected.every(isSame)) this.calls.set(key, 'proven');
        else this.giveUpUnlessProven();
      };
    } catch {
      return void this.giveUpUnlessProven();
    } finally {
      for (const result of results) result.dispose();
    }
  }

  /** Traces take over for good. */
  readonly close = (): void => {
    this.model?.dispose();
    [this.model, this.isClosed] = [undefined, true];
  };

  private giveUpUnlessProven(): void {
    if (![...this.calls.values()].includes('proven')) this.close();
  }

  /** The weights are the program's tensors as they are now, which need not be those of the file. */
  private open(): void {
    const { backend, source } = this;
    const weights = Object.entries(source.weights).map(([name, [tensor]]) => ({ name, tensor }));
    this.weights = weights.map(({ tensor }) => tensor.dataId);
    const specs = weights.map(({ name, tensor: { shape, dtype } }) => ({ name, shape, dtype }));
    const json = {
      modelTopology: source.artifacts?.modelTopology,
      signature: source.modelSignature,
      weightsManifest: specs.map((spec, i) => ({ paths: [`${i}`], weights: [spec] })),
    };
    if (weights.length === 0 || !weights.every(({ tensor }) => isNumeric(tensor)) || needsTensorFlowJs(source.executor.graph)) {
      return this.close();
    }
    const files = new Map(weights.map(({ tensor }, i) => {
      const value = backend.valueOfTensor(tensor);
      (value.handle.dependents ??= new Set()).add(this.close);
      return [`${i}`, new Uint8Array((backend.runtime.readSync(value) as Numbers).buffer)];
    }));
    const opening = backend.runtime.openModel(new TextEncoder().encode(JSON.stringify(json)), files, true);
    const use = (core: Awaited<typeof opening>): void => {
      if (this.isClosed) core.free();
      else this.model = modelOf(() => backend, backend.runtime, core);
    };
    if (opening instanceof Promise) opening.then(use, this.close);
    else use(opening);
  }
}

/** The way to run this call whole, unless the program or the engine must see its ops. */
function find(tf: Tf, model: GraphModel, method: string, given: ModelInputs, names: Names): [Shortcut, Call] | [] {
  const { backend, state, ENV } = tf.engine();
  // On a GPU, comparing would read back, and the host has time to spare.
  if (!(backend instanceof Backend) || backend.hasGpu || !backend.runtime.isOptimizing) return [];
  const flags = ENV.getFlags();
  if (state.gradientDepth > 0 || state.profiling || flags.DEBUG || flags.KEEP_INTERMEDIATE_TENSORS) return [];

  const list = given && 'dataId' in given ? [given] : given;
  const entries = Array.isArray(list) ? list.map((x, i) => [model.inputNodes[i], x]) : Object.entries(list ?? {});
  const named = entries as [string, Tensor | undefined][];
  if (!named.every(([, x]) => x?.dataId)) return [];
  const outputs = names ?? model.outputNodes;
  const key = JSON.stringify([method, named.map(([name, x]) => [name, x && formOf(x)]), outputs]);
  let shortcut = shortcuts.get(model);
  if (shortcut?.backend !== backend) {
    shortcut?.close();
    shortcuts.set(model, (shortcut = new Shortcut(backend, model)));
  }
  return [shortcut, { inputs: Object.fromEntries(named) as Call['inputs'], outputs, key }];
}

/** Either the call's outputs, or what to do with those of TensorFlow.js: it is given nothing after an error. */
function begin(...args: Parameters<typeof find>): { whole?: Outputs; end?: (expected?: Outputs) => void } {
  const [shortcut, call] = find(...args);
  if (!shortcut || !call) return {};
  const whole = shortcut.run(call);
  const judge = whole ? undefined : shortcut.trial(call);
  if (!judge) return { whole };
  // A trace would be compiled only to lie idle.
  const resume = shortcut.backend.runtime.pauseTracing();
  return { end: (expected) => (resume(), judge(expected)) };
}

/** `predict` and `predictAsync` call these two methods. On other back ends they do just what they did. */
export function shortenGraphModels(tf: Tf): void {
  const prototype = (tf as { GraphModel?: { prototype: GraphModel } }).GraphModel?.prototype;
  if (!prototype || patched.has(prototype)) return;
  patched.add(prototype);
  const { execute, executeAsync } = prototype;

  prototype.execute = function (inputs, names) {
    const { whole, end } = begin(tf, this, 'execute', inputs, names);
    let outputs = whole;
    try {
      return (outputs ??= execute.call(this, inputs, names));
    } finally {
      end?.(outputs);
    }
  };

  prototype.executeAsync = async function (inputs, names) {
    const { whole, end } = begin(tf, this, 'executeAsync', inputs, names);
    let outputs = whole;
    try {
      return (outputs ??= await executeAsync.call(this, inputs, names));
    } finally {
      end?.(outputs);
    }
  };
}
