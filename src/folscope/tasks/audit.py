"""Checks of a corpus of tasks, from its tokens: its tests are apart from training, and its logic is right."""

from collections import Counter
from collections.abc import Iterator
from random import Random
from typing import Any

from folscope.corpus.stored import codec_of
from folscope.logic import formula as f
from folscope.logic import spaced
from folscope.logic.formula import Statement
from folscope.logic.prover import is_valid_by_z3
from folscope.progress import track
from folscope.store.corpus_folder import Corpus
from folscope.tasks import conclude, prove, simplify
from folscope.tasks.logic_problems import form_of, is_held_out
from folscope.tasks.lookup import BUILT_IN
from folscope.tasks.sampled import stored_problems
from folscope.tasks.splits import form_key
from folscope.text.tokenizer import ANSWER


def audit(corpus: Corpus, sample: int) -> dict[str, Any]:
    """The corpus passes if `faults` is empty. `recurring_steps` counts the tests' later steps that training has too."""
    if damaged := corpus.damaged_files():
        return {"faults": [f"{name}: missing, or its checksum has changed" for name in damaged]}
    tests = [problem for problem in stored_problems(corpus, "test") if problem.prompt]
    prompts, forms = {problem.prompt for problem in tests}, {problem.form for problem in tests}
    later_steps = Counter(step.prompt for problem in tests for step in problem.steps[1:])
    faults = [f"the form {key} is in both splits" for key in forms & corpus.trained_forms()]

    built_in = BUILT_IN.keys() & corpus.manifest["config"]["task"]
    share, random = sample / corpus.manifest["examples"], Random(0)
    recurring: set[str] = set()
    checked = 0
    for task, prompt, answer in track(_examples(corpus), "Examples", corpus.manifest["examples"]):
        if prompt in prompts:
            faults.append(f"a test problem is trained on: {prompt}")
        if prompt in later_steps:
            recurring.add(prompt)
        if task in built_in and random.random() < share:
            checked += 1
            faults += [f"{fault}: {prompt} {ANSWER} {answer}" for fault in _faults(task, prompt, answer, forms)]
    counts = {"test_problems": len(tests), "checked": checked, "later_steps": later_steps.total()}
    return counts | {"recurring_steps": sum(later_steps[prompt] for prompt in recurring), "faults": faults}


def _examples(corpus: Corpus) -> Iterator[tuple[str, str, str]]:
    codec, tasks = codec_of(corpus), corpus.tags["task"].tolist()
    for shard in corpus.stream:
        texts = codec.decode(shard.example(number).tolist() for number in range(len(shard.starts)))
        for schema, text in zip(shard.schemas, texts, strict=True):
            prompt, _, answer = text.rpartition(f" {ANSWER} ")
            yield tasks[schema], prompt, answer


def _faults(task: str, prompt: str, answer: str, test_forms: set[object]) -> Iterator[str]:
    """Forms are worked out again here, so that this does not rest on the list that the build kept."""
    statement = _statement(task, prompt, answer)
    if statement is None:
        return
    if is_held_out(statement):
        yield "a held-out rule"
    if task != "simplify" and form_key(form_of(statement)) in test_forms:
        yield "the form of a test problem"
    if task != "prove" and not is_valid_by_z3(statement):
        yield "not proved by z3"


def _statement(task: str, prompt: str, answer: str) -> Statement | None:
    """What an example states, or sets out to prove. A step in the middle of a tableau may be neither."""
    if task == "conclude":
        return Statement(conclude.premises_of(prompt), (spaced.read(conclude.conclusion_in(answer)),))
    if task == "simplify":
        sides = prompt.removeprefix(simplify.SIMPLIFY), answer.partition(" ")[2]
        return None if answer == simplify.NONE else f.equivalence(*map(spaced.read, sides))
    if "/" in prompt or answer in ("closed", "open") or prompt.split().count("F") != 1:
        return None
    return prove.statement_of(prompt)
