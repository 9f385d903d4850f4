"""`make gpu-study`, rehearsed in tiny on the CPU."""

import json
import os
import re
import shutil
import signal
import time
import zipfile
from pathlib import Path
from types import SimpleNamespace

import pytest
import tiny_task
from forking import FORKS

import folscope
from folscope.analysis.history import History
from folscope.experiments.runs.preparation import disk_needed
from folscope.experiments.runs.run_config import load
from folscope.experiments.sweeps.sweep_config import load_sweep
from folscope.store.run_folder import RunFolder
from folscope.store.sweep_folder import unpacked

RESULTS, SCRIPTS = (Path(__file__).parents[1] / name for name in ("results", "scripts"))
STALLS = """
import os, time

def stalls(subject):
    if subject.step == 12 and os.environ.get("STALL"):
        time.sleep(3600)
    yield from ()
"""
STALLED_CALL = """
import os, gpu_study

os.setsid()  # so that its job dies with it
os.environ["STALL"] = "yes"
gpu_study.SECONDS_BETWEEN_ARCHIVES = 1
gpu_study.main(arguments)
"""


@pytest.fixture
def study(monkeypatch):
    monkeypatch.syspath_prepend(SCRIPTS)
    import gpu_study

    return gpu_study


def steps_in(archive, run):
    """Of the training records."""
    names = zipfile.ZipFile(archive).namelist() if archive.exists() else []
    return [int(Path(name).stem) for name in names if name.startswith(f"{run}/records/train/0")]


def check_in_this_process(command, _):
    """Which spares importing torch again."""
    import gpu_checks

    name, folder, settings = command[2:]
    return getattr(gpu_checks, name)(Path(folder), json.loads(settings))


def test_several_calls_on_several_machines_add_up_to_the_table_of_claims(study, tmp_path, capsys, monkeypatch):
    out, work, results = (tmp_path / name for name in ("out", "work", "results"))
    (tmp_path / "probe.py").write_text(STALLS)
    settings = json.dumps({"probes.cheap": ["loss", "dyck", f"{tmp_path}/probe.py:stalls"]})
    options = ["--tiny", "--seeds=1", f"--out={out}", f"--work={work}", f"--results={results}", f"--set={settings}"]

    def clock():
        """The first call's time is up once the second part has ended."""
        return time.time() + 7200 * (steps_in(out / "paper-early.zip", "main-seed0") == [3])

    with monkeypatch.context() as patch:
        patch.setattr(study, "time", SimpleNamespace(time=clock))
        patch.setattr(study, "result_of", check_in_this_process)
        study.main(["run", *options, "--minutes=60"])
    assert "Runs left: 2" in capsys.readouterr().out
    assert not list(work.rglob("*.safetensors"))  # a finished run's weights take no disk

    call = f"import sys; sys.path.append({str(SCRIPTS)!r}); {STALLED_CALL}"
    killed = FORKS.Process(target=exec, args=(call, {"arguments": ["run", *options, "--minutes=60"]}))
    killed.start()
    try:
        while not steps_in(out / "paper-tenth.zip", "main-seed0"):
            assert killed.is_alive()
            time.sleep(0.1)
    finally:
        os.killpg(killed.pid, signal.SIGKILL)
        killed.join()
    checks = json.loads((out / "gpu-checks.json").read_text())
    assert checks["agreement"]["passed"] and checks["prover_agreement"]["passed"] and checks["speed"]["ratio"] > 0
    assert steps_in(out / "paper-tenth.zip", "main-seed0") < [12]

    study.merge(out, results)  # the machine is lost, and only OUT comes home
    shutil.copy(out / "gpu-checks.json", results)
    shutil.rmtree(out)
    shutil.rmtree(work)
    study.main(["run", *options, "--minutes=60"])
    said = [line for line in capsys.readouterr().out.splitlines() if line.startswith(("Checking", "Training"))]
    assert said == ["Training paper-1000, main-seed0.", "Training paper-tenth, main-seed0."]
    assert len(list(out.iterdir())) == 4
    assert str(tmp_path) not in (unpacked(results / "paper-early.zip") / "main-seed0/run.json").read_text()

    study.main(["keep", *options])
    header, _, *rows = capsys.readouterr().out.splitlines()
    assert (
        header == "| Claim | `paper-early` | `paper-tenth` (not the study's batch) | `paper-1000` |" and len(rows) == 13
    )
    assert "No run has finished" not in "".join(rows)
    ends = {
        sweep: [
            run.curve("train/loss").values.index.max() for run in folscope.open_sweep(results / f"{sweep}.zip").runs
        ]
        for sweep in study.SWEEPS
    }
    assert ends == {"paper-early": [3], "paper-tenth": [12], "paper-1000": [6]}


