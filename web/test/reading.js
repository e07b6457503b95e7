// Scenarios for what comes from and goes to the page: synchronous reads, pictures, times and memory.

import * as tenrec from '../dist/tenrec.js';
import { close, fails, input, intercept, layer, nextTask, once, PAGE_CONTEXTS, same, start, wave } from './helpers.js';
import { predict } from './model.js';

/** Starts on a context of Tenrec's own, and gives a way to lose it. */
async function startLosable(tf, options) {
  const opened = [];
  intercept(HTMLCanvasElement.prototype, 'getContext', (gl, kind) => void (kind === 'webgl2' && opened.push(gl)));
  intercept(GPUAdapter.prototype, 'requestDevice', (gpuDevice) => void opened.push(gpuDevice));
  await start(tf, options);
  const context = await opened.at(-1);
  return () => context?.destroy?.() ?? context?.getExtension?.('WEBGL_lose_context').loseContext();
}

export async function readsAtOnce(tf, device) {
  const lose = await startLosable(tf, { device });
  const run = layer(tf);
  for (const rows of [3, 3, 3, 70]) close(run(input(rows)).dataSync(), predict(input(rows)));
  const integers = Int32Array.from({ length: 1001 }, (_, i) => Math.imul(i, 0x9e3779b1));
  same([...tf.tensor(integers).reverse().dataSync()], [...integers].reverse());
  same([...tf.tensor(integers).less(0).dataSync()], [...integers].map((integer) => Number(integer < 0)));

  // The shapes of these depend on values, and a transform before them waits on WebGPU.
  const boxes = tf.tensor(Array.from({ length: 200 }, (_, i) => [0, i >> 1, 1, (i >> 1) + 1])).neg().neg();
  same(tf.image.nonMaxSuppression(boxes, tf.range(0, 200).div(200), 3).arraySync(), [199, 197, 195]);
  const waves = tf.spectral.irfft(tf.spectral.rfft(tf.range(0, 256).mod(3)));
  same(tf.unique(waves.round().toInt().flatten()).values.arraySync(), [0, 1, 2]);
  await fails(() => tf.gather(boxes, tf.range(0, 200).mul(2).toInt()).dataSync(), /index|indices/);

  const unread = run(input(8));
  lose();
  close(unread.dataSync(), predict(input(8)));
  await nextTask();
  close(run(input(9)).dataSync(), predict(input(9)));
}

export async function readsThroughCanvas(tf, device) {
  const { gpuDevice } = await PAGE_CONTEXTS.webgpu.open();
  await start(tf, { device, gpuDevice });
  // The journal does not know what the page's buffer holds. It is more than one canvas takes.
  const words = Int32Array.from({ length: 1_600_001 }, (_, i) => Math.imul(i, 0x9e3779b1));
  const buffer = gpuDevice.createBuffer({ size: words.byteLength, usage: GPUBufferUsage.COPY_SRC | GPUBufferUsage.COPY_DST });
  gpuDevice.queue.writeBuffer(buffer, 0, words);
  const borrowed = tf.tensor({ buffer }, [words.length], 'int32');
  same(borrowed.slice(1).dataSync().every((word, i) => word === words[i + 1]), true);

  // Some browsers add such noise, against fingerprinting.
  intercept(OffscreenCanvasRenderingContext2D.prototype, 'getImageData', ({ data }) => void (data[9] ^= 1));
  same([...tf.tensor(words.subarray(0, 200)).reverse().dataSync()], [...words.subarray(0, 200)].reverse());
  await fails(() => borrowed.slice(0, 200).dataSync(), /await tensor\.data\(\)/);
}

function picture(width, height, seed) {
  const bytes = Uint8ClampedArray.from({ length: 4 * width * height }, (_, i) => (i % 4 === 3 ? 255 : (i * 7 + seed) % 256));
  const canvas = Object.assign(document.createElement('canvas'), { width, height });
  canvas.getContext('2d').putImageData(new ImageData(bytes, width, height), 0, 0);
  return { canvas, bytes, channels: (count) => [...bytes].filter((_, i) => i % 4 < count) };
}

const shownOn = (canvas) => [...canvas.getContext('2d').getImageData(0, 0, canvas.width, canvas.height).data];

