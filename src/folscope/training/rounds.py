"""The source `attempts`: the model is sampled in rounds, and each round is stored as a file that never changes.

A round's file has a row for each attempt: its `problem`, by its place among the training problems, its `answers` and
`reward`, the tokens that it `read` and `wrote`, and their summed `entropy`. One that is trained on has `examples` as
tokens. For the policy gradient it has an `advantage`, and the log-probabilities `sampled` and `reference`.
"""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from random import Random
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import torch
from torch import nn
from torch.nn.utils.rnn import pad_sequence

from folscope.data.definition import Example, Judge, Tidy
from folscope.data.sources import Attempts
from folscope.data.tokenizer import Codec
from folscope.errors import InputError
from folscope.inference.answering import TOO_LONG, replayed
from folscope.inference.sampling import Sample, Turn, sample
from folscope.model import weights
from folscope.model.backends.backend import IGNORED, Backend
from folscope.model.backends.choice import fastest_backend
from folscope.progress import say_once
from folscope.store import contents
from folscope.store.files import atomic, read_table, write_table
from folscope.training import objectives
from folscope.training.hyperparameters import Curriculum
from folscope.training.packing import Held, Packed, Piece, best_fit
from folscope.training.plan import mix_at, shuffled, stage_start
from folscope.training.policy_gradient import Policy, log_probabilities

_EXAMPLES_AT_ONCE = 16
_COLLAPSED = 0.95  # of the problems, for which all attempts are the same
_TOKENS, _NUMBERS = pa.list_(pa.list_(pa.int32())), pa.list_(pa.list_(pa.float32()))
_SCHEMA = pa.schema(
    {"problem": pa.int64(), "prompt": pa.string(), "answers": pa.list_(pa.string()), "kind": pa.string()}
    | {"reward": pa.float64(), "read": pa.int64(), "wrote": pa.int64(), "entropy": pa.float64()}
    | {"examples": _TOKENS, "advantage": pa.float64(), "sampled": _NUMBERS, "reference": _NUMBERS}
)


class Practice(NamedTuple):
    """What attempts are made on. `allowed` gives the places of the problems that a step may draw."""

    problems: Sequence[Example]
    allowed: Callable[[int], Sequence[int]]
    judge: Judge
    tidiers: Mapping[str, Tidy]  # by task
    test_prompts: frozenset[str]  # which a later step of an attempt might come to


class Round:
    """A round's examples, packed into rows."""

    def __init__(self, step: int, table: pa.Table, source: Attempts, codec: Codec, context: int) -> None:
        self.table = table
        rows = table.select(["examples", "advantage", "sampled", "reference"]).to_pylist()
        examples = [example for row in rows for example in row["examples"] or ()]
        policies = [_policies(row, source) for row in rows if row["examples"] and row["advantage"] is not None]
        if not examples:  # so it holds one token, whose gradient is 0
            examples, policies = [[codec.end]], [np.zeros((1, len(Policy._fields)), np.float32)]
        lengths = np.array(list(map(len, examples)))
        policy = np.concatenate([np.full_like(policies[0][:1], np.nan), *policies]) if policies else None
        self.held = Held(step, np.concatenate([[codec.end], *examples]), policy)
        row_of_example = best_fit(lengths.tolist(), context)
        self.rows = [[Piece(0, 1)] for _ in range(row_of_example.max() + 1)]
        for row, end, length in zip(row_of_example, (1 + lengths.cumsum()).tolist(), lengths.tolist(), strict=True):
            self.rows[row].append(Piece(end - length, length))

    @property
    def measured(self) -> dict[str, float]:
        """The round's points on the curves `attempts/…`."""
        attempts = self.table.select(["problem", "reward", "answers", "read", "wrote", "entropy"]).to_pandas()
        return {
            "reward": attempts.reward.mean(),
            "solved": (attempts.reward == 1).groupby(attempts.problem).any().mean(),
            "entropy": attempts.entropy.sum() / max(1, attempts.wrote.sum()),
            "length": attempts.wrote.mean(),
            "steps": attempts.answers.map(len).mean(),
            "tokens": attempts.read.sum() + attempts.wrote.sum(),
        }


def _policies(row: Mapping[str, Any], source: Attempts) -> np.ndarray:
    """Return an attempt's `Policy` [token, 5]. It is NaN at the tokens that were not sampled."""
    sampled, reference = (np.concatenate(row[key] or row["sampled"]) for key in ("sampled", "reference"))
    columns = np.broadcast_arrays(row["advantage"], sampled, reference, source.clip, source.kl)
    return np.where(np.isnan(sampled)[:, None], np.nan, np.stack(columns, 1)).astype(np.float32)


