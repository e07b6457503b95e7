// Scenarios for programs that run their models op by op, and get the optimiser all the same.

import { close, fails, intercept, nextTask, same, start, wave } from './helpers.js';
import { files, INPUTS, predict, weights } from './model.js';

/** Counts what reaches the core. */
function watch(tf) {
  const counts = { compile: 0, launch: 0, launchModel: 0 };
  for (const name in counts) intercept(tf.backend().runtime, name, () => void (counts[name] += 1));
  return counts;
}

function network(tf, ...extra) {
  const seeded = (seed) => tf.initializers.glorotUniform({ seed });
  return tf.sequential({
    layers: [
      tf.layers.conv2d({ inputShape: [8, 8, 3], filters: 8, kernelSize: 3, padding: 'same', kernelInitializer: seeded(1) }),
      tf.layers.batchNormalization(),
      tf.layers.reLU({ maxValue: 6 }),
      ...extra,
      tf.layers.maxPooling2d({ poolSize: 2 }),
      tf.layers.flatten(),
      tf.layers.dense({ units: 5, activation: 'softmax', kernelInitializer: seeded(2) }),
    ],
  });
}

export async function optimisesModels(tf, device) {
  await start(tf, { device });
  const graph = tf.loadGraphModelSync([JSON.parse(files['/models/good.json']), weights.buffer]);
  const [layers, counts] = [network(tf), watch(tf)];
  const images = [0, 1, 2, 3, 4].map((seed) => wave(tf, [2, 8, 8, 3], seed));
  tf.backend().runtime.isOptimizing = false;
  const expected = images.map((image) => layers.predict(image).dataSync());
  tf.backend().runtime.isOptimizing = true;

  for (const [i, image] of [...images, ...images].entries()) {
    const [x, before, tensors] = [wave(tf, [4, INPUTS], i), { ...counts }, tf.memory().numTensors];
    const ys = [graph.predict(x)];
    close(await ys[0].data(), predict(x.dataSync()));
    ys.push(layers.predict(image));
    close(await ys[1].data(), expected[i % 5]);
    tf.dispose(ys);
    same(tf.memory().numTensors, tensors);
    // On wasm the graph model needs no trace.
    if (i >= 2) same([counts.compile, counts.launchModel - before.launchModel], [device === 'wasm' ? 1 : 2, 2]);
    // Only the copy of the batch comes before the first product.
    if (i >= 2) same(counts.launch - before.launch <= 1, true);
  }

  // Results that nobody reads are there once the program yields, and each run ends a trace.
  const before = counts.launchModel;
  const unread = images.map((image) => layers.predict(image));
  await nextTask();
  same(counts.launchModel - before >= 3, true);
  for (const [i, y] of unread.entries()) close(await y.data(), expected[i]);

  await fails(() => tf.tidy(() => layers.predict(images[0]).matMul(tf.ones([4, 4]))), /inner shapes/);
  await fails(() => tf.tidy(() => layers.predict(images[0]).gather([2])), /index value 2/);

  let freed = 0;
  intercept(tf.backend().runtime, 'compile', (model) => intercept(model, 'free', () => void (freed += 1)));
  const other = network(tf);
  for (const image of images) other.predict(image).dataSync();
  other.dispose();
  same(freed, 1);
}

export async function runsGraphModelsWhole(tf, device) {
  await start(tf, { device });
  const open = (edit = (text) => text) => tf.loadGraphModelSync([JSON.parse(edit(files['/models/good.json'])), weights.buffer]);
  let kernels = 0;
  intercept(tf.backend(), 'runKernel', () => void (kernels += 1));
  const x = wave(tf, [4, INPUTS]);
  const expected = predict(x.dataSync());
  /** Whether the last of some runs took no kernel. */
  async function isWhole(run, wanted = expected) {
    for (let i = 0; i < 4; i++) {
      const before = ((kernels = 0), tf.memory().numTensors);
      const y = await run();
      close(y.dataSync(), wanted);
      y.dispose();
      same(tf.memory().numTensors, before);
    }
    return kernels === 0;
  }

  const model = open();
  same(await isWhole(() => model.predict(x)), true);
  same(await isWhole(() => model.executeAsync({ x }, 'y')), true);
  await fails(() => model.predict(x.reshape([8, INPUTS / 2])), /shape of dict\['x'\]/);
  const gradient = () => tf.grad((at) => model.predict(at).sum())(x);
  const [w, b] = [model.weights.w[0], model.weights.b[0]];
  same(await isWhole(gradient, tf.grad((at) => at.matMul(w).add(b).relu().sum())(x).dataSync()), false);
  same((await tf.profile(() => model.predict(x))).kernelNames.includes('BatchMatMul'), true);
  model.weights.b = [tf.fill(b.shape, -1e3)];
  same(await isWhole(() => model.predict(x), expected.map(() => 0)), false);

  // The program's own op wins over Tenrec's, as does what TensorFlow.js makes of a node.
  tf.registerOp('Relu', ({ inputs }) => inputs[0].relu().add(1e-5));
  const [custom, odd] = [open(), open((text) => text.replace('"Relu"', '"LeakyRelu"'))];
  same(await isWhole(() => custom.predict(x)), false);
  tf.deregisterOp('Relu');
  odd.executor.graph.nodes.y.attrParams.alpha.value = 0;
  same(await isWhole(() => odd.predict(x)), false);

  let freed = 0;
  intercept(tf.backend().runtime, 'openModel', (core) => intercept(core, 'free', () => void (freed += 1)));
  const last = open();
  same(await isWhole(() => last.predict(x)), true);
  last.dispose();
  same(freed, 1);
  await fails(() => last.predict(x), /disposed|undefined/);
}

