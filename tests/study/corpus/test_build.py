import json
import os
import subprocess
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from running import COMMAND, folscope, sets, started, wait_for
from tokenizers import Tokenizer

from folscope.data.tokenizer import codec_of, gpt2_codec, logic_codec
from folscope.logic import formula as f
from folscope.logic.catalogue import catalogue
from folscope.logic.skeleton import formula_key
from folscope.logic.solvers.prover import is_valid, is_valid_by_z3
from folscope.logic.solvers.smt import satisfiable
from folscope.logic.syntax.parser import links, marks, parse
from folscope.store.corpus_folder import Corpus
from folscope.store.run_folder import RunFolder
from folscope.study.corpus.corpus_config import CorpusConfig
from folscope.study.corpus.filling import Filler
from folscope.study.corpus.lexicon import lexicon
from folscope.study.corpus.stored import batches
from folscope.study.testsets.forced_choices import OPPOSITE


def built(folder, **settings):
    folscope("corpus", "build", "smoke", "--out", folder, *sets(**settings))
    return Corpus(folder)


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("[!.]*") if path.is_file()}


def rows(corpus):
    return [row for table in batches(corpus) for row in table.to_pylist()]


def test_the_bytes_are_the_same_with_one_worker_with_two_and_after_a_kill(tmp_path):
    size = {"corpus__tokens": 3_000_000, "corpus__shard_tokens": 20_000, "corpus__schemas": 1500}
    one, two = (built(tmp_path / str(workers), corpus__workers=workers, **size).folder for workers in (1, 2))
    process = started("corpus", "build", "smoke", "--out", tmp_path / "killed", *sets(**size))
    wait_for((tmp_path / "killed/shards/00005.tokens.npy").exists, process)
    process.kill()
    process.wait()
    assert "has not finished" in folscope("corpus", "show", tmp_path / "killed", code=2).err
    assert contents(one) == contents(two) == contents(built(tmp_path / "killed", **size).folder)


def test_an_ascii_locale_gives_the_same_files_and_prints_the_signs(tmp_path, corpus_folder):
    ascii_only = os.environ | {
        "LC_ALL": "C",
        "PYTHONUTF8": "0",
        "PYTHONCOERCECLOCALE": "0",
        "PYTHONIOENCODING": "cp1252",
    }
    subprocess.run([*COMMAND, "corpus", "build", "smoke", "--out", tmp_path], env=ascii_only, check=True)
    assert contents(tmp_path) == contents(corpus_folder)
    shown = subprocess.run([*COMMAND, "corpus", "show", tmp_path, "--rule", "ui"], env=ascii_only, capture_output=True)
    assert "∀x" in shown.stdout.decode()


def test_another_seed_gives_another_corpus(tmp_path, corpus_folder):
    assert rows(built(tmp_path, seed=1))[:5] != rows(Corpus(corpus_folder))[:5]


@pytest.mark.parametrize("tokenizer", ["logic", "gpt2"])
@pytest.mark.parametrize("notation", ["plain", "study"])
def test_a_shard_is_valid_statements_encoded_whole_with_end_of_text_between(tmp_path, tokenizer, notation):
    corpus = built(tmp_path, corpus__tokenizer=tokenizer, corpus__notation=notation, corpus__tokens=40_000)
    (shard,), plain = corpus.stream, Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
    *texts, rest = plain.decode(shard.tokens.tolist(), skip_special_tokens=False).split("<|endoftext|>")
    assert rest == "" and len(texts) == corpus.manifest["examples"]
    assert plain.encode("".join(text + "<|endoftext|>" for text in texts)).ids == shard.tokens.tolist()
    assert all(is_valid(parse(text)) for text in texts)
    assert any("⊨" in text for text in texts) == (notation == "plain")


def test_even_a_small_corpus_has_every_rule_in_every_form(corpus_folder):
    found = [row for row in rows(Corpus(corpus_folder)) if row["split"] == "train"]
    assert {row["rule"] for row in found} == {name for name, rule in catalogue().items() if rule.tokens}
    forms = {("∀" in row["text"], "(x)" in row["text"]) for row in found if row["rule"] == "BD"}
    assert forms == {(False, True), (False, False), (True, True)}


