"""The pages in Chromium and Firefox, each copied away from its folder."""

import multiprocessing
import os
import re
import shlex
import shutil
import signal
import subprocess
import time
from contextlib import contextmanager
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
import tiny_task
from browsers import Browser
from recorded import history, ramp
from running import folscope
from selenium.webdriver import Keys

from folscope import open_run, watch
from folscope.analysis.arms import Arm
from folscope.analysis.evidence import of_mean
from folscope.analysis.verdicts import Judged
from folscope.report.chapters import Additions, ClaimSection
from folscope.report.page import write_report
from folscope.store.report_folder import ReportFolder

HOSTILE = "=<img src=x onerror=alert(1)>"
SCRIPT = "</script><script>alert('$1')</script>"
STEPS = np.arange(10, 1001, 10)
STUDY_FIGURES = "dyck dyck-normalised symbols-by-rule held-out-symbols-early circuits rules held-out-symbols priming"
SWEEP = """
extends = "smoke"
seeds = 2
prose = "prose.txt"
train.steps = 14
eval = { examples = 8, per_rule = 1, dyck_types = 2, dyck_strings = 2 }
probes.cheap_points = 2
[arms.main]
[arms.primed]
seeds = 1
sources.prose.kind = "prose"
train.stages = [{ steps = 4, mix = { prose = 1 } }, { mix = { corpus = 1 } }]
"""
# Whatever reaches past the screen must be in a box that says that it scrolls, or in the menu.
CUT_OFF = """[...document.querySelectorAll("main *")].filter(
    (one) => one.getBoundingClientRect().right > innerWidth + 1 && !one.closest(".overflows")
).map((one) => one.outerHTML.slice(0, 80))"""
TOOLTIP = "document.querySelector('#the-tooltip:not([hidden])')?.textContent"
PIXELS = "document.querySelector(arguments[0]).toDataURL()"
in_chromium = pytest.mark.parametrize("browser", ["chromium"], indirect=True)
in_both = pytest.mark.parametrize("browser", ["chromium", "firefox"], indirect=True)


@pytest.fixture(scope="module")
def started_browsers():
    started = {}
    yield started
    for browser in started.values():
        browser.driver.quit()


@pytest.fixture
def browser(request, started_browsers, tmp_path_factory):
    if request.param not in started_browsers:
        started_browsers[request.param] = Browser(request.param, tmp_path_factory.mktemp("downloads"))
    browser = started_browsers[request.param]
    yield browser
    assert browser.value("faults") == []
    browser.driver.get("about:blank")


@pytest.fixture
def alone(tmp_path):
    return lambda folder: shutil.copy(folder / "report.html", tmp_path / "alone.html").as_uri()


@pytest.fixture(scope="module")
def sweep(made_once, tmp_path_factory):
    inputs = tmp_path_factory.mktemp("inputs")
    (inputs / "prose.txt").write_text("It rained all day. " * 500)
    (inputs / "sweep.toml").write_text(SWEEP)
    return made_once(HOSTILE, "sweep", inputs / "sweep.toml", "--jobs", 1)


@pytest.fixture(scope="module")
def half_done(tmp_path_factory):
    return tiny_task.run(tmp_path_factory.mktemp("task") / "run", {"train.stop_at": 6}).path


@pytest.fixture(scope="module")
def task(half_done, tmp_path_factory):
    out = tmp_path_factory.mktemp("task-page")
    folscope("report", half_done, "--out", out)
    return out


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    """Its page. The curve `rising` equals the step."""
    folder = tmp_path_factory.mktemp("log")
    curves = {"step": STEPS, "rising": STEPS, SCRIPT: 100 + 500 * (STEPS > 300), HOSTILE: 1.5}
    pd.DataFrame(curves).to_csv(folder / "my log.csv", index=False)
    folscope("report", folder / "my log.csv", "--out", folder / "out")
    return folder / "out"


