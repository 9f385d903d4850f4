import html
import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from running import FEW_TESTS, after_prose, folscope, sets
from scipy.special import expit

from folscope import InputError, transitions
from folscope.analysis.logs.opening import runs_in

STEPS = np.unique(np.geomspace(1, 10_000, 120).round())


def step_at(place, steps=STEPS):
    return expit(np.log(steps / place) / 0.12)


CURVE = 6 - 2 * step_at(40) + step_at(1500) + np.random.default_rng(0).normal(0, 0.02, len(STEPS))


ROWS = [(int(step), f"{value:.4f}") for step, value in zip(STEPS, CURVE, strict=True)]
FILES = {
    "plain": "step,Value\n" + "".join(f"{s},{v}\n" for s, v in ROWS),
    "tensorboard": "Wall time,Step,Value\n" + "".join(f"{1.7e9 + s},{s},{v}\n" for s, v in ROWS),
    "wandb": '"Step","Value","Value__MIN","Value__MAX"\n'
    + "".join(f'"{s}","{v}","{v}","{v}"\n"{s}.5","","",""\n' for s, v in ROWS),
    "history": ",_step,train/global_step,Value\n" + "".join(f"{n},{n},{s},{v}\n" for n, (s, v) in enumerate(ROWS)),
    "spreadsheet": "\ufeffMy run;;\r\n\r\nSTEP;Value;note\r\n"
    + "".join(f"{s};{v.replace('.', ',')};ok\r\n" for s, v in ROWS[::-1])
    + ";;\r\n",
    "text": "starting on 4 GPUs\n" + "".join(f"step:{s}/10000 Value:{v} time:{s}ms\n" for s, v in ROWS),
    "printed": "".join(f"12:30:01 iter {s}: Value {v}, time 3.50ms\n" for s, v in ROWS),
    "thousands": "".join(f"step={s:,} Value={v}\n" for s, v in ROWS),
    "phases": "step,phase,Value\n" + "".join(f"{s},{'warm-up' if s < 40 else 'main'},{v}\n" for s, v in ROWS),
    "json lines": "".join(f'{{"step": {s}, "Value": {v}, "note": "ok", "done": false}}\n' for s, v in ROWS),
    "long": "Step,Tag,value\n" + "".join(f"{s},Value,{v}\n" for s, v in ROWS),
    "odd columns": "step,Value,tokens,mixed\n" + "".join(f'{s},{v},"10,240",{s if s % 2 else "x"}\n' for s, v in ROWS),
    "broken header": 'step,"wall\ntime",Value\n' + "".join(f"{s},{s * 3},{v}\n" for s, v in ROWS),
    "clocks": "step,Value,time,elapsed_s,tok/sec,perf/samples_per_second,stepTime,tokens_seen\n"
    + "".join(f"{s},{v},{s},{s},{v},{v},{v},{s * 64}\n" for s, v in ROWS),
    "sorted as text": "step,Value\n" + "".join(sorted(f"{s},{v}\n" for s, v in ROWS)),
    "resumed": "step\tValue\n"
    + "".join(f"{s}\t{v}\n" for s, v in [*ROWS[:30], (ROWS[30][0], "nan"), (ROWS[31][0], 9), *ROWS[30:]]),
}


@pytest.mark.parametrize("kind", FILES)
def test_a_csv_gives_the_same_result_however_it_was_saved(tmp_path, kind):
    (tmp_path / "log.csv").write_bytes(FILES[kind].encode())
    found = json.loads(folscope("phases", tmp_path / "log.csv", "--json").out)
    expected = transitions(STEPS, [float(value) for _, value in ROWS])
    assert list(found) == ["Value"] and [t["step"] for t in found["Value"]] == pytest.approx(
        [t.step for t in expected], rel=1e-5
    )


def test_too_few_points_are_said_to_be_so(tmp_path):
    (tmp_path / "log.csv").write_text("step,loss\n1,3\n2,2\n3,1\n")
    result = folscope("phases", tmp_path / "log.csv", "--json")
    assert json.loads(result.out) == {"loss": []} and "Too few points" in result.err


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("round,loss\n1,2\n", 'no header row with a "step" column'),
        ("step,loss\n1,2\n2,oops\n", ':3: "oops"'),
        ("step,loss\n1,2\nlast,1\n", ':3: "last" is not a step'),
        ("step,loss\n1,2\n2,1\n1,3\n2,2\n", ":4: steps repeat"),
        ("step,loss\n" + "".join(f"{step},1\n" for step in [*range(9), 0]), ":11: steps repeat"),
        ("step;loss\n1;2,345\n2;1,234\n", "a decimal mark?"),
        ("step,loss\n1,2,5\n", ":2: 3 cells"),
        ('step,"my\nloss"\n1,2\n2,oops\n', ':4: "oops" in the column "my loss"'),
        pytest.param("step" + "".join(f",k{n}" for n in range(5001)) + "\n1" + ",2" * 5001, "over 5,000", id="wide"),
        pytest.param("step,tag,value\n" + "".join(f"1,k{n},2\n" for n in range(5001)), "over 5,000", id="long"),
    ],
)
def test_an_unclear_csv_is_refused_with_its_cause(tmp_path, text, cause):
    (tmp_path / "log.csv").write_text(text)
    assert cause in folscope("phases", tmp_path / "log.csv", code=2).err


