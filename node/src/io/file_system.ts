// Saving and loading TensorFlow.js models as files.

import { randomUUID } from 'node:crypto';
import { mkdir, readFile, rename, rm, writeFile } from 'node:fs/promises';
import { dirname, join, resolve, sep } from 'node:path';

import * as tf from '@tensorflow/tfjs';

import { countOf, ensure, messageOf } from '../shared.js';

const [JSON_FILE, WEIGHTS_FILE] = ['model.json', 'weights.bin'];
const SIZES: Partial<Record<string, number>> = { float32: 4, int32: 4, complex64: 8, float16: 2, uint16: 2, uint8: 1, bool: 1 };

const codeOf = (error: unknown): string | undefined => (error as NodeJS.ErrnoException).code;

async function read(what: string, path: string): Promise<Buffer> {
  const content = await readFile(path).catch((cause: unknown) => {
    const reasons: Partial<Record<string, string>> = { ENOENT: 'does not exist', EISDIR: 'is a folder, not a file' };
    const reason = reasons[codeOf(cause) ?? ''] ?? `cannot be read (${messageOf(cause)})`;
    throw new Error(`${what} ${path} ${reason}: loading failed`, { cause });
  });
  const isPointer = content.toString('latin1', 0, 23) === 'version https://git-lfs';
  ensure(!isPointer, () => `${what} ${path} is a Git LFS pointer. In its repository, run: git lfs pull`);
  return content;
}

async function readJson<T>(path: string): Promise<T> {
  const content = await read('Path', path);
  // PowerShell writes UTF-16. The decoder drops a byte order mark.
  const text = new TextDecoder(content[0] === 0xff ? 'utf-16le' : 'utf-8').decode(content);
  try {
    return JSON.parse(text) as T;
  } catch (cause) {
    throw new Error(`${path} is not JSON: ${messageOf(cause)}`, { cause });
  }
}

async function readWeights(
  manifest: tf.io.WeightsManifestConfig, folder: string,
): Promise<[tf.io.WeightsManifestEntry[], ArrayBuffer]> {
  const contents: Buffer[] = [];
  for (const { paths, weights } of manifest) {
    let length = 0;
    for (const name of paths) {
      const path = join(folder, name);
      ensure(path.startsWith(join(folder, sep)), () => `the weight file '${name}' lies outside the model's folder`);
      length += contents[contents.push(await read('Weight file', path)) - 1].length;
    }
    // TensorFlow.js would take the missing bytes for zeros. A string takes at least the four of its length.
    const sizes = weights.map(({ shape, dtype, quantization }) => countOf(shape) * (SIZES[quantization?.dtype ?? dtype] ?? 4));
    const needed = sizes.reduce((a, b) => a + b, 0);
    ensure(length >= needed, () => `${paths.join(', ')} in ${folder}: cut short, at ${length} of ${needed} bytes`);
  }
  const all = new Uint8Array(contents.reduce((total, { length }) => total + length, 0));
  contents.reduce((at, content) => (all.set(content, at), at + content.length), 0);
  return [tf.io.getWeightSpecs(manifest), all.buffer];
}

/** The files that were there stay until all the new ones are written. */
async function writeAll(folder: string, files: Record<string, Uint8Array | string>): Promise<void> {
  const [names, suffix] = [Object.keys(files), `.${randomUUID()}.tmp`];
  try {
    for (const name of names) await writeFile(join(folder, name + suffix), files[name], { flush: true });
    for (const name of names) await rename(join(folder, name + suffix), join(folder, name));
  } finally {
    await Promise.all(names.map((name) => rm(join(folder, name + suffix), { force: true })));
  }
}

export class NodeFileSystem implements tf.io.IOHandler {
  static readonly URL_SCHEME = 'file://';

  protected readonly path: string | string[];

  /** To save, `path` is a folder. To load, it is a `model.json`, or a binary graph and its weights' manifest. */
  constructor(path: string | string[]) {
    const isPair = !Array.isArray(path) || path.length === 2;
    ensure(isPair, () => `file paths must have a length of 2, but their actual length is ${path.length}`);
    this.path = Array.isArray(path) ? path.map((each) => resolve(each)) : resolve(path);
  }

  async save(artifacts: tf.io.ModelArtifacts): Promise<tf.io.SaveResult> {
    const [folder, { weightSpecs = [], weightData, ...description }] = [this.path, artifacts];
    ensure(typeof folder === 'string', () => 'a model is saved to one folder, not to two paths');
    ensure(!(artifacts.modelTopology instanceof ArrayBuffer), () => 'a model with a binary graph cannot be saved');
    await mkdir(folder, { recursive: true }).catch((cause: unknown) => {
      throw codeOf(cause) === 'EEXIST' ? new Error(`Path ${folder} exists as a file, but must be a directory`, { cause }) : cause;
    });
    await writeAll(folder, {
      [WEIGHTS_FILE]: new Uint8Array(tf.io.CompositeArrayBuffer.join(weightData)),
      [JSON_FILE]: JSON.stringify({ ...description, weightsManifest: [{ paths: [WEIGHTS_FILE], weights: weightSpecs }] }),
    });
    return { modelArtifactsInfo: tf.io.getModelArtifactsInfoForJSON(artifacts) };
  }

  async load(): Promise<tf.io.ModelArtifacts> {
    const { path } = this;
    if (typeof path === 'string') {
      return tf.io.getModelArtifactsForJSON(await readJson(path), (manifest) => readWeights(manifest, dirname(path)));
    }
    const modelTopology = new Uint8Array(await read('Path', path[0])).buffer;
    const [weightSpecs, weightData] = await readWeights(await readJson(path[1]), dirname(path[1]));
    return { modelTopology, weightSpecs, weightData };
  }
}

/** A handler for `file://` URLs, and null for others. What follows the scheme is a path, which may be relative. */
export function nodeFileSystemRouter(url: string | string[]): NodeFileSystem | null {
  const { URL_SCHEME } = NodeFileSystem;
  if (![url].flat().every((each) => each.startsWith(URL_SCHEME))) return null;
  const pathOf = (each: string): string => each.slice(URL_SCHEME.length);
  return new NodeFileSystem(Array.isArray(url) ? url.map(pathOf) : pathOf(url));
}

/** A handler for a path, as {@link NodeFileSystem} takes it. */
export function fileSystem(path: string | string[]): NodeFileSystem {
  return new NodeFileSystem(path);
}
