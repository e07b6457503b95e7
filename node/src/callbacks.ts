// Callbacks for `fit` and `fitDataset`.

import { join } from 'node:path';

import * as tf from '@tensorflow/tfjs';

import { metricsOf } from './progress_bar.js';
import { ensure } from './shared.js';
import { type SummaryFileWriter, summaryFileWriter } from './tensorboard.js';

export { getDisplayDecimalPlaces, getSuccinctNumberDisplay, ProgbarLogger, progressBarHelper } from './progress_bar.js';

export interface TensorBoardCallbackArgs {
  /** With 'batch', losses and metrics are written after each batch too. */
  updateFreq?: 'batch' | 'epoch';
  /** Histograms of the weights are written once in this many epochs. The default, 0, writes none. */
  histogramFreq?: number;
}

const VALIDATION = 'val_';

export class TensorBoardCallback extends tf.CustomCallback {
  private model?: tf.LayersModel;
  private trainWriter?: SummaryFileWriter;
  private valWriter?: SummaryFileWriter;
  private batches = 0;

  constructor(readonly logdir = './logs', args?: TensorBoardCallbackArgs) {
    const [updateFreq, histogramFreq] = [args?.updateFreq ?? 'epoch', args?.histogramFreq ?? 0];
    ensure(['batch', 'epoch'].includes(updateFreq), () => `Expected updateFreq to be 'batch' or 'epoch', not ${updateFreq}`);
    const isCount = Number.isInteger(histogramFreq) && histogramFreq >= 0;
    ensure(isCount, () => `Expected histogramFreq to be a number of epochs, not ${histogramFreq}`);
    super({
      onBatchEnd: updateFreq === 'batch' ? (_, logs) => this.writeMetrics('batch_', logs, ++this.batches) : undefined,
      onEpochEnd: (epoch, logs) => {
        this.writeMetrics('epoch_', logs, epoch + 1);
        if (histogramFreq > 0 && epoch % histogramFreq === 0) this.writeWeights(epoch);
      },
    });
  }

  override setModel(model: tf.LayersModel): void {
    this.model = model;
  }

  private writeMetrics(prefix: string, logs: tf.Logs | undefined, step: number): void {
    for (const [name, value] of metricsOf(logs)) {
      if (name.startsWith(VALIDATION)) this.ensureValWriterCreated().scalar(prefix + name.slice(VALIDATION.length), value, step);
      else this.ensureTrainWriterCreated().scalar(prefix + name, value, step);
    }
  }

  private writeWeights(step: number): void {
    for (const weight of this.model?.weights ?? []) this.ensureTrainWriterCreated().histogram(weight.name, weight.read(), step);
  }

  private ensureTrainWriterCreated(): SummaryFileWriter {
    return (this.trainWriter ??= summaryFileWriter(join(this.logdir, 'train')));
  }

  private ensureValWriterCreated(): SummaryFileWriter {
    return (this.valWriter ??= summaryFileWriter(join(this.logdir, 'val')));
  }
}

/** A callback that writes losses and metrics for TensorBoard, to `logdir/train` and `logdir/val`. */
export function tensorBoard(logdir = './logs', args?: TensorBoardCallbackArgs): TensorBoardCallback {
  return new TensorBoardCallback(logdir, args);
}
