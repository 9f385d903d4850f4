"""A task's problems, drawn from its function and split by form, so that no test problem is ever trained on."""

import hashlib
import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, count, islice
from numbers import Integral, Real
from pathlib import Path
from random import Random
from typing import Annotated, get_args

import joblib
import numpy as np
from pydantic import BeforeValidator, Field

from folscope.data import worker_pool
from folscope.data.definition import Example, Split, Task, steps_of
from folscope.data.tags import Combination, Wanted, has, matches, tag_sets
from folscope.data.tokenizer import ANSWER, END_OF_TEXT
from folscope.errors import InputError
from folscope.store import extensions
from folscope.store.corpus_folder import Corpus
from folscope.store.sections import Count, Natural, Section, listed, suggestion

_BLOCK = 20_000  # problems that are shuffled together
_LONGEST_LISTING = 1_000_000  # the same, from a function that draws nothing at random
_PATIENCE = 100_000  # draws in a row with no new form, after which a task is taken to have no more
_PATIENCE_WITH_TAGS = 20_000  # the same, until every tag that is asked for has been seen
_CALLS_AT_ONCE = 48
_DRIFT = 8  # standard errors between two blocks of one call
_SURROGATE = re.compile("[\ud800-\udfff]")
_SAMPLE = 32  # problems of each split, by which a user's task is told from others
_ONE_IN = 5  # of the forms that both splits yield, the share that may be tested


class ProblemsConfig(Section):
    """The `problems` section of a config. `train` and `test` keep only the problems whose tags have these values."""

    count: Annotated[Count, Field(le=10**8)] | None = None
    """Train on only this many distinct problems."""
    tests: Annotated[Count, Field(le=100_000)] = 200
    """Test problems per task. Half as many training problems are evaluated."""
    train: dict[str, Wanted] = Field(default_factory=dict)
    """Tag filters for training: a range or a list of strings."""
    test: dict[str, Wanted] | Combination = Field(default_factory=dict)
    """Tag filters for testing, or a combination as in `without`."""
    without: Combination = ()
    """A combination of tags that training lacks. By default the tests are the problems that have it."""
    options: dict[str, bool | int | float | str] = Field(default_factory=dict)
    """Keyword arguments for the task's function and its ladders, by `NAME` or `TASK/NAME`, such as `teacher`."""
    ladders: dict[str, Annotated[tuple[Natural, ...], BeforeValidator(listed)]] = Field(default_factory=dict)
    """The rungs of each ladder, by `TAG` or `TASK/TAG`."""
    rung_problems: Annotated[Count, Field(le=10_000)] = 200
    """Problems per rung."""
    mix: dict[str, Annotated[float, Field(ge=0)]] = Field(default_factory=dict)
    """Each task's weight in tokens; equal by default. A task of weight 0 is tested, and not trained on."""
    tokenizer: str = "words"
    """`words` (between spaces), `characters`, or a Hugging Face model's name."""
    held_out: Path | None = None
    """A file of prompts, or logic statements, to exclude from training."""
    tokens: Annotated[Count, Field(le=10**11)] | None = None
    """Tokens to generate without `count`; by default, what training consumes."""
    seed: Natural | None = None
    """Seeds the problems, which a sweep's runs share."""
    inherits: str | None = None
    """A hash of what the corpus takes over from `train.init`. It is filled in for you."""

    @property
    def tested(self) -> Sequence[Mapping[str, Wanted]]:
        if not self.test:
            return self.without
        return [self.test] if isinstance(self.test, dict) else self.test


def form_key(form: object) -> int:
    """Hash a form. Unlike `hash`, this is the same in every process."""
    text = " ".join(form.split()) if isinstance(form, str) else _spelt(form)
    return int.from_bytes(hashlib.blake2s(text.encode(), digest_size=8).digest())


