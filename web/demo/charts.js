const COLOURS = [[41, 128, 185], [230, 126, 34]];
const MARGIN = { left: 58, right: 14, top: 28, bottom: 42 };

/** From 0 to at least `most`, in about `count` round steps. */
function linearTicks(most, count) {
  const decade = 10 ** Math.floor(Math.log10(most / count));
  const step = decade * [1, 2, 5, 10].find((factor) => factor * decade * count >= most);
  return Array.from({ length: Math.ceil(most / step) + 1 }, (_, i) => Number((i * step).toPrecision(3)));
}

/** The powers of ten around `values`, down to a millionth. */
function logarithmicTicks(values) {
  const logs = values.map((value) => Math.log10(Math.max(value, 1e-6)));
  const [least, most] = [Math.min, Math.max].map((pick, side) => logs.reduce((a, b) => pick(a, b), side - 1));
  return Array.from({ length: Math.ceil(most) - Math.floor(least) + 1 }, (_, i) => Number(`1e${Math.floor(least) + i}`));
}

/** A pen that counts in the page's pixels, so that text has one size on any screen. */
function penFor(canvas) {
  const { clientWidth: width, clientHeight: height } = canvas;
  Object.assign(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
  const pen = canvas.getContext('2d');
  pen.scale(devicePixelRatio, devicePixelRatio);
  return [Object.assign(pen, { font: '13px system-ui', textBaseline: 'middle', lineJoin: 'round' }), width, height];
}

/** `lines` each have a `label` and `values`, which count from 1. The axis has room for at least `length` of them. */
export function drawChart(canvas, lines, options) {
  const { xTitle, yTitle, length, isLogarithmic = false, isShaded = () => false } = options;
  window.onresize = () => drawChart(canvas, lines, options);
  const [[pen, width, height], values] = [penFor(canvas), lines.flatMap((line) => line.values)];
  const [right, bottom, ink] = [width - MARGIN.right, height - MARGIN.bottom, getComputedStyle(canvas).color];
  const xTicks = linearTicks(Math.max(length, lines[0].values.length), Math.min(length, width / 70));
  const yTicks = isLogarithmic ? logarithmicTicks(values) : linearTicks(values.reduce((a, b) => Math.max(a, b), 1), 5);
  const scale = (value) => (isLogarithmic ? Math.log10(Math.max(value, yTicks[0]) / yTicks[0]) : value);
  const x = (index) => MARGIN.left + ((right - MARGIN.left) * index) / xTicks.at(-1);
  const y = (value) => bottom - ((bottom - MARGIN.top) * scale(value)) / scale(yTicks.at(-1));
  const write = (text, at, textAlign, fillStyle = ink) => Object.assign(pen, { textAlign, fillStyle }).fillText(text, ...at);
  const fill = (fillStyle, ...box) => Object.assign(pen, { fillStyle }).fillRect(...box);

  pen.beginPath();
  lines[0].values.forEach((_, i) => isShaded(i) && pen.rect(x(i), MARGIN.top, x(1) - x(0), bottom - MARGIN.top));
  Object.assign(pen, { fillStyle: '#c0392b28' }).fill();
  for (const tick of yTicks) {
    fill(tick === yTicks[0] ? ink : '#8884', MARGIN.left, y(tick), right - MARGIN.left, 1);
    write(tick > 0 && tick < 0.001 ? tick.toExponential() : tick, [MARGIN.left - 6, y(tick)], 'right');
  }
  for (const tick of xTicks) {
    fill(ink, x(tick), tick === 0 ? MARGIN.top : bottom, 1, tick === 0 ? bottom - MARGIN.top + 5 : 5);
    write(tick, [x(tick), bottom + 15], 'center');
  }
  write(xTitle, [(MARGIN.left + right) / 2, height - 8], 'center');
  pen.rotate(-Math.PI / 2);
  write(yTitle, [-(MARGIN.top + bottom) / 2, 8], 'center');
  pen.rotate(Math.PI / 2);

  let legend = MARGIN.left;
  lines.forEach(({ label, values: line }, index) => {
    const colour = `rgb(${COLOURS[index]})`;
    fill(colour, legend, 9, 16, 3);
    write(label, [legend + 22, 11], 'left');
    legend += pen.measureText(label).width + 40;
    pen.beginPath();
    line.forEach((value, i) => pen.lineTo(x(i + 1), y(value)));
    Object.assign(pen, { strokeStyle: colour, lineWidth: 2.5 }).stroke();
  });
}

/** `beliefs` is a square grid of probabilities over [-1, 1], and `points` each have an `x`, a `y` and a `label`. */
export function drawMap(canvas, beliefs, points) {
  const [pen, { width }, side] = [canvas.getContext('2d'), canvas, Math.sqrt(beliefs.length)];
  const [grid, pixels] = [new OffscreenCanvas(side, side), new ImageData(side, side)];
  beliefs.forEach((belief, i) => pixels.data.set([...COLOURS[Math.round(belief)], 200 * Math.abs(belief - 0.5)], 4 * i));
  grid.getContext('2d').putImageData(pixels, 0, 0);
  pen.clearRect(0, 0, width, width);
  pen.drawImage(grid, 0, 0, width, width);
  for (const { x, y, label } of points) {
    pen.fillStyle = `rgb(${COLOURS[label]})`;
    pen.beginPath();
    pen.arc(((x + 1) * width) / 2, ((y + 1) * width) / 2, 5, 0, 2 * Math.PI);
    pen.fill();
  }
}
