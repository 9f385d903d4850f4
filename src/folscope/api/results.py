"""A run's folder and a sweep's, as objects to go on with."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import islice
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import pandas as pd
from tokenizers import Tokenizer

from folscope import deadline
from folscope.analysis.arms import Arm, read_arms
from folscope.analysis.curves import Curve
from folscope.analysis.detector.phases import Transition
from folscope.analysis.detector.points import FEWEST_POINTS
from folscope.analysis.history import History
from folscope.data.definition import Example
from folscope.data.tokenizer import Codec
from folscope.errors import InputError
from folscope.progress import say
from folscope.store import extensions
from folscope.store.config_files import users_code
from folscope.store.corpus_folder import TOKENIZER
from folscope.store.extensions import UsersCode
from folscope.store.run_folder import RunFolder, has_begun_training
from folscope.store.run_info import Trained
from folscope.store.sections import validated
from folscope.store.sweep_folder import LawChoice, read_sweep_info, unpacked

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from torch import Tensor, nn

    from folscope.analysis.explanations import Explanation
    from folscope.analysis.generalisation import GeneralisationMap
    from folscope.analysis.laws import Law
    from folscope.logic.asking import Answer
    from folscope.logic.proving import Proof
    from folscope.model.hooks import Hook
    from folscope.probes.subject import Subject

Code = str | Callable[..., Any]  # a function, or "FILE.py:function"


class Patching(NamedTuple):
    """What `Run.patch` found: a row for each part of the model and each position, and their heat map."""

    table: pd.DataFrame
    figure: "Figure"


class _Results:
    """What a run and a sweep both offer."""

    path: Path

    def _arms(self) -> list[Arm]:
        """Read the arms, and say what is left out of them, such as a seed that diverged."""
        arms, notes = read_arms([unpacked(self.path)])
        for note in notes:
            say(note)
        return arms

    def plot(self, *names: str | Curve | Iterable[str | Curve], ax: "Axes | None" = None, **view: Any) -> "Figure":
        """Return a matplotlib figure of these curves, with their transitions marked. Seeds are drawn as bands.

        `view` takes the options of `folscope plot`: first, last, x, y, y_label, against, arms, marks and labels.
        """
        from folscope.report.plot import View, plot_curves

        return plot_curves(self._arms(), [name for given in names for name in _names(given)], ax, View(**view))

    def report(self, *, claims: bool | Sequence[Code] = False) -> Path:
        """Draw report.html again, and return its path. `claims` is True for the study's, or a list of your own."""
        from folscope.api import reporting

        if isinstance(claims, bool):
            return reporting.report([self.path], study=claims)
        return reporting.report([self.path], study=reporting.STUDY in claims, claims=reporting.users_claims(claims))

    def judge(self, claim: Code) -> pd.DataFrame:
        """Return a claim's verdict, effect and interval, with a row for each of its readings."""
        from folscope.analysis import tables
        from folscope.api import reporting

        return tables.claims([reporting.judge_users_claim(extensions.load(claim), self._arms())])


