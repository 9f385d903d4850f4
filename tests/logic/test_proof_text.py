import json

import pytest
from dialogues import driven

from folscope.logic.calculi import branches, proof_text, tableau
from folscope.logic.syntax.parser import parse
from folscope.logic.syntax.printer import show
from folscope.logic.syntax.spaced import Renaming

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


def attempt(text, second_answer=None):
    renaming = Renaming.of(parse(text))
    steps = tableau.steps(renaming.statement, 50)
    answers = {step.branch: step.answer for step in steps}
    if second_answer is not None:
        answers[steps[1].branch] = second_answer
    return driven(branches.checked(steps[0].branch, steps[0].answer), answers.get), renaming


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
