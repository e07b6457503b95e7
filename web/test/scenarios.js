// What the tests do with Tenrec, alike in a page, a worker and Node. Each throws if something is wrong.

import * as tenrec from '../dist/tenrec.js';
import { close, fails, input, intercept, layer, nextTask, once, PAGE_CONTEXTS, same, start } from './helpers.js';
import { INPUTS, OUTPUTS, predict } from './model.js';

export * from './builds.js';
export * from './loading.js';
export * from './reading.js';
export * from './tracing.js';

export async function computes(tf, device) {
  await start(tf, { device });
  const run = layer(tf);
  // From their second use, weights are packed.
  for (const rows of [5, 5, 5, 9]) close(await run(input(rows)).data(), predict(input(rows)));

  // A transform runs on the host, so on WebGPU it and the sum have to wait for a read-back.
  const y = run(input(4));
  const mean = tf.spectral.irfft(tf.spectral.rfft(y)).mean(0);
  const expected = predict(input(4));
  const column = (i) => [0, 1, 2, 3].reduce((sum, row) => sum + expected[row * OUTPUTS + i] / 4, 0);
  close(await mean.data(), Array.from({ length: OUTPUTS }, (_, i) => column(i)));

  const indices = () => tf.range(0, 200).mul(2).toInt();
  await fails(() => tf.gather(y, indices()).data(), /index/);
  close(y.neg().neg().dataSync(), expected);

  if (!globalThis.OffscreenCanvas) return;
  const [canvas, picture] = [new OffscreenCanvas(1, 1), tf.ones([9, 8, 3]).mul([1, 0.2, 0])];
  tf.browser.draw(picture, canvas);
  same([...canvas.getContext('2d').getImageData(7, 8, 1, 1).data], [255, 51, 0, 255]);
}

