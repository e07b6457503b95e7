// Giving the optimiser the models that a program runs op by op.
//
// A product that meets the same weights again starts a trace. From there on, ops that have run before on the same
// shapes only promise their outputs. When one is read, the trace runs: as a graph if it has been seen before.
// The program's own code runs every time, so it may do whatever it likes.

import { type Handle, tick } from '../handle.js';
import { countOf, type Op, type Value } from '../value.js';
import { Graph } from './graph.js';
import { DEFERRABLE, PRODUCTS } from './ops.js';
import { type Launcher, type Signature, Trace } from './trace.js';

/** Ops that come this long after the last product are no part of a model, and are not worth remembering. */
const MAX_OPS_AFTER_PRODUCT = 256;
/** Nor are those of a program whose products have had new weights this often in a row: it is training. */
const MAX_NEW_WEIGHTS = 512;
const MAX_SIGNATURES = 8192;
const MIN_CALLS = 2;
const MAX_CALLS = 8192;
const MAX_NEW_ELEMENTS = 1 << 24;
const MAX_GRAPHS_PER_MODEL = 16;
/** The core keeps work on such tensors on the host, since a program may well read them. */
const MAX_SMALL_COUNT = 128;

interface Recording {
  readonly trace: Trace;
  readonly first: Signature;
  readonly weights: Handle;
  readonly graphs: Map<string, Graph>;
  readonly lastRun: number;
}

const isLarge = ({ shape }: Value): boolean => countOf(shape) > MAX_SMALL_COUNT;
const isPlain = ({ dtype }: Value): boolean => dtype === 'float32' || dtype === 'int32' || dtype === 'bool';

function keyOf(op: Op, inputs: readonly Value[]): string {
  let { key } = op;
  for (const { dtype, shape, handle: { content } } of inputs) {
    key += ` ${dtype}${shape.join()}${typeof content === 'string' ? content : ''}`;
  }
  return key;
}

export class Tracer {
  private readonly signatures = new Map<string, Signature>();
  /** The last use of each tensor as a product's weights. */
  private readonly uses = new WeakMap<Handle, { op: string; time: number }>();
  /** By the weights that their traces began with, the least recently used first. */
  private readonly graphs = new WeakMap<Handle, Map<string, Graph>>();
  private recording?: Recording;
  private opsAfterProduct = Infinity;
  private newWeights = 0;

  constructor(private readonly launcher: Launcher) {}

  /** Runs an op, or puts it off. */
  run(op: Op, inputs: readonly Value[]): Value[] {
    const isProduct = PRODUCTS.has(op.name) && inputs.some(isLarge);
    const lastRun = isProduct ? this.meetWeights(inputs[1].handle, op) : undefined;
    this.opsAfterProduct = isProduct && this.newWeights < MAX_NEW_WEIGHTS ? 0 : this.opsAfterProduct + 1;
    const isOfModel = this.recording !== undefined || this.opsAfterProduct < MAX_OPS_AFTER_PRODUCT;
    if (!isOfModel || !DEFERRABLE.has(op.name)) return this.launcher.launch(op, inputs);

    const key = keyOf(op, inputs);
    const signature = this.signatures.get(key);
    if (signature && lastRun && !this.recording) this.record(inputs[1].handle, signature, lastRun);
    if (!signature) return this.learn(key, op, inputs);
    const trace = this.recording?.trace;
    if (!trace || !inputs.some((x) => x.handle.source === trace || isLarge(x))) return this.launcher.launch(op, inputs);
    const outputs = trace.add(signature, inputs);
    if (trace.calls.length >= MAX_CALLS || trace.newElements >= MAX_NEW_ELEMENTS) this.flush();
    return outputs;
  }

  /** Runs what was put off. */
  readonly flush = (): void => {
    const { recording } = this;
    if (!recording) return;
    this.recording = undefined;
    const { trace } = recording;
    const results = trace.results();
    if (results.length > 0 && !(trace.calls.length >= MIN_CALLS && this.runAsGraph(recording, results))) trace.runOpByOp();
    trace.close();
  };

  private learn(key: string, op: Op, inputs: readonly Value[]): Value[] {
    const outputs = this.launcher.launch(op, inputs);
    if (this.signatures.size >= MAX_SIGNATURES) this.signatures.clear();
    if (inputs.every(isPlain) && outputs.every(isPlain)) {
      this.signatures.set(key, { id: tick(), op, outputs: outputs.map(({ shape, dtype }) => ({ shape, dtype })), waste: 0 });
    }
    return outputs;
  }

  /** When the weights were last used, if that was in the same op. A backward pass uses them in another. */
  private meetWeights(handle: Handle, op: Op): number | undefined {
    if (typeof handle.source !== 'number') return undefined;
    // The model has come round again, so this is where its traces end.
    if (handle === this.recording?.weights) this.flush();
    const last = this.uses.get(handle);
    this.uses.set(handle, { op: op.key, time: tick() });
    this.newWeights = last?.op === op.key ? 0 : this.newWeights + 1;
    return this.newWeights === 0 ? last?.time : undefined;
  }

  private record(weights: Handle, first: Signature, lastRun: number): void {
    const graphs = this.graphs.get(weights) ?? new Map<string, Graph>();
    if (!this.graphs.has(weights)) (weights.dependents ??= new Set()).add(() => graphs.forEach((graph) => graph.drop()));
    this.graphs.set(weights, graphs);
    this.recording = { trace: new Trace(this.launcher, this.flush), first, weights, graphs, lastRun };
    // Nothing stays undone once the program yields.
    queueMicrotask(this.flush);
  }

  private runAsGraph({ trace, first, graphs, lastRun }: Recording, results: readonly Value[]): boolean {
    const key = trace.key(results);
    const graph = graphs.get(key) ?? new Graph(this.launcher, first, trace, lastRun);
    graphs.delete(key);
    graphs.set(key, graph);
    if (graphs.size > MAX_GRAPHS_PER_MODEL) {
      const [[oldest, stale]] = graphs;
      stale.drop();
      graphs.delete(oldest);
    }
    // The more forms a model has taken, the less likely each is to return.
    return graph.run(trace, results, 1 + [...graphs.values()].filter(({ isCompiled }) => isCompiled).length);
  }
}
