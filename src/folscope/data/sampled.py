"""The corpus of tasks that are functions: as many of their problems as training takes, stored as any corpus is."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from random import Random
from typing import Any

import numpy as np

from folscope.data import rungs as ladders
from folscope.data.definition import Example, Tags, Task, exact_match, steps_of
from folscope.data.edited_tasks import require_same_problems
from folscope.data.exam import as_stored
from folscope.data.held_out import HeldOutPrompts
from folscope.data.rungs import Rung
from folscope.data.shard_writer import ShardWriter
from folscope.data.splits import ProblemsConfig, Splits, form_key, key_of, keys_of
from folscope.data.tokenizer import ANSWER, Codec, codec_of, task_codec
from folscope.errors import InputError
from folscope.progress import Bar, say, track
from folscope.store import extensions, reading
from folscope.store.corpus_folder import (
    DESCRIPTIONS,
    FORMS,
    LADDERS,
    PROBLEMS,
    SCHEMAS,
    SETS,
    TASKS_FORMAT,
    TOKENIZER,
    Corpus,
)
from folscope.store.evalset import STANDARD_SETS, EvalSet, TextExample, standard_set
from folscope.store.files import sha256, write_array, write_json, write_text

# These are in no identity while they are unset.
_LATER_KEYS: dict[str, object] = {"tokenizer": "words", "inherits": None, "options": {}, "without": []}
HELD_OUT_LABEL = "held-out combinations"
_MOST_COPIES = 4  # of a step
_SEEN_CANDIDATES = 2  # for each test problem. Fewer are measured, but a curriculum may leave some out


@dataclass(frozen=True)
class Inheritance:
    """What a corpus takes over from the model that training starts from: its tokenizer, and what it trained on."""

    codec: Codec
    forms: frozenset[int] = frozenset()
    seen: Sequence[Example] = ()

    @classmethod
    def of(cls, corpus: Corpus, seen: Sequence[Example] = ()) -> "Inheritance":
        return cls(codec_of(corpus), frozenset(corpus.trained_forms()), seen)

    @cached_property
    def digest(self) -> str:
        parts = self.codec.words, sorted(self.forms), [problem.form for problem in self.seen]
        return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


@dataclass(frozen=True)
class SampledRecipe:
    """The recipe of a corpus of tasks. Every example must fit in `context`, which decides no byte."""

    tasks: Sequence[Task]
    config: ProblemsConfig
    context: int
    inheritance: Inheritance | None = None
    test_context: int | None = None  # for the ladders
    format = TASKS_FORMAT
    generator = ""  # a half-built corpus is begun again, so nothing of it can be stale
    notes = ()

    @classmethod
    def of(cls, corpus: Corpus, tasks: Sequence[Task]) -> "SampledRecipe":
        """Return the recipe that draws a built corpus's problems again, though without `problems.held_out`."""
        config = ProblemsConfig(**corpus.identity["problems"] | {"held_out": None})
        inheritance = Inheritance.of(corpus) if config.inherits else None
        return cls(tasks, config, corpus.manifest["longest"], inheritance)

    @cached_property
    def identity(self) -> dict[str, Any]:
        problems = self.config.model_dump(mode="json")
        problems["inherits"] = self.inheritance and self.inheritance.digest
        for key, unset in _LATER_KEYS.items():
            if problems[key] == unset:
                del problems[key]
        if not self.config.ladders:
            del problems["ladders"], problems["rung_problems"]
        if self.config.held_out:
            problems["held_out"] = "sha256:" + sha256(self.config.held_out)[:16]
        return {"task": [splits.label for splits in self.splits.values()], "problems": problems}

    @property
    def tokens(self) -> int:
        return self.config.tokens or 0

    @property
    def bytes_on_disk(self) -> int:
        return 3 * self.tokens + 100 * (self.config.count or 0)

    @property
    def vocabulary(self) -> int:
        """The number of words in the test problems. Training may add a few."""
        return len(self.first_words)

    @cached_property
    def splits(self) -> dict[str, Splits]:
        return {task.name: Splits(task, self.config, self._held_out(task), self._trained_before) for task in self.tasks}

    @property
    def _trained_before(self) -> frozenset[int]:
        return self.inheritance.forms if self.inheritance else frozenset()

    @cached_property
    def codec(self) -> Codec:
        """The tokenizer, before the tasks add their words to it."""
        return self.inheritance.codec if self.inheritance else task_codec(self.config.tokenizer)

    def _words(self, step: Example) -> list[str]:
        return self.codec.spelt(_text(step))

    def _held_out(self, task: Task) -> frozenset[int]:
        path = self.config.held_out
        keys: set[int] = set()
        if path and task.forms_in:
            with extensions.wrap_user_errors(f'The task "{task.name}" could not read {path}'):
                keys.update(map(form_key, task.forms_in(path)))
        elif path:
            keys.update(form_key(line) for _, line in reading.lines(path))
        return frozenset(keys)

    @cached_property
    def first_words(self) -> list[str]:
        words = {word for task in self.tasks for entry in task.vocabulary for word in self.codec.spelt(entry)}
        for splits in self.splits.values():
            words.update(word for problem in splits.test for step in steps_of(problem) for word in self._words(step))
        known = self.codec.words
        return [*known, *sorted(words.difference(known))]

    def require_current(self, corpus: Corpus) -> None:
        require_same_problems(self, corpus)

    def write(self, folder: Path) -> dict[str, Any]:
        """Write all but the manifest, and return what that says."""
        shards = ShardWriter(folder, {word: number for number, word in enumerate(self.first_words)}, self.context)
        seen: dict[str, dict[int, Example]] = {name: {} for name in self.splits}
        forms = set(self._trained_before)
        tests = [of_task(name, problem) for name, splits in self.splits.items() for problem in splits.test]
        if not tests and forms:
            raise InputError("train.init: that run has trained on every problem of these tasks, so none can be a test.")
        list(map(as_stored, tests))  # refuses their data before the long part
        self.codec.require_lossless([text for one in tests for s in steps_of(one) for text in (s.prompt, s.answer)])
        listed = HeldOutPrompts(None if any(task.forms_in for task in self.tasks) else self.config.held_out)
        stored = 0
        with Bar("Problems" if self.config.count else "Tokens of problems", self.config.count or self.tokens) as bar:
            for name, problem, examples in self.training():
                for words, tags in examples:
                    shards.add(words, tags)
                listed.note(problem)
                forms |= keys_of(problem)
                stored += 1
                if len(seen[name]) < _SEEN_CANDIDATES * self.config.tests:
                    seen[name].setdefault(key_of(problem), problem)
                bar.update(stored if self.config.count else shards.tokens.total())

        sets = {
            "test": tests,
            "seen": [of_task(name, problem) for name, problems in seen.items() for problem in problems.values()],
        }
        for problem in self.inheritance.seen if self.inheritance else ():
            if self.config.mix.get(str(problem.tags["task"])) == 0:
                sets["seen"].append(problem)
        sets = {name: problems for name, problems in sets.items() if problems}
        for problem in chain(*sets.values()):
            for step in steps_of(problem):
                shards.encoded(self._words(step))
                shards.require_one_type({**problem.tags, **step.tags})
        met = {problem.form for problem in sets["test"]}.union(*(splits.met for splits in self.splits.values()))
        listed.require_matched(met, shards.words)
        rungs = self.rungs(forms)
        for rung in rungs:
            self._add_words(rung, shards)
        shards.finish()
        if rungs:
            ladders.save(rungs, folder)
        for name, problems in sets.items():
            write_json(folder / PROBLEMS / f"{name}.json", list(map(as_stored, problems)))
            _as_text(name, problems[:: 2 * _SEEN_CANDIDATES if name == "seen" else 1]).save(folder / SETS)
        write_text(folder / TOKENIZER, self.codec.with_words(list(shards.words)).tokenizer.to_str())
        descriptions = {name: STANDARD_SETS[name].model_dump(exclude_defaults=True) for name in sets}
        if self.config.without and not self.config.test:
            descriptions["test"] = descriptions["test"] | {"label": HELD_OUT_LABEL}
        write_json(folder / DESCRIPTIONS, descriptions)
        write_array(folder / FORMS, np.array(sorted(forms), np.uint64))
        files = [TOKENIZER, SCHEMAS, FORMS, *shards.files, *([LADDERS] if rungs else [])]
        files += [path for name in sets for path in (f"{PROBLEMS}/{name}.json", f"{SETS}/{name}.parquet")]
        return {
            "tokens": shards.tokens.total(),
            "examples": shards.examples,
            "problems": stored,
            "vocabulary": len(shards.words),
            "longest": shards.longest,
            "shards": len(shards.files) // 2,
            "tasks": {task.name: _about(task, shards.tokens[task.name]) for task in self.tasks},
            "sets": {name: len(problems) for name, problems in sets.items()},
            "files": {name: sha256(folder / name) for name in files},
        }

    def rungs(self, trained: set[int]) -> list[Rung]:
        """Draw the ladders' problems, whose forms are not among the `trained`."""
        rungs = []
        wanted = [(ladder, value) for ladder, values in self.config.ladders.items() for value in values]
        for ladder, value in track(wanted, "Ladders", len(wanted)):
            task, _, tag = ladder.rpartition("/")
            if (rung := ladders.rung_of(self.splits[task], tag, value, trained)).problems:
                rungs.append(rung._replace(ladder=ladder if len(self.tasks) > 1 else tag))
            else:
                say(f"The ladder {ladder} has no rung {value}: training has every such problem.")
        return rungs

    def _add_words(self, rung: Rung, shards: ShardWriter) -> None:
        steps = [self._words(step) for problem in rung.problems for step in steps_of(problem)]
        if (longest := 1 + max(map(len, steps))) > (self.test_context or self.context):
            raise InputError(
                f"problems.ladders: rung {rung.value} of {rung.ladder} takes {longest:,} tokens, and the model is "
                f"given {self.test_context or self.context:,}. Raise model.test_context, or leave that rung out."
            )
        for words in steps:
            shards.encoded(words if len(words) < self.context else list(dict.fromkeys(words)))

    def training(self) -> Iterator[tuple[str, Example, list[tuple[list[str], Tags]]]]:
        """Yield the training problems, each with its task's name and the words and tags of its stored examples.

        Each comes from the task that is furthest behind its share of the tokens.
        """
        tokens: Counter[str] = Counter()
        tests = [problem for splits in self.splits.values() for problem in splits.test]
        drawn = {name: splits.training(tests) for name, splits in self.splits.items() if self.config.mix.get(name, 1)}
        random, stored = Random(f"{self.config.seed}/steps"), 0
        while stored < self.config.count if self.config.count else tokens.total() < self.tokens:
            name = min(drawn, key=lambda name: tokens[name] / self.config.mix.get(name, 1))
            problem = next(drawn[name], None)
            if problem is None and (self.config.count or not tokens[name]):
                raise InputError(
                    f'The task "{name}" has no more problems after {stored:,}, beside the '
                    f"{len(self.splits[name].test):,} that are kept for tests. Lower problems.count or problems.tests."
                )
            if problem is None and len(drawn) == 1:
                return  # training goes through these again
            if problem is None:
                drawn[name] = self.splits[name].training(tests)
                continue
            steps = _every_step(problem) if self.config.count else _some_steps(problem, random)
            examples: list[tuple[list[str], Tags]] = [
                (self._words(step), {"task": name, **problem.tags, **step.tags}) for step in steps
            ]
            tokens[name] += sum(len(words) + 1 for words, _ in examples)
            stored += 1
            yield name, problem, examples