export async function takesAndDrawsPictures(tf, device) {
  await start(tf, { device });
  const { canvas, bytes, channels } = picture(21, 13, 0);
  const image = Object.assign(new Image(), { src: canvas.toDataURL() });
  await image.decode();
  const unaligned = { data: Uint8Array.of(0, ...bytes).subarray(1), width: 21, height: 13 };
  for (const source of [canvas, image, await createImageBitmap(canvas), new ImageData(bytes, 21), unaligned]) {
    for (const count of [1, 3, 4]) {
      const pixels = tf.browser.fromPixels(source, count);
      same([pixels.shape, pixels.dtype, [...(await pixels.data())]], [[13, 21, count], 'int32', channels(count)]);
    }
  }

  const [target, pixels] = [document.createElement('canvas'), () => tf.browser.fromPixels(canvas)];
  for (const tensor of [pixels(), pixels().div(255), tf.browser.fromPixels(canvas, 4)]) {
    tf.browser.draw(tensor, target);
    same([target.width, target.height, shownOn(target)], [21, 13, [...bytes]]);
  }
  tf.browser.draw(tf.fill([20, 20], 0.5).mul(2), target, { imageOptions: { alpha: 0.2 } });
  same(shownOn(target).slice(-4), [255, 255, 255, 51]);
  // The second is on the host, and must not overtake the first.
  tf.browser.draw(pixels(), target);
  tf.browser.draw(tf.tensor([[[1, 2, 3]]], undefined, 'int32'), target);
  await new Promise((resolve) => setTimeout(resolve, 100));
  same(shownOn(target), [1, 2, 3, 255]);
}

export async function keepsFramesOnGpu(tf, device) {
  const lose = await startLosable(tf, { device });
  const [{ canvas, channels }, video] = [picture(64, 48, 5), Object.assign(document.createElement('video'), { muted: true })];
  await fails(() => tf.browser.fromPixels(video), /wait until the video/);
  video.srcObject = canvas.captureStream();
  const repaint = setInterval(() => canvas.getContext('2d').drawImage(canvas, 0, 0), 20);
  await Promise.all([once(video, 'loadeddata'), video.play()]);
  clearInterval(repaint);
  // On a busy machine a later frame, with slightly other colours, may still be on its way.
  video.pause();
  const [frame, target] = [new OffscreenCanvas(64, 48), document.createElement('canvas')];
  frame.getContext('2d').drawImage(video, 0, 0);
  const expected = shownOn(frame);

  let reads = 0;
  const readers = [[WebGL2RenderingContext, 'readPixels'], [GPUBuffer, 'mapAsync'], [CanvasRenderingContext2D, 'getImageData']];
  for (const [kind, name] of [...readers, [OffscreenCanvasRenderingContext2D, 'getImageData']]) {
    intercept(kind.prototype, name, () => void (reads += 1));
  }
  for (let i = 0; i < 40; i++) tf.tidy(() => tf.browser.draw(tf.browser.fromPixels(video).div(255), target));
  await nextTask();
  same([reads, tf.memory().numBytesInJournal], [0, 0]);
  same(shownOn(target), expected);

  const doubled = tf.tidy(() => tf.browser.fromPixels(canvas).add(tf.browser.fromPixels(canvas)));
  canvas.getContext('2d').clearRect(0, 0, 64, 48);
  lose();
  same([...(await doubled.data())], channels(3).map((level) => 2 * level));
}

export async function timesKernels(tf, device) {
  await start(tf, { device, optimize: false });
  const x = wave(tf, [200, 200]);
  const work = () => Array.from({ length: 12 }, () => x.matMul(x)).at(-1).data();
  await work();
  const begin = performance.now();
  const { kernels } = await tf.profile(work);
  const total = kernels.reduce((sum, { kernelTimeMs }) => sum + kernelTimeMs, 0);
  // Kernels run one at a time, so their times cannot add up to many runs.
  same([kernels.length, total > 0, total < 2 * (performance.now() - begin)], [12, true, true]);
}

export async function keepsToItsBudget(tf, device) {
  await fails(() => start(tf, { device, journalBytes: -1 }), /journalBytes must be/);
  const [journalBytes, bytes] = [1 << 20, 4 * 128 * 128];
  await start(tf, { device, journalBytes });
  const total = tf.variable(tf.zeros([128, 128]));
  let most = 0;
  for (let frame = 0; frame < 80; frame++) {
    tf.tidy(() => void total.assign(total.add(tf.ones([128, 128]))));
    await tf.tidy(() => total.sum().add(wave(tf, [200]))).data();
    most = Math.max(most, tf.memory().numBytesInJournal);
  }
  same([most > journalBytes / 2, most <= journalBytes + 2 * bytes, tf.memory().numBytesInGPU >= bytes], [true, true, true]);
  same([(await total.data())[0], tenrec.currentDevice()], [80, device]);
}
