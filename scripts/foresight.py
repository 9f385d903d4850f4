"""Does a measure from inside a model foresee the step of a transition better than the mean step of other seeds?

    python scripts/foresight.py choose SKILL runs/foresight
    python scripts/foresight.py test SKILL runs/foresight

The protocol, which was fixed before any run:

1. Seeds share their problems. Each is trained until its curve has been past a level for two measurements. Its
   transition is the step at which the curve passes that level.
2. Forecasts are made at the last measured step within two thirds of the mean transition of seeds 0 to 2.
3. A rule is the least-squares line from one measure at that step to the logarithm of the transition's step. `choose`
   fits one for each candidate on seeds 0 to 2, and writes down the one with the least leave-one-out error.
   Similarity to the last step is no candidate, since it reads the future.
4. `test` trains seeds 3 to 5. The rule foresees the transition if, in all three, it is closer than the mean step of
   seeds 0 to 2. The same line from a loss, which needs no look inside, is given beside it.
"""

import argparse
import json
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from torch.nn.functional import cross_entropy

import folscope
from folscope.analysis.arrivals import passing_step
from folscope.data.inspection import corrupted_pairs
from folscope.probes.patching import Contrast

ROOT = Path(__file__).parents[1]
TABLES = ROOT / "results/inside"
CHOOSING_SEEDS, TEST_SEEDS = (0, 1, 2), (3, 4, 5)
LEAD = 2 / 3


class Skill(NamedTuple):
    config: str
    settings: dict[str, Any]  # all that differs from the config, beside the steps that are measured and trained
    measured_steps: range
    curve: str
    level: float
    sign: int  # 1 if the curve rises
    loss: str
    probes: tuple[str, ...] = ("norm", "rank", "hessian", "llc", "circuits")


def naming(subject: folscope.Subject) -> Iterator[folscope.Record]:
    """Whether the model names the main connective that it is to expand, on steps of the test problems."""
    inputs = subject.inputs
    pairs = inputs.once("pairs", lambda: list(islice(corrupted_pairs(inputs.corpus, "prove"), 128)))
    steps = Contrast(subject.model, inputs.codec, pairs)
    logits = subject.model(steps.clean)[range(len(pairs)), steps.last]  # [step, vocabulary]
    yield folscope.Record("accuracy", (logits.argmax(1) == steps.answers[:, 0]).float().mean())
    yield folscope.Record("loss", cross_entropy(logits, steps.answers[:, 0]))


SKILLS = {
    "copying": Skill(
        "laptop",
        {"corpus.seed": 0, "corpus.tokens": 1_300_000, "probes.cheap": ["roles"]},
        range(150, 801, 25),
        "validation/name_loss/repeated_predicate",
        8.46,
        -1,
        "validation/name_loss/repeated_predicate",
    ),
    "connective": Skill(
        "concluder",
        {"task": ["prove", "conclude"], "problems.mix": {"prove": 2, "conclude": 3}, "train.steps": 8000}
        | {"problems.seed": 0, "problems.tokens": 700_000, "probes.cheap": [naming], "probes.expensive": ["accuracy"]},
        range(60, 441, 20),
        "naming/accuracy",
        0.75,
        1,
        "naming/loss",
        ("norm", "rank", "hessian", "llc", "circuits", "linear"),
    ),
    "grokking": Skill(
        str(ROOT / "examples/grokking/grokking.toml"),
        {"problems.seed": 0},
        range(600, 5001, 100),
        "test/accuracy",
        0.5,
        1,
        "test/loss",
        ("norm", "rank", "hessian", "llc"),
    ),
}


def norm(subject: folscope.Subject) -> Iterator[folscope.Record]:
    yield folscope.Record("weights", sum(weight.square().sum() for weight in subject.model.parameters()) ** 0.5)


