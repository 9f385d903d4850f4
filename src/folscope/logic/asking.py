"""One question to a model: what follows from these premises?

A question is read into a `Completion` that is still to be written on, and the prover judges what the model adds to it.
"""

from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, TypeVar

from lark import UnexpectedInput

from folscope.data.definition import Example
from folscope.errors import InputError
from folscope.experiments.runs import querying
from folscope.experiments.runs.model_series import Snapshots, series_of
from folscope.inference.answering import GreedyAnswerer, attempts
from folscope.logic import formula as f
from folscope.logic.english import parsing, saying
from folscope.logic.english.wordings import fixed
from folscope.logic.formula import Formula, Statement
from folscope.logic.inputs.reader import is_english, read
from folscope.logic.inputs.spellings import respelt
from folscope.logic.judging import Completion, judge, read_completion
from folscope.logic.syntax import spaced
from folscope.logic.syntax.parser import Malformed, lex, parse
from folscope.logic.syntax.printer import show
from folscope.logic.tasks import conclude, simplify
from folscope.model.backends.choice import fastest_backend
from folscope.progress import say
from folscope.store.extensions import UsersCode

UNJUDGED = "unjudged"
_TRUE_IN_ENGLISH = " a tautology holds."  # stands in for the conclusion, as True does in a formula
Result = TypeVar("Result")


class Answer(NamedTuple):
    """A model's answer to a question, with the prover's verdict: valid, invalid, unknown or malformed.

    `prompt` is the question in the corpus's notation, and `conclusion` what the model wrote after it. `kind` is as in
    the probe `accuracy`.
    """

    prompt: str
    conclusion: str
    verdict: str
    kind: str
    counter_example: str
    step: int


class _Concluded(Exception):
    """The question leaves the model nothing to write. The message is its part before the conclusion."""


def ask(
    model: str | Path, text: str, step: int | None = None, notation: str | None = None, code: UsersCode | None = None
) -> Answer:
    """Put a question to a run's model or to a Hugging Face model, and judge the answer.

    By default a formula is put in the run's own notation, and English is left as it is.
    """
    models = series_of(str(model), [] if step is None else [step], [], code=code)
    last, trained_on = models.steps[-1], {}
    if isinstance(models, Snapshots):
        models.run.snapshot(step)  # refuses the latest, if that is lost
        trained_on = models.run.trained.identity

    def answerer() -> GreedyAnswerer:
        backend = fastest_backend(models.load(last))
        return GreedyAnswerer(backend, models.inputs(None).codec, tidy=parsing.first_statement)

    if trained_on and "corpus" not in trained_on:
        if {"prove", "conclude", "simplify"}.isdisjoint(trained_on["task"]):  # a user's task has no prover
            assert isinstance(models, Snapshots)
            if models.run.code.task or querying.has_steps(models.run):
                return Answer(
                    text, querying.sampled(models.run, [text], 1, 0, 0, last).answer[0], UNJUDGED, "", "", last
                )
            return Answer(text, _answer_to(answerer(), text), UNJUDGED, "", "", last)
        question, prompt = _question_and_prompt(text, "plain")
        conclusion, completion = _answer_by_task(answerer(), question, trained_on["task"])
    else:
        usual = trained_on["corpus"]["notation"] if trained_on else "plain"
        notation = notation or ("english" if is_english(text) else usual)
        question, prompt = _question_and_prompt(text, notation)
        bare_atoms = [atom.name for atom in f.atoms(*question.given, *question.written) if not atom.terms]
        if bare_atoms and notation != "english":
            say(f'"{bare_atoms[0]}" is read as a statement. The corpus\'s predicates all have arguments, as in Cat(x).')
        if trained_on and notation == "english" and usual != "english":
            say("This model was not trained on English. For the formula, add --notation plain.")
        conclusion = _answer_to(answerer(), prompt)
        completion = read_completion(prompt, conclusion)
    kind, verdict, counter_example = judge(completion)
    return Answer(prompt, conclusion, verdict, kind, counter_example, last)


def play(
    answerer: GreedyAnswerer, prompts: Iterable[str], checker: Callable[[str, str], Generator[str, str, Result]]
) -> dict[str, Result]:
    """Play each prompt against a checker of steps, and return its results. One that outgrows the context has none."""
    results = {}

    def keep_result(problem: Example, answer: str) -> Generator[str, str, bool]:
        results[problem.prompt] = yield from checker(problem.prompt, answer)
        return True

    attempts(answerer, [Example(prompt, "") for prompt in dict.fromkeys(prompts)], keep_result)
    return results


def _answer_to(answerer: GreedyAnswerer, prompt: str) -> str:
    if (answer := answerer.answers([prompt])[prompt]) is None:
        raise InputError(f"The question does not fit in the model's context of {answerer.backend.context:,} tokens.")
    return answer


