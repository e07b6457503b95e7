// Scenarios for the builds of the module, whose kernels differ.

import * as tenrec from '../dist/tenrec.js';
import { close, same, start, wave } from './helpers.js';

/** Large enough for several threads, at sizes that fill no whole number of tiles. */
function network(tf, x) {
  const weights = (...shape) => wave(tf, shape, 1).div(Math.sqrt(shape[0] * shape[1] * shape[2]));
  const [stem, square, wide, window] = [weights(3, 3, 3, 20), weights(3, 3, 20, 36), weights(1, 1, 36, 51), weights(5, 5, 51, 1)];
  return () => tf.tidy(() => {
    const hidden = x.conv2d(stem, 1, 'same').relu6().conv2d(square, 1, 'same').tanh().conv2d(wide, 1, 'same');
    return hidden.mul(hidden.sigmoid()).depthwiseConv2d(window, 2, 'same').mul(8);
  });
}

export async function computesWithBuild(tf, options, folder) {
  await tf.setBackend('cpu');
  const expected = network(tf, wave(tf, [1, 31, 29, 3]))().dataSync();
  await start(tf, { device: 'wasm', ...options });
  const run = network(tf, wave(tf, [1, 31, 29, 3]));
  for (let turn = 0; turn < 50; turn++) close(await run().data(), expected);

  // A relaxed minimum or maximum would lose them.
  const [nans, zeros] = [tf.fill([200], NaN), tf.zeros([200])];
  const kept = [nans.maximum(zeros), zeros.maximum(nans), nans.minimum(zeros), nans.clipByValue(0, 1), nans.sigmoid()];
  same(kept.map((result) => result.dataSync().every(Number.isNaN)), kept.map(() => true));
  same(tf.tensor(['é', '']).concat(tf.tensor(['z'])).arraySync(), ['é', '', 'z']);

  const { tolerance, runs: [{ inputs: { image }, outputs }] } = await (await fetch(`${folder}/int8.json`)).json();
  const model = await tenrec.loadModel(`${folder}/int8.tflite`);
  const codes = await model.predict(tf.tensor(image.values, image.shape)).data();
  same(outputs.features.values.filter((code, i) => !(Math.abs(code - codes[i]) <= tolerance)), []);
}