class Run(_Results):
    """A folder that `folscope run` or `folscope score` wrote. It always shows what is on disk now."""

    def __init__(self, folder: str | Path, code: UsersCode | None = None) -> None:
        self.path = Path(folder)
        self._code = code or UsersCode()
        self._read: tuple[object, History] | None = None
        RunFolder(self.path)  # refuses anything else

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    @property
    def _folder(self) -> RunFolder:
        return RunFolder(self.path, code=self._code)

    @property
    def _history(self) -> History:
        """The run's records, which are read again only when a file has come or gone."""
        files = [*self.path.glob("records/*/[0-9]*"), self.path / "run.json"]
        stamp = [(path, path.stat().st_mtime_ns) for path in files]
        if self._read is None or self._read[0] != stamp:
            self._read = stamp, History.read(self.path)
        return self._read[1]

    def _arms(self) -> list[Arm]:
        return super()._arms() if self._history.lineage else [Arm(self._history.name, [self._history])]

    @property
    def config(self) -> dict[str, Any]:
        """The resolved config."""
        info = self._folder.info
        return info.config.model_dump() if isinstance(info, Trained) else {}

    @property
    def steps(self) -> list[int]:
        """The steps that have a snapshot."""
        return self._folder.snapshots()

    def metrics(self) -> pd.DataFrame:
        """Return the long table of records, as `folscope metrics` prints it."""
        return self._folder.metrics()

    @property
    def curves(self) -> dict[str, Curve]:
        """Every probe's curves, by name. `curve` also gives an overall curve's parts, such as one rule's."""
        return {curve.name: curve for curve in self._history.listed}

    def curve(self, name: str) -> Curve:
        """Return a curve by name, such as "validation/loss". A mistyped one raises `InputError`, with the nearest."""
        return self._history.curve(name)

    def transitions(self, name: str | Curve) -> list[Transition]:
        """Return the sudden changes in a curve."""
        name = _name(name)
        transitions = self.curve(name).transitions
        if transitions is None:
            raise InputError(f'The curve "{name}" has too few points: the detector needs {FEWEST_POINTS} after step 0.')
        return transitions

    def measure(self, *probes: Code, steps: Iterable[float] = (), task: Code | Sequence[Code] = ()) -> "Run":
        """Apply probes to the snapshots, by default all, and add their records to this run's. Returns the run.

        A task of yours must be given again as `task`, if a probe needs its labels or its judge.
        """
        from folscope.experiments.runs.score import measure_in_place

        if not probes:
            raise InputError("Give at least one probe to measure.")
        measure_in_place(self._folder, probes, [_step(one, "steps") for one in steps], as_list(task) or self._code.task)
        return self

    def model(self, step: int | None = None) -> "nn.Module":
        """Load the model after `step` updates, by default the last. It maps ids [batch, time] to logits."""
        from folscope.model.weights import load

        return load(self._folder.snapshot(step), self._code.model)

    def tokenizer(self) -> Tokenizer:
        """Return the run's `tokenizers.Tokenizer`."""
        return self._codec.tokenizer

    def tokens(self, text: str) -> list[str]:
        """Label each position of `attention` and `residual_stream`: end-of-text, then the text's tokens."""
        return ["<|endoftext|>", *self._codec.decode([token] for token in self._codec.encode([text])[0])]

    def attention(self, text: str, step: int | None = None) -> "Tensor":
        """Return the attention patterns on a text, as [layer, head, query, key]. Position 0 is end-of-text.

        A layer that has no pattern, such as an LSTM, is filled with NaN.
        """
        import torch

        from folscope.model.hooks import hook_points

        names = [f"blocks.{layer}.attn.hook_pattern" for layer in range(self._folder.trained.config.model.layers)]
        points = hook_points(self.model(step))
        patterns = self.activations([text], [name for name in names if name in points] or names, step)
        missing = torch.full_like(next(iter(patterns.values())), torch.nan)
        return torch.cat([patterns.get(name, missing) for name in names])

    def residual_stream(self, text: str, step: int | None = None) -> "Tensor":
        """Return the embeddings and what leaves each block, before any final norm, as [1 + layer, position, width]."""
        import torch

        names = [f"blocks.{layer}.hook_resid_post" for layer in range(self._folder.trained.config.model.layers)]
        return torch.cat(list(self.activations([text], ["blocks.0.hook_resid_pre", *names], step).values()))

    def activations(
        self,
        texts: Sequence[str],
        names: str | Sequence[str],
        step: int | None = None,
        hooks: "Mapping[str, Hook] | None" = None,
    ) -> "dict[str, Tensor]":
        """Return activations by TransformerLens's names, such as "blocks.0.hook_resid_post".

        Each is [text, position, …], and a pattern is [text, head, query, key]. Position 0 is end-of-text, and shorter
        texts are padded on the right with it.

        `hooks` has functions by the same names. Each gets that activation, and returns its replacement or None.
        """
        return self._subject(step).activations(texts, names, hooks)

    def logits(
        self, texts: Sequence[str], step: int | None = None, hooks: "Mapping[str, Hook] | None" = None
    ) -> "Tensor":
        """Return logits as [text, position, vocabulary], with positions and `hooks` as in `activations`."""
        return self._subject(step).logits(texts, hooks)

    def _subject(self, step: int | None) -> "Subject":
        from folscope.probes.subject import ProbeInputs, Subject

        return Subject(self.model(step).requires_grad_(False), step or 0, ProbeInputs(self._codec))

    def patch(
        self, pairs: int | Sequence[tuple[Example, Example]] = 64, step: int | None = None, task: Code | None = None
    ) -> Patching:
        """Patch activations from clean prompts into corrupted ones, for each layer, head and position.

        `pairs` is a list of (clean, corrupted) examples, or the most that `task` is to make from its test problems.
        By default that is the run's first task. One of yours must be given as its function.
        """
        from folscope.data.inspection import corrupted_pairs
        from folscope.probes.patching import patch
        from folscope.report.plot import patching_map

        if not isinstance(pairs, Iterable):
            made = corrupted_pairs(self._folder.corpus(), task or next(iter(self._code.task), None))
            pairs = list(islice(made, max(0, pairs)))
        table = patch(self._subject(step).model, self._codec, list(pairs))
        return Patching(table, patching_map(table))

    def ask(self, question: str, step: int | None = None) -> "Answer":
        """Get the model's conclusion from some premises, such as "∀x Bird(x) ⊨", with the prover's verdict on it."""
        from folscope.logic.asking import ask

        return ask(self.path, question, step, code=self._code)

    def sample(
        self,
        problems: str | Iterable[str | Example] = "test",
        k: int = 1,
        temperature: float = 1.0,
        seed: int = 0,
        step: int | None = None,
    ) -> pd.DataFrame:
        """Sample `k` attempts at each problem, and return a row for each, with `prompt`, `answer` and `reward`.

        `problems` has prompts or examples, or is "test" or "seen". An answer has a line for each step. The reward is
        NaN if the judge needs a reference answer, and a prompt has none. Temperature 0 is greedy decoding.
        """
        from folscope.experiments.runs.querying import sampled

        return sampled(self._folder, problems, k, temperature, seed, step)

    def prove(self, statement: str, step: int | None = None, tries: int = 1, all_steps: bool = False) -> "Proof":
        """Get the model's proof or counter-example, with every step checked. Print it to read it."""
        from folscope.logic import proving

        return proving.prove(self._folder, [proving.typed(statement)], step, tries, all_steps)[0]

    def completions(self) -> pd.DataFrame:
        """Return each answer that the probes `accuracy` and `completions` kept, with its kind and problem's tags."""
        return self._folder.details("completions")

    def seen(self, step: float) -> pd.DataFrame:
        """Return the examples in the batch that made this step: row, source, rule, text and cut."""
        from folscope.experiments.runs.seen import seen

        return pd.DataFrame(seen(self._folder, _step(step, "step")))

    @property
    def parent(self) -> "Run | None":
        """The run that this one branched from, if there is one and it has not moved."""
        parent = self._folder.parent()
        return Run(parent.path, self._code) if parent else None

    def branch(
        self,
        at: float,
        out: str | Path,
        without: str | Sequence[str] = (),
        settings: Mapping[str, Any] | None = None,
        *,
        report: bool = True,
        minutes: float | None = None,
    ) -> "Run | None":
        """Train on from step `at` without some rules, families, sources or ranges, as `folscope branch` does.

        A step that is not whole, such as a transition's, is rounded to the nearest. With `minutes`, the call ends
        in that time, and returns None if the work is not finished.
        """
        from folscope.api import commands

        settings = self._with_code(settings)
        with deadline.within(minutes):
            return commands.branch(self.path, _step(at, "at"), Path(out), _names(without), settings, None, report)
        return None

    def why(
        self,
        curve: str | Curve,
        out: str | Path,
        *,
        near: float | None = None,
        groups: str | Sequence[str] = (),
        orders: int = 5,
        at: float | None = None,
        until: float | None = None,
        probe: Code | None = None,
        settings: Mapping[str, Any] | None = None,
        jobs: int | None = None,
        slurm: bool = False,
        minutes: float | None = None,
    ) -> "Explanation | None":
        """Find what changed in a transition, where, and from which data, as `folscope why` does. The call resumes.

        With `minutes`, the call ends in that time, and returns None if the work is not finished.
        """
        from folscope.api import commands
        from folscope.experiments.causes.inquiry import Inquiry
        from folscope.experiments.causes.planning import Request

        first = None if at is None else _step(at, "at")
        last = None if until is None else _step(until, "until")
        request = Request(_name(curve), near and float(near), _names(groups), int(orders), first, last, probe)
        with deadline.within(minutes):
            return commands.why(Inquiry(self.path, request, Path(out), self._with_code(settings)), jobs, slurm)[0]
        return None

    def _with_code(self, settings: Mapping[str, Any] | None) -> dict[str, Any]:
        return self._code.as_settings() | dict(settings or {})

    @property
    def _codec(self) -> Codec:
        return Codec.load(self.path / TOKENIZER)