def assert_is_whole(browser, theme):
    browser.until(lambda: not browser.value(CUT_OFF))
    red = int(browser.value("getComputedStyle(document.body).backgroundColor")[4:].split(",")[0])
    assert (red < 128) == (theme == "dark")
    ids = browser.value("[...document.querySelectorAll('[id]')].map((one) => one.id)")
    targets = browser.value("[...document.querySelectorAll('a[href^=\"#\"]')].map((link) => link.hash.slice(1))")
    assert len(set(ids)) == len(ids) and set(targets) <= set(ids)


@in_both
def test_a_tasks_page_is_whole_and_accessible_at_each_width_and_in_each_theme(browser, task, alone):
    browser.open(alone(task))
    browser.unfold()
    for width, theme in [(1280, "light"), (1280, "dark"), (320, "dark"), (320, "light")]:
        browser.set_screen(width, theme)
        assert_is_whole(browser, theme)
        assert browser.axe_violations() == []
    browser.value("document.querySelector('nav a[href=\"#trust\"]').click()")
    assert 0 < browser.box("nav")["bottom"] <= browser.box("#trust h2")["top"] < 400


@in_chromium
@pytest.mark.parametrize(("folder", "width", "theme"), [("small_laptop", 320, "dark"), ("sweep", 1280, "light")])
def test_the_studys_pages_are_whole_and_accessible(browser, request, alone, folder, width, theme):
    browser.open(alone(request.getfixturevalue(folder)), width, theme)
    assert browser.axe_violations() == []
    browser.unfold()
    assert_is_whole(browser, theme)
    text = browser.value("document.body.innerText")
    if folder == "sweep":
        assert browser.texts("h1") == [HOSTILE] and "in 2 seeds" in text
        assert all(len(browser.texts(f"figure#{name}")) == 1 for name in STUDY_FIGURES.split())
    else:
        assert not {"arm", "arms"} & set(text.split())


def assert_is_pdf_with(file, words, points):
    """Its table of objects is right, and it has these words and two lines of so many points."""
    pdf = file.read_text("ascii")
    table = pdf[int(pdf.split()[-2]) :]
    starts = [pdf[int(offset) :][:7] for offset in re.findall(r"(\d{10}) 00000 n", table)]
    assert pdf.startswith("%PDF") and table.startswith("xref") and starts == [f"{n} 0 obj" for n in (1, 2, 3, 4)]
    assert all(f"<{word.encode().hex()}> Tj" in pdf for word in words)
    assert [line.count(" l") for line in pdf.splitlines()].count(points - 1) == 2
    if shutil.which("pdftotext"):
        read = subprocess.run(["pdftotext", file, "-"], capture_output=True, text=True, check=True)
        assert not read.stderr and set(words) <= set(read.stdout.split())


