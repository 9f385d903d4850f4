import csv
import json
import signal
import subprocess
from functools import partial
from pathlib import Path

import pytest
import z3
from formulas import STATEMENTS
from hypothesis import given
from running import COMMAND, folscope

from folscope.logic.inputs.doubts import other_readings
from folscope.logic.inputs.reader import read
from folscope.logic.inputs.statement_files import Fields, UserStatement, entries
from folscope.logic.solvers.prover import is_valid_by_z3
from folscope.logic.syntax.parser import Dialect, Malformed, parse
from folscope.logic.syntax.printer import show

CASES = Path(__file__).with_name("cases")


def checked(path, code=1):
    return [json.loads(line) for line in folscope("check", path, "--json", code=code).out.splitlines()]


def test_every_case_gets_its_verdict(data):
    cases = data.parent / "cases/statements.tsv"
    expected = [line.split("\t")[0] for line in cases.read_text("utf-8").splitlines()[1:]]
    assert [(found["line"], found["verdict"]) for found in checked(cases)] == list(enumerate(expected, 2))


def test_folios_sound_rows_agree_and_the_other_six_are_reported(data):
    found = checked(data / "folio/folio-validation-part.jsonl")
    assert sum(row["verdict"] == row["label"] for row in found) == 96
    assert [row["line"] - 1 for row in found if row["verdict"] == "malformed"] == [2, 87]
    assert [row["line"] - 1 for row in found if "disagrees" in row.get("cause", "")] == [5, 27, 29, 47]


def test_folios_training_formulas_are_read(data):
    rows = entries(data / "folio/folio-train.jsonl", Fields())
    statements = [UserStatement.of(1, text) for text in {text for row in rows for text in row.premises}]
    assert sum(not isinstance(statement.reading, Malformed) for statement in statements) >= 1635


def test_a_row_of_premises_alone_is_at_fault_only_for_their_syntax(tmp_path):
    (tmp_path / "rows.jsonl").write_text(json.dumps({"premises-FOL": ["P(a)", "P(a) ∨ ¬P(a)", "(P(a)"]}))
    found = [(row["verdict"], row["ok"]) for row in checked(tmp_path / "rows.jsonl")]
    assert found == [("invalid", True), ("valid", True), ("malformed", False)]


def test_a_malformed_row_and_a_wrong_label_are_reported_and_the_rest_is_read(tmp_path):
    rows = [
        {"premises-FOL": ["(P(a)"], "conclusion-FOL": "P(a)", "label": "True"},
        {"premises-FOL": "P(a)\n∀x (P(x) → Q(x))", "conclusion-FOL": "¬Q(a)", "label": "True"},
        {"premises-FOL": ["P(a)"], "conclusion-FOL": "Q(a)", "label": "Unknown"},
    ]
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    found = [(row["line"], row["verdict"], row["ok"]) for row in checked(tmp_path / "rows.jsonl")]
    assert found == [(1, "malformed", False), (2, "False", False), (3, "Uncertain", True)]


def test_a_comment_may_follow_a_statement_unless_its_sign_could_be_an_operator(tmp_path):
    lines = ["p -> p  # identity, text", "p | ~p\t% excluded middle", "p -> q   #1", "p | ~p # q"]
    (tmp_path / "noted.txt").write_text("\n".join(lines))
    found = checked(tmp_path / "noted.txt")
    assert [row["verdict"] for row in found] == ["valid", "valid", "invalid", "malformed"]
    assert "after two spaces" in found[-1]["cause"]


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize("columns", [["Statement"], ["id", "STATEMENT"]])
def test_a_table_as_a_spreadsheet_saves_it(tmp_path, separator, columns):
    with (tmp_path / "own.csv").open("w", encoding="utf-8-sig", newline="") as file:
        rows = [columns, [], *([1, text][-len(columns) :] for text in ("p → q, p ⊨ q", "p | ~p"))]
        csv.writer(file, delimiter=separator).writerows(rows)
    assert [(row["line"], row["verdict"]) for row in checked(tmp_path / "own.csv", 0)] == [(3, "valid"), (4, "valid")]


@pytest.mark.parametrize(
    ("content", "cause"),
    [("p ∨ ¬p".encode("utf-16"), ":1: this is not UTF-8"), (b"", "empty"), (b'{"a": 1\n', ":1: not JSON")],
)
def test_an_unreadable_file_is_refused_with_its_cause(tmp_path, content, cause):
    (tmp_path / "own.txt").write_bytes(content)
    assert cause in folscope("check", tmp_path / "own.txt", code=2).err


