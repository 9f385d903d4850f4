// Sample statements and attention under a slider of steps, and the model's attempts.

function slider(holder, steps, show) {
  const label = element("label", holder, "Step ");
  const input = Object.assign(element("input", label), { type: "range", min: 0, max: steps.length - 1, value: steps.length - 1 });
  const shown = element("b", label);
  const update = () => {
    shown.textContent = ` ${whole(steps[input.value])}`;
    input.setAttribute("aria-valuetext", `step ${whole(steps[input.value])}`);
    show(+input.value);
  };
  input.addEventListener("input", update);
  return update;
}

function chooser(holder, name, options, changed) {
  const select = element("select", element("label", holder, `${name} `));
  for (const [value, text] of options) element("option", select, text).value = value;
  select.addEventListener("change", changed);
  return select;
}

const titleOf = (titles, code) => (Object.hasOwn(titles, code) ? titles[code] : code);

function statements(holder, { steps, examples, titles }) {
  const painters = [];
  const update = slider(holder, steps, (step) => painters.forEach((paint) => paint(step)));
  for (const example of examples) {
    element("div", holder, titleOf(titles, example.rule), "quiet");
    const line = element("div", holder, "", "logic");
    const readout = element("output", holder);
    const spans = example.pieces.map((text) => element("span", line, text));
    let [losses, current] = [[], null];
    function read(index) {
      current = clamp(index, 0, spans.length - 1);
      spans.forEach((span, at) => span.classList.toggle("current", at === current));
      readout.textContent = `“${example.pieces[current]}”: ${short(losses[current])} nats`;
    }
    spans.forEach((span, index) => span.addEventListener("pointerenter", () => read(index)));
    onArrows(line, "A statement", (columns, rows) => (rows ? false : read((current ?? 0) + columns)));
    painters.push((step) => {
      losses = example.losses[step];
      spans.forEach((span, index) => (span.style.background = `rgba(230, 120, 0, ${0.6 * Math.min(1, losses[index] / 10)})`));
      if (current != null) read(current);
    });
  }
  update();
}

function attention(holder, { steps, tokens, heads }) {
  let paint = null;
  const cellsAt = (step) => {
    const bytes = atob(heads[head.value].weights[step]);
    return tokens.map((_, row) => tokens.map((_, column) => bytes.charCodeAt(row * tokens.length + column) / 255));
  };
  const head = chooser(holder, "Show", heads.map((one, index) => [index, one.name]), () => update());
  const update = slider(holder, steps, (step) => paint(cellsAt(step)));
  const ramp = Array.from({ length: 32 }, (_, level) => `hsl(205 90% ${97 - 75 * Math.sqrt(level / 31)}%)`);
  const names = tokens.map((token, index) => `${index} “${token}”`);
  const panel = { title: "Attention", x: "to token", ticks: [0, 10, 20, 30].filter((at) => at < tokens.length).map((at) => [at, at]), unit: "attention weight", rows: names, columns: names, cells: cellsAt(0), limits: [0, 1], ramp };
  paint = heatPanel(element("div", holder, "", "panel"), panel);
  update();
}

// The model's part is bold. In a failed attempt the fault is marked, and the reference answer follows.
function attempt(holder, [isRight, kind, prompt, answer, expected, notes], ...remarks) {
  function write(given, [before, marked, after], tag) {
    const isTree = `${given}${before}${marked}${after}`.trim().includes("\n");
    const text = element("div", holder, given && `${given} `, isTree ? "logic scroll tree" : "logic");
    const own = element(tag, text, given ? before : before.replace(/^\n/, ""));
    if (marked) element("mark", own, marked);
    own.append(after);
    overflows.observe(text);
  }
  const heading = element("div", holder, "", "quiet");
  if (isRight != null) element("b", heading, isRight ? "✓ Right " : "✗ Wrong ", isRight ? "supported" : "contradicted");
  heading.append([["right", "wrong"].includes(kind) ? "" : kind, ...remarks].filter(Boolean).join(" · "));
  write(prompt, answer, prompt ? "b" : "span");
  for (const note of notes) element("div", holder, note, "quiet logic");
  if (!expected.length) return;
  element("div", holder, "A right answer:", "quiet");
  write("", expected, "span");
  holder.lastChild.classList.add("expected");
}

const attempts = (holder, rows) => rows.forEach((row) => attempt(Object.assign(element("div", holder, "", "attempt"), { tabIndex: 0 }), row));

function completions(holder, { rows, group, titles }) {
  const AT_ONCE = 6;
  const filters = ["Test set", group, "Outcome"].map((name, column) => {
    const values = [...new Set(rows.map((row) => row[column]))].filter(Boolean);
    const options = values.map((value) => [value, column === 1 ? titleOf(titles, value) : value]).sort((a, b) => a[1].localeCompare(b[1]));
    return options.length ? chooser(holder, name, [["", "any"], ...options], () => show(AT_ONCE)) : {};
  });
  const count = element("output", holder);
  const shown = Object.assign(element("input", holder), { type: "hidden" }); // so that the live page keeps it
  shown.addEventListener("input", () => show(+shown.value));
  const list = element("ul", holder, "", "completions");
  const more = element("button", holder, "Show more");
  more.addEventListener("click", () => {
    const firstNew = +shown.value;
    show(firstNew + 4 * AT_ONCE);
    Object.assign(list.children[firstNew], { tabIndex: -1 }).focus();
  });
  function show(wanted) {
    const matching = rows.filter((row) => filters.every((filter, column) => !filter.value || filter.value === row[column]));
    const first = matching.slice(0, (shown.value = wanted));
    count.textContent = `${first.length} of ${whole(matching.length)}`;
    more.hidden = first.length === matching.length;
    list.replaceChildren();
    for (const [testSet, rule, , row] of first) attempt(element("li", list), row, titleOf(titles, rule), testSet);
  }
  show(AT_ONCE);
}

const DETAILS = { statements, attention, completions, attempts, sample: attempt };