CASES = Path(__file__).with_name("cases")


def curves_of(path):
    runs = runs_in([path]).values()
    return {(run.name, curve.name): curve.values.to_dict() for run in runs for curve in run.analysed}


@pytest.mark.parametrize(
    ("name", "by", "value"), [("tags-in-a-column.csv", "tag", "value"), ("two-runs-in-one-table.csv", "run", "loss")]
)
def test_a_column_of_tags_or_runs_parts_the_curves(name, by, value):
    expected = [
        rows.set_index("step")[value].to_dict() for _, rows in pd.read_csv(CASES / name).groupby(by, sort=False)
    ]
    assert list(curves_of(CASES / name).values()) == expected


def test_measurements_keep_their_column_whatever_it_is_called(tmp_path):
    (tmp_path / "log.csv").write_text("step,model,metric\n1,0.5,3\n2,0.25,4\n")
    assert list(curves_of(tmp_path / "log.csv").values()) == [{1: 0.5, 2: 0.25}, {1: 3, 2: 4}]


def test_epochs_that_keras_counts_from_0_are_counted_from_1():
    (fall,) = json.loads(folscope("phases", CASES / "epoch-column-only.csv", "--json").out)["loss"]
    assert 10 < fall["step"] < 11  # the loss is 2 in ten rows


def test_a_column_with_a_counter_of_its_own_is_named_and_left_out():
    result = folscope("phases", CASES / "lightning-validation-counter.csv", "--json")
    assert "train_loss" in json.loads(result.out) and "val_loss_step" not in json.loads(result.out)
    assert '"val_loss_step" is logged against a counter of its own' in result.err


def test_several_files_are_matched_as_seeds(tmp_path):
    for seed, place in enumerate([90, 100, 110]):
        pd.DataFrame({"step": STEPS, "loss": CURVE + 2 * step_at(40) - 2 * step_at(place)}).to_csv(
            tmp_path / f"{seed}.csv"
        )
    matched = folscope("phases", *tmp_path.iterdir()).out.partition("loss, matched between 3 runs: 2\n")[2]
    assert float(matched.split()[1]) == pytest.approx(100, rel=0.05) and matched.count("in 3 of 3") == 2


def test_a_report_names_the_curves_and_logs_that_it_does_not_draw(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, curves in {"a": ["loss", "norm"], "b": ["loss", "gap"], "c": ["tel"]}.items():
        pd.DataFrame({"step": STEPS, "lr": 0.1} | dict.fromkeys(curves, CURVE)).to_csv(f"{name}.csv", index=False)
    folscope("report", "a.csv", "b.csv", "c.csv", "--out", "out")
    page = html.unescape(Path("out/report.html").read_text("utf-8"))
    assert 'b.csv lacks "norm"' in page and 'b.csv also has "gap"' in page
    assert "c.csv is not taken for a seed of a.csv: they have no measure in common" in page
    seeds = pd.read_csv("out/tables/transitions.csv").groupby("curve").seeds.max()
    assert seeds.to_dict() == {"loss": 2, "norm": 1, "tel": 1} and "of 3 seeds" not in page


@given(
    st.lists(
        st.sampled_from(
            [*',;\t"{}[]:=019.- \n', "step", "step:1 ", "step,a\n", '{"step":1,"a":', "tag", "run", "1,2\n", "inf"]
        ),
        max_size=25,
    ).map("".join)
)
def test_any_text_is_read_or_refused_with_a_message(tmp_path_factory, text):
    path = tmp_path_factory.mktemp("log") / "log.txt"
    path.write_text(text)
    try:
        assert curves_of(path)
    except InputError as error:
        assert str(error).startswith(str(path))


@pytest.mark.parametrize("saved", ["as it is", "by a spreadsheet"])
def test_the_long_table_gives_its_runs_transitions_even_after_a_first_stage(made_once, tmp_path, saved):
    prose = [*after_prose(__file__, 20), *sets(train__steps=90)]
    probes = sets(probes__cheap="loss", probes__cheap_points=24, probes__expensive_points=0)
    run = made_once("after-prose", "run", "smoke", "--no-report", *FEW_TESTS, *prose, *probes)
    text = folscope("metrics", run).out
    if saved != "as it is":
        text = (
            pd.read_csv(io.StringIO(text), dtype=str, keep_default_na=False, na_values="")
            .assign(value=lambda table: table.value.str.replace(".", ","))
            .to_csv(sep=";", na_rep="#N/A", index=False, lineterminator="\r\n")
        )
    (tmp_path / "metrics.csv").write_text(text, "utf-8-sig", newline="")
    of_table, of_run = (
        json.loads(folscope("phases", source, "--json").out) for source in (tmp_path / "metrics.csv", run)
    )
    assert of_table == of_run and any(of_run.values())
