// A trace that recurs: which of its inputs stay the same, and the model that has those as constants.

import type { CoreModel } from '../core.js';
import type { Handle } from '../handle.js';
import type { Value } from '../value.js';
import type { Launcher, Signature, Trace } from './trace.js';

/** Compiling costs less than what this many runs gain by it. */
const RUNS_TO_REPAY = 32;
const MAX_WASTE = 8;

export class Graph {
  private model?: CoreModel;
  private inputs: readonly Handle[];
  private isConstant: boolean[];
  /** Since it was compiled, or else since its constants were last in doubt. */
  private runs = 0;
  /** Whether the model has failed, or has had to wait, which single ops can. */
  private isUnfit = false;

  /** Inputs from before `lastRun` have outlasted a run of the same weights, and are taken for weights too. */
  constructor(
    private readonly launcher: Launcher,
    private readonly first: Signature,
    trace: Trace,
    lastRun: number,
  ) {
    this.inputs = trace.inputs.map(({ handle }) => handle);
    this.isConstant = this.inputs.map(({ born, content }) => born < lastRun || content !== undefined);
  }

  get isCompiled(): boolean {
    return this.model !== undefined;
  }

  /** Computes `results` and returns true, unless compiling does not pay yet. It takes `patience` runs to pay, or more. */
  run(trace: Trace, results: readonly Value[], patience: number): boolean {
    const hasChanged = ({ handle }: Value, i: number): boolean => this.isConstant[i] && !handle.isSameAs(this.inputs[i]);
    if (this.isUnfit) return false;
    if (this.model && trace.inputs.some(hasChanged)) this.drop();
    if (!this.model) {
      // After a drop, every input has a new chance to prove steady.
      this.isConstant = trace.inputs.map((input, i) => this.runs < 0 || (this.isConstant[i] && !hasChanged(input, i)));
      this.inputs = trace.inputs.map(({ handle }) => handle);
      if (++this.runs < patience << this.first.waste) return false;
    }
    const outputs = this.launch(trace, results);
    outputs?.forEach(({ handle }, i) => (results[i].handle.source = handle.id));
    this.isUnfit = !outputs;
    if (this.isUnfit) this.drop();
    return !this.isUnfit;
  }

  /** Frees the model, with its packed weights. */
  readonly drop = (): void => {
    if (!this.model) return;
    this.model.free();
    for (const { dependents } of this.inputs) dependents?.delete(this.drop);
    this.first.waste = this.runs < RUNS_TO_REPAY ? Math.min(this.first.waste + 1, MAX_WASTE) : 0;
    [this.model, this.runs] = [undefined, -1];
  };

  private launch(trace: Trace, results: readonly Value[]): Value[] | undefined {
    try {
      this.model ??= this.compile(trace, results);
      this.runs += 1;
      return this.launcher.launchModel(this.model, trace.inputs.filter((_, i) => !this.isConstant[i]));
    } catch {
      // The single ops will raise the error, if it is the program's.
      return undefined;
    }
  }

  private compile(trace: Trace, results: readonly Value[]): CoreModel {
    const data = trace.data();
    this.isConstant = trace.inputs.map((x, i) => this.isConstant[i] && !data.has(x.handle) && this.launcher.isOnHost(x));
    const model = trace.compile(results, this.isConstant);
    for (const [i, handle] of this.inputs.entries()) {
      if (this.isConstant[i] && handle.content === undefined) (handle.dependents ??= new Set()).add(this.drop);
    }
    this.runs = 0;
    return model;
  }
}
