// What `fit` prints unless `verbose` is 0.

import * as tf from '@tensorflow/tfjs';
import ProgressBar from 'progress';

interface Bar {
  tick(tokens: Record<string, string>): void;
}

/** Replace these to send the output elsewhere. */
export const progressBarHelper: {
  ProgressBar: new (format: string, options: { total: number }) => Bar;
  log: (message: string) => void;
} = { ProgressBar, log: console.log };

/** Three significant digits below 1, and two decimal places otherwise. */
export function getDisplayDecimalPlaces(x: number): number {
  return x !== 0 && Math.abs(x) < 1 ? 2 - Math.floor(Math.log10(Math.abs(x))) : 2;
}

export function getSuccinctNumberDisplay(x: number): string {
  const places = getDisplayDecimalPlaces(x);
  return places > 4 ? x.toExponential(2) : x.toFixed(places);
}

/** The losses and metrics among `logs`. */
export function metricsOf(logs: tf.Logs = {}): [string, number][] {
  return Object.entries(logs).filter(([name]) => name !== 'batch' && name !== 'size');
}

function describe(logs: tf.Logs | undefined, width = Infinity): string {
  const sorted = metricsOf(logs).sort(([a], [b]) => (a < b ? -1 : 1));
  const text = sorted.map(([name, value]) => `${name}=${getSuccinctNumberDisplay(value)} `).join('');
  return text.length > width ? `${text.slice(0, Math.max(0, width - 3))}...` : text;
}

/** The room that the estimated time takes in a terminal's line. */
const ETA_WIDTH = 12;

export class ProgbarLogger extends tf.CustomCallback {
  private bar?: Bar;
  private batches = 0;
  private started = 0;
  /** The time until the last batch ended, which leaves out validation. */
  private milliseconds = 0;

  constructor() {
    super({
      onEpochBegin: (epoch) => this.beginEpoch(epoch),
      onBatchEnd: (_, logs) => this.endBatch(logs),
      onEpochEnd: (_, logs) => this.endEpoch(logs),
    });
  }

  /** Each of these is null if `fitDataset` was not told it. */
  private get sizes(): Record<'epochs' | 'samples' | 'batchSize' | 'steps', number | null> {
    return this.params as Record<string, number | null>;
  }

  private beginEpoch(epoch: number): void {
    progressBarHelper.log(`Epoch ${epoch + 1} / ${this.sizes.epochs}`);
    [this.bar, this.batches, this.started] = [undefined, 0, performance.now()];
  }

  private async endBatch(logs?: tf.Logs): Promise<void> {
    const { samples, batchSize, steps } = this.sizes;
    const half = Math.floor((process.stderr.columns ?? 80) / 2);
    const batches = samples && batchSize ? Math.ceil(samples / batchSize) : (steps ?? 0);
    // The last tick ends the epoch.
    const options = { total: batches + 1, width: half, head: '>', renderThrottle: 50 };
    this.bar ??= new progressBarHelper.ProgressBar('eta=:eta :bar :placeholderForLossesAndMetrics', options);
    if (++this.batches <= batches) this.bar.tick({ placeholderForLossesAndMetrics: describe(logs, half - ETA_WIDTH) });
    this.milliseconds = performance.now() - this.started;
    await tf.nextFrame();
  }

  private endEpoch(logs?: tf.Logs): void {
    this.bar?.tick({ placeholderForLossesAndMetrics: '' });
    const perStep = (1000 * this.milliseconds) / (this.sizes.samples ?? this.batches);
    progressBarHelper.log(`${this.milliseconds.toFixed(0)}ms ${perStep.toFixed(0)}us/step - ${describe(logs)}`);
  }
}
