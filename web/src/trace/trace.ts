// Ops that have been called but not yet run, and the two ways to run them.

import type { CoreModel } from '../core.js';
import { Handle, type Promiser } from '../handle.js';
import { countOf, type Op, type Value } from '../value.js';
import { PRODUCTS } from './ops.js';

/** What a trace needs of the runtime. */
export interface Launcher {
  launch(op: Op, inputs: readonly Value[]): Value[];
  /** `trace` is JSON, as `crates/tenrec-js/src/trace.rs` describes it. */
  compile(trace: string): CoreModel;
  /** Gives nothing if the model would have to wait. */
  launchModel(model: CoreModel, inputs: readonly Value[]): Value[] | undefined;
  isOnHost(value: Value): boolean;
  release(value: Pick<Value, 'handle'>): void;
}

/** An op on inputs of certain shapes, which has run before. */
export interface Signature {
  readonly id: number;
  readonly op: Op;
  readonly outputs: readonly Omit<Value, 'handle'>[];
  /** How often graphs that began with it were dropped before they had repaid their compiling. */
  waste: number;
}

interface Call {
  readonly op: Op;
  readonly inputs: readonly Value[];
  readonly outputs: readonly Value[];
}

export class Trace implements Promiser {
  /** The tensors that come from outside, each with the shape of its first use. The trace holds a reference to each. */
  readonly inputs: Value[] = [];
  readonly calls: Call[] = [];
  /** The elements of the inputs that were made since the first call, which perhaps only the trace keeps alive. */
  newElements = 0;
  /** Numbers the tensors in the order of their appearance. */
  private readonly slots = new Map<Handle, number>();
  private readonly words: number[] = [];

  constructor(
    private readonly launcher: Launcher,
    readonly flush: () => void,
  ) {}

  /** Gives promises of the outputs. */
  add({ id, op, outputs: forms }: Signature, inputs: readonly Value[]): Value[] {
    this.words.push(id);
    for (const input of inputs) this.words.push(this.slots.get(input.handle) ?? this.addInput(input));
    const outputs = forms.map(({ shape, dtype }) => ({ handle: new Handle(this), shape, dtype }));
    for (const { handle } of outputs) this.slots.set(handle, this.slots.size);
    this.calls.push({ op, inputs, outputs });
    return outputs;
  }

  /** The outputs that somebody still holds. */
  results(): Value[] {
    const results: Value[] = [];
    for (const { outputs } of this.calls) for (const output of outputs) if (output.handle.references > 0) results.push(output);
    return results;
  }

  /** It is the same for traces that compute the same function of their inputs. */
  key(results: readonly Value[]): string {
    return `${this.words.join()} ${results.map(({ handle }) => this.slots.get(handle)).join()}`;
  }

  /** What products take as their data. A graph that folded those would be of no use for the next. */
  data(): Set<Handle> {
    return new Set(this.calls.filter(({ op }) => PRODUCTS.has(op.name)).map(({ inputs }) => inputs[0].handle));
  }

  /** A model that takes the inputs which are not constant. */
  compile(results: readonly Value[], isConstant: readonly boolean[]): CoreModel {
    const tensors = [...this.inputs, ...this.calls.flatMap(({ outputs }) => outputs)];
    const numbers = new Map(tensors.map(({ handle }, number) => [handle, number]));
    const operand = ({ handle, shape }: Value): object => {
      const tensor = numbers.get(handle) ?? NaN;
      return shape.join() === tensors[tensor].shape.join() ? { tensor } : { tensor, shape };
    };
    return this.launcher.compile(JSON.stringify({
      inputs: this.inputs.map(({ handle, shape }, i) => ({ handle: handle.id, shape, isConstant: isConstant[i] })),
      calls: this.calls.map(({ op, inputs }) => ({ op: op.name, attrs: op.attrs, inputs: inputs.map(operand) })),
      results: results.map(({ handle }) => numbers.get(handle)),
    }));
  }

  /** Runs the calls that a result needs, and frees each output after its last use. An error stays with what it spoils. */
  runOpByOp(): void {
    const isUsed = ({ handle }: Value): boolean => handle.references > 0;
    const needed: Call[] = [];
    for (const call of [...this.calls].reverse()) {
      if (!call.outputs.some(isUsed)) continue;
      needed.push(call);
      for (const { handle } of call.inputs) handle.retain();
    }
    for (const { op, inputs, outputs } of needed.reverse()) {
      try {
        this.launcher.launch(op, inputs).forEach((computed, i) => {
          if (isUsed(outputs[i])) outputs[i].handle.source = computed.handle.id;
          else this.launcher.release(computed);
        });
      } catch (error) {
        for (const { handle } of outputs) handle.source = error instanceof Error ? error : new Error(String(error));
      }
      for (const input of inputs) this.launcher.release(input);
    }
  }

  close(): void {
    for (const input of this.inputs) this.launcher.release(input);
  }

  private addInput(input: Value): number {
    const slot = this.slots.size;
    this.slots.set(input.handle.retain(), slot);
    this.inputs.push(input);
    if (input.handle.born > this.calls[0]?.outputs[0].handle.born) this.newElements += countOf(input.shape);
    return slot;
  }
}
