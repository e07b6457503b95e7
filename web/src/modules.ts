// Finding and compiling the wasm modules.

import { fetchFile, messageOf, toUrl } from './files.js';

/** A URL, in Node also a path, the file's bytes, or the compiled module. */
export type ModuleSource = string | URL | BufferSource | WebAssembly.Module;

export interface ModuleOptions {
  /** Where `tenrec.wasm` is. By default it lies beside the script. */
  wasm?: ModuleSource;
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

// Bundlers look for just this form, `new URL('name', import.meta.url)`, and copy the file.

export function compileMain({ wasm }: ModuleOptions): Promise<WebAssembly.Module> {
  return compile('wasm', wasm, () => new URL('tenrec.wasm', import.meta.url));
}

export function compileImporter({ wasm, importWasm }: ModuleOptions): Promise<WebAssembly.Module> {
  return compile('importWasm', importWasm, () => {
    return isUrl(wasm) ? new URL('tenrec-import.wasm', toUrl(wasm)) : new URL('tenrec-import.wasm', import.meta.url);
  });
}
