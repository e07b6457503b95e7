// Needs `npm run build` first, and a browser on the PATH. Software GPUs will do.

import assert from 'node:assert/strict';
import { existsSync, readFileSync } from 'node:fs';
import { basename } from 'node:path';
import { after, before, test } from 'node:test';

import { isFirefox, launch, until } from './browsers.js';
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
  '/models/int8.tflite': recorded('tflite/recorded/inverted_residuals.tflite'),
  '/models/int8.json': recorded('tflite/recorded/inverted_residuals.json'),
  '/models/cut.tflite': recorded('tflite/recorded/colours.tflite').subarray(0, 100),
};
const OLD_SITE = Object.fromEntries(['tenrec.wasm', 'tenrec-import.wasm'].map((name) => [
  `/old/${name}`,
  readFileSync(new URL(`../dist/${name}`, import.meta.url)),
]));
/** Only with these can a software WebGPU device draw on a canvas. */
const VULKAN = ['--enable-features=Vulkan', '--use-vulkan=swiftshader', '--use-angle=swiftshader'];
const unlessThere = (path, skip) => (existsSync(new URL(path, import.meta.url)) ? LIMIT : { skip });
let browser, withCanvas, server, origin, isolated;

before(async () => {
  const site = { ...files, ...DIGITS, ...OTHER_FORMATS, ...OLD_SITE, '/index.html': PAGE };
  ({ server, origin } = await serve(site));
  isolated = await serve(site, { isIsolated: true });
  browser = await launch();
  withCanvas = isFirefox ? browser : await launch([...VULKAN, '--use-webgpu-adapter=swiftshader']);
});

after(async () => {
  await browser?.close();
  if (!isFirefox) await withCanvas?.close();
  server?.close();
  isolated?.server.close();
});

async function withPage(path, use, within = browser) {
  const [page, uncaught] = [await within.newPage(), []];
  page.on('pageerror', (error) => uncaught.push(error.message));
  try {
    await page.goto(new URL(path, origin).href);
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

function fetchedModules() {
  return performance.getEntriesByType('resource').flatMap(({ name }) => name.match(/[\w-]+\.wasm$/) ?? []);
}

test('a page fetches one build, and the importer only for such a model', LIMIT, () => withPage('/', async (page) => {
  await page.evaluate(inPage, ['classifiesAsInTheManual', 'webgl2', `${origin}/models`]);
  assert.deepEqual(await page.evaluate(fetchedModules), ['tenrec.wasm']);
  await page.evaluate(inPage, ['runsOtherFormats', 'webgl2', `${origin}/models`]);
  assert.deepEqual(await page.evaluate(fetchedModules), ['tenrec.wasm', 'tenrec-import.wasm']);
}));

function computesWith(module, options, site = origin) {
  return withPage(site, async (page) => {
    await page.evaluate(inPage, ['computesWithBuild', options, '/models']);
    assert.deepEqual((await page.evaluate(fetchedModules)).slice(-2), [module, 'tenrec-import.wasm']);
  });
}

const WITH_THREADS = unlessThere('../dist/tenrec-threads.wasm', 'needs `npm run build -- --threads`');
test('wasm takes the build with relaxed SIMD', LIMIT, () => computesWith('tenrec-relaxed.wasm', { threads: 3 }));
test('a site may have only the main build', LIMIT, () => computesWith('tenrec.wasm', { wasm: '/old/tenrec.wasm' }));
test('an isolated page takes threads', WITH_THREADS, () => computesWith('tenrec-threads.wasm', { threads: 3 }, isolated.origin));
test('an isolated page may decline them', LIMIT, () => computesWith('tenrec-relaxed.wasm', { threads: 1 }, isolated.origin));

for (const device of ['webgl2', 'webgpu']) {
  scenario("returns to the page's new context after a loss", inPage, 'returnsToThePage', device);
  scenario('opens a new context after the loss of its own', inPage, 'reopensItsOwn', device);
  scenario('reads nothing back while it hands frames to the page', inPage, 'readsNothingBackInFrames', device);
  scenario('reports its memory, and keeps the journal to its budget', inPage, 'keepsToItsBudget', device);
}

scenario('takes the best hardware, and says when there is none', inPage, 'prefersHardware', 'auto');
scenario("the manual's model sees a seven", inPage, 'classifiesAsInTheManual', 'wasm');
scenario("multiplies large matrices whatever the page's colour masks", inPage, 'multipliesUnderMasks', 'webgl2');
scenario('outlives a texture that the browser refuses', inPage, 'outlivesARefusedTexture', 'webgl2');
scenario('shares a context as in the manual', inPage, 'sharesAsInTheManual', 'webgl2');

test('the demo trains on through the loss of its context', LIMIT, () => {
  return withPage('/demo/training.html?device=webgl2', async (page) => {
    const text = (id) => page.$eval(id, (element) => element.textContent);
    const reach = (step) => until(async () => Number(await text('#step')) >= step);
    await reach(3);
    await page.click('#kill');
    await until(async () => (await text('#log')).includes('handed over'));
    await reach(Number(await text('#step')) + 3);
    assert.equal(await text('#device'), 'webgl2');
    assert.ok(Number(await text('#loss')) > 0);
  });
});

test("the demo's pictures agree", unlessThere('../demo/node_modules', 'needs `npm ci --prefix demo`'), () => {
  return withPage('/demo/?device=wasm', async (page) => {
    const verdict = () => page.$eval('#verdict', (element) => element.value);
    await until(async () => /differ|Stopped/.test(await verdict()));
    assert.match(await verdict(), /differ by at most [01] of 255/);
  });
});