def test_the_mixture_is_met_and_can_be_changed(tmp_path):
    corpus = built(tmp_path, corpus__tokens=2_000_000, corpus__mixture__mp=0.5, corpus__mixture__proof=0)
    shares = {name: own["tokens"] / corpus.manifest["tokens"] for name, own in corpus.manifest["rules"].items()}
    assert "proof" not in shares and shares["MP"] == pytest.approx(0.5, rel=0.01)
    assert shares["random"] / shares["BD"] == pytest.approx(1890 / 75.9, rel=0.02)


def test_random_schemas_are_distinct_simpler_and_as_complex_as_asked(tmp_path):
    corpus = built(tmp_path, corpus__schemas=400, corpus__variables="2,5", corpus__depth="[2,3]", corpus__chains=False)
    schemas = corpus.schemas.to_pandas().query("rule == 'random'")
    sides = [parse(text).sides for text in schemas.text]
    assert len({formula_key(left) for left, _ in sides}) == len(sides)
    assert all(len(f.atoms(right)) < len(f.atoms(left)) for left, right in sides)
    assert np.mean([not f.atoms(right) for _, right in sides]) < 0.25
    assert schemas.depth.tolist() == [f.depth(left) for left, _ in sides]
    spans = schemas.groupby("split")[["variables", "depth"]].agg(["min", "max"])
    assert spans.loc["train"].tolist() == [2, 5, 2, 3]
    assert spans.loc["harder", ("variables", "min")] >= 9 and spans.loc["harder", ("depth", "min")] >= 5


def test_proofs_have_consistent_premises_that_are_each_needed(tmp_path):
    proofs = built(tmp_path, corpus__proofs=60).schemas.to_pandas().query("rule == 'proof'")
    assert set(proofs.steps) == {2, 3, 4, 5, 6}
    assert all(proofs.text.str.contains(sign).any() for sign in ("∀", "∃", r"R0\(\w+, "))
    for statement in map(parse, proofs.text):
        premises, conclusion = statement.premises, statement.conclusions[-1]
        assert is_valid_by_z3(statement) and conclusion not in premises and satisfiable(premises)
        assert all(satisfiable([f.negation(conclusion) if p == own else p for p in premises]) for own in premises)


def test_test_sets_are_true_unseen_and_marked_as_the_parser_marks_them(corpus_folder):
    corpus = Corpus(corpus_folder)
    trained = {row["text"] for row in rows(corpus) if row["split"] == "train"}
    for name in ("validation", "by-rule", "held-out", "new-names", "new-schemas", "harder"):
        for example in corpus.eval_set(name).examples:
            assert example.text not in trained and is_valid(parse(example.text))
            assert list(example.spans) == marks(example.text)
    words = {e.text[a:b] for e in corpus.eval_set("new-names").examples for a, b, kind in e.spans if "mention" in kind}
    assert not words & {text[a:b] for text in trained for a, b, _ in marks(text)}


def test_minimal_pairs_differ_in_the_conclusion_and_are_balanced(corpus_folder):
    examples = Corpus(corpus_folder).eval_set("pairs").examples
    for valid, edited in zip(examples[::2], examples[1::2], strict=True):
        assert is_valid_by_z3(parse(valid.text)) and is_valid_by_z3(parse(edited.text)) is False
        assert edited.text.startswith(valid.text[: links(valid.text)[-1]])
    kinds = Counter(example.edit for example in examples[1::2])
    assert kinds["add ¬"] > 10 and all(count == kinds[OPPOSITE[kind]] for kind, count in kinds.items())


def test_a_trigram_model_is_at_chance_on_the_pairs(smoke):
    found = RunFolder(smoke).metrics().query("metric == 'trigram_accuracy' and set == 'pairs'")
    assert 0.45 < found[found.rule.isna() & found.symbol.isna()].value.item() < 0.55


def test_a_held_out_rule_is_gone_from_every_kind_of_example(tmp_path):
    corpus = built(tmp_path, corpus__held_out="DM,mt")
    trained = [row for row in rows(corpus) if row["split"] == "train"]
    assert not any(row["rule"] in ("DM", "MT") or (row["rule"] == "random" and "¬(" in row["text"]) for row in trained)
    assert {example.rule for example in corpus.eval_set("held-out").examples} == {"DM", "MT"}
    assert built(tmp_path, corpus__held_out="MT,dm").fingerprint == corpus.fingerprint
    assert folscope("corpus", "audit", tmp_path).out.endswith("The audit passed.\n")


