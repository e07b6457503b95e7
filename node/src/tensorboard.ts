// Event files for TensorBoard.

import { randomUUID } from 'node:crypto';
import { existsSync } from 'node:fs';
import { resolve } from 'node:path';

import type * as tf from '@tensorflow/tfjs';

import { buckets, metadata } from './summaries.js';
import { type NodeJSKernelBackend, selectedBackend } from './nodejs_kernel_backend.js';
import { runtime } from './runtime.js';
import { ensure, type Scope, type Value } from './shared.js';

const writers = new Map<string, SummaryFileWriter>();

export class SummaryFileWriter {
  private readonly writer: Value;

  /** @internal */
  constructor(folder: string, suffix: string) {
    // Writers of one name are one writer, in any thread.
    [this.writer] = runtime.run('SummaryWriter', [], { shared_name: randomUUID() });
    this.run('CreateSummaryFileWriter', (cx) => [cx.scalar(folder, 'string'), 0, 0, cx.scalar(suffix, 'string')]);
  }

  /** @internal */
  get backend(): NodeJSKernelBackend {
    return selectedBackend();
  }

  /** Writes one point of the curve called `name`. */
  scalar(name: string, value: tf.Scalar | number, step: number, description?: string): void {
    ensure(typeof value === 'number' || value?.rank === 0, () => `the value of '${name}' must be a number or a scalar`);
    this.run(description ? 'WriteSummary' : 'WriteScalarSummary', (cx) => {
      const number = typeof value === 'number' ? cx.constant([value], [], 'float32') : this.backend.valueOfTensor(value);
      const [at, tag, point] = [stepOf(cx, step), cx.scalar(name, 'string'), cx.float(number)];
      return description ? [at, point, tag, cx.constant([metadata('scalars', description)], [], 'string')] : [at, tag, point];
    });
  }

  /** Writes a histogram of all the elements of `data`, in `bucketCount` buckets of equal width. */
  histogram(name: string, data: tf.Tensor, step: number, bucketCount?: number, description?: string): void {
    const count = bucketCount ?? 30;
    ensure(Number.isInteger(count) && count > 0, () => `the number of buckets must be a positive integer, not ${count}`);
    this.run('WriteSummary', (cx) => {
      const rows = buckets(cx.numbers(cx.float(this.backend.valueOfTensor(data))), count);
      const about = cx.constant([metadata('histograms', description ?? '')], [], 'string');
      return [stepOf(cx, step), cx.constant(rows, [rows.length / 3, 3], 'float32'), cx.scalar(name, 'string'), about];
    });
  }

  /** Each summary is written at once, so nothing is left to do. */
  flush(): void {}

  private run(op: string, operands: (cx: Scope) => (Value | number)[]): void {
    this.backend.compute((cx) => cx.outputs(op, [this.writer, ...operands(cx)]));
  }
}

function stepOf(cx: Scope, step: number): Value {
  ensure(Number.isSafeInteger(step), () => `the step must be an integer, not ${step}`);
  return cx.cast(cx.constant([step], [], 'float64'), 'int64');
}

/** The writer for `logdir`, which is made if need be. Nothing is queued, so `maxQueue` and `flushMillis` have no effect. */
export function summaryFileWriter(
  logdir: string, _maxQueue?: number, _flushMillis?: number, filenameSuffix = '.v2',
): SummaryFileWriter {
  ensure(typeof logdir === 'string' && logdir !== '', () => 'logdir must be a path, and not an empty string');
  const folder = resolve(logdir);
  const writer = (existsSync(folder) && writers.get(folder)) || new SummaryFileWriter(folder, filenameSuffix);
  writers.set(folder, writer);
  return writer;
}
