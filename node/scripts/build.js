// Builds dist/. Given the path of the addon's library, it also installs that for the tests.

const { execFileSync } = require('node:child_process');
const fs = require('node:fs');
const path = require('node:path');

const { buildSync } = require('esbuild');

const { version } = require('../package.json');

const library = process.argv[2] && path.resolve(process.env.INIT_CWD ?? '.', process.argv[2]);
process.chdir(path.join(__dirname, '..'));
fs.rmSync('dist', { recursive: true, force: true });

// A module for each source, since programs import tfjs-node's by their paths.
const options = { platform: 'node', format: 'cjs', target: 'node20', outdir: 'dist', logLevel: 'warning' };
buildSync({ ...options, entryPoints: ['src/**/*.ts'], define: { PACKAGE_VERSION: JSON.stringify(version) } });
buildSync({ ...options, entryPoints: ['src/shared.ts'], bundle: true });

execFileSync(process.execPath, [require.resolve('typescript/bin/tsc'), '--noCheck'], { stdio: 'inherit' });
fs.renameSync('dist/types/web/src', 'dist/web');
for (const name of fs.readdirSync('dist/types/node/src', { recursive: true }).filter((file) => file.endsWith('.ts'))) {
  fs.writeFileSync(`dist/${name}`, fs.readFileSync(`dist/types/node/src/${name}`, 'utf8').replaceAll('../../web/src/', './web/'));
}
fs.rmSync('dist/types', { recursive: true });

if (library) {
  const folder = `node_modules/tenrec-node-${process.platform}-${process.arch}`;
  fs.rmSync(folder, { recursive: true, force: true });
  fs.cpSync(library, `${folder}/index.node`);
}
