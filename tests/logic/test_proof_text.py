import json

import pytest
from dialogues import driven

from folscope.logic.calculi import branches, proof_text, tableau
from folscope.logic.syntax.parser import Dialect, parse
from folscope.logic.syntax.printer import show
from folscope.logic.syntax.renaming import Renaming

PEIRCE = """\
1  F ((rain → snow) → rain) → rain   to refute
2  T (rain → snow) → rain            F→ 1
3  F rain                            F→ 1
4  ├ F rain → snow                   T→ 2
5  │ T rain                          F→ 4
6  │ F snow                          F→ 4
   │ closed                          5 contradicts 3
7  └ T rain                          T→ 2
     closed                          7 contradicts 3"""


def attempt(text, second_answer=None, teacher="fixed"):
    renaming = Renaming.of(parse(text, Dialect.FULL), tableau.alphabet_of(teacher))
    steps = tableau.steps(renaming.statement, 200, teacher)
    answers = {step.branch: step.answer for step in steps}
    if second_answer is not None:
        answers[steps[1].branch] = second_answer
    return driven(branches.checked(steps[0].branch, steps[0].answer, teacher == "fixed"), answers.get), renaming


def test_a_proof_is_a_numbered_tree_in_the_users_names():
    assert proof_text.as_text(*attempt("((rain → snow) → rain) → rain")) == PEIRCE


def test_a_failed_proof_ends_with_what_the_model_wrote():
    for answer, shown in [("→ T p | T q", "→ gives T rain | T snow"), ("→ T (", '"→ T ("'), ("closed", '"closed"')]:
        *right, last = proof_text.as_text(*attempt("((rain → snow) → rain) → rain", answer)).splitlines()
        assert right == PEIRCE.splitlines()[:3]
        assert last.split(maxsplit=2) == ["wrong", "step", f"the model wrote: {shown}"]


@pytest.mark.parametrize(
    ("chain", "link", "expected"),
    [
        ("∃x P(x) ⊨ ∀x P(x) ⊨ P(tom)", 0, "domain {a, b}, tom = a; true: P(b); every other atom is false"),
        ("P(ann) ⊨ P(bob) ⊨ ∃x L(x, tom)", 0, "domain {ann, bob, tom}; true: P(ann); every other atom is false"),
        ("p ∧ r ⊨ p ⊨ q", 1, "p = True, r = False, q = False"),
    ],
)
def test_a_links_counter_example_is_extended_to_the_names_of_its_chain(chain, link, expected):
    of_link = proof_text.counter_example(*attempt(show(parse(chain).links[link])))
    assert str(of_link.extended_to(parse(chain))) == expected


def test_steps_are_plain_data():
    steps = json.loads(json.dumps(proof_text.as_dicts(*attempt("rain ∨ snow ⊨ rain"))))
    assert [step["rule"] for step in steps] == ["T∨", "closed", "open"]
    assert steps[0] == {
        "branch": ["F rain", "T rain ∨ snow"],
        "rule": "T∨",
        "expanded": "T rain ∨ snow",
        "children": [["T rain"], ["T snow"]],
        "is_right": True,
        "prompt": "F p T ( p ∨ q )",
        "answer": "∨ T p | T q",
    }


def test_a_counter_example_gives_truth_values_or_a_domain():
    assert str(proof_text.counter_example(*attempt("rain ∨ snow ⊨ rain"))) == "rain = False, snow = True"
    world = proof_text.counter_example(*attempt("∃x Dog(x) ⊨ Dog(tom)"))
    assert str(world) == "domain {tom, b}; true: Dog(b); every other atom is false"


def test_a_witness_never_takes_the_name_of_a_constant_that_left_the_branch():
    result, renaming = attempt("∃y Dog(y), rain ∨ Cat(tom) ⊨ snow")
    assert "T p a" in result.steps[-1].branch  # to the model, a was tom
    assert "T Dog(a1)" in proof_text.as_text(result, renaming)
    assert str(proof_text.counter_example(result, renaming)).startswith("domain {a1}, tom = a1;")


@pytest.mark.parametrize("teacher", ["fixed", "choosing"])
def test_a_proof_keeps_the_users_variables(teacher):
    tree = proof_text.as_text(*attempt("∀y ∃x Loves(x, y), ∀x Cat(x) ⊨ ∃z Loves(z, tom)", teacher=teacher))
    for formula in ["T ∀y ∃x Loves(x, y)", "T ∀x Cat(x)", "F ∃z Loves(z, tom)", "T ∃x Loves(x, tom)"]:
        assert formula in tree


def test_a_wrong_step_gets_its_fault_and_a_right_one():
    result, renaming = attempt("((rain → snow) → rain) → rain", "→ F ( p → q )")
    assert proof_text.fault(result, renaming, "fixed") == (
        "the model's last step is wrong: it leaves out a case in which line 2 holds. "
        "A right step is on line 2: → gives F rain → snow | T rain"
    )


def test_a_replacement_names_its_equation_and_a_counter_example_gives_functions_values():
    tree = proof_text.as_text(*attempt("boss(ann) = bob, Rich(boss(ann)) ⊨ Rich(bob)", teacher="choosing"))
    assert tree.splitlines()[3].split() == ["4", "T", "Rich(bob)", "T=", "1,", "2"]
    world = proof_text.counter_example(*attempt("boss(ann) = bob, Rich(bob) ⊨ Rich(ann)", teacher="choosing"))
    assert str(world) == (
        "domain {ann, bob}, boss(ann) = bob; any other value of a function is ann; true: Rich(bob); "
        "every other atom is false"
    )


def test_a_quantifier_shift_is_refuted_with_old_witnesses():
    result, renaming = attempt("∀x ∃y R(x, y) ⊨ ∃y ∀x R(x, y)", teacher="choosing")
    world = proof_text.counter_example(result, renaming)
    pairs = {atom.terms for atom in world.values}
    assert all(any((x, y) in pairs for y in world.domain) for x in world.domain)
    assert not any(all((x, y) in pairs for x in world.domain) for y in world.domain)
    assert "trying an old witness" in proof_text.as_text(result, renaming)
