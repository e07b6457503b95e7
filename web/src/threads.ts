// The workers of the build with threads.

import { messageOf } from './files.js';

/** More gain little on a model of a page's size, and cost memory. */
const USUAL_THREADS = 4;
/** As many as the module's pool has. */
const MAX_THREADS = 16;

/** A worker needs no file of its own, so no bundler can lose it. Its tasks call no import, except to panic. */
const WORKER = `onmessage = ({ data: [module, memory, slot] }) => {
  const imports = {};
  for (const { module: scope, name, kind } of WebAssembly.Module.imports(module)) {
    (imports[scope] ??= {})[name] = kind === 'memory' ? memory : () => name.includes('throw') && fail();
  }
  const fail = () => { throw new Error('a kernel of Tenrec panicked'); };
  const { exports } = new WebAssembly.Instance(module, imports);
  exports.may_block.value = 1;
  exports.__wbindgen_start();
  try { exports.serve(slot); } finally { exports.lose_worker(); }
};`;

const workers: Worker[] = [];

/** How many threads to use of those `wanted`. Only an isolated page can share memory. */
export function countThreads(wanted?: number): number {
  if (wanted !== undefined && !(Number.isInteger(wanted) && wanted >= 1)) {
    throw new Error(`threads must be a positive integer, but is ${wanted}`);
  }
  if (!globalThis.crossOriginIsolated || !globalThis.Worker) return 1;
  return Math.min(wanted ?? Math.min(navigator.hardwareConcurrency, USUAL_THREADS), MAX_THREADS);
}

export function warnOfThreads(problem: unknown): undefined {
  console.warn(`Tenrec uses fewer threads: ${messageOf(problem)}`);
}

/** Nothing waits for a worker: until it has started, or if it never does, the caller does its share. */
export function startWorkers(module: WebAssembly.Module, memory: WebAssembly.Memory, threads: number): void {
  const url = URL.createObjectURL(new Blob([WORKER], { type: 'text/javascript' }));
  try {
    while (workers.length + 1 < threads) {
      const worker = new Worker(url, { name: 'tenrec' });
      worker.onerror = (event) => warnOfThreads(event.message ?? "the page's policy allows no worker from a blob");
      worker.postMessage([module, memory, workers.push(worker)]);
    }
  } catch (error) {
    warnOfThreads(error);
  } finally {
    URL.revokeObjectURL(url);
  }
}