@dataclass
class Rounds:
    """The rounds of a run's sources of attempts. One begins every so many steps, with each stage, and at each fork.

    Those from the step `unstored_from` on belong to a trial, and are only kept in memory.
    """

    sources: Mapping[str, Attempts]
    folder: Path  # with a folder for each source
    codec: Codec
    context: int
    curriculum: Curriculum
    of_rates: Curriculum  # the run's own, so that a trial changes only its data
    forks: Sequence[int]
    make_practice: Callable[[], Practice]
    load_model: Callable[[Path], nn.Module]
    unstored_from: float = float("inf")
    _latest: dict[str, Round] = field(default_factory=dict)
    _references: dict[str, nn.Module] = field(default_factory=dict)

    @cached_property
    def practice(self) -> Practice:
        return self.make_practice()

    def begun_at(self, name: str, step: int) -> int:
        """Return the step whose model was sampled for the update that makes `step`."""
        regular = step - 1 - (step - 1) % self.sources[name].every
        return max(regular, stage_start(self.curriculum, step), *(fork for fork in self.forks if fork < step))

    def rate_factor(self, step: int) -> float:
        """Return the factor on the learning rate of an update."""
        return next((self.sources[name].rate_factor for name in mix_at(self.of_rates, step) if name in self.sources), 1)

    def prepare(self, backend: Backend, step: int, seed: int) -> dict[str, float]:
        """Sample the round that an update is the first to need, unless it is stored. Return its measures."""
        for name in self.sources.keys() & mix_at(self.curriculum, step).keys():  # a stage has one at most
            if (begun := self.begun_at(name, step)) == step - 1:
                is_stored = begun < self.unstored_from
                if not (is_stored and contents.is_whole(self._file(name, begun))):
                    self._sample(name, backend, begun, seed, is_stored)
                return {f"attempts/{key}": float(value) for key, value in self._round(name, begun).measured.items()}
        return {}

    def row(self, name: str, step: int, slot: int, batch: int) -> Packed:
        """Return one row of a batch. The steps go through a round's rows in random order, again and again."""
        begun = self.begun_at(name, step)
        its = self._round(name, begun)
        epoch, place = divmod((step - 1 - begun) * batch + slot, len(its.rows))
        return Packed(name, its.rows[shuffled(place, len(its.rows), key=f"{begun}/{epoch}")], 1, its.held)

    def require_same_judge(self) -> None:
        """Refuse to train on if the judge now rewards the first or the last round otherwise."""
        for name in self.sources:
            files = list(filter(contents.is_whole, contents.by_step(self.folder, name)))
            for path in dict.fromkeys(files[:1] + files[-1:]):
                rows = read_table(path).select(["problem", "prompt", "answers", "kind", "reward"]).to_pylist()
                if any(map(self._is_misjudged, rows)):
                    raise InputError(f"{path}: another judge rewarded these attempts. Undo the edit, or begin anew.")

    def _is_misjudged(self, row: Mapping[str, Any]) -> bool:
        problems, place = self.practice.problems, row["problem"]
        if place >= len(problems) or problems[place].prompt != row["prompt"] or row["kind"] == TOO_LONG.kind:
            return False
        attempt = replayed(problems[place], self.practice.judge, row["answers"])
        return attempt is None or attempt.outcome.score != row["reward"]

    def _file(self, name: str, step: int, suffix: str = "parquet") -> Path:
        return self.folder / name / f"{step:08}.{suffix}"

    def _round(self, name: str, step: int) -> Round:
        if name not in self._latest or self._latest[name].held.round != step:
            if not contents.is_whole(path := self._file(name, step)):
                raise InputError(
                    f"{path}: this round of attempts is missing or damaged, or training has not come to it. Only the "
                    f"model of step {step:,} can make it, as in a branch from there."
                )
            self._latest[name] = Round(step, read_table(path), self.sources[name], self.codec, self.context)
        return self._latest[name]

    @torch.no_grad()
    def _sample(self, name: str, backend: Backend, step: int, seed: int, is_stored: bool) -> None:
        source, practice, key = self.sources[name], self.practice, f"{seed}/{name}/{step}"
        allowed = practice.allowed(step + 1)
        places = Random(key).sample(allowed, min(source.problems, len(allowed)))
        problems = [practice.problems[place] for place in places]
        backend.model.eval()
        samples = sample(backend, self.codec, problems, practice.judge, source.samples, source.temperature, key)
        groups = [samples[first : first + source.samples] for first in range(0, len(samples), source.samples)]
        rows = [row for place, group in zip(places, groups, strict=True) for row in self._rows(place, group, source)]
        if trained := [row for row in rows if row.get("advantage") is not None]:
            self._add_log_probabilities(trained, "sampled", backend)
        if source.kl:
            self._add_log_probabilities(trained, "reference", fastest_backend(self._reference(name, backend, step)))
        backend.model.train()
        _warn(name, groups, source)
        table = pa.Table.from_pylist(rows, _SCHEMA)
        self._latest[name] = Round(step, table, source, self.codec, self.context)
        if is_stored:
            write_table(self._file(name, step), table, compression="zstd")

    def _rows(self, place: int, group: Sequence[Sample], source: Attempts) -> list[dict[str, Any]]:
        """Return the table's rows for the attempts at one problem."""
        rows: list[dict[str, Any]] = [
            {"problem": place, "prompt": one.problem.prompt, "answers": [answer for _, answer in one.attempt.turns]}
            | {"kind": one.attempt.outcome.kind, "reward": objectives.reward_of(one), "entropy": one.entropy}
            | {"read": sum(len(turn.prompt) for turn in one.turns), "wrote": one.tokens}
            for one in group
        ]
        if source.objective == "expert-iteration":
            tidy = self.practice.tidiers.get(str(group[0].problem.tags["task"])) if source.tidy else None
            lessons = objectives.best(group, self.practice.judge, tidy, self.codec)
        else:
            lessons = objectives.against_the_mean(group, source)
        for number, turns, advantage in lessons:
            if turns := list(filter(self._can_be_trained_on, turns)):
                examples = [_as_example(turn, self.codec.end) for turn in turns]
                rows[number] |= {"examples": examples, "advantage": advantage, "turns": turns}
        return rows

    @cached_property
    def _test_prompts(self) -> set[tuple[int, ...]]:
        return set(map(tuple, self.codec.encode(list(map(self.codec.as_prompt, self.practice.test_prompts)))))

    def _can_be_trained_on(self, turn: Turn) -> bool:
        return len(_as_example(turn, self.codec.end)) <= self.context and tuple(turn.prompt) not in self._test_prompts

    def _add_log_probabilities(self, rows: Sequence[dict[str, Any]], column: str, backend: Backend) -> None:
        """Give each token of the rows' examples its log-probability, or NaN if it was not sampled."""
        turns = sorted({id(turn): turn for row in rows for turn in row["turns"]}.values(), key=lambda t: len(t.prompt))
        found = {}
        for first in range(0, len(turns), _EXAMPLES_AT_ONCE):
            some = turns[first : first + _EXAMPLES_AT_ONCE]
            texts = [torch.tensor([self.codec.start, *turn.prompt, *turn.answer[:-1]]) for turn in some]
            wanted = [torch.tensor([IGNORED] * len(turn.prompt) + turn.answer) for turn in some]
            ids = pad_sequence(texts, batch_first=True).to(backend.device)  # [example, time]
            targets = pad_sequence(wanted, batch_first=True, padding_value=IGNORED).to(backend.device)
            log_p = log_probabilities(backend, ids, targets, None, self.codec.size)
            for turn, its in zip(some, log_p.split([len(turn.answer) for turn in some]), strict=True):
                unended = [np.nan] * (turn.answer[-1] != self.codec.end)
                found[id(turn)] = [np.nan] * len(turn.prompt) + its.tolist() + unended
        for row in rows:
            row[column] = [found[id(turn)] for turn in row["turns"]]

    def _reference(self, name: str, backend: Backend, step: int) -> nn.Module:
        """Return the model that made the source's first round, and keep it if that is this one."""
        earlier_stages = takewhile(lambda stage: name not in stage[1], self.curriculum)
        first = sum(steps for steps, _ in earlier_stages)
        path = self._file(name, first, "safetensors")
        if step == first:
            self._references[name] = copy.deepcopy(backend.model)
            if step < self.unstored_from:
                with atomic(path) as partial:
                    weights.write(partial, backend.model)
        elif name not in self._references:
            self._references[name] = self.load_model(path).to(backend.device)
        return self._references[name].eval()


def _as_example(turn: Turn, end: int) -> list[int]:
    """Return a turn's tokens as an example, which ends in end-of-text even if the answer was cut."""
    return turn.prompt + turn.answer + [end] * (turn.answer[-1] != end)


def _warn(name: str, groups: Sequence[Sequence[Sample]], source: Attempts) -> None:
    """Say so if a round has nothing to teach."""
    rewards = {objectives.reward_of(one) for group in groups for one in group}
    are_alike = [len({tuple(one.attempt.turns) for one in group}) == 1 for group in groups]
    if rewards == {0}:
        problem = "has no success to learn from. Train longer before it, give it easier problems, or check the judge"
    elif rewards == {1}:
        problem = "has only successes, so reward can teach it nothing. Give it harder problems, or check the judge"
    elif source.samples > 1 and np.mean(are_alike) >= _COLLAPSED:
        problem = "has the same attempts at nearly every problem: the model's entropy has collapsed"
    else:
        return
    say_once(f'Warning: a round of "{name}" {problem}.')
