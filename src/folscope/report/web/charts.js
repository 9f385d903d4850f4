// The figures. Each panel gives its values to the pointer, to touch, and to the arrow keys.
"use strict";

function element(tag, parent, text = "", className = "") {
  const made = parent.appendChild(document.createElement(tag));
  made.textContent = text;
  if (className) made.className = className;
  return made;
}

const themed = (name) => () => getComputedStyle(document.documentElement).getPropertyValue(name);
const short = (value) => (value == null ? "–" : Math.abs(value) >= 1000 ? `${+(value / 1000).toPrecision(3)}k` : `${+value.toPrecision(3)}`);
const whole = (step) => Math.round(step).toLocaleString("en");
const clamp = (value, low, high) => Math.min(high, Math.max(low, value));
const place = (step) => Math.log10(Math.max(step, 0.5)); // step 0 stands just left of step 1
const dataOf = (holder) => JSON.parse(holder.querySelector("script").textContent);

// Calls `move` with the change of column and of row.
function onArrows(target, label, move) {
  const moves = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
  target.tabIndex = 0;
  target.setAttribute("role", "application");
  target.setAttribute("aria-label", `${label}. The arrow keys read its values.`);
  target.addEventListener("focus", () => move(0, 0));
  target.addEventListener("keydown", (event) => {
    if (event.key in moves && move(...moves[event.key]) !== false) event.preventDefault();
  });
}

function roundSteps(plot, axis, low, high) {
  const multiples = high - low < 1.5 ? [1, 2, 5] : high - low < 3 ? [1, 3] : [1];
  const steps = [0, ...Array.from({ length: 13 }, (_, power) => multiples.map((times) => times * 10 ** power)).flat()];
  const inside = steps.map(place).filter((at) => low - 1e-9 <= at && at <= high + 1e-9);
  return inside.length > 1 ? inside : [low, high];
}

function drawMarks(plot, panel) {
  const { ctx, bbox } = plot;
  const across = (step) => plot.valToPos(panel.linear ? step : place(step), "x", true);
  ctx.save();
  if (panel.stage) {
    ctx.fillStyle = "rgba(240, 228, 66, 0.25)";
    const [left, right] = [panel.stage.start, panel.stage.end].map((at) => clamp(across(at), bbox.left, bbox.left + bbox.width));
    ctx.fillRect(left, bbox.top, right - left, bbox.height);
  }
  ctx.strokeStyle = ctx.fillStyle = themed("--ink")();
  ctx.lineWidth = devicePixelRatio;
  ctx.setLineDash([2 * devicePixelRatio, 3 * devicePixelRatio]);
  ctx.font = `${10 * devicePixelRatio}px system-ui`;
  ctx.textAlign = "center";
  ctx.textBaseline = "bottom";
  let taken = -Infinity;
  for (const step of panel.transitions.filter((step) => across(step) >= bbox.left && across(step) <= bbox.left + bbox.width)) {
    ctx.beginPath();
    ctx.moveTo(across(step), bbox.top);
    ctx.lineTo(across(step), bbox.top + bbox.height);
    ctx.stroke();
    if (across(step) - taken > 28 * devicePixelRatio) ctx.fillText(whole(step), (taken = across(step)), bbox.top);
  }
  ctx.restore();
}

