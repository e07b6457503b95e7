// Finding and compiling the wasm modules.

import { fetchFile, messageOf, toUrl } from './files.js';

/** Whether `bundle.js` was told of the build with threads. */
declare const HAS_THREADS: boolean;

/** A URL, in Node also a path, the file's bytes, or the compiled module. */
export type ModuleSource = string | URL | BufferSource | WebAssembly.Module;

export interface ModuleOptions {
  /** Where `tenrec.wasm` is. By default it lies beside the script. */
  wasm?: ModuleSource;
  /** Where `tenrec-relaxed.wasm` is, which is faster on wasm. By default it lies beside `wasm`, unless that was renamed. */
  relaxedWasm?: ModuleSource;
  /** The same for `tenrec-threads.wasm`, which a cross-origin isolated page takes to compute on wasm. */
  threadsWasm?: ModuleSource;
  /** Where `tenrec-import.wasm` is. By default it lies beside `wasm` if that is a URL, and else beside the script. */
  importWasm?: ModuleSource;
}

const isUrl = (source: unknown): source is string | URL => typeof source === 'string' || source instanceof URL;

async function compileFile(url: URL): Promise<WebAssembly.Module> {
  const file = await fetchFile(url);
  const type = file.headers.get('content-type');
  try {
    if (type === 'application/wasm') return await WebAssembly.compileStreaming(file);
    return await WebAssembly.compile(await file.arrayBuffer());
  } catch (cause) {
    const why = type?.startsWith('text/html') ? 'the server sent a web page instead' : messageOf(cause);
    throw new Error(`cannot compile ${url.href}: ${why}`, { cause });
  }
}

async function compile(
  option: keyof ModuleOptions, given: ModuleSource | undefined, beside: () => URL,
): Promise<WebAssembly.Module> {
  const advice = `Give its URL or bytes as the option \`${option}\` of \`register\`.`;
  let source: ModuleSource;
  try {
    source = given ?? beside();
  } catch (cause) {
    throw new Error(`this bundle has no URL to find Tenrec's module by. ${advice}`, { cause });
  }
  try {
    if (source instanceof WebAssembly.Module) return source;
    return await (isUrl(source) ? compileFile(toUrl(source)) : WebAssembly.compile(source));
  } catch (cause) {
    throw new Error(`Tenrec's module did not load: ${messageOf(cause)}. ${advice}`, { cause });
  }
}

/** A function that is one `i8x16.relaxed_swizzle`. */
const RELAXED_SIMD = Uint8Array.of(
  0, 97, 115, 109, 1, 0, 0, 0, 1, 6, 1, 96, 1, 123, 1, 123, 3, 2, 1, 0, 10, 11, 1, 9, 0, 32, 0, 32, 0, 253, 128, 2, 11,
);

/** Nothing if the engine cannot run such a build, or the site has only `tenrec.wasm`. */
async function compileFaster(
  option: 'relaxedWasm' | 'threadsWasm', options: ModuleOptions, name: string, besideScript: () => URL,
): Promise<WebAssembly.Module | undefined> {
  const { wasm, [option]: given } = options;
  const hasOwnName = isUrl(wasm) && /(^|\W)tenrec\.wasm($|\?)/.test(String(wasm));
  if (!WebAssembly.validate(RELAXED_SIMD) || (wasm && !hasOwnName && !given)) return undefined;
  return compile(option, given, () => (isUrl(wasm) ? new URL(name, toUrl(wasm)) : besideScript())).catch((error: unknown) => {
    if (given) throw error;
    console.warn(`${messageOf(error)} A slower build takes its place.`);
    return undefined;
  });
}

// Bundlers look for just this form, `new URL('name', import.meta.url)`, and copy the file.

export function compileMain({ wasm }: ModuleOptions): Promise<WebAssembly.Module> {
  return compile('wasm', wasm, () => new URL('tenrec.wasm', import.meta.url));
}

export function compileRelaxed(options: ModuleOptions): Promise<WebAssembly.Module | undefined> {
  return compileFaster('relaxedWasm', options, 'tenrec-relaxed.wasm', () => new URL('tenrec-relaxed.wasm', import.meta.url));
}

export function compileThreaded(options: ModuleOptions): Promise<WebAssembly.Module | undefined> {
  return HAS_THREADS
    ? compileFaster('threadsWasm', options, 'tenrec-threads.wasm', () => new URL('tenrec-threads.wasm', import.meta.url))
    : Promise.resolve(undefined);
}

export function compileImporter({ wasm, importWasm }: ModuleOptions): Promise<WebAssembly.Module> {
  return compile('importWasm', importWasm, () => {
    return isUrl(wasm) ? new URL('tenrec-import.wasm', toUrl(wasm)) : new URL('tenrec-import.wasm', import.meta.url);
  });
}
