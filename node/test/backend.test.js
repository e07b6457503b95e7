const assert = require('node:assert/strict');
const { execFileSync } = require('node:child_process');
const path = require('node:path');
const { test } = require('node:test');

const { Int64Scalar } = require('../dist/int64_tensors');
const { samples, smallModel, tf } = require('./helpers.js');

test('loading the package selects it, under the name that tfjs-node has', () => {
  assert.equal(tf.getBackend(), 'tensorflow');
  assert.deepEqual(tf.matMul([[1, 2]], [[3], [4]]).arraySync(), [[11]]);
  assert.equal(tf.version['tenrec-node'], require('../package.json').version);
});

test("a module imports TensorFlow.js's names and the additions", () => {
  const program = "import { add, io, node } from './dist/index.js'; console.log(add(1, 2).arraySync(), !!io.fileSystem, !!node)";
  const printed = execFileSync(process.execPath, ['--input-type=module', '-e', program], { cwd: path.join(__dirname, '..') });
  assert.equal(printed.toString().replace(/\p{Cc}\[\d+m/gu, ''), '3 true true\n');
});

test('tensors of each type and size come back as they went in', () => {
  for (const length of [0, 1, 255, 256, 257, 1024, 1025, 70_000]) {
    for (const [dtype, type] of [['float32', Float32Array], ['int32', Int32Array], ['bool', Uint8Array]]) {
      const numbers = type.from({ length: length + 3 }, (_, i) => (dtype === 'bool' ? i % 3 === 0 : i - 9)).subarray(3);
      assert.deepEqual(tf.reverse(tf.tensor1d(numbers, dtype)).dataSync(), numbers.toReversed());
    }
  }
  assert.deepEqual(tf.concat([tf.tensor(['', 'é']), tf.tensor(['b'])]).arraySync(), ['', 'é', 'b']);
  assert.deepEqual([...tf.complex(tf.range(0, 200), tf.ones([200])).dataSync().slice(-2)], [199, 1]);
});

test('an op may have thousands of inputs or outputs', () => {
  const all = tf.range(0, 3000);
  assert.deepEqual(tf.stack(tf.unstack(all)).dataSync(), all.dataSync());
});

test('scalars are concatenated', () => {
  assert.deepEqual(tf.concat([tf.scalar(1), tf.scalar(2)]).arraySync(), [1, 2]);
  assert.throws(() => tf.concat([tf.scalar(1), tf.tensor1d([2])]), /ConcatV2/);
});

test('a tensor that is too large is an error', () => {
  assert.throws(() => tf.fill([2 ** 30, 2 ** 20], 1), /cannot allocate/);
});

test("training agrees with TensorFlow.js's own back end, and leaves no tensor behind", async (context) => {
  context.mock.method(console, 'warn', () => {});
  const losses = [];
  for (const backend of ['cpu', 'tensorflow']) {
    await tf.setBackend(backend);
    const [model, data] = [smallModel(), samples()];
    const fit = () => model.fit(...data, { epochs: 3, batchSize: 16, shuffle: false, verbose: 0 });
    await fit();
    const before = tf.backend().numDataIds();
    losses.push((await fit()).history.loss);
    assert.equal(tf.backend().numDataIds(), before);
  }
  tf.test_util.expectArraysClose(losses[1], losses[0], 1e-5);
});

test("Adam agrees with TensorFlow.js's own back end, with a changing rate and a missing gradient", async (context) => {
  context.mock.method(console, 'warn', () => {});
  const states = [];
  for (const backend of ['cpu', 'tensorflow']) {
    await tf.setBackend(backend);
    const adam = tf.train.adam(0.1, 0.8, 0.95, 1e-3);
    const shapes = [[], [0], [5], [5], [40, 33]];
    const variables = shapes.map((shape, i) => tf.variable(tf.randomNormal(shape, 0, 1, 'float32', i + 1)));
    for (let step = 0; step < 6; step++) {
      const gradients = variables.map((x, i) => ({ name: x.name, tensor: step === 3 && i === 2 ? null : x.sin().add(step) }));
      adam.applyGradients(gradients);
      adam.learningRate /= 2;
    }
    const state = [...variables, ...(await adam.getWeights()).map(({ tensor }) => tensor)];
    states.push(state.flatMap((x) => [...x.dataSync()]));
  }
  tf.test_util.expectArraysClose(states[1], states[0], 1e-5);
});

test("TensorFlow's own ops run on tensors, and through the binding", () => {
  const backend = tf.backend();
  const { binding } = backend;
  assert.deepEqual(backend.executeSingleInput('Rint', tf.tensor([0.5, 1.5])).arraySync(), [0, 2]);
  assert.equal(backend.executeSingleOutput('Square', [], [new Int64Scalar(-3)]).arraySync(), 9);
  assert.throws(() => backend.executeSingleOutput('Square', [], [new Int64Scalar(70_000)]), /does not fit in int32/);

  const id = binding.createTensor([2], binding.TF_FLOAT, Float32Array.of(1.5, -2));
  const [cast] = binding.executeOp('Cast', [{ name: 'DstT', type: binding.TF_ATTR_TYPE, value: binding.TF_INT32 }], [id], 1);
  assert.deepEqual(binding.tensorDataSync(cast.id), Int32Array.of(1, -2));
  binding.deleteTensor(id);
  assert.throws(() => binding.tensorDataSync(id), /there is no tensor/);
  assert.throws(() => binding.executeOp('Nothing', [], [], 1), /there is no op Nothing/);
});

test("an op's shape may depend on its inputs' values, in the midst of a model", () => {
  const [x, weights] = [tf.ones([20, 30]), tf.ones([30, 40])];
  for (let run = 0; run < 8; run++) {
    const sums = tf.backend().executeSingleOutput('Sum', [], [x.matMul(weights), tf.scalar(run % 2, 'int32')]);
    assert.deepEqual(sums.arraySync(), run % 2 ? Array(20).fill(1200) : Array(40).fill(600));
  }
});
