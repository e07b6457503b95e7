// Needs `npm run build` first, and Chromium on the PATH. Software GPUs will do.

import assert from 'node:assert/strict';
import { existsSync, readFileSync } from 'node:fs';
import { basename, delimiter, join } from 'node:path';
import { after, before, test } from 'node:test';

import { chromium } from 'playwright-core';

import { files } from './model.js';
import { serve } from './server.js';

const PAGE = '<!doctype html><script src="/node_modules/@tensorflow/tfjs/dist/tf.es2017.min.js"></script>';
const LIMIT = { timeout: 180_000 };
const DIGITS = Object.fromEntries(['tfjs/model.json', 'tfjs/group1-shard1of1.bin', 'seven.json'].map((path) => [
  `/models/digits/${basename(path)}`,
  readFileSync(new URL(`../../examples/digits/${path}`, import.meta.url)),
]));
const recorded = (path) => readFileSync(new URL(`../../crates/tenrec/tests/${path}`, import.meta.url));
const lambda = { class_name: 'Sequential', config: { layers: [{ class_name: 'Lambda', config: { name: 'code' } }] } };
const OTHER_FORMATS = {
  '/models/layers/model.json': recorded('keras/recorded/layers/model.json'),
  '/models/layers/weights.bin': recorded('keras/recorded/layers/weights.bin'),
  '/models/layers/recorded.json': String(recorded('keras/recorded/results.jsonl')).match(/^{"file":"layers".*/m)[0],
  '/models/fallback.html': PAGE,
  '/models/lambda.json': JSON.stringify({ modelTopology: lambda }),
  '/models/colours.tflite': recorded('tflite/recorded/colours.tflite'),
  '/models/colours.json': recorded('tflite/recorded/colours.json'),
  '/models/cut.tflite': recorded('tflite/recorded/colours.tflite').subarray(0, 100),
};
/** Only with these can a software WebGPU device draw on a canvas. */
const VULKAN = ['--enable-features=Vulkan', '--use-vulkan=swiftshader', '--use-angle=swiftshader'];
let browser, withCanvas, server, origin;

before(async () => {
  const folders = process.env.PATH.split(delimiter);
  const names = ['chromium', 'chromium-browser', 'google-chrome'];
  const executablePath = names.flatMap((name) => folders.map((folder) => join(folder, name))).find(existsSync);
  assert.ok(executablePath, 'Chromium is not on the PATH');
  ({ server, origin } = await serve({ ...files, ...DIGITS, ...OTHER_FORMATS, '/index.html': PAGE }));
  const args = ['--enable-unsafe-webgpu', '--disable-background-networking'];
  browser = await chromium.launch({ executablePath, args });
  withCanvas = await chromium.launch({ executablePath, args: [...args, ...VULKAN, '--use-webgpu-adapter=swiftshader'] });
});

after(async () => {
  await browser?.close();
  await withCanvas?.close();
  server?.close();
});

async function withPage(path, use, within = browser) {
  const [page, uncaught] = [await within.newPage(), []];
  page.on('pageerror', (error) => uncaught.push(error.message));
  try {
    await page.goto(origin + path);
    await use(page);
    assert.deepEqual(uncaught, []);
  } finally {
    await page.close();
  }
}

async function inPage([name, ...args]) {
  await (await import('/test/scenarios.js'))[name](self.tf, ...args);
}

async function inWorker(call) {
  const worker = new Worker('/test/worker.js', { type: 'module' });
  worker.postMessage(call);
  const answer = await new Promise((resolve) => Object.assign(worker, { onmessage: resolve, onerror: resolve }));
  if (answer.data !== null) throw new Error(answer.data ?? answer.message ?? 'the worker did not load');
}

function scenario(title, where, name, device) {
  const run = (page) => page.evaluate(where, [name, device, `${origin}/models`]);
  test(`${device}: ${title}`, LIMIT, () => withPage('/', run));
}

function onHardware(title, name) {
  const run = async (page) => {
    await page.evaluate(async () => (await import('/test/helpers.js')).disguiseWebGpu());
    await page.evaluate(inPage, [name, 'webgpu', `${origin}/models`]);
  };
  test(`webgpu with a canvas: ${title}`, LIMIT, () => withPage('/', run, withCanvas));
}

for (const device of ['wasm', 'webgl2', 'webgpu']) {
  scenario('computes in a worker', inWorker, 'computes', device);
  scenario('runs graph models, and explains bad ones', inPage, 'runsModels', device);
  scenario('runs layers models and .tflite files', inPage, 'runsOtherFormats', device);
  scenario('loads and runs a model as TensorFlow.js does', inPage, 'standsInForGraphModel', device);
  scenario('optimises the models of an unchanged program', inPage, 'optimisesModels', device);
  scenario('follows weights, gradients and training in such models', inPage, 'followsChanges', device);
  scenario('reads synchronously', inPage, 'readsAtOnce', device);
  scenario('takes and draws pictures, in order', inPage, 'takesAndDrawsPictures', device);
  scenario('times each kernel by itself', inPage, 'timesKernels', device);
}

onHardware('reads synchronously', 'readsAtOnce');
onHardware("reads what came from the page's buffer, and trusts no changed pixel", 'readsThroughCanvas');
onHardware('takes and draws pictures, in order', 'takesAndDrawsPictures');
onHardware("keeps a video's frames on the GPU, and through a loss", 'keepsFramesOnGpu');
scenario("keeps a video's frames on the GPU, and through a loss", inPage, 'keepsFramesOnGpu', 'webgl2');
scenario('takes the module from where it is told, and names a wrong place', inPage, 'findsItsModule', 'wasm');

test('a script tag defines `tenrec`', LIMIT, () => withPage('/', async (page) => {
  await page.addScriptTag({ url: '/dist/tenrec.min.js' });
  const sum = await page.evaluate(async () => {
    await self.tenrec.register(self.tf, { device: 'wasm' });
    await self.tf.setBackend('tenrec');
    return self.tf.add(1, 2).array();
  });
  assert.equal(sum, 3);
}));

test('only a page with such a model fetches the importer', LIMIT, () => withPage('/', async (page) => {
  const modules = [];
  page.on('request', (request) => request.url().endsWith('.wasm') && modules.push(basename(request.url())));
  await page.evaluate(inPage, ['classifiesAsInTheManual', 'wasm', `${origin}/models`]);
  assert.deepEqual(modules, ['tenrec.wasm']);
  await page.evaluate(inPage, ['runsOtherFormats', 'wasm', `${origin}/models`]);
  assert.deepEqual(modules, ['tenrec.wasm', 'tenrec-import.wasm']);
}));

for (const device of ['webgl2', 'webgpu']) {
  scenario("returns to the page's new context after a loss", inPage, 'returnsToThePage', device);
  scenario('opens a new context after the loss of its own', inPage, 'reopensItsOwn', device);
  scenario('reads nothing back while it hands frames to the page', inPage, 'readsNothingBackInFrames', device);
  scenario('reports its memory, and keeps the journal to its budget', inPage, 'keepsToItsBudget', device);
}

scenario('takes the best hardware, and says when there is none', inPage, 'prefersHardware', 'auto');
scenario("the manual's model sees a seven", inPage, 'classifiesAsInTheManual', 'wasm');
scenario("multiplies large matrices whatever the page's colour masks", inPage, 'multipliesUnderMasks', 'webgl2');
scenario('shares a context as in the manual', inPage, 'sharesAsInTheManual', 'webgl2');

test('the demo trains on through the loss of its context', LIMIT, () => withPage('/demo/?device=webgl2', async (page) => {
  const reach = (step) => page.waitForFunction((least) => Number(document.querySelector('#step').value) >= least, step, LIMIT);
  await reach(3);
  await page.click('#kill');
  await page.getByText('handed over').waitFor(LIMIT);
  await reach(Number(await page.textContent('#step')) + 3);
  assert.equal(await page.textContent('#device'), 'webgl2');
  assert.ok(Number(await page.textContent('#loss')) > 0);
}));
