"""The measures of the sweep self-training that its page lacks: the length of proofs, the cost, and what is new.

    python scripts/self_training.py runs/self-training

It writes results/inside/self-training.csv, with a row for each run and number of premises, and prints its summary.

- `steps`: of the model's greedy proofs, untidied. A step that it chooses takes two turns, and counts as one.
- `against imitation`, `against choosing`: the ratio of those steps to that seed's arm imitation, and to the choosing
  teacher, on the problems that both prove.
- `teacher`: the random teacher's steps. `its steps` are of the proofs that it ends `in time`, as the model must.
- `never before`: the problems that the arm `pretrained` misses in all its tries, and `now` those that are solved now.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

import folscope
from folscope.logic.calculi import tableau
from folscope.logic.tasks.prove import statement_of
from folscope.store.run_folder import RunFolder

TABLE = Path(__file__).parents[1] / "results/inside/self-training.csv"
LIMIT = 40  # steps, as the model has


def steps_in(answers: str) -> int:
    return sum(":" not in answer for answer in answers.splitlines())


def problems_of(run: folscope.Run) -> pd.DataFrame:
    """Return each test problem's greedy proof, its teachers' and its number of right tries, at the last step."""
    greedy = run.completions().query("set == 'test' and step == step.max()").set_index("prompt")
    passes = RunFolder(run.path).details("passes").drop_duplicates("prompt", keep="last").set_index("prompt")
    choosing = (tableau.steps(statement_of(prompt), 1000, tableau.CHOOSING) for prompt in greedy.index)
    return greedy[["premises", "is_right"]].assign(
        steps=greedy.completion.map(steps_in).where(greedy.is_right),
        teacher=greedy.reference.map(steps_in),
        choosing=[sum(step.rule != tableau.CHOICE for step in steps) for steps in choosing],
        right_tries=passes.steps.map(len),
        tries=passes.tries,
    )


def ratio(steps: pd.Series, others: pd.Series) -> float:
    both = steps.notna() & others.notna()
    return steps[both].sum() / others[both].sum() if both.any() else np.nan


def rows(sweep: Path) -> list[dict[str, object]]:
    runs = {tuple(path.name.split("-seed")): folscope.open_run(path) for path in sorted((sweep / "runs").iterdir())}
    problems = {key: problems_of(run) for key, run in runs.items()}
    found = []
    for (arm, seed), run in runs.items():
        records = run.metrics()
        cost = records.tokens.max() + records.query("set == 'attempts' and metric == 'tokens'").value.sum()
        for premises, own in problems[arm, seed].groupby("premises"):
            never = problems["pretrained", seed].right_tries[own.index] == 0
            found.append(
                {"arm": arm, "seed": seed, "premises": premises, "problems": len(own), "cost": cost}
                | {"accuracy": own.is_right.mean(), "steps": own.steps.mean(), "teacher": own.teacher.mean()}
                | {
                    "teacher in time": (own.teacher <= LIMIT).mean(),
                    "its steps": own.teacher[own.teacher <= LIMIT].mean(),
                }
                | {"against imitation": ratio(own.steps, problems["imitation", seed].steps[own.index])}
                | {"against choosing": ratio(own.steps, own.choosing)}
                | {"pass@1": (own.right_tries / own.tries).mean(), "pass@64": (own.right_tries > 0).mean()}
                | {"never before": never.sum(), "now": (own.right_tries[never] > 0).sum()}
            )
    return found


def with_interval(values: pd.Series) -> str:
    """Give the mean over seeds, with its 90% t-interval."""
    half = stats.t.ppf(0.95, values.count() - 1) * values.sem()
    return f"{values.mean():.3g} ± {half:.2g}" + ("" if values.notna().all() else f" ({values.count()} seeds)")


if __name__ == "__main__":
    table = pd.DataFrame(rows(Path(sys.argv[1])))
    table.to_csv(TABLE, index=False, float_format="%.4g")
    print(table.drop(columns="seed").groupby(["premises", "arm"]).agg(with_interval).to_string())