def _spelt(form: object) -> str:
    """Spell a form, in the same way whatever the order in which its sets and mappings were filled."""
    if isinstance(form, Integral):
        return str(int(form))
    if isinstance(form, str) or form is None:
        return repr(form and str(form))
    if isinstance(form, Mapping):
        return _spelt({_spelt(item) for item in form.items()})
    if isinstance(form, Set):
        return "{" + ", ".join(sorted(map(_spelt, form))) + "}"
    if isinstance(form, tuple | list):
        return "(" + ", ".join(map(_spelt, form)) + ")"
    raise InputError(f"a form is made of strings, integers, tuples, sets and dicts, not {type(form).__name__}")


def key_of(problem: Example) -> int:
    """Hash a problem's form, which by default is its prompt."""
    return form_key((problem.prompt or problem.answer) if problem.form is None else problem.form)


def keys_of(problem: Example) -> set[int]:
    """Hash a problem's form, and those of the problems that its steps begin."""
    return {key_of(problem), *(form_key(step.form) for step in problem.steps if step.form is not None)}


@dataclass(frozen=True)
class Splits:
    """Draws one task's test and training problems.

    `held_out` has the keys of forms, or else prompts, that are kept out of training. `met` gets those that were drawn.
    """

    task: Task
    config: ProblemsConfig
    held_out: frozenset[int] = frozenset()
    trained_before: Set[int] = frozenset()  # the forms that an ancestor trained on, which are no tests
    met: set[int] = field(default_factory=set)

    @cached_property
    def label(self) -> str:
        """The task's name. A user's has a hash of its source and of a few problems, whatever the config's seed."""

        def sample() -> list[object]:
            drawn = (islice(self._checked(Random(0), split), _SAMPLE) for split in get_args(Split))
            return [(problem.prompt, problem.answer, problem.tags) for problem in chain(*drawn)]

        task = self.task
        return f"{task.name}:{extensions.behaviour_hash(task.problems, sample)}" if task.is_users else task.name

    @property
    def options(self) -> dict[str, object]:
        """This task's part of `problems.options`."""
        prefix = f"{self.task.name}/"
        return {key.removeprefix(prefix): value for key, value in self.config.options.items() if key.startswith(prefix)}

    @cached_property
    def test(self) -> list[Example]:
        """A function may ignore `split`. Most of its common forms are then left to training."""
        self._require_met()
        control = Splits(self.task, self.config.model_copy(update={"without": ()}))  # which so has the same tests
        common = set(map(key_of, islice(control._selected("train"), _ONE_IN * self.config.tests)))
        chosen: dict[int, Example] = {}
        for problem in self._selected("test"):
            key = key_of(problem)
            if key not in self.trained_before and (key not in common or key % _ONE_IN == 0):
                chosen.setdefault(key, problem)
            if len(chosen) == self.config.tests:
                break
        return list(chosen.values())

    def training(self, others_tests: Sequence[Example] = ()) -> Iterator[Example]:
        """Yield training problems, with repeats unless their number is limited, until no new ones come.

        `others_tests` are the test problems of the tasks that it is trained beside.
        """
        tests = [*self.test, *others_tests]
        barred = {*map(key_of, tests), *self.held_out}
        prompts = {problem.prompt for problem in tests if problem.prompt}
        lists_prompts = bool(self.held_out) and self.task.forms_in is None
        counted: set[int] = set()
        for problem in self._selected("train"):
            if lists_prompts and problem.form is not None:
                raise InputError(
                    f'problems.held_out: "{self.task.name}" gives forms, so it needs forms_in to read this.'
                )
            asked = [step.prompt for step in steps_of(problem)]
            keys = keys_of(problem).union(map(form_key, asked) if lists_prompts else ())
            self.met.update(keys & self.held_out)
            if barred.isdisjoint(keys) and prompts.isdisjoint(asked) and key_of(problem) not in counted:
                yield problem
                if self.config.count:
                    counted.add(key_of(problem))

    def at_rung(self, tag: str, value: int) -> Iterator[Example]:
        """Yield problems whose tag has this value. They may end, or go on with repeats."""
        if self.task.ladders is None:
            of_rung = self.config.model_copy(update={"test": {tag: (value, value)}})
            yield from Splits(self.task, of_rung)._selected("test", key="ladders")
            return
        with extensions.wrap_user_errors(f'The ladders of "{self.task.name}" failed'):
            random = Random(f"{self.config.seed or 0}/{tag}/{value}")
            problems = self.task.ladders(random, tag, value, **self.options)
            yield from map(self._well_formed, problems) if self.task.is_users else problems

    def _selected(self, split: Split, key: str = "") -> Iterator[Example]:
        """Yield the problems whose tags suit a split. `key` is the setting to blame if none does."""
        config, name = self.config, self.task.name
        key = key or ("without" if config.without and not getattr(config, split) else split)
        unmet = {tag for selection in (config.tested if split == "test" else [config.train]) for tag in selection}
        forms: set[int] = set()
        tags: set[str] = set()
        stale = 0
        for problem in self._drawn(split):
            stale += 1
            if not tags >= unmet:
                tags.update(*tag_sets(problem) if split == "test" else [problem.tags])
            if self._is_wanted(problem, split):
                if (form := key_of(problem)) not in forms:
                    forms.add(form)
                    stale = 0
                yield problem
            if stale > _PATIENCE + 3 * len(forms) or (stale > _PATIENCE_WITH_TAGS and not tags >= unmet):
                break
        for tag in unmet - tags:
            raise InputError(f'problems.{key}: "{name}" has no tag "{tag}". {suggestion(tag, tags)}')
        if not forms and key == "ladders":
            ((tag, (rung, _)),) = config.tested[0].items()
            raise InputError(
                f'problems.ladders: "{name}" yields no test problem with {tag} = {rung}. Let the function yield such '
                "problems, and keep them out of training with problems.train."
            )
        if not forms:
            raise InputError(f'problems.{key}: no problem that "{name}" yields for {split} has these tags.')

    def _is_wanted(self, problem: Example, split: Split) -> bool:
        if split == "test":
            return has(problem, self.config.tested)
        if self.config.without and has(problem, self.config.without):
            return False
        return matches(problem.tags, self.config.train)

    def _require_met(self) -> None:
        """Refuse a combination that never occurs, since it would keep nothing out of training."""
        if self.config.without and self.config.test:
            having = self.config.model_copy(update={"test": {}})
            next(Splits(self.task, having)._selected("test"))

    def _drawn(self, split: Split) -> Iterator[Example]:
        """Yield the function's problems in random order, and call it with another seed whenever it ends."""
        seeds = (f"{self.config.seed or 0}/{split}/{call}" for call in count())
        for seed in seeds if self.task.is_users else islice(seeds, _CALLS_AT_ONCE):
            yield from self._of_one_call(seed, split)
        bare = Splits(self.task, self.config)  # without its test problems, which would be sent along
        while True:  # only a built-in task comes here, and only if much of it is needed
            calls = (joblib.delayed(bare._listed)(seed, split) for seed in islice(seeds, _CALLS_AT_ONCE))
            yield from chain(*worker_pool.pool(-1)(calls))

    def _listed(self, seed: str, split: Split) -> list[Example]:
        return list(self._of_one_call(seed, split))

    def _of_one_call(self, seed: str, split: Split) -> Iterator[Example]:
        random, shuffler = Random(seed), Random(f"{seed}/order")
        untouched = random.getstate()
        problems = self._checked(random, split)
        block = list(islice(problems, _BLOCK))
        if not block:
            raise InputError(f'The task "{self.task.name}" yields nothing for the split "{split}".')
        first = block
        while block:
            if len(block) == _BLOCK and random.getstate() == untouched:
                block += islice(problems, _LONGEST_LISTING - _BLOCK)
            if block is not first and _have_drifted(first, block):
                raise InputError(
                    f'The task "{self.task.name}" drifts in distribution, so its test set would not be '
                    f"representative. Sample problems independently, or end after {_BLOCK:,} examples."
                )
            shuffler.shuffle(block)
            yield from block
            block = list(islice(problems, _BLOCK))

    def _well_formed(self, example: object) -> Example:
        return _well_formed(example, self.config.tokenizer != "words")

    def _checked(self, random: Random, split: Split) -> Iterator[Example]:
        with extensions.wrap_user_errors(f'The task "{self.task.name}" failed'):
            problems = self.task.problems(random, split, **self.options)
            if problems is None or isinstance(problems, Example):
                raise InputError("it must yield its examples, or return a list of them")
            yield from map(self._well_formed, problems) if self.task.is_users else problems


