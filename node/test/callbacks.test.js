const assert = require('node:assert/strict');
const fs = require('node:fs');
const path = require('node:path');
const { test } = require('node:test');

const { progressBarHelper } = require('../dist/callbacks');
const { buckets } = require('../dist/summaries');
const { folder, samples, smallModel, tf } = require('./helpers.js');

/** The encoded events of the only file in `place`, after the first, which gives the version. */
function events(place) {
  const [name, ...others] = fs.readdirSync(place);
  assert.deepEqual(others, []);
  const [file, all] = [fs.readFileSync(path.join(place, name)), []];
  for (let at = 0; at < file.length; at += 16 + all.at(-1).length) {
    all.push(file.subarray(at + 12, at + 12 + file.readUInt32LE(at)));
  }
  return all.slice(1);
}

const floats = (...numbers) => Buffer.from(Float32Array.from(numbers).buffer);

test('buckets have equal widths, and count what is finite', () => {
  assert.deepEqual(buckets([1, 2, 3, 4, 10, NaN, Infinity], 3), [1, 4, 3, 4, 7, 1, 7, 10, 1]);
  assert.deepEqual(buckets([2, 2], 30), [1.5, 2.5, 2]);
  assert.deepEqual(buckets([], 30), []);
});

test('a writer writes each summary at once', (context) => {
  const place = path.join(folder(context), 'run');
  const [writer, description] = [tf.node.summaryFileWriter(place), 'é'.repeat(200)];
  writer.scalar('loss', 0.25, 2 ** 40);
  tf.node.summaryFileWriter(place).histogram('weights', tf.tensor([0, 1, 4], [3], 'int32'), 1, 2, description);
  assert.throws(() => writer.scalar('loss', 1, 0.5), /step must be an integer/);
  assert.throws(() => writer.scalar('loss', tf.ones([2]), 0), /must be a number or a scalar/);
  writer.scalar('rate', tf.scalar(3, 'int32'), 0, 'per step');
  const [scalar, histogram, described, ...rest] = events(place);
  for (const part of ['scalars', 'per step', floats(3)]) assert.ok(described.includes(part));
  for (const part of ['loss', floats(0.25), Buffer.from('10808080808020', 'hex')]) assert.ok(scalar.includes(part));
  for (const part of ['histograms', description, floats(0, 2, 2, 2, 4, 1)]) assert.ok(histogram.includes(part));
  assert.deepEqual(rest, []);
});

test('tensorBoard writes metrics and weights', async (context) => {
  const place = folder(context);
  const callbacks = tf.node.tensorBoard(place, { updateFreq: 'batch', histogramFreq: 2 });
  await smallModel().fit(...samples(), { epochs: 3, batchSize: 8, validationSplit: 0.5, verbose: 0, callbacks });
  const count = (part, tag) => events(path.join(place, part)).filter((event) => event.includes(tag)).length;
  assert.deepEqual(['batch_loss', 'epoch_loss', 'hidden/kernel'].map((tag) => count('train', tag)), [6, 3, 2]);
  assert.equal(count('val', 'epoch_loss'), 3);
});

test('fit reports each epoch', async (context) => {
  const log = context.mock.method(progressBarHelper, 'log', () => {});
  const [model, [xs, ys]] = [smallModel(), samples()];
  await model.fit(xs, ys, { epochs: 2, validationSplit: 0.5 });
  await model.fitDataset(tf.data.array([1, 2]).map(() => ({ xs: xs.clone(), ys: ys.clone() })), { epochs: 1 });
  const lines = log.mock.calls.map((call) => call.arguments[0]);
  assert.deepEqual([lines[0], lines[2], lines[4], lines.length], ['Epoch 1 / 2', 'Epoch 2 / 2', 'Epoch 1 / 1', 6]);
  assert.match(lines[3], /^\d+ms \d+us\/step - loss=[\d.]+ val_loss=[\d.]+ $/);
  assert.match(lines[5], /^\d+ms \d+us\/step - loss=[\d.]+ $/);
});
