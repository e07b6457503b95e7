const assert = require('node:assert/strict');
const fs = require('node:fs');
const path = require('node:path');
const { test } = require('node:test');

const { digits, folder, isSeven, repository, seven, tf } = require('./helpers.js');

test('a SavedModel answers in the form of its inputs', async () => {
  const [model, image] = [await tf.node.loadSavedModel(digits('model')), seven()];
  isSeven(model.predict(image));
  isSeven(model.predict([image])[0]);
  isSeven(model.predict({ image }).probabilities);
  isSeven(model.execute(image, 'probabilities'));
  isSeven(model.execute(image, ['StatefulPartitionedCall:0'])[0]);
  assert.deepEqual(model.inputs[0].shape.map((dim) => dim.getSize()), [-1, 8, 8, 1]);
  assert.equal(model.inputs[0].shape[1].array[0], 8);
  model.dispose();
});

test('bad inputs are named, and leave no tensor behind', async () => {
  const model = await tf.node.loadSavedModel(digits('model'));
  const [integers, flat, disposed] = [seven().toInt(), tf.zeros([3]), seven()];
  disposed.dispose();
  const before = tf.backend().numDataIds();
  assert.throws(() => model.predict(integers), /input 'image' must be float32, but is int32/);
  assert.throws(() => model.predict(disposed), /input 'image' is disposed/);
  assert.throws(() => model.predict({ picture: flat }), /input names are image/);
  assert.throws(() => model.predict({ image: [1] }), /input 'image' is not a tensor/);
  assert.throws(() => model.predict(), /input names are image/);
  await assert.rejects(model.predictAsync(flat), /float32\[3\]/);
  assert.equal(tf.backend().numDataIds(), before);
  model.dispose();
  assert.throws(() => model.predict(flat), /already been deleted/);
});

test('asynchronous runs leave the event loop free, and outlast their model and inputs', async () => {
  const [model, image] = [await tf.node.loadSavedModel(digits('model')), seven()];
  let finished = 0;
  const runs = Array.from({ length: 16 }, () => model.predictAsync(image).finally(() => finished++));
  tf.dispose(image);
  model.dispose();
  for (let i = 0; i < 100; i++) await null;
  assert.equal(finished, 0);
  (await Promise.all(runs)).forEach(isSeven);
});

test('a SavedModel takes strings', async () => {
  const model = await tf.node.loadSavedModel(repository('examples/tokenizer/model'));
  const outputs = model.predict([tf.tensor(['Hello there', 'Hello there', 'Other words'])]);
  const rows = outputs[0].arraySync();
  assert.deepEqual(rows[0], rows[1]);
  assert.notDeepEqual(rows[0], rows[2]);
  model.dispose();
});

test('a graph is loaded once, until its files change', async (context) => {
  const copy = folder(context);
  fs.cpSync(digits('model'), copy, { recursive: true });
  const models = await Promise.all([copy, `${copy}/`].map((place) => tf.node.loadSavedModel(place)));
  assert.equal(tf.node.getNumOfSavedModels(), 1);
  fs.utimesSync(path.join(copy, 'variables/variables.index'), 1, 1);
  models.push(await tf.node.loadSavedModel(copy));
  assert.equal(tf.node.getNumOfSavedModels(), 2);
  models.forEach((model) => model.dispose());
  assert.equal(tf.node.getNumOfSavedModels(), 0);
});

test('a damaged SavedModel is refused with the cause', async (context) => {
  const copy = folder(context);
  await assert.rejects(tf.node.loadSavedModel(copy), /There is no saved_model.pb/);
  fs.cpSync(digits('model/saved_model.pb'), path.join(copy, 'saved_model.pb'));
  await assert.rejects(tf.node.loadSavedModel(copy), /cannot restore the variables/);
  await assert.rejects(tf.node.loadSavedModel(copy, ['train']), /does not have tags: train/);
  await assert.rejects(tf.node.loadSavedModel(copy, ['serve'], 'toString'), /does not have signature: toString/);
  for (const [content, cause] of [['', /truncated/], ['version https://git-lfs.github.com/spec/v1\n', /Git LFS/]]) {
    fs.writeFileSync(path.join(copy, 'saved_model.pb'), content);
    await assert.rejects(tf.node.loadSavedModel(copy), cause);
  }
  assert.equal(tf.node.getNumOfSavedModels(), 0);
});

test('a graph model gives the same once the optimiser has it', async () => {
  const model = await tf.loadGraphModel(`file://${digits('tfjs/model.json')}`);
  const blank = model.predict(tf.zeros([1, 8, 8, 1])).dataSync();
  for (let run = 0; run < 6; run++) {
    isSeven(model.predict(seven()));
    tf.test_util.expectArraysClose(model.predict(tf.zeros([1, 8, 8, 1])).dataSync(), blank, 1e-6);
  }
});

test('loadModel reads a .tflite file', async () => {
  const model = await tf.node.loadModel(repository('crates/tenrec/tests/tflite/recorded/volumes.tflite'));
  const inputs = model.inputs.map(({ shape, dtype }) => tf.ones(shape.map((size) => size ?? 1), dtype));
  const [now, later] = [model.execute(inputs), await model.executeAsync(inputs)].map((outputs) => [outputs].flat());
  assert.deepEqual(later.map((x) => x.shape), model.outputs.map(({ shape }) => shape.map((size) => size ?? 1)));
  assert.deepEqual(later.map((x) => x.dataSync()), now.map((x) => x.dataSync()));
});
