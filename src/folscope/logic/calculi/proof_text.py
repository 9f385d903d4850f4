"""A checked tableau in the user's own names: as a numbered tree, as plain data, and as a counter-example.

Each function takes the renaming whose statement the tableau is of.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any, NamedTuple

from folscope.logic import formula as f
from folscope.logic.calculi.branches import CheckedStep, Tableau, Words, signed_formulas
from folscope.logic.formula import Applied, Atom, Statement
from folscope.logic.syntax import spaced
from folscope.logic.syntax.parser import Malformed
from folscope.logic.syntax.printer import show_formula
from folscope.logic.syntax.spaced import CONSTANTS, Renaming

_EXISTENTIAL = (("T", f.EXISTS), ("F", f.FORALL))
_ALIGNED_UP_TO = 64  # characters. A longer line has its reason straight after it


@dataclass(frozen=True)
class CounterExample:
    """A world in which a statement is false.

    Without quantifiers, `values` has every atom. With them it has the true ones, and all others are false. `same_as`
    has the statement's constants that name an element of `domain` which goes by another name.
    """

    values: dict[Atom, bool]
    domain: tuple[str, ...] = ()
    same_as: dict[str, str] = field(default_factory=dict)

    def extended_to(self, chain: Statement) -> "CounterExample":
        """Give a value to the atoms and constants of a chain's other links too. The refuted link stays false."""
        has_functions = any(type(term) is Applied for atom in self.values for term in atom.terms)
        if not self.domain and (has_functions or f.is_propositional(*chain.formulas)):
            atoms = f.atoms(*filter(f.is_propositional, chain.sides or chain.formulas))
            return CounterExample(dict.fromkeys(atoms, False) | self.values)
        constants = sorted(set().union(*map(f.free_terms, chain.formulas)))
        domain = self.domain or tuple(constants) or CONSTANTS[:1]
        true = {atom: True for atom, value in self.values.items() if value}
        return CounterExample(true, domain, {name: domain[0] for name in constants if name not in domain})

    def __str__(self) -> str:
        if not self.domain:
            values = (f"{show_formula(atom)} = {value}" for atom, value in self.values.items())
            return ", ".join(values) or "it is false as it stands"
        domain = ", ".join([f"domain {{{', '.join(self.domain)}}}", *map(" = ".join, self.same_as.items())])
        if not self.values:
            return f"{domain}; every atom is false"
        return f"{domain}; true: {', '.join(map(show_formula, self.values))}; every other atom is false"


class _Branch(NamedTuple):
    """A branch to show. `added` has its newest formulas with their reasons, and `lines` numbers all its formulas."""

    added: list[tuple[Words, str]]
    names: Renaming
    constants_met: frozenset[str]  # by the user's names
    lines: dict[Words, int]
    first_line: int = 0
    indent: str = ""
    fork: str = ""  # stands in for the end of the indent, on the first line


def as_text(tableau: Tableau, renaming: Renaming) -> str:
    """Draw the tree: a line for each formula, with its rule and its source, and one for the end of each branch."""
    rows = []
    for branch, step in _walk(tableau, renaming):
        for place, (signed, reason) in enumerate(branch.added):
            indent = branch.indent[:-2] + branch.fork if branch.fork and not place else branch.indent
            rows.append((str(branch.first_line + place), indent + _shown(signed, branch.names), reason))
        if step is None:
            rows.append(("", branch.indent + "…", "not needed" if tableau.verdict == "refuted" else "not reached"))
        elif not step.is_right:
            rows.append(("", branch.indent + "wrong step", f"the model wrote: {_as_written(step, branch.names)}"))
        elif not step.children:
            rows.append(("", branch.indent + step.answer, _clash(step, branch.lines)))
    digits = max(len(number) for number, _, _ in rows)
    width = max(len(text) if len(text) <= _ALIGNED_UP_TO else 0 for _, text, _ in rows)
    return "\n".join(f"{number:>{digits}}  {text:<{width}}   {reason}".rstrip() for number, text, reason in rows)


def as_dicts(tableau: Tableau, renaming: Renaming) -> list[dict[str, Any]]:
    """Return a dict for each step. `prompt` and `answer` are the model's words, and the rest is in the user's names."""
    steps = []
    for branch, step in _walk(tableau, renaming):
        if step is None:
            break
        names = _names_after(step, branch)
        steps.append(
            {
                "branch": [_shown(signed, branch.names) for signed in _formulas_on(step)],
                "rule": _rule(step) if step.is_right else None,
                "expanded": _shown(step.expanded, names) if step.expanded else None,
                "children": [[_shown(signed, names) for signed in child] for child in step.children],
                "is_right": step.is_right,
                "prompt": step.branch,
                "answer": step.answer,
            }
        )
    return steps


def fault(tableau: Tableau) -> str:
    """Say why a tableau failed."""
    last = tableau.steps[-1]
    if last.is_right:
        return f"it did not end in {len(tableau.steps):,} steps"
    if last.answer == "closed":
        cause = "nothing on the branch is contradicted"
    elif last.answer == "open":
        cause = "the branch has a contradiction, or a formula that is still to be used"
    elif last.answer[:1] in (f.FORALL, f.EXISTS):
        cause = "it is no instance of a formula on the branch, or its witness is not a new constant"
    else:
        cause = "no rule gives that from a formula on the branch"
    return f"the model's last step is wrong: {cause}"


