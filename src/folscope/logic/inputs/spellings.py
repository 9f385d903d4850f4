"""Other ways to write logic, respelt in the signs that the grammar has: NLTK, Prover9, LaTeX, z3 and textbooks."""

import re
import unicodedata
from collections.abc import Callable, Container
from dataclasses import dataclass, field
from itertools import accumulate, pairwise

from folscope.logic.syntax.parser import Malformed

_LATEX = {
    "∀": "forall",
    "∃": "exists exist",
    "¬∃": "nexists",
    "¬": "neg lnot sim",
    "∧": "land wedge cdot",
    "∨": "lor vee",
    "⊕": "oplus veebar",
    "⊙": "odot",
    "→": "to rightarrow longrightarrow supset",
    "⇒": "Rightarrow Longrightarrow implies",
    "↔": "leftrightarrow longleftrightarrow",
    "⇔": "Leftrightarrow Longleftrightarrow iff",
    "≡": "equiv",
    "⊨": "models vDash vdash therefore",
    "≠": "ne neq",
    "⊤": "top",
    "⊥": "bot perp",
    ":": "colon",
    "": "left right big Big bigl bigr Bigl Bigr bigg Bigg quad qquad displaystyle",
}
_COMMANDS = {name: sign for sign, names in _LATEX.items() for name in names.split()}
_LOOK_ALIKES = dict(zip("−–⋀⋁·•⋅{};⟹⇾➔➝⇨", "--∧∨∧∧∧(),⇒→→→⇒", strict=True)) | {"∄": "¬∃"}
CALLS = {"not": "¬", "and": "∧", "or": "∨", "xor": "⊕", "implies": "→", "iff": "↔", "equivalent": "↔"}

_NAME = r"\w[\w'’]*+"
_LETTER = r"[u-z]\d*+'*+(?![\w'’])"
_QUANTIFIER = r"(∀|∃!?)\s*+"
_WORD = r"(?i:(for ?all|all)|(?:there +)?exists?|some)"
LIST_DASH = re.compile(r"^\s*+[-–] ++")
_LIST_MARK = r"^\s*+(?:[*+•>]|\d{1,6}[.):]|\(\d{1,6}\)) ++"
_BOLD_LABEL = r"^\s*+\*\*[^*:]{1,80}(?::\*\*|\*\*:)"
TYPE = re.compile(r"(?<=[\w ]): ?(?:Prop|Type|Bool|Nat|Int|Real|[ℕℤℝα])\b(?!\()")
ENTAILS = re.compile(r"[⊨⊧⊢∴]|\|[=-]")
_FUNCTION_ATOM = re.compile(r"(?:(?<=[∀∃][a-z])|(?<![\w'’.-]))([A-Z]\d*)([a-z]{1,3})(?=\()")
_NLTK_NEGATION = re.compile(r"(?<![\w<|-])-++(?!>)|(?<=\w)-(?=[(\[])|(?<=\bv)-")


@dataclass
class Respelt:
    """A text in the grammar's signs. `columns` has, for each of its characters, the column in what was typed."""

    text: str
    columns: list[int] = field(default_factory=list)
    is_english: bool = False

    def column(self, in_text: int) -> int:
        return self.columns[min(in_text, len(self.columns)) - 1] + (in_text > len(self.columns)) if self.columns else 1

    def replace(self, pattern: str | re.Pattern[str], by: str | Callable[[re.Match[str]], str]) -> None:
        matches = re.finditer(pattern, self.text)
        self.edit([(*match.span(), match.expand(by) if isinstance(by, str) else by(match)) for match in matches])

    def edit(self, edits: list[tuple[int, int, str]]) -> None:
        """Make edits, each of which is the start and end of a stretch, and its new text."""
        pieces: list[str] = []
        columns: list[int] = []
        done = 0
        for start, end, new in sorted(edits):
            if new != self.text[start:end]:
                pieces += [self.text[done:start], new]
                columns += self.columns[done:start] + [self.columns[start]] * len(new)
                done = end
        self.text, self.columns = "".join(pieces) + self.text[done:], columns + self.columns[done:]


def as_english(text: str) -> Respelt:
    spelling = Respelt(text, list(range(1, len(text) + 1)), is_english=True)
    for mark in (LIST_DASH, _LIST_MARK):
        spelling.replace(mark, "")
    return spelling