export async function runsModels(tf, device, folder) {
  await start(tf, { device });
  const model = await tenrec.loadModel(`${folder}/good.json`);
  same(model.inputs, [{ dtype: 'float32', name: 'x', shape: [null, INPUTS] }]);
  const stock = folder.startsWith('http') && (await tf.loadGraphModel(`${folder}/good.json`));
  const before = tf.backend().numDataIds();
  for (const rows of [1, 7]) {
    const x = tf.tensor(input(rows), [rows, INPUTS]);
    const results = [(await model.run(x)).y, (await model.run({ x })).y, ...(stock ? [stock.predict(x)] : [])];
    for (const y of results) close(await y.data(), predict(input(rows)));
    tf.dispose([x, results]);
  }
  same(tf.backend().numDataIds(), before);

  const [ofBytes, bytes] = [await tenrec.loadModel(`${folder}/bytes.json`), Int32Array.from(input(3), (x) => 8 + 8 * x)];
  same(ofBytes.inputs[0].dtype, 'int32');
  close(await (await ofBytes.run(tf.tensor(bytes, [3, INPUTS]))).y.data(), predict(bytes));

  const large = input(1).map((x) => 100 * x);
  const rectified = predict(large);
  const narrowed = [['to-bytes', 'int32', rectified.map(Math.trunc)], ['to-doubles', 'float32', rectified]];
  narrowed.push(['to-longs', 'int32', rectified.map(Math.trunc)]);
  for (const [name, dtype, expected] of narrowed) {
    const { z } = await (await tenrec.loadModel(`${folder}/${name}.json`)).run(tf.tensor(large, [1, INPUTS]));
    same(z.dtype, dtype);
    close(await z.data(), expected);
  }

  const misfits = [
    ['to-longs', tf.tensor(input(3).map((x) => 1e12 * x), [3, INPUTS]), /output 'z' does not fit in int32/],
    ['bytes', tf.fill([3, INPUTS], 256, 'int32'), /element 0 of input 'x' does not fit in uint8/],
    ['halves', tf.fill([3, INPUTS], 1e6), /element 0 of input 'x' does not fit in float16/],
  ];
  for (const [name, x, message] of misfits) {
    const [narrow, count] = [await tenrec.loadModel(`${folder}/${name}.json`), tf.backend().numDataIds()];
    await fails(() => narrow.run(x), message);
    same(tf.backend().numDataIds(), count);
  }
  await fails(() => tf.sparse.sparseReshape([[0, 1]], [2 ** 20, 2 ** 20], [-1]), /does not fit in int32/);

  await fails(() => model.run(tf.zeros([2, 3])), /input 'x' must have shape/);
  await fails(() => model.run({ z: tf.zeros([1, INPUTS]) }), /a tensor for each of: x/);
  await fails(() => tenrec.loadModel(`${folder}/absent.json`), /absent\.json: (HTTP 404|ENOENT)/);
  await fails(() => tenrec.loadModel(`${folder}/lacks-weights.json`), /missing\.bin: (HTTP 404|ENOENT)/);
  await fails(() => tenrec.loadModel(`${folder}/truncated.json`), /weight 'w'.*truncated/);
  await fails(() => tenrec.loadModel(`${folder}/strays.json`), /outside the model's folder/);
  await fails(() => tenrec.loadModel(`${folder}/page.json`), /cannot load .*page\.json/);
  model.dispose();
  await fails(() => model.run(tf.zeros([1, INPUTS])), /disposed/);
}

export async function runsOtherFormats(tf, device, folder) {
  await start(tf, { device });
  const { runs: [[{ x }, { head }]] } = await (await fetch(`${folder}/layers/recorded.json`)).json();
  const [layers, input] = [await tenrec.loadModel(`${folder}/layers/model.json`), tf.tensor(x[2], x[1])];
  same(layers.inputs, [{ dtype: 'float32', name: 'x', shape: [null, 3, 2] }]);
  close(await (await layers.run(input)).head.data(), head[2]);

  const { runs: [{ inputs: { image }, outputs: { scores } }] } = await (await fetch(`${folder}/colours.json`)).json();
  const lite = await tenrec.loadModel(`${folder}/colours.tflite`);
  close(await (await lite.run(tf.tensor(image.values, image.shape, 'int32'))).scores.data(), scores.values);

  await fails(() => tenrec.loadModel(`${folder}/lambda.json`), /cannot load .*lambda\.json: .*'code' \(Lambda\)/);
  await fails(() => tenrec.loadModel(`${folder}/cut.tflite`), /cannot load .*cut\.tflite: .*truncated/);
}

export async function returnsToThePage(tf, device, folder) {
  const page = PAGE_CONTEXTS[device];
  let context = await page.open();
  await start(tf, { device, ...context });
  const [run, model, losses] = [layer(tf), await tenrec.loadModel(`${folder}/good.json`), []];
  const unsubscribe = tenrec.onDeviceLost((loss) => losses.push([typeof loss.reason, loss.outcome]));
  const worksOn = async (expected) => {
    close(await run(input(6)).data(), predict(input(6)));
    close(await (await model.run(tf.tensor(input(6), [6, INPUTS]))).y.data(), predict(input(6)));
    await nextTask();
    same(tenrec.currentDevice(), expected);
    if (expected === 'wasm') await fails(() => run(input(6)).dataToGPU(), /work runs on wasm/);
    else same(await page.owns(context, run(input(6)).dataToGPU()), true);
  };
  await worksOn(device);

  const unread = run(input(8));
  const copy = unread.dataToGPU();
  const size = copy.texShape && { height: copy.texShape[0], width: copy.texShape[1] };
  const borrowed = tf.tensor({ ...copy, ...size, channels: 'RGBA' }, unread.shape);
  const next = await page.lose(context);
  await worksOn('wasm');
  same(losses, [['string', 'moved-to-wasm']]);
  await fails(() => borrowed.data(), /lost/);

  await fails(() => tenrec.handOver({}), /handOver takes/);
  await tenrec.handOver((context = await next()));
  await worksOn(device);
  close(await unread.data(), predict(input(8)));

  // Leaving a context that still works is no loss.
  await tenrec.handOver((context = await page.open()));
  await worksOn(device);
  same(losses.length, 1);

  unsubscribe();
  await page.lose(context);
  await worksOn('wasm');
  same(losses.length, 1);
}

export async function prefersHardware(tf) {
  const [hardware, said] = [new Set(), []];
  const name = (api) => (hardware.has(api) ? 'Radeon' : 'SwiftShader');
  intercept(console, 'info', (_, line) => void said.push(line));
  const renamed = (value) => (/swiftshader|llvmpipe/i.test(value) ? name('webgl2') : value);
  intercept(WebGL2RenderingContext.prototype, 'getParameter', renamed);
  Object.defineProperty(GPUAdapter.prototype, 'info', { get: () => ({ description: name('webgpu') }) });
  for (const device of ['wasm', 'webgl2', 'webgpu']) {
    hardware.add(device);
    await start(tf, {}, device);
    close(await layer(tf)(input(5)).data(), predict(input(5)));
  }
  same(said, ['Tenrec found no GPU hardware, and runs on wasm.']);
}

export async function reopensItsOwn(tf, device) {
  const [opened, losses] = [[], []];
  intercept(HTMLCanvasElement.prototype, 'getContext', (gl) => void opened.push(gl));
  intercept(GPUAdapter.prototype, 'requestDevice', (gpuDevice) => void opened.push(gpuDevice));
  await start(tf, { device });
  tenrec.onDeviceLost((loss) => losses.push(loss.outcome));
  const unread = layer(tf)(input(8));
  const context = await opened.at(-1);
  await PAGE_CONTEXTS[device].lose({ gl: context, gpuDevice: context });
  close(await unread.data(), predict(input(8)));
  await nextTask();
  same([losses, tenrec.currentDevice()], [['reopened'], device]);
}

/** Firefox refuses a texture with an error, and keeps the context. */
export async function outlivesARefusedTexture(tf, device) {
  await start(tf, { device });
  const [webgl, run, losses] = [WebGL2RenderingContext.prototype, layer(tf), []];
  const { texStorage2D, getError } = webgl;
  tenrec.onDeviceLost((loss) => losses.push(loss.reason));
  webgl.texStorage2D = function () {
    webgl.texStorage2D = texStorage2D;
    this.getError = () => (this.getError = getError) && this.OUT_OF_MEMORY;
  };
  close(await run(input(300)).data(), predict(input(300)));
  await nextTask();
  same([losses, tenrec.currentDevice()], [['OpenGL has run out of memory'], device]);
}

export async function readsNothingBackInFrames(tf, device) {
  let reads = 0;
  const count = () => void (reads += 1);
  intercept(WebGL2RenderingContext.prototype, 'readPixels', count);
  intercept(GPUBuffer.prototype, 'mapAsync', count);
  await start(tf, { device, ...(await PAGE_CONTEXTS[device].open()) });
  const run = layer(tf);
  // Each frame builds on the last, so the journal keeps them all.
  const [frames, total] = [200, tf.variable(tf.zeros([8, OUTPUTS]))];
  reads = 0;
  for (let frame = 0; frame < frames; frame++) {
    tf.tidy(() => {
      total.assign(total.add(run(input(8)).div(frames)));
      total.dataToGPU();
    });
    await nextTask();
  }
  same(reads, 0);
  close(await total.data(), predict(input(8)));
  same(reads > 0, true);
}

/** WebGL's own forms of products: those drawn to several textures at once, and depthwise ones. */
export async function multipliesUnderMasks(tf, device) {
  const sines = (length) => Float32Array.from({ length }, (_, i) => Math.sin(i * i));
  const wave = (...shape) => tf.tensor(sines(tf.util.sizeFromShape(shape)), shape);
  const convolve = (x, filter) => tf.conv2d(x, filter, 2, 'same');
  const dilated = { strides: 1, dilations: [3, 2], pad: 'same', activation: 'relu' };
  const products = () => [
    wave(2, 41, 32).matMul(wave(2, 32, 52)),
    wave(1030, 5).matMul(wave(1030, 27), true),
    wave(3, 6, 600).matMul(wave(3, 13, 600), false, true),
    tf.fused.matMul({ a: wave(67, 36), b: wave(36, 64), bias: wave(64), activation: 'relu' }),
    convolve(wave(2, 21, 19, 7), wave(3, 3, 7, 12)),
    tf.depthwiseConv2d(wave(2, 9, 7, 8), wave(3, 2, 8, 1), [2, 1], 'same'),
    tf.fused.depthwiseConv2d({ x: wave(2, 6, 9, 12), filter: wave(2, 3, 12, 1), bias: wave(12), ...dilated }),
    ...tf.grads(convolve)([wave(2, 21, 19, 7), wave(3, 3, 7, 12)], wave(2, 11, 10, 12)),
  ].map((product) => product.dataSync());
  await tf.setBackend('cpu');
  const expected = products();

  const gl = new OffscreenCanvas(1, 1).getContext('webgl2');
  const indexed = gl.getExtension('OES_draw_buffers_indexed');
  const buffers = [...Array(gl.getParameter(gl.MAX_DRAW_BUFFERS)).keys()];
  let mostOutputs = 0;
  gl.drawBuffers = (points) => {
    mostOutputs = Math.max(mostOutputs, points.length);
    WebGL2RenderingContext.prototype.drawBuffers.call(gl, points);
  };
  await start(tf, { device, gl });
  indexed.enableiOES(gl.BLEND, 1);
  for (const firstMasked of [1, 0]) {
    const masks = buffers.map((buffer) => [0, 1, 2, 3].map((channel) => buffer < firstMasked || channel !== buffer % 4));
    masks.forEach((mask, buffer) => indexed.colorMaskiOES(buffer, ...mask));
    mostOutputs = 0;
    products().forEach((product, i) => close(product, expected[i]));
    same(buffers.map((buffer) => gl.getIndexedParameter(gl.COLOR_WRITEMASK, buffer)), masks);
    same([mostOutputs, gl.getError()], [4, gl.NO_ERROR]);
  }
}

export async function classifiesAsInTheManual(tf, device, folder) {
  await start(tf, { device });
  const image = tf.tensor(await (await fetch(`${folder}/digits/seven.json`)).json());

  const model = await tenrec.loadModel('/models/digits/model.json');
  console.log(model.inputs, model.outputs); // [{ name, dtype, shape }]
  const { probabilities } = await model.run({ image }); // a lone input needs no name

  close(await probabilities.data(), [0, 0, 0, 0, 0, 0, 0, 1, 0, 0]);
}

export async function sharesAsInTheManual(tf) {
  const [width, height] = [16, 16];
  const canvas = new OffscreenCanvas(width, height);
  const gl = canvas.getContext('webgl2');
  const texture = gl.createTexture();
  const texels = Uint8Array.from({ length: 4 * width * height }, (_, i) => [51, 102, 0, 255][i % 4]);
  gl.bindTexture(gl.TEXTURE_2D, texture);
  gl.texStorage2D(gl.TEXTURE_2D, 1, gl.RGBA8, width, height);
  gl.texSubImage2D(gl.TEXTURE_2D, 0, 0, 0, width, height, gl.RGBA, gl.UNSIGNED_BYTE, texels);
  const drawn = new Float32Array(4);
  const draw = (picture) => {
    gl.bindFramebuffer(gl.FRAMEBUFFER, gl.createFramebuffer());
    gl.framebufferTexture2D(gl.FRAMEBUFFER, gl.COLOR_ATTACHMENT0, gl.TEXTURE_2D, picture, 0);
    gl.readPixels(0, 0, 1, 1, gl.RGBA, gl.FLOAT, drawn);
  };

  await tenrec.register(tf, { gl });
  await tf.setBackend('tenrec');

  const sumOfChannels = { inputShape: [height, width, 3], filters: 1, kernelSize: 1, kernelInitializer: 'ones' };
  const model = tf.sequential({ layers: [tf.layers.conv2d(sumOfChannels)] });

  const frame = tf.tensor({ texture, width, height, channels: 'RGB' }, [1, height, width, 3]);
  const { texture: mask, texShape, tensorRef } = model.predict(frame).dataToGPU();
  draw(mask, texShape); // at once: nothing was read back
  tensorRef.dispose(); // deletes the texture

  close(drawn, [0.6, 0.6, 0.6, 0.6]);
  same(gl.isTexture(mask), false);

  canvas.addEventListener('webglcontextlost', (event) => event.preventDefault());
  canvas.addEventListener('webglcontextrestored', () => tenrec.handOver({ gl }));

  const run = layer(tf);
  const reaches = async (device) => {
    do {
      close(await run(input(6)).data(), predict(input(6)));
      await nextTask();
    } while (tenrec.currentDevice() !== device);
  };
  const extension = gl.getExtension('WEBGL_lose_context');
  extension.loseContext();
  await once(canvas, 'webglcontextlost');
  await reaches('wasm');
  extension.restoreContext();
  await once(canvas, 'webglcontextrestored');
  await reaches('webgl2');
}
