"""Word lists, outside data, Dyck strings and exports."""

import functools
import http.server
import json
import threading
from collections import Counter
from random import Random

import numpy as np
import pytest
from running import folscope

from folscope.errors import InputError
from folscope.store.config_files import DOWNLOAD
from folscope.store.corpus_folder import Corpus
from folscope.study import dyck_language as dyck
from folscope.study.corpus.corpus_config import CorpusConfig
from folscope.study.corpus.lexicon import lexicon
from folscope.study.testsets import outside


def test_the_built_in_lexicon_is_large_and_clean():
    words = lexicon(CorpusConfig())
    predicates, _, names = (len(a + b) for a, b in zip(words.trained, words.untrained, strict=True))
    assert predicates >= 2000 and names >= 500 and not words.notes


def test_real_word_lists_load_with_each_line_used_or_explained(data):
    found = lexicon(CorpusConfig(lexicon=data / "predicates", predicates=None))
    words, explained = set(found.words), {note.split(": ")[0] for note in found.notes}
    for file in (data / "predicates").glob("*.txt"):
        for number, line in enumerate(file.read_text("utf-8").splitlines(), 1):
            assert not line.strip() or line.split("(")[0].strip() in words or f"{file}:{number}" in explained
    assert "HasFleet" in words and any("Seat(x, 15, A)" in note for note in found.notes)


def test_a_word_list_gives_the_same_lexicon_however_it_is_saved(tmp_path):
    (tmp_path / "clean.txt").write_text("Bird(x)\nLikes(x, y)\nFish(x)\n")
    (tmp_path / "saved.csv").write_bytes('\ufeffMy list\r\n\r\n1. Fish (x);Bird(x)\r\n"Likes(x,y)"\r\n'.encode())
    clean, saved = (lexicon(CorpusConfig(lexicon=tmp_path / name)) for name in ("clean.txt", "saved.csv"))
    assert clean.words == saved.words and "My list" in saved.notes[0]


def test_folio_and_logicbench_become_test_sets(data):
    notes = []
    assert len(outside.folio_set(data / "folio/folio-train.jsonl", notes).examples) + len(notes) == 1649
    assert all("folio-train.jsonl:" in note for note in notes) and len(notes) <= 14
    assert len(outside.logicbench_set(data / "logicbench", 50, 0).examples) == 50


def test_downloads_are_checked_against_their_checksums(data, tmp_path, monkeypatch):
    server = http.server.HTTPServer(
        ("127.0.0.1", 0), functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    )
    threading.Thread(target=server.serve_forever, daemon=True).start()
    (tmp_path / "logicbench").symlink_to((data / "logicbench").resolve())
    (tmp_path / "folio-train.jsonl").write_text("not the published file")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(outside, "_FOLIO_URL", f"http://127.0.0.1:{server.server_port}/")
    monkeypatch.setattr(outside, "_LOGICBENCH_URL", f"http://127.0.0.1:{server.server_port}/logicbench/")
    assert set(outside.logicbench_passages(DOWNLOAD)) == set(outside.logicbench_passages(data / "logicbench"))
    with pytest.raises(InputError, match="SHA256"):
        outside.folio_files(DOWNLOAD)
    server.shutdown()


def test_dyck_strings_come_with_the_generators_probabilities():
    rng = Random(0)
    counts = Counter(dyck.sample(rng, 2, 2) for _ in range(40_000))
    # After the first opener: each choice is a half, each later opener's type a half, and depth 2 must close.
    for text, chance in {"()": 1 / 8, "[]()": 1 / 64, "([])": 1 / 32, "((()))": 0}.items():
        assert counts[text] / 40_000 == pytest.approx(chance, rel=0.1)
    matched = Counter(dyck.sample_of_length(rng, 1, 2, 4) for _ in range(6000))
    assert matched["(())"] / 6000 == pytest.approx(2 / 3, abs=0.02) and set(matched) == {"(())", "()()"}


def test_the_exports_hold_the_same_examples(tmp_path, corpus_folder, monkeypatch):
    import datasets

    monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)
    rows = [
        json.loads(line) for line in folscope("corpus", "export", corpus_folder, "--format", "jsonl").out.splitlines()
    ]
    assert {row["split"] for row in rows} == {"train", "validation", "held-out"}
    for form in ("parquet", "bin"):
        folscope("corpus", "export", corpus_folder, "--format", form, "--out", tmp_path / form)
    loaded = datasets.load_dataset(str(tmp_path / "parquet"), cache_dir=tmp_path / "cache")
    assert [row for split in ("train", "validation", "held_out") for row in loaded[split]] == rows
    stream = Corpus(corpus_folder).stream
    assert np.array_equal(np.fromfile(tmp_path / "bin/train.bin", np.uint16), stream.read(0, len(stream)))
    card = (tmp_path / "bin/README.md").read_text("utf-8")
    assert "| MP |" in card
    assert "`sample.py` assumes GPT-2's tokenizer" in card
