import * as tenrec from '../dist/tenrec.js';
import { drawChart, drawMap } from './charts.js';

const { tf } = globalThis;
const [POINTS, GRID, SECONDS_WITHOUT_GPU] = [256, 48, 1];
const element = (id) => document.getElementById(id);
const steps = [];
const AXES = { xTitle: 'Step', yTitle: 'Loss', length: 100, isLogarithmic: true, isShaded: (i) => steps[i].device === 'wasm' };

function log(text) {
  element('log').append(Object.assign(document.createElement('li'), { textContent: `Step ${steps.length}: ${text}` }));
}

/** A new context of the page's own, or none if the browser has none of that kind. */
async function openContext(device) {
  if (device === 'webgl2') {
    const gl = new OffscreenCanvas(1, 1).getContext('webgl2');
    return gl ? { gl } : undefined;
  }
  const adapter = device === 'webgpu' && (await navigator.gpu?.requestAdapter());
  return adapter ? { gpuDevice: await adapter.requestDevice() } : undefined;
}

async function startTenrec() {
  const wanted = new URLSearchParams(location.search).get('device');
  let context = wanted ? await openContext(wanted) : ((await openContext('webgpu')) ?? (await openContext('webgl2')));
  await tenrec.register(tf, context ?? { device: 'wasm' });
  await tf.setBackend('tenrec');
  const device = tenrec.currentDevice();
  if (wanted && wanted !== device) log(`this browser has no ${wanted}.`);

  element('kill').disabled = !context;
  element('kill').onclick = () => {
    element('kill').disabled = true;
    context.gpuDevice?.destroy();
    context.gl?.getExtension('WEBGL_lose_context').loseContext();
  };
  tenrec.onDeviceLost(async ({ reason, outcome }) => {
    log(`lost (${reason}), ${outcome.replaceAll('-', ' ')}.`);
    await new Promise((resolve) => setTimeout(resolve, 1000 * SECONDS_WITHOUT_GPU));
    context = await openContext(device);
    if (!context) return log('the browser gives no new context, so training stays on wasm.');
    await tenrec.handOver(context);
    log(`the page handed over a new ${device} context.`);
    element('kill').disabled = false;
  });
}

async function train() {
  const points = Array.from({ length: POINTS }, (_, i) => {
    const [label, radius] = [i % 2, 0.08 + (0.85 * i) / POINTS];
    const angle = 9 * radius + Math.PI * label + 0.4 * Math.random();
    return { x: radius * Math.cos(angle), y: radius * Math.sin(angle), label };
  });
  const [xs, labels] = [tf.tensor(points.map(({ x, y }) => [x, y])), tf.tensor(points.map(({ label }) => [label]))];
  const centre = (cell) => (2 * cell + 1) / GRID - 1;
  const grid = tf.tensor(Array.from({ length: GRID ** 2 }, (_, i) => [centre(i % GRID), centre(Math.floor(i / GRID))]));
  const model = tf.sequential({
    layers: [
      tf.layers.dense({ inputShape: [2], units: 48, activation: 'relu', kernelInitializer: 'heNormal' }),
      tf.layers.dense({ units: 48, activation: 'relu' }),
      tf.layers.dense({ units: 1, activation: 'sigmoid' }),
    ],
  });
  model.compile({ optimizer: tf.train.adam(0.005), loss: 'binaryCrossentropy' });

  for (;;) {
    const [loss, device] = [await model.trainOnBatch(xs, labels), tenrec.currentDevice()];
    steps.push({ loss, device });
    const shown = { device, step: steps.length, loss: loss.toPrecision(3) };
    for (const [id, value] of Object.entries(shown)) element(id).value = value;
    drawChart(element('curve'), [{ label: 'Training loss', values: steps.map((step) => step.loss) }], AXES);
    if (steps.length % 5 === 1) {
      const beliefs = model.predict(grid, { batchSize: GRID ** 2 });
      drawMap(element('map'), await beliefs.data(), points);
      beliefs.dispose();
    }
    await tf.nextFrame();
  }
}

startTenrec().then(train).catch((error) => log(`stopped: ${error.message}`));