def test_an_invalid_statement_is_shown_as_it_was_read(tmp_path):
    (tmp_path / "own.txt").write_text("P, P -> Q -> R")
    assert "invalid, read as P, P ⊨ Q ⊨ R" in folscope("check", tmp_path / "own.txt", code=1).out


@pytest.mark.parametrize(
    ("name", "verdicts"),
    [
        ("textbook-atoms-without-brackets.txt", ["invalid", "invalid", "valid"]),
        ("statement-taken-for-a-header.txt", ["invalid", "invalid", "valid"]),
        ("nltk-prover9-spelling.txt", ["valid"] * 3),
        ("misleading-refusals.txt", ["valid"] * 4),
        ("function_atoms.txt", ["valid"] * 3),
        ("headless_pairs.txt", ["valid", "invalid", "valid"]),
        ("folio-rows-as-json-array.json", ["True"]),
    ],
)
def test_logic_as_people_write_it(name, verdicts):
    assert [row["verdict"] for row in checked(CASES / name, int("invalid" in verdicts))] == verdicts


@pytest.mark.parametrize("name", ["-", "/dev/stdin"])
def test_a_pipe_is_read_whole(name):
    lines = "p |= q\n" + "".join(f"p{number} |= p{number}\n" for number in range(1999))
    done = subprocess.run([*COMMAND, "check", name], input=lines, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (1, "1 invalid, 1,999 valid\n")


def test_a_pipe_is_refused_where_a_file_is_read_twice():
    done = subprocess.run([*COMMAND, "phases", "/dev/stdin"], input="step,loss\n1,2\n", capture_output=True, text=True)
    assert done.returncode == 2 and "this is a pipe" in done.stderr


def test_ctrl_c_in_a_long_proof_ends_the_command(tmp_path):
    (tmp_path / "own.txt").write_text("∀x P(x) ⊨ P(a)\n" + (CASES / "only-infinite-counter-examples.txt").read_text())
    command = [*COMMAND, "check", tmp_path / "own.txt", "--seconds", "600"]
    as_in_a_terminal = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a background job inherits SIG_IGN
    with subprocess.Popen(command, stdout=subprocess.PIPE, preexec_fn=as_in_a_terminal) as process:
        assert b"valid" in process.stdout.readline()
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(1)
        process.send_signal(signal.SIGINT)
        assert process.wait(100) == 130 and not process.stdout.read()


def test_z3s_limit_is_not_set_for_the_whole_process():
    assert is_valid_by_z3(parse("∀x P(x) ⊨ P(a)")) and z3.get_param("rlimit") == "0"


@pytest.mark.parametrize(
    ("name", "content", "options", "found"),
    [
        ("a.json", '[\n "p |= p",\n\n {"FOL": "p |= q"}\n]', [], [(2, "valid"), (4, "invalid")]),
        ("a.txt", '{"n": 1,\n "rows": [\n {"nl": "So.", "f": "p"}]}', ["--field", "F"], [(3, "invalid")]),
        ("a.csv", "id;My Logic\n1;p |= q\n", ["--column", "my logic"], [(2, "invalid")]),
        ("a.csv", "```csv\nid,statement\n1,p |= q\n```\n", [], [(3, "invalid")]),
        ("a.csv", "Pairs\np&q,p,1\np,q,0\n", [], [(1, "invalid"), (2, "valid"), (3, "invalid")]),
        ("a.md", "| id | statement |\n|---|---|\n| 1 | p → q |\n", [], [(3, "invalid")]),
        ("a.txt", "[p ∧ q] → r\ntext\n", [], [(1, "invalid"), (2, "invalid")]),
        (
            "a.csv",
            'premises,conclusion,label\n"P -> Q, P",Q,valid\nP -> Q; Q,P,valid\n',
            [],
            [(2, "True"), (3, "Uncertain")],
        ),
        (
            "a.jsonl",
            '{"given": ["∀x (Bx ⊃ Wx)", "Bt"], "so": "Wt", "label": false}',
            ["--field", "given", "--conclusion", "so"],
            [(1, "True")],
        ),
    ],
)
def test_each_kind_of_file_gives_its_statements_with_their_lines(tmp_path, name, content, options, found):
    (tmp_path / name).write_text(content)
    results = map(json.loads, folscope("check", tmp_path / name, "--json", *options, code=1).out.splitlines())
    assert [(row["line"], row["verdict"]) for row in results] == found


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("rain | text\np | q\n", ":1: this could be a header or a statement"),
        ('{"text": "p"}\n{"text": "p", "n": ' + "9" * 5000 + "}", ":2: a number has over"),
        ('[{"logic": "p"}]', "It has: logic. Name another field with --field"),
    ],
    ids=range(3),
)
def test_a_file_that_is_ambiguous_or_past_a_limit_is_refused(tmp_path, content, cause):
    (tmp_path / "own.txt").write_text(content)
    assert cause in folscope("check", tmp_path / "own.txt", code=2).err


