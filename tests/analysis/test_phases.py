import json

import detector
import numpy as np
import pytest
from running import folscope
from scipy.special import expit

from folscope import transitions

STEPS = np.unique(np.geomspace(1, 10_000, 120).round())


def step_at(place, steps=STEPS):
    return expit(np.log(steps / place) / 0.12)


CURVE = 6 - 2 * step_at(40) + step_at(1500) + np.random.default_rng(0).normal(0, 0.02, len(STEPS))


def test_falls_and_rises_are_found_with_their_places_and_sizes():
    found = transitions(STEPS, CURVE)
    assert [t.step for t in found] == pytest.approx([40, 1500], rel=0.05)
    assert [t.change for t in found] == pytest.approx([-2, 1], abs=0.1)
    assert all(t.start < t.low < t.step < t.high < t.end for t in found)


def test_the_detector_meets_its_targets_on_a_small_sample():
    for name, rate in detector.rates("fresh", 25).items():
        assert rate <= 0.05 if name.startswith(("flat", "power")) else rate >= 0.75, name


@pytest.mark.parametrize(
    "values",
    [0 * STEPS, np.log(STEPS), STEPS**-0.3, np.where(STEPS[50] == STEPS, 9, 1) + 0.01 * np.sin(STEPS)],
    ids=["flat", "line", "power", "spike"],
)
def test_curves_without_a_transition(values):
    assert transitions(STEPS, values) == []


def test_a_jump_inside_a_gap_gets_the_gap_as_its_interval():
    steps = STEPS[(STEPS < 100) | (STEPS > 400)]
    (found,) = transitions(steps, (steps > 200) + np.random.default_rng(0).normal(0, 0.01, len(steps)))
    assert found.low < 120 and found.high > 350


def test_a_dense_noisy_curve_at_even_steps():
    steps = np.arange(20_001.0)
    values = 5 - 2 * step_at(3000, steps + 1) + np.random.default_rng(0).normal(0, 0.3, len(steps))
    assert [t.step for t in transitions(steps, values)] == pytest.approx([3000], rel=0.05)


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
        ("epoch,loss\n1,2\n", 'no header row with a "step" column'),
        ("step,loss\n1,2\n2,oops\n", ':3: "oops"'),
        ("step,loss\n1,2\nlast,1\n", ':3: "last" is not a step'),
        ("step,loss\n1,2\n2,1\n1,3\n2,2\n", ":4: steps repeat"),
        ("step;loss\n1;2,345\n2;1,234\n", "a decimal mark?"),
        ("step,loss\n1,2,5\n", ":2: 3 cells"),
    ],
)
def test_an_unclear_csv_is_refused_with_its_cause(tmp_path, text, cause):
    (tmp_path / "log.csv").write_text(text)
    assert cause in folscope("phases", tmp_path / "log.csv", code=2).err
