from random import Random

import pytest

from folscope.data.tags import names_in
from folscope.errors import InputError
from folscope.logic.skeleton import Ban
from folscope.logic.syntax.parser import parse
from folscope.store.corpus_folder import Corpus
from folscope.study.corpus import proofs
from folscope.study.corpus.rule_groups import RuleGroups


@pytest.mark.parametrize("notation", ["plain", "study"])
def test_the_rules_of_a_proof_are_read_back_from_its_text(monkeypatch, notation):
    taken, take, seen = [], proofs._Derivation.take, set()

    def noted(derivation, move):
        taken[len(derivation.facts) :] = [rule for rule, name in derivation.moves() if name == move]
        take(derivation, move)

    monkeypatch.setattr(proofs._Derivation, "take", noted)
    for _, schema in proofs.proof_schemas(Random(0), 60, notation, (), Ban([])):
        assert proofs.rules_of_proof(parse(schema.text)) == set(taken), schema.text
        seen |= set(taken)
    assert seen == {"MP", "MT", "DS", "UI", "EG"}


def test_a_rule_takes_the_statements_that_use_it_and_a_family_only_its_own(corpus_folder):
    groups = RuleGroups(Corpus(corpus_folder))
    assert set(groups.rules[groups.select("mt", "")]) == {"MT", "proof"}
    assert "random" in set(groups.rules[groups.select("DN", "")])
    assert not groups.select("DN", "")[groups.rules == "random"].all()
    assert set(groups.rules[groups.select("Inference", "")]) == {"BD", "CD", "DD", "DS", "HS", "MP", "MT", "UI", "EG"}
    depths = groups.corpus.schemas["depth"].to_numpy()
    assert all(set(depths[groups.select(name, "")]) == {2, 3} for name in ["depth=2-3", "Depth = [2, 3]", "depth:2..3"])


@pytest.mark.parametrize(
    ("name", "cause"),
    [("inferense", 'Did you mean "inference"'), ("deep=2", '"depth"'), ("depth=40", "They have")],
)
def test_a_name_that_selects_nothing_is_refused(corpus_folder, name, cause):
    with pytest.raises(InputError, match=cause):
        RuleGroups(Corpus(corpus_folder)).select(name, "--without")


def test_commas_join_names_but_do_not_split_a_range():
    assert names_in("MT, depth=[3, 4],steps=1,2,DS") == ["MT", "depth=[3, 4]", "steps=1,2", "DS"]