def test_a_quantifier_that_binds_nothing_is_printed(tmp_path):
    (tmp_path / "own.txt").write_text("∃x Sunny ⊨ ∀x Sunny")
    assert "valid (note: ∃x binds nothing; ∀x binds nothing)" in folscope("check", tmp_path / "own.txt").out


@pytest.mark.parametrize(
    ("text", "other_reading"),
    [
        ("∀x F(x) ⊨ Fa", "∀x F(x) ⊨ F(a)"),
        ("∀x H(x) ⊨ Hm(b)", "∀x H(x) ⊨ H(m(b))"),
        ("∀x∀y Cxy ⊨ Cat(b)", "∀x ∀y C(x, y) ⊨ C(a, t(b))"),
        ("P ∨ T", "P ∨ True"),
        ("0 → p", "False → p"),
        ("PvQ, ~P |= Q & T", "P ∨ Q, ¬P ⊨ Q ∧ True"),
        ("- P ∨ P", "¬P ∨ P"),
        ("p ∧ q = q ∧ p", "(p ∧ q) ↔ (q ∧ p)"),
        ("p ^ q |= ~(p & q)", "p ⊕ q ⊨ ¬(p ∧ q)"),
        ("P → Q, P ⊨ Q (MP)", "P → Q, P ⊨ Q"),
        ("P, P -> Q -> Q", "P, P → Q ⊨ Q"),
        ("(a&b),a", "a ∧ b ⊨ a"),
        ("p ∨ q ⊢ p, q", "p ∨ q ⊨ p ∨ q"),
        ("∀x. P(x) → P(a)", "(∀x P(x)) → P(a)"),
        ("Owl(x) → Bird(x), Owl(pip) ⊨ Bird(pip)", "∀x (Owl(x) → Bird(x)), Owl(pip) ⊨ Bird(pip)"),
    ],
)
def test_what_is_valid_on_another_plausible_reading_is_ambiguous(tmp_path, text, other_reading):
    (tmp_path / "own.txt").write_text(text)
    (result,) = checked(tmp_path / "own.txt")
    usual, other = result["readings"]
    assert (result["verdict"], usual["verdict"], other["verdict"]) == ("ambiguous", "invalid", "valid")
    assert read(other["read_as"]).statement == read(other_reading).statement and other["read_as"] in result["cause"]


def test_what_fails_on_every_reading_is_invalid(tmp_path):
    texts = ["∃x F(x) ⊨ Fa", "P ∧ T", "PvQ ⊨ P", "p ∨ q ⊢ p, r", "P → Q ⇒ Q → P", "∃xHx → Hm(b)", "a = b ⊨ a = c"]
    (tmp_path / "own.txt").write_text("\n".join(texts))
    assert [row["verdict"] for row in checked(tmp_path / "own.txt")] == ["invalid"] * len(texts)


def test_a_row_whose_conclusion_follows_on_another_reading_is_ambiguous(tmp_path):
    (tmp_path / "own.csv").write_text('premises,conclusion\n"∀x (F(x) → G(x)), F(a)",Ga\n"∀x F(x)",Ga\n')
    assert [row["verdict"] for row in checked(tmp_path / "own.csv")] == ["ambiguous", "Uncertain"]


@pytest.mark.parametrize(
    "rows",
    [
        ["L(a,b) & q,L(a,b),1", "q,L(a,b),0"],
        ['"p -> q, p","q","valid"', '"p -> q, q","p","invalid"'],
        ["p & q\tp\tTrue", "p | q\tp\tFalse"],
        ["p & q |= p;1", ";", "p |= q;0"],
    ],
)
def test_the_labels_of_a_table_with_no_header_are_no_atoms(tmp_path, rows):
    (tmp_path / "own.csv").write_text("\n".join(rows))
    assert [row["verdict"] for row in checked(tmp_path / "own.csv")] == ["valid", "invalid"]


@given(STATEMENTS)
def test_every_other_reading_can_be_printed_and_read_back(statement):
    for other in other_readings(read(show(statement)).source):
        assert other != statement and parse(show(other), Dialect.FULL).conclusions == other.conclusions


def test_a_statement_in_place_of_a_file_gets_a_hint():
    assert "folscope check -" in folscope("check", "p -> q, p |= q", code=2).err
