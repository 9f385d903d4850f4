// Downloads come from the page itself, so that they work when the page has been sent alone.

function unpacked(base64) {
  const zipped = new Blob([Uint8Array.from(atob(base64), (letter) => letter.charCodeAt(0))]);
  return new Response(zipped.stream().pipeThrough(new DecompressionStream("gzip")));
}

function download(name, blob) {
  Object.assign(document.createElement("a"), { href: URL.createObjectURL(blob), download: name }).click();
}

for (const link of document.querySelectorAll("a[data-gzip]")) {
  link.addEventListener("click", async (event) => {
    event.preventDefault();
    download(link.getAttribute("href").split("/").pop(), await unpacked(link.dataset.gzip).blob());
  });
}

// Text that a spreadsheet would take for a formula gets a leading apostrophe.
function asCsv(rows) {
  const cell = (value) => (typeof value === "string" ? `"${value.replace(/^[=+@\t\r-]./s, "'$&").replaceAll('"', '""')}"` : value ?? "");
  return new Blob(rows.map((row) => `${row.map(cell).join(",")}\n`), { type: "text/csv" });
}

// A chart as it is on the screen, but always in the light theme. uPlot keeps each axis's ticks in `_splits` and `_values`.
function asSvg({ plot, panel }) {
  const [left, top, width, height] = ["left", "top", "width", "height"].map((side) => plot.bbox[side] / uPlot.pxRatio);
  const lines = [...panel.series, ...panel.baselines];
  const size = { width: plot.width, height: plot.height + 16 * lines.length + 8 };
  const svg = svgElement("svg", null, { ...size, viewBox: `0 0 ${size.width} ${size.height}`, "font-family": "sans-serif", "font-size": 11 });
  svgElement("rect", svg, { ...size, fill: "white" });
  const area = svgElement("g", svg, { transform: `translate(${left} ${top})` });
  const text = (x, y, words, more) => svgElement("text", area, { x, y, fill: INK[0], "text-anchor": "middle", ...more }, words);
  const path = (d, stroke, more) => svgElement("path", area, { d, stroke, fill: "none", ...more });
  const points = (values) => values.flatMap((value, at) => (value == null ? [] : [[plot.valToPos(plot.data[0][at], "x"), plot.valToPos(value, "y")].map((place) => place.toFixed(1))]));

  plot.axes.forEach((axis, isOfValues) => axis._splits.forEach((split, number) => {
    const at = plot.valToPos(split, isOfValues ? "y" : "x");
    path(isOfValues ? `M0 ${at}H${width}` : `M${at} 0V${height}`, GRID[0]);
    text(...(isOfValues ? [-6, at + 4] : [at, height + 15]), axis._values[number], isOfValues && { "text-anchor": "end" });
  }));
  text(width / 2, height + 32, panel.x);
  text(-height / 2, 13 - left, panel.unit, { transform: "rotate(-90)" });
  lines.forEach((line, number) => {
    const colour = (line.colour ?? QUIET)[0];
    const style = { "stroke-width": (line.width ?? 0.9) * PIXELS_A_POINT, "stroke-dasharray": line.dash ?? "none" };
    const own = points(line.value ?? panel.steps.map(() => line.level));
    const [lows, highs] = [line.low, line.high].map((edge) => points(edge ?? []));
    if (line.value && isSparse(line)) lows.forEach((low, at) => highs[at] && path(`M${low}L${highs[at]}`, colour));
    else if (own.length) path(`M${own.join("L")}`, colour, style);
    if (lows.length > 2) path(`M${[...lows, ...highs.reverse()].join("L")}Z`, "none", { fill: colour, opacity: 0.19 });
    for (const [cx, cy] of line.value && own.length < 15 ? own : []) svgElement("circle", area, { cx, cy, r: 2.5, fill: colour });
    path(`M0 ${height + 48 + 16 * number}h22`, colour, style);
    text(28, height + 52 + 16 * number, line.name, { "text-anchor": "start" });
  });
  for (const mark of placedMarks(plot, panel)) {
    path(`M${mark.x} 0V${height}`, mark.colour[0], { "stroke-dasharray": TRANSITION_DASH });
    text(mark.x, mark.y, mark.text, { fill: mark.colour[0], "font-size": 10 });
  }
  return new Blob([new XMLSerializer().serializeToString(svg)], { type: "image/svg+xml" });
}
