// Downloads come from the page itself, so that they work when the page has been sent alone.

function unpacked(base64) {
  const zipped = new Blob([Uint8Array.from(atob(base64), (letter) => letter.charCodeAt(0))]);
  return new Response(zipped.stream().pipeThrough(new DecompressionStream("gzip")));
}

function download(name, blob) {
  Object.assign(document.createElement("a"), { href: URL.createObjectURL(blob), download: name }).click();
}

addEventListener("click", async (event) => {
  const link = event.target.closest("a[data-gzip]");
  if (!link) return;
  event.preventDefault();
  download(link.getAttribute("href").split("/").pop(), await unpacked(link.dataset.gzip).blob());
});

// Text that a spreadsheet would take for a formula gets a leading apostrophe.
function asCsv(rows) {
  const cell = (value) => (typeof value === "string" ? `"${value.replace(/^[=+@\t\r-]./s, "'$&").replaceAll('"', '""')}"` : value ?? "");
  return new Blob(rows.map((row) => `${row.map(cell).join(",")}\n`), { type: "text/csv" });
}

// Charts as they are on the screen, one below the other and in the light theme, as paths and texts in pixels.
// uPlot keeps each axis's ticks in `_splits` and `_values`.
function shapesOf(shown) {
  const picture = { width: shown[0].plot.width, height: 0, paths: [], texts: [] };
  for (const { plot, panel } of shown) {
    const [left, top, width, height] = ["left", "top", "width", "height"].map((side) => plot.bbox[side] / uPlot.pxRatio);
    const placed = ([x, y]) => [left + x, picture.height + top + y].map((at) => +at.toFixed(1));
    const path = (points, colour, more) => points.length && picture.paths.push({ points: points.map(placed), colour, width: 1, dash: [], ...more });
    const text = (x, y, words, more) => words && picture.texts.push({ at: placed([x, y]), words, colour: INK[0], anchor: 0.5, ...more });
    const points = (values) => values.flatMap((value, at) => (value == null ? [] : [[plot.valToPos(plot.data[0][at], "x"), plot.valToPos(value, "y")]]));
    plot.axes.forEach((axis, isOfValues) => axis._splits.forEach((split, number) => {
      const at = plot.valToPos(split, isOfValues ? "y" : "x");
      path(isOfValues ? [[0, at], [width, at]] : [[at, 0], [at, height]], GRID[0]);
      text(...(isOfValues ? [-6, at + 4] : [at, height + 15]), axis._values[number], isOfValues && { anchor: 1 });
    }));
    text(width / 2, height + 32, panel.x);
    text(13 - left, height / 2, panel.unit, { isUpright: true });
    let down = height + 48;
    for (const line of [...panel.series, ...panel.baselines]) {
      const [colour, style] = [(line.colour ?? QUIET)[0], { width: (line.width ?? 0.9) * PIXELS_A_POINT, dash: line.dash ?? [] }];
      const [own, lows, highs] = [line.value ?? panel.steps.map(() => line.level), line.low ?? [], line.high ?? []].map(points);
      if (line.value && isSparse(line, panel)) lows.forEach((low, at) => highs[at] && path([low, highs[at]], colour));
      else path(own, colour, style);
      if (lows.length > 2) path([...lows, ...highs.reverse()], colour, { isBand: true });
      for (const dot of line.value && own.length < 15 ? own : []) path([dot, dot], colour, { width: 5 });
      path([[0, down], [22, down]], colour, style);
      for (const row of line.name.match(new RegExp(`\\S.{0,${Math.floor(width / 7)}}(?=\\s|$)|\\S+`, "g")) ?? []) text(28, (down += 16) - 12, row, { anchor: 0 });
    }
    for (const mark of placedMarks(plot, panel)) {
      path([[mark.x, 0], [mark.x, height]], mark.colour[0], { dash: TRANSITION_DASH });
      text(mark.x, mark.y, mark.text, { colour: mark.colour[0] });
    }
    picture.height += top + down;
  }
  return picture;
}