export async function followsChanges(tf, device) {
  async function program(optimize) {
    await start(tf, { device, optimize });
    const gain = new (class extends tf.layers.Layer {
      factor = 1;
      call = ([x]) => (this.factor > 0 ? x.mul(this.factor) : x.square());
    })({ name: 'gain' });
    const [model, seen] = [network(tf, gain), []];
    const run = async (times) => {
      for (let i = 0; i < times; i++) seen.push(...(await model.predict(wave(tf, [2, 8, 8, 3], i)).data()));
    };
    await run(4);
    for (const index of [-2, 4, 0]) {
      model.weights.at(index).write(wave(tf, model.weights.at(index).shape, index).mul(0.2));
      await run(6);
    }
    for (gain.factor of [2, 2, 0.5, -1, 1]) await run(3);
    for (let i = 0; i < 4; i++) {
      seen.push(...(await tf.grad((x) => model.predict(x).square().sum())(wave(tf, [2, 8, 8, 3], i)).data()));
    }
    for (const trainable of [true, false]) {
      model.layers[0].trainable = trainable;
      model.compile({ optimizer: tf.train.momentum(0.02, 0.5), loss: 'categoricalCrossentropy' });
      const labels = tf.oneHot([0, 1, 2, 3, 4, 0], 5).toFloat();
      const options = { batchSize: 2, epochs: 3, shuffle: false, verbose: 0 };
      const { history } = await model.fit(wave(tf, [6, 8, 8, 3]), labels, options);
      seen.push(...history.loss);
      await run(3);
    }
    return seen;
  }
  close(await program(true), await program(false));
}

/** Seeded programs that repeat, with reads, disposals and new weights at random places. */
export async function survivesOddPrograms(tf, device) {
  const generator = (state) => (bound) => ((state = (Math.imul(state, 1664525) + 1013904223) >>> 0) >>> 8) % bound;
  const square = (seed) => wave(tf, [12, 12], seed);
  const steps = [
    (a, b, w) => a.matMul(w).tanh(),
    (a, b, w) => tf.fused.matMul({ a, b: w, bias: b.mean(0), activation: 'relu6' }),
    (a, b) => a.matMul(b, true).softmax(),
    (a, b) => a.sub(b.mul(0.5)),
    (a, b) => tf.where(a.greater(0.123), b, a.transpose()),
    (a, b) => tf.concat([...tf.split(a, 2).reverse().slice(0, 1), b.slice(3, 6)]),
    (a, b) => b.gather(a.mul(0).add(tf.eye(12).reverse(0)).argMax(1)),
    (a) => a.reshape([1, 12, 12, 1]).maxPool(3, 1, 'same').reshape([12, 12]),
    (a) => a.pad([[1, 0], [0, 1]]).slice([0, 1], [12, 12]).cumsum(1).sin(),
    (a) => tf.topk(a, 12).values,
    (a) => a.clone(),
  ];
  async function program(seed, optimize) {
    await start(tf, { device, optimize });
    const [chance, seen, variables] = [generator(seed + 99), [], [0, 1].map((i) => tf.variable(square(i)))];
    for (let round = 0; round < 12; round++) {
      const [same, registers] = [generator(seed), [square(round), square(7), variables[1]]];
      if (chance(5) === 0) variables[chance(2)].assign(square(round).mul(0.5));
      const kept = tf.tidy(() => {
        for (let i = 0; i < 14; i++) {
          const pick = () => registers[same(registers.length)];
          registers.push(steps[i === 0 ? 0 : same(steps.length)](registers.at(i ? -1 : 0), pick(), variables[same(2)]));
          if (same(20) === 0 || chance(80) === 0) seen.push(...registers.at(-1).dataSync());
        }
        return [registers.at(-1), registers[3 + same(14)]];
      });
      for (const tensor of chance(6) ? kept : []) seen.push(...(await tensor.data()));
      tf.dispose(kept);
    }
    return seen;
  }
  for (let seed = 1; seed <= 25; seed++) close(await program(seed, true), await program(seed, false));
}