class Sweep(_Results):
    """A folder that `folscope sweep` wrote. `failures` has a line for each run that failed just now."""

    def __init__(
        self, folder: str | Path, failures: Sequence[str] = (), code: Mapping[str, UsersCode] | None = None
    ) -> None:
        self._code = code or {}  # by arm
        self.path = Path(folder)
        self.failures = list(failures)
        self._folder = unpacked(self.path)
        read_sweep_info(self._folder)  # refuses anything else

    def __repr__(self) -> str:
        return f"Sweep({str(self.path)!r})"

    @property
    def arms(self) -> dict[str, list[Run]]:
        """Each arm's runs that have started, the main arm first."""
        arms = {}
        for arm, runs in read_sweep_info(self._folder).arms.items():
            folders = [self._folder / run for run in runs]
            arms[arm] = [Run(folder, self._code.get(arm)) for folder in folders if has_begun_training(folder)]
        return arms

    @property
    def runs(self) -> list[Run]:
        """The runs of all the arms."""
        return [run for runs in self.arms.values() for run in runs]

    def metrics(self) -> pd.DataFrame:
        """Return the long tables of all its runs, with the columns `arm` and `seed`."""
        tables = (
            run.metrics().assign(arm=arm, seed=run.config["seed"]) for arm, runs in self.arms.items() for run in runs
        )
        return pd.concat(tables, ignore_index=True)

    def map(self) -> "GeneralisationMap":
        """Map a grid over `problems.count`: where accuracy on new problems takes off, and which runs grok."""
        from folscope.analysis.generalisation import map_of

        info = read_sweep_info(self._folder)
        return map_of(self._arms(), info.grid, info.out_of)

    def law(self, curve: str | Curve, near: float | None = None, level: float | None = None) -> "Law":
        """Fit a grid's power law to a curve's largest transition, the one `near` a step, or its passing a `level`."""
        from folscope.analysis.laws import law_of

        choice = validated(LawChoice, {"curve": _name(curve), "near": near, "level": level}, "law")
        return law_of(self._arms(), read_sweep_info(self._folder).grid, choice)


