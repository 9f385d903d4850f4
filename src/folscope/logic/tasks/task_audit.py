"""Checks of a corpus of tasks, from its tokens: its tests are apart from training, and its logic is right."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from random import Random
from typing import Any

from folscope.data.definition import Example, Tags
from folscope.data.exam import stored_problems
from folscope.data.rungs import stored_rungs
from folscope.data.splits import ProblemsConfig, form_key
from folscope.data.tags import Wanted, has, matches
from folscope.data.tokenizer import ANSWER, codec_of
from folscope.logic import formula as f
from folscope.logic.calculi.branches import without_working
from folscope.logic.formula import Statement
from folscope.logic.skeleton import formula_key
from folscope.logic.solvers.prover import is_valid_by_z3
from folscope.logic.syntax import spaced
from folscope.logic.tasks import conclude, prove, simplify
from folscope.logic.tasks.problems import form_of, is_held_out, nestings
from folscope.progress import track
from folscope.store import plugins
from folscope.store.corpus_folder import Corpus

_EXCLUDED = "it has the tags of problems.without"


def audit(corpus: Corpus, sample: int) -> dict[str, Any]:
    """Check a corpus, which passes if `faults` is empty. Logic is worked out again for about `sample` examples.

    `recurring_steps` counts the tests' later steps that training has too. `unchecked` has the tags of
    `problems.without` that belong to the parts of a user's problems, which no corpus stores.
    """
    if damaged := corpus.damaged_files():
        return {"faults": [f"{name}: missing, or its checksum has changed" for name in damaged]}
    built_in = plugins.names("tasks").keys() & corpus.manifest["config"]["task"]
    config = ProblemsConfig.model_validate(corpus.identity["problems"])
    tests = [problem for problem in stored_problems(corpus, "test") if problem.prompt]
    rungs = list(_ladder_problems(corpus))
    prompts = {problem.prompt: "ladder" for problem in rungs} | {problem.prompt: "test" for problem in tests}
    forms = _tested_forms(tests, rungs, built_in)
    faults = [f"the form {key} is in both splits" for key in forms.keys() & corpus.trained_forms()]
    faults += _faults_of_seen(corpus, config)

    later_steps = Counter(step.prompt for problem in tests for step in problem.steps[1:])
    share, random = sample / corpus.manifest["examples"], Random(0)
    recurring: set[str] = set()
    checked = 0
    for example in track(_examples(corpus), "Examples", corpus.manifest["examples"]):
        found = []
        if example.prompt in prompts:
            found.append(f"a {prompts[example.prompt]} problem is trained on")
        if example.prompt in later_steps:
            recurring.add(example.prompt)
        if example.tags["task"] in built_in and random.random() < share:
            checked += 1
            found += _faults_of_logic(example, forms, config.without)
        elif config.without and has(example, config.without):
            found.append(_EXCLUDED)
        faults += [f"{fault}: {example.prompt} {ANSWER} {example.answer}" for fault in found]

    excluded_tags = {tag for selection in config.without for tag in selection}
    return {
        "test_problems": len(tests),
        "ladder_problems": len(rungs),
        "checked": checked,
        "later_steps": later_steps.total(),
        "recurring_steps": sum(later_steps[prompt] for prompt in recurring),
        "unchecked": sorted(excluded_tags.difference(corpus.tags)) if corpus.tasks.keys() - built_in else [],
        "faults": faults,
    }


def _ladder_problems(corpus: Corpus) -> Iterator[Example]:
    for ladder, _, problems, _ in stored_rungs(corpus):
        task = ladder.rpartition("/")[0] or next(iter(corpus.tasks))
        yield from (Example(first.prompt, first.answer, {"task": task}) for first in problems if first.prompt)


def _tested_forms(tests: list[Example], rungs: list[Example], built_in: set[str]) -> dict[object, str]:
    """Map each form's key to "test" or "ladder".

    A ladder stores no forms, and earlier releases stored others for `conclude`, so these are worked out again.
    """
    forms: dict[object, str] = {}
    for problem in rungs:
        if problem.tags["task"] in built_in:
            forms |= dict.fromkeys(_keys(problem), "ladder")
    for problem in tests:
        forms[problem.form] = "test"
        if problem.tags["task"] in built_in & {"conclude"}:
            forms |= dict.fromkeys(_keys(problem), "test")
    return forms


def _examples(corpus: Corpus) -> Iterator[Example]:
    """Yield each stored step, with its own tags and its problem's."""
    codec, rows = codec_of(corpus), corpus.schemas.to_pylist()
    tags: list[Tags] = [{name: value for name, value in row.items() if value is not None} for row in rows]
    for shard in corpus.stream:
        texts = codec.decode(shard.example(number).tolist() for number in range(len(shard.starts)))
        for schema, text in zip(shard.schemas, texts, strict=True):
            prompt, _, answer = text.rpartition(f" {ANSWER} ")
            yield Example(prompt, answer, tags[schema])


def _faults_of_seen(corpus: Corpus, config: ProblemsConfig) -> Iterator[str]:
    """Check the training problems that are stored whole. Only they show a combination that spans several steps."""
    for problem in stored_problems(corpus, "seen") if "seen" in corpus.sets else ():
        if config.without and has(problem, config.without):
            yield f"{_EXCLUDED}: {problem.prompt}"
        if not matches(problem.tags, config.train):
            yield f"it lacks the tags of problems.train: {problem.prompt}"


def _faults_of_logic(
    example: Example, tested: Mapping[object, str], without: Sequence[Mapping[str, Wanted]]
) -> Iterator[str]:
    task = example.tags["task"]
    statement = _statement(example)
    parts = nestings(*statement.formulas) if statement and task != "simplify" else []
    if without and has(replace(example, parts=parts), without):
        yield _EXCLUDED
    yield from {f"the form of a {tested[key]} problem" for key in _keys(example) if key in tested}
    if statement and is_held_out(statement):
        yield "a held-out rule"
    if statement and task != "prove" and not is_valid_by_z3(statement):
        yield "not proved by z3"


def _keys(example: Example) -> set[int]:
    """Work out a built-in task's forms from the text, so as not to rest on the list that the build kept."""
    if example.tags["task"] == "simplify":
        return {form_key(formula_key(simplify.formula_of(example.prompt)))}
    if example.tags["task"] == "conclude":
        return set(map(form_key, conclude.instance_forms(conclude.premises_of(example.prompt))))
    statement = _statement(example)
    return {form_key(form_of(statement))} if statement else set()


def _statement(example: Example) -> Statement | None:
    """Return what an example states, or sets out to prove. A step in the middle of a tableau may do neither."""
    task, prompt, answer = example.tags["task"], example.prompt, example.answer
    if task == "conclude":
        return Statement(conclude.premises_of(prompt), (spaced.read(conclude.conclusion_in(answer)),))
    if task == "simplify":
        _, _, result = answer.partition(" ")
        return None if answer == simplify.NONE else f.equivalence(simplify.formula_of(prompt), spaced.read(result))
    ends_branch = without_working(answer) in ("closed", "open")
    if "/" in prompt or ":" in prompt or ends_branch or prompt.split().count("F") != 1:
        return None
    return prove.statement_of(prompt)
