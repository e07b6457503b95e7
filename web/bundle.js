// Bundles src/ as an ES module, for CommonJS and for a script tag. With --threads they have that build.

import { buildSync } from 'esbuild';

const hasThreads = process.argv.includes('--threads');
const common = {
  entryPoints: ['src/index.ts'],
  bundle: true,
  target: 'es2022',
  logLevel: 'warning',
  conditions: hasThreads ? ['threads'] : [],
  define: { HAS_THREADS: String(hasThreads) },
  // That drops the URL of a build that is not there, which the next bundler would look for.
  minifySyntax: true,
};
buildSync({ ...common, format: 'esm', outfile: 'dist/tenrec.js' });

// The others lack `import.meta.url`, by which the wasm files are found.
const define = { ...common.define, 'import.meta.url': 'tenrecUrl' };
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
