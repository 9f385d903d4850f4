"""The problems of the study's corpus: from a statement's premises or left side, write its conclusion."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from folscope.data.definition import Example, Outcome
from folscope.data.exam import Exam
from folscope.logic import judging
from folscope.logic.english.parsing import first_statement
from folscope.logic.judging import read_completion
from folscope.store.corpus_folder import Corpus
from folscope.store.evalset import EvalSet, TextExample
from folscope.study.corpus import stored
from folscope.study.corpus.notations import NOTATIONS
from folscope.study.corpus.schema import COMPLEXITY

_SEEN_CANDIDATES = 3  # for each one that is tested, since a curriculum may leave some out
_FREQUENT = ("test", "seen", "conclusions", "conclusions-held-out", "conclusions-new-wordings", "formulas-conclusions")


def exam_of(corpus: Corpus) -> Exam:
    """Return the sets that a model of the study's corpus is tested on. `test` is the validation set."""
    sets = {"test": _problems(corpus.eval_set("validation").examples)}
    sets["seen"] = _problems(_first_trained(corpus, _SEEN_CANDIDATES * len(sets["test"])))
    further = [name for name, about in corpus.sets.items() if about.family == "conclusions"]
    sets |= {name: _problems(corpus.eval_set(name).examples) for name in further}
    return _exam(sets, [name for name in _FREQUENT if name in sets])


def with_statements(exam: Exam | None, statements: EvalSet) -> Exam:
    """Add a user's statements as a set. An invalid one's conclusion is no reference, and does not count as right."""
    problems = []
    for problem in _problems(statements.examples):
        is_valid = judging.classify(read_completion(problem.prompt, problem.answer)).verdict == "valid"
        problems.append(problem if is_valid else replace(problem, answer=""))
    sets = {statements.name: problems} if problems else {}
    return _exam({**exam.sets, **sets}, [*exam.frequent_sets, *sets]) if exam else _exam(sets, list(sets))


def _exam(sets: Mapping[str, Sequence[Example]], frequent_sets: Sequence[str]) -> Exam:
    details = {"verdict": "unknown", "counter_example": ""}
    return Exam(sets, judge, frequent_sets, judging.KINDS, details, _counter_example, first_statement)


def judge(problem: Example, answer: str) -> Outcome:
    """Accept the reference, and any other conclusion that is valid and not trivial."""
    if answer and answer == problem.answer:  # as most are, and they need no parser
        return Outcome(True, "exact", {"verdict": "valid"})
    reference = read_completion(problem.prompt, problem.answer)
    kind, verdict, _ = judging.classify(read_completion(problem.prompt, answer), reference)
    return Outcome(kind in judging.CORRECT, kind, {"verdict": verdict})


def _counter_example(problem: Example, answer: str) -> dict[str, str]:
    _, verdict, counter_example = judging.judge(read_completion(problem.prompt, answer))
    return {"verdict": verdict, "counter_example": counter_example}


def _problems(examples: Iterable[TextExample]) -> list[Example]:
    problems = []
    for example in examples:
        tags = {tag: getattr(example, tag) for tag in ("rule", *COMPLEXITY) if getattr(example, tag) is not None}
        if example.prompt:
            problems.append(Example(example.text[: example.prompt], example.text[example.prompt :].strip(), tags))
    return problems


def _first_trained(corpus: Corpus, count: int) -> Iterable[TextExample]:
    for row in next(stored.batches(corpus)).slice(0, count).to_pylist():
        prompt = NOTATIONS[corpus.notation].prompt_length(row["text"])
        yield TextExample(row["text"], row["rule"], prompt=prompt, **{tag: row[tag] for tag in COMPLEXITY})