def _have_drifted(first: list[Example], later: list[Example]) -> bool:
    """Say whether two blocks differ, beyond chance, in their length or in the share of some tag's value."""
    lengths = [np.array([len(one.prompt) + len(one.answer) for one in block]) for block in (first, later)]
    tags = [Counter(tag for one in block for tag in one.tags.items()) for block in (first, later)]
    differences = [(lengths[0].mean() - lengths[1].mean(), np.concatenate(lengths).var())]
    for tag, both in (tags[0] + tags[1]).items():
        share = both / (len(first) + len(later))
        if share * len(later) >= _DRIFT:  # else the normal approximation fails
            differences.append((tags[0][tag] / len(first) - tags[1][tag] / len(later), share * (1 - share)))
    return any(gap**2 > _DRIFT**2 * variance * (1 / len(first) + 1 / len(later)) for gap, variance in differences)


def _well_formed(example: object, keeps_spaces: bool = False) -> Example:
    """Check a user's example, and turn its whole numbers into digits and its flags into text."""
    if not isinstance(example, Example):
        raise InputError(f"it must yield folscope.Example objects, not {type(example).__name__}")
    prompt = as_words(example.prompt, "an example's prompt", keeps_spaces)
    answer = as_words(example.answer, "an example's answer", keeps_spaces)
    if not answer.strip():
        raise InputError(f'the answer to "{prompt[:60]}" is empty')
    tags: dict[str, int | str] = {}
    for name, value in dict(example.tags).items():
        if not isinstance(name, str) or not name.replace("-", "_").isidentifier() or name == "task":
            raise InputError(f'a tag cannot be named {name!r}: use letters, digits and _, and not "task"')
        if not isinstance(value, str | Integral | np.bool_):
            raise InputError(f'the tag "{name}" must be an integer or a string, not {value!r}')
        tags[name] = str(value) if isinstance(value, str | bool | np.bool_) else int(value)
        if isinstance(tags[name], str):
            _require_unicode(f"{name} {value}", "a tag")
        elif not -(2**63) <= int(value) < 2**63:
            raise InputError(f'the tag "{name}" must fit in 64 bits. Make it a string')
    if not isinstance(example.weight, Real) or not 0 <= example.weight < math.inf:
        raise InputError(f"an example's weight must be a number from 0 up, not {example.weight!r}")
    _require_unicode(example.form if isinstance(example.form, str) else _spelt(example.form), "a form")
    steps = tuple(_well_formed(step, keeps_spaces) for step in example.steps)
    parts = tuple(_well_formed(Example("", "part", part)).tags for part in example.parts)
    return Example(prompt, answer, tags, example.form, steps, float(example.weight), parts, example.data)


def keeps_spaces(corpus: Corpus) -> bool:
    """Say whether a corpus's tokenizer reads the spaces and line breaks within a text."""
    return bool(corpus.identity.get("problems", {}).get("tokenizer", "words") != "words")


def as_words(value: object, what: str, keeps_spaces: bool = False) -> str:
    """Return a user's text or whole number, by default with single spaces between its words, or refuse it."""
    if not isinstance(value, str | Integral | np.bool_):
        raise InputError(f"{what} must be text, with spaces between its tokens, not {value!r}")
    if ANSWER in str(value) or END_OF_TEXT in str(value):
        raise InputError(f"{what} cannot hold {ANSWER} or {END_OF_TEXT}, which the engine adds")
    _require_unicode(str(value), what)
    return str(value).strip() if keeps_spaces else " ".join(str(value).split())


def _require_unicode(text: str, what: str) -> None:
    if not text.isascii() and _SURROGATE.search(text):
        raise InputError(f"{what} holds half of a surrogate pair, which is no character: {text[:60]!a}")
