"""The pages in Chromium, each copied away from its folder."""

import contextlib
import shutil

import pandas as pd
import pytest
from playwright.sync_api import expect, sync_playwright
from running import folscope

from folscope import open_run

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
QUIET = (
    "--no-sandbox --disable-gpu --disable-quic --no-first-run "
    "--disable-background-networking --disable-component-update --disable-sync"
)
HOSTILE = "=<img src=x onerror=alert(1)>"
STUDY_FIGURES = "dyck dyck-normalised symbols-by-rule held-out-symbols-early circuits rules held-out-symbols priming"
SWEEP = """
extends = "smoke"
seeds = 2
prose = "prose.txt"
train.steps = 14
[arms.main]
[arms.primed]
seeds = 1
sources.prose.kind = "prose"
train.stages = [{ steps = 4, mix = { prose = 1 } }, { mix = { corpus = 1 } }]
[arms.slow]
seeds = 1
train.rate = 1e-4
"""
# Whatever reaches past the screen must be in a box that scrolls.
CUT_OFF = """[...document.querySelectorAll("body *")].filter(
    (one) => one.getBoundingClientRect().right > innerWidth + 1 && !one.closest(".scroll")
).map((one) => one.outerHTML.slice(0, 80))"""


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET.split())


@pytest.fixture(scope="module")
def sweep(made_once, tmp_path_factory):
    inputs = tmp_path_factory.mktemp("inputs")
    (inputs / "prose.txt").write_text("It rained all day. " * 500)
    (inputs / "sweep.toml").write_text(SWEEP)
    return made_once(HOSTILE, "sweep", inputs / "sweep.toml", "--jobs", 1)


@contextlib.contextmanager
def opened(browser, folder, elsewhere, width=1280, **options):
    url = shutil.copy(folder / "report.html", elsewhere / "alone.html").as_uri()
    page = browser.new_page(viewport={"width": width, "height": 800}, **options)
    faults, requests = [], []
    page.on("console", lambda message: faults.append(message.text))
    page.on("pageerror", faults.append)
    page.on("dialog", faults.append)
    page.on("request", lambda request: requests.append(request.url))
    page.goto(url)
    yield page
    page.close()
    assert faults == [] and [other for other in requests if not other.startswith(("data:", "blob:"))] == [url]


def unfold(page):
    page.evaluate("document.querySelectorAll('details').forEach((one) => (one.open = true))")
    page.wait_for_function("() => [...document.querySelectorAll('.panel')].every((one) => one.querySelector('canvas'))")


@pytest.mark.parametrize("folder", ["small_laptop", "sweep"])
@pytest.mark.parametrize(("width", "theme"), [(1280, "light"), (1280, "dark"), (390, "light"), (390, "dark")])
def test_a_page_is_whole_at_each_width_and_in_each_theme(browser, request, tmp_path, folder, width, theme):
    with opened(browser, request.getfixturevalue(folder), tmp_path, width, color_scheme=theme) as page:
        unfold(page)
        assert page.evaluate(CUT_OFF) == []
        red = int(page.evaluate("getComputedStyle(document.body).backgroundColor")[4:].split(",")[0])
        assert (red < 128) == (theme == "dark")
        targets = page.evaluate("[...document.querySelectorAll('a[href^=\"#\"]')].map((link) => link.hash.slice(1))")
        assert set(targets) <= set(page.evaluate("[...document.querySelectorAll('[id]')].map((one) => one.id)"))
        page.keyboard.press("End")
        expect(page.locator("nav")).to_be_in_viewport()


def test_a_sweep_has_the_studys_figures_and_its_name_stays_text(browser, sweep, tmp_path):
    with opened(browser, sweep, tmp_path) as page:
        assert page.inner_text("h1") == HOSTILE and "in 2 seeds" in page.inner_text("body")
        assert all(page.locator(f"figure#{name}").count() == 1 for name in STUDY_FIGURES.split())


def test_a_logs_hostile_names_stay_text(browser, tmp_path):
    name = "</script><script>alert(1)</script>"
    pd.DataFrame({"step": range(1, 30), name: range(29), HOSTILE: 1.5}).to_csv(tmp_path / "log.csv", index=False)
    folscope("report", tmp_path / "log.csv", "--out", tmp_path / "out")
    with opened(browser, tmp_path / "out", tmp_path) as page:
        unfold(page)
        assert name in page.inner_text("body") and HOSTILE in page.inner_text("body")
    assert f"'{HOSTILE}" in next(tmp_path.glob("out/figures/*.csv")).read_text()


def test_one_run_has_no_word_of_arms_and_keeps_its_downloads(browser, small_laptop, tmp_path):
    with opened(browser, small_laptop, tmp_path) as page:
        assert not {"arm", "arms"} & set(page.inner_text("body").split())
        for file in ("figures/skills.pdf", "tables/completions.csv"):
            with page.expect_download() as download:
                page.locator(f'a[href="{file}"]').press("Enter")
            assert download.value.path().read_bytes() == (small_laptop / file).read_bytes()


def test_a_figure_gives_the_records_to_keys_pointer_and_touch(browser, small_laptop, tmp_path):
    values = open_run(small_laptop).curve("validation/name_loss/repeated_predicate").values
    with opened(browser, small_laptop, tmp_path, has_touch=True) as page:
        panel = page.locator("#skills .panel").first
        plot, shown = panel.locator(".u-over"), panel.locator(".u-value").nth(1)
        plot.press("ArrowLeft")
        expect(shown).to_have_text(f"{values.iloc[-2]:.4g}")
        plot.hover(position={"x": 1, "y": 20})
        expect(shown).to_have_text(f"{values.loc[5]:.4g}")  # the axis begins at probes.first_step
        plot.tap(position={"x": plot.bounding_box()["width"] - 1, "y": 20})
        expect(shown).to_have_text(f"{values.iloc[-1]:.4g}")


def test_the_sliders_and_the_filters_work_by_keyboard(browser, small_laptop, tmp_path):
    stored = pd.read_parquet(max(small_laptop.glob("completions/conclusions/*")))
    with opened(browser, small_laptop, tmp_path) as page:
        for kind, target in [("statements", ".logic"), ("attention", "canvas")]:
            explorer = page.locator(f"[data-explorer={kind}]")
            explorer.locator(target).first.press("ArrowDown" if kind == "attention" else "ArrowRight")
            if kind == "attention":
                for _ in range(45):
                    explorer.locator(target).press("ArrowLeft")
            at_the_end = explorer.locator("output").first.inner_text()
            explorer.locator("input").press("Home")
            expect(explorer.locator("label b")).to_have_text("0")
            expect(explorer.locator("output").first).not_to_have_text(at_the_end)
        completions = page.locator("[data-explorer=completions]")
        completions.locator("select").first.select_option("the corpus's rules")  # so short a run misses some
        completions.locator("select").nth(1).select_option("MP")
        prompts = [text.split("⊨")[0] for text in completions.locator(".logic").all_inner_texts() if "⊨" in text]
        assert sorted(prompts) == sorted(text.split("⊨")[0] for text in stored.prompt[stored.rule == "MP"])
