"""The sections of a config that describe a corpus, and the one interface to the ways of making and testing one."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Any, ClassVar, NamedTuple, Self

from pydantic import ConfigDict, Field, SerializeAsAny, ValidationInfo, field_validator, model_validator

from folscope.data.building import CorpusRecipe
from folscope.data.definition import Example
from folscope.data.exam import Exam, stored_problems
from folscope.data.lookup import find_all, ladders_of, options_of, require_judges, weights_of
from folscope.data.sampled import Inheritance, SampledRecipe
from folscope.data.splits import ProblemsConfig
from folscope.data.tags import TagGroups
from folscope.data.tokenizer import codec_of
from folscope.store import extensions, plugins
from folscope.store.corpus_folder import Corpus
from folscope.store.sections import Natural, Section


class _Unread(Section):
    """A section that this kind of corpus does not read. A preset for another task may have filled it."""

    model_config = ConfigDict(extra="allow")


class _SeedAlone(_Unread):
    seed: Natural | None = None  # of the other sources


class Needs(NamedTuple):
    """What a run asks of its corpus: the tokens that it trains on, its model's limits, and what it starts from."""

    tokens: int
    context: int
    test_context: int | None
    inheritance: Inheritance | None


class CorpusKind:
    """A corpus that is drawn from tasks which are functions. A plugin subclasses this to make one in another way."""

    has_prompts: ClassVar[bool] = True  # and so rows of whole examples. Or else its examples are statements
    main_set: ClassVar[str] = "test"
    sections: ClassVar[Mapping[str, type[Section]]] = {"corpus": _SeedAlone, "eval": _Unread}

    def recipe(self, config: "DataConfig", run: Needs) -> CorpusRecipe:
        """Return the recipe of a run's corpus."""
        tasks, problems = find_all(config.task), config.problems
        resolved = {
            "tokens": None if problems.count else problems.tokens or run.tokens,
            "mix": weights_of(tasks, problems.mix),
            "options": options_of(tasks, problems.options),
            "ladders": ladders_of(tasks, problems.ladders),
        }
        return SampledRecipe(
            tasks, problems.model_copy(update=resolved), run.context, run.inheritance, run.test_context
        )

    def exam(self, corpus: Corpus, tasks: Sequence[Any]) -> Exam:
        """Return the corpus's problems with their judge. `tasks` must have any task whose judge a user wrote."""
        judges = require_judges(corpus, tasks)
        sets = {name: [one for one in stored_problems(corpus, name) if one.prompt] for name in corpus.sets}
        return Exam(sets, lambda problem, answer: judges[str(problem.tags["task"])](problem, answer), ["test", "seen"])

    def groups(self, corpus: Corpus) -> TagGroups:
        """Return the groups of training examples that a user can name."""
        return TagGroups(corpus)

    def samples(self, corpus: Corpus, count: int) -> list[dict[str, Any]]:
        """Return the first training examples, which are in random order, each with its `rule` and `text`."""
        shard, tasks = next(iter(corpus.stream)), corpus.tags["task"]
        numbers = range(min(count, len(shard.starts)))
        texts = codec_of(corpus).decode(shard.example(at).tolist() for at in numbers)
        return [{"rule": tasks[shard.schemas[at]], "text": text} for at, text in zip(numbers, texts, strict=True)]

    def symbol_kinds(self, test_set: Any) -> list[str]:
        """Return what `why` calls each symbol of an encoded test set."""
        return list(test_set.shares.symbol)


def kind_of(tasks: Sequence[Any]) -> CorpusKind:
    """Return the kind of corpus that a config's `task` names."""
    named = [task for task in tasks if extensions.is_built_in(task) and task in plugins.names("corpora")]
    if named and len(tasks) > 1:
        raise ValueError(f'task: "{named[0]}" has a tokenizer of its own, so it cannot be mixed with others.')
    return plugins.load("corpora", named[0]) if named else CorpusKind()


def kind_of_corpus(corpus: Corpus) -> CorpusKind:
    return kind_of(corpus.identity["task"])


def exam_of(corpus: Corpus, tasks: Sequence[Any], was_trained: Callable[[Example], bool] = lambda _: False) -> Exam:
    """Return a corpus's exam. Its set `seen` keeps only trained problems, half as many as are tested."""
    exam = kind_of_corpus(corpus).exam(corpus, tasks)
    room = Counter(problem.tags.get("task") for problem in exam.sets.get("test", ()))
    seen = []
    for problem in filter(was_trained, exam.sets.get("seen", ())):
        if room[problem.tags.get("task")] > 0:
            seen.append(problem)
        room[problem.tags.get("task")] -= 2
    sets = {name: problems for name, problems in {**exam.sets, "seen": seen}.items() if problems}
    return replace(exam, sets=sets, frequent_sets=[name for name in exam.frequent_sets if name in sets])


class DataConfig(Section):
    """The keys of a config that decide its corpus. The task's kind says which keys `corpus` and `eval` have."""

    seed: Natural = 0
    """The default for every other seed."""
    task: Annotated[extensions.References, Field(min_length=1)] = ("corpus",)
    """`prove`, `chains`, `conclude`, `simplify`, `FILE.py:function`, a list of those, or `corpus` (the study's)."""
    problems: ProblemsConfig = ProblemsConfig()
    corpus: SerializeAsAny[Any] = Field(default_factory=dict, validate_default=True)
    eval: SerializeAsAny[Any] = Field(default_factory=dict, validate_default=True)

    @classmethod
    def types_of_keys(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        task = given.get("task", cls.model_fields["task"].default)
        tasks = task if isinstance(task, list | tuple) else [task]
        return super().types_of_keys(given) | dict(kind_of(tasks[:1]).sections)

    @field_validator("corpus", "eval")
    @classmethod
    def _as_its_kind_reads_it(cls, given: Any, info: ValidationInfo) -> Section:
        kind = kind_of(info.data.get("task", ())[:1])
        return kind.sections[str(info.field_name)].model_validate(given)

    @model_validator(mode="after")
    def _sections_suit_the_task(self) -> Self:
        if not self.kind.has_prompts and self.problems.model_dump(exclude_defaults=True, exclude={"seed"}):
            raise ValueError("problems: these keys are for a task that is a function. Set task, or the keys of corpus.")
        return self

    @property
    def kind(self) -> CorpusKind:
        return kind_of(self.task)
