// Times models on wasm in Chromium, beside the peers that can run them. See docs/browser.md.

import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { basename, dirname, join } from 'node:path';
import { parseArgs } from 'node:util';

import { launch } from '../test/browsers.js';
import { serve } from '../test/server.js';

const USAGE = 'usage: npm run bench -- [--threads 1] [--turns 7] [--size 320] MODEL.json.. MODEL.tflite..';
const TURN_MS = 150;
/** Long enough for the engine to have optimised what is hot. */
const WARM_UP_MS = 700;

const median = (numbers) => numbers.toSorted((a, b) => a - b)[numbers.length >> 1];

/** The contenders for a model, each with its file. Tenrec comes first. */
function lineUp(path) {
  if (!path.endsWith('.tflite')) return [['Tenrec, unchanged', path], ['stock wasm', path]];
  const onnx = path.replace(/tflite$/, 'onnx');
  return [['Tenrec, loadModel', path], ['LiteRT.js', path], ...(existsSync(onnx) ? [['ONNX Runtime', onnx]] : [])];
}

/** The files in a model's folder, which are read when a page asks for them. */
function filesBeside(path) {
  const lazily = (name) => [`/model/${encodeURIComponent(name)}`, { get: () => readFileSync(join(dirname(path), name)) }];
  return Object.defineProperties({}, Object.fromEntries(readdirSync(dirname(path)).map(lazily)));
}

/** In the page: resolves to the numbers that the model gives. */
async function open([name, url, options]) {
  self.runModel = await (await import('./contenders.js')).contenders[name](url, options);
  return (await self.runModel()).filter(ArrayBuffer.isView).map((numbers) => Array.from(numbers));
}

/** In the page: the mean time of a run. */
async function turn(milliseconds) {
  const start = performance.now();
  let runs = 0;
  for (; performance.now() - start < milliseconds; runs++) await self.runModel();
  return (performance.now() - start) / runs;
}

/** The largest difference in any output, over that output's largest number. Peers may order outputs as they like. */
function difference(ours, theirs) {
  const largest = (numbers) => numbers.reduce((most, x) => Math.max(most, Math.abs(x)), Number.MIN_VALUE);
  return largest(ours.map((output) => {
    const alike = theirs.filter(({ length }) => length === output.length);
    return Math.min(...alike.map((other) => largest(output.map((x, i) => x - other[i])) / largest(other)));
  }));
}

async function compare(browser, path, options) {
  const { server, origin } = await serve(filesBeside(path), { isIsolated: options.threads > 1 });
  const entries = [];
  try {
    for (const [name, file] of lineUp(path)) {
      const entry = { name, page: await browser.newPage(), times: [] };
      entries.push(entry);
      await entry.page.goto(`${origin}/bench/page.html`);
      entry.outputs = await entry.page.evaluate(open, [name, `/model/${encodeURIComponent(basename(file))}`, options]);
      await entry.page.evaluate(turn, WARM_UP_MS);
    }
    for (let round = 0; round < options.turns; round++) {
      for (const { page, times } of entries) times.push(await page.evaluate(turn, TURN_MS));
    }
  } finally {
    await Promise.all(entries.map(({ page }) => page.close()));
    server.close();
  }
  console.log(path);
  const [ours] = entries;
  for (const { name, times, outputs } of entries) {
    const ratio = median(times.map((time, round) => time / ours.times[round])).toFixed(2);
    const beside = `  ${ratio} times Tenrec's; results differ by ${difference(ours.outputs, outputs).toExponential(0)}`;
    console.log(`  ${name.padEnd(18)}${median(times).toFixed(2).padStart(8)} ms${name === ours.name ? '' : beside}`);
  }
}

const number = (value) => ({ type: 'string', default: String(value) });
const { values, positionals: paths } = parseArgs({
  allowPositionals: true,
  options: { threads: number(1), turns: number(7), size: number(320) },
});
const options = Object.fromEntries(Object.entries(values).map(([name, text]) => [name, Number(text)]));
if (paths.length === 0 || !Object.values(options).every((value) => Number.isInteger(value) && value > 0)) {
  console.error(USAGE);
  process.exit(2);
}

const browser = await launch();
for (const path of paths) {
  await compare(browser, path, options).catch((error) => {
    console.error(`${path}\n  ${error.message.split('\n')[0]}`);
    process.exitCode = 1;
  });
}
await browser.close();
