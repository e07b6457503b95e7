// The table, the overview and the details, and what the controls do to them.

/** @param {string} id */
const byId = (id) => /** @type {HTMLInputElement} */ (document.getElementById(id));
const order = graphOrder();
/** The nodes that compute, and the bad inputs and weights. */
const essential = order.filter(
  (id) =>
    !isPlumbing(nodes[id]) ||
    (nodes[id].isBad && !earlierInputs(id).some((input) => nodes[input].isBad)),
);
const scope = commonScope(essential);
/** @param {ModelNode} node */
const shortName = (node) =>
  node.name.startsWith(scope) ? node.name.slice(scope.length) : node.name;
/** @param {number[]} numbers */
const largest = (numbers) => numbers.reduce((a, b) => Math.max(a, b), 0);
/** @param {number[]} numbers */
const sum = (numbers) => numbers.reduce((a, b) => a + b, 0);
const totalSeconds = sum(nodes.map((node) => node.seconds));
/** @typedef {(node: ModelNode) => number} Measure */
/** @type {{time: Measure, memory: Measure, [name: string]: Measure | undefined}} */
const measures = { time: (node) => node.seconds, memory: (node) => node.bytes, magnitude };

/** @type {Map<number, HTMLElement>} */
let rows = new Map();
let chosen = -1;

function showRows() {
  const [words, measure] = [
    byId("search").value.toLowerCase().split(/\s+/),
    measures[byId("order").value],
  ];
  const isWanted = (/** @type {ModelNode} */ node) =>
    (node.isBad || !byId("bad").checked) &&
    words.every((word) => `${node.name} ${node.op}`.toLowerCase().includes(word));
  const shown = (byId("plumbing").checked ? order : essential).filter((id) => isWanted(nodes[id]));
  const tracks = measure ? [] : layOut(shown);
  if (measure) shown.sort((a, b) => measure(nodes[b]) - measure(nodes[a]));
  const width = (largest(tracks.map((row) => row.lane)) + 1) * LANE_WIDTH;
  const [slowest, biggest] = [measures.time, measures.memory].map((of) =>
    largest(shown.map((id) => of(nodes[id]))),
  );
  rows = new Map(
    shown.map((id, at) => {
      const node = nodes[id];
      const numbers = node.outputs[0]?.numbers;
      const row = html(
        "div",
        `row ${node.isBad ? "bad" : ""} ${id === chosen ? "chosen" : ""}`,
        measure ? html("span", "") : graphSlice(node, tracks[at], width),
        html("span", "name", html("bdi", id === report.firstBad ? "alarm" : "", shortName(node))),
        html("span", "", node.executions > 1 ? `${node.op} ×${node.executions}` : node.op),
        html("span", "faint", node.outputs.map((output) => output.type).join(", ")),
        meter(node.seconds ? formatTime(node.seconds) : "", node.seconds / slowest, "time"),
        meter(node.bytes ? formatBytes(node.bytes) : "", node.bytes / biggest, ""),
        node.isBad
          ? html("span", "alarm", formatBad(node.outputs))
          : html("span", "", numbers?.range?.map(formatNumber).join(" to ") ?? ""),
        numbers?.range ? histogram(numbers.histogram) : html("span", ""),
      );
      row.title = node.name;
      row.onclick = () => choose(id);
      return [id, row];
    }),
  );
  byId("table").style.setProperty("--lanes", `${width}px`);
  byId("rows").replaceChildren();
  rows.forEach((row) => byId("rows").append(row));
  byId("count").textContent = `${shown.length} of ${nodes.length} nodes`;
}

/** Chooses a node and brings its row into view, even if that takes clearing filters. @param {number} id */
function reveal(id) {
  if (!rows.has(id)) {
    byId("search").value = "";
    byId("bad").checked = false;
    byId("plumbing").checked ||= !essential.includes(id);
    showRows();
  }
  choose(id);
  rows.get(id)?.scrollIntoView({ block: "center" });
}

/** @param {number} id @param {number} slot */
function link(id, slot = 0) {
  const button = html(
    "button",
    nodes[id].isBad ? "alarm" : "",
    shortName(nodes[id]) + (slot ? `:${slot}` : ""),
  );
  button.onclick = () => reveal(id);
  return button;
}