@in_both
def test_a_link_reopens_a_zoomed_view_of_two_curves(browser, log, alone, monkeypatch):
    browser.open(alone(log) + "?curve=rising&x=linear")
    browser.find("[data-part=chart] canvas")
    browser.find("[data-part=search]").send_keys("SCRIPT")
    assert browser.texts("[data-part=count]") == ["1 curve"]
    browser.find("[data-part=results] input").click()
    browser.point(browser.find("[data-part=chart] .u-over"), "mouse", 0.2, 0.6)
    browser.until("location.search.includes('from=')")
    link, picture = browser.driver.current_url, browser.value(PIXELS, "[data-part=chart] canvas")
    first, last = (float(re.search(f"&{end}=([\\d.]+)", link)[1]) for end in ("from", "to"))
    assert (first, last) == pytest.approx((10 + 0.2 * 990, 10 + 0.6 * 990), abs=6)

    browser.open(link)
    browser.find("[data-part=chart] canvas")
    browser.until(lambda: browser.value(PIXELS, "[data-part=chart] canvas") == picture)
    shown = [step for step in STEPS if first <= step <= last]
    table = pd.read_csv(browser.downloaded("[data-part=csv]", "curves.csv"))
    assert table.groupby("curve").step.agg(list).to_dict() == {"rising": shown, SCRIPT: shown}
    assert table.query("curve == 'rising'").value.tolist() == shown
    drawn = ElementTree.parse(browser.downloaded("[data-part=svg]", "curves.svg"))
    assert {"rising", SCRIPT, "step"} <= {text.text for text in drawn.iterfind(".//{*}text")}
    assert [path.get("d").count("L") for path in drawn.iterfind(".//{*}path")].count(len(shown) - 1) == 2
    assert_is_pdf_with(browser.downloaded("[data-part=pdf]", "curves.pdf"), ["rising", "step"], len(shown))

    fixed = browser.downloaded('a[href="figures/curves.csv"]', "curves.csv")
    assert fixed.read_bytes() == (log / "figures/curves.csv").read_bytes()

    (command,) = browser.texts("[data-part=command]")
    options = ["--curve", "rising", "--curve", SCRIPT, "--x", "linear", "--from", f"{first:g}", "--to", f"{last:g}"]
    assert shlex.split(command) == ["folscope", "plot", "my log.csv", *options, "--out", "figure.pdf"]
    monkeypatch.chdir(log.parent)
    folscope(*shlex.split(command)[1:])


@in_chromium
def test_on_a_phone_an_opened_claim_keeps_its_verdict_in_view_and_intervals_follow_the_theme(browser, tmp_path):
    readings = [(f"a reading with a long name, number {number}", of_mean([1, 2, 3], 0.1)) for number in range(3)]
    claims = [ClaimSection("Claims", [Judged("gap", "There is a gap.", "It is tested so. " * 20, readings)])]
    records = [("accuracy", "accuracy", ramp(100), {"set": "test", "n": 50})]
    arms = [Arm(name, [history(records)]) for name in ("an arm with a long name", "another")]
    page = write_report(arms, "run", ReportFolder(tmp_path), Additions(sections=claims))
    browser.open(page.as_uri(), 390, "dark")
    browser.unfold()
    assert_is_whole(browser, "dark")
    assert browser.texts(".claim > .supported") == ["supported"] and not browser.texts(".overflows .claim, img")
    assert len(browser.texts(".panel .intervals .dot")) == 2 and browser.axe_violations() == []


@in_chromium
def test_a_logs_hostile_names_stay_text(browser, log, alone):
    browser.open(alone(log) + "?curve=<b>gone")
    browser.until("document.body.innerText.includes('This page has no curve <b>gone.')")
    assert {SCRIPT, HOSTILE} <= set(browser.texts(".panel .title")) and browser.axe_violations() == []
    browser.find("[data-part=results] input[value^='=']").click()
    for file in (browser.downloaded("[data-part=csv]", "curves.csv"), log / "figures/curves.csv"):
        assert f"'{HOSTILE}" in file.read_text()


@in_chromium
def test_the_explorer_compares_arms_against_tokens(browser, sweep, alone):
    browser.open(alone(sweep) + "?curve=train/loss&arm=main&arm=primed&against=tokens")
    browser.find("[data-part=chart] canvas")
    table = pd.read_csv(browser.downloaded("[data-part=csv]", "curves.csv"))
    seeds = [open_run(sweep / f"runs/main-seed{seed}").curve("train/loss").values for seed in (0, 1)]
    assert set(table.arm) == {"main", "primed"} and (table.tokens == table.step * 4 * 64).all()
    assert table.query("arm == 'main'").value.tolist() == pytest.approx(np.mean(seeds, 0), rel=1e-3)
    assert browser.texts("[data-part=chart] output") == [f"tokens {14 * 4 * 64:,}"]
    for button, chosen in [("only primed", ["primed"]), ("none arms", []), ("all arms", ["main", "primed"])]:
        browser.find(f'[aria-label="{button}"]').click()
        assert browser.value("[...document.querySelectorAll('.arms :checked')].map((box) => box.value)") == chosen
        assert len(browser.texts("[data-part=chart] canvas")) == bool(chosen)


