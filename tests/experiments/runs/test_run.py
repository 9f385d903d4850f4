import io
import json
import subprocess
import sys
import tracemalloc
from collections import Counter
from pathlib import Path

import pandas as pd
import pytest
import torch
from running import after_prose, folscope, sets

from folscope import open_run
from folscope.data.tokenizer import codec_of
from folscope.experiments.runs.run_config import Config, load
from folscope.experiments.runs.seen import batches_of
from folscope.experiments.sweeps.sweep_config import load_sweep
from folscope.store.contents import log_spaced
from folscope.store.corpus_folder import Corpus
from folscope.store.run_folder import RunFolder
from folscope.store.shards import TokenStream
from folscope.training import loop

QUICK = ["--no-report", *sets(probes__cheap_points=0, probes__expensive_points=0)]


def test_the_long_table_has_its_columns_and_one_row_for_each_measurement(smoke):
    text = folscope("metrics", smoke).out
    assert text.startswith("step,tokens,probe,set,rule,metric,symbol,layer,head,value,stderr,n\n")
    table = pd.read_csv(io.StringIO(text))
    assert not table.duplicated(["step", "probe", "set", "rule", "metric", "symbol", "layer", "head"]).any()
    assert (table.tokens == table.step * 4 * 64).all() and table.value.notna().all()


def test_snapshots_differ_and_are_named_by_the_updates_behind_them(smoke, tmp_path):
    folscope("run", "smoke", "--out", tmp_path, "--corpus", smoke / "corpus", *QUICK, *sets(train__snapshots=30))
    run = open_run(tmp_path)
    assert len({run.model(step).tokens.weight.sum().item() for step in range(31)}) == 31
    corpus = Corpus(smoke / "corpus")
    plan = batches_of(RunFolder(tmp_path), corpus).plan
    rows = torch.tensor([corpus.stream.read(64 * number, 65).tolist() for _, number in plan.rows(6)])
    expected = torch.nn.functional.cross_entropy(run.model(5)(rows[:, :-1]).mT, rows[:, 1:]).item()
    assert run.metrics().query("step == 6 and metric == 'loss'").value.item() == pytest.approx(expected, abs=1e-5)


def test_a_curriculum_trains_on_what_seen_says(tmp_path, corpus_folder, monkeypatch):
    (tmp_path / "prose.jsonl").write_text(json.dumps({"body": "It rained all day. " * 9}) + "\n")
    (tmp_path / "own.toml").write_text(
        'extends = "smoke"\n'
        'sources.talk = { kind = "prose", path = "prose.jsonl", column = "body" }\n'
        'sources.easy = { rules = ["MP", "random"], depth = [1, 2] }\n'
        'sources.noise = { kind = "shuffled", rules = "BD" }\n'
        'sources.nests = { kind = "dyck", types = 2 }\n'
        "train.stages = [{ steps = 5, mix = { talk = 1 } }, { mix = { easy = 2, noise = 1, nests = 1 } }]\n"
    )
    batches, read = [], loop._load
    monkeypatch.setattr(loop, "_load", lambda *given: batches.append(read(*given)) or batches[-1])
    assert (
        "will repeat"
        in folscope("run", tmp_path / "own.toml", "--out", tmp_path / "run", "--corpus", corpus_folder, *QUICK).err
    )
    run = open_run(tmp_path / "run")
    for step in (5, 6, 30):
        inputs, targets = batches[step - 1].tensors
        rows = [[*read, predicted[-1]] for read, predicted in zip(inputs.tolist(), targets.tolist(), strict=True)]
        assert run.seen(step).groupby("row").text.sum().tolist() == run.tokenizer().decode_batch(rows)
    assert set(run.seen(5).source) == {"talk"}
    later = pd.concat(map(run.seen, range(6, 31))).groupby("source")
    assert set(later.get_group("easy").rule) == {"MP", "random"} and set(later.get_group("nests").text.sum()) == set(
        "()[]"
    )
    (original,), (mixed,) = Corpus(corpus_folder).stream, TokenStream(tmp_path / "run/sources/noise")
    first = original.example(original.schemas.tolist().index(mixed.schemas[0])).tolist()
    assert mixed.example(0).tolist() != first and Counter(mixed.example(0).tolist()) == Counter(first)
    assert json.loads(folscope("seen", tmp_path / "run", "--step", 1, "--json").out.splitlines()[0])["source"] == "talk"