def respelt(text: str) -> Respelt:
    """Rewrite a text in the grammar's signs."""
    spelling = Respelt(text, list(range(1, len(text) + 1)))
    spelling.replace(r"[\u200b-\u200d\u2060\ufeff`]|:::.*", "")  # after ::: comes a gloss in English
    for mark in (LIST_DASH, _LIST_MARK, _BOLD_LABEL, r"\*\*"):
        spelling.replace(mark, "")
    if typed := TYPE.search(spelling.text):
        raise Malformed(
            "types are not supported. Write a predicate, as in ∀x (Nat(x) → …)", spelling.columns[typed.start()]
        )
    spelling.replace(r"[\uff01-\uff5e\uffe2\U0001d400-\U0001d7ff]", lambda one: unicodedata.normalize("NFKC", one[0]))
    _latex(spelling)
    spelling.replace(f"[{''.join(_LOOK_ALIKES)}]", lambda match: _LOOK_ALIKES[match[0]])
    spelling.replace(r"(?<=[\w)\]⊤⊥])\s*+\.\s*+$", "")  # a full stop
    spelling.replace(
        r"[,/]\s*+(?=[∴⊨])|(?i:(?:, ?)?(?<![\w(-])therefore\b,?)(?! ?\()", lambda match: "⊨" * ("h" in match[0].lower())
    )
    spelling.replace("<~>", "⊕")
    is_nltk = _nltk_negations(spelling) or re.search(rf"(?<!for )\ball +{_NAME}", spelling.text) is not None
    _quantifiers(spelling, dots_widen=not is_nltk)
    _connectives_as_calls(spelling)
    spelling.replace(r"\bNot\b(?= +\w)", "¬")
    spelling.replace(r"(?<=[\w)\]⊤⊥])(?<![∀∃]\w) ++[vV] ++(?=[\w(\[¬~∼!∀∃⊤⊥])", " ∨ ")
    return spelling


def with_function_atoms(text: str, predicates: Container[str] | None = None) -> str:
    """Write Hm(b) as H(m(b)), and Rxf(y) as R(x, f(y)). Given `predicates`, do only the first, and only for those."""
    for atom in reversed(list(_FUNCTION_ATOM.finditer(text))):
        predicate, letters = atom[1], atom[2]
        if predicates is None or (predicate in predicates and len(letters) == 1):
            depths = accumulate((character == "(") - (character == ")") for character in text[atom.end() :])
            end = next((place for place, depth in enumerate(depths, atom.end() + 1) if depth == 0), len(text))
            text = f"{text[: atom.start()]}{predicate}({', '.join(letters)}{text[atom.end() : end]}){text[end:]}"
    return text


def split_at_commas(text: str) -> list[str]:
    """Split a text at the commas outside brackets."""
    depths = accumulate((character in "([") - (character in ")]") for character in text)
    commas = [place for place, depth in enumerate(depths) if depth == 0 and text[place] == ","]
    return [text[start + 1 : end] for start, end in pairwise([-1, *commas, len(text)])]


def _latex(spelling: Respelt) -> None:
    def sign_of(command: re.Match[str]) -> str:
        name = command[1].removeprefix("var")
        if command[1] in _COMMANDS:
            return f" {_COMMANDS[command[1]]} "
        try:
            return unicodedata.lookup(f"GREEK {'CAPITAL' if name[:1].isupper() else 'SMALL'} LETTER {name.upper()}")
        except KeyError:
            cause = f"the LaTeX command \\{command[1][:30]} is not supported"
            raise Malformed(cause, spelling.columns[command.start()]) from None

    command = re.compile(r"(?<![/\\])\\{1,2}([A-Za-z]++)")
    if command.search(spelling.text) and (tilde := spelling.text.find("~")) >= 0:
        raise Malformed("in LaTeX, ~ is a space and not a negation. Write \\neg or a space", spelling.columns[tilde])
    spelling.replace(r"\$|(?<![/\\])\\(?:[()\[\],;:! ]|\\\s*+$)", " ")
    spelling.replace(r"(?<!/)\\([_&{}])", r"\1")
    spelling.replace(r"\\not\s*+=", "≠")
    spelling.replace(r"\\{1,2}(?:text|math|operatorname)[a-z]{0,6}\s*+\{([^{}]*+)\}", r"\1")
    spelling.replace(r"_\{(\w++)\}", r"_\1")
    spelling.replace(command, sign_of)
    spelling.replace(r"∃\s++!|∃\s*+!(?=\s)", "∃!")