@in_chromium
def test_the_explorer_finds_the_pages_words_and_parts_unlike_units(browser, small_laptop, alone):
    browser.open(alone(small_laptop) + "?curve=validation/loss&curve=conclusions/accuracy&curve=held-out/loss")
    assert len(browser.until(lambda: browser.texts("[data-part=chart] canvas"))) == 2
    browser.find("[data-part=search]").send_keys("modus tollens conclusions")
    assert browser.texts("[data-part=results] label")[0].startswith("conclusions/accuracy/MT")


@in_both
def test_the_keyboard_reads_a_chart_hides_a_line_and_shows_more(browser, task, half_done, alone):
    values = open_run(half_done).curve("train/loss").values
    browser.open(alone(task))
    browser.find("#losses .u-over").send_keys(Keys.LEFT)
    assert browser.texts("#losses .value")[0] == f"{values.iloc[-2]:.4g}"
    picture = browser.value(PIXELS, "#losses canvas")
    browser.press(Keys.TAB, Keys.ENTER)
    assert browser.value("document.activeElement.getAttribute('aria-pressed')") == "false"
    browser.until(lambda: browser.value(PIXELS, "#losses canvas") != picture)

    browser.find("[data-details=completions] > button").send_keys(Keys.ENTER)
    assert browser.value("document.activeElement.matches('.completions li:nth-child(7)')")
    browser.find("[name=from]").send_keys("3", Keys.TAB)
    assert "from=3" in browser.driver.current_url
    browser.find(".term").send_keys(Keys.ENTER)
    assert browser.value(TOOLTIP)
    browser.press(Keys.ESCAPE)
    assert not browser.value(TOOLTIP)


@in_both
def test_the_first_touch_reads_a_chart_defines_a_term_and_zooms(browser, log, alone):
    browser.open(alone(log), 390)
    browser.point(browser.find("#curves .u-over"), "touch", 0.5)  # half-way from 10 to 1,000 on a log axis
    browser.until(lambda: browser.texts("#curves output")[0] == "step 100")
    browser.point(browser.find(".term"), "touch")
    assert browser.until(TOOLTIP).startswith("transition: ")
    browser.point(browser.find("[data-part=chart] .u-over"), "touch", 0.5, 0.9)
    first = browser.until("new URLSearchParams(location.search).get('from')")
    assert float(first) == pytest.approx(100, rel=0.05)


@in_chromium
def test_a_heat_map_the_sliders_the_filters_and_the_downloads_of_a_run(browser, small_laptop, alone):
    browser.open(alone(small_laptop) + "#rules", 390)
    cells = pd.read_csv(small_laptop / "figures/rules.csv")
    browser.point(browser.find("#rules .strip canvas"), "touch", 0.01)
    told = browser.until(TOOLTIP)
    assert told.startswith(f"{cells.rule[0]}, step 0: ")
    assert float(told.rpartition(" ")[2]) == pytest.approx(cells.value[0], rel=0.01)
    for selector in ("#the-tooltip", ".marker"):
        assert 0 < browser.box(selector)["top"] < 800

    browser.find("[data-details=statements] .logic").send_keys(Keys.RIGHT)
    at_the_end = browser.texts("[data-details=statements] output")[0]
    browser.find("[data-details=statements] input").send_keys(Keys.HOME)
    assert browser.texts("[data-details=statements] label b") == ["0"]
    assert browser.texts("[data-details=statements] output")[0] != at_the_end
    browser.find("[data-details=attention] .heat").send_keys(Keys.DOWN, Keys.LEFT * 45)
    rows = "[...document.querySelectorAll('[data-details=attention] canvas')].map((row) => row.toDataURL())"
    at_the_end = browser.value(rows)
    browser.find("[data-details=attention] input").send_keys(Keys.HOME)
    assert browser.texts("#the-tooltip")[0].startswith("1 “") and browser.value(rows) != at_the_end

    stored = pd.read_parquet(max(small_laptop.glob("completions/conclusions/*")))
    for value in ("the corpus's rules", "MP"):  # so short a run misses some
        browser.find(f'[data-details=completions] option[value="{value}"]').click()
    prompts = [
        text.split("⊨")[0] for text in browser.texts(".completions .logic:not(.expected, .quiet)") if "⊨" in text
    ]
    assert sorted(prompts) == sorted(text.split("⊨")[0] for text in stored.prompt[stored.rule == "MP"])

    for file in ("figures/skills.pdf", "tables/completions.csv"):
        downloaded = browser.downloaded(f'a[href="{file}"]', file.partition("/")[2])
        assert downloaded.read_bytes() == (small_laptop / file).read_bytes() != b""


