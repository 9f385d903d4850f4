"""A checked tableau in the user's own names: as a numbered tree, as plain data, and as a counter-example.

Each function takes the renaming whose statement the tableau is of.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any, NamedTuple

from folscope.logic import formula as f
from folscope.logic.calculi import tableau as teachers
from folscope.logic.calculi.branches import CheckedStep, Tableau, Words, branch_of, parts_of, without_working
from folscope.logic.formula import Atom, Compound, Formula, Quantified, Statement, Term
from folscope.logic.syntax import spaced
from folscope.logic.syntax.parser import Malformed
from folscope.logic.syntax.printer import show_formula
from folscope.logic.syntax.renaming import Renaming
from folscope.logic.syntax.spaced import WHOLE

_EXISTENTIAL = (("T", f.EXISTS), ("F", f.FORALL))
_ALIGNED_UP_TO = 64  # characters. A longer line has its reason straight after it


@dataclass(frozen=True)
class CounterExample:
    """A world in which a statement is false.

    Without quantifiers or equality, `values` has every atom. With them it has the true ones, and all others are false.
    `same_as` has the constants and the values of functions that name an element of `domain` which goes by another name.
    """

    values: dict[Atom, bool]
    domain: tuple[Term, ...] = ()
    same_as: dict[Term, Term] = field(default_factory=dict)
    has_functions: bool = False  # any value that is not given is then the first element

    def extended_to(self, chain: Statement) -> "CounterExample":
        """Give a value to the atoms and constants of a chain's other links too. The refuted link stays false."""
        if not self.domain and (f.has_functions(*self.values) or f.is_propositional(*chain.formulas)):
            atoms = f.atoms(*filter(f.is_propositional, chain.sides or chain.formulas))
            return CounterExample(dict.fromkeys(atoms, False) | self.values)
        constants = sorted(set().union(*map(f.free_terms, chain.formulas)))
        domain = self.domain or tuple(constants) or WHOLE.constants[:1]
        true = {atom: True for atom, value in self.values.items() if value}
        further: dict[Term, Term] = {name: domain[0] for name in constants if name not in domain}
        return CounterExample(true, domain, further | self.same_as, f.has_functions(*chain.formulas))

    def __str__(self) -> str:
        if not self.domain:
            values = (f"{show_formula(atom)} = {value}" for atom, value in self.values.items())
            return ", ".join(values) or "it is false as it stands"
        equations = (f"{name} = {element}" for name, element in self.same_as.items())
        parts = [", ".join([f"domain {{{', '.join(map(str, self.domain))}}}", *equations])]
        if self.has_functions:
            parts.append(f"any other value of a function is {self.domain[0]}")
        if self.values:
            parts.append(f"true: {', '.join(map(show_formula, self.values))}")
        return "; ".join([*parts, "every other atom is false" if self.values else "every atom is false"])


class _Branch(NamedTuple):
    """A branch to show. `added` has its newest formulas with their reasons, and `lines` numbers all its formulas."""

    added: list[tuple[Words, str]]
    names: Renaming
    constants_met: frozenset[str]  # by the user's names
    trees: dict[Words, Formula]  # each formula, with the user's variables
    lines: dict[Words, int]
    first_line: int = 0
    indent: str = ""
    fork: str = ""  # stands in for the end of the indent, on the first line

    def shown(self, signed: Words) -> str:
        """Write a signed formula in the user's names, or raise `Malformed`."""
        if signed[:1] not in (("T",), ("F",)):
            raise Malformed("a formula must have a sign")
        return f"{signed[0]} {show_formula(self.names.back(self.trees.get(signed) or _formula(signed)))}"


