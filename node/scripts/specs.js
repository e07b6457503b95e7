// Runs the specs of the tfjs-node yardstick on this package, with the yardstick's own worker.
//
//   node scripts/specs.js YARDSTICK CACHE [FILTER]
//
// CACHE is where the yardstick has installed tfjs-node, whose package includes the specs.

const { spawnSync } = require('node:child_process');
const fs = require('node:fs');
const os = require('node:os');
const path = require('node:path');

const [yardstick, cache] = process.argv.slice(2, 4).map((folder) => path.resolve(folder));
const [filter = '', root] = [process.argv[4], path.join(__dirname, '..')];
const scratch = fs.mkdtempSync(path.join(os.tmpdir(), 'tenrec-specs-'));
process.on('exit', () => fs.rmSync(scratch, { recursive: true }));

/** Makes `scratch` like `cache`, but with our modules in the place of tfjs-node's. */
function install() {
  const [theirs, ours] = [cache, scratch].map((folder) => path.join(folder, 'node_modules/@tensorflow/tfjs-node'));
  fs.cpSync(path.join(root, 'dist'), path.join(ours, 'dist'), { recursive: true });
  fs.cpSync(path.join(root, 'package.json'), path.join(ours, 'package.json'));
  for (const name of fs.readdirSync(path.join(theirs, 'dist')).filter((file) => file.endsWith('_test.js'))) {
    fs.cpSync(path.join(theirs, 'dist', name), path.join(ours, 'dist', name));
  }
  fs.writeFileSync(path.join(ours, 'binding.js'), "module.exports = require('./dist/tfjs_binding').binding;");
  fs.cpSync(path.join(cache, 'core-specs.js'), path.join(scratch, 'core-specs.js'));
  fs.cpSync(path.join(yardstick, 'fixtures'), path.join(scratch, 'test_objects'), { recursive: true });
  fs.writeFileSync(path.join(scratch, 'package.json'), '{}');
  return path.join(ours, 'binding.js');
}

const binding = install();

/** The worker's events. Without `specs` it lists them. */
function work(specs) {
  fs.writeFileSync(path.join(scratch, 'job.json'), JSON.stringify({ cache: scratch, binding, specs }));
  const NODE_PATH = [cache, root].map((folder) => path.join(folder, 'node_modules')).join(path.delimiter);
  const { output } = spawnSync(process.execPath, [path.join(yardstick, 'worker.js'), 'job.json'], {
    cwd: scratch, env: { ...process.env, NODE_PATH }, stdio: ['ignore', 'ignore', 'inherit', 'pipe'], maxBuffer: Infinity,
  });
  return output[3].toString().split('\n').filter(Boolean).map((line) => JSON.parse(line));
}

const excluded = new Set(fs.readFileSync(path.join(yardstick, 'excluded.txt'), 'utf8').split('\n'));
const specs = work(null).map(({ listed }) => listed).filter((name) => !excluded.has(name) && name.includes(filter));
const errors = new Map(work(specs).map(({ done, error }) => [done, error]));
const failed = specs.filter((name) => errors.get(name) !== null);
for (const name of failed) console.log(`FAIL ${name}\n     ${errors.get(name)?.slice(0, 240) ?? 'it did not run'}`);
console.log(`Node ${process.version}: ${specs.length - failed.length} passed, ${failed.length} failed`);
process.exitCode = specs.length > 0 && failed.length === 0 ? 0 : 1;
