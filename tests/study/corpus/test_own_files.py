"""Tables of rules and of words, as people save them."""

import pytest
from running import folscope

from folscope.errors import InputError
from folscope.logic.catalogue import catalogue
from folscope.logic.syntax.parser import parse
from folscope.study.corpus.corpus_config import CorpusConfig
from folscope.study.corpus.lexicon import lexicon


def rules_in(tmp_path, text):
    (tmp_path / "rules.csv").write_text(text)
    return catalogue(tmp_path / "rules.csv")


@pytest.mark.parametrize(
    "rows",
    ["a,p ⊨ p,train,\na,p ⊨ p ∨ q,held-out,", "a,p ⊨ p,,\nA,p ⊨ p ∨ q,Held out,", "a,p ⊨ p,,5\na,p ⊨ p ∨ q,,6"],
)
def test_the_rows_of_one_rule_must_agree(tmp_path, rows):
    with pytest.raises(InputError, match=r"rules\.csv:3: .* on line 2"):
        rules_in(tmp_path, f"rule,statement,split,tokens\n{rows}")


def test_a_non_breaking_space_is_a_space_and_any_spelling_is_read(tmp_path):
    rule = rules_in(tmp_path, "rule\u00a0;statement;tokens\nmy\u00a0rule;all\u00a0x.Bx |= Ba;1\u202f000")["my rule"]
    assert (rule.forms, rule.tokens) == ((parse("∀x B(x) ⊨ B(a)"),), 1000)


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("w.csv", 'predicate,meaning\nZorb,round\nGlim,"shiny, Brightish"\n', ({"Zorb", "Glim"}, set())),
        ("w.csv", "My words\n\nID;Word;Arity\n1;Zorb;1\n2;Glim;2\n", ({"Zorb"}, {"Glim"})),
        ("w.tsv", "Predicates\tNotes\nZorb(x)\tlike Quux(x)\nGlim(x, y)\t\n", ({"Zorb"}, {"Glim"})),
        ("w.csv", "predicate\nZorb\nGlim\n", ({"Zorb", "Glim"}, set())),
        ("w.txt", "Zorb, Relation, Glim\n", ({"Zorb", "Glim", "Relation"}, set())),
    ],
)
def test_only_a_tables_words_become_predicates(tmp_path, name, text, expected):
    (tmp_path / name).write_text(text)
    words = lexicon(CorpusConfig(lexicon=tmp_path / name))
    made_up = {"Zorb", "Glim", "Quux", "Brightish", "Relation", "round", "shiny", "predicate", "meaning", "Word", "1"}
    assert tuple(made_up & {*words.trained[kind], *words.untrained[kind]} for kind in (0, 1)) == expected


def test_a_very_long_number_is_refused_wherever_it_is_read(tmp_path):
    digits = "9" * 5000
    (tmp_path / "run.toml").write_text(f"seed = {digits}")
    assert "a number has over" in folscope("plan", tmp_path / "run.toml", code=2).err
    assert "too long a number" in folscope("plan", "smoke", "--set", f"seed={digits}", code=2).err
    with pytest.raises(InputError, match="18 digits"):
        rules_in(tmp_path, f"rule,statement,tokens\na,p ⊨ p,{digits}")
