from random import Random

import pytest
from formulas import SIMPLE
from hypothesis import given

from folscope.logic import formula as f
from folscope.logic.calculi.rewriter import simplify
from folscope.logic.catalogue import catalogue
from folscope.logic.skeleton import Ban, formula_key, is_instance
from folscope.logic.solvers.prover import is_valid_by_z3
from folscope.logic.syntax.parser import parse, parse_formula

RULES = catalogue()


@given(SIMPLE)
def test_each_step_is_a_named_rule_and_keeps_the_meaning(formula):
    steps = simplify(formula)
    assert all(step.rule in RULES for step in steps)
    if steps:
        assert is_valid_by_z3(f.equivalence(formula, *(step.result for step in steps)))
        assert simplify(steps[-1].result) == []


@pytest.mark.parametrize("name", [*(f"E{n}" for n in range(15)), "E18", "DM"])
def test_a_rules_own_left_side_is_rewritten_under_its_name(name):
    left, right = RULES[name].forms[0].sides
    assert simplify(left)[0] == (name, right)


@given(SIMPLE)
def test_a_skeleton_ignores_names_and_the_order_of_operands(formula):
    rng = Random(0)

    def disguised(node):
        if isinstance(node, f.Atom):
            return f.Atom({"p": "s", "q": "p", "r": "Bird", "s": "q"}[node.name], ("tom",))
        return f.Compound(node.op, tuple(map(disguised, rng.sample(node.parts, len(node.parts)))))

    assert formula_key(disguised(formula)) == formula_key(formula)


def test_different_skeletons_have_different_keys():
    texts = ["p ∧ q", "p ∧ p", "p ∨ q", "p ∧ ¬q", "p ∧ ¬p", "p → (p ∧ q)", "(p ∧ q) → p", "p ∧ (q ∧ r)", "p ∧ q ∧ r"]
    assert len({formula_key(parse_formula(text)) for text in texts}) == len(texts)


def test_a_ban_finds_a_rule_as_neighbouring_steps_of_a_chain():
    ban = Ban([("E14", RULES["E14"].forms[0])])
    assert ban.found_in(parse("¬¬A(x) ∧ (B(x) ∨ A(x)) ↔ (B(x) ∨ A(x)) ∧ A(x) ↔ A(x)")) == "E14"
    assert ban.found_in(parse("A(x) ∨ (B(x) ∧ A(x)) ↔ A(x)")) is None


def test_an_instance_may_gain_quantifiers_but_not_change_its_rule():
    assert is_instance(parse("∀x (Bird(x) → Flies(x)), Bird(tweety) ⊨ Flies(tweety)"), RULES["MP"].forms[0])
    assert not is_instance(parse("∀x (Bird(x) → Flies(x)), ¬Flies(tom) ⊨ ¬Bird(tom)"), RULES["MP"].forms[0])
