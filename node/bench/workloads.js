// What the benchmark times, in programs written for tfjs-node. Each workload gives a function that does it once.

const path = require('node:path');

function fitting(tf, layers, shape, rows, batchSize) {
  const model = tf.sequential({ layers: [tf.layers.inputLayer({ inputShape: shape }), ...layers] });
  model.add(tf.layers.dense({ units: 10, activation: 'softmax' }));
  model.compile({ optimizer: 'adam', loss: 'categoricalCrossentropy', metrics: ['accuracy'] });
  const xs = tf.randomUniform([rows, ...shape], 0, 1, 'float32', 1);
  const ys = tf.oneHot(tf.randomUniform([rows], 0, 10, 'int32', 2), 10).toFloat();
  return () => model.fit(xs, ys, { batchSize, verbose: 0 });
}

const builtIn = {
  'fit: small MLP': (tf) => fitting(tf, [tf.layers.dense({ units: 32, activation: 'relu' })], [16], 512, 32),
  'fit: MNIST MLP': (tf) => {
    return fitting(tf, [256, 128].map((units) => tf.layers.dense({ units, activation: 'relu' })), [784], 1024, 128);
  },
  'fit: MNIST convnet': (tf) => {
    const block = (filters) => [
      tf.layers.conv2d({ filters, kernelSize: 3, activation: 'relu' }), tf.layers.maxPooling2d({ poolSize: 2 }),
    ];
    return fitting(tf, [...block(32), ...block(64), tf.layers.flatten()], [28, 28, 1], 256, 64);
  },
  'fit: CIFAR convnet with batch norm': (tf) => {
    const block = (filters) => [
      tf.layers.conv2d({ filters, kernelSize: 3, padding: 'same' }), tf.layers.batchNormalization(), tf.layers.reLU(),
      tf.layers.maxPooling2d({ poolSize: 2 }),
    ];
    return fitting(tf, [...[32, 64, 128].flatMap(block), tf.layers.flatten()], [32, 32, 3], 64, 32);
  },
  'fit: LSTM': (tf) => fitting(tf, [tf.layers.lstm({ units: 32, recurrentInitializer: 'glorotNormal' })], [20, 8], 64, 32),
};

/** Open sizes are 1 for the batch, and otherwise 224. */
function feed(tf, { shape, dtype }) {
  const sizes = shape.map((dim) => dim.getSize?.() ?? dim).map((size, axis) => (size > 0 ? size : axis === 0 ? 1 : 224));
  return tf.randomUniform(sizes, 0, dtype === 'int32' ? 255 : 1, dtype, 3);
}

/** `file` is a graph model's `model.json`, or a SavedModel's folder. */
async function predicting(tf, file) {
  const model = await (file.endsWith('.json') ? tf.loadGraphModel(`file://${file}`) : tf.node.loadSavedModel(path.resolve(file)));
  const inputs = model.inputs.map((input) => feed(tf, input));
  return async () => {
    const outputs = [await (model.executeAsync?.(inputs) ?? model.predict(inputs))].flat();
    await Promise.all(outputs.map((output) => output.data()));
    tf.dispose(outputs);
  };
}

exports.names = Object.keys(builtIn);
exports.prepare = (tf, name) => builtIn[name]?.(tf) ?? predicting(tf, name);
