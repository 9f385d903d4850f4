// The figures. Each panel gives its values to the pointer, to touch, and to the arrow keys.

const darkTheme = matchMedia("(prefers-color-scheme: dark)");
const inTheme = ([light, dark]) => (darkTheme.matches ? dark : light);
const [INK, QUIET, GRID] = [["#1b1b1b", "#e8e8e8"], ["#555555", "#aaaaaa"], ["#dddddd", "#3a3d44"]];
const PIXELS_A_POINT = 4 / 3, TRANSITION_DASH = [1.5, 3], LEAST_DRAG = 12;
const charts = new Set();
const whole = (step) => step.toLocaleString("en", { maximumFractionDigits: step < 10 ? 3 : 0 });

function short(value, digits = 3) {
  if (value == null) return "–";
  const [size, suffix] = [[1e9, "B"], [1e6, "M"], [1e3, "k"]].find(([size]) => Math.abs(value) >= size) ?? [1, ""];
  return +(value / size).toPrecision(digits) + suffix;
}
const markText = ({ step, underWay }) => (underWay ? "from " : "") + (step >= 10 && step < 1e6 ? whole(step) : short(step));

// A log axis is linear below step 1, to leave room for step 0.
const placeOf = (panel, step) => (panel.xScale !== "log" ? step : step < 1 && !panel.ticks?.length ? (step - 1) / 3 : Math.log10(Math.max(step, 1e-12)));
const stepAt = (panel, place) => (panel.xScale !== "log" ? place : place < 0 ? 3 * place + 1 : 10 ** place);

// Calls `move` with the change of column and of row.
function onArrows(target, label, move) {
  const moves = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
  target.tabIndex = 0;
  target.setAttribute("role", "application");
  target.setAttribute("aria-label", `${label}. The arrow keys read its values.`);
  target.addEventListener("focus", () => target.matches(":focus-visible") && move(0, 0));
  target.addEventListener("keydown", (event) => {
    if (event.key in moves && move(...moves[event.key]) !== false) event.preventDefault();
  });
}

function logTicks(panel, low, high) {
  const multiples = high - low < 1.5 ? [1, 2, 5] : high - low < 3 ? [1, 3] : [1];
  const inside = (steps) => steps.map((step) => placeOf(panel, step)).filter((at) => low - 1e-9 <= at && at <= high + 1e-9);
  const ticks = inside([0, ...Array.from({ length: 15 }, (_, power) => multiples.map((times) => times * 10 ** power)).flat()]);
  if (ticks.length > 1) return ticks;
  const [first, last] = [low, high].map((at) => stepAt(panel, at));
  const unit = 10 ** Math.floor(Math.log10((last - first) / 2));
  const gap = unit * [1, 2, 5].find((times) => (last - first) / (unit * times) < 6);
  return inside(Array.from({ length: 7 }, (_, number) => (Math.floor(first / gap) + number) * gap));
}

// The transitions in view: where each is, in the plot's own pixels, and on which of two rows its step fits, if any.
function placedMarks(plot, panel) {
  const ends = [-Infinity, -Infinity];
  const distinct = new Map(panel.transitions.map((mark) => [markText(mark) + mark.colour, mark]));
  return [...distinct.values()].sort((one, other) => one.step - other.step).flatMap((mark) => {
    const [x, text] = [plot.valToPos(placeOf(panel, mark.step), "x"), markText(mark)];
    if (x < 0 || x > plot.bbox.width / uPlot.pxRatio + 0.5) return [];
    const row = ends.findIndex((end) => end < x - 3.2 * text.length);
    if (row >= 0) ends[row] = x + 3.2 * text.length;
    return [{ x, text: row < 0 ? "" : text, y: -3 - 10 * row, colour: mark.colour ?? INK }];
  });
}

