"""The problems of the study's corpus: from a statement's premises or left side, write its conclusion."""

from collections.abc import Iterable

from folscope.corpus import stored
from folscope.corpus.schema import COMPLEXITY
from folscope.logic import judging
from folscope.logic.english import parsing
from folscope.logic.marks import prompt_length
from folscope.store.corpus_folder import Corpus
from folscope.store.evalset import TextExample
from folscope.tasks.definition import Example, Outcome
from folscope.tasks.exam import Exam

_SEEN_CANDIDATES = 3  # for each one that is tested, since a curriculum may leave some out


def judge(problem: Example, answer: str) -> Outcome:
    whole, reference = f"{problem.prompt} {answer}", f"{problem.prompt} {problem.answer}"
    kind, verdict, counter_example = judging.judge(problem.prompt, whole, reference)
    return Outcome(kind in judging.CORRECT, kind, {"verdict": verdict, "counter_example": counter_example})


def exam_of(corpus: Corpus) -> Exam:
    """`test` is the validation set, which has the training examples' mixture."""
    sets = {"test": _problems(corpus.eval_set("validation").examples)}
    sets["seen"] = _problems(_first_trained(corpus, _SEEN_CANDIDATES * len(sets["test"])))
    further = [name for name, about in corpus.sets.items() if about.family == "conclusions"]
    sets |= {name: _problems(corpus.eval_set(name).examples) for name in further}
    return Exam(sets, judge, ["test", "seen"], judging.KINDS)


def _problems(examples: Iterable[TextExample]) -> list[Example]:
    problems = []
    for example in examples:
        tags = {tag: getattr(example, tag) for tag in ("rule", *COMPLEXITY) if getattr(example, tag) is not None}
        if example.prompt:
            problems.append(Example(example.text[: example.prompt], example.text[example.prompt :].strip(), tags))
    return problems


def _first_trained(corpus: Corpus, count: int) -> Iterable[TextExample]:
    for row in next(stored.batches(corpus)).slice(0, count).to_pylist():
        prompt = parsing.read(row["text"]).prompt if corpus.notation == "english" else prompt_length(row["text"])
        yield TextExample(row["text"], row["rule"], prompt=prompt, **{tag: row[tag] for tag in COMPLEXITY})
