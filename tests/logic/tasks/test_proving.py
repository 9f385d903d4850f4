"""`folscope prove` with a model that is stored in format 3, so these also show that an older prover still works.

It is `prover-small` with 2 layers of width 32, trained for 800 steps on 1,500 problems of up to 5 connectives.
Its checkpoint was deleted. It gets 14 of its 20 test problems right, so the statements here are ones that it can do.
"""

import json
import shutil
from pathlib import Path

import pytest
from running import folscope

from folscope.errors import InputError
from folscope.logic.syntax import spaced
from folscope.logic.syntax.parser import Malformed, parse
from folscope.logic.tasks import conclude
from folscope.logic.tasks.problems import forms_in

WIDE = " | ".join(["p"] * 350) + " | ~p"
CHAINS_IN_CHAINS = "(p <-> " * 60 + "p" + " <-> p)" * 60  # each doubles when it is written as pairs


@pytest.fixture(scope="module")
def prover(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    shutil.unpack_archive(Path(__file__).with_name("small-prover.tar.xz"), folder)
    return folder / "small-prover"


def proofs(prover, path, *lines, code=1):
    path.write_text("\n".join(lines), "utf-8")
    return list(map(json.loads, folscope("prove", prover, "--file", path, "--json", code=code).out.splitlines()))


def test_a_stored_model_proves_peirces_law(prover):
    *tree, verdict = folscope("prove", prover, "((Rain -> Wet) -> Rain) -> Rain").out.splitlines()
    assert verdict.startswith("proved")
    assert sum("closed" in line for line in tree) == 2


def test_a_tptp_file_is_proved_as_one_problem(prover, tmp_path):
    lines = "fof(one, axiom, rain).", "fof(two, axiom, wind).", "fof(goal, conjecture,", "  rain & wind)."
    (proof,) = proofs(prover, tmp_path / "rain.p", *lines, code=0)
    assert (proof["line"], proof["statement"], proof["verdict"]) == (3, "rain, wind ⊨ rain ∧ wind", "proved")


def test_a_statement_is_ambiguous_just_where_check_says_so(prover, tmp_path):
    found = proofs(prover, tmp_path / "some.txt", "PvQ |= QvP", "F(a) & G(a) |= Ga", "p | q |= p")
    checked = folscope("check", tmp_path / "some.txt", "--json", code=1).out.splitlines()
    assert [proof["verdict"] for proof in found] == ["ambiguous", "ambiguous", "refuted"]
    assert [json.loads(line)["verdict"] for line in checked] == ["ambiguous", "ambiguous", "invalid"]
    assert "the solver's verdict is valid for P ∨ Q ⊨ Q ∨ P, if v is ∨" in found[0]["cause"]
    assert "2 ambiguous" in folscope("prove", prover, "--file", tmp_path / "some.txt", code=1).err


def test_a_chains_counter_example_names_its_link_and_has_every_atom(prover, tmp_path):
    (proof,) = proofs(prover, tmp_path / "chain.txt", "p & r |= p |= q")
    assert proof["counter_example"] == "in link 2, p = True, r = False, q = False"
    checked = json.loads(folscope("check", tmp_path / "chain.txt", "--json", code=1).out)
    assert checked["counter_example"] == "in link 2, p = True, r = True, q = False"


def test_a_statement_past_the_limits_is_unsupported_alone(prover, tmp_path):
    wide, doubling, small = proofs(prover, tmp_path / "large.txt", WIDE, CHAINS_IN_CHAINS, "p -> p")
    assert (wide["verdict"], doubling["verdict"], small["verdict"]) == ("unsupported", "unsupported", "proved")
    assert "more than 100 levels deep" in wide["cause"] and "more than 10,000" in doubling["cause"]


def test_the_limits_hold_wherever_a_formula_is_written_for_a_model_or_read_from_one(tmp_path):
    (tmp_path / "held-out.txt").write_text(f"p\n{WIDE}\n")
    with pytest.raises(InputError, match=r"held-out.txt:2: .* 100 levels"):
        list(forms_in(tmp_path / "held-out.txt"))
    with pytest.raises(spaced.Inexpressible, match="100 levels"):
        conclude.question(parse(WIDE).formulas)
    with pytest.raises(Malformed, match="100 levels"):
        spaced.read("¬ " * 600 + "p")


def test_another_reading_past_the_limit_of_nesting_is_not_tried(tmp_path):
    variables = ", ".join(f"x{number}" for number in range(1500))
    (tmp_path / "free.txt").write_text(f"P({variables}) |= q\n")
    assert ":1: invalid" in folscope("check", tmp_path / "free.txt", code=1).out


def test_further_tries_are_sampled_and_the_one_that_decides_is_named(prover, tmp_path):
    lines = ["(p & q) & r -> p", "(p -> q) -> (~q -> ~p)", "p & (q | r) -> (p & q) | r", "~(p & q) <-> (~p | ~q)"]
    greedy = proofs(prover, tmp_path / "some.txt", *lines)
    said = folscope("prove", prover, "--file", tmp_path / "some.txt", "--json", "--tries", 40, code=1).out
    sampled = list(map(json.loads, said.splitlines()))
    assert all(one == other for one, other in zip(greedy, sampled, strict=True) if one["verdict"] != "failed")
    later = [other for one, other in zip(greedy, sampled, strict=True) if one["verdict"] == "failed"]
    assert all(proof["tries"] == 40 for proof in later if proof["verdict"] == "failed")
    decided = next(proof for proof in later if proof["verdict"] != "failed")
    assert 1 < decided["tries"] <= 40
    assert f"on try {decided['tries']}" in folscope("prove", prover, decided["statement"], "--tries", 40).out
    assert "failed" in folscope("prove", prover, decided["statement"], "--tries", decided["tries"] - 1, code=1).out


def test_an_older_prover_keeps_its_own_language(prover, tmp_path):
    found = proofs(prover, tmp_path / "some.txt", "a = b |= b = a", " | ".join(f"P{n}" for n in range(13)))
    assert [proof["verdict"] for proof in found] == ["unsupported"] * 2
    assert "it has equality" in found[0]["cause"] and "more than 12 predicates" in found[1]["cause"]


def test_steps_that_no_closing_uses_are_shown_only_on_request(prover):
    short, whole = (folscope("prove", prover, "p & q |= ~r -> p", *flag).out for flag in [(), ["--all-steps"]])
    assert "F r " in whole and "F r " not in short and "not shown: 1 of 4 steps" in short
