// The samples of the README and of docs/node.md.

const assert = require('node:assert/strict');
const fs = require('node:fs');
const Module = require('node:module');
const { test } = require('node:test');

const { folder, isSeven, repository, seven } = require('./helpers.js');

/** As if the package were installed under tfjs-node's name. */
function withAlias(context, program) {
  const real = Module.createRequire(__filename);
  process.chdir(folder(context));
  fs.cpSync(repository('examples/digits'), 'examples/digits', { recursive: true });
  return program((name) => real(name === '@tensorflow/tfjs-node' ? '..' : name)).finally(() => process.chdir(__dirname));
}

test('a SavedModel classifies a picture', (context) => withAlias(context, async (require) => {
  const tf = require('@tensorflow/tfjs-node');

  const model = await tf.node.loadSavedModel('examples/digits/model');
  const image = tf.node.decodePng(fs.readFileSync('examples/digits/seven.png'));
  const probabilities = model.predict(image.toFloat().expandDims(0));
  isSeven(probabilities);
}));

test('runs are asynchronous', (context) => withAlias(context, async (require) => {
  const [tf, image] = [require('@tensorflow/tfjs-node'), seven()];
  const saved = await tf.node.loadSavedModel('examples/digits/model');
  const whole = await tf.node.loadModel('examples/digits/tfjs/model.json');
  const results = await Promise.all([saved.predictAsync(image), whole.predictAsync(image)]);
  assert.equal(results.length, 2);
  results.forEach(isSeven);
}));
