import contextlib

import pytest
from formulas import FIRST_ORDER, STATEMENTS, compounds
from hypothesis import given
from hypothesis import strategies as st

from folscope.logic import formula as f
from folscope.logic.formula import Applied, Atom, Compound, Quantified, Statement, Truth
from folscope.logic.inputs.reader import read
from folscope.logic.solvers.prover import prove
from folscope.logic.syntax.parser import Malformed, parse
from folscope.logic.syntax.printer import show

LATEX = {"¬": r"\neg ", "∧": r"\land", "∨": r"\lor", "→": r"\rightarrow", "↔": r"\leftrightarrow", "⊕": r"\oplus"}
SPELLINGS = {
    "nltk": {"¬": "-", "∧": "&", "∨": "|", "→": "->", "↔": "<->", "∀": "all {}.", "∃": "exists {}.", "⊨": "|="},
    "prover9": {"¬": "-", "∧": "&", "∨": "|", "→": "->", "↔": "<->", "∀": "all {} ", "∃": "exists {} ", "whole": "{}."},
    "latex": LATEX
    | {"∀": r"\forall {}\,", "∃": r"\exists {}\ ", "⊨": r"\models", "name": r"\text{{{}}}", "whole": "${}$"},
    "bare latex": LATEX | {"¬": r"\lnot ", "∧": r"\wedge", "→": r"\to", "∀": r"\forall {} ", "∃": r"\exists {} "},
    "copi": {"¬": "∼", "∧": "·", "∨": "v", "→": "⊃", "↔": "≡", "∀": "({})", "∃": "(∃{})", "⊨": "∴"},
    "tptp": {"¬": "~", "∧": "&", "∨": "|", "→": "=>", "↔": "<=>", "⊕": "<~>", "∀": "![{}]: ", "∃": "?[{}]: "},
}
CALLS = {"¬": "Not", "∧": "And", "∨": "Or", "→": "Implies", "↔": "Iff", "⊕": "Xor", "∀": "ForAll", "∃": "Exists"}


def spelt(formula, signs):
    """Everything is bracketed, so that no rule of scope or precedence comes into it."""
    if isinstance(formula, Truth):
        return str(formula.value)
    if isinstance(formula, Quantified):
        prefix = signs.get(formula.quantifier, formula.quantifier + "{} ").format(formula.variable)
        return f"({prefix}({spelt(formula.body, signs)}))"
    if isinstance(formula, Compound):
        parts, sign = [spelt(part, signs) for part in formula.parts], signs.get(formula.op, formula.op)
        return sign + parts[0] if formula.op == f.NOT else f"({f' {sign} '.join(parts)})"
    if formula.name == f.EQUALS:
        return f"({' = '.join(formula.terms)})"
    name = signs.get("name", "{}").format(formula.name)
    return name + signs.get("terms", "({})").format(signs.get(",", ",").join(formula.terms)) * bool(formula.terms)


def as_calls(formula):
    if isinstance(formula, Quantified):
        return f"{CALLS[formula.quantifier]}({formula.variable}, {as_calls(formula.body)})"
    if isinstance(formula, Compound) and formula.op in CALLS:
        return f"{CALLS[formula.op]}({', '.join(map(as_calls, formula.parts))})"
    return f"({' ⊙ '.join(map(as_calls, formula.parts))})" if isinstance(formula, Compound) else spelt(formula, {})


@pytest.mark.parametrize("signs", SPELLINGS.values(), ids=SPELLINGS)
@given(premise=FIRST_ORDER, conclusion=FIRST_ORDER)
def test_each_spelling_reads_back_as_the_same_formula(signs, premise, conclusion):
    text = f"{spelt(premise, signs)} {signs.get('⊨', '⊨')} {spelt(conclusion, signs)}"
    assert read(signs.get("whole", "{}").format(text)).statement == Statement((premise,), (conclusion,))


@given(FIRST_ORDER)
def test_connectives_written_as_calls_read_back(formula):
    expected = Quantified("∀", "x", Compound("∧", (Atom("P", ("x",)), formula)))
    assert read(as_calls(expected)).statement.conclusions == (expected,)


TEXTBOOK = st.recursive(
    st.builds(Atom, st.sampled_from("BL"), st.lists(st.sampled_from("xyab"), max_size=3).map(tuple)),
    lambda parts: (
        compounds(parts, "¬∧∨→↔") | st.builds(Quantified, st.sampled_from("∀∃"), st.sampled_from("xy"), parts)
    ),
    max_leaves=8,
)


@given(TEXTBOOK)
def test_atoms_without_brackets_read_back(formula):
    text = f"∃xBx ⊨ {spelt(formula, {'terms': '{}', ',': ''})}"
    assert read(text).statement == Statement((Quantified("∃", "x", Atom("B", ("x",))),), (formula,))


TERMS = st.recursive(
    st.sampled_from(["x", "tom"]),
    lambda terms: st.builds(Applied, st.sampled_from("fg"), st.lists(terms, min_size=1, max_size=2).map(tuple)),
)


