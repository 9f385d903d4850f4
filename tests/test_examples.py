"""Each example does what it says, through public names alone."""

import ast
import re
import runpy
import sys
from pathlib import Path

import jupytext
import nbclient
import nbformat
import pandas as pd
import pytest
from running import FEW_TESTS, sets
from running import folscope as command

import folscope

EXAMPLES = Path(__file__).parents[1] / "examples"
SMALLER = {
    "smoke": {"model.width": 16, "train.batch": 1, "probes.cheap": ["loss"], "eval.examples": 8},
    "prover-small": {"model.layers": 2, "model.width": 32, "train.steps": 20, "train.warmup": 5, "train.snapshots": 1},
}
# A first cell for the tour, whose own cells then run unchanged.
SHRINK = f"""
import sys
sys.path.append({str(Path(__file__).parent)!r})
import folscope, folscope.report.drawing, sparing

folscope.report.drawing.Canvas = sparing.SparingCanvas
as_written, smaller = folscope.run, {SMALLER}
folscope.run = lambda name, out, settings, **options: as_written(name, out, settings | smaller[name], **options)
"""


@pytest.fixture
def printed(smoke, tmp_path, monkeypatch, capsys):
    def run(name):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", [name, str(smoke)])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return capsys.readouterr().out

    return run


@pytest.mark.parametrize("path", sorted(EXAMPLES.rglob("*.py")), ids=lambda path: path.name)
def test_an_example_uses_public_names_only(path):
    source = path.read_text("utf-8")
    attributes = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Attribute)]
    assert {node.attr for node in attributes if ast.unparse(node.value) == "folscope"} <= set(dir(folscope))
    assert not any(node.attr.startswith("_") for node in attributes) and "from folscope" not in source


def test_the_tour_runs_as_a_notebook_and_its_probe_reaches_the_report(tmp_path):
    notebook = jupytext.read(EXAMPLES / "tour.py")
    notebook.cells.insert(0, nbformat.v4.new_code_cell(SHRINK))
    nbclient.execute(notebook, cwd=tmp_path, kernel_name="python3")
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert sum("image/png" in output.get("data", {}) for output in outputs) == 6
    assert "The probe gradient_norm" in (tmp_path / "runs/tour/report.html").read_text("utf-8")
    drawn = pd.read_csv(tmp_path / "runs/tour/figures/probe-gradient_norm.csv")
    assert (drawn.groupby("line").size()[["layer 0", "layer 1"]] == 15).all() and (drawn.value > 0).all()


def test_the_own_study_trains_on_its_source_and_judges_its_claim(tmp_path):
    brief = sets(train__steps=12, probes__cheap_points=1)
    command("sweep", EXAMPLES / "own_study/sweep.toml", "--out", tmp_path, *FEW_TESTS, *brief)
    arms = folscope.open_sweep(tmp_path).arms
    echoes = arms["practice"][0].seen(1).query("source == 'echoes' and not cut").text
    assert len(echoes) and echoes.map(lambda text: bool(re.fullmatch(r"(.+) ↔ \1", text))).all()
    ends = {arm: [run.curve("validation/loss/later_mention").last for run in runs] for arm, runs in arms.items()}
    row = pd.read_csv(tmp_path / "tables/claims.csv").set_index("claim").loc["practice-helps"]
    assert (row.effect, row.seeds) == (pytest.approx((sum(ends["main"]) - sum(ends["practice"])) / 3), 3)


def test_long_table_prints_the_loss_on_names(printed, smoke):
    last = folscope.open_run(smoke).curve("validation/loss/later_mention").last
    step, _, later = printed("long_table.py").splitlines()[-1].split()
    assert (step, float(later)) == ("30", round(last, 2))


def test_model_at_step_prints_a_token_for_each_snapshot(printed, smoke):
    steps = re.findall(r"^step (\d+): .+ at \d+\.\d%$", printed("model_at_step.py"), re.MULTILINE)
    assert list(map(int, steps)) == folscope.open_run(smoke).steps


def test_own_probe_finds_that_two_more_tokens_cost_an_untrained_model_their_share(printed, smoke):
    step, value = printed("own_probe.py").splitlines()[1].split()[1:]
    uniform = folscope.open_run(smoke).curve("validation/loss").baselines["uniform"]
    assert (step, float(value)) == ("0", pytest.approx(2 * uniform, rel=0.1))


def test_what_a_step_saw_counts_the_batchs_examples(printed, smoke):
    counts = re.findall(r"^\w+ +(\d+)$", printed("what_a_step_saw.py"), re.MULTILINE)
    assert sum(map(int, counts)) == len(folscope.open_run(smoke).seen(10))
