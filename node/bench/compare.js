// Times this package beside tfjs-node, each in a process of its own.
//
//   node bench/compare.js TFJS_NODE [WORKLOAD..]
//
// TFJS_NODE is that package's folder. A workload is `fit`, a graph model's model.json or a SavedModel's folder.

const { execFileSync } = require('node:child_process');
const path = require('node:path');

const { names, prepare } = require('./workloads.js');

/** tfjs-node as it comes, and two settings that are often faster on small ops. */
const SETTINGS = [{}, { TF_ENABLE_ONEDNN_OPTS: '0' }, { TF_NUM_INTRAOP_THREADS: '1', TF_NUM_INTEROP_THREADS: '1' }];
const [WARM_UP_MS, TIMED_MS] = [1000, 700];

const median = (numbers) => numbers.toSorted((a, b) => a - b)[numbers.length >> 1];

async function repeat(work, milliseconds) {
  const [times, end] = [[], performance.now() + milliseconds];
  while (times.length < 3 || performance.now() < end) {
    const start = performance.now();
    await work();
    times.push(performance.now() - start);
  }
  return times;
}

async function measure(folder, name) {
  // `executeAsync` warns of each run that could have been synchronous.
  console.warn = () => {};
  const work = await prepare(require(folder), name);
  await repeat(work, WARM_UP_MS);
  console.log(median(await repeat(work, TIMED_MS)));
}

function time(folder, name, setting) {
  const options = { stdio: 'pipe', env: { ...process.env, ...setting } };
  return Number(execFileSync(process.execPath, [__filename, '--one', folder, name], options));
}

function compare(peer, given) {
  console.log('| Workload | Tenrec, ms | Ratio to tfjs-node | To its best setting |\n|---|--:|--:|--:|');
  for (const name of given.flatMap((each) => (each === 'fit' ? names : [each]))) {
    const [ours, theirs] = [time(path.join(__dirname, '..'), name), SETTINGS.map((setting) => time(peer, name, setting))];
    const ratios = [theirs[0], Math.min(...theirs)].map((other) => (other / ours).toFixed(1));
    console.log(`| ${name} | ${ours.toFixed(2)} | ${ratios.join(' | ')} |`);
  }
}

const [first, ...rest] = process.argv.slice(2);
if (first === '--one') measure(...rest);
else compare(path.resolve(first), rest.length > 0 ? rest : ['fit']);
