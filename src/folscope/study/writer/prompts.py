"""What the model writer is asked, and how its replies are cut into candidates."""

import re
from collections.abc import Iterator, Sequence
from random import Random

from folscope.logic.catalogue import Rule
from folscope.logic.english.phrases import RESERVED, built_in, predicate_of
from folscope.logic.syntax.printer import show
from folscope.study.corpus.lexicon import BULLET, NAME, PREDICATE, RELATION, is_word
from folscope.study.corpus.schema import KINDS, PLACEHOLDER, forms

_SHOWN = 3
_MOST_WORDS = 3  # in one predicate


def for_rule(
    rng: Random, rule: Rule, words: Sequence[list[str]], formulas: list[str], passages: list[str], count: int
) -> str:
    form = rng.choice(rule.forms)
    chosen: dict[str, str] = {}
    example = PLACEHOLDER.sub(
        lambda match: chosen.setdefault(match[0], rng.choice(words[KINDS.index(match[0][0])])),
        show(rng.choice(list(forms(form)))),
    )
    return _ideas(rng, formulas, passages) + (
        f"Here is a rule of first-order logic:\n{show(form)}\n\nHere is one instance of it:\n{example}\n\n"
        f"Write {count} new instances of the rule, one a line. Keep its signs and brackets, and change only the "
        "predicates and names, so that each instance reads sensibly. Write nothing else."
    )


def for_predicates(
    rng: Random, words: Sequence[list[str]], formulas: list[str], passages: list[str], count: int
) -> str:
    examples = "".join(f"{word}(x)\n" for word in rng.sample(words[0], _SHOWN)) + f"{rng.choice(words[1])}(x, y)"
    return _ideas(rng, formulas, passages) + (
        f"Here are some predicates of first-order logic:\n{examples}\n\n"
        f"Write {count} new predicates of one or two arguments in the same style, one a line. Write nothing else."
    )


def for_words(rng: Random, rule: Rule, words: Sequence[list[str]], count: int) -> tuple[str, str]:
    """Ask only for words, which a small model can give. Return the prompt, and the schema that they will fill."""
    schema = show(rng.choice(list(forms(rng.choice(rule.forms)))))
    others = {kind: rng.sample(words[kind], min(16, len(words[kind]))) for kind in (RELATION, NAME)}

    def filled(place: re.Match[str]) -> str:
        kind = KINDS.index(place[0][0])
        return place[0] if kind == PREDICATE else others[kind][int(place[0][1:]) % len(others[kind])]

    nouns = [phrase[3:] for phrase in built_in().values() if re.fullmatch(r"is an? \w+", phrase)]
    wanted = max(count, len(_places(schema)))
    prompt = f"List {wanted} adjectives that describe {rng.choice(nouns)}. Give only the words, with commas between."
    return prompt, PLACEHOLDER.sub(filled, schema)


def _ideas(rng: Random, formulas: list[str], passages: list[str]) -> str:
    shown = rng.sample(formulas, min(_SHOWN, len(formulas))) + rng.sample(passages, min(1, len(passages)))
    return "For ideas of subject and wording:\n" + "\n".join(shown) + "\n\n" if shown else ""


def without_thinking(reply: str) -> str:
    """Strip a reply's reasoning. A chat template may have opened the <think>, and a cut-off reply never closes it."""
    return reply.rpartition("</think>")[2].partition("<think>")[0]


def candidates(reply: str) -> list[str]:
    """Return the reply's lines, without the numbers, bullets and code marks that chat models add."""
    lines = (BULLET.sub("", line) for line in reply.splitlines() if not line.startswith("```"))
    return [text for line in lines if (text := line.strip(' \t`*$"').removesuffix("."))]


def predicates_in(reply: str) -> list[str]:
    """Return the short items of a list. A lead-in before a colon, and a gloss after an item, are dropped."""
    predicates = []
    for line in reply.splitlines():
        listed, is_item = BULLET.subn("", line)
        listed = re.split(r":| [-–] ", listed)[0] if is_item else listed.rpartition(":")[2]
        items = [re.sub(r"^(and|or) ", "", item.strip(' .*"`')).lower().split() for item in re.split("[,;]", listed)]
        if is_item or len(items) > 1 or len(items[0]) == 1:
            short = [
                item
                for item in items
                if 0 < len(item) <= _MOST_WORDS and (RESERVED - {"is", "has", "can"}).isdisjoint(item)
            ]
            predicates += [predicate_of(item) for item in short if "".join(item).isalpha() and item[-1] not in RESERVED]
    return [word for word in dict.fromkeys(predicates) if is_word(word)]


def statements(schema: str, reply: str) -> Iterator[str]:
    """Fill a schema as many times as the reply has words for. No word is used twice."""
    places, words = _places(schema), predicates_in(reply)
    for first in range(0, len(words) - len(places) + 1, max(1, len(places))):
        chosen = dict(zip(places, words[first:], strict=False))
        yield PLACEHOLDER.sub(lambda place, chosen=chosen: chosen[place[0]], schema)  # type: ignore[misc]


def _places(schema: str) -> list[str]:
    return list(dict.fromkeys(re.findall(r"\bP\d+\b", schema)))
