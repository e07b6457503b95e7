import * as tf from '@tensorflow/tfjs';

/** A handler that fetches a model from a URL, or posts one to it. Weight files are looked for under `weightPathPrefix`. */
export function nodeHTTPRequest(path: string, requestInit?: RequestInit, weightPathPrefix?: string): tf.io.IOHandler {
  return tf.io.http(path, { requestInit, weightPathPrefix });
}
