import json
import re
import shutil
import subprocess
from pathlib import Path
from random import Random

import pytest
from formulas import FIRST_ORDER
from hypothesis import given
from hypothesis import strategies as st
from running import folscope

from folscope.errors import InputError
from folscope.logic import formula as f
from folscope.logic.formula import Atom, Compound, Quantified
from folscope.logic.inputs import tptp
from folscope.logic.inputs.check import check
from folscope.logic.inputs.statement_files import Fields

CASES = Path(__file__).with_name("cases")


def checked(folder, text, name="problem.p"):
    (folder / name).parent.mkdir(exist_ok=True)
    (folder / name).write_bytes(text.encode())
    (result,) = check(folder / name, 10, Fields())
    return result


def read(text):
    return tptp.read(Path("problem.p"), enumerate(text.split("\n"), 1))


@pytest.mark.parametrize(("name", "line"), [("one-line-facts.p", 2), ("whole-problem.p", 4)])
def test_a_file_is_one_problem(name, line):
    result = json.loads(folscope("check", CASES / name, "--json").out)
    assert (result["line"], result["verdict"], result["status"]) == (line, "valid", "Theorem")


@pytest.mark.parametrize(
    ("sign", "table"),
    {
        "&": "TFFF",
        "|": "TTTF",
        "=>": "TFTT",
        "<=": "TTFT",
        "<=>": "TFFT",
        "<~>": "FTTF",
        "~|": "FFFT",
        "~&": "FTTT",
    }.items(),
)
def test_each_connective_has_its_truth_table(tmp_path, sign, table):
    rows = [f"fof(c,conjecture,{a}{sign}{b})." for a in ("$true", "$false") for b in ("$true", "$false")]
    assert "".join("T" if checked(tmp_path, row)["ok"] else "F" for row in rows) == table


@pytest.mark.parametrize(
    ("text", "status"),
    [
        ("fof(a, hypothesis, 'cat'(tom)). fof(1, conjecture, cat('tom')).", "Theorem"),
        ("fof(a, axiom, p('X')). fof(c, conjecture, ! [X] : p(X)).", "CounterSatisfiable"),
        ("cnf(a, axiom, p('X')). cnf(c, negated_conjecture, ~ p(b)).", "Satisfiable"),
        ("cnf(a, axiom, p(X) | ~q(X)). cnf(b, plain, q(f(Y))). cnf(c, negated_conjecture, ~p(f(Z))).", "Unsatisfiable"),
        ("cnf(a, axiom, p(a)). cnf(c, conjecture, p(X)).", "CounterSatisfiable"),
        (r"fof('it\'s', axiom, 'a % b'). fof(c, conjecture, 'a % b').", "Theorem"),
        ("fof(a, axiom, '='(a, b)). fof(c, conjecture, a = b).", "CounterSatisfiable"),
        ("fof(c, conjecture, true).", "CounterSatisfiable"),
        ("fof(a, axiom, p). fof(c, conjecture, p). fof(d, conjecture, q).", "CounterSatisfiable"),
        ("fof(a, lemma, p & q). fof(c, conjecture, p). fof(d, conjecture, q).", "Theorem"),
        ("fof(c, conjecture, ~ a = b <=> a != b).", "Theorem"),
        ('fof(c, conjecture, "Apple" != "Pear").', "Theorem"),
        ("fof(c, conjecture, 'Apple' != 'Pear').", "CounterSatisfiable"),
        ("fof(c, conjecture, ? [X] : ! [Y] : l(X, Y) => ! [Y] : ? [X] : l(X, Y)).", "Theorem"),
        ("fof(a, axiom-x, p, file('a).p', a), [note($fof(~ q), 1/2)]). fof(c, conjecture, p).", "Theorem"),
        ("/* fof(a, axiom, p).\n*/ fof(c, conjecture, % p |\n p).", "CounterSatisfiable"),
        ("\ufeff" + "% A header\r\n" * 40 + "fof(c,\r\n  conjecture,\r\n\r\n  p | ~p).\r\n", "Theorem"),
    ],
)
def test_a_problem_gets_its_status_whatever_the_file_is_called(tmp_path, text, status):
    assert checked(tmp_path, text, "problem.txt")["status"] == status


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("tff(t, type, a: $i).", "TFF, typed first-order logic, is not supported"),
        ("thf(t, axiom, ^ [X: $i] : X).", "THF"),
        ("tcf(t, axiom, ! [X: $i] : p(X)).", "TCF"),
        ("fof(c, conjecture, p & q => r).", "brackets may be missing"),
        ("fof(c, conjecture, ! [X] : p(X) => q(X)).", "no quantifier binds X"),
        ("fof(c, conjectrue, p).", 'the role "conjectrue"'),
        ("fof(c, conjecture, P).", "P is no predicate"),
        ("fof(c, conjecture, $less(a, b)).", r"\$less is not supported"),
        ("fof(c, conjecture, 1 != 2).", "arithmetic"),
        ("fof(c, conjecture, p)", "ends within a formula"),
        ("p -> q", 'unexpected "p"'),
        ("fof(c, conjecture, " + "~" * 3000 + "p).", "100 levels"),
        ("fof(c, conjecture, p(" + "f(" * 300 + "a" + ")" * 302 + ".", "100 levels"),
        ("cnf(c, axiom, p(" + ", ".join(f"X{number}" for number in range(150)) + ")).", "100 levels"),
        ("include('problem.p').", "includes itself"),
        ("include('nowhere.ax').", "nowhere.ax is not in this file's folder"),
    ],
    ids=lambda text: text[:30],
)
def test_what_cannot_be_read_is_refused_with_its_line(tmp_path, text, cause):
    with pytest.raises(InputError, match=f"problem.p:2: .*{cause}"):
        checked(tmp_path, f"fof(a, axiom, p).\n{text}")


