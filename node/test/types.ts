// A TypeScript program for tfjs-node, which `npm run check` compiles against the built declarations.

import * as tf from '..';
import type { TFSavedModel } from '../dist/saved_model';

export async function classify(file: Uint8Array): Promise<tf.Tensor> {
  const model: TFSavedModel = await tf.node.loadSavedModel('model');
  const layers = await tf.loadLayersModel(tf.io.fileSystem('model.json'));
  const handler = tf.io.nodeHTTPRequest('model.json');
  const image: tf.Tensor3D = tf.node.decodeJpeg(file);
  await layers.fit(image, image, { callbacks: tf.node.tensorBoard('logs', { histogramFreq: 1 }) });
  await (await tf.node.loadModel(handler)).predictAsync(image);
  // @ts-expect-error A model takes tensors.
  model.predict(file);
  return model.predict(image) as tf.Tensor;
}
