// The second wasm module, which makes graphs of the formats that the first cannot read.

import { compileImporter, type ModuleOptions } from './modules.js';

interface Importer {
  memory: WebAssembly.Memory;
  add(length: number): number;
  translate(): number;
  result_address(): number;
  result_length(): number;
}

let compiling: Promise<WebAssembly.Module> | undefined;

async function compile(locations: ModuleOptions): Promise<WebAssembly.Module> {
  try {
    return await compileImporter(locations);
  } catch (error) {
    compiling = undefined;
    throw error;
  }
}

/** The module imports only what wasm-bindgen, which one of its dependencies links, leaves behind and never calls. */
function stubsFor(module: WebAssembly.Module): WebAssembly.Imports {
  const stubs: WebAssembly.Imports = {};
  for (const { module: scope, name } of WebAssembly.Module.imports(module)) {
    (stubs[scope] ??= {})[name] = () => {
      throw new Error(`the importer called ${name}`);
    };
  }
  return stubs;
}

/** `files` are the model's weight files, by name. Each model gets an instance of its own, whose memory is then freed. */
export async function translate(
  locations: ModuleOptions, content: Uint8Array, files: ReadonlyMap<string, Uint8Array>,
): Promise<Uint8Array> {
  const module = await (compiling ??= compile(locations));
  const importer = (await WebAssembly.instantiate(module, stubsFor(module))).exports as unknown as Importer;
  const bytes = (at: number, length: number): Uint8Array => new Uint8Array(importer.memory.buffer, at >>> 0, length >>> 0);
  const named = [...files].flatMap(([name, file]) => [new TextEncoder().encode(name), file]);
  for (const part of [content, ...named]) bytes(importer.add(part.length), part.length).set(part);
  const isGraph = importer.translate();
  const result = bytes(importer.result_address(), importer.result_length());
  if (!isGraph) throw new Error(new TextDecoder().decode(result));
  return result;
}
