// Getting a model's files from wherever `tf.loadGraphModel` would.

import type { io } from '@tensorflow/tfjs-core';

import { fetchFile, toUrl } from './files.js';
import type { Tf } from './value.js';

/** A URL, in Node also a path, or an `IOHandler`. */
export type ModelSource = string | URL | io.IOHandler | io.IOHandlerSync;

/** Those of `tf.loadGraphModel`. Those of `fetch` may also stand beside them, instead of in `requestInit`. */
export type LoadOptions = io.LoadOptions & RequestInit;

type LayerRefs = unknown[] | Record<string, unknown>;
interface Layers {
  config?: { input_layers?: LayerRefs; output_layers?: LayerRefs };
}
interface Declared {
  inputs?: object;
  outputs?: object;
}

/** As much of a `model.json` as is read here. If it is amiss, the core says how. */
export interface ModelJson {
  modelTopology?: Layers & { node?: { name: string }[]; model_config?: Layers };
  weightsManifest?: { paths: string[]; weights: unknown }[];
  signature?: Declared;
  userDefinedMetadata?: { signature?: Declared; structuredOutputKeys?: string[] };
}

export interface ModelFiles {
  /** A `model.json` or a `.tflite` file. */
  content: Uint8Array;
  /** By the names that the model has for them. */
  weights: Map<string, Uint8Array>;
  json?: ModelJson;
  isGraph: boolean;
}

const startsWith = (content: Uint8Array, text: string, at = 0): boolean =>
  [...text].every((character, i) => content[at + i] === character.charCodeAt(0));

function parse(content: Uint8Array): ModelJson {
  // The first field of a SavedModel is its version, 1. That of a GraphDef is a node, whose first is its name.
  const isGraphDef = content[0] === 10 && content.subarray(2, 7).includes(10) && content.subarray(0, 256).includes(0x12);
  const kind = (startsWith(content, '\x08\x01\x12') && 'a SavedModel')
    || (isGraphDef && 'a frozen graph')
    || ((startsWith(content, 'PK\x03\x04') || startsWith(content, '\x89HDF')) && 'a Keras file or another archive');
  if (kind) throw new Error(`this is ${kind}, which loadModel does not read: convert it with tensorflowjs_converter`);
  try {
    return (JSON.parse(new TextDecoder().decode(content)) as ModelJson | null) ?? {};
  } catch (cause) {
    throw new Error(`this is neither a model.json nor a .tflite file (${String(cause)})`, { cause });
  }
}

const isGraph = ({ modelTopology }: ModelJson): boolean => !modelTopology || Array.isArray(modelTopology.node);

/** As in TensorFlow.js, the query goes along: it may hold a signature. So a model must not name another place. */
async function locate(name: string, model: URL, { weightUrlConverter, weightPathPrefix }: LoadOptions): Promise<URL> {
  if (weightUrlConverter) return toUrl(await weightUrlConverter(name));
  const base = weightPathPrefix ? toUrl(weightPathPrefix + '_') : model;
  const file = weightPathPrefix ? toUrl(weightPathPrefix + name) : new URL(name, model);
  if (!file.href.startsWith(new URL('.', base).href)) throw new Error(`weight file '${name}' lies outside the model's folder`);
  file.search ||= model.search;
  return file;
}

async function fromUrl(url: URL, options: LoadOptions): Promise<ModelFiles> {
  const read = async (from: URL): Promise<Uint8Array> => {
    return new Uint8Array(await (await fetchFile(from, { ...options, ...options.requestInit }, options.fetchFunc)).arrayBuffer());
  };
  const content = await read(url).catch((error: Error) => {
    if ((error.cause as { code?: string }).code !== 'EISDIR') throw error;
    throw new Error('this is a folder: name its model.json. Convert a SavedModel with tensorflowjs_converter first');
  });
  const json = startsWith(content, 'TFL3', 4) ? undefined : parse(content);
  const groups = Array.isArray(json?.weightsManifest) ? json.weightsManifest : [];
  const names = [...new Set(groups.flatMap((group) => (Array.isArray(group?.paths) ? group.paths.map(String) : [])))];
  const weights = new Map<string, Uint8Array>();
  await Promise.all(names.map(async (name) => {
    weights.set(name, await read(await locate(name, url, options)));
    options.onProgress?.(weights.size / names.length);
  }));
  if (names.length === 0) options.onProgress?.(1);
  return { content, weights, json, isGraph: json !== undefined && isGraph(json) };
}

async function fromHandler(handler: io.IOHandler | io.IOHandlerSync): Promise<ModelFiles> {
  if (typeof handler?.load !== 'function') throw new Error('give a URL, a path, or an IOHandler that has `load`');
  const { weightData = [], getWeightStream, weightSpecs = [], ...artifacts } = await handler.load();
  const data = getWeightStream ? await new Response(getWeightStream()).arrayBuffer() : weightData;
  const weights = new Map([data].flat().map((part, i) => [`weights ${i}`, new Uint8Array(part)]));
  const json = { ...artifacts, weightsManifest: [{ paths: [...weights.keys()], weights: weightSpecs }] } as ModelJson;
  return { content: new TextEncoder().encode(JSON.stringify(json)), weights, json, isGraph: isGraph(json) };
}

export async function readModel(tf: Tf, source: ModelSource, options: LoadOptions): Promise<ModelFiles> {
  if (typeof source !== 'string' && !(source instanceof URL)) return fromHandler(source);
  const place = options.fromTFHub ? `${String(source).replace(/\/$/, '')}/model.json?tfjs-format=file` : source;
  const url = toUrl(place);
  // Such as `indexeddb://` and `localstorage://`.
  const [handler] = /^(https?|file):$/.test(url.protocol) ? [] : tf.io.getLoadHandlers(String(place), options);
  return handler ? fromHandler(handler) : fromUrl(url, options);
}

/** Names in the order that TensorFlow.js gives a model's inputs or outputs. Some may be of other things. */
export function declaredOrder(json: ModelJson | undefined, side: 'inputs' | 'outputs'): unknown[] {
  const { modelTopology: topology, signature, userDefinedMetadata } = json ?? {};
  const declared = Object.keys((userDefinedMetadata?.signature ?? signature)?.[side] ?? {});
  if (topology?.node) return declared.length > 0 ? declared : topology.node.map(({ name }) => name);
  const layers = (topology?.model_config ?? topology)?.config?.[side === 'inputs' ? 'input_layers' : 'output_layers'];
  return Array.isArray(layers) ? layers.flat() : Object.keys(layers ?? {});
}
