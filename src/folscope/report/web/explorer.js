// Any curves on one chart. The view is the address's query, whose keys are the options of `folscope plot`.

const MOST_RESULTS = 60;
const DEFAULTS = { x: "log", y: "linear", against: "step", marks: "yes", from: "", to: "" };
const shellWord = (word) => (/^[\w@%+:,./-][\w@%+=:,./-]*$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);

function explorer(section, library) {
  const part = (name) => section.querySelector(`[data-part=${name}]`);
  const controls = Object.fromEntries(Object.keys(DEFAULTS).map((name) => [name, section.querySelector(`[name=${name}]`)]));
  const byName = new Map(library.curves.map((curve) => [curve.name, curve]));
  const armNames = library.arms.map((arm) => arm.name);
  let [view, chart, rows] = [null, null, []];

  // What the address asks for, as far as this page has it. `missing` names the curves that it lacks.
  function viewInAddress() {
    const query = new URLSearchParams(location.search);
    const asked = query.has("curve") ? [...new Set(query.getAll("curve"))].filter(Boolean) : [library.curves[0].name];
    const arms = armNames.filter((name) => query.getAll("arm").includes(name));
    const view = { curves: asked.filter((name) => byName.has(name)), missing: asked.filter((name) => !byName.has(name)), arms: arms.length ? arms : armNames };
    for (const [name, control] of Object.entries(controls)) {
      control.value = query.get(name) ?? DEFAULTS[name]; // a control drops a value that it does not offer
      view[name] = control.value = control.value || DEFAULTS[name];
    }
    return view;
  }

  function optionsOf(view) {
    const changed = Object.keys(DEFAULTS).filter((name) => view[name] !== DEFAULTS[name]);
    const arms = view.arms.length < armNames.length ? view.arms : [];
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
      return { curve, arm, name, colour, steps, places: steps.map((step) => step * scale), value, low, high, transitions, thinned: line.thinned };
    });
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
    const curves = view.curves.map((name) => byName.get(name));
    const units = [...new Set(curves.map((curve) => curve.unit))].filter(Boolean).join(", ");
    const labels = curves.map((curve) => curve.label).join(", ");
    const digits = (from, to) => clamp(Math.ceil(Math.log10(to / (to - from))) + 2, 3, 15);
    return {
      title: labels, x: view.against === "tokens" ? "tokens" : library.counter, xScale: view.x, yScale: view.y, height: 360, steps, series,
      unit: curves.length === 1 && units ? `${labels} (${units})` : units || labels,
      baselines: curves.length === 1 ? curves[0].baselines.filter(({ level }) => fits(level) != null) : [],
      transitions: lines.flatMap((line) => line.transitions),
      zoom: (from, to) => change({ from: `${+Math.max(from, 0).toPrecision(digits(from, to))}`, to: `${+to.toPrecision(digits(from, to))}` }),
    };
  }

  function show() {
    view = viewInAddress();
    const lines = chosenLines();
    const panel = panelOf(lines);
    const isEmpty = !panel.series.some(pointsOf);
    chart?.remove();
    part("chart").replaceChildren();
    chart = isEmpty ? null : linePanel(part("chart"), panel);
    rows = lines.flatMap((line) => line.steps.map((step, at) => [line.arm.name, line.curve.name, step, line.arm.tokensPerStep && step * line.arm.tokensPerStep, line.value[at], line.low?.[at], line.high?.[at]]));
    part("remarks").textContent = [
      view.missing.length && `This page has no curve ${view.missing.join(", ")}.`,
      isEmpty && (view.curves.length ? "There is nothing to draw in this range, on these axes." : "Choose a curve."),
      view.y === "log" && lines.some((line) => line.value.some((value) => value <= 0)) && "The log axis leaves out values of 0 or less.",
      lines.some((line) => line.thinned) && "A long curve is thinned here and in the CSV. The plot command uses every point.",
    ].filter(Boolean).join(" ");

    const options = optionsOf({ ...view, marks: "yes" }).flatMap(([name, value]) => [`--${name}`, value]);
    const words = ["folscope", "plot", ...library.plotArguments, ...options, ...(panel.transitions.length ? [] : ["--no-marks"]), "--out", "figure.pdf"];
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

  function search() {
    const words = part("search").value.toLowerCase().split(/\s+/);
    const matches = library.curves.filter((curve) => words.every((word) => `${curve.name} ${curve.label}`.toLowerCase().includes(word)));
    part("results").replaceChildren();
    for (const { name, label } of matches.slice(0, MOST_RESULTS)) element("span", checkbox(part("results"), "curves", name), label === name ? "" : label, "quiet");
    const shown = matches.length > MOST_RESULTS ? `The first ${MOST_RESULTS} of ` : "";
    part("count").textContent = `${shown}${whole(matches.length)} curve${matches.length === 1 ? "" : "s"}`;
  }

  for (const [name, control] of Object.entries(controls)) {
    control.addEventListener("change", () => change({ [name]: control.value, ...(name === "against" && { from: "", to: "" }) }));
  }
  part("search").addEventListener("input", search);
  part("reset").addEventListener("click", () => (change({ from: "", to: "" }), controls.from.focus()));
  part("chart").addEventListener("dblclick", () => change({ from: "", to: "" }));
  part("svg").addEventListener("click", () => download("curves.svg", asSvg(chart)));
  part("csv").addEventListener("click", () => download("curves.csv", asCsv([["arm", "curve", library.counter, "tokens", "value", "low", "high"], ...rows])));
  addEventListener("popstate", show);
  addEventListener("click", (event) => {
    const link = event.target.closest("a[href^='?']");
    if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    history.pushState(null, "", link.href);
    show();
    section.scrollIntoView();
    section.focus({ preventScroll: true });
  });
  show();
  search();
  for (const name of armNames.length > 1 ? armNames : []) checkbox(part("arms"), "arms", name);
}

const explorerSection = document.getElementById("explore");
if (explorerSection?.dataset.library) unpacked(explorerSection.dataset.library).json().then((library) => explorer(explorerSection, library));
