const assert = require('node:assert/strict');
const { once } = require('node:events');
const fs = require('node:fs');
const http = require('node:http');
const path = require('node:path');
const { test } = require('node:test');

const { digits, folder, isSeven, samples, seven, smallModel, tf } = require('./helpers.js');

test('a model comes back with its optimiser and its metadata', async (context) => {
  const [model, data, place] = [smallModel(), samples(), path.join(folder(context), 'new folder/modèle')];
  const fit = async (which) => (await which.fit(...data, { shuffle: false, verbose: 0 })).history.loss;
  await fit(model);
  model.setUserDefinedMetadata({ labels: ['a'] });
  await model.save(`file://${place}`, { includeOptimizer: true });
  assert.deepEqual(fs.readdirSync(place), ['model.json', 'weights.bin']);
  const loaded = await tf.loadLayersModel(tf.io.fileSystem(path.join(place, 'model.json')));
  assert.deepEqual(loaded.getUserDefinedMetadata(), { labels: ['a'] });
  for (let epoch = 0; epoch < 2; epoch++) tf.test_util.expectArraysClose(await fit(loaded), await fit(model), 1e-6);
});

test('a graph model is saved with its signature', async (context) => {
  const [model, place] = [await tf.loadGraphModel(`file://${digits('tfjs/model.json')}`), folder(context)];
  await model.save(`file://${place}`);
  const loaded = await tf.loadGraphModel(`file://${place}/model.json`);
  assert.deepEqual(loaded.modelSignature, model.modelSignature);
  isSeven(loaded.predict(seven()));
});

test('a save that fails leaves the earlier one', async (context) => {
  const [model, place] = [smallModel(), folder(context)];
  await model.save(`file://${place}`);
  const content = () => fs.readdirSync(place).map((name) => fs.readFileSync(path.join(place, name)));
  const before = content();
  await assert.rejects(tf.io.fileSystem(place).save({ modelTopology: { size: 1n }, weightData: new ArrayBuffer(4) }));
  await assert.rejects(model.save(`file://${place}/model.json`), /exists as a file/);
  assert.deepEqual(content(), before);
});

test('files load as editors save them, and damage is named', async (context) => {
  const place = folder(context);
  fs.cpSync(digits('tfjs'), place, { recursive: true });
  const [json, weights] = ['model.json', 'group1-shard1of1.bin'].map((name) => path.join(place, name));
  const [text, load] = [fs.readFileSync(json, 'utf8'), () => tf.loadGraphModel(`file://${json}`)];
  const spread = `\ufeff${JSON.stringify(JSON.parse(text), null, 1).replaceAll('\n', '\r\n')}`;
  for (const encoding of ['utf8', 'utf16le']) {
    fs.writeFileSync(json, spread, encoding);
    isSeven((await load()).predict(seven()));
  }

  await assert.rejects(tf.loadGraphModel(`file://${place}`), /is a folder/);
  fs.truncateSync(weights, 100);
  await assert.rejects(load(), /cut short/);
  fs.writeFileSync(weights, 'version https://git-lfs.github.com/spec/v1\n');
  await assert.rejects(load(), /Git LFS pointer/);
  fs.rmSync(weights);
  await assert.rejects(load(), /Weight file .* does not exist/);
  fs.writeFileSync(json, text.replace('group1', '../group1'));
  await assert.rejects(load(), /outside the model's folder/);
  fs.writeFileSync(json, text.slice(0, 50));
  await assert.rejects(load(), /model\.json is not JSON/);
});

test('a model loads over HTTP, with the given headers', async (context) => {
  const server = http.createServer(({ url, headers }, response) => {
    response.statusCode = headers.key === 'open' ? 200 : 403;
    response.end(fs.readFileSync(digits(`tfjs/${path.basename(url)}`)));
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  context.after(() => server.close().closeAllConnections());
  const url = `http://127.0.0.1:${server.address().port}/model.json`;
  isSeven((await tf.loadGraphModel(tf.io.nodeHTTPRequest(url, { headers: { key: 'open' } }))).predict(seven()));
  await assert.rejects(tf.loadGraphModel(url), /403/);
});