def trained(skill: Skill, seed: int, out: Path) -> tuple[folscope.Run, float]:
    """A run that is cut short, and the step of its transition."""
    steps = skill.measured_steps
    window = {"window.steps": [steps[0], steps[-1]], "window.every": steps.step, "window.snapshots": True}
    settings = skill.settings | window | {"probes.cheap_points": 1, "probes.expensive_points": 0, "train.snapshots": 0}
    corpus = out / "0/corpus" if seed else None
    for stop in steps[len(steps) // 4 :: 2]:
        folder = out / str(seed)
        is_trained = (folder / "run.json").exists() and max(folscope.open_run(folder).steps, default=0) >= stop
        if not is_trained:
            own = {"seed": seed, "train.stop_at": stop}
            folscope.run(skill.config, folder, settings | own, corpus=corpus, report=False)
        run = folscope.open_run(folder)
        values = run.curve(skill.curve).values
        if (skill.sign * (values.tail(2) - skill.level) > 0).all():
            return run, passing_step(values, skill.level, skill.sign)
    raise SystemExit(f"Seed {seed} has not passed {skill.level} by step {stop}.")


def candidates(run: folscope.Run, probes: tuple[str, ...], step: int) -> dict[str, float]:
    """By names that begin with the probe's."""
    table = run.measure(*(norm if probe == "norm" else probe for probe in probes), steps=[step]).metrics()
    table = table[(table.step == step) & table.probe.isin(probes)]
    values = {}
    for (probe, metric), rows in table.groupby(["probe", "metric"]):
        if probe == "rank":
            values |= {f"rank/layer {row.layer}": row.value for row in rows.itertuples()}
        elif metric == "best_layer":
            values |= {f"linear/{row.symbol}": row.value for row in rows.itertuples()}
        elif metric in ("prefix_matching", "previous_token"):
            values[f"circuits/highest {metric}"] = rows.value.max()
        elif metric in ("weights", "top_eigenvalue", "estimate", "calibrated"):
            values[f"{probe}/{metric}"] = rows.value[rows.symbol.isna()].item()
    return values


def line(measures: pd.Series, transitions: pd.Series) -> list[float]:
    return np.polyfit(measures, np.log(transitions), 1).tolist()


def forecast(rule: list[float], measures: Any) -> Any:
    return np.exp(np.polyval(rule, measures))


def left_out_error(measures: pd.Series, transitions: pd.Series) -> float:
    """In steps. A measure that two seeds share, or that one lacks, gives no line."""
    if measures.nunique() < len(measures):
        return np.inf
    forecasts = [forecast(line(measures.drop(seed), transitions.drop(seed)), measures[seed]) for seed in measures.index]
    return float((transitions - forecasts).abs().mean())


def choose(skill: Skill, out: Path) -> dict[str, Any]:
    runs = {seed: trained(skill, seed, out) for seed in CHOOSING_SEEDS}
    transitions = pd.Series({seed: transition for seed, (_, transition) in runs.items()})
    step = max(step for step in skill.measured_steps if step <= LEAD * transitions.mean())
    measures = pd.DataFrame({seed: candidates(run, skill.probes, step) for seed, (run, _) in runs.items()}).T
    losses = pd.Series({seed: run.curve(skill.loss).values[step] for seed, (run, _) in runs.items()})
    errors = measures.drop(columns="llc/calibrated").apply(left_out_error, transitions=transitions)
    chosen = errors.idxmin()
    return {
        "forecast_step": step,
        "transitions": transitions.tolist(),
        "candidates": measures.to_dict("list"),
        "left_out_errors": errors[np.isfinite(errors)].to_dict(),
        "measure": chosen,
        "rule": line(measures[chosen], transitions),
        "rule_from_loss": line(losses, transitions),
    }


def test(skill: Skill, out: Path, choice: dict[str, Any]) -> pd.DataFrame:
    step, rows = choice["forecast_step"], []
    for seed in TEST_SEEDS:
        run, transition = trained(skill, seed, out)
        value = candidates(run, (choice["measure"].split("/")[0],), step)[choice["measure"]]
        row = {"seed": seed, "measure": value, "transition": transition, "from_inside": forecast(choice["rule"], value)}
        from_loss = forecast(choice["rule_from_loss"], run.curve(skill.loss).values[step])
        rows.append(row | {"from_loss": from_loss, "mean_step": np.mean(choice["transitions"])})
    return pd.DataFrame(rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("stage", choices=["choose", "test"])
    parser.add_argument("skill", choices=SKILLS)
    parser.add_argument("out", type=Path)
    given = parser.parse_args()
    skill, out = SKILLS[given.skill], given.out / given.skill
    choice = TABLES / f"foresight-{given.skill}-choice.json"
    if given.stage == "choose":
        rounded = json.loads(json.dumps(choose(skill, out)), parse_float=lambda text: float(f"{float(text):.7g}"))
        choice.write_text(json.dumps(rounded, indent=1) + "\n")
        print(choice.read_text())
        return
    table = test(skill, out, json.loads(choice.read_text()))
    table.to_csv(TABLES / f"foresight-{given.skill}-test.csv", index=False, float_format="%.5g")
    errors = table[["from_inside", "from_loss", "mean_step"]].sub(table.transition, axis=0).abs()
    print(table, "Mean error, in steps:", errors.mean().to_string(), sep="\n")
    print(f"The rule is closer than the mean step in {(errors.from_inside < errors.mean_step).sum()} of 3 seeds.")


if __name__ == "__main__":
    main()
