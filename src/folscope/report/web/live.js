// Polls the live server while the tab is visible. New figures reload the page, but never under the reader's hand.
(() => {
  const POLL_MS = 2000, IDLE_MS = 5000;
  const panel = document.getElementById("live"), status = document.getElementById("live-status");
  const folds = (root) => [...root.querySelectorAll("details")];
  const reportFolds = () => folds(document).filter((fold) => !panel.contains(fold));
  const nameOf = (fold) => fold.querySelector("summary")?.textContent;
  let shown = null, touched = 0;

  const before = JSON.parse(sessionStorage.getItem("live"));
  sessionStorage.removeItem("live");
  if (before) {
    reportFolds().forEach((fold) => { if (before.open.includes(nameOf(fold))) fold.open = true; });
    folds(status).forEach((fold, place) => { fold.open = before.status[place] ?? fold.open; });
    addEventListener("load", () => scrollTo(0, before.scroll));
  }
  for (const type of ["pointerdown", "pointermove", "keydown", "wheel"]) {
    addEventListener(type, () => { touched = Date.now(); }, { capture: true, passive: true });
  }

  function show(state) {
    const open = folds(status).map((fold) => fold.open);
    if (state.status !== shown) {
      status.innerHTML = shown = state.status;  // the server has escaped it
      folds(status).forEach((fold, place) => { fold.open = open[place] ?? fold.open; });
    }
    const isIdle = Date.now() - touched > IDLE_MS || panel.dataset.version === "none";
    if (state.version !== panel.dataset.version && isIdle && document.getElementById("live-follow").checked) {
      const names = reportFolds().filter((fold) => fold.open).map(nameOf);
      sessionStorage.setItem("live", JSON.stringify({ open: names, status: open, scroll: scrollY }));
      location.reload();
    }
  }

  async function poll() {
    if (!document.hidden) {
      const state = await fetch("state").then((response) => response.json()).catch(() => null);
      document.getElementById("live-stopped").hidden = state !== null;
      if (state) show(state);
    }
    setTimeout(poll, POLL_MS);
  }
  poll();
})();
