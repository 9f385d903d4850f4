"""Each check that stands between a generator and the corpus, given something that it has to stop."""

import re
from itertools import pairwise
from random import Random

import pytest

from folscope.logic import formula as f
from folscope.logic.calculi.rewriter import simplify
from folscope.logic.catalogue import catalogue
from folscope.logic.skeleton import Ban
from folscope.logic.solvers import smt
from folscope.logic.solvers.prover import is_valid, is_valid_by_z3
from folscope.logic.syntax.parser import parse
from folscope.logic.tasks.random_formulas import Spread
from folscope.store.corpus_folder import Corpus
from folscope.study.corpus import proofs
from folscope.study.corpus.inventory import Rejected, accepted
from folscope.study.corpus.lexicon import words_of
from folscope.study.corpus.schema import TRAIN, random_schemas
from folscope.study.corpus.stored import batches


def test_what_z3_gives_up_on_is_not_proved(monkeypatch):
    for effort in ("_EFFORT", "_QUICK_EFFORT"):
        monkeypatch.setattr(smt, effort, 1)
    text = "∀x (Owl(x) → Bird(x)), Owl(pip) ⊨ Bird(pip)"
    assert is_valid_by_z3(parse(text)) is None and is_valid(parse(text)) is None
    with pytest.raises(Rejected, match="not proved"):
        accepted(text, catalogue()["MP"])


def test_no_word_of_the_set_new_names_is_in_training(corpus_folder):
    corpus = Corpus(corpus_folder)
    rows = [row for table in batches(corpus) for row in table.to_pylist() if row["split"] == TRAIN]
    trained = {word for row in rows for word in re.findall(r"\w+", row["text"])}

    def words_in(name):
        return set().union(*(words_of(parse(example.text)) for example in corpus.eval_set(name).examples))

    assert words_in("validation") & trained
    assert words_in("new-names") and not words_in("new-names") & trained


def test_a_derivation_with_a_false_step_is_dropped(monkeypatch):
    def made():
        return list(proofs.proof_schemas(Random(0), 5, "plain", (), Ban([])))

    assert made()
    take = proofs._Derivation.take

    def take_with_a_false_first_step(derivation, move):
        take(derivation, move)
        derivation.facts[0] = f.Atom("P99", ("c0",))

    monkeypatch.setattr(proofs._Derivation, "take", take_with_a_false_first_step)
    assert not made()


def chains(unused=(), banned=()):
    made = random_schemas(Random(0), 100, Spread((2, 4), (2, 3), 3), True, "plain", TRAIN, unused, Ban(banned))
    return [parse(schema.text) for _, schema in made]


def test_a_chain_that_applies_a_held_out_rule_inside_a_larger_formula_is_dropped():
    def rules_used(statements):
        return {step.rule for statement in statements for step in simplify(unquantified(statement.sides[0]))}

    def unquantified(side):
        return side.body if isinstance(side, f.Quantified) else side

    used = rules_used(chains())
    assert len(used) > 3
    for rule in used:
        assert rule not in rules_used(chains(unused=[rule]))


def test_a_chain_with_a_held_out_skeleton_as_one_of_its_steps_is_dropped():
    long_chain = next(statement for statement in chains() if len(statement.sides) > 2)
    for step in pairwise(long_chain.sides):
        assert long_chain not in chains(banned=[("own", f.equivalence(*step))])