/** @param {number} id */
function choose(id) {
  rows.get(chosen)?.classList.remove("chosen");
  rows.get((chosen = id))?.classList.add("chosen");
  document
    .querySelectorAll(".cursor")
    .forEach((cursor) => cursor.setAttribute("x", String(essential.indexOf(id))));
  const node = nodes[id];
  const share = `${formatNumber((100 * node.seconds) / totalSeconds)}%`;
  const section = (/** @type {string} */ title, /** @type {HTMLElement[]} */ links) =>
    links.length ? [html("h3", "", title), ...links] : [];
  byId("details").replaceChildren(
    html("h2", "", node.name),
    factList([
      ["Op", node.op],
      ["Device", node.device],
      ["Time, unfused", node.seconds ? `${formatTime(node.seconds)} (${share})` : "no kernel"],
      ["Memory", formatBytes(node.bytes)],
      [
        "Executions",
        node.executions > 1
          ? `${node.executions}; number ${node.shownExecution + 1} is shown`
          : "1",
      ],
    ]),
    ...node.outputs.flatMap(outputDetails),
    ...section(
      "Inputs",
      node.inputs.map(([input, slot]) => link(input, slot)),
    ),
    ...section(
      "Read by",
      [...new Set(readers[id])].map((reader) => link(reader)),
    ),
  );
}

function showOverview() {
  const shown = essential.map((id) => nodes[id]);
  const logs = shown.map((node) => Math.log10(1 + magnitude(node)));
  const [top, slowest] = [largest(logs), largest(shown.map(measures.time))];
  /** @param {string} label @param {...Node} layers */
  const strip = (label, ...layers) => {
    const picture = chart(
      shown.length,
      "",
      ...layers,
      svg("rect", { class: "cursor", x: -2, width: 0.9, height: 1 }),
    );
    picture.onclick = (event) => {
      const box = picture.getBoundingClientRect();
      reveal(
        essential[
          Math.min(
            shown.length - 1,
            Math.floor(((event.clientX - box.left) / box.width) * shown.length),
          )
        ],
      );
    };
    return [html("span", "", label), picture];
  };
  byId("overview").replaceChildren(
    ...strip(
      `Magnitude, log, to ${formatNumber(10 ** top - 1)}`,
      bars(
        logs.map((log) => log / top),
        "",
      ),
      bars(
        shown.map((node) => Number(node.isBad)),
        "alarm",
      ),
    ),
    ...strip(
      `Time, to ${formatTime(slowest)}`,
      bars(
        shown.map((node) => node.seconds / slowest),
        "time",
      ),
    ),
  );
}

function showVerdict() {
  const [verdict, bad] = [byId("verdict"), essential.filter((id) => nodes[id].isBad)];
  const first = report.firstBad ?? bad[0];
  verdict.classList.toggle("bad", bad.length > 0 || report.failure !== null);
  if (first === undefined) {
    verdict.append(html("p", "", "No node holds a NaN or an infinity."));
  } else {
    const count =
      bad.length === 1
        ? "One node holds a NaN or an infinity: "
        : `${bad.length} nodes hold a NaN or an infinity. The first is `;
    verdict.append(
      html(
        "p",
        "",
        count,
        link(first),
        ` (${nodes[first].op}), with ${formatBad(nodes[first].outputs)}.`,
      ),
    );
  }
  if (report.failure !== null)
    verdict.append(html("pre", "", `The run stopped: ${report.failure}`));
  return first;
}

/** @param {KeyboardEvent} event */
function onKey(event) {
  const [ids, step] = [[...rows.keys()], { ArrowDown: 1, ArrowUp: -1 }[event.key]];
  const next = step && ids[ids.indexOf(chosen) + step];
  if (event.key === "/" && event.target !== byId("search")) {
    byId("search").focus();
  } else if (next !== undefined && event.target !== byId("order")) {
    choose(next);
    rows.get(next)?.scrollIntoView({ block: "nearest" });
  } else {
    return;
  }
  event.preventDefault();
}

function start() {
  document.title = byId("title").textContent = report.title || document.title;
  const computing = nodes.filter((node) => !isPlumbing(node));
  const devices = [...new Set(computing.map((node) => node.device))].join(", ");
  const bytes = formatBytes(sum(computing.map(measures.memory)));
  const timing = report.runs > 1 ? `each node's median of ${report.runs} runs` : "in one run";
  byId("totals").textContent =
    `${nodes.length} nodes on ${devices || "no device"} · ` +
    `${formatTime(totalSeconds)} in kernels, without fusion, ${timing} · ${bytes} of outputs`;
  byId("scope").append(html("span", "faint", scope && ` in ${scope}`));
  ["search", "order", "plumbing", "bad"].forEach((id) => (byId(id).oninput = showRows));
  document.onkeydown = onKey;
  const first = showVerdict();
  showRows();
  if (essential.length === 0) return;
  showOverview();
  if (first === undefined) choose(essential[0]);
  else reveal(first);
}

start();