// What uPlot lacks: the shaded stage, the transitions, and error bars for a line of one or two points.
function drawMarks(plot, panel) {
  const { ctx, bbox } = plot;
  const [width, height] = [bbox.width / uPlot.pxRatio, bbox.height / uPlot.pxRatio];
  const across = (step) => plot.valToPos(placeOf(panel, step), "x");
  const upright = (x, top, bottom) => ctx.stroke(new Path2D(`M${x} ${top}V${bottom}`));
  ctx.save();
  ctx.setTransform(uPlot.pxRatio, 0, 0, uPlot.pxRatio, bbox.left, bbox.top);
  if (panel.stage) {
    const [left, right] = [panel.stage.start, panel.stage.end].map((step) => clamp(across(step), 0, width));
    ctx.fillStyle = "rgba(240, 228, 66, 0.2)";
    ctx.fillRect(left, 0, right - left, height);
  }
  Object.assign(ctx, { lineWidth: 1.2, font: "10px system-ui", textAlign: "center", textBaseline: "alphabetic" }).setLineDash([]);
  for (const line of panel.series.filter((line) => (panel.hasBars || isSparse(line, panel)) && line.low && !line.hidden)) {
    const aside = panel.hasBars ? 2.5 * (panel.series.indexOf(line) - (panel.series.length - 1) / 2) : 0;
    ctx.strokeStyle = `${inTheme(line.colour)}99`;
    line.low.forEach((low, at) => low == null || upright(across(panel.steps[at]) + aside, plot.valToPos(low, "y"), plot.valToPos(line.high[at], "y")));
  }
  ctx.setLineDash(TRANSITION_DASH);
  for (const { x, y, text, colour } of placedMarks(plot, panel)) {
    ctx.strokeStyle = ctx.fillStyle = inTheme(colour);
    upright(x, 0, height);
    ctx.fillText(text, x, y);
  }
  ctx.restore();
}

const pointsOf = (line) => line.value.filter((value) => value != null).length;
const isSparse = (line, panel) => pointsOf(line) <= (panel.ticks?.length ? 1 : 2); // a line would suggest that something is known of the steps between

const fitsUpright = (panel) => panel.unit.length <= (panel.height ?? 210) / 7.5;

function plotOf(holder, panel) {
  const [series, bands, data] = [[{}], [], [panel.steps.map((step) => placeOf(panel, step))]];
  const add = (values, style) => (data.push(values), series.push({ spanGaps: true, points: { show: false }, ...style }));
  for (const line of panel.series) {
    const [stroke, show] = [inTheme(line.colour), !line.hidden];
    const dash = line.follows && panel.dashed ? [5 * uPlot.pxRatio, 4 * uPlot.pxRatio] : undefined;
    const points = { show: pointsOf(line) < 15 && !dash, size: 5, fill: stroke };
    add(line.value, { stroke, show, points, dash, width: isSparse(line, panel) ? 0 : line.width * PIXELS_A_POINT });
    if (line.low && show) {
      if (!isSparse(line, panel) && !panel.hasBars) bands.push({ series: [series.length, series.length + 1], fill: `${stroke}30` });
      for (const edge of [line.high, line.low]) add(edge, { stroke: "transparent" });
    }
  }
  for (const { level, dash, hidden } of panel.baselines) {
    add(panel.steps.map(() => level), { stroke: inTheme(QUIET), show: !hidden, dash: dash.map((length) => length * uPlot.pxRatio) });
  }
  const axis = { stroke: inTheme(QUIET), grid: { stroke: inTheme(GRID), width: 1 }, ticks: { show: false }, font: "11px system-ui", labelFont: "11px system-ui", labelSize: 16 };
  const names = new Map(panel.ticks?.map(([value, name]) => [placeOf(panel, value), name]));
  const splits = names.size ? () => [...names.keys()] : panel.xScale === "log" ? (plot, _, low, high) => logTicks(panel, low, high) : undefined;
  const margin = panel.steps.length === 1 ? 0.5 : names.size ? 0.04 * (data[0].at(-1) - data[0][0]) : 0;
  const valueText = (value) => (value == null ? "" : panel.yScale === "percent" ? `${Math.round(100 * value)}%` : short(value, 4));
  const ownListeners = Object.fromEntries(["mousedown", "mouseup", "mousemove", "mouseenter", "mouseleave", "click", "dblclick"].map((kind) => [kind, () => null]));
  return new uPlot({
    width: holder.clientWidth, height: panel.height ?? (holder.clientWidth > 600 ? 290 : 210), padding: [24, 20, 0, 0], series, bands, legend: { show: false },
    scales: {
      x: { time: false, range: [data[0][0] - margin, data[0].at(-1) + margin] },
      y: panel.yScale === "log" ? { distr: 3 } : panel.limits ? { range: panel.limits } : {},
    },
    axes: [
      { ...axis, label: panel.x, size: 22, ...(splits && { splits }), values: (plot, places) => places.map((at) => names.get(at) ?? short(Math.max(stepAt(panel, at), panel.xScale === "log" ? 0 : -Infinity), 6)) },
      { ...axis, label: fitsUpright(panel) ? panel.unit : "", size: (plot, values) => Math.max(40, ...(values ?? []).map((text) => 10 + 7 * text.length)), values: (plot, values) => values.map(valueText) },
    ],
    cursor: { y: false, bind: ownListeners, points: { show: false } },
    hooks: { draw: [(plot) => drawMarks(plot, panel)] },
  }, data, holder);
}

