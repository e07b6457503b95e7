// The nodes that ran, and their arrangement as a graph. The page's scripts share one scope.
"use strict";

/**
 * @typedef {{count: number, nan: number, infinite: number, zero: number, mean: number,
 *   range: [number, number] | null, histogram: number[]}} Numbers
 * @typedef {{slot: number, type: string, first?: string, numbers?: Numbers}} Output
 * @typedef {{name: string, op: string, device: string, inputs: [number, number][],
 *   executions: number, shownExecution: number, seconds: number, bytes: number, isBad: boolean,
 *   isWeight: boolean, handsOn: boolean, outputs: Output[]}} ModelNode
 * @typedef {{lane: number, incoming: number[], passing: number[], goesOn: boolean,
 *   owners: (number | undefined)[]}} Tracks
 */

/** @type {{title: string, failure: string | null, firstBad: number | null, runs: number,
 *   nodes: ModelNode[]}} */
const report = JSON.parse(document.getElementById("data")?.textContent ?? "");
const nodes = report.nodes;
/** An edge that finds no lane is not drawn. The details still list it. */
const MAX_LANES = 12;

/** @type {number[][]} */
const readers = nodes.map(() => []);
nodes.forEach((node, id) => node.inputs.forEach(([input]) => readers[input].push(id)));

/** The inputs that ran earlier, which leaves out a loop's way back. @param {number} id */
function earlierInputs(id) {
  return nodes[id].inputs.map(([input]) => input).filter((input) => input < id);
}

/** @param {ModelNode} node */
function isPlumbing(node) {
  const isInput = node.op === "Placeholder" || node.op === "_Arg";
  return !isInput && (node.handsOn || (node.isWeight && node.outputs.length > 0));
}

/** @param {ModelNode} node */
function magnitude(node) {
  return Math.max(
    0,
    ...node.outputs.flatMap((output) => output.numbers?.range ?? []).map(Math.abs),
  );
}

/** For each node, the first to run of all that edges join it with. */
function firstRelatives() {
  /** @type {number[]} */
  const firsts = [];
  nodes.forEach((_, first) => {
    const stack = [first];
    for (let id = stack.pop(); id !== undefined; id = stack.pop()) {
      if (firsts[id] !== undefined) continue;
      firsts[id] = first;
      stack.push(...readers[id], ...nodes[id].inputs.map(([input]) => input));
    }
  });
  return firsts;
}

/**
 * No edge leads from a body to its loop or branch. That is the next node to finish after it, among
 * those whose relatives began before it.
 * @param {number[]} ends the nodes that no later one reads
 * @returns {Map<number, number[]>} the ends of the bodies of each node, and under -1 the others
 */
function endsByCaller(ends) {
  const [firsts, bodies] = [firstRelatives(), new Map()];
  for (const end of ends) {
    const caller = firsts.findIndex((first, id) => id > end && first < firsts[end]);
    bodies.set(caller, [...(bodies.get(caller) ?? []), end]);
  }
  return bodies;
}

/** Depth first, so that a branch stays together and weights stand just above their reader. */
function graphOrder() {
  const [order, entered] = [new Set(/** @type {number[]} */ ([])), new Set()];
  const ids = [...nodes.keys()];
  const ends = endsByCaller(ids.filter((id) => readers[id].every((reader) => reader <= id)));
  const feeds = ids.filter((id) => nodes[id].op === "Placeholder");
  const stack = [...feeds, ...(ends.get(-1) ?? [])].reverse();
  for (let id = stack.pop(); id !== undefined; id = stack.pop()) {
    if (entered.has(id)) {
      order.add(id);
      continue;
    }
    entered.add(id);
    const inputs = earlierInputs(id)
      .filter((input) => !entered.has(input))
      .reverse();
    inputs.sort((a, b) => Number(nodes[b].isWeight) - Number(nodes[a].isWeight));
    stack.push(id, ...[...(ends.get(id) ?? [])].reverse(), ...inputs);
  }
  return [...order];
}

/**
 * Gives each row a lane that it keeps until its last reader. Edges pass through hidden nodes.
 * @param {number[]} shown in graph order
 * @returns {Tracks[]}
 */
function layOut(shown) {
  const isShown = new Set(shown);
  /** @type {number[][]} */
  const sources = [];
  nodes.forEach((_, id) => {
    const through = earlierInputs(id).flatMap((input) =>
      isShown.has(input) ? [input] : sources[input],
    );
    sources.push([...new Set(through)]);
  });
  const lastReader = new Map(shown.flatMap((id) => sources[id].map((source) => [source, id])));
  /** @type {(number | undefined)[]} */
  const lanes = Array(MAX_LANES).fill(undefined);
  return shown.map((id) => {
    const owners = [...lanes];
    const incoming = sources[id].map((source) => lanes.indexOf(source)).filter((lane) => lane >= 0);
    incoming
      .filter((lane) => lastReader.get(lanes[lane] ?? -1) === id)
      .forEach((lane) => (lanes[lane] = undefined));
    const passing = [...lanes.keys()].filter((lane) => lanes[lane] !== undefined);
    const free = lanes.indexOf(undefined);
    const goesOn = free >= 0 && lastReader.has(id);
    if (goesOn) lanes[free] = id;
    return { lane: free < 0 ? MAX_LANES : free, incoming, passing, goesOn, owners };
  });
}

/** The longest start, up to a slash, that most names share. @param {number[]} ids */
function commonScope(ids) {
  const parts = (nodes[ids[ids.length >> 1]]?.name ?? "").split("/").slice(0, -1);
  const scopes = parts.map((_, last) => parts.slice(0, last + 1).join("/") + "/");
  return (
    scopes.findLast(
      (scope) => ids.filter((id) => nodes[id].name.startsWith(scope)).length > 0.8 * ids.length,
    ) ?? ""
  );
}