@contextmanager
def in_training(folder, ending):
    """Resume the run in a process of its own, which waits during the block, and then gets a signal."""
    waiting = folder.with_name("waiting")

    def wait(step, _):
        if step == 0:  # a resumed run sends its values again
            waiting.touch()
        while waiting.exists():
            time.sleep(0.05)

    trainer = multiprocessing.get_context("fork").Process(target=lambda: tiny_task.run(folder, callback=wait))
    trainer.start()
    try:
        while trainer.is_alive() and not waiting.exists():
            time.sleep(0.05)
        yield
    finally:
        os.kill(trainer.pid, ending)
        waiting.unlink()
        trainer.join()


@in_both
def test_a_watched_page_updates_in_place_and_tells_a_stopped_or_killed_run(browser, half_done, tmp_path):
    folder = shutil.copytree(half_done, tmp_path / "run")

    def until_it_says(start):
        browser.until(lambda: "".join(browser.texts("#live-status p")).startswith(start))

    with watch(folder) as watcher:
        browser.open(watcher.url + "?curve=train/loss&y=log")
        browser.until(lambda: browser.texts("[data-part=chart] output") == ["step 6"])
        until_it_says("Finished: step 6 of 6")
        assert len(browser.texts(".attempt")) == 4
        browser.value("window.isSamePage = true")
        browser.find("#losses button.entry").click()
        browser.find('[data-details=completions] option[value="trained problems"]').click()
        browser.find("#try input").send_keys("<i> 1 2")
        browser.find("[data-part=search]").send_keys("accu")

        for ending in (signal.SIGINT, signal.SIGKILL):
            with in_training(folder, ending):
                until_it_says("Live: step")
            until_it_says("Stopped: step")
            assert not re.search("report.html|Final", browser.value("document.body.innerText"))

        last = tiny_task.run(folder).curve("train/loss").last
        browser.until(lambda: browser.texts("[data-part=chart] output") == ["step 12"])
        assert browser.texts("[data-part=chart] .value") == [f"{last:.4g}"]
        browser.press("racy")  # where the focus was
        kept = "[data-part=search], #try input, [name=y], [data-details=completions] select"
        values = browser.value("[...document.querySelectorAll(arguments[0])].map((one) => one.value)", kept)
        assert values[:2] == ["<i> 1 2", "trained problems"] and values[-2:] == ["accuracy", "log"]
        assert browser.value("isSamePage && document.querySelector('#losses button.entry').ariaPressed") == "false"
        assert "At step 12," in browser.texts(".findings")[0]

        if browser.name == "chromium":  # it loads PyTorch
            browser.find("#try button").click()
            assert browser.until(lambda: browser.texts("#tried b")) == [open_run(folder).ask("<i> 1 2").conclusion]
            assert browser.axe_violations() == []
    browser.until("document.getElementById('live-stopped').checkVisibility()")
    until_it_says("Last seen: step 12")
