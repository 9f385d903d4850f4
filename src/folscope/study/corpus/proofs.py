"""Quantified derivations, written as `premises ⊨ step ∧ step ∧ … ⊨ last step`."""

from collections.abc import Collection, Iterator
from itertools import count
from random import Random

from folscope.logic import formula as f
from folscope.logic.catalogue import PROOF
from folscope.logic.formula import EXISTS, FORALL, Atom, Compound, Formula, Quantified, Statement
from folscope.logic.skeleton import Ban, chain, key
from folscope.logic.solvers.prover import is_consistent, is_valid
from folscope.logic.syntax.printer import Notation
from folscope.study.corpus.schema import TRAIN, Schema, schema

STEPS = (2, 6)


class _Derivation:
    """A derivation whose latest fact is that `known`, a formula in x, holds of `subject`: a constant, ∀ or ∃."""

    def __init__(self, rng: Random) -> None:
        self.rng, self.numbers = rng, count()
        self.subject = rng.choice([self._fresh("c"), self._fresh("c"), FORALL, EXISTS])
        self.known = self._property()
        self.premises = [_said(self.known, self.subject)]
        self.facts: list[Formula] = []

    def _fresh(self, kind: str) -> str:
        return f"{kind}{next(self.numbers)}"

    def _property(self) -> Formula:
        chance = self.rng.random()
        if chance < 0.1:
            return Quantified(self.rng.choice([EXISTS, FORALL]), "y", Atom(self._fresh("R"), ("x", "y")))
        terms = ("x", self._fresh("c")) if chance < 0.25 else ("x",)
        atom = Atom(self._fresh("PR"[len(terms) - 1]), terms)
        return f.negation(atom) if self.rng.random() < 0.25 else atom

    def moves(self) -> list[tuple[str, str]]:
        """Return each move that applies, with the named rule that it uses."""
        moves = [("MP", "forward"), ("MP", "joint"), ("MT", "backward"), ("DS", "either")]
        if self.subject == FORALL:
            return [*moves, ("UI", "instance")]
        return moves if self.subject == EXISTS else [*moves, ("MP", "related"), ("EG", "witness")]

    def take(self, move: str) -> None:
        known, new = self.known, self._property()
        if move in ("instance", "witness"):
            self.subject, new = self._fresh("c") if move == "instance" else EXISTS, known
        elif move == "related":
            relation, other, predicate = self._fresh("R"), self._fresh("c"), self._fresh("P")
            condition = Compound(f.AND, (known, Atom(relation, ("x", "z"))))
            law = Quantified(FORALL, "z", Compound(f.IMPLIES, (condition, Atom(predicate, ("z",)))))
            self.premises += [Atom(relation, (self.subject, other)), _said(law, FORALL)]
            self.subject, new = other, Atom(predicate, ("x",))
        else:
            if move == "joint":
                also = self._property()
                self.premises.append(_said(also, FORALL if self.subject == EXISTS else self.subject))
                known = Compound(f.AND, (known, also))
            laws = {
                "backward": Compound(f.IMPLIES, (f.opposite(new), f.opposite(known))),
                "either": Compound(f.OR, (f.opposite(known), new)),
            }
            self.premises.append(_said(laws.get(move, Compound(f.IMPLIES, (known, new))), FORALL))
        self.known = new
        self.facts.append(_said(new, self.subject))


def _said(formula: Formula, subject: str) -> Formula:
    if subject in (FORALL, EXISTS):
        return Quantified(subject, "x", formula)
    return f.rename_terms(formula, {"x": subject})


def _is_tight(statement: Statement) -> bool:
    """Say whether the premises are consistent, each is needed, and the conclusion is not one of them."""
    premises, conclusion = statement.premises, statement.conclusions[-1]
    others = (premises[:place] + premises[place + 1 :] for place in range(len(premises)))
    return (
        conclusion not in premises
        and is_consistent(premises) is True
        and all(is_consistent((*rest, f.negation(conclusion))) for rest in others)
    )


def proof_schemas(
    rng: Random, tries: int, notation: Notation, unused: Collection[str], ban: Ban
) -> Iterator[tuple[int, Schema]]:
    for _ in range(tries):
        derivation, steps = _Derivation(rng), rng.randint(*STEPS)
        while len(derivation.facts) < steps and (moves := [m for rule, m in derivation.moves() if rule not in unused]):
            derivation.take(rng.choice(moves))
        if len(derivation.facts) < steps:
            continue
        rng.shuffle(derivation.premises)
        facts = derivation.facts
        statement = Statement(tuple(derivation.premises), (f.joined(f.AND, *facts), facts[-1]))
        if not ban.found_in(statement) and is_valid(statement) and _is_tight(statement):
            yield key(statement), schema(statement, PROOF, TRAIN, notation, steps)


def rules_of_proof(statement: Statement) -> set[str]:
    """Read the named rules of a derivation's moves back from its statement.

    Each law brings in one new predicate. It stands in the consequent for MP, and in the antecedent for MT.
    """
    given, derived, *_ = chain(statement)[1]
    premises, facts = f.conjuncts(given), f.conjuncts(derived)
    laws = [body for body in map(_body, premises) if f.has_op(body, f.IMPLIES) or f.has_op(body, f.OR)]
    known_since = {atom.name: 0 for premise in premises if _body(premise) not in laws for atom in f.atoms(premise)}
    rules = set()
    for number, fact in enumerate(facts, 1):
        (atom,) = f.atoms(fact)
        if atom.name in known_since:  # only the subject has changed
            rules.add("EG" if isinstance(fact, Quantified) and fact[:2] == (EXISTS, "x") else "UI")
        known_since.setdefault(atom.name, number)
    for law in laws:
        if f.has_op(law, f.OR):
            rules.add("DS")
        else:
            before, after = (
                max(known_since[atom.name] for atom in f.atoms(side)) for side in f.operands(law, f.IMPLIES)
            )
            rules.add("MP" if after > before else "MT")
    return rules


def _body(formula: Formula) -> Formula:
    return _body(formula.body) if isinstance(formula, Quantified) else formula