function linePanel(holder, panel) {
  const series = [{ label: panel.x, value: (plot, _, __, index) => (index == null ? "" : whole(panel.steps[index])) }];
  const data = [panel.linear ? panel.steps : panel.steps.map(place)];
  const bands = [];
  const value = (plot, number) => (number == null ? "" : `${number}`);
  panel.series.forEach((line, number) => {
    const count = line.value.filter((one) => one != null).length;
    const stroke = line.colour === "#000000" ? themed("--ink") : line.colour;
    const width = count > 2 ? 2.6 - (1.4 * number) / Math.max(1, panel.series.length - 1) : 0; // so none hides an earlier one
    series.push({ label: line.name, stroke, width, value, spanGaps: true, points: { show: count < 15, size: 5, fill: stroke } });
    data.push(line.value);
    if (count > 2) {
      bands.push({ series: [series.length, series.length + 1], fill: `${line.colour}30` });
      for (const edge of [line.high, line.low]) {
        series.push({ class: "edge", stroke: "transparent", spanGaps: true, points: { show: false } });
        data.push(edge);
      }
    }
  });
  Object.entries(panel.baselines).forEach(([label, level], number) => {
    const [dash, look] = [[[6, 4], "dashed"], [[2, 3], "dotted"], [[14, 3], "long dashes"]][number % 3];
    series.push({ label: `${label} (${look})`, stroke: themed("--quiet"), dash, value, points: { show: false } });
    data.push(panel.steps.map(() => level));
  });
  const axis = { stroke: themed("--quiet"), grid: { stroke: themed("--rule"), width: 1 }, ticks: { show: false }, font: "11px system-ui", labelFont: "11px system-ui", labelSize: 16 };
  const ticks = panel.linear
    ? { incrs: [1, 2, 5, 10, 20, 50, 100, 1e3, 1e4, 1e6, 1e9], space: 30 }
    : { splits: roundSteps, values: (plot, ticks) => ticks.map((at) => short(at < 0 ? 0 : 10 ** at)) };
  const margins = panel.linear ? { range: [panel.steps[0] - 0.5, panel.steps.at(-1) + 0.5] } : {};
  const options = {
    width: holder.clientWidth, height: 200, padding: [16, 14, 0, 0], series, bands,
    scales: { x: { time: false, ...margins }, y: panel.limits ? { range: panel.limits } : {} },
    axes: [
      { ...axis, label: panel.x, size: 22, ...ticks },
      { ...axis, label: panel.unit, size: 44, values: (plot, ticks) => ticks.map(short) },
    ],
    cursor: { y: false, drag: { x: false }, points: { show: false } },
    hooks: { draw: [(plot) => drawMarks(plot, panel)] },
  };
  const plot = new uPlot(options, data, holder);
  holder.querySelectorAll(".edge").forEach((row) => (row.style.display = "none"));
  if (panel.stage) element("div", holder, `Shaded: ${panel.stage.label}`, "quiet");

  let index = panel.steps.length - 1;
  const showChosen = () => plot.setLegend({ idx: index });
  requestAnimationFrame(showChosen);
  plot.over.addEventListener("mouseleave", () => requestAnimationFrame(showChosen));
  onArrows(plot.over, panel.title, (columns, rows) => {
    if (rows) return false;
    index = clamp(index + columns, 0, panel.steps.length - 1);
    plot.setCursor({ left: clamp(plot.valToPos(data[0][index], "x"), 0, plot.over.clientWidth), top: 1 });
  });
  for (const kind of ["pointerdown", "pointermove"]) {
    plot.over.addEventListener(kind, (event) => event.pointerType === "touch" && plot.setCursor({ left: event.offsetX, top: 1 }));
  }
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => plot.redraw(false, true));
  return () => plot.width === holder.clientWidth || plot.setSize({ width: holder.clientWidth, height: 200 });
}

// Returns a function that paints other cells in the same frame.
function heatPanel(holder, panel) {
  const frame = element("div", holder, "", "heat");
  const names = element("div", frame, "", "names");
  const canvas = element("canvas", frame);
  const ticks = element("div", frame, "", "ticks");
  const key = element("div", holder, short(panel.limits[0]), "quiet");
  element("span", key, "", "ramp").style.background = `linear-gradient(to right, ${panel.ramp})`;
  key.append(`${short(panel.limits[1])} ${panel.unit}`);
  const readout = element("output", holder);
  const [width, height] = [panel.columns.length, panel.rows.length];
  panel.rows.forEach((name) => (element("div", names, name).title = name));
  for (const [at, text] of panel.ticks) element("span", ticks, text).style.left = `${(100 * (at + 0.5)) / width}%`;
  element("div", frame, panel.x, "axis");
  Object.assign(canvas, { width, height }).style.height = `${13 * height}px`;

  const scaled = panel.log ? (value) => Math.log(Math.max(value, 1e-9)) : (value) => value;
  const [low, high] = panel.limits.map(scaled);
  const brush = canvas.getContext("2d");
  let [row, column] = [0, width - 1];
  function paint(cells) {
    panel.cells = cells;
    cells.forEach((values, down) => values.forEach((value, across) => {
      const share = clamp((scaled(value) - low) / (high - low || 1), 0, 1);
      brush.fillStyle = value == null ? "#999" : panel.ramp[Math.round(share * (panel.ramp.length - 1))];
      brush.fillRect(across, down, 1, 1);
    }));
    if (readout.textContent) read(row, column);
  }
  function read(down, across) {
    [row, column] = [clamp(down, 0, height - 1), clamp(across, 0, width - 1)];
    readout.textContent = `${panel.rows[row]}, ${panel.x} ${panel.columns[column]}: ${short(panel.cells[row][column])}`;
  }
  onArrows(canvas, panel.title, (columns, rows) => read(row + rows, column + columns));
  for (const kind of ["pointerdown", "pointermove"]) {
    canvas.addEventListener(kind, (event) => read(Math.floor(event.offsetY / 13), Math.floor((event.offsetX / canvas.clientWidth) * width)));
  }
  paint(panel.cells);
  return paint;
}

// A panel is drawn once it has a width, which one in a closed section does not.
for (const figure of document.querySelectorAll(".panels")) {
  for (const panel of dataOf(figure)) {
    const holder = element("div", figure, "", "panel");
    element("h4", holder, panel.title);
    let resize = null;
    if (panel.cells) heatPanel(holder, panel);
    else new ResizeObserver(() => requestAnimationFrame(() => holder.clientWidth && (resize ? resize() : (resize = linePanel(holder, panel))))).observe(holder);
  }
}
