"""One question to a model of tasks that are functions. Logic is renamed for the model, and its answer back."""

from collections.abc import Generator

from folscope.data.definition import Example
from folscope.errors import InputError
from folscope.inference.answering import GreedyAnswerer, attempts
from folscope.logic import formula as f
from folscope.logic import spaced
from folscope.logic.formula import Formula, Statement
from folscope.logic.parser import Malformed
from folscope.logic.printer import show
from folscope.logic.tasks import conclude, simplify


def answer_to(answerer: GreedyAnswerer, prompt: str) -> str:
    if (answer := answerer.answers([prompt])[prompt]) is None:
        raise InputError(f"The question does not fit in the model's context of {answerer.predictor.context:,} tokens.")
    return answer


def completed(answerer: GreedyAnswerer, question: Statement, tasks: list[str]) -> str:
    """What the model writes in place of the True that ends the question, in the user's names if it can be read."""
    needed = "simplify" if question.sides else "conclude"
    if needed not in tasks:
        instead = " To prove an equivalence, give both sides to `folscope prove`." if question.sides else ""
        raise InputError(f"This question needs a model that was trained on the task {needed}.{instead}")
    try:
        if question.sides:
            return _simplified(answerer, question.sides[-2])
        prompt, renaming = conclude.question(question.premises)
    except spaced.Inexpressible as error:
        raise InputError(f"The model cannot be given this question, as {error}.") from None
    answer = conclude.conclusion_in(answer_to(answerer, prompt))
    try:
        conclusion = renaming.back(spaced.read(answer))
    except Malformed:
        return f'"{answer}"'
    return show(Statement((f.TRUE,), (conclusion,))).removeprefix(f"True {f.ENTAILS} ")


def _simplified(answerer: GreedyAnswerer, left: Formula) -> str:
    """The chain that the model writes, with its first wrong step if it makes one."""
    prompt, back = simplify.question(left)
    chains = []

    def judge(problem: Example, answer: str) -> Generator[str, str, bool]:
        chains.append((yield from simplify.checked(problem.prompt, answer)))
        return True

    answer_to(answerer, prompt)
    attempts(answerer, [Example(prompt, "")], judge)
    if not chains:
        raise InputError("A step of the model's answer does not fit in its context.")
    verdict, steps, last_answer = chains[0]
    sides = [step.result for step in steps]
    if verdict == "malformed":
        return f'"{last_answer}"'
    if verdict == "wrong step":
        sides.append(spaced.read(last_answer.partition(" ")[2]))
    return show(f.equivalence(f.TRUE, *(map(back, sides) if sides else [left]))).removeprefix(f"True {f.IFF} ")
