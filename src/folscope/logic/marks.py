"""Which characters of a statement belong to which symbol."""

from folscope.logic.formula import ENTAILS, EQUALS, VARIABLE_NAME
from folscope.logic.parser import SIGNS, lex, quantifier_parts

_SYMBOLS = SIGNS | {
    "ENTAILS": ENTAILS,
    "EQUALS": EQUALS,
    "DIFFERS": "≠",
    "TRUE": "True",
    "FALSE": "False",
    "COMMA": ",",
    "OPEN": "(",
    "CLOSE": ")",
    "OPEN_SQUARE": "(",
    "CLOSE_SQUARE": ")",
}


def marks(text: str) -> list[tuple[int, int, str]]:
    """(start, end, symbol) for each symbol of a well-formed statement.

    The brackets and commas of an argument list are `arg(`, `arg,` and `arg)`. A predicate or a constant
    is a `first_mention` or a `later_mention`. A term that is bound, or is one of u to z, is a `variable`.
    """
    spans: list[tuple[int, int, str]] = []
    mentioned: set[str] = set()
    bound: set[str] = set()
    in_arguments, previous = False, ""
    for token in lex(text):
        start = token.start_pos or 0
        end = start + len(token)
        if token.type == "QUANTIFIER":
            sign, variable = quantifier_parts(token)
            bound.add(variable)
            at = start + len(token.rstrip(".:").rstrip()) - len(variable)
            spans += [(start, start + len(token[: at - start].rstrip()), sign)]
            spans += [(at, at + len(variable), "variable")]
        elif token.type == "NAME":
            if token in bound or (in_arguments and VARIABLE_NAME.fullmatch(token)):
                spans.append((start, end, "variable"))
            else:
                spans.append((start, end, "later_mention" if token in mentioned else "first_mention"))
                mentioned.add(str(token))
        else:
            in_arguments |= token.type == "OPEN" and previous == "NAME"
            symbol = _SYMBOLS[token.type]
            spans.append((start, end, f"arg{symbol}" if in_arguments else symbol))
            in_arguments &= token.type != "CLOSE"
        previous = token.type
    return spans


def links(text: str) -> list[int]:
    """Where the signs end that part the premises or the left side from each conclusion or later side."""
    depth, outside = 0, []
    for end, character in enumerate(text, 1):
        depth += (character in "([") - (character in ")]")
        if depth == 0 and character in "⊨↔→":
            outside.append((character, end))
    loosest = min((sign for sign, _ in outside), key="⊨↔→".index, default=None)
    return [end for sign, end in outside if sign == loosest]


def prompt_length(text: str) -> int:
    """Of the text before its conclusion, or 0 if it has none."""
    return next(iter(links(text)), 0)