def test_a_rule_cannot_be_held_out_while_its_mirror_image_is_trained(tmp_path):
    assert (
        "E5 contains E1"
        in folscope("corpus", "build", "smoke", "--out", tmp_path, *sets(corpus__held_out="E1"), code=2).err
    )


def test_a_users_own_rules_are_trained_or_held_out(tmp_path):
    (tmp_path / "own.tsv").write_text(
        "Rule\tSplit\tStatement\tTokens\nSwap\ttrain\t∃a ∀b Loves(a, b) ⊨ ∀b ∃a Loves(a, b)\t2.67E+09\n"
        "Simp\theld-out\tp & q & r |= q\n",
        "utf-8",
    )
    corpus = built(tmp_path / "corpus", corpus__rules=tmp_path / "own.tsv")
    assert corpus.manifest["rules"]["Swap"]["share"] == pytest.approx(0.5, abs=0.001)
    assert {row["split"] for row in rows(corpus) if row["rule"] == "Simp"} == {"held-out"}
    assert next(row["text"] for row in rows(corpus) if row["rule"] == "Swap").startswith("∃x ∀y ")


def test_asking_for_more_schemas_than_exist_is_refused_and_can_be_put_right(tmp_path):
    few = sets(corpus__variables="1,2", corpus__depth="1,1", corpus__schemas=500)
    assert "distinct ones" in folscope("corpus", "build", "smoke", "--out", tmp_path, *few, code=2).err
    assert built(tmp_path).manifest["examples"]


def test_a_vocabulary_above_65535_gets_wider_shards(tmp_path):
    words = lexicon(CorpusConfig(predicates=64, names=32)).words
    tokenizer = json.loads(logic_codec(words, 8192).tokenizer.to_str())
    vocabulary = tokenizer["model"]["vocab"]
    tokenizer["model"]["vocab"] = {word: number and number + 70_000 for word, number in vocabulary.items()}
    tokenizer["model"]["vocab"] |= {f"unused {number}": number for number in range(1, 70_001)}
    (tmp_path / "wide.json").write_text(json.dumps(tokenizer))
    corpus = built(tmp_path / "corpus", corpus__tokenizer_file=tmp_path / "wide.json")
    assert corpus.stream.read(0, 10).min() > 65_535 and is_valid(parse(rows(corpus)[0]["text"]))
    assert (
        "16-bit"
        in folscope("corpus", "export", corpus.folder, "--format", "bin", "--out", tmp_path / "bin", code=2).err
    )


def test_odd_words_gather_to_the_tokens_of_whole_lines(tmp_path, corpus_folder):
    (tmp_path / "words.txt").write_text(
        "Café(x, zoë)\nTop-10(x, O'Hare)\n3D(x, 15)\nsnake_case(x)\nP0(x)\nIt's(x)", "utf-8"
    )
    schemas, rng = Corpus(corpus_folder).schemas, np.random.default_rng(0)
    for codec in (gpt2_codec(), codec_of(Corpus(corpus_folder))):
        filler = Filler(schemas, lexicon(CorpusConfig(lexicon=tmp_path / "words.txt")), codec)
        for trained in (True, False):
            draw = filler.draw(rng, np.arange(len(schemas)), None, trained)
            assert filler.tokens(draw)[0].tolist() == [
                t for ids in codec.encode(filler.texts(draw)) for t in (*ids, codec.end)
            ]


def test_no_contrast_is_a_training_example_even_with_few_words(tmp_path):
    few = sets(corpus__predicates=16, corpus__tokens=200_000, corpus__mixture="{DM = 0.5}", eval__contrasts=8)
    folscope("corpus", "build", "smoke", *few, "--out", tmp_path)
    trained = {text for table in batches(Corpus(tmp_path)) for text in table["text"].to_pylist()}
    contrasts = [example.text for example in Corpus(tmp_path).eval_set("contrasts").examples]
    assert len(contrasts) > 400 and trained.isdisjoint(contrasts)


def test_leaving_test_sets_out_changes_nothing_else(corpus_folder, tmp_path):
    whole, lean = Corpus(corpus_folder).manifest["files"], built(tmp_path, eval__without="harder,new-names")
    left_out = whole.keys() - lean.manifest["files"].keys()
    assert {Path(name).stem for name in left_out} == {"harder", "new-names"}
    assert lean.manifest["files"].items() <= whole.items()
