import json
import shutil

import numpy as np
import pytest
from running import folscope

from folscope.data.tokenizer import codec_of
from folscope.experiments.runs.run_config import load
from folscope.logic.syntax.parser import parse
from folscope.store.corpus_folder import Corpus
from folscope.store.files import sha256, write_json
from folscope.store.shards import shard_files, write_shard
from folscope.study.corpus import inventory
from folscope.study.corpus.lexicon import NAME, lexicon, words_of


@pytest.fixture
def copy(tmp_path, made_once):
    """It is small, since the audit proves each of its examples."""
    small = made_once("to-audit", "corpus", "build", "smoke", "--set", "corpus.tokens=20_000")
    return Corpus(shutil.copytree(small, tmp_path / "corpus"))


def faults(corpus):
    return json.loads(folscope("corpus", "audit", corpus.folder, "--json", code=1).out)["faults"]


def plant(corpus, text):
    """In place of one example, with the checksums put right, as if the build itself had made it."""
    (shard,), codec = corpus.stream, codec_of(corpus)
    examples = [np.array(shard.example(number)) for number in range(len(shard.starts))]
    examples[100] = np.array([*codec.encode([text])[0], codec.end], shard.tokens.dtype)
    write_shard(
        corpus.folder / "shards", 0, np.concatenate(examples), np.array(list(map(len, examples))), shard.schemas
    )
    corpus.manifest["files"] |= {
        f"shards/{path.name}": sha256(path) for path in shard_files(corpus.folder / "shards", 0)
    }
    write_json(corpus.folder / "manifest.json", corpus.manifest)


def test_a_sound_corpus_passes(copy):
    found = json.loads(folscope("corpus", "audit", copy.folder, "--json").out)
    assert found["proved"] == found["examples"] == copy.manifest["examples"]
    assert found["neighbours_sharing_a_schema"] < 2 * found["neighbours_by_chance"]


def test_a_false_statement_is_caught(copy):
    plant(copy, "Cat(x) → Pet(x), Pet(x) ⊨ Cat(x)")
    assert any("example 100: false: Cat(x)" in fault for fault in faults(copy))


def test_a_held_out_rule_under_other_names_and_order_is_caught(copy):
    plant(copy, "¬Wet(tom), (Snows(tom) ∨ Rains(tom)) → Wet(tom) ⊨ ¬Rains(tom) ∧ ¬Snows(tom)")
    assert any("held-out rule C1:" in fault for fault in faults(copy))


def test_a_test_example_in_training_is_caught(copy):
    plant(copy, copy.eval_set("validation").examples[0].text)
    assert "1 examples of validation are in training" in faults(copy)


@pytest.mark.parametrize(
    "damage", [lambda data: data[:-100], lambda data: data[:5000] + b"\xff\xff" + data[5002:], lambda _: b""]
)
def test_a_damaged_shard_is_caught_and_not_trained_on(copy, tmp_path, damage):
    shard = copy.folder / "shards/00000.tokens.npy"
    shard.write_bytes(damage(shard.read_bytes()))
    assert "00000.tokens.npy" in faults(copy)[0]
    assert (
        "00000.tokens.npy" in folscope("run", "smoke", "--corpus", copy.folder, "--out", tmp_path / "run", code=2).err
    )


def test_a_word_of_the_set_new_names_in_training_is_caught(copy):
    word = min(words_of(parse(copy.eval_set("new-names").examples[0].text)))
    plant(copy, f"{word}(x) ⊨ {word}(x)")
    assert any(f"example 100: has {word}, which a test set" in fault for fault in faults(copy))


def test_a_written_statement_with_a_held_back_word_is_left_out_or_else_caught(corpus_folder, tmp_path, monkeypatch):
    new_words = words_of(parse(Corpus(corpus_folder).eval_set("new-names").examples[0].text))
    texts = [f"({word}(x) → Glows(x)) ∧ {word}(x) ⊨ Glows(x)" for word in (*sorted(new_words), "Zorbs")]
    new_name = lexicon(load("smoke", ()).corpus).untrained[NAME][0]
    texts.append(texts[-1].replace("(x)", f"({new_name})"))
    (tmp_path / "own.jsonl").write_text("".join(json.dumps({"rule": "MP", "text": text}) + "\n" for text in texts))
    build = ["corpus", "build", "smoke", "--set", f"corpus.written={tmp_path / 'own.jsonl'}", "--out"]
    assert folscope(*build, tmp_path / "sound").err.count("is held back") == len(texts) - 1
    schemas = Corpus(tmp_path / "sound").schemas.to_pylist()
    assert [schema["text"] for schema in schemas if schema["written"]] == [texts[-2]]

    monkeypatch.setattr(inventory, "words_of", lambda statement: set())
    folscope(*build, tmp_path / "leaky")
    assert "for an untrained word" in folscope("corpus", "audit", tmp_path / "leaky", "--sample", 0, code=1).out
