// Bundles src/ as an ES module, for CommonJS and for a script tag.

import { buildSync } from 'esbuild';

const common = { entryPoints: ['src/index.ts'], bundle: true, target: 'es2022', logLevel: 'warning' };
buildSync({ ...common, format: 'esm', outfile: 'dist/tenrec.js' });

// The others lack `import.meta.url`, by which the wasm files are found.
const define = { 'import.meta.url': 'tenrecUrl' };
const ofFile = "typeof __filename === 'string' ? globalThis.process?.getBuiltinModule?.('node:url').pathToFileURL(__filename)";
const banner = { js: `'use strict';\nconst tenrecUrl = ${ofFile} : undefined;` };
buildSync({ ...common, define, banner, format: 'cjs', outfile: 'dist/tenrec.cjs' });
buildSync({
  ...common,
  define,
  format: 'iife',
  globalName: 'tenrec',
  minify: true,
  banner: { js: "'use strict'; { const tenrecUrl = globalThis.document?.currentScript?.src || globalThis.location?.href;" },
  footer: { js: '}' },
  outfile: 'dist/tenrec.min.js',
});
