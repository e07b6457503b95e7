// TensorFlow.js with tfjs-node's additions. Loading it selects Tenrec as the back end.

import * as tf from '@tensorflow/tfjs';

import type { Model } from '../../web/src/model.js';
import type { LoadOptions, ModelSource } from '../../web/src/model-files.js';
import { fuseAdam } from './adam.js';
import { ProgbarLogger, tensorBoard } from './callbacks.js';
import { decodeBmp, decodeGif, decodeImage, decodeJpeg, decodePng, encodeJpeg, encodePng } from './image.js';
import { fileSystem, nodeFileSystemRouter } from './io/file_system.js';
import { nodeHTTPRequest } from './io/node_http.js';
import { kernels } from './kernels.js';
import { NAME, NodeJSKernelBackend, selectedBackend } from './nodejs_kernel_backend.js';
import { getMetaGraphsFromSavedModel, getNumOfSavedModels, loadSavedModel } from './saved_model.js';
import { load, registerKernels, shortenGraphModels } from './shared.js';
import { summaryFileWriter } from './tensorboard.js';

export * from '@tensorflow/tfjs';

declare const PACKAGE_VERSION: string;

/** Above that of TensorFlow.js's own back ends. */
const PRIORITY = 3;

/** `tfjs-node` is the release whose API this has. */
export const version = { ...tf.version, 'tfjs-node': '4.22.0', 'tenrec-node': PACKAGE_VERSION };

export const io: typeof tf.io & { fileSystem: typeof fileSystem; nodeHTTPRequest: typeof nodeHTTPRequest } = {
  ...tf.io, fileSystem, nodeHTTPRequest,
};

/** Loads a graph or layers model, or a `.tflite` file, as a whole. Its asynchronous methods run on another thread. */
function loadModel(source: ModelSource, options?: LoadOptions): Promise<Model> {
  return load(selectedBackend, source, options);
}

export const node = {
  decodeBmp, decodeGif, decodeImage, decodeJpeg, decodePng, encodeJpeg, encodePng,
  getMetaGraphsFromSavedModel, getNumOfSavedModels, loadModel, loadSavedModel, summaryFileWriter, tensorBoard,
};

registerKernels(tf, NAME, kernels);
shortenGraphModels(tf);
fuseAdam();
tf.registerBackend(NAME, () => new NodeJSKernelBackend(), PRIORITY);
// It takes effect at once, since the back end is made synchronously.
void tf.setBackend(NAME);
// TensorFlow.js's type lacks the null by which a router declines.
const router = nodeFileSystemRouter as (url: string | string[]) => tf.io.IOHandler;
tf.io.registerLoadRouter(router);
tf.io.registerSaveRouter(router);
tf.registerCallbackConstructor(1, ProgbarLogger);
