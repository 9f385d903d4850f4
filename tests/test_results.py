"""The records that are kept in results/, and the script that keeps them."""

import re
import runpy
import zipfile
from pathlib import Path

import pandas as pd
import pytest
from running import folscope, sets

from folscope import open_run, open_sweep
from folscope.analysis.arms import read_arms
from folscope.analysis.verdicts import judge
from folscope.errors import InputError
from folscope.store.sweep_folder import pack, read_sweep_info, unpacked
from folscope.study.claims.thirteen import CLAIMS

RESULTS = Path(__file__).parents[1] / "results"
keep = runpy.run_path(str(RESULTS.parent / "scripts/keep.py"))["keep"]
SWEEP = """
extends = "smoke"
corpus = { tokens = 20_000, schemas = 10, proofs = 2 }
eval = { examples = 8, per_rule = 1, dyck_types = 1, dyck_depths = 1 }
train = { steps = 6, warmup = 2, gradient_noise = true }
probes = { cheap = ["loss"], cheap_points = 3, expensive = [] }
"""


def one_seed(tmp_path, seed, *options):
    (tmp_path / "sweep.toml").write_text(SWEEP)
    out = tmp_path / f"part{seed}"
    folscope("sweep", tmp_path / "sweep.toml", "--out", out, "--no-report", *sets(seeds=f"[{seed}]"), *options)
    return out


def in_order(run):
    labels = ["step", "probe", "set", "rule", "metric", "symbol"]
    return open_run(run).metrics().sort_values(labels, ignore_index=True)


def test_a_sweep_is_kept_in_parts_with_all_its_records_but_only_from_runs_that_are_alike(tmp_path):
    kept = tmp_path / "kept.zip"
    for seed in (0, 1):
        part = one_seed(tmp_path, seed)
        keep(part, kept)
        found, expected = in_order(unpacked(kept) / f"main-seed{seed}"), in_order(part / f"runs/main-seed{seed}")
        pd.testing.assert_frame_equal(found, expected, rtol=1e-4, atol=0)
    with pytest.raises(InputError, match=r"train\.rate was 0\.003, is now 0\.001"):
        keep(one_seed(tmp_path, 2, *sets(train__rate=0.001)), kept)
    with pytest.raises(InputError, match="it ends at step 4, not 6"):
        keep(one_seed(tmp_path, 3, *sets(train__stop_at=4)), kept)
    assert read_sweep_info(unpacked(kept)).arms == {"main": ["main-seed0", "main-seed1"]}
    assert not list(unpacked(kept).rglob("*.safetensors"))


def test_the_main_arm_comes_first_though_it_is_kept_last(tmp_path):
    arms = ["--set", "arms.main.train.batch=2", "--set", "arms.larger.train.batch=4"]
    for arm in ("larger", "main"):
        keep(one_seed(tmp_path, 0, *arms, "--arm", arm), tmp_path / "kept.zip")
    assert list(read_sweep_info(unpacked(tmp_path / "kept.zip")).arms) == ["main", "larger"]


def test_an_arms_only_run_gives_way_to_the_same_run_taken_further(tmp_path):
    kept = tmp_path / "kept.zip"
    keep(one_seed(tmp_path, 0, *sets(train__stop_at=4)), kept)
    whole = one_seed(tmp_path, 0)
    keep(whole, kept)
    found, expected = in_order(unpacked(kept) / "main-seed0"), in_order(whole / "runs/main-seed0")
    pd.testing.assert_frame_equal(found, expected, rtol=1e-4, atol=0)
    assert found.step.max() == 6


@pytest.mark.parametrize("archive", sorted(RESULTS.glob("*.zip")), ids=lambda path: path.stem)
def test_an_archive_has_all_its_runs_and_is_packed_again_to_the_same_bytes(archive, tmp_path):
    sweep = open_sweep(archive)
    assert len(sweep.runs) == sum(map(len, read_sweep_info(unpacked(archive)).arms.values())) > 0
    pack(unpacked(archive), tmp_path / "again.zip")
    assert (tmp_path / "again.zip").read_bytes() == archive.read_bytes()


def test_the_commands_read_an_archive_as_they_read_its_folder(tmp_path):
    archive = RESULTS / "held-out-pair.zip"
    for name, source in [("archive", archive), ("folder", unpacked(archive))]:
        folscope("plot", source, "--curve", "test/accuracy", "--no-marks", "--out", tmp_path / f"{name}.png")
    assert (tmp_path / "archive.png").read_bytes() == (tmp_path / "folder.png").read_bytes()
    folscope("report", archive, "--out", tmp_path / "report")
    assert "folscope-" not in (tmp_path / "report/folscope-report.json").read_text("utf-8")  # the temporary copy
    assert set(pd.read_csv(tmp_path / "report/tables/scores.csv").arm) == {"main", "held-out"}


def test_a_zip_file_that_is_cut_short_or_holds_no_sweep_is_refused(tmp_path):
    (tmp_path / "cut.zip").write_bytes((RESULTS / "held-out-pair.zip").read_bytes()[:5000])
    with zipfile.ZipFile(tmp_path / "other.zip", "w") as file:
        file.writestr("log.csv", "step,loss")
    for name, cause in [("cut.zip", "the archive cannot be read"), ("other.zip", "not a sweep's archive")]:
        with pytest.raises(InputError, match=f"{name}: {cause}"):
            open_sweep(tmp_path / name)


@pytest.mark.parametrize(("sweep", "column"), [("replicate", 0), ("paper-start", 1)])
def test_the_manual_gives_the_verdicts_that_the_kept_records_give(sweep, column):
    arms, _ = read_arms([unpacked(RESULTS / f"{sweep}.zip")])
    judged = [judge(claim, arms) for claim in CLAIMS]
    computed = {claim.name: claim.evidence.verdict for claim in judged}
    manual = (RESULTS.parent / "docs/study.md").read_text(encoding="utf-8")
    table = manual.partition("## The thirteen claims")[2]
    rows = re.findall(r"^\| `([a-z-]+)`: .* \| (\w+)[^|]* \| (\w+)[^|]* \|$", table, re.MULTILINE)
    assert {name: verdicts[column].lower() for name, *verdicts in rows} == computed
