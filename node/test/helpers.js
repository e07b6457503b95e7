const assert = require('node:assert/strict');
const fs = require('node:fs');
const os = require('node:os');
const path = require('node:path');

const tf = require('..');

const repository = (...parts) => path.join(__dirname, '../..', ...parts);

module.exports = {
  tf,
  repository,
  digits: (name) => repository('examples/digits', name),
  seven: () => tf.tensor(JSON.parse(fs.readFileSync(repository('examples/digits/seven.json'), 'utf8'))),

  /** A folder that lasts as long as the test. */
  folder(context) {
    const made = fs.mkdtempSync(path.join(os.tmpdir(), 'tenrec-node-'));
    context.after(() => fs.rmSync(made, { recursive: true }));
    return made;
  },

  /** TensorFlow gives the example's picture this probability of being a seven. */
  isSeven(probabilities) {
    assert.equal(probabilities.dataSync()[7].toFixed(5), '0.99998');
  },

  smallModel() {
    const kernelInitializer = tf.initializers.glorotUniform({ seed: 1 });
    const model = tf.sequential({
      layers: [
        tf.layers.dense({ name: 'hidden', units: 16, activation: 'relu', inputShape: [20], kernelInitializer }),
        tf.layers.dense({ name: 'last', units: 1, kernelInitializer }),
      ],
    });
    model.compile({ optimizer: 'adam', loss: 'meanSquaredError' });
    return model;
  },

  samples: () => [20, 1].map((width) => tf.randomUniform([32, width], 0, 1, 'float32', width)),
};
