// Adam's update as one graph for each variable. TensorFlow.js calls 14 ops for it, which can take half of a step.

import * as tf from '@tensorflow/tfjs';

import { NodeJSKernelBackend } from './nodejs_kernel_backend.js';
import { type NativeModel, runtime } from './runtime.js';
import type { Value } from './shared.js';

type Gradients = Parameters<tf.Optimizer['applyGradients']>[0];

/** The private side of `tf.AdamOptimizer`. */
interface Adam extends Record<'learningRate' | 'beta1' | 'beta2' | 'epsilon', number> {
  accBeta1: tf.Variable;
  accBeta2: tf.Variable;
  accumulatedFirstMoment: ({ variable: tf.Variable } | undefined)[];
  accumulatedSecondMoment: ({ variable: tf.Variable } | undefined)[];
  applyGradients: (this: Adam, gradients: Gradients) => void;
  incrementIterations(): void;
}

/** For each optimiser, the update for each shape. */
const updates = new WeakMap<Adam, Map<string, NativeModel>>();

/** TensorFlow.js's own arithmetic, from a weight, its two moments, its gradient and the scalars to the new first three. */
function compile(inputs: readonly Value[]): NativeModel {
  const calls: object[] = [];
  const call = (op: string) => (...operands: number[]): number => {
    return inputs.length + calls.push({ op, attrs: '{}', inputs: operands.map((tensor) => ({ tensor })) }) - 1;
  };
  const [add, mul, div, square, sqrt] = ['AddV2', 'Mul', 'RealDiv', 'Square', 'Sqrt'].map(call);
  const [weight, m, v, gradient, beta1, rest1, beta2, rest2, epsilon, negatedRate, correction1, correction2] = inputs.keys();
  const first = add(mul(m, beta1), mul(gradient, rest1));
  const second = add(mul(v, beta2), mul(square(gradient), rest2));
  const direction = div(div(first, correction1), add(sqrt(div(second, correction2)), epsilon));
  const results = [add(mul(direction, negatedRate), weight), first, second];
  return runtime.compile(JSON.stringify({ inputs: inputs.map(({ handle }) => ({ handle: handle.id })), calls, results }));
}

/** For each gradient: its variable, that one's two moments, and itself. Nothing on the first step, or if any is unusual. */
function rowsOf(adam: Adam, gradients: Gradients): tf.Tensor[][] | undefined {
  const named = Array.isArray(gradients) ? gradients : Object.entries(gradients).map(([name, tensor]) => ({ name, tensor }));
  const moments = [adam.accumulatedFirstMoment, adam.accumulatedSecondMoment];
  const rows = named.map(({ name, tensor }, i) => {
    return [tf.engine().registeredVariables[name], ...moments.map((all) => all[i]?.variable), tensor];
  });
  const isUsual = (row: (tf.Tensor | undefined)[]): row is tf.Tensor[] =>
    row.every((x) => x?.dtype === 'float32' && !x.isDisposed && tf.util.arraysEqual(x.shape, row[0]!.shape));
  return rows.every(isUsual) ? rows : undefined;
}

function step(adam: Adam, rows: tf.Tensor[][], backend: NodeJSKernelBackend): void {
  const { learningRate, beta1, beta2, epsilon, accBeta1, accBeta2 } = adam;
  const models = updates.get(adam) ?? new Map<string, NativeModel>();
  updates.set(adam, models);
  const corrections = [accBeta1, accBeta2].map((power) => tf.sub(1, power));
  for (const row of rows) {
    const results = backend.tensors((cx) => {
      const scalars = [beta1, 1 - beta1, beta2, 1 - beta2, epsilon, -learningRate].map((number) => cx.scalar(number));
      const [tensors, last] = [row, corrections].map((list) => list.map((x) => backend.valueOfTensor(x)));
      const [inputs, key] = [[...tensors, ...scalars, ...last], row[0].shape.join()];
      if (!models.has(key)) models.set(key, compile(inputs));
      return runtime.launchModel(models.get(key)!, inputs)!.map((value) => cx.own(value));
    });
    results.forEach((result, i) => (row[i] as tf.Variable).assign(result));
  }
  accBeta1.assign(tf.mul(accBeta1, beta1));
  accBeta2.assign(tf.mul(accBeta2, beta2));
}

/** On other back ends, and while the engine must see each op, the optimiser does just what it did. */
export function fuseAdam(): void {
  const prototype = tf.AdamOptimizer.prototype as unknown as Adam;
  const { applyGradients } = prototype;
  prototype.applyGradients = function (gradients) {
    const { backend, state, ENV } = tf.engine();
    const isWatched = state.gradientDepth > 0 || state.profiling || ENV.getBool('DEBUG');
    const rows = backend instanceof NodeJSKernelBackend && !isWatched && rowsOf(this, gradients);
    if (!rows) return applyGradients.call(this, gradients);
    tf.tidy(() => step(this, rows, backend));
    this.incrementIterations();
  };
}
