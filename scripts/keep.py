"""Keep the records of a sweep's runs in one file, small enough for git. `folscope report` reads it as a sweep.

    python scripts/keep.py runs/start results/paper-start.zip

Runs that are kept already stay, so a sweep can be made in parts, on several machines. A run that diverged or was cut
short is kept as far as it went, and gives way to the same run taken further. One that took no step is left out.

The kept fp32 runs of paper-start summed squared gradients less exactly, so a rerun's gradient noise and signal differ
from theirs by about 0.05%.
"""

import shutil
import sys
import tempfile
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from folscope.errors import InputError
from folscope.experiments.sweeps.sweep_config import MAIN
from folscope.store.files import atomic, read_table
from folscope.store.run_folder import RunFolder, has_begun_training
from folscope.store.sections import differences
from folscope.store.sweep_folder import is_sweep, pack, read_sweep_info, unpack, unpacked

DIGITS = 5  # significant
ORDER = ["set", "rule", "metric", "symbol", "layer", "head", "step"]  # a curve's rows are together, and compress well
DATA_SEEDS = ("corpus.seed", "problems.seed")
SEEDS = ("seed", *DATA_SEEDS, "train.weights_seed", "train.order_seed")


def keep(sweep: Path, archive: Path) -> list[str]:
    """Add a sweep, a folder or an archive, to `archive`. Return the names of the runs that are new or came further."""
    if archive.suffix != ".zip":
        raise InputError(f"{archive}: records are kept in one file, whose name must end in .zip.")
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        if archive.exists():
            unpack(archive, folder)
        if changed := add_runs(unpacked(sweep), folder):
            pack(folder, archive)
    return changed


def add_runs(sweep: Path, out: Path) -> list[str]:
    made = read_sweep_info(sweep)
    kept = read_sweep_info(out) if is_sweep(out) else made.model_copy(update={"arms": {}})
    changed = []
    for arm, paths in made.arms.items():
        for run in [RunFolder(sweep / path) for path in paths if has_begun_training(sweep / path)]:
            names, step = kept.arms.get(arm, []), step_reached(run)
            require_alike(run, [RunFolder(out / name) for name in names])
            if step > (step_reached(RunFolder(out / run.name)) if run.name in names else 0):
                copy_records(run, step, out / run.name)
                kept.arms[arm] = sorted({*names, run.name})
                kept.arms = dict(sorted(kept.arms.items(), key=lambda item: item[0] != MAIN))  # the first is judged
                kept.save(out)
                changed.append(run.name)
    return changed


def finished_by_name(archive: Path) -> dict[str, bool]:
    """Say for each run in an archive whether it reached its planned end."""
    kept = unpacked(archive)
    arms = read_sweep_info(kept).arms if is_sweep(kept) else {}
    return {name: is_finished(RunFolder(kept / name)) for names in arms.values() for name in names}


def is_finished(run: RunFolder) -> bool:
    return run.trained.step == run.trained.config.train.last_step


def step_reached(run: RunFolder) -> int:
    """A run that is not finished may have trained its last step, and lack the probes there."""
    last = run.trained.config.train.last_step
    if is_finished(run):
        return last
    return min(last - 1, max(run.training_records()["step"].to_pylist(), default=0))


def precisions(run: RunFolder) -> set[str]:
    """Return what `auto` and `native` came to on each machine that had the run, where that was recorded."""
    known = [machine for machine in run.trained.provenance if "precision" in machine]
    return {f"{machine['precision']} with probes in {machine['probe_precision']}" for machine in known}


def require_alike(run: RunFolder, others: list[RunFolder]) -> None:
    """The runs of an arm may differ in their seeds alone. An arm's only run may be taken to a later end."""
    if len(precisions(run)) > 1:
        raise InputError(f"{run.path}: it trained in {', and in '.join(sorted(precisions(run)))}.")
    for other in others:
        changes = differences(other.info.identity, run.info.identity)
        shares_data = not any(change.startswith(DATA_SEEDS) for change in changes)
        changes = [change for change in changes if not change.startswith(SEEDS)]
        if shares_data and run.trained.corpus.fingerprint != other.trained.corpus.fingerprint:
            changes.append("the corpus has other checksums")
        if precisions(run) and precisions(other) and precisions(run) != precisions(other):
            changes.append(f"it trained in {min(precisions(run))}, not {min(precisions(other))}")
        end, kept_end = (folder.trained.config.train.last_step for folder in (run, other))
        goes_further = len(others) == 1 and other.name == run.name and end > kept_end
        if end != kept_end and not goes_further:
            changes.append(f"it ends at step {end}, not {kept_end}")
        if changes:
            raise InputError(f"{run.path}: not like the kept run {other.name}: {'; '.join(changes)}.")


def copy_records(run: RunFolder, step: int, out: Path) -> None:
    """Write one table for each probe. Weights and details stay behind, and so do the notes, which quote local files."""
    run.require_records()
    shutil.rmtree(out, ignore_errors=True)  # the same run, when it was shorter
    config = run.trained.config.model_validate(without_folders(run.trained.config.model_dump(mode="json")))
    copy = RunFolder(out, run.trained.model_copy(update={"config": config, "contents": {}, "notes": [], "step": step}))
    for probe in sorted(run.path.glob("records/*")):
        if files := sorted(probe.glob("[0-9]*.parquet")):
            table = pa.concat_tables(map(read_table, files)).filter(pc.field("step") <= step)
            with atomic(copy.records_file(probe.name, pc.max(table["step"]).as_py() or 0)) as partial:
                pq.write_table(compact(table), partial, compression="zstd", compression_level=19, use_dictionary=False)
    copy.save_info()


def without_folders(value: object) -> object:
    """Return a config with only the name of each file that it reads, since a path tells of the machine."""
    if isinstance(value, dict):
        return {key: without_folders(item) for key, item in value.items()}
    if isinstance(value, list):
        return [without_folders(item) for item in value]
    return Path(value).name if isinstance(value, str) and Path(value).is_absolute() else value


def compact(table: pa.Table) -> pa.Table:
    table = table.sort_by([(column, "ascending") for column in ORDER])
    for column in ("value", "stderr"):
        rounded = [number and float(f"{number:.{DIGITS}g}") for number in table[column].to_pylist()]
        table = table.set_column(table.schema.get_field_index(column), column, pa.array(rounded, pa.float64()))
    return table


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    try:
        for name in keep(Path(sys.argv[1]), Path(sys.argv[2])):
            print(f"Kept {name}.")
    except InputError as error:
        sys.exit(str(error))