def as_text(tableau: Tableau, renaming: Renaming) -> str:
    """Draw the tree: a line for each formula, with its rule and its source, and one for the end of each branch."""
    rows = []
    for branch, step in _walk(tableau.steps, renaming):
        for place, (signed, reason) in enumerate(branch.added):
            indent = branch.indent[:-2] + branch.fork if branch.fork and not place else branch.indent
            rows.append((str(branch.first_line + place), indent + branch.shown(signed), reason))
        if step is None:
            rows.append(("", branch.indent + "…", "not needed" if tableau.verdict == "refuted" else "not reached"))
        elif not step.is_right:
            rows.append(("", branch.indent + "wrong step", f"the model wrote: {_in_words(step.answer, branch)}"))
        elif not step.children:
            rows.append(("", branch.indent + step.answer, _clash(step, branch.lines)))
    digits = max(len(number) for number, _, _ in rows)
    width = max(len(text) if len(text) <= _ALIGNED_UP_TO else 0 for _, text, _ in rows)
    return "\n".join(f"{number:>{digits}}  {text:<{width}}   {reason}".rstrip() for number, text, reason in rows)


def as_dicts(tableau: Tableau, renaming: Renaming) -> list[dict[str, Any]]:
    """Return a dict for each step, in the user's names.

    `prompt`, `answer` and any `choice` are the model's words, without its working.
    """
    return [
        {
            "branch": list(map(branch.shown, branch_of(step.branch))),
            "rule": _rule(step) if step.is_right else None,
            "expanded": branch.shown(step.expanded) if step.children else None,
            "children": [[child.shown(signed) for signed, _ in child.added] for child in _children(branch, step)],
            "is_right": step.is_right,
            "prompt": step.branch,
            "answer": step.answer,
        }
        | ({"choice": step.choice} if step.choice else {})
        for branch, step in _walk(tableau.steps, renaming)
        if step
    ]


def fault(tableau: Tableau, renaming: Renaming, teacher: str) -> str:
    """Say why a tableau failed, and what its teacher would have written in place of a wrong step."""
    branch, last = _last(tableau, renaming)
    if last.is_right:
        return f"it did not end in {len(tableau.steps):,} steps"
    cause = last.fault.format(f"line {branch.lines[last.expanded]}") if last.expanded else last.fault
    try:
        right = teachers.step_on(last.branch, teacher if teacher == teachers.FIXED else teachers.CHOOSING)
    except teachers.Unfinished:
        return f"the model's last step is wrong: {cause}"
    shown = _in_words(without_working(right.answer), branch)
    if right.rule not in (teachers.CLOSED, teachers.OPEN):
        *_, expanded = branch_of(right.branch.partition(":")[0])  # a replacement's prompt has a term before it
        shown = f"on line {branch.lines[expanded]}: {shown}"
    return f"the model's last step is wrong: {cause}. A right step is {shown}"


def counter_example(tableau: Tableau, renaming: Renaming) -> CounterExample:
    """Return the world of the open branch. Each constant names the element that it did in the checker's evaluation."""
    if (world := tableau.world) is None:
        raise ValueError(f"a tableau that is {tableau.verdict} has no counter-example")
    names, formulas = _last(tableau, renaming)[0].names, renaming.statement.formulas
    true = f.atoms(*map(names.back, world.true))
    if f.is_propositional(*formulas):
        return CounterExample({atom: atom in true for atom in f.atoms(*map(renaming.back, formulas))})
    domain = tuple(map(names.term_back, world.domain))
    constants = sorted(set().union(*map(f.free_terms, formulas)), key=renaming.terms.__getitem__)
    same_as = {renaming.term_back(word): names.term_back(world.element(word, {})) for word in constants}
    same_as |= {names.term_back(term): names.term_back(element) for term, element in world.values.items()}
    same_as = {name: element for name, element in same_as.items() if name != element}
    return CounterExample(dict.fromkeys(true, True), domain, same_as, f.has_functions(*formulas))