def test_prose_is_the_same_as_text_json_lines_or_parquet(tmp_path, corpus_folder):
    text, found = "First line.\nSecond, with é and <|endoftext|>. " * 40, []
    (tmp_path / "a.txt").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    (tmp_path / "a.jsonl").write_text(json.dumps({"text": text}))
    pd.DataFrame({"text": [text]}).to_parquet(tmp_path / "a.parquet")
    for kind in ("txt", "jsonl", "parquet"):
        folscope(
            "run",
            "smoke",
            "--out",
            tmp_path / kind,
            "--corpus",
            corpus_folder,
            *QUICK,
            *after_prose(tmp_path / f"a.{kind}", 15),
            *sets(train__stop_at=0),
        )
        (shard,) = TokenStream(tmp_path / kind / "sources/prose")
        found.append(open_run(tmp_path / kind).tokenizer().decode(shard.tokens.tolist()))
    assert found == [text.strip()] * 3


def test_training_reads_a_corpus_without_holding_it(tmp_path):
    folscope(
        "corpus",
        "build",
        "smoke",
        "--out",
        tmp_path / "corpus",
        *sets(corpus__tokens=20_000_000, corpus__shard_tokens=1_000_000),
    )
    arguments = ["run", "smoke", "--corpus", tmp_path / "corpus", *QUICK, "--out"]
    folscope(*arguments, tmp_path / "imports")
    tracemalloc.start()
    folscope(*arguments, tmp_path / "run")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20_000_000 * 2 / 3


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ("train.step=3", 'unknown key "train.step". Did you mean "train.steps"?'),
        ("held_out=MT", 'Did you mean "corpus.held_out"?'),
        ("dyck_strings=4", 'Did you mean "eval.dyck_strings"?'),
        ("train.steps=many", "train.steps = 'many'"),
        ("train.steps=true", "not true or false"),
        ("model.heads=5", "is not divisible"),
        ("corpus.held_out=Distt", 'Did you mean "Dist"?'),
        ("eval.folio=missing.jsonl", "missing.jsonl: no such file"),
        ("corpus.lexicon=missing", "missing: No such file"),
        ("train.prose=notes.txt", "is retired. Set sources.prose"),
        ("train.priming_steps=3", "is retired. Set train.stages"),
        ("probes.dear=pairs", 'the key "probes.dear" is retired. Use probes.expensive.'),
        ("probes.dear_points=1", "Use probes.expensive_points."),
        ("probes.expensive=ablation", 'is retired. Use "knockout".'),
        ("sources.a={kind='dyck', column='text'}", '"column" does not apply'),
        ("probes.cheap=los", 'Did you mean "loss"?'),
        ("corpus.tokens=999_000_000_000", "the disk has"),
        ("train.steps", "write key=value"),
        ("probes.cheap=nesting", "eval.nesting above 0"),
        ("claims=missing.py:holds", "missing.py: no such file"),
        ("sources.a={kind='dyck', path='x'}", '"path" does not apply'),
        ("sources.a={kind='dick'}", 'Did you mean "dyck"?'),
    ],
)
def test_a_bad_config_is_refused_before_anything_is_written(tmp_path, setting, cause):
    assert (
        cause
        in folscope(
            "run",
            "smoke",
            "--out",
            tmp_path / "run",
            "--set",
            setting,
            "--set",
            "corpus.shard_tokens=100_000_000",
            code=2,
        ).err
    )
    assert not (tmp_path / "run").exists()


def test_a_folder_that_holds_something_else_is_left_alone(tmp_path):
    (tmp_path / "thesis.tex").write_text("mine")
    for command in (["run"], ["sweep"], ["corpus", "build"]):
        assert "thesis.tex" in folscope(*command, "smoke", "--out", tmp_path, code=2).err
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.tex"]


