interface NodeProcess {
  getBuiltinModule(name: 'node:fs/promises'): { readFile(url: URL): Promise<Uint8Array> };
  getBuiltinModule(name: 'node:url'): { pathToFileURL(path: string): URL };
}

function node(): NodeProcess | undefined {
  // Bundlers give pages a `process` too.
  const { process } = globalThis as { process?: Partial<NodeProcess> };
  return process?.getBuiltinModule ? (process as NodeProcess) : undefined;
}

/** Text without a scheme is relative to the page, or in Node a path. One letter is a drive, not a scheme. */
export function toUrl(place: string | URL): URL {
  const [process, page] = [node(), globalThis.document?.baseURI ?? globalThis.location?.href];
  if (place instanceof URL || page || !process || /^[a-z][a-z\d+.-]+:/i.test(place)) return new URL(place, page);
  return process.getBuiltinModule('node:url').pathToFileURL(place);
}

/** Like `fetch`, but it also reads `file:` URLs in Node, and a failure names the URL. */
export async function fetchFile(url: URL, options?: RequestInit, fetchFunc?: typeof fetch): Promise<Response> {
  const process = node();
  try {
    if (url.protocol === 'file:' && process && !fetchFunc) {
      return new Response((await process.getBuiltinModule('node:fs/promises').readFile(url)) as BodyInit);
    }
    const response = await (fetchFunc ?? fetch)(url.href, options);
    if (!response.ok) throw new Error(`HTTP ${response.status} ${response.statusText}`.trim());
    return response;
  } catch (cause) {
    throw new Error(`cannot fetch ${url.href}: ${messageOf(cause)}`, { cause });
  }
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}
