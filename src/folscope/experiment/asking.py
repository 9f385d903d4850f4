"""One question to a model: what follows from these premises?"""

from contextlib import suppress
from typing import NamedTuple

from lark import Token, UnexpectedInput

from folscope.errors import InputError
from folscope.logic import formula as f
from folscope.logic.formula import Statement
from folscope.logic.judging import judge
from folscope.logic.marks import links
from folscope.logic.parser import Malformed, lex, parse
from folscope.logic.printer import Notation, show
from folscope.logic.reader import read
from folscope.logic.spellings import respelt
from folscope.model import weights
from folscope.probes.decoding import complete
from folscope.probes.predictors import GPTPredictor
from folscope.progress import say
from folscope.store.corpus_folder import TOKENIZER
from folscope.store.run_folder import RunFolder
from folscope.text.tokenizer import Codec


class Answer(NamedTuple):
    """`prompt` is the question in the corpus's notation, and `conclusion` what the model wrote after it.

    `verdict` is the prover's: valid, invalid, unknown or malformed. `kind` is as in the probe `completions`.
    """

    prompt: str
    conclusion: str
    verdict: str
    kind: str
    counter_example: str
    step: int


def ask(run: RunFolder, question: str, step: int | None = None) -> Answer:
    notation = run.trained.identity["corpus"]["notation"]
    try:
        prompt, reference = read_question(question, notation)
    except Malformed as error:
        raise InputError(f'"{question[:200]}": {error}. Write it like "~(Cat(x) & Dog(x)) <->".') from None
    if bare := [atom.name for atom in f.atoms(*parse(prompt + " True").formulas) if not atom.terms]:
        say(f'"{bare[0]}" is read as a statement. The corpus\'s predicates all have arguments, as in Cat(x).')
    snapshot = run.snapshot(step)
    predictor, codec = GPTPredictor(weights.load(snapshot)), Codec.load(run.path / TOKENIZER)
    (ids,) = codec.encode([codec.as_prompt(prompt)])
    if len(ids) >= predictor.context:
        raise InputError(
            f"The question takes {len(ids):,} tokens, and the model's context holds {predictor.context:,}."
        )
    (text,) = codec.decode(complete(predictor, [ids], [predictor.context], codec.end))
    text = text.partition("\n")[0].strip()
    first_sign = links(prompt)[0]
    kind, verdict, counter_example = judge(prompt[:first_sign], text, reference)
    return Answer(prompt, text[len(prompt) :].strip(), verdict, kind, counter_example, int(snapshot.stem))


def read_question(question: str, notation: Notation) -> tuple[str, str | None]:
    """The prompt, which ends in its sign, and the whole statement if the question has a conclusion of its own.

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
        return _prompt(parse(f"{given} {f.IFF if sign.type == 'IFF' else f.ENTAILS} True"), notation), None
    concludes = bool(statement.sides) or any(token.type == "ENTAILS" for token in lex(question))
    if not concludes:
        return _prompt(parse(f"{question} ⊨ True"), notation), None
    whole = show(statement, notation)
    if not links(whole):
        raise Malformed("there are no premises")
    return whole[: links(whole)[0]], whole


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
