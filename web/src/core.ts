// What the back end needs of compiled code: the wasm module in a browser, or the addon in Node.

export interface Resolvers {
  resolve(words: Uint32Array): void;
  reject(error: Error): void;
}

/** Tensors, by handle. */
export interface Core {
  /** A vector of the strings that lie one after another in `bytes`. */
  writeStrings(bytes: Uint8Array, lengths: Uint32Array): number;
  stringBytes(handle: number): Uint8Array;
  stringLengths(handle: number): Uint32Array;
  release(handle: number): void;
  isOnHost(handle: number): boolean;
  /** Brings a tensor to the host. */
  fetch(handle: number, to: Resolvers): void;
  /** Like `fetch`, but returns false instead of waiting. */
  fetchNow(handle: number): boolean;
  /** Drops cached plans and spare memory. */
  trim(): void;
}

/** An op with its attrs. */
export interface CoreOp {
  free(): void;
}

export interface CoreModel {
  /** As JSON: `inputs` and `outputs`, each with a `name`, a `dtype` and a `shape`. */
  signature(): string;
  /** Inputs and outputs are encoded values, in the order of the signature. */
  run(core: Core, inputs: Uint32Array, to: Resolvers): void;
  /** Like `run`, but it gives nothing instead of waiting. In a hurry it blocks on a GPU, however dear that is. */
  runNow(core: Core, inputs: Uint32Array, isHurried: boolean): Uint32Array | undefined;
  /** The same graph between other tensors. A name is one of the signature, or `node:index`. */
  part(inputs: string[], outputs: string[]): CoreModel;
  free(): void;
}
