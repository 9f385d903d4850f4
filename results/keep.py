"""Keep the records of a sweep's finished runs, small enough for git. `folscope report` reads the result as a sweep.

    python results/keep.py runs/start results/paper-start

Runs that are kept already stay, so a sweep can be made in parts, on several machines. An arm's only run gives way
to the same run taken further.
"""

import shutil
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from folscope.config.sections import differences
from folscope.errors import InputError
from folscope.store.files import atomic, read_table
from folscope.store.run_folder import RunFolder, has_begun_training
from folscope.store.sweep_folder import is_sweep, read_sweep_info
from folscope.sweeps.sweep_config import MAIN

DIGITS = 5  # significant
ORDER = ["set", "rule", "metric", "symbol", "layer", "head", "step"]  # a curve's rows are together, and compress well
SEEDS = ("seed", "train.weights_seed", "train.order_seed")


def keep(sweep: Path, out: Path) -> None:
    made = read_sweep_info(sweep)
    kept = read_sweep_info(out) if is_sweep(out) else made.model_copy(update={"arms": {}})
    for arm, paths in made.arms.items():
        for run in finished([sweep / path for path in paths]):
            names = kept.arms.setdefault(arm, [])
            if names == [run.name] and is_continuation(run, RunFolder(out / run.name)):
                names.clear()
            require_alike(run, [RunFolder(out / name) for name in names])
            if run.name not in names:
                copy_records(run, out / run.name)
                names.append(run.name)
                names.sort()
                kept.arms = dict(sorted(kept.arms.items(), key=lambda item: item[0] != MAIN))  # the first is judged
                kept.save(out)
                print(f"Kept {run.name}.")


def finished(folders: list[Path]) -> list[RunFolder]:
    runs = [RunFolder(folder) for folder in folders if has_begun_training(folder)]
    return [run for run in runs if run.trained.step == run.trained.config.train.last_step]


def is_continuation(run: RunFolder, kept: RunFolder) -> bool:
    return not unlike(run, kept) and (run.trained.step or 0) > (kept.trained.step or 0)


def unlike(run: RunFolder, other: RunFolder) -> list[str]:
    """How two runs differ, beyond their seeds and how far they went."""
    changes = differences(other.info.identity, run.info.identity)
    changes = [change for change in changes if not change.startswith(SEEDS)]
    if run.trained.corpus.fingerprint != other.trained.corpus.fingerprint:
        changes.append("the corpus has other checksums")
    return changes


def require_alike(run: RunFolder, others: list[RunFolder]) -> None:
    """The runs of an arm may differ in their seeds alone."""
    for other in others:
        changes = unlike(run, other)
        if run.trained.step != other.trained.step:
            changes.append(f"it ends at step {run.trained.step}, not {other.trained.step}")
        if changes:
            raise InputError(f"{run.path}: not like {other.path}: {'; '.join(changes)}.")


def copy_records(run: RunFolder, out: Path) -> None:
    """One table for each probe. Weights and details stay behind, and so do the notes, which quote local files."""
    run.require_records()
    shutil.rmtree(out / "records", ignore_errors=True)  # of the same run, when it was shorter
    copy = RunFolder(out, run.trained.model_copy(update={"contents": {}, "notes": []}))
    for probe in sorted(run.path.glob("records/*")):
        table = pa.concat_tables(map(read_table, sorted(probe.glob("[0-9]*.parquet"))))
        table = table.sort_by([(column, "ascending") for column in ORDER])
        for column in ("value", "stderr"):
            table = table.set_column(table.schema.get_field_index(column), column, rounded(table[column]))
        with atomic(copy.records_file(probe.name, pc.max(table["step"]).as_py() or 0)) as partial:
            pq.write_table(table, partial, compression="zstd", compression_level=19, use_dictionary=False)
    copy.save_info()


def rounded(numbers: pa.ChunkedArray) -> pa.Array:
    return pa.array([number and float(f"{number:.{DIGITS}g}") for number in numbers.to_pylist()], pa.float64())


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    try:
        keep(Path(sys.argv[1]), Path(sys.argv[2]))
    except InputError as error:
        sys.exit(str(error))
