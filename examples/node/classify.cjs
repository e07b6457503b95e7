// A program for tfjs-node: it runs the example SavedModel on a picture, and prints the digit and its probability.
//
//   node classify.cjs ../digits/model ../digits/seven.png

const { readFileSync } = require('node:fs');

const tf = require('@tensorflow/tfjs-node');

async function main(modelPath, picturePath) {
  const model = await tf.node.loadSavedModel(modelPath);
  const image = tf.node.decodePng(readFileSync(picturePath), 1).toFloat().expandDims(0);
  const probabilities = await model.predict(image).data();

  const digit = probabilities.indexOf(Math.max(...probabilities));
  console.log(`${digit} ${probabilities[digit].toFixed(5)}`);
}

main(...process.argv.slice(2));
