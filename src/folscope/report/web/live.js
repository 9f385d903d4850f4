// Starts the page. The live one then polls its server while the tab is visible, and updates in place.

function start(root) {
  for (const chart of charts) if (!chart.frame.isConnected) chart.remove();
  root.querySelectorAll(".panels").forEach(drawFigure);
  for (const holder of root.querySelectorAll("[data-details]")) DETAILS[holder.dataset.details](holder, dataOf(holder));
  root.querySelectorAll(".scroll").forEach((box) => overflows.observe(box));
  root.querySelectorAll("[data-tip]").forEach(giveTip);
  if (root.querySelector("#explore")) startExplorer(root.querySelector("#explore"));
}
start(document);
markTerms();
reveal(location.hash);

// Names what a reader can change or focus by its nearest id and its place there, which a new drawing keeps.
function controlsIn(root) {
  const counts = {};
  return new Map([...root.querySelectorAll("details, summary, a, input, select, button, [tabindex]")].map((control) => {
    const kind = `${control.closest("[id]").id} ${control.tagName}`;
    return [`${kind} ${(counts[kind] = (counts[kind] ?? 0) + 1)}`, control];
  }));
}

// Puts new content in a part, and gives it the old one's folds, filters, sliders, hidden lines and focus.
function replace(part, ...content) {
  const [before, focused] = [controlsIn(part), document.activeElement];
  const pairs = () => [...controlsIn(part)].flatMap(([name, control]) => (before.has(name) ? [[before.get(name), control]] : []));
  part.replaceChildren(...content);
  for (const [old, control] of pairs()) if (old.open !== undefined) control.open = old.open;
  start(part);
  for (const [old, control] of pairs()) {
    const isAtTheEnd = old.type === "range" && old.value === old.max;
    if (old.matches("input, select") && old.value !== control.value && !isAtTheEnd) {
      control.value = old.value;
      control.dispatchEvent(new Event(control.options ? "change" : "input"));
    }
    if (old.getAttribute("aria-pressed") === "false") control.click();
  }
  pairs().find(([old]) => old === focused)?.[1].focus({ preventScroll: true });
}

function showReport(text, isFirst) {
  const page = new DOMParser().parseFromString(text, "text/html");
  const inView = [...document.querySelectorAll("main [id]")].find((one) => one.getBoundingClientRect().top > 0);
  const top = inView?.getBoundingClientRect().top;
  for (const part of page.querySelectorAll("[data-drawn]")) {
    if (explorer && part.querySelector("#explore")) explorer.load(part.querySelector("#explore").dataset.library);
    else replace(document.getElementById(part.id), ...part.childNodes);
  }
  markTerms();
  if (isFirst) reveal(location.hash)?.scrollIntoView();
  else if (scrollY) scrollBy(0, document.getElementById(inView?.id)?.getBoundingClientRect().top - top || 0);
}

function follow(form, status) {
  const shown = { version: "none" };
  const { command, snapshot, text } = form.elements;
  function offer(select, options) {
    const chosen = select.value;
    select.replaceChildren(...options.map(([value, name]) => new Option(name, value, false, value === chosen)));
  }
  function show({ trial, ...state }) {
    if (state.status !== shown.status) replace(status, ...new DOMParser().parseFromString((shown.status = state.status), "text/html").body.childNodes);
    if (JSON.stringify(trial) === JSON.stringify(shown.trial)) return;
    const runs = Object.entries((shown.trial = trial).snapshots);
    offer(command, Object.keys(trial.examples).map((name) => [name, name]));
    offer(snapshot, runs.flatMap(([run, steps]) => [null, ...steps.toReversed()].map((step) => [JSON.stringify({ run, step }), `${runs[1] ? `${run}, ` : ""}${step == null ? "the latest snapshot" : `step ${whole(step)}`}`])));
    command.dispatchEvent(new Event("change"));
    form.hidden = !command.value;
  }
  command.addEventListener("change", () => (text.placeholder = shown.trial.examples[command.value] ?? ""));
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    const tried = Object.assign(document.getElementById("tried"), { textContent: "The model is answering…" });
    const body = JSON.stringify({ ...JSON.parse(snapshot.value), command: command.value, text: text.value });
    const reply = await fetch("try", { method: "POST", body }).then((response) => response.json()).catch(() => ({ error: "The server gave no answer." }));
    tried.textContent = reply.error ?? "";
    if (reply.attempt) attempt(tried, reply.attempt);
  });
  async function update() {
    const state = await fetch("state").then((response) => response.json()).catch(() => null);
    document.getElementById("live-stopped").hidden = state !== null;
    if (!state) {
      status.querySelector(".state")?.replaceChildren("Last seen:");
      form.hidden = true;
      return Object.assign(shown, { status: null, trial: null });
    }
    show(state);
    if (state.version === shown.version || !document.getElementById("live-follow").checked) return;
    const page = await fetch("drawn.html").then((response) => response.text()).catch(() => null);
    if (!page) return;
    showReport(page, shown.version === "none");
    shown.version = state.version;
  }
  const poll = () => Promise.resolve(document.hidden || update()).finally(() => setTimeout(poll, shown.version === "none" ? 500 : 2000));
  poll();
}
if (document.getElementById("live")) follow(document.getElementById("try"), document.getElementById("live-status"));