function asSvg({ width, height, paths, texts }) {
  const svg = svgElement("svg", null, { width, height, viewBox: `0 0 ${width} ${height}`, "font-family": "sans-serif", "font-size": 11, "stroke-linecap": "round" });
  svgElement("rect", svg, { width, height, fill: "white" });
  for (const { points, colour, width, dash, isBand } of paths) {
    svgElement("path", svg, { d: `M${points.join("L")}`, ...(isBand ? { fill: colour, opacity: 0.19 } : { fill: "none", stroke: colour, "stroke-width": width, "stroke-dasharray": dash.join() || "none" }) });
  }
  for (const { at, words, colour, anchor, isUpright } of texts) {
    svgElement("text", svg, { transform: `translate(${at}) rotate(${isUpright ? -90 : 0})`, fill: colour, "text-anchor": ["start", "middle", "end"][2 * anchor] }, words);
  }
  return new Blob([new XMLSerializer().serializeToString(svg)], { type: "image/svg+xml" });
}

// A PDF's built-in font has only Latin letters, so a text with any other, such as ∧, is drawn as a fine stencil.
function pdfText(words, anchor) {
  const [FINE, brush] = [8, document.createElement("canvas").getContext("2d")];
  const hex = (bytes) => bytes.map((byte) => byte.toString(16).padStart(2, "0")).join("");
  const font = (brush.font = `${11 * FINE}px Helvetica, Arial, "Liberation Sans", sans-serif`);
  const [width, height] = [8 * Math.ceil(brush.measureText(words).width / 8), 16 * FINE];
  const shift = `1 0 0 1 ${(-anchor * width) / FINE} 0 cm`;
  if (/^[ -~\u00a0-\u00ff]*$/.test(words)) return `${shift} BT /F 11 Tf <${hex([...words].map((letter) => letter.charCodeAt(0)))}> Tj ET`;
  Object.assign(brush.canvas, { width, height });
  Object.assign(brush, { font }).fillText(words, 0, 12 * FINE);
  const { data } = brush.getImageData(0, 0, width, height);
  const bytes = Array.from({ length: data.length / 32 }, (_, at) => [0, 1, 2, 3, 4, 5, 6, 7].reduce((byte, bit) => 2 * byte + (data[32 * at + 4 * bit + 3] < 128), 0));
  return `${shift} ${width / FINE} 0 0 16 0 -4 cm BI /W ${width} /H ${height} /IM true /F /AHx ID ${hex(bytes)}> EI`;
}

function asPdf({ width, height, paths, texts }) {
  const rgb = (colour) => colour.match(/\w\w/g).map((part) => (parseInt(part, 16) / 255).toFixed(3)).join(" ");
  const content = [
    `0.75 0 0 -0.75 0 ${0.75 * height} cm 1 J 1 j`,
    ...paths.map(({ points, colour, width, dash, isBand }) => {
      const line = points.map(([x, y], at) => `${x} ${y} ${at ? "l" : "m"}`).join(" ");
      return isBand ? `q /Band gs ${rgb(colour)} rg ${line} f Q` : `${rgb(colour)} RG ${width} w [${dash.join(" ")}] 0 d ${line} S`;
    }),
    ...texts.map(({ at, words, colour, anchor, isUpright }) => `q ${rgb(colour)} rg ${isUpright ? "0 -1 -1 0" : "1 0 0 -1"} ${at.join(" ")} cm ${pdfText(words, anchor)} Q`),
  ].join("\n");
  const resources = "/Font << /F << /Type /Font /Subtype /Type1 /BaseFont /Helvetica /Encoding /WinAnsiEncoding >> >> /ExtGState << /Band << /ca 0.19 >> >>";
  const objects = [
    "<< /Type /Catalog /Pages 2 0 R >>",
    "<< /Type /Pages /Kids [3 0 R] /Count 1 >>",
    `<< /Type /Page /Parent 2 0 R /MediaBox [0 0 ${0.75 * width} ${0.75 * height}] /Contents 4 0 R /Resources << ${resources} >> >>`,
    `<< /Length ${content.length} >>\nstream\n${content}\nendstream`,
  ];
  let [file, offsets] = ["%PDF-1.4\n", "xref\n0 5\n0000000000 65535 f \n"];
  objects.forEach((object, number) => {
    offsets += `${`${file.length}`.padStart(10, "0")} 00000 n \n`;
    file += `${number + 1} 0 obj\n${object}\nendobj\n`;
  });
  return new Blob([`${file}${offsets}trailer\n<< /Size 5 /Root 1 0 R >>\nstartxref\n${file.length}\n%%EOF\n`], { type: "application/pdf" });
}
