// Any curves, on a chart for each unit. The view is the address's query, whose keys are the options of `folscope plot`.

const MOST_RESULTS = 60;
const DEFAULTS = { x: "log", y: "linear", against: "step", marks: "yes", from: "", to: "" };
const shellWord = (word) => (/^[\w@%+:,./-][\w@%+=:,./-]*$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);

let explorer = null;

function startExplorer(section) {
  const part = (name) => section.querySelector(`[data-part=${name}]`);
  const controls = Object.fromEntries(Object.keys(DEFAULTS).map((name) => [name, section.querySelector(`[name=${name}]`)]));
  let [library, byName, armNames, view, shown, rows] = [null, null, [], null, [], []];

  // What the address asks for, as far as this page has it. `missing` names the curves that it lacks.
  function viewInAddress() {
    const query = new URLSearchParams(location.search);
    const asked = query.has("curve") ? [...new Set(query.getAll("curve"))].filter(Boolean) : [library.curves[0].name];
    const arms = armNames.filter((name) => query.getAll("arm").includes(name));
    const view = { curves: asked.filter((name) => byName.has(name)), missing: asked.filter((name) => !byName.has(name)), arms: query.has("arm") ? arms : armNames };
    for (const [name, control] of Object.entries(controls)) {
      control.value = query.get(name) ?? DEFAULTS[name]; // a control drops a value that it does not offer
      view[name] = control.value = control.value || DEFAULTS[name];
    }
    return view;
  }

  function optionsOf(view) {
    const changed = Object.keys(DEFAULTS).filter((name) => view[name] !== DEFAULTS[name]);
    const arms = view.arms.length === armNames.length ? [] : view.arms.length ? view.arms : [""];
    return [...view.curves.map((name) => ["curve", name]), ...arms.map((name) => ["arm", name]), ...changed.map((name) => [name, view[name]])];
  }

  function change(changes) {
    const options = optionsOf({ ...view, ...changes });
    history.replaceState(null, "", `?${new URLSearchParams(options[0]?.[0] === "curve" ? options : [["curve", ""], ...options])}#explore`);
    show();
  }

  // One for each curve in each arm that has it, in the order, colours and words of `folscope plot`.
  function chosenLines() {
    const [from, to] = [view.from === "" ? -Infinity : +view.from, view.to === "" ? Infinity : +view.to];
    const pairs = view.curves.flatMap((name) => library.arms.map((arm, at) => [byName.get(name), arm, byName.get(name).lines[at]]));
    const drawn = pairs.filter(([, arm, line]) => line && view.arms.includes(arm.name));
    return drawn.map(([curve, arm, line], number) => {
      const scale = view.against === "tokens" ? arm.tokensPerStep : 1;
      const kept = [...line.steps.keys()].filter((at) => from <= line.steps[at] * scale && line.steps[at] * scale <= to);
      const colour = drawn.length <= library.colours.length ? library.colours[number] : library.ramp[Math.round((number / (drawn.length - 1)) * (library.ramp.length - 1))];
      const name = [view.curves.length > 1 && curve.label, view.arms.length > 1 && arm.name].filter(Boolean).join(": ") || curve.label;
      const [steps, value, low, high] = [line.steps, line.value, line.low, line.high].map((all) => all && kept.map((at) => all[at]));
      const transitions = view.marks === "yes" ? line.transitions.map((mark) => ({ ...mark, step: mark.step * scale, colour })) : [];
      return { curve, arm, name, colour, steps, places: steps.map((step) => step * scale), value, low, high, transitions, thinned: line.thinned, baselines: line.baselines };
    });
  }

  // As in `folscope plot`: where the arms' baselines differ, the lowest and the highest, each with its arm's name.
  function baselinesOf(lines) {
    return [...new Set(lines.flatMap((line) => Object.keys(line.baselines)))].flatMap((label) => {
      const levels = lines.filter((line) => label in line.baselines).map((line) => ({ name: `${label}: ${line.arm.name}`, level: +line.baselines[label].toPrecision(4) }));
      const [low, high] = [levels.sort((one, other) => one.level - other.level)[0], levels.at(-1)];
      return high.level - low.level <= 1e-3 * Math.abs(high.level) ? [{ ...low, name: label }] : [low, high];
    }).map((baseline, number) => ({ ...baseline, dash: library.dashes[number % library.dashes.length] }));
  }

  function panelOf(lines) {
    const measured = [...new Set(lines.flatMap((line) => line.places))].sort((one, other) => one - other);
    const steps = view.x === "log" && measured[0] === 0 && measured[1] >= 5 && measured.length > 2 ? measured.slice(1) : measured;
    const fits = (value) => (view.y === "log" && !(value > 0) ? null : value);
    const series = lines.map(({ name, colour, places, ...line }) => {
      const rowOf = new Map(places.map((place, at) => [place, at]));
      const [value, low, high] = [line.value, line.low, line.high].map((own) => own && steps.map((step) => fits(own[rowOf.get(step)] ?? null)));
      return { name, colour, width: 1.2, value, low, high };
    });
    const curves = [...new Set(lines.map((line) => line.curve))];
    const { unit } = curves[0];
    const labels = curves.map((curve) => curve.label).join(", ");
    const digits = (from, to) => clamp(Math.ceil(Math.log10(to / (to - from))) + 2, 3, 15);
    return {
      title: labels, x: view.against === "tokens" ? "tokens" : library.counter, xScale: view.x, yScale: view.y, height: 360, steps, series,
      unit: (curves.length === 1 && labels.length < 40 ? labels + (unit && ` (${unit})`) : unit) || "value",
      baselines: curves.length === 1 ? baselinesOf(lines).filter(({ level }) => fits(level) != null) : [],
      transitions: lines.flatMap((line) => line.transitions),
      zoom: (from, to) => change({ from: `${+Math.max(from, 0).toPrecision(digits(from, to))}`, to: `${+to.toPrecision(digits(from, to))}` }),
    };
  }

  function show() {
    view = viewInAddress();
    const lines = chosenLines();
    const panels = [...Map.groupBy(lines, (line) => line.curve.unit).values()].map(panelOf).filter((panel) => panel.series.some(pointsOf));
    const isEmpty = !panels.length;
    shown.forEach((chart) => chart.remove());
    part("chart").replaceChildren();
    shown = panels.map((panel) => linePanel(part("chart"), panel));
    rows = lines.flatMap((line) => line.steps.map((step, at) => [line.arm.name, line.curve.name, step, line.arm.tokensPerStep && step * line.arm.tokensPerStep, line.value[at], line.low?.[at], line.high?.[at]]));
    part("remarks").textContent = [
      view.missing.length && `This page has no curve ${view.missing.join(", ")}.`,
      isEmpty && (!view.curves.length ? "Choose a curve." : !view.arms.length ? "Choose an arm." : "There is nothing to draw in this range, on these axes."),
      view.y === "log" && lines.some((line) => line.value.some((value) => value <= 0)) && "The log axis leaves out values of 0 or less.",
      lines.some((line) => line.thinned) && "A long curve is thinned here and in the CSV. The plot command uses every point.",
    ].filter(Boolean).join(" ");

    const options = optionsOf({ ...view, marks: "yes" }).flatMap(([name, value]) => [`--${name}`, value]);
    const words = ["folscope", "plot", ...library.plotArguments, ...options, ...(lines.some((line) => line.transitions.length) ? [] : ["--no-marks"]), "--out", "figure.pdf"];
    part("command").textContent = words.map(shellWord).join(" ");
    part("exports").hidden = isEmpty;
    part("reset").disabled = view.from === "" && view.to === "";
    part("chosen").replaceChildren();
    for (const name of view.curves) {
      const button = element("button", part("chosen"), `${name} ×`);
      button.setAttribute("aria-label", `Remove ${name}`);
      button.addEventListener("click", () => (change({ curves: view.curves.filter((other) => other !== name) }), part("search").focus()));
    }
    for (const box of section.querySelectorAll("[data-key]")) box.checked = view[box.dataset.key].includes(box.value);
  }

  function checkbox(holder, key, value) {
    const label = element("label", holder);
    const box = Object.assign(element("input", label), { type: "checkbox", value, checked: view[key].includes(value) });
    box.dataset.key = key;
    box.addEventListener("change", () => change({ [key]: box.checked ? [...view[key], value] : view[key].filter((other) => other !== value) }));
    label.append(` ${value} `);
    return label;
  }

  // A word is found by its stem, so that "closing" finds "closed".
  function search() {
    const words = part("search").value.toLowerCase().split(/\s+/).map((word) => word.replace(/(?<=\w{4})(ing|ed|es|e|s)$/, ""));
    const matches = library.curves.filter((curve) => words.every((word) => `${curve.name} ${curve.label} ${curve.words}`.toLowerCase().includes(word)));
    part("results").replaceChildren();
    for (const { name, label, words } of matches.slice(0, MOST_RESULTS)) {
      element("span", checkbox(part("results"), "curves", name), [label !== name && label, words].filter(Boolean).join("; "), "quiet");
    }
    const some = matches.length > MOST_RESULTS ? `The first ${MOST_RESULTS} of ` : "";
    part("count").textContent = `${some}${whole(matches.length)} curve${matches.length === 1 ? "" : "s"}`;
  }

  for (const [name, control] of Object.entries(controls)) {
    control.addEventListener("change", () => change({ [name]: control.value, ...(name === "against" && { from: "", to: "" }) }));
  }
  part("search").addEventListener("input", () => library && search());
  part("reset").addEventListener("click", () => (change({ from: "", to: "" }), controls.from.focus()));
  part("chart").addEventListener("dblclick", () => change({ from: "", to: "" }));
  part("svg").addEventListener("click", () => download("curves.svg", asSvg(shapesOf(shown))));
  part("pdf").addEventListener("click", () => download("curves.pdf", asPdf(shapesOf(shown))));
  part("csv").addEventListener("click", () => download("curves.csv", asCsv([["arm", "curve", library.counter, "tokens", "value", "low", "high"], ...rows])));
  addEventListener("popstate", () => library && show());
  addEventListener("click", (event) => {
    const link = event.target.closest("a[href^='?']");
    if (!link || !library || event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    history.pushState(null, "", link.href);
    show();
    section.scrollIntoView();
    section.focus({ preventScroll: true });
  });

  function listArms() {
    const button = (holder, text, arms, label = `${text} arms`) => Object.assign(element("button", holder, text), { ariaLabel: label, onclick: () => change({ arms }) });
    part("arms").replaceChildren();
    if (armNames.length < 2) return;
    button(part("arms"), "all", armNames);
    button(part("arms"), "none", []);
    for (const name of armNames) {
      const holder = element("span", part("arms"));
      checkbox(holder, "arms", name);
      button(holder, "only", [name], `only ${name}`);
    }
  }

  // The live page loads newer curves. What the reader has typed, and what has the focus, stay as they are.
  async function load(packed) {
    const [before, loaded] = [library, await unpacked(packed).json()];
    const [typed, focused] = [Object.values(controls).map((control) => control.value), [...controlsIn(section)].find(([, one]) => one === document.activeElement)];
    library = loaded;
    [byName, armNames] = [new Map(library.curves.map((curve) => [curve.name, curve])), library.arms.map((arm) => arm.name)];
    show();
    if (before) Object.values(controls).forEach((control, at) => (control.value = typed[at]));
    if (before?.curves.length !== library.curves.length) search();
    if (before?.arms.length !== armNames.length) listArms();
    if (focused && !focused[1].isConnected) controlsIn(section).get(focused[0])?.focus({ preventScroll: true });
  }
  explorer = { load };
  load(section.dataset.library);
}
