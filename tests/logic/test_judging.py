import pytest

from folscope.logic.asking import prompt_of, read_question
from folscope.logic.judging import judge, read_completion
from folscope.logic.syntax.parser import Malformed

MP = "(P(a) → Q(a)) ∧ P(a) ⊨"


@pytest.mark.parametrize(
    ("prompt", "reference", "completion", "kind"),
    [
        (MP, "Q(a)", "Q(a)", "exact"),
        (MP, "Q(a)", "Q(a) ∧ P(a)", "other valid"),
        (MP, "Q(a)", "∃x Q(x)", "other valid"),
        (MP, "Q(a)", "P(a)", "trivial"),
        (MP, "Q(a)", "P(a) ∧ (P(a) → Q(a))", "trivial"),
        (MP, "Q(a)", "Q(a) → Q(a)", "trivial"),
        (MP, "Q(a)", "P(a) ∨ Octopus(a)", "trivial"),
        (MP, "Q(a)", "Q(a) ⊨ True", "trivial"),
        (MP, "Q(a)", "¬¬P(a)", "trivial"),
        (MP, "Q(a)", "Z(b) → P(a)", "trivial"),
        (MP, "Q(a)", "((P(a) → Q(a)) ∧ P(a)) ∨ Z(b)", "trivial"),
        (MP, "Q(a)", "Z(b) → (P(a) ∧ (¬P(a) ∨ Q(a)))", "trivial"),
        (MP, "Q(a)", "¬(P(a) → (P(a) ∧ ¬Q(a)))", "trivial"),
        (MP, "Q(a)", "(P(a) ↔ (P(a) → Q(a)))", "trivial"),
        (MP, "Q(a)", "∀x (Z(x) ∨ ((P(a) → Q(a)) ∧ P(a)))", "trivial"),
        (MP, "Q(a)", "(P(a) ∧ Q(a)) ∨ Z(b)", "other valid"),
        ("∀x P(x) ⊨", "P(a)", "((∀y P(y)) ∨ q) ∨ r", "trivial"),
        ("P(x) ⊨", "∃y P(y)", "∃x P(x)", "other valid"),
        ("∀x P(x) ⊨", "P(a)", "∀y P(y)", "trivial"),
        ("∀x (P(x) ∨ Q(x)) ↔", "?", "∀x (P(x) ∨ Q(x) ∨ False)", "trivial"),
        ("¬p ↔", "?", "¬p ∧ ¬p", "trivial"),
        (MP, "Q(a)", "Octopus(a)", "wrong name"),
        (MP, "Q(a)", "Q(b)", "wrong name"),
        (MP, "Q(a)", "¬Q(a)", "wrong logic"),
        (MP, "Q(a)", "(Q(a)", "malformed"),
        (MP, "Q(a)", "", "malformed"),
        (MP, "Q(a)", "⊢ Q(a)", "malformed"),
        ("(p ∨ q) ∧ ¬p ⊨", "q", "p", "wrong name"),
        ("∀x P(x) ⊨", "P(a)", "P(b)", "other valid"),
        ("p ∧ (p ∨ q) ↔", "p", "p ∧ p", "other valid"),
        ("p ∧ (p ∨ q) ↔", "p", "(q ∨ p) ∧ p", "trivial"),
        ("p ∧ (p ∨ q) ↔", "p", "p ⊨ True", "malformed"),
        ("p ∨ ¬(p ∧ q) ↔", "True ∨ ¬q ↔ True", "True", "other valid"),
        ("p ∨ ¬(p ∧ q) ↔", "True ∨ ¬q ↔ True", "¬q ↔ True", "wrong logic"),
        ("(p → q), p →", "q", "q ∧ q", "other valid"),
        ("p → q, p ⊨ q ⊨", "q ∨ p", "p", "wrong logic"),  # it follows from the premises, but not from q
    ],
)
def test_a_completion_is_sorted_into_its_kind(prompt, reference, completion, kind):
    judgement = judge(read_completion(prompt, completion), read_completion(prompt, reference))
    assert judgement.kind == kind and bool(judgement.counter_example) == kind.startswith("wrong")


@pytest.mark.parametrize(
    ("question", "notation", "prompt"),
    [
        ("(P(a)->Q(a)) & P(a) |=", "plain", MP),
        (f"  {MP}  ", "plain", MP),
        ("(P(a) → Q(a)) ∧ P(a)", "plain", MP),
        ("not (p and q) <->", "plain", "¬(p ∧ q) ↔"),
        ("p → q, p ⊨", "study", "(p → q), p →"),
        ("p ∧ q →", "study", "(p ∧ q) →"),
        ("p & q |= q |=", "plain", "p ∧ q ⊨ q ⊨"),
        ("Swims(mira) |=", "english", "Mira swims. So"),
    ],
)
def test_a_question_is_read_however_it_is_typed(question, notation, prompt):
    assert prompt_of(read_question(question), notation) == prompt


@pytest.mark.parametrize("question", ["", "⊨", "p ∧", "(p ⊨", "p q ⊨", "p |= q <->", "p ⊨ q ⊨ r ↔", "p, q ↔"])
def test_a_malformed_question_is_refused(question):
    with pytest.raises(Malformed):
        read_question(question)