def open_run(folder: str | Path, settings: Mapping[str, Any] | None = None) -> Run:
    """Open the run, or the scores, in a folder. `settings` gives your `task` or your model's code again."""
    return Run(folder, users_code(settings or {}))


def open_sweep(folder: str | Path) -> Sweep:
    """Open the sweep in a folder, or in a .zip file of one."""
    return Sweep(folder)


def _name(given: str | Curve) -> str:
    if not isinstance(given, str | Curve):
        raise InputError(f"{given!r} is not a name or a curve.")
    return given.name if isinstance(given, Curve) else str(given)


def _names(given: str | Curve | Iterable[str | Curve]) -> list[str]:
    if isinstance(given, str) or not isinstance(given, Iterable):
        return [_name(given)]
    return [_name(one) for one in given]


def as_list(given: Code | Sequence[Code]) -> list[Any]:
    """Return a list of names or functions, of which a caller may give just one."""
    return [given] if isinstance(given, str) or callable(given) else list(given)


def _step(given: float, argument: str) -> int:
    """Round NumPy's numbers, and the fractional step of a transition, to the nearest whole step."""
    if not isinstance(given, Real) or not math.isfinite(given):
        raise InputError(f"{argument}: {given!r} is not a step. Give a number, such as a transition's `step`.")
    return round(float(given))
