import contextlib

import pytest
from formulas import compounds
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from folscope.logic import formula as f
from folscope.logic.english import parsing, phrases
from folscope.logic.english.saying import can_say, say
from folscope.logic.formula import Atom, Quantified, Statement, Truth
from folscope.logic.inputs.reader import read
from folscope.logic.judging import judge, read_completion
from folscope.logic.syntax.parser import Malformed, parse

WORDINGS = st.integers(0, 3)
BUILT_IN = [sorted(name for name, its in phrases.built_in() if its == arity) for arity in (1, 2)]
PREDICATES = st.sampled_from(BUILT_IN[0]) | st.sampled_from(["foo", "Café", "A.b-c", "Someone", "is"])
TERMS = st.sampled_from(["x", "x", "mira", "mira", "so", "Tom", "y", "english"])
ATOMS = st.builds(Atom, PREDICATES, st.tuples(TERMS)) | st.builds(
    Atom, st.sampled_from([*BUILT_IN[1], "Speaks"]), st.tuples(TERMS, TERMS)
)
OF_X = st.builds(Atom, PREDICATES, st.just(("x",)))
FORMULAS = st.recursive(
    ATOMS | OF_X | st.builds(Truth, st.booleans()),
    lambda parts: compounds(parts, "¬∧∨⊕⊙→↔") | st.builds(Quantified, st.sampled_from("∀∃"), st.just("x"), parts),
    max_leaves=4,
)
SOME = st.lists(FORMULAS, min_size=1, max_size=2).map(tuple)


@settings(max_examples=500)
@given(st.builds(Statement, SOME, SOME) | st.builds(f.equivalence, FORMULAS, FORMULAS), WORDINGS)
def test_what_was_written_reads_back_as_the_same_formula(statement, wording):
    assume(can_say(statement))
    text = say(statement, wording)
    found = parsing.read(text)
    assert found.statement == statement and found.prompt
    assert all(one[1] <= other[0] for one, other in zip(found.spans, found.spans[1:], strict=False))


def test_every_built_in_word_reads_back_affirmed_and_denied():
    for name, arity in phrases.built_in():
        atom = Atom(name, ("mira", "tom")[:arity])
        statement = Statement((atom,), (f.negation(atom),))
        assert parsing.read(say(statement)).statement == statement


def test_no_two_built_in_phrases_can_be_parted_in_two_ways():
    known = {phrase for (_, arity), phrase in phrases.built_in().items() if arity == 1}
    verbs = {phrase.split()[0] for phrase in known}
    for words in map(str.split, known):
        assert not any(" ".join(words[:cut]) in known and words[cut] in verbs for cut in range(1, len(words))), words


@given(st.lists(st.sampled_from(["Mira", "everyone who", "is", "not", "tall", "swims", "and", "or", "So", *".,()"])))
def test_any_words_are_read_or_are_malformed_at_one_of_their_columns(words):
    text = " ".join(words)
    try:
        parsing.read(text)
    except Malformed as error:
        assert 1 <= error.column <= len(text) + 1


@pytest.mark.parametrize(
    ("english", "formula"),
    [
        (
            "Everyone who rents pays a deposit. Mira does not pay a deposit. So Mira does not rent.",
            "∀x (Rents(x) → PaysDeposit(x)), ¬PaysDeposit(mira) ⊨ ¬Rents(mira)",
        ),
        ("Mira cannot fly only if Tom is an owl.", "¬CanFly(mira) → Owl(tom)"),
        ("Zed blorps if Zed is a big dog", "BigDog(zed) → Blorps(zed)"),
        ("No one is tall. Equivalently, it is false that someone is tall.", "∀x ¬Tall(x) ↔ ¬∃x Tall(x)"),
        ("Tom is tall. So Tom swims. Therefore Tom is rich.", "Tall(tom) ⊨ Swims(tom) ∧ Rich(tom)"),
        ("Tom focuses. So Tom does not focus.", "Focuses(tom) ⊨ ¬Focuses(tom)"),
        ("Tom is a teacher. So Tom is the teacher.", "Teacher(tom) ⊨ TheTeacher(tom)"),
        ("Tom\xa0swims\xa0or\xa0flies\xa0(or\xa0both).", "Swims(tom) ∨ Flies(tom)"),
        ("Anyone who drives trucks also earns money.", "∀x (DrivesTrucks(x) → EarnsMoney(x))"),
        ("for all x Px", "∀x P(x)"),
        ("1. For some person, Mira likes that person.", "∃x Likes(mira, x)"),
    ],
)
def test_english_as_a_person_types_it(english, formula):
    assert read(english).statement == parse(formula)


@pytest.mark.parametrize(
    "text",
    [
        "Mira swims or flies.",
        "Mira never swims.",
        "Mira likes everyone.",
        "Everyone is not tall.",
        "Someone swims. So that person flies.",
        "Everyone who sells bats hits balls.",
        "Everyone who drives trucks earns money.",
        "Mira swims. Tom flies.",
        "So Mira swims.",
        "If something is a bird then this thing flies.",
    ],
)
def test_english_that_could_mean_something_else_is_refused(text):
    with contextlib.suppress(Malformed):
        pytest.fail(f"it was read as {read(text)}")


@pytest.mark.parametrize(
    ("ending", "kind"),
    [
        ("Mira does not swim.", "exact"),
        ("it is false that Mira swims.", "exact"),
        ("someone does not swim.", "other valid"),
        ("Mira is not wet.", "trivial"),
        ("Mira does not fly.", "wrong name"),
        ("Mira swims.", "wrong logic"),
        ("Mira not swim.", "malformed"),
    ],
)
def test_a_completion_in_english_is_judged_as_its_formula(ending, kind):
    prompt = "Everyone who swims is wet. Mira is not wet. So"
    assert judge(read_completion(prompt, ending), read_completion(prompt, "Mira does not swim.")).kind == kind
