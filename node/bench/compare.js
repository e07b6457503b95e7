// Times this package beside tfjs-node, each in processes of its own that take turns.
//
//   node bench/compare.js TFJS_NODE [WORKLOAD..]
//
// TFJS_NODE is that package's folder. A workload is `fit`, a graph model's model.json or a SavedModel's folder.

const { execFileSync } = require('node:child_process');
const path = require('node:path');

const { names, prepare } = require('./workloads.js');

const ROUNDS = 2;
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

function compare(peer, given) {
  const time = (folder, name) => Number(execFileSync(process.execPath, [__filename, '--one', folder, name], { stdio: 'pipe' }));
  console.log('| Workload | tfjs-node, ms | Tenrec, ms | Times as fast |\n|---|--:|--:|--:|');
  for (const name of given.flatMap((each) => (each === 'fit' ? names : [each]))) {
    const rounds = Array.from({ length: ROUNDS }, () => [peer, path.join(__dirname, '..')].map((folder) => time(folder, name)));
    const [theirs, ours] = [0, 1].map((side) => Math.min(...rounds.map((round) => round[side])));
    console.log(`| ${name} | ${theirs.toFixed(2)} | ${ours.toFixed(2)} | ${(theirs / ours).toFixed(2)} |`);
  }
}

const [first, ...rest] = process.argv.slice(2);
if (first === '--one') measure(...rest);
else compare(path.resolve(first), rest.length > 0 ? rest : ['fit']);