def _nltk_negations(spelling: Respelt) -> bool:
    """Respell NLTK's negations, and tell whether there were any. Beside them, |- with no space after is "or not"."""
    found = _NLTK_NEGATION.search(spelling.text) is not None
    if found or "|=" in spelling.text:
        spelling.replace(r"\|-(?=\S)", "| -")
    spelling.replace(_NLTK_NEGATION, lambda match: "¬" * len(match[0]))
    return found


def _quantifiers(spelling: Respelt, dots_widen: bool) -> None:
    """Respell quantifiers. In NLTK a dot only ends the variables, and the scope is the next operand."""

    def each(sign: str, names: str, ending: str = "") -> str:
        return " ".join(sign + name for name in re.findall(_NAME, names)) + f"{ending} "

    names = rf"{_NAME}(?>(?:[ ,]++{_NAME}){{0,20}})"
    variable = rf"[A-Za-z]\d*+\b|(?!(?i:and|or|xor|iff|implies)\b){_NAME}(?: ?[.:].| ?\(| {_NAME}\()"  # not English
    spelling.replace(rf"\b{_WORD} ++(?={variable})", lambda match: "∀" if match[1] else "∃")
    if not dots_widen:
        spelling.replace(rf"({_QUANTIFIER}{names})\s*+\.", lambda match: each(match[2], match[1]))
    spelling.replace(  # z3's ForAll([x, y], …)
        rf"\b(?i:(for_?all)|exists) ?\(\s*+(\[\s*+{names}\s*+\]|{_NAME})\s*+,",
        lambda match: "(" + each("∀" if match[1] else "∃", match[2], "."),
    )
    spelling.replace(  # TPTP's ![X, Y]:
        rf"([!?])\s*+\[\s*+({names})\s*+\]\s*+:", lambda match: each("∀" if match[1] == "!" else "∃", match[2])
    )
    spelling.replace(  # (x)(y), for all x and y
        r"(?<![\w'’])(?<![\w'’] )(?:\([u-z]\) ?){1,9}(?=[(\[¬~∼A-Z])", lambda match: each("∀", match[0])
    )
    spelling.replace(rf"\(\s*+{_QUANTIFIER}({names})\s*+\)", lambda match: each(match[1], match[2]))
    spelling.replace(rf"{_QUANTIFIER}([a-z]\d*+)(?=[A-Z])", r"\1\2 ")
    spelling.replace(rf"{_QUANTIFIER}([u-z]\d*+)(?=[a-z]\w*+\([\w(), ]*\) ?(?:≠|!=|==?+(?!>)))", r"\1\2 ")  # ∀xf(x) = x
    spelling.replace(  # ∀xy, unless xy is used as one name
        rf"{_QUANTIFIER}([u-z]{{2,3}})\b",
        lambda match: (
            match[0] if re.search(rf"[(,=] ?{match[2]}\b", match.string) else each(match[1], " ".join(match[2]))
        ),
    )
    spelling.replace(rf"{_QUANTIFIER}({names})\s*+[.:](?=.)", lambda match: each(match[1], match[2], "."))
    spelling.replace(
        rf"{_QUANTIFIER}({_LETTER}(?:[ ,]++{_LETTER}(?! ?[=≠]| ?!=)){{1,20}})", lambda match: each(match[1], match[2])
    )
    spelling.replace(rf"{_QUANTIFIER}({_NAME})\s*+,", r"\1\2. ")  # as in Lean and Coq


def _connectives_as_calls(spelling: Respelt) -> None:
    """Write And(p, q) as ((p) ∧ (q)). With one argument, only Not is a connective."""
    edits: list[tuple[int, int, str]] = []
    unclosed: list[tuple[int, int, str | None, list[int]]] = []  # each bracket's call, with its sign and its commas
    for match in re.finditer(r"(?<![\w'’+])(\w*+)\(|[()\[\],]", spelling.text):
        if match[0][-1] in "([":
            unclosed.append((*match.span(), CALLS.get((match[1] or "").lower()), []))
        elif unclosed and match[0] == ",":
            unclosed[-1][3].append(match.start())
        elif unclosed:
            start, end, sign, commas = unclosed.pop()
            if sign == "¬" and not commas:
                edits.append((start, end, "¬("))
            elif sign and sign != "¬" and commas:
                edits += [(start, end, "(("), *((at, at + 1, f") {sign} (") for at in commas), (*match.span(), "))")]
    spelling.edit(edits)
