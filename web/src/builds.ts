// The builds of the module. Only the main one has GPUs, and the others are faster on wasm.

import * as threaded from '#threaded';

import * as main from '../generated/main/tenrec.js';
import * as relaxed from '../generated/relaxed/tenrec.js';
import { compileMain, compileRelaxed, compileThreaded, type ModuleOptions } from './modules.js';
import { startWorkers, warnOfThreads } from './threads.js';

export interface Build {
  /** Without GPUs they lack what only a `Gpu` calls. */
  readonly bindings: typeof main;
  readonly module: WebAssembly.Module;
  readonly memory: WebAssembly.Memory;
}

async function instantiate(bindings: typeof main | typeof relaxed, module: WebAssembly.Module): Promise<Build> {
  const { memory } = await bindings.default({ module_or_path: module });
  return { bindings: bindings as typeof main, module, memory };
}

/** Keeps the first build that `load` gives. */
function once<T extends Build | undefined>(load: (options: ModuleOptions) => Promise<T>): typeof load {
  let last: Promise<T | undefined> = Promise.resolve(undefined);
  return (options) => {
    const loading = last.then((build) => build ?? load(options));
    last = loading.catch(() => undefined);
    return loading;
  };
}

export const loadMain = once(async (options) => instantiate(main, await compileMain(options)));

const loadRelaxed = once(async (options) => {
  const module = await compileRelaxed(options);
  return module && instantiate(relaxed, module);
});

const loadThreaded = once(async (options) => {
  const module = await compileThreaded(options);
  // A phone may refuse to reserve the memory.
  return module && instantiate(threaded, module).catch(warnOfThreads);
});

/** The fastest build on wasm that this engine can run and this site has. */
export async function loadFastest(options: ModuleOptions, threads: number): Promise<Build> {
  const build = threads > 1 ? await loadThreaded(options) : undefined;
  if (build) startWorkers(build.module, build.memory, threads);
  return build ?? (await loadRelaxed(options)) ?? loadMain(options);
}
