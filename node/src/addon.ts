// The addon, which `crates/tenrec-node` builds, from the package for this platform.

import { existsSync, readFileSync } from 'node:fs';

/** Where Linux lists the libraries that a process has loaded. */
const MAPS = '/proc/self/maps';

declare const kind: unique symbol;

/** An object of the addon. */
export interface External<Kind> {
  readonly [kind]: Kind;
}

export type Model = External<'model'>;
/** The results of an asynchronous run, until they are adopted. */
export type Outputs = External<'outputs'>;

/** Tensors are handles, and lists of them are the words of `encode` and `decode`. */
interface Addon {
  write(dtype: number, count: number, bytes: Uint8Array): number;
  writeStrings(this: void, bytes: Uint8Array, lengths: Uint32Array): number;
  read(handle: number, into: Uint8Array): void;
  stringBytes(this: void, handle: number): Uint8Array;
  stringLengths(this: void, handle: number): Uint32Array;
  release(this: void, handle: number): void;
  isOnHost(this: void, handle: number): boolean;
  isOnGpu(): boolean;
  trim(this: void): void;
  prepare(name: string, attrs: string): number;
  forget(op: number): void;
  /** Gives the number of `words` that it overwrote with the outputs, or the outputs if they do not fit. */
  run(op: number, words: Uint32Array, length: number): number | Uint32Array;
  runAsync(name: string, attrs: string, inputs: Uint32Array): Promise<Outputs>;
  adopt(outputs: Outputs): Uint32Array;
  free(model: Model): void;
  describeSavedModel(content: Uint8Array): string;
  loadSavedModel(folder: string, tags: readonly string[]): Promise<Model>;
  openModel(content: Uint8Array, names: readonly string[], files: readonly Uint8Array[]): Model;
  part(model: Model, inputs: readonly string[], outputs: readonly string[]): Model;
  traced(trace: string): Model;
  signature(model: Model): string;
  runModel(model: Model, inputs: Uint32Array): Uint32Array;
  runModelAsync(model: Model, inputs: Uint32Array): Promise<Outputs>;
}

function load(): Addon {
  const isMusl = existsSync(MAPS) && readFileSync(MAPS, 'latin1').includes('/ld-musl-');
  const name = `tenrec-node-${process.platform}-${process.arch}${isMusl ? '-musl' : ''}`;
  let path: string;
  try {
    path = require.resolve(name);
  } catch (cause) {
    throw new Error(`tenrec-node needs its addon for this platform: install the package ${name} too`, { cause });
  }
  // eslint-disable-next-line @typescript-eslint/no-require-imports -- its name is known only now
  return require(path) as Addon;
}

export const addon = load();