def _answer_by_task(answerer: GreedyAnswerer, question: Completion, tasks: list[str]) -> tuple[str, Completion | None]:
    """Return the answer of `conclude` or `simplify` in the user's names, as text and as the question completed.

    An answer that cannot be read is quoted, and completes nothing.
    """
    needed, answer_of = ("simplify", _simplified) if question.is_equivalence else ("conclude", _concluded)
    if needed not in tasks:
        preset = "simplifier" if question.is_equivalence else "concluder"
        raise InputError(
            f"This question needs a model that was trained on the task {needed}, as by `folscope run {preset}`. "
            "To have a statement proved, give all of it to `folscope prove`."
        )
    try:
        answer = answer_of(answerer, question)
    except spaced.Inexpressible as error:
        raise InputError(f"The model cannot be given this question, as {error}.") from None
    if isinstance(answer, str):
        return f'"{answer}"', None
    alone = Completion((f.TRUE,), (), question.is_equivalence)
    return alone.then(*answer).text.removeprefix(f"{prompt_of(alone, 'plain')} "), question.then(*answer)


def _concluded(answerer: GreedyAnswerer, question: Completion) -> Sequence[Formula] | str:
    prompt, renaming = conclude.question(question.given)
    answer = conclude.conclusion_in(_answer_to(answerer, prompt))
    try:
        return [renaming.back(spaced.read(answer))]
    except Malformed:
        return answer


def _simplified(answerer: GreedyAnswerer, question: Completion) -> Sequence[Formula] | str:
    """Return the sides that the model writes, with its first wrong step if it makes one."""
    left = (*question.given, *question.written)[-1]
    prompt, back = simplify.question(left)
    _answer_to(answerer, prompt)  # refuses a question that is too long
    chain = play(answerer, [prompt], simplify.checked).get(prompt)
    if chain is None:
        raise InputError("A step of the model's answer does not fit in its context.")
    if chain.verdict == "malformed":
        return chain.last_answer
    return list(map(back, chain.results)) or [left]


def _question_and_prompt(text: str, notation: str) -> tuple[Completion, str]:
    try:
        if not is_english(text):
            question = read_question(text)
            return question, prompt_of(question, notation)
        typed = _english_prompt(text.strip())
        statement = parsing.read(typed + _TRUE_IN_ENGLISH).statement
        if notation != "english" and Completion.of(statement).written[-1] != f.TRUE:
            raise Malformed("it ends within a conclusion")
        question = _without_last(statement)
        return question, typed if notation == "english" else prompt_of(question, notation)
    except Malformed as error:
        example = "Mira rents. So" if is_english(text) else "Cat(x) -> Pet(x), Cat(x) |="
        raise InputError(f'"{text[:200]}": {error}. Write it like "{example}".') from None
    except _Concluded as concluded:
        raise InputError(
            f'"{text[:200]}": it has a conclusion already. To have the model draw one, ask "{concluded}". '
            "To judge yours, use `folscope check`, or `folscope prove` for a model's proof."
        ) from None
    except saying.TooDeep:
        raise InputError(f'"{text[:200]}": it cannot be said in English. Add --notation plain.') from None


def prompt_of(question: Completion, notation: str) -> str:
    """Write a question up to the sign, or the word, that the answer follows."""
    statement = question.then(f.TRUE).statement
    if notation == "english":
        return saying.say(statement).removesuffix(_TRUE_IN_ENGLISH)
    return show(statement, "study" if notation == "study" else "plain").removesuffix(" True")


def _english_prompt(text: str) -> str:
    """Add "So" to premises, unless they end in that or the like."""
    if text.lower().endswith(tuple(f". {link}" for link in (*fixed("therefore"), *fixed("equivalently")))):
        return text
    with suppress(Malformed):
        if length := parsing.read(text).prompt:
            raise _Concluded(text[:length])
    return f"{text.rstrip('.')}. So"


def read_question(text: str) -> Completion:
    """Read formulas that end in any spelling of ⊨ or ↔. Without either sign, they are premises."""
    text = _in_our_signs(text)
    try:
        statement = parse(text)
    except Malformed as error:
        return _without_last(_with_true_after_sign(text, error))
    if statement.sides or any(token.type == "ENTAILS" for token in lex(text)):
        raise _Concluded(prompt_of(_without_last(statement), "plain"))
    return _without_last(parse(f"{text} ⊨ True"))


def _in_our_signs(text: str) -> str:
    """Respell a question only if it needs that, since ⊨ is told from → by what was typed."""
    for ending in ("", " True"):
        with suppress(Malformed):
            if read(text + ending).statement == parse(text + ending):
                return text
    text = respelt(text).text
    if not text.strip().endswith(("⊨", "|=", "|-", "↔", "→", ">", "≡")):
        return show(read(text).statement)
    return show(read(f"{text} True").statement).removesuffix("True")


def _with_true_after_sign(text: str, error: Malformed) -> Statement:
    """Read a question that ends in ⊨, → or ↔, with True as its conclusion. For any other text, raise `error`."""
    try:
        *_, sign, _ = lex(f"{text} True")
    except (UnexpectedInput, ValueError):
        raise error from None
    if sign.type not in ("ENTAILS", "IMPLIES", "IFF"):
        raise error
    statement = parse(f"{text[: sign.start_pos]} {f.IFF if sign.type == 'IFF' else f.ENTAILS} True")
    if sign.type == "IFF" and statement.premises:
        raise Malformed(f"only an equivalence without premises can end in {f.IFF}", (sign.start_pos or 0) + 1)
    return statement


def _without_last(statement: Statement) -> Completion:
    whole = Completion.of(statement)
    if not whole.given:
        raise Malformed("there are no premises")
    return whole._replace(written=whole.written[:-1])
