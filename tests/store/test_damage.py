"""Each kind of stored file, cut short and deleted, under every command that reads it."""

import shutil
import subprocess
import sys

import psutil
import pytest
from running import COMMAND, folscope, sets, started, wait_for

from folscope import open_run, open_sweep
from folscope.experiments.sweeps import launch
from folscope.store import capacity
from folscope.store.files import sha256

SETTINGS = [
    *sets(corpus__tokens=20_000, corpus__shard_tokens=10_000, corpus__schemas=10, corpus__proofs=2, eval__examples=8),
    *sets(eval__dyck_types=1, eval__dyck_depths=1, model__layers=1, model__width=8, model__heads=1),
    *sets(train__steps=6, train__checkpoint_every=2, train__snapshots=1, sources__nests__kind="dyck"),
    *sets(train__stages="[{mix = {corpus = 3, nests = 1}}]", probes__cheap="loss", probes__expensive="samples"),
    *sets(probes__cheap_points=2),
]
CORPUS_READERS = [
    "corpus show RUN/corpus",
    "corpus audit RUN/corpus --sample 1",
    "corpus export RUN/corpus",
    "seen RUN --step 1",
    "score RUN --out OUT --probe loss --step 6",
    "branch RUN --at 5 --out OUT --no-report",
]
RECORD_READERS = ["metrics RUN", "phases RUN", "plot RUN --curve validation/loss --out OUT.svg", *CORPUS_READERS[-1:]]
MODEL_READERS = ["ask RUN P(a)|=", "score RUN --out OUT --probe loss", "export RUN --out OUT", *CORPUS_READERS[-3:]]
READERS = {
    "corpus/manifest.json": CORPUS_READERS,
    "corpus/recipe.json": CORPUS_READERS[:1],
    "corpus/tokenizer.json": CORPUS_READERS,
    "corpus/schemas.parquet": CORPUS_READERS,
    "corpus/sets.json": CORPUS_READERS,
    "corpus/sets/validation.parquet": CORPUS_READERS,
    "corpus/shards/00000.tokens.npy": CORPUS_READERS,
    "corpus/shards/00001.index.npy": CORPUS_READERS,
    "sources/nests/00000.tokens.npy": CORPUS_READERS[-3:],
    "tokenizer.json": MODEL_READERS,
    "trained_tokens.json": MODEL_READERS,
    "snapshots/00000006.safetensors": MODEL_READERS,
    "snapshots/00000000.safetensors": [*MODEL_READERS[1:2], "branch RUN --at 1 --out OUT --no-report"],
    "records/train/00000004.parquet": RECORD_READERS,
    "records/train/00000006.parquet": RECORD_READERS,
    "records/loss/00000001.parquet": RECORD_READERS,
    "records/loss-baseline/00000000.parquet": RECORD_READERS,
    "tokens/samples/00000006.parquet": ["report RUN"],
    "checkpoints/00000006-*": CORPUS_READERS[-1:],
    "run.json": [*RECORD_READERS, *MODEL_READERS],
}
DAMAGE = {"cut": lambda path: path.write_bytes(path.read_bytes()[:-20]), "deleted": lambda path: path.unlink()}
DAMAGES = pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)


@pytest.fixture(scope="module")
def whole(made_once):
    return made_once("to-damage", "run", "smoke", "--no-report", *SETTINGS)


def numbers(run):
    return open_run(run).metrics().query("metric != 'tokens_per_second'").to_csv(index=False)


def outcome(command, run):
    """Its messages, and its result: what it printed, and the numbers of any run that it wrote."""
    out = run.parent / "out"
    shutil.rmtree(out, ignore_errors=True)
    done = folscope(*(word.replace("RUN", str(run)).replace("OUT", str(out)) for word in command.split()), code=None)
    return done.err + done.out, (done.code, done.out.replace(str(run.parent), ""), done.code or written(out))


def written(out):
    return (out / "run.json").exists() and numbers(out)


@pytest.fixture(scope="module")
def right(whole, tmp_path_factory):
    run, results = shutil.copytree(whole, tmp_path_factory.mktemp("right") / "run"), {}

    def result_of(command):
        if command not in results:
            results[command] = outcome(command, run)[1]
        return results[command]

    return result_of


@DAMAGES
@pytest.mark.parametrize("name", READERS)
def test_each_command_is_right_or_names_the_file_and_the_runs_command_mends_it(whole, right, tmp_path, name, damage):
    run = shutil.copytree(whole, tmp_path / "run")
    (file,) = run.glob(name)
    damage(file)
    for command in READERS[name]:
        messages, result = outcome(command, run)
        assert file.name in messages or result == right(command), command

    if name == "run.json":
        assert "run.json" in folscope("run", "smoke", "--out", run, *SETTINGS, code=2).err
        return
    folscope("run", "smoke", "--out", run, "--no-report", *SETTINGS)
    assert numbers(run) == numbers(whole) and not open_run(run)._folder.lost_files()
    if name not in ("corpus/recipe.json", "corpus/sets.json") and not name.startswith("records/train"):
        assert sha256(file) == sha256(whole / file.relative_to(run))


