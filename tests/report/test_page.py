import shutil

import pandas as pd
import pytest
from playwright.sync_api import sync_playwright
from running import folscope, sets

from folscope import open_run

QUIET = (
    "--no-sandbox --disable-gpu --disable-quic --no-first-run "
    "--disable-background-networking --disable-component-update --disable-sync"
)
STUDY_FIGURES = (
    "losses dyck dyck-normalised symbols-by-rule held-out-symbols-early circuits rules held-out-symbols priming"
)


def test_each_figure_comes_in_three_forms_and_plots_the_records(smoke):
    names = {path.stem for path in smoke.glob("figures/*.svg")}
    assert len(names) >= 18 and all((smoke / f"figures/{name}.pdf").read_bytes().startswith(b"%PDF") for name in names)
    drawn = pd.read_csv(smoke / "figures/held-out-rules.csv").query("panel == 'C9' and line == 'held-out rule'")
    stored = open_run(smoke).metrics().query("rule == 'C9' and metric == 'loss' and symbol.isna()")
    assert drawn.value.tolist() == pytest.approx(stored.value.tolist())
    assert (drawn.high - drawn.value).tolist() == pytest.approx(stored.stderr.tolist())


@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
def test_the_page_works_offline_on_a_narrow_screen_with_a_run_named_script(smoke, tmp_path):
    (tmp_path / "prose.txt").write_text("It rained all day. " * 500)
    primed = tmp_path / "=<script>"
    folscope(
        "run",
        "smoke",
        "--out",
        primed,
        "--no-report",
        "--corpus",
        smoke / "corpus",
        *sets(train__prose=tmp_path / "prose.txt", train__stop_at=25),
    )
    report = folscope("report", smoke, primed, "--out", tmp_path / "both").out.strip()
    assert "<!--  priming -->" in (tmp_path / "both/figures/priming.svg").read_text("utf-8").replace(
        "<!-- p", "<!--  p"
    )
    assert "'=<script>" in set(pd.read_csv(tmp_path / "both/figures/priming.csv").line)

    with sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET.split()).new_page(
            viewport={"width": 375, "height": 700}
        )
        faults, requests = [], []
        page.on("console", lambda message: faults.append(message.text))
        page.on("pageerror", faults.append)
        page.on("request", lambda request: requests.append(request.url))
        page.goto(f"file://{report}")
        assert faults == [] and [url for url in requests if not url.startswith("data:")] == [f"file://{report}"]
        assert "=<script>" in page.inner_text("h1") and page.locator("script").count() == 0
        assert "has reached step 25 of 30" in page.inner_text("body")
        drawn = page.evaluate(
            "Object.fromEntries([...document.images].map(i => [i.closest('figure').id, i.naturalWidth]))"
        )
        assert set(STUDY_FIGURES.split()) <= set(drawn) and min(drawn.values()) > 500
        assert page.evaluate("document.documentElement.scrollWidth") <= 375
        links = page.evaluate("[...document.links].map(a => a.getAttribute('href'))")
        assert all(link.startswith("#") or (tmp_path / "both" / link).is_file() for link in links)


@pytest.mark.parametrize(
    "settings", [{"probes__cheap_points": 0, "probes__expensive_points": 0}, {"train__stop_at": 0}]
)
def test_a_run_with_no_probes_or_no_steps_has_a_report(settings, corpus_folder, tmp_path):
    folscope("run", "smoke", "--out", tmp_path, "--corpus", corpus_folder, *sets(**settings))
    assert "What was learned when" in (tmp_path / "report.html").read_text("utf-8")