def test_tptp_among_other_statements_is_no_atom(tmp_path):
    (tmp_path / "mixed.txt").write_text("p -> p\nfof(goal, conjecture, sunny).\n")
    assert "2: malformed: column 1: this is TPTP" in folscope("check", tmp_path / "mixed.txt", code=1).out


def test_an_include_is_found_beside_its_file_and_then_in_the_library(tmp_path, monkeypatch):
    monkeypatch.setenv("TPTP", str(tmp_path / "library"))
    (tmp_path / "library/Axioms").mkdir(parents=True)
    (tmp_path / "library/Axioms/A.ax").write_text("fof(one, axiom, p). include('B.ax').")
    (tmp_path / "library/Axioms/B.ax").write_text("fof(two, axiom, q). fof(3, axiom, r).")
    assert checked(tmp_path, "include('Axioms/A.ax'). include('Axioms/B.ax').")["read_as"] == "p, q, r ⊨ False"
    assert checked(tmp_path, "include('Axioms/A.ax', ['one', 3]).")["read_as"] == "p, r ⊨ False"
    with pytest.raises(InputError, match="has no formula named four"):
        checked(tmp_path, "include('Axioms/A.ax', [one, four]).")
    (tmp_path / "library/Axioms/B.ax").write_text("\ninclude('A.ax').")
    with pytest.raises(InputError, match=r"B\.ax:2: A\.ax includes itself"):
        checked(tmp_path, "include('Axioms/A.ax').")
    checked(tmp_path, "fof(own, axiom, s).", "Axioms/A.ax")
    assert checked(tmp_path, "include('Axioms/A.ax').")["read_as"] == "s ⊨ False"


