import json
import shutil

import numpy as np
import pytest
from running import folscope

from folscope.corpus.stored import codec_of
from folscope.store.corpus_folder import Corpus
from folscope.store.files import sha256, write_json
from folscope.store.shards import shard_files, write_shard


@pytest.fixture
def copy(tmp_path, corpus_folder):
    return Corpus(shutil.copytree(corpus_folder, tmp_path / "corpus"))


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
