"""How a prover comes to reach beyond its training: when each rung arrives, and what its LSTM and its cursor do.

    python scripts/reach.py runs/seeds/runs/main-seed0 runs/seeds/runs/main-seed1 runs/seeds/runs/main-seed2

The runs are of `prover`. It writes results/inside/reach.csv, and draws docs/figures/mechanism.svg from
that. With no run, it only draws. Every measure is taken at every snapshot, on new problems from the ladders.

- `rung N`: the share of problems with N connectives in which every step is right.
- `depth`: R² of a linear probe from the LSTM's state to the number of open brackets. It is fitted on first steps with
  12 connectives, and scored on others with 48. `depth, from tokens` reads the token alone.
- `holds`: while an operand is copied, the share of tokens at which some head's gate is over 0.9. `jumps` is the same
  for that head at the signs T and F of an answer, after which it must find a new place.
- `intact`, `no cursor`, `no depth`, `no other direction`: the share of right first steps with 48 connectives. They shut
  the cursor's gates, or hold the LSTM's state at its mean along the direction in which it varies with the depth, or
  along a random direction of that state's variation.
"""

import sys
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from random import Random

import matplotlib as mpl
import pandas as pd
import torch
from matplotlib.figure import Figure
from sklearn.linear_model import Ridge

import folscope
from folscope.data.tokenizer import Codec
from folscope.inference.answering import GreedyAnswerer
from folscope.logic.tasks import prove
from folscope.model import hooks
from folscope.model.backends.choice import fastest_backend
from folscope.report.drawing import COLOURS, STYLE

ROOT = Path(__file__).parents[1]
TABLE = ROOT / "results/inside/reach.csv"
RUNGS, PROBLEMS = (12, 24, 48, 96), 24
STATE, GATE = "blocks.0.attn.hook_state", "blocks.3.attn.hook_gate"
Steps = Sequence[folscope.Example]


def solved(answerer: GreedyAnswerer, problems: Sequence[Steps]) -> float:
    """Return the share of problems in which every step is the teacher's. One that has gone wrong is read no further."""
    going, done = [list(steps) for steps in problems], 0
    while going:
        forced = answerer.teacher_forced([steps[0].prompt for steps in going])
        going = [steps[1:] for steps, one in zip(going, forced, strict=True) if one and one.is_greedy.all()]
        done += going.count([])
        going = list(filter(None, going))
    return done / len(problems)


class FirstSteps:
    """The first steps of some problems, as one padded batch."""

    def __init__(self, codec: Codec, problems: Sequence[Steps]) -> None:
        texts = [f"{codec.as_prompt(steps[0].prompt)} {steps[0].answer}" for steps in problems]
        rows = [torch.tensor([codec.start, *ids, codec.end]) for ids in codec.encode(texts)]
        self.ids = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True)  # [problem, time]
        is_real = torch.arange(self.ids.shape[1]) < torch.tensor(list(map(len, rows)))[:, None] - 1
        has_begun = (self.ids == codec.answer).cumsum(1) > 0
        self.in_prompt, self.in_answer = ~has_begun, has_begun & is_real
        opening, closing, *signs = map(codec.tokenizer.token_to_id, "()TF")
        self.depth = ((self.ids == opening).long() - (self.ids == closing).long()).cumsum(1)[self.in_prompt]
        self.at_sign = self.in_answer & torch.isin(self.ids, torch.tensor(signs))
        self.is_copying = self.in_answer & (self.at_sign.cumsum(1) > 0) & ~self.at_sign

    def right(self, model: torch.nn.Module, changes: Mapping[str, hooks.Hook]) -> float:
        with hooks.hooked(model, changes):
            is_wrong = model(self.ids).argmax(-1) != self.ids.roll(-1, 1)
        return 1 - float((is_wrong & self.in_answer).any(1).float().mean())


def without(direction: torch.Tensor, mean: torch.Tensor) -> hooks.Hook:
    unit = direction / direction.norm()
    return lambda state: state - ((state - mean) @ unit)[..., None] * unit


