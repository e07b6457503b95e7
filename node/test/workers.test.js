// The main thread never loads the package here, so its code must outlast each worker.

const assert = require('node:assert/strict');
const { once } = require('node:events');
const { test } = require('node:test');
const { Worker } = require('node:worker_threads');

function start(body) {
  const helpers = JSON.stringify(require.resolve('./helpers.js'));
  const program = `
    const { parentPort } = require('node:worker_threads');
    const { digits, isSeven, seven, tf } = require(${helpers});
    tf.node.loadSavedModel(digits('model')).then(async (model) => { ${body} });`;
  return new Worker(program, { eval: true });
}

test('workers compute side by side', async () => {
  const workers = [1, 2].map((factor) => start(`
    for (let run = 0; run < 50; run++) isSeven(await model.predictAsync(seven()));
    parentPort.postMessage(tf.fill([300, 300], ${factor}).matMul(tf.ones([300, 300])).max().arraySync());`));
  const ends = workers.map((worker) => once(worker, 'exit'));
  assert.deepEqual(await Promise.all(workers.map((worker) => once(worker, 'message'))), [[300], [600]]);
  assert.deepEqual(await Promise.all(ends), [[0], [0]]);
});

test('a worker may be ended during its runs', async () => {
  const worker = start(`
    const batch = seven().tile([2000, 1, 1, 1]);
    for (;;) await Promise.all([model.predictAsync(batch), model.predictAsync(batch), parentPort.postMessage('running')]);`);
  await once(worker, 'message');
  assert.equal(await worker.terminate(), 1);
});
