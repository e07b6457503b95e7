import * as tenrec from '../dist/tenrec.js';
import { drawChart } from './charts.js';

const { tf } = globalThis;
const PACKAGE = 'node_modules/@upscalerjs/default-model';
const STOCK = { webgpu: 'webgpu', webgl2: 'webgl', wasm: 'wasm' };
const [LONGEST_SIDE, RUNS] = [128, 8];
const element = (id) => document.getElementById(id);
const median = (numbers) => numbers.toSorted((a, b) => a - b)[numbers.length >> 1];

/** A back end with its own copy of the model. */
async function open(id, label, backend) {
  if (!(await tf.setBackend(backend))) throw new Error(`TensorFlow.js cannot start its back end '${backend}' here`);
  return { id, label, backend, model: await tf.loadLayersModel(`${PACKAGE}/models/model.json`) };
}

async function showPicture(file) {
  const [bitmap, canvas] = [await createImageBitmap(file), element('picture')];
  const scale = Math.min(1, LONGEST_SIDE / Math.max(bitmap.width, bitmap.height));
  [canvas.width, canvas.height] = [bitmap.width, bitmap.height].map((side) => Math.ceil(side * scale));
  const pen = Object.assign(canvas.getContext('2d'), { imageSmoothingQuality: 'high' });
  pen.drawImage(bitmap, 0, 0, canvas.width, canvas.height);
  return pen.getImageData(0, 0, canvas.width, canvas.height);
}

/** Resolves to the levels of the larger picture, and the milliseconds that they took. */
async function upscale({ id, backend, model }, pixels) {
  await tf.setBackend(backend);
  const start = performance.now();
  const result = tf.tidy(() => {
    const image = tf.browser.fromPixels(pixels).cast('float32').expandDims();
    return model.predict(image).squeeze([0]).clipByValue(0, 255).round().cast('int32');
  });
  const levels = await result.data();
  const time = performance.now() - start;
  const [canvas, [height, width]] = [element(id), result.shape];
  result.dispose();
  const shown = new ImageData(width, height);
  shown.data.forEach((_, at) => (shown.data[at] = at % 4 === 3 ? 255 : levels[at - (at >> 2)]));
  Object.assign(canvas, { width, height }).getContext('2d').putImageData(shown, 0, 0);
  return { levels, time };
}

async function race(sides, file) {
  const [pixels, times, levels] = [await showPicture(file), sides.map(() => []), []];
  for (let run = 0; run <= RUNS; run++) {
    element('verdict').value = run === 0 ? 'Compiling.' : `Run ${run} of ${RUNS}.`;
    for (const [index, side] of sides.entries()) {
      await tf.nextFrame();
      const result = await upscale(side, pixels);
      levels[index] = result.levels;
      if (run === 0) continue;
      times[index].push(result.time);
      element(`${side.id}-time`).value = `${median(times[index]).toFixed(1)} ms`;
    }
    const lines = sides.map(({ label }, index) => ({ label, values: times[index] }));
    drawChart(element('times'), lines, { xTitle: 'Run', yTitle: 'Milliseconds', length: RUNS });
  }
  const ratio = median(times[1]) / median(times[0]);
  const speed = ratio >= 1 ? `is ${ratio.toFixed(1)} times as fast` : `takes ${(1 / ratio).toFixed(1)} times as long`;
  const difference = levels[0].reduce((most, level, at) => Math.max(most, Math.abs(level - levels[1][at])), 0);
  element('verdict').value = `Tenrec ${speed}. The pictures differ by at most ${difference} of 255 levels.`;
}

async function start() {
  await tenrec.register(tf, { device: new URLSearchParams(location.search).get('device') ?? 'auto' });
  const device = (element('device').value = tenrec.currentDevice());
  tf.wasm.setWasmPaths('node_modules/@tensorflow/tfjs-backend-wasm/dist/');
  const sides = [await open('tenrec', 'Tenrec', 'tenrec'), await open('stock', `Stock ${STOCK[device]}`, STOCK[device])];
  const sample = await (await fetch(`${PACKAGE}/assets/fixture.png`)).blob();
  const controls = [element('file'), element('again')];
  async function run() {
    controls.forEach((control) => (control.disabled = true));
    await race(sides, element('file').files[0] ?? sample).catch(stop);
    controls.forEach((control) => (control.disabled = false));
  }
  element('file').onchange = element('again').onclick = run;
  await run();
}

function stop(error) {
  element('verdict').value = `Stopped: ${error.message}`;
}

start().catch(stop);
