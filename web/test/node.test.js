// Needs `npm run build` first.

import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { mkdtemp, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { basename, join, relative } from 'node:path';
import { test } from 'node:test';
import { fileURLToPath, pathToFileURL } from 'node:url';

import * as tf from '@tensorflow/tfjs';
import { buildSync } from 'esbuild';

import * as tenrec from '../dist/tenrec.js';
import { files } from './model.js';
import { computes, followsChanges, optimisesModels, runsGraphModelsWhole, runsModels, survivesOddPrograms } from './scenarios.js';

tf.enableProdMode();

test('bad options are refused, and auto says that it runs on wasm', async (context) => {
  const info = context.mock.method(console, 'info', () => {});
  await assert.rejects(tenrec.register(tf, { device: 'cuda' }), /device must be/);
  await assert.rejects(tenrec.register(tf, { device: 'webgl2' }), /webgl2 is not available/);
  await assert.rejects(tenrec.register(tf, { gl: {} }), /must be a WebGL2 context/);
  await assert.rejects(tenrec.register(tf, { threads: 0 }), /threads must be a positive integer/);
  await tenrec.register(tf);
  assert.equal(tenrec.currentDevice(), 'wasm');
  assert.match(info.mock.calls[0].arguments[0], /runs on wasm/);
  await assert.rejects(tenrec.register(tf), /registered already/);
});

test('computes', () => computes(tf, 'wasm'));

test('runs graph models from files', async (context) => {
  const folder = await mkdtemp(join(tmpdir(), 'tenrec-'));
  context.after(() => rm(folder, { recursive: true }));
  await Promise.all(Object.entries(files).map(([path, content]) => writeFile(join(folder, basename(path)), content)));
  await runsModels(tf, 'wasm', pathToFileURL(folder).href);
});

test('optimises the models of an unchanged program', () => optimisesModels(tf, 'wasm'));
test('runs its graph models whole, where that changes nothing', () => runsGraphModelsWhole(tf, 'wasm'));
test('follows weights, gradients and training in such models', () => followsChanges(tf, 'wasm'));
test('random programs give the same with and without the optimiser', () => survivesOddPrograms(tf, 'wasm'));

const here = (path) => fileURLToPath(new URL(path, import.meta.url));

test('loadModel takes paths, and says what to do with a SavedModel', async () => {
  const digits = here('../../examples/digits');
  for (const path of [`${digits}/tfjs/model.json`, relative('.', `${digits}/tfjs/model.json`)]) {
    assert.deepEqual((await tenrec.loadModel(path)).outputNodes, ['probabilities']);
  }
  await assert.rejects(tenrec.loadModel(`${digits}/model`), /is a folder.*tensorflowjs_converter/);
  await assert.rejects(tenrec.loadModel(`${digits}/model/saved_model.pb`), /is a SavedModel.*tensorflowjs_converter/);
  await assert.rejects(tenrec.loadModel(42), /give a URL, a path, or an IOHandler/);
});

test('CommonJS finds the module, and a bundle that cannot is told how to', async (context) => {
  const program = (options) => `
    const [tf, tenrec] = [require('@tensorflow/tfjs-core'), require('tenrec')];
    tenrec.register(tf, { device: 'wasm', ${options} })
      .then(() => tf.setBackend('tenrec')).then(() => tf.add(1, 2).array(), (error) => error.message).then(console.log);`;
  const run = (...args) => execFileSync(process.execPath, args, { cwd: here('..'), encoding: 'utf8' });
  assert.equal(run('-e', program('')), '3\n');

  const folder = await mkdtemp(join(tmpdir(), 'tenrec-'));
  context.after(() => rm(folder, { recursive: true }));
  const bundled = (options) => {
    const [stdin, outfile] = [{ contents: program(options), resolveDir: here('..') }, join(folder, 'bundle.cjs')];
    buildSync({ stdin, outfile, bundle: true, platform: 'node' });
    return run(outfile);
  };
  assert.match(bundled(''), /tenrec-\w+.tenrec\.wasm.*the option `wasm`/);
  assert.equal(bundled("wasm: 'dist/tenrec.wasm'"), '3\n');
});

test('a tensor that cannot be allocated is an error, and work goes on', () => {
  assert.throws(() => tf.fill([2 ** 30, 3], 1), /allocate|elements|large/);
  assert.throws(() => tf.fill([2 ** 32 + 1], 1), /large/);
  assert.deepEqual(tf.add([1, 2], 3).arraySync(), [4, 5]);
});

test("tensors move to and from TensorFlow.js's own back ends", async () => {
  const ours = tf.tensor([1, 2]);
  await tf.setBackend('cpu');
  const theirs = ours.mul(2);
  await tf.setBackend('tenrec');
  assert.deepEqual(theirs.add(ours).arraySync(), [3, 6]);
});