def test_only_the_runs_that_are_asked_for_wait(study, tmp_path):
    folders = {name: tmp_path / name for name in ("out", "work", "results")}
    options = SimpleNamespace(**folders, minutes=1, seeds=5, only="paper-early/*-seed[04]")
    waiting = [run.path for run in study.Study(options, 0).waiting()]
    assert waiting == ["paper-early/main-seed0", "paper-early/main-seed4", "paper-early/shuffled-seed0"]


def test_the_manual_gives_enough_disk_for_the_corpora_and_the_largest_run(study):
    configs = [run.config for sweep in study.SWEEPS for run in load_sweep(sweep, ["seeds=1"]).runs]
    corpora = {config.corpus.tokens: config.recipe().bytes_on_disk for config in configs}
    largest = max(sum(disk_needed(config, 50_257, config.corpus.tokens).values()) for config in configs)
    stated = re.search(r"(\d+) GB of disk", (RESULTS.parent / "docs/study.md").read_text("utf-8"))
    assert sum(corpora.values()) + largest < int(stated[1]) * 1e9


def test_a_shuffled_source_needs_no_more_disk_than_its_corpus_however_long_the_schedule(tmp_path):
    settings = {"sources.shuffled.kind": "shuffled", "train.stages": [{"mix": {"shuffled": 1}}]}
    settings |= {"problems.tokens": 2000, "train.steps": 1000, "train.stop_at": 1}  # its schedule reads 32,000 tokens
    run = RunFolder(tiny_task.run(tmp_path, settings).path)
    config = load("prover", {"task": tiny_task.reverse} | tiny_task.SETTINGS | settings)
    stored = run.trained.sources["shuffled"]
    assert 2 * stored <= disk_needed(config, 20, run.corpus().manifest["tokens"])["sources"] <= 3 * stored  # in bytes


def test_the_first_runs_have_the_points_and_steps_to_test_the_claims_about_the_first_steps(study):
    from forecast import forecast

    first = study.planned_runs(5, "*")[0].sweep
    outcomes = forecast(History.read(unpacked(RESULTS / "paper-120.zip") / "main-seed0"), first, draws=1)
    outcomes += forecast(History.read(unpacked(RESULTS / "paper-1000.zip") / "main-seed0"), first, draws=1)
    assert len(outcomes) >= 3 and {outcome for _, _, outcome in outcomes} <= {"holds", "fails"}


def test_a_pattern_that_matches_no_run_is_refused(study, tmp_path, capsys):
    with pytest.raises(SystemExit):
        study.main(["run", f"--out={tmp_path}", "--only=paper-12/*"])
    assert "matches no run" in capsys.readouterr().err


def test_it_names_all_that_must_be_brought_along_before_it_starts(study, tmp_path):
    with pytest.raises(SystemExit, match=r"(?s)gpu-bundle.*tokenizer\.json.*folio\.jsonl"):
        study.main(["run", f"--out={tmp_path / 'out'}", f"--bundle={tmp_path}"])
    assert not (tmp_path / "out").exists()


def test_runs_that_differ_only_in_what_native_precision_came_to_are_not_kept_together(study, smoke, tmp_path):
    from keep import require_alike

    run, other = RunFolder(smoke), RunFolder(smoke)
    require_alike(run, [other])
    other.trained.provenance[0]["precision"] = "bf16"
    with pytest.raises(folscope.InputError, match="trained in fp32 with probes in fp32, not bf16"):
        require_alike(run, [other])
