import csv
import json

import pytest
from running import folscope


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
    found = checked(data / "folio/folio-train.jsonl")
    assert len({row["text"] for row in found if row["verdict"] != "malformed"}) >= 1635


def test_a_malformed_row_and_a_wrong_label_are_reported_and_the_rest_is_read(tmp_path):
    rows = [
        {"premises-FOL": ["(P(a)"], "conclusion-FOL": "P(a)", "label": "True"},
        {"premises-FOL": "P(a)\n∀x (P(x) → Q(x))", "conclusion-FOL": "¬Q(a)", "label": "True"},
        {"premises-FOL": ["P(a)"], "conclusion-FOL": "Q(a)", "label": "Unknown"},
    ]
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    found = [(row["line"], row["verdict"], row["ok"]) for row in checked(tmp_path / "rows.jsonl")]
    assert found == [(1, "malformed", False), (2, "False", False), (3, "Uncertain", True)]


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
    (tmp_path / "own.txt").write_text("P, P -> Q => Q")
    assert "invalid, read as P, P ⊨ Q ⊨ Q" in folscope("check", tmp_path / "own.txt", code=1).out