def _some_steps(problem: Example, random: Random) -> Sequence[Example]:
    return [step for step in steps_of(problem) if random.random() < step.weight] or steps_of(problem)[:1]


def _every_step(problem: Example) -> Sequence[Example]:
    """Repeat each step as many times as its weight asks."""
    weights = [step.weight for step in steps_of(problem)]
    unit = max(min(weights), max(weights) / _MOST_COPIES) or 1
    return [step for step in steps_of(problem) for _ in range(max(1, round(step.weight / unit)))]


def _about(task: Task, tokens: int) -> dict[str, Any]:
    return {"tokens": tokens, "users_judge": task.is_users and task.judge is not exact_match}


def _text(step: Example) -> str:
    return f"{step.prompt} {ANSWER} {step.answer}" if step.prompt else step.answer


def of_task(name: str, problem: Example) -> Example:
    """Return a problem as it is stored: its form is a key, and its steps have none."""
    steps = [replace(step, form=None) for step in problem.steps]
    tags = {"task": name, **problem.tags}
    return Example(problem.prompt, problem.answer, tags, key_of(problem), steps, data=problem.data)


def _as_text(name: str, problems: list[Example]) -> EvalSet:
    """Turn problems into a test set for the probes that read text. An answer's words are its symbols."""
    texts = []
    for problem in problems:
        step = steps_of(problem)[0]
        text = _text(step)
        prompt = len(f"{step.prompt} {ANSWER}") if step.prompt else 0
        words = list(re.finditer(r"\S+", text[prompt:]))
        roles = ["first word of the answer", *["later words of the answer"] * (len(words) - 1)]
        spans = tuple((prompt + at.start(), prompt + at.end(), role) for at, role in zip(words, roles, strict=True))
        tag_values = [*step.tags.values(), *reversed([*problem.tags.values()])]
        kind = next((value for value in tag_values if isinstance(value, str)), None)
        texts.append(TextExample(text, kind, spans, prompt))
    return standard_set(name, texts)