// With `panel.zoom`, a drag calls it with two steps. Without it, the legend's buttons hide lines. Returns the chart.
function linePanel(holder, panel) {
  if (!fitsUpright(panel)) element("div", holder, panel.unit, "quiet");
  const [frame, legend] = [element("div", holder), element("div", holder, "", "legend")];
  const position = element("output", legend);
  const chart = { plot: null, panel, frame, remove: () => (charts.delete(chart), resizes.disconnect(), darkTheme.removeEventListener("change", draw), chart.plot?.destroy()) };
  let [index, dragStart] = [panel.steps.length - 1, null];
  const entries = [...panel.series, ...panel.baselines].filter((line) => !line.follows).map((line) => {
    const entry = element(panel.zoom ? "span" : "button", legend, "", "entry");
    const swatch = svgElement("path", svgElement("svg", entry, { width: 22, height: 8, "aria-hidden": true }), { d: "M0 4H22", "stroke-width": line.dash ? 1.2 : 3, "stroke-dasharray": line.dash ?? "none" });
    entry.append(` ${line.name}: `);
    const group = [line, ...panel.series.filter((other) => other.follows === line.name)];
    if (!panel.zoom) entry.addEventListener("click", () => (group.forEach((one) => (one.hidden = !one.hidden)), draw()));
    return { line, entry, swatch, value: element("span", entry, "", "value") };
  });
  if (panel.dashed) element("span", legend, `Dashed: ${panel.dashed}`, "quiet");
  if (panel.stage) element("span", legend, `Shaded: ${panel.stage.label}`, "quiet");

  const placeText = (at) => (panel.ticks?.length ? short(panel.steps[at], 6) : whole(panel.steps[at]));
  // A line that was not measured at the chosen step gives its nearest measurement, and says where that is.
  function valueOf(line) {
    const written = (value) => (panel.yScale === "percent" ? `${short(100 * value)}%` : value);
    if (!line.value) return written(line.level);
    const distance = (at) => (line.value[at] == null ? Infinity : Math.abs(placeOf(panel, panel.steps[at]) - placeOf(panel, panel.steps[index])));
    const at = line.value[index] != null ? index : panel.steps.reduce((best, _, at) => (distance(at) < distance(best) ? at : best), 0);
    return line.value[at] == null ? "–" : at === index ? written(line.value[at]) : `${written(line.value[at])} at ${placeText(at)}`;
  }
  function read(at, withCursor = true) {
    index = clamp(at, 0, panel.steps.length - 1);
    position.textContent = `${panel.x} ${panel.ticks?.find(([value]) => value === panel.steps[index])?.[1] ?? placeText(index)}`;
    for (const { line, value } of entries) value.textContent = valueOf(line);
    if (withCursor) chart.plot.setCursor({ left: clamp(chart.plot.valToPos(chart.plot.data[0][index], "x"), 0, chart.plot.over.clientWidth), top: 1 });
  }
  function listen(plot) {
    const across = (event) => clamp(event.clientX - plot.over.getBoundingClientRect().left, 0, plot.over.clientWidth);
    const select = (from, to) => plot.setSelect({ left: Math.min(from, to), width: Math.abs(to - from), top: 0, height: plot.over.clientHeight }, false);
    onArrows(plot.over, panel.title, (columns, rows) => (rows ? false : read(index + columns)));
    plot.over.addEventListener("focus", () => legend.setAttribute("aria-live", "polite"));
    for (const kind of ["pointerdown", "pointermove"]) plot.over.addEventListener(kind, (event) => read(plot.posToIdx(across(event))));
    if (!panel.zoom) return;
    plot.over.addEventListener("pointerdown", (event) => ((dragStart = across(event)), plot.over.setPointerCapture(event.pointerId)));
    plot.over.addEventListener("pointermove", (event) => dragStart == null || select(dragStart, across(event)));
    for (const kind of ["pointerup", "pointercancel"]) {
      plot.over.addEventListener(kind, (event) => {
        const [from, to] = [dragStart ?? across(event), across(event)].sort((one, other) => one - other);
        dragStart = null;
        select(0, 0);
        if (kind === "pointerup" && to - from > LEAST_DRAG) panel.zoom(...[from, to].map((x) => stepAt(panel, plot.posToVal(x, "x"))));
      });
    }
  }
  function draw() {
    if (!frame.clientWidth) return; // it is in a closed section
    chart.plot?.destroy();
    listen((chart.plot = plotOf(frame, panel)));
    for (const { line, entry, swatch } of entries) {
      swatch.setAttribute("stroke", inTheme(line.colour ?? QUIET));
      if (!panel.zoom) entry.setAttribute("aria-pressed", !line.hidden);
    }
    read(index, false);
  }
  const resize = () => (chart.plot ? frame.clientWidth && frame.clientWidth !== chart.plot.width && chart.plot.setSize({ width: frame.clientWidth, height: chart.plot.height }) : draw());
  const resizes = new ResizeObserver(() => requestAnimationFrame(() => frame.isConnected && resize()));
  resizes.observe(frame);
  darkTheme.addEventListener("change", draw);
  if (!holder.closest("details:not([open])")) draw();
  charts.add(chart);
  return chart;
}