def in_tptp(formula, gap, bound=()):
    """The text, and the formula that it should be read as. ⊙ stands for ~&, and only ∧ and ∨ keep a third operand."""
    if type(formula) is Atom:
        terms = tuple(term.upper() if term in bound else f"'#{term}'" for term in formula.terms)
        if formula.name == f.EQUALS:
            return " = ".join(terms), Atom(f.EQUALS, terms)
        name = f"'{formula.name}'"
        return f"{name}({f',{gap}'.join(terms)})" if terms else name, Atom(name, terms)
    if type(formula) is Quantified:
        text, body = in_tptp(formula.body, gap, (*bound, formula.variable))
        sign, variable = "!" if formula.quantifier == f.FORALL else "?", formula.variable.upper()
        return f"{sign}{gap}[{variable}]:{gap}{text}", Quantified(formula.quantifier, variable, body)
    if type(formula) is not Compound:
        return f"${formula.value}".lower(), formula
    kept = formula.parts if formula.op in (f.AND, f.OR) else formula.parts[:2]
    texts, parts = zip(*(in_tptp(part, gap, bound) for part in kept), strict=True)
    if formula.op == f.NOT:
        return f"~{gap}{texts[0]}", f.negation(parts[0])
    sign = {f.AND: "&", f.OR: "|", f.IMPLIES: "=>", f.IFF: "<=>", f.XOR: "<~>", f.XNOR: "~&"}[formula.op]
    expected = f.negation(Compound(f.AND, parts)) if formula.op == f.XNOR else Compound(formula.op, parts)
    return f"({f'{gap}{sign}{gap}'.join(texts)})", expected


@given(FIRST_ORDER, st.sampled_from(["", " ", "\n\t", " % a ) comment\n", "/* ' */"]))
def test_a_formula_is_read_back_however_it_is_spaced(formula, gap):
    text, expected = in_tptp(formula, gap)
    assert read(f"fof(goal,{gap}conjecture,{gap}{text}).").statement == ((), (expected,))


@given(FIRST_ORDER, st.integers(0, 10**6), st.sampled_from(["", *"()[],.'\"%$~!=X1é\\", "/*"]))
def test_a_damaged_problem_is_read_or_refused_with_a_line(formula, place, sign):
    text = f"fof(goal, conjecture, {in_tptp(formula, ' ')[0]})."
    place %= len(text)
    try:
        read(text[:place] + sign + text[place + 1 :])
    except InputError as error:
        assert re.match(r"problem\.p:1: |problem\.p: there are no formulas", str(error))


def random_fof(random, depth, variables=()):
    """Written from the standard's grammar. It never has 'a' beside a, which E tells apart and the standard does not."""
    if depth == 0:
        left, right = random.choices(["a", "'B'", *variables, *variables], k=2)
        return random.choice([f"p({left})", f"p({right})", "q", f"{left} = {right}", f"{left} != {right}", "$false"])
    sign = random.choice(["~", "!", "?", "&", "|", "=>", "<=", "<=>", "<~>", "~|", "~&"])
    if sign in ("!", "?"):
        variable = random.choice("XY")
        return f"{sign} [{variable}] : {random_fof(random, depth - 1, (*variables, variable))}"
    left, right = (random_fof(random, depth - 1, variables) for _ in range(2))
    return f"~ {left}" if sign == "~" else f"({left} {sign} {right})"


@pytest.mark.skipif(not shutil.which("eprover"), reason="needs the E prover")
def test_the_e_prover_gives_the_same_status(tmp_path):
    random, statuses = Random(0), set()
    for _ in range(30):
        role = random.choice(["conjecture", "conjecture", "axiom"])
        text = f"fof(a, axiom, {random_fof(random, 2)}).\nfof(b, {role}, {random_fof(random, 3)}).\n"
        status = checked(tmp_path, text)["status"]
        said = subprocess.run(["eprover", "--auto", "-s", "--cpu-limit=5", tmp_path / "problem.p"], capture_output=True)
        by_e = re.search(r"SZS status (\w+)", said.stdout.decode())[1]
        assert status == by_e.replace("ContradictoryAxioms", "Theorem"), text
        statuses.add(status)
    assert statuses == {"Theorem", "CounterSatisfiable", "Satisfiable", "Unsatisfiable"}