def inside(model: torch.nn.Module, small: FirstSteps, large: FirstSteps) -> Iterator[tuple[str, float]]:
    fitted = hooks.activations(model, small.ids, [STATE])[STATE][small.in_prompt]  # [token, width]
    read = hooks.activations(model, large.ids, [STATE, GATE])
    yield "depth", Ridge().fit(fitted, small.depth).score(read[STATE][large.in_prompt], large.depth)
    tokens = [torch.nn.functional.one_hot(one.ids[one.in_prompt], model.config.vocabulary) for one in (small, large)]
    yield "depth, from tokens", Ridge().fit(tokens[0], small.depth).score(tokens[1], large.depth)

    holds = (read[GATE] > 0.9).float()  # [problem, time, head]
    head = holds[large.is_copying].mean(0).argmax()
    yield "holds", float(holds[large.is_copying][:, head].mean())
    yield "jumps", float(holds[large.at_sign][:, head].mean())

    mean = fitted.mean(0)
    with_depth = (fitted - mean).T @ small.depth.float()
    at_random = (fitted - mean).T @ torch.randn(len(fitted), generator=torch.Generator().manual_seed(0))
    yield "intact", large.right(model, {})
    yield "no cursor", large.right(model, {GATE: torch.zeros_like})
    yield "no depth", large.right(model, {STATE: without(with_depth, mean)})
    yield "no other direction", large.right(model, {STATE: without(at_random, mean)})


@torch.no_grad()
def measure(path: str, ladder: Mapping[int, Sequence[Steps]]) -> Iterator[tuple[int, int, str, float]]:
    run, codec = folscope.open_run(path), Codec.load(Path(path) / "tokenizer.json")
    references = [step for problems in ladder.values() for steps in problems for step in steps]
    small, large = FirstSteps(codec, ladder[12]), FirstSteps(codec, ladder[48])
    for step in run.steps:
        model = run.model(step)
        answerer = GreedyAnswerer(fastest_backend(model), codec, references)
        rungs = [(f"rung {rung}", solved(answerer, problems)) for rung, problems in ladder.items()]
        for name, value in [*rungs, *inside(model, small, large)]:
            yield run.config["seed"], step, name, value


PANELS = {
    ("When does each size arrive?", "problems solved"): {f"rung {rung}": f"{rung} connectives" for rung in RUNGS},
    ("Does the LSTM count brackets?", "R² for depth, at 48 connectives"): {
        "depth": "from its state",
        "depth, from tokens": "from the token alone",
    },
    ("When does the cursor hold?", "tokens with a gate over 0.9"): {"holds": "within an operand", "jumps": "at a sign"},
    ("What does the model need?", "right first steps, at 48 connectives"): {
        "intact": "intact",
        "no other direction": "without a random direction",
        "no depth": "without the direction of depth",
        "no cursor": "without the cursor",
    },
}


def draw(table: pd.DataFrame) -> Figure:
    """Draw the mean of the seeds, in a band from the lowest to the highest."""
    figure = Figure((8.4, 5.8), layout="constrained")
    for panel, ((title, label), lines) in zip(figure.subplots(2, 2, sharex=True).flat, PANELS.items(), strict=True):
        for (name, legend), colour in zip(lines.items(), COLOURS, strict=False):
            by_step = table[(table.measure == name) & (table.step > 0)].groupby("step").value
            panel.plot(by_step.mean(), color=colour, label=legend)
            panel.fill_between(by_step.min().index, by_step.min(), by_step.max(), color=colour, alpha=0.15, lw=0)
        panel.set(title=title, ylabel=label, xscale="log", xlabel="step")
        panel.xaxis.set_major_formatter("{x:,.0f}")
        panel.legend(frameon=False)
    return figure


def main(paths: Sequence[str]) -> None:
    if paths:
        drawn = {rung: prove.ladders(Random(f"reach/{rung}"), "connectives", rung) for rung in RUNGS}
        ladder = {rung: [one.steps for one in islice(problems, PROBLEMS)] for rung, problems in drawn.items()}
        rows = [row for path in paths for row in measure(path, ladder)]
        pd.DataFrame(rows, columns=["seed", "step", "measure", "value"]).to_csv(TABLE, index=False, float_format="%.3f")
    with mpl.rc_context(STYLE | {"svg.fonttype": "none"}):
        draw(pd.read_csv(TABLE)).savefig(ROOT / "docs/figures/mechanism.svg", metadata={"Date": None})


if __name__ == "__main__":
    main(sys.argv[1:])