function svgElement(tag, parent, attributes = {}, text = "") {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.textContent = text;
  parent?.append(made);
  return made;
}

// Each row is a strip as tall as its name, which may wrap. Returns a function that paints other cells in the same frame.
function heatPanel(holder, panel) {
  const frame = element("div", holder, "", "heat");
  const [width, height] = [panel.columns.length, panel.rows.length];
  const strips = panel.rows.map((name) => {
    element("div", frame, name, "name");
    return Object.assign(element("canvas", element("div", frame, "", "strip")), { width, height: 1 });
  });
  const ticks = element("div", frame, "", "ticks");
  for (const [at, text] of panel.ticks) element("span", ticks, text).style.left = `${(100 * (at + 0.5)) / width}%`;
  element("div", frame, panel.x, "axis");
  const key = element("div", holder, `${panel.unit}: ${short(panel.limits[0])}`, "quiet");
  element("span", key, "", "ramp").style.background = `linear-gradient(to right, ${panel.ramp})`;
  key.append(short(panel.limits[1]), panel.log ? " (log scale)" : "");

  const scaled = panel.log ? (value) => Math.log(Math.max(value, 1e-9)) : (value) => value;
  const [low, high] = panel.limits.map(scaled);
  const marker = Object.assign(document.createElement("div"), { className: "marker" });
  let [row, column] = [0, width - 1];
  function paint(cells) {
    panel.cells = cells;
    cells.forEach((values, down) => values.forEach((value, across) => {
      const brush = strips[down].getContext("2d");
      const share = clamp((scaled(value) - low) / (high - low || 1), 0, 1);
      brush.fillStyle = value == null ? "#ccc" : panel.ramp[Math.round(share * (panel.ramp.length - 1))];
      brush.fillRect(across, 0, 1, 1);
    }));
  }
  function read(down, across, byKey) {
    [row, column] = [clamp(down, 0, height - 1), clamp(across, 0, width - 1)];
    if (marker.previousSibling !== strips[row]) strips[row].after(marker);
    Object.assign(marker.style, { left: `${(100 * column) / width}%`, width: `${100 / width}%` });
    if (byKey) marker.scrollIntoView({ block: "nearest" });
    showTip(marker, `${panel.rows[row]}, ${panel.x} ${panel.columns[column]}: ${short(panel.cells[row][column])}`);
  }
  onArrows(frame, panel.title, (columns, rows) => read(row + rows, column + columns, true));
  for (const kind of ["pointerdown", "pointermove"]) {
    frame.addEventListener(kind, (event) => {
      const down = strips.indexOf(event.target);
      if (down >= 0) read(down, Math.floor((event.offsetX / event.target.clientWidth) * width));
    });
  }
  hideTipOnLeaving(frame);
  paint(panel.cells);
  return paint;
}

function intervalPanel(holder, { intervals, zero, unit }) {
  const list = element("ul", holder, "", "intervals");
  for (const [name, value, interval, at, low, high] of intervals) {
    const row = element("li", list);
    element("div", row, name);
    const track = element("div", row, "", "track");
    element("i", track).style.left = `${zero}%`;
    if (low != null && high != null) Object.assign(element("span", track, "", "interval").style, { left: `${low}%`, right: `${100 - high}%` });
    if (at != null) element("span", track, "", "dot").style.left = `${at}%`;
    element("span", element("div", row, `${value} `, "when"), interval, "quiet");
  }
  element("div", holder, `${unit} (the line is at 0)`, "quiet");
}

function drawFigure(figure) {
  const panels = dataOf(figure);
  const holders = panels.map(() => element("div", figure, "", "panel")); // all first, since they share the width
  panels.forEach((panel, number) => {
    if (panels.length > 1 || panel.title !== panel.unit) element("div", holders[number], panel.title, "title");
    (panel.cells ? heatPanel : panel.intervals ? intervalPanel : linePanel)(holders[number], panel);
  });
}