def test_snapshots_that_were_all_deleted_are_not_made_again(whole, tmp_path):
    run = shutil.copytree(whole, tmp_path / "run")
    shutil.rmtree(run / "snapshots")
    for _ in range(2):
        assert "Rebuilding it" not in folscope("run", "smoke", "--no-report", *SETTINGS, "--out", run).err


def test_corpus_build_mends_a_shard(whole, tmp_path):
    corpus = shutil.copytree(whole / "corpus", tmp_path / "corpus")
    DAMAGE["cut"](corpus / "shards/00001.tokens.npy")
    assert "00001.tokens.npy" in folscope("corpus", "build", "smoke", "--out", corpus, *SETTINGS).err
    assert folscope("corpus", "audit", corpus, "--sample", 1).out.endswith("The audit passed.\n")


@DAMAGES
def test_a_sweep_a_branch_and_scores_are_mended_by_their_commands(whole, tmp_path, damage):
    commands = {
        "sweep/runs/main-seed0": ["sweep", "smoke", "--no-report", *SETTINGS, *sets(seeds=1)],
        "branch": ["branch", whole, "--at", 4, "--without", "nests", "--no-report"],
        "scores": ["score", whole, "--probe", "loss"],
    }
    for name, command in commands.items():
        folscope(*command, "--out", tmp_path / name.split("/")[0])
        before = numbers(tmp_path / name)
        for path in [
            *(tmp_path / name).glob("records/loss/0000000[06].parquet"),
            *tmp_path.glob(f"{name}/../../sweep.json"),
        ]:
            damage(path)
        assert "00000000.parquet" in folscope("metrics", tmp_path / name, code=2).err
        folscope(*command, "--out", tmp_path / name.split("/")[0])
        assert numbers(tmp_path / name) == before
    assert len(open_sweep(tmp_path / "sweep").runs) == 1


def test_a_branch_gets_its_lost_source_and_tokenizer_back(whole, tmp_path):
    command = ["branch", whole, "--at", 4, "--no-report", "--out", tmp_path]
    folscope(*command)
    names = ["sources/nests/00000.tokens.npy", "tokenizer.json"]
    for name in names:
        DAMAGE["cut"](tmp_path / name)
    assert folscope(*command).err.count("Rebuilding it") == 2
    assert all(sha256(tmp_path / name) == sha256(whole / name) for name in names)


def test_a_model_that_exceeds_the_memory_is_planned_but_not_run(tmp_path):
    assert "not measured: it needs about" in folscope("plan", "smoke", *sets(model__width=65536)).out
    assert "of memory" in folscope("run", "smoke", "--out", tmp_path / "run", *sets(model__width=65536), code=2).err
    assert not (tmp_path / "run").exists()


def test_a_full_disk_says_how_much_is_lacking(tmp_path, monkeypatch):
    monkeypatch.setattr(capacity.shutil, "disk_usage", lambda _: shutil._ntuple_diskusage(0, 0, 1000))
    assert "has 1.0 kB free. Make room for" in folscope("run", "smoke", "--out", tmp_path, code=2).err


def test_step_0_saw_nothing(whole):
    assert "numbered from 1" in folscope("seen", whole, "--step", 0, code=2).err


def test_two_reports_take_turns_and_a_figure_that_is_no_longer_drawn_goes(whole, tmp_path):
    folscope(
        "branch",
        shutil.copytree(whole, tmp_path / "old"),
        "--at",
        5,
        "--out",
        tmp_path / "new",
        "--corpus",
        whole / "corpus",
    )
    (tmp_path / "new/figures/mine.svg").touch()
    assert (tmp_path / "new/figures/arms.pdf").exists()
    shutil.rmtree(tmp_path / "old")
    assert [process.wait() for process in [started("report", tmp_path / "new") for _ in range(2)]] == [0, 0]
    assert not list(tmp_path.glob("new/figures/arms.*")) and (tmp_path / "new/figures/mine.svg").exists()


@pytest.mark.skipif(sys.platform == "win32", reason="an orphan there keeps its parent's number")
def test_corpus_workers_end_with_a_killed_parent(tmp_path):
    settings = sets(corpus__workers=2, corpus__schemas=400_000)
    process = subprocess.Popen([*COMMAND, "corpus", "build", "smoke", "--out", tmp_path, *settings])

    def busy_children():
        return [child for child in psutil.Process(process.pid).children() if child.cpu_times().user > 1]

    wait_for(lambda: len(busy_children()) == 2, process)
    workers = busy_children()
    process.kill()
    process.wait()
    alive = workers
    for _ in range(100):
        if not (alive := [worker for worker in alive if worker.is_running() and worker.status() != "zombie"]):
            break
        psutil.wait_procs(alive, timeout=0.5)
    assert not alive


def test_a_sweep_keeps_the_users_number_of_threads(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "7")
    assert launch._environment(0, 1, [], is_last=True) == {"OMP_NUM_THREADS": "7"}
    monkeypatch.delenv("OMP_NUM_THREADS")
    assert ["FOLSCOPE_THREADS" in launch._environment(0, 2, [], is_last) for is_last in (False, True)] == [False, True]
