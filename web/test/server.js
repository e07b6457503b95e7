// Serves the package's folder on the loopback interface. Run by itself, it serves the demo.

import { readFile } from 'node:fs/promises';
import { createServer } from 'node:http';
import { extname } from 'node:path';
import { fileURLToPath } from 'node:url';

const TYPES = {
  '.html': 'text/html', '.css': 'text/css', '.js': 'text/javascript', '.mjs': 'text/javascript', '.wasm': 'application/wasm',
};
const ISOLATION = { 'cross-origin-opener-policy': 'same-origin', 'cross-origin-embedder-policy': 'require-corp' };
const root = new URL('..', import.meta.url);

/** `extra` maps paths to content. Resolves to the server and its origin. */
export async function serve(extra = {}, { port = 0, isIsolated = false } = {}) {
  const server = createServer(async (request, response) => {
    try {
      // Parsing resolves each `..`, so the path cannot leave the folder.
      const path = new URL(request.url, 'http://localhost').pathname.replace(/\/$/, '/index.html');
      const content = extra[path] ?? (await readFile(new URL(`.${path}`, root)));
      const type = TYPES[extname(path)] ?? 'application/octet-stream';
      response.writeHead(200, { 'content-type': type, ...(isIsolated && ISOLATION) }).end(content);
    } catch {
      response.writeHead(404).end();
    }
  });
  await new Promise((resolve) => server.listen(port, '127.0.0.1', resolve));
  return { server, origin: `http://localhost:${server.address().port}` };
}

if (process.argv[1] === fileURLToPath(import.meta.url)) {
  console.log(`${(await serve({}, { port: 8080 })).origin}/demo/`);
}
