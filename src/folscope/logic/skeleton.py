"""Keys that are equal for statements that differ only in names and in the order of commutative operands.

A name is replaced by a colour that sums up the places where it occurs. Equal skeletons always get equal
keys. Two different ones can share a key, which errs towards holding out too much.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate

from folscope.logic import formula as f
from folscope.logic.formula import Applied, Atom, Compound, Formula, Quantified, Statement, Term

# A name, or a node's label, whether its children are ordered, and the children.
_Tree = str | tuple[int, bool, list["_Tree"]]
# A tree's hash, and its children's digests.
_Digest = tuple[int, list["_Digest"]]
_NONE: list[_Digest] = []


def key(statement: Statement) -> int:
    """Hash a statement's skeleton, with its quantifiers and terms."""
    return _key(_tree(*chain(statement), abstract=False))


def formula_key(formula: Formula) -> int:
    """Hash the skeleton of one formula's connectives and predicates."""
    return _key(_node(formula, (), abstract=True))


def is_instance(statement: Statement, rule: Statement) -> bool:
    """Tell whether a statement is a rule under other names. A propositional rule may gain terms and ∀ or ∃."""
    abstract = not any(atom.terms for atom in f.atoms(*rule.formulas))
    return _key(_tree(*chain(statement), abstract)) == _key(_tree(*chain(rule), abstract))


class Ban:
    """Named statements to look for in others: whole, as neighbouring steps of a chain, or as its two ends."""

    def __init__(self, banned: Iterable[tuple[str, Statement]]) -> None:
        # Sizes are compared first, as few stretches of a chain have the right one.
        self._by_size: dict[tuple[str, int, bool], dict[int, str]] = defaultdict(dict)
        for name, statement in banned:
            atoms_in = f.atoms(*statement.formulas)
            abstract = not any(atom.terms for atom in atoms_in)
            sign, links = chain(statement)
            self._by_size[sign, len(atoms_in), abstract][_key(_tree(sign, links, abstract))] = name

    def found_in(self, statement: Statement) -> str | None:
        """Return the name of a banned statement that occurs in this one, or None."""
        sign, links = chain(statement)
        for stretch, size in _stretches(links):
            for abstract in (True, False):
                names = self._by_size.get((sign, size, abstract))
                if names and (name := names.get(_key(_tree(sign, stretch, abstract)))):
                    return name
        return None


def _stretches(links: Sequence[Formula]) -> Iterator[tuple[Sequence[Formula], int]]:
    before = [0, *accumulate(len(f.atoms(link)) for link in links)]
    for start in range(max(1, len(links) - 1)):
        for end in range(min(start + 2, len(links)), len(links) + 1):
            yield links[start:end], before[end] - before[start]
    if len(links) > 2:
        yield (links[0], links[-1]), before[1] + before[-1] - before[-2]


def chain(statement: Statement) -> tuple[str, Sequence[Formula]]:
    """Return a statement's sign and links. A top-level → counts as ⊨, as the `study` notation writes it so."""
    if statement.sides:
        return f.IFF, statement.sides
    if not statement.premises and len(statement.conclusions) == 1:
        inner = statement.conclusions[0]
        while isinstance(inner, Quantified):
            inner = inner.body
        if f.has_op(inner, f.IFF):
            return f.IFF, f.operands(inner, f.IFF)
        if f.has_op(inner, f.IMPLIES):
            return f.ENTAILS, _unrolled([inner])
    premises = [f.joined(f.AND, *statement.premises)] if statement.premises else []
    return f.ENTAILS, _unrolled([*premises, *statement.conclusions])


def _unrolled(links: Sequence[Formula]) -> list[Formula]:
    unrolled = list(links)
    while f.has_op(unrolled[-1], f.IMPLIES):
        unrolled += f.operands(unrolled.pop(), f.IMPLIES)
    return unrolled


def _tree(sign: str, links: Sequence[Formula], abstract: bool) -> _Tree:
    if sign == f.IFF:
        return ord(sign), False, [_node(link, (), abstract) for link in links]
    if abstract:
        links = list(map(f.without_quantifiers, links))
    first, *rest = _unrolled(links)
    premises: _Tree = (ord(","), False, [_node(part, (), abstract) for part in f.conjuncts(first)])
    return ord(sign), True, [premises, *(_node(link, (), abstract) for link in rest)]


def _node(formula: Formula, bound: tuple[str, ...], abstract: bool) -> _Tree:
    if isinstance(formula, Atom):
        if abstract:
            return formula.name
        terms = [_term(term, bound) for term in formula.terms]
        return (ord("="), False, terms) if formula.name == f.EQUALS else (2, True, [formula.name, *terms])
    if isinstance(formula, Compound):
        return ord(formula.op), formula.op == f.IMPLIES, [_node(p, bound, abstract) for p in formula.parts]
    if isinstance(formula, Quantified):
        body = _node(formula.body, (formula.variable, *bound), abstract)
        return body if abstract else (ord(formula.quantifier), True, [body])
    return int(formula.value), True, []


def _term(term: Term, bound: tuple[str, ...]) -> _Tree:
    if isinstance(term, Applied):
        return 4, True, [f"{term.function}()", *(_term(argument, bound) for argument in term.arguments)]
    return (bound.index(term) + 10, True, []) if term in bound else " " + term


def _key(tree: _Tree) -> int:
    colours: dict[str, int] = {}
    for _ in range(2):
        digest = _digest(tree, colours)
        colours = defaultdict(int)
        _colour(tree, digest, 0, colours)
    return hash((digest[0], *sorted(colours.values())))


def _digest(tree: _Tree, colours: dict[str, int]) -> _Digest:
    """Hash a tree and its subtrees. Only integers are hashed, so the result is the same in every process."""
    if isinstance(tree, str):
        return colours.get(tree, 3), _NONE
    label, ordered, children = tree
    below = [(colours.get(child, 3), _NONE) if type(child) is str else _digest(child, colours) for child in children]
    digests = [head[0] for head in below]
    return hash((label, *(digests if ordered else sorted(digests)))), below


def _colour(tree: _Tree, digest: _Digest, way: int, colours: dict[str, int]) -> None:
    """Add to each name's colour a hash of the way down to each of its places."""
    if isinstance(tree, str):
        colours[tree] += way
        return
    _, ordered, children = tree
    head, below = digest
    for position, child in enumerate(children):
        further = hash((way, head, position * ordered))
        if type(child) is str:
            colours[child] += hash((further, below[position][0]))
        else:
            _colour(child, below[position], further, colours)