@given(TERMS, TERMS)
def test_function_terms_read_back_and_the_scope_sees_their_variables(one, other):
    parts = (Atom("=", (one, "x")), Atom("P", (Applied("f", ("x", other)),)))
    assert read(f"∀x {one} = x → P(f(x, {other}))").statement.conclusions == (
        Quantified("∀", "x", Compound("→", parts)),
    )


@given(STATEMENTS)
def test_what_a_corpus_can_hold_means_the_same(statement):
    assert read(show(statement)).statement == statement


@given(st.lists(st.sampled_from([*"pPx(),[]∀∃!¬∧→⊨=.-|$\\{}_ ", "all ", "And(", r"\forall ", "Bx"]), max_size=14))
def test_any_text_is_read_or_is_malformed_at_one_of_its_columns(pieces):
    text = "".join(pieces)
    try:
        statement = read(text).statement
    except Malformed as error:
        assert 1 <= error.column <= len(text) + 1
    else:
        assert read(show(statement)).statement.conclusions == statement.conclusions


@pytest.mark.parametrize(
    ("verdict", "text"),
    [
        ("valid", "∃!x P(x), P(a), P(b) ⊨ a = b"),
        ("invalid", "∃x P(x) ⊨ ∃!x P(x)"),
        ("invalid", "∃!x Lxa ⊨ Laa"),
        ("valid", "a = b ⊨ f(a) = f(b)"),
        ("invalid", "f(a) = f(b) ⊨ a = b"),
        ("valid", "And(p, q) ⊨ p"),
        ("valid", "Not(p) ∨ p"),
        ("valid", "-P(a)|-Q(a)|P(a)"),
        ("valid", "P(a)|-P(a)"),
        ("valid", "all x.P(x) -> P(a)"),
        ("valid", "∀xy L(x,y) ⊨ L(a,b)"),
        ("valid", "∀x, y L(x,y) ⊨ L(a,b)"),
        ("valid", "∀ x, P(x) → Q(x) ∨ P(x)"),
        ("valid", r"\[ \phi \land \psi \to \phi \]"),
        ("valid", "p -> q, p, therefore q"),
        ("valid", "∀x Bx → Wx, Bt ⊨ Wt"),
        ("invalid", "∀y (Out(y) → Sunny), Out(a) ⊨ Sunna"),
        ("invalid", "P → Q ⇒ Q → P"),
        ("invalid", r"P \to Q \implies Q \to P"),
        ("valid", "P ↔ Q ≡ Q ↔ P"),
        ("valid", "P ↔ Q ⇒ P → Q"),
        ("valid", "p => q <=> ~q -> ~p"),
        ("valid", "Fa, a = b ⊨ Fb"),
        ("valid", "- P ⊨ P"),
        ("valid", "2) **Modus ponens:** P → Q, P ⊨ Q"),
    ],
)
def test_verdicts(verdict, text):
    assert prove(read(text).statement).verdict == verdict


@pytest.mark.parametrize(
    ("text", "note"),
    [
        ("∀x P(y) ⊨ P(y)", "∀x binds nothing"),
        ("∃!X P(x)", "∃X binds nothing"),
        ("∃x. P(x) → q", "a dot opens"),
        ("Says(a, Flies(b)) ⊨ Flies(b)", "a function in another"),
        ("P ⇒ Q ↔ R", "two kinds of arrow"),
        ("- P ∨ P", "bullet"),
        ("P ∨ T", "write ⊤"),
        ("PvQ", "write P ∨ Q"),
        ("p ∧ q = q ∧ p", "write ↔"),
        ("P → Q, P ⊨ Q (MP)", "with 0 and with 1 arguments"),
        ("Therefore, Q", "no premises"),
    ],
)
def test_a_doubtful_reading_comes_with_a_note(text, note):
    assert note in "".join(read(text).notes)


@pytest.mark.parametrize(
    ("text", "column", "cause"),
    [
        ("all x (x > 0)", 10, "comparisons"),
        (r"\forall x \in S", 11, r"\in is not supported"),
        (r"\forall x~P(x)", 10, "~ is a space"),
        ("□p → p", 1, "modal"),
        ("∃ → p", 1, "needs a variable"),
        ("All birds fly.", 5, "everyone who"),
        ("P(" + "f(" * 200 + "x" + ")" * 201, 1, "nested more"),
        ("∀ p : Prop, p → p", 5, "types are not supported"),
        ("And(p,q) == And(q,p)", 10, "write ↔"),
    ],
    ids=range(9),
)
def test_what_is_not_supported_is_named_at_the_column_that_was_typed(text, column, cause):
    with pytest.raises(Malformed) as caught:
        read(text)
    assert (caught.value.column, cause in caught.value.cause) == (column, True)


@pytest.mark.parametrize("text", ["P(f(x))", "∃!x P(x)", "-P(x)", "P(x) · Q(x)"])
def test_what_a_trained_model_writes_is_still_judged_strictly(text):
    with contextlib.suppress(Malformed):
        pytest.fail(f"it was read as {parse(text)}")
