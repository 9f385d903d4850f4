"""One question to a model: what follows from these premises?"""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from lark import Token, UnexpectedInput

from folscope.errors import InputError
from folscope.experiments.runs.model_series import Snapshots, series_of
from folscope.inference.answering import GreedyAnswerer
from folscope.logic import formula as f
from folscope.logic.english import parsing, saying
from folscope.logic.english.wordings import fixed
from folscope.logic.formula import Statement
from folscope.logic.judging import judge
from folscope.logic.marks import links
from folscope.logic.parser import Malformed, lex, parse
from folscope.logic.printer import Notation, show
from folscope.logic.reader import is_english, read
from folscope.logic.spellings import respelt
from folscope.logic.tasks import asking_tasks
from folscope.model.backends.choice import fastest_backend
from folscope.progress import say
from folscope.study.corpus.study_exam import first_statement

UNJUDGED = "unjudged"
_ANYTHING = "a tautology holds."  # stands in for the conclusion, so that a question can be read


class Answer(NamedTuple):
    """`prompt` is the question in the corpus's notation, and `conclusion` what the model wrote after it.

    `verdict` is the prover's: valid, invalid, unknown or malformed. `kind` is as in the probe `accuracy`.
    """

    prompt: str
    conclusion: str
    verdict: str
    kind: str
    counter_example: str
    step: int


class _Concluded(Exception):
    """The question leaves the model nothing to write. The message is its part before the conclusion."""


def ask(model: str | Path, question: str, step: int | None = None, notation: str | None = None) -> Answer:
    """By default a formula is put in a run's own notation, and English is left as it is."""
    models = series_of(str(model), [] if step is None else [step], [])
    if isinstance(models, Snapshots):
        models.run.snapshot(step)  # refuses the latest, if that is lost
        if "corpus" not in models.run.trained.identity:
            return _of_task_model(models, question)
        usual = models.run.trained.identity["corpus"]["notation"]
    else:
        usual = "plain"
    notation = notation or ("english" if is_english(question) else usual)
    prompt, given = _checked_prompts(question, notation)
    atoms = () if notation == "english" else f.atoms(*parse(f"{prompt} True").formulas)
    if bare := [atom.name for atom in atoms if not atom.terms]:
        say(f'"{bare[0]}" is read as a statement. The corpus\'s predicates all have arguments, as in Cat(x).')
    if usual != "english" and notation == "english" and isinstance(models, Snapshots):
        say("This model was not trained on English. For the formula, add --notation plain.")

    last = models.steps[-1]
    answerer = GreedyAnswerer(fastest_backend(models.load(last)), models.material(None).codec, tidy=first_statement)
    conclusion = asking_tasks.answer_to(answerer, prompt)
    kind, verdict, counter_example = judge(given, f"{prompt} {conclusion}")
    return Answer(prompt, conclusion, verdict, kind, counter_example, last)


def _of_task_model(models: Snapshots, question: str) -> Answer:
    """A user's task has no prover to judge an answer, so the model's is given as it is."""
    last, tasks = models.steps[-1], models.run.trained.identity["task"]
    answerer = GreedyAnswerer(fastest_backend(models.load(last)), models.material(None).codec)
    if not {"prove", "conclude", "simplify"}.intersection(tasks):
        return Answer(question, asking_tasks.answer_to(answerer, question), UNJUDGED, "", "", last)
    prompt, given = _checked_prompts(question, "plain")
    conclusion = asking_tasks.completed(answerer, parse(f"{prompt} True"), tasks)
    kind, verdict, counter_example = judge(given, f"{prompt} {conclusion}")
    return Answer(prompt, conclusion, verdict, kind, counter_example, last)


def _checked_prompts(question: str, notation: str) -> tuple[str, str]:
    try:
        return _prompts(question, notation)
    except Malformed as error:
        example = "Mira rents. So" if is_english(question) else "Cat(x) -> Pet(x), Cat(x) |="
        raise InputError(f'"{question[:200]}": {error}. Write it like "{example}".') from None
    except _Concluded as concluded:
        raise InputError(
            f'"{question[:200]}": it has a conclusion already. To have the model draw one, ask "{concluded}". '
            "To judge yours, use `folscope check`, or `folscope prove` for a model's proof."
        ) from None
    except saying.TooDeep:
        raise InputError(f'"{question[:200]}": it cannot be said in English. Add --notation plain.') from None


def _prompts(question: str, notation: str) -> tuple[str, str]:
    """The prompt, and its part before the first conclusion."""
    if is_english(question):
        prompt = _english_question(question.strip())
        whole = parsing.read(f"{prompt} {_ANYTHING}")
        if notation == "english":
            return prompt, prompt[: whole.prompt]
        question = show(whole.statement).removesuffix("True")
    prompt = read_question(question, "study" if notation == "study" else "plain")
    if notation == "english":
        return _prompts(saying.say(parse(f"{prompt} True")).removesuffix(_ANYTHING), notation)
    return prompt, prompt[: links(prompt)[0]]


def _english_question(question: str) -> str:
    """It may end in "So" or the like, or be only premises."""
    if question.lower().endswith(tuple(f". {link}" for link in (*fixed("therefore"), *fixed("equivalently")))):
        return question
    with suppress(Malformed):
        if length := parsing.read(question).prompt:
            raise _Concluded(question[:length])
    return f"{question.rstrip('.')}. So"


def read_question(question: str, notation: Notation) -> str:
    """The prompt, which ends in its sign.

    A question ends in any spelling of ⊨ or ↔. Without one, it is taken as premises.
    """
    question = _in_our_signs(question)
    try:
        statement = parse(question)
    except Malformed:
        sign = _last_sign(question)
        if sign is None:
            raise
        given = question[: sign.start_pos]
        return _prompt(parse(f"{given} {f.IFF if sign.type == 'IFF' else f.ENTAILS} True"), notation)
    if statement.sides or any(token.type == "ENTAILS" for token in lex(question)):
        raise _Concluded(_prompt(statement, "plain"))
    return _prompt(parse(f"{question} ⊨ True"), notation)


def _in_our_signs(question: str) -> str:
    """Only if it needs respelling, as ⊨ is told from → by what was typed."""
    for ending in ("", " True"):
        with suppress(Malformed):
            if read(question + ending).statement == parse(question + ending):
                return question
    text = respelt(question).text
    if not text.strip().endswith(("⊨", "|=", "|-", "↔", "→", ">", "≡")):
        statement = read(text).statement
        return show(statement)
    return show(read(f"{text} True").statement).removesuffix("True")


def _last_sign(question: str) -> Token | None:
    """The sign that a conclusion would follow, if the question ends in one."""
    try:
        *_, sign, _ = lex(question + " True")
    except (UnexpectedInput, ValueError):
        return None
    return sign if sign.type in ("ENTAILS", "IFF", "IMPLIES") else None


def _prompt(statement: Statement, notation: Notation) -> str:
    text = show(statement, notation)
    if not (statement.premises or statement.sides):
        raise Malformed("there are no premises")
    return text[: links(text)[-1]]
