// Scenarios for finding the module and models.

import * as tenrec from '../dist/tenrec.js';
import { close, fails, input, same, start } from './helpers.js';
import { files, INPUTS, OUTPUTS, predict } from './model.js';

export async function standsInForGraphModel(tf, device, folder) {
  await start(tf, { device });
  const [url, x, expected] = [`${folder}/good.json`, tf.tensor(input(3), [3, INPUTS]), predict(input(3))];
  const [stock, model] = [await tf.loadGraphModel(url), await tenrec.loadModel(url)];
  same([model.inputNodes, model.outputNodes], [stock.inputNodes, stock.outputNodes]);
  const before = tf.memory().numTensors;
  const results = [model.predict(x), model.predict([x]), await model.predictAsync({ x }), model.execute({ 'x:0': x }, ['y'])];
  for (const y of results) close(y.dataSync(), expected);
  tf.dispose(results);
  same(tf.memory().numTensors, before);
  for (const [inputs, outputs] of [[x, ['y', 'product:0']], [{ product: tf.ones([2, OUTPUTS]) }, ['sum', 'y']]]) {
    const [ours, theirs] = [await model.executeAsync(inputs, outputs), stock.execute(inputs, outputs)];
    theirs.forEach((y, i) => close(ours[i].dataSync(), y.dataSync()));
  }
  await fails(() => model.execute(x, 'z'), /no tensor called 'z'.*gives: y/);
  await fails(() => model.predict([x, x]), /a tensor for each of: x/);
  await fails(() => tf.grad((at) => model.predict(at).sum())(x), /no gradient/);
  const narrow = await tenrec.loadModel(`${folder}/bytes.json`);
  await fails(() => narrow.predict(tf.fill([3, INPUTS], 256, 'int32')), /does not fit in uint8/);

  const [asked, progress] = [[], []];
  const fetchFunc = (from, init) => (asked.push([from, init.cache]), fetch(from.replace('/model.json?tfjs-format=file', '')));
  await stock.save('indexeddb://good');
  const sources = [
    [tf.io.http(url)],
    [tf.io.fromMemory(stock.artifacts)],
    ['indexeddb://good'],
    [url, { fetchFunc, requestInit: { cache: 'no-store' }, onProgress: (part) => progress.push(part) }],
    [url, { fetchFunc, cache: 'reload' }],
    [url, { fetchFunc, fromTFHub: true, weightPathPrefix: `${folder}/` }],
    [`${folder}/lacks-weights.json`, { weightUrlConverter: async () => `${folder}/weights.bin` }],
  ];
  for (const source of sources) close(await (await tenrec.loadModel(...source)).predict(x).data(), expected);
  same([asked.slice(0, 4).map(([, cache]) => cache), progress], [['no-store', 'no-store', 'reload', 'reload'], [1]]);

  // Outputs come in the order of the signature, which is not that of their names.
  const signature = { inputs: { x: { name: 'x' } }, outputs: { second: { name: 'y' }, first: { name: 'product' } } };
  const { modelTopology } = JSON.parse(files['/models/good.json']);
  const two = (userDefinedMetadata) => tf.io.fromMemory({ ...stock.artifacts, modelTopology, signature, userDefinedMetadata });
  close((await tenrec.loadModel(two())).predict(x)[0].dataSync(), expected);
  close((await tenrec.loadModel(two({ structuredOutputKeys: ['a', 'b'] }))).predict(x).a.dataSync(), expected);
}

export async function findsItsModule(tf, device, folder) {
  await fails(() => start(tf, { device, wasm: '/nowhere/tenrec.wasm' }), /nowhere\/tenrec\.wasm: HTTP 404.*option `wasm`/);
  await fails(() => start(tf, { device, wasm: `${folder}/fallback.html` }), /fallback\.html: the server sent a web page/);
  await fails(() => start(tf, { device, wasm: new Uint8Array(8) }), /magic.*option `wasm`/);
  const wasm = await (await fetch('/dist/tenrec.wasm')).arrayBuffer();
  await start(tf, { device, wasm, importWasm: '/nowhere/other.wasm' });
  same(await tf.add(1, 2).array(), 3);
  await fails(() => tenrec.loadModel(`${folder}/colours.tflite`), /nowhere\/other\.wasm: HTTP 404.*option `importWasm`/);
  await start(tf, { device, wasm: '/dist/tenrec.wasm' });
  await tenrec.loadModel(`${folder}/colours.tflite`);
}