def test_a_given_corpus_does_not_silently_overrule_a_setting(tmp_path, corpus_folder):
    refusal = folscope(
        "run", "smoke", "--out", tmp_path, "--corpus", corpus_folder, *sets(corpus__held_out="MT"), code=2
    ).err
    assert "corpus.held_out" in refusal


def test_a_folder_of_a_later_format_is_refused(tmp_path):
    (tmp_path / "run.json").write_text('{"format": 99}')
    assert "Upgrade" in folscope("metrics", tmp_path, code=2).err


def test_the_paper_presets_are_the_studys():
    config = load("paper")
    assert config.train.batch * config.model.context == 491_520 and config.corpus.random_schemas == 450_000
    assert config.train.steps * 491_520 / config.corpus.tokens == pytest.approx(1.84, abs=0.005)
    assert load("paper-primed", ["sources.prose.path=x"]).train.curriculum == [
        (100, {"prose": 1}),
        (10_000, {"corpus": 1}),
    ]
    seeds = Counter(run.arm for run in load_sweep("replicate-paper", ["prose=x"]).runs)
    assert seeds.pop("main") == 5 and set(seeds.values()) == {3} and len(seeds) == 9


def test_plan_counts_what_the_run_has(smoke):
    found, info = (
        json.loads(folscope("plan", "smoke", "--json").out),
        json.loads((smoke / "run.json").read_text("utf-8")),
    )
    assert (found["parameters"], found["tokens"]) == (info["parameters"], 30 * 4 * 64) and found["seconds"] > 0
    assert found["disk_bytes"]["snapshots"] == pytest.approx(
        sum(p.stat().st_size for p in smoke.glob("snapshots/*")), rel=0.05
    )


@pytest.mark.parametrize(("steps", "points"), [(1, 5), (3, 80), (30, 1), (30, 29), (10_000, 80)])
def test_a_cadence_has_its_points_from_step_0_to_the_last(steps, points):
    chosen = log_spaced(steps, points)
    assert (min(chosen), max(chosen), len(chosen)) == (0, steps, min(steps, points) + 1)


@pytest.mark.parametrize("first", [1, 30])
def test_a_cadence_is_even_on_a_log_axis(first):
    assert sorted(log_spaced(first * 10**5, 6, first)) == [0, *(first * 10**power for power in range(6))]


def test_a_warning_says_how_much_of_the_corpus_exceeds_the_context(smoke, corpus_folder):
    lengths = [len(ids) + 1 for ids in codec_of(Corpus(corpus_folder)).encode(training_texts(corpus_folder))]
    share = sum(length for length in lengths if length > 64) / sum(lengths)
    assert f"{share:.0%} of the tokens" in json.loads((smoke / "run.json").read_bytes())["notes"][-1]


def training_texts(corpus_folder):
    rows = map(json.loads, folscope("corpus", "export", corpus_folder).out.splitlines())
    return [row["text"] for row in rows if row["split"] == "train"]


def test_a_config_that_says_nothing_has_the_recipe_that_learns():
    usual, laptop = Config(), load("laptop")
    keys = {"rows", "optimizer", "rate", "muon_rate", "schedule", "weight_decay"}
    include = {"train": keys, "model": {"positions", "tied", "embedding_scale"}, "corpus": {"balance"}}
    assert usual.model_dump(include=include) == laptop.model_dump(include=include)


def test_a_stored_config_has_every_key(smoke):
    stored = open_run(smoke).config
    assert stored.keys() == Config.model_fields.keys()
    for name in ("corpus", "eval", "model", "train", "probes"):
        assert stored[name].keys() == Config.types_of_keys(stored)[name].model_fields.keys()


def test_the_engine_knows_priming_only_as_a_retired_key():
    source = Path(loop.__file__).parents[1]
    files = [path for path in source.rglob("*") if path.suffix in (".py", ".jinja", ".toml")]
    knowing = {path.relative_to(source) for path in files if "priming" in path.read_text("utf-8").lower()}
    assert {str(path) for path in knowing if path.parts[0] not in ("study", "store")} == {"training/hyperparameters.py"}


def test_help_imports_no_heavy_library():
    code = "import sys, folscope.cli.main; print(sorted({'torch', 'numpy', 'pydantic', 'pandas'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "[]\n"