def _walk(steps: Sequence[CheckedStep], renaming: Renaming) -> Iterator[tuple[_Branch, CheckedStep | None]]:
    """Yield each branch, depth first, with the step that was taken on it, if the tableau got so far."""
    premises, (conclusion,) = renaming.statement
    root = [(("T", *spaced.write(premise).split()), "premise") for premise in premises]
    root.append((("F", *spaced.write(conclusion).split()), "to refute"))
    trees = {signed: tree for (signed, _), tree in zip(root, renaming.with_own_variables.formulas, strict=True)}
    waiting = [_Branch(root, renaming, _constants(renaming), trees, {})]
    upcoming, next_line = iter(steps), 1
    while waiting:
        branch, step = waiting.pop(), next(upcoming, None)
        lines = branch.lines | {signed: line for line, (signed, _) in enumerate(branch.added, next_line)}
        branch = branch._replace(lines=lines, first_line=next_line)
        next_line += len(branch.added)
        yield branch, step
        waiting += reversed(list(_children(branch, step))) if step else ()


def _last(tableau: Tableau, renaming: Renaming) -> tuple[_Branch, CheckedStep]:
    return [(branch, step) for branch, step in _walk(tableau.steps, renaming) if step][-1]


def _children(branch: _Branch, step: CheckedStep) -> Iterator[_Branch]:
    for number, child in enumerate(step.children):
        is_last = number == len(step.children) - 1
        fork, margin = ("", "") if len(step.children) == 1 else ("└ ", "  ") if is_last else ("├ ", "│ ")
        reason = f"{_rule(step)} {', '.join(str(branch.lines[one]) for one in (*step.needs, step.expanded))}"
        term = step.terms[number] if step.terms else ()
        names = branch.names
        if step.expanded[:2] in _EXISTENTIAL and is_last:
            names = _with_witness(term[0], branch)
        elif step.expanded[:2] in _EXISTENTIAL:
            reason += ", trying an old witness"
        met = branch.constants_met | {names.terms[word] for word in term if word in WHOLE.constants}
        trees = branch.trees | _subtrees(branch.trees[step.expanded], step.expanded, child, term)
        added = [(signed, reason) for signed in child]
        yield _Branch(added, names, met, trees, branch.lines, indent=branch.indent + margin, fork=fork)


def _subtrees(tree: Formula, expanded: Words, child: Sequence[Words], term: Words) -> dict[Words, Formula]:
    """Take the step on the tree that has the user's variables."""
    if type(tree) is Quantified:
        (put,) = spaced.read_terms(list(reversed(term)), WHOLE)
        return {child[0]: f.rename_terms(tree.body, {tree.variable: put})}
    if type(tree) is not Compound:
        return {child[0]: _formula(child[0])}
    operands = dict(zip(f.operands(_formula(expanded), tree.op), tree.parts, strict=True))
    return {signed: operands[_formula(signed)] for signed in child}


def _with_witness(witness: str, branch: _Branch) -> Renaming:
    """Give a witness a new name if it takes the letter of a constant that has left the branch."""
    names = branch.names
    if names.terms[witness] not in branch.constants_met:
        return names
    taken = branch.constants_met.union(names.terms.values())
    name = next(name for number in count(1) if (name := f"{witness}{number}") not in taken)
    return replace(names, terms=names.terms | {witness: name})


def _constants(renaming: Renaming) -> frozenset[str]:
    return frozenset(renaming.terms[term] for formula in renaming.statement.formulas for term in f.free_terms(formula))


def _rule(step: CheckedStep) -> str:
    return (step.needs or [step.expanded])[0][0] + parts_of(step.answer)[0] if step.expanded else step.answer


def _clash(step: CheckedStep, lines: dict[Words, int]) -> str:
    numbers = sorted((lines[signed] for signed in step.needs), reverse=True)
    return ["", "{} cannot hold", "{} contradicts {}"][len(numbers)].format(*numbers)


def _in_words(answer: str, branch: _Branch) -> str:
    """Show a step in the user's names if it can be read, and else in the model's own words."""
    rule, children = parts_of(answer)
    try:
        instances = [child[-1:] if rule in (f.FORALL, f.EXISTS) else child for child in children]
        shown = " | ".join(", ".join(map(branch.shown, child)) for child in instances)
    except (Malformed, KeyError):
        return f'"{answer}"'
    return f"{rule} gives {shown}"


def _formula(signed: Words) -> Formula:
    return spaced.read(" ".join(signed[1:]), WHOLE)