def counter_example(tableau: Tableau, renaming: Renaming) -> CounterExample:
    """Read a counter-example off the open branch. Its constants are the domain, and one that has left it names any."""
    if tableau.verdict != "refuted":
        raise ValueError(f"a tableau that is {tableau.verdict} has no counter-example")
    names = [branch.names for branch, step in _walk(tableau, renaming) if step][-1]
    literals = [names.back(_formula(signed)) for signed in tableau.literals if signed[0] == "T"]
    true = f.atoms(*literals)
    formulas = renaming.statement.formulas
    if f.is_propositional(*formulas):
        return CounterExample({atom: atom in true for atom in f.atoms(*map(renaming.back, formulas))})
    on_branch = [constant for constant in CONSTANTS if constant in tableau.steps[-1].branch.split()]
    domain = tuple(names.terms[constant] for constant in on_branch or CONSTANTS[:1])
    same_as = {name: domain[0] for name in sorted(_constants(renaming)) if name not in domain}
    return CounterExample(dict.fromkeys(true, True), domain, same_as)


def _walk(tableau: Tableau, renaming: Renaming) -> Iterator[tuple[_Branch, CheckedStep | None]]:
    """Yield each branch, depth first, with the step that was taken on it, if the tableau got so far."""
    premises, (conclusion,) = renaming.statement
    root = [(("T", *spaced.write(premise).split()), "premise") for premise in premises]
    root.append((("F", *spaced.write(conclusion).split()), "to refute"))
    waiting = [_Branch(root, renaming, _constants(renaming), {})]
    steps, next_line = iter(tableau.steps), 1
    while waiting:
        branch, step = waiting.pop(), next(steps, None)
        lines = branch.lines | {signed: line for line, (signed, _) in enumerate(branch.added, next_line)}
        branch = branch._replace(lines=lines, first_line=next_line)
        next_line += len(branch.added)
        yield branch, step
        if step and step.children:
            waiting += reversed(list(_children(branch, step)))


def _children(branch: _Branch, step: CheckedStep) -> Iterator[_Branch]:
    names, reason = _names_after(step, branch), f"{_rule(step)} {branch.lines[step.expanded]}"
    met = branch.constants_met | {names.terms[word] for word in step.answer.split() if word in CONSTANTS}
    for number, child in enumerate(step.children, 1):
        fork, margin = ("└ ", "  ") if number == len(step.children) else ("├ ", "│ ")
        if len(step.children) == 1:
            fork = margin = ""
        added = [(signed, reason) for signed in child]
        yield _Branch(added, names, met, branch.lines, indent=branch.indent + margin, fork=fork)


def _names_after(step: CheckedStep, branch: _Branch) -> Renaming:
    """Give a witness a new name if it takes the letter of a constant that has left the branch."""
    names = branch.names
    if step.expanded[:2] not in _EXISTENTIAL:
        return names
    for witness in set(step.answer.split()).intersection(CONSTANTS).difference(step.branch.split()):
        if names.terms[witness] in branch.constants_met:
            taken = branch.constants_met.union(names.terms.values())
            name = next(name for number in count(1) if (name := f"{witness}{number}") not in taken)
            return replace(names, terms=names.terms | {witness: name})
    return names


def _constants(renaming: Renaming) -> frozenset[str]:
    return frozenset(renaming.terms[term] for formula in renaming.statement.formulas for term in f.free_terms(formula))


def _rule(step: CheckedStep) -> str:
    return step.expanded[0] + step.answer[0] if step.expanded else step.answer


def _formulas_on(step: CheckedStep) -> list[Words]:
    """List the formulas of a step's branch, without the constants that a universal has been applied to."""
    return [signed[: (*signed, "/").index("/")] for signed in signed_formulas(step.branch.split())]


def _clash(step: CheckedStep, lines: dict[Words, int]) -> str:
    formulas = _formulas_on(step)
    for signed in formulas:
        if signed in (("T", spaced.BOTTOM), ("F", spaced.TOP)):
            return f"{lines[signed]} cannot hold"
        if signed[0] == "T" and (opposite := ("F", *signed[1:])) in formulas:
            earlier, later = sorted((lines[signed], lines[opposite]))
            return f"{later} contradicts {earlier}"
    return ""


def _as_written(step: CheckedStep, names: Renaming) -> str:
    """Show a wrong step in the user's names if it can be read, and else in the model's own words."""
    rule, _, written = step.answer.partition(" ")
    children = [signed_formulas(child.split()) for child in written.split("|")]
    try:
        shown = " | ".join(", ".join(_shown(signed, names) for signed in child) for child in children)
    except Malformed:
        return f'"{step.answer}"'
    return f"{rule} gives {shown}"


def _formula(signed: Words) -> f.Formula:
    if signed[:1] not in (("T",), ("F",)):
        raise Malformed("a formula must have a sign")
    return spaced.read(" ".join(signed[1:]))


def _shown(signed: Words, names: Renaming) -> str:
    text = show_formula(names.back(_formula(signed)))
    return f"{signed[0]} {text}"
