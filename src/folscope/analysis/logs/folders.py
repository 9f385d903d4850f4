"""The runs in a folder of TensorBoard, of MLflow or of Hugging Face's Trainer."""

import math
import re
from itertools import groupby
from pathlib import Path
from typing import Any

import pandas as pd

from folscope.analysis.logs.formats import logs_in, of_json, read_json
from folscope.analysis.logs.log import Log
from folscope.errors import InputError
from folscope.progress import Bar, say
from folscope.store import reading

EVENTS = "*tfevents*"
TRAINER_STATE = "trainer_state.json"
_TRAINER_SETTINGS = ("max_steps", "train_batch_size")
_KERAS_PARTS = ("train", "validation")  # the subfolders of one run
_EXPORTS = {
    ".wandb": "In Weights & Biases, export a chart as CSV, or save wandb.Api().run(PATH).scan_history() as JSON "
    "Lines. An offline run needs `wandb sync` first.",
    "mlflow.db": "In MLflow, download a chart's data as CSV.",
}
_Scalar = tuple[str, int, float]  # tag, step, value


def logs_under(folder: Path, step_column: str | None) -> list[Log]:
    """Read every run under a folder. MLflow's runs and a Trainer's state hold all that their events do."""
    if tracked := [meta.parent for meta in sorted(folder.rglob("meta.yaml")) if meta.with_name("metrics").is_dir()]:
        return [log for run in tracked for log in _of_mlflow(run)]
    states = {file.parent for file in folder.rglob(TRAINER_STATE)}
    trainers = sorted({path.parent if path != folder and _checkpoint_step(path) else path for path in states})
    logs = [log for trainer in trainers for log in of_trainer(_furthest_state(trainer), trainer, step_column)]
    events = [file for file in sorted(folder.rglob(EVENTS)) if not any(map(file.is_relative_to, trainers))]
    logs += _runs_of_events(folder, [file for file in events if file.is_file()])
    if logs := logs or _of_mlflow(folder):
        return logs
    for file in folder.rglob("*"):
        refuse_if_unexported(file)
    raise InputError(f"{folder}: holds no run.json, sweep.json, TensorBoard scalars, MLflow run or {TRAINER_STATE}.")


def refuse_if_unexported(file: Path) -> None:
    """Refuse a tracker's binary store, and say how to export its curves."""
    if advice := _EXPORTS.get(file.suffix) or _EXPORTS.get(file.name):
        raise InputError(f"{file}: folscope cannot read this store. {advice}")


def _of_mlflow(run: Path) -> list[Log]:
    """Read a run of MLflow's file store, where each line of metrics/NAME has a time, a value and a step."""
    meta = run / "meta.yaml"
    is_deleted = ".trash" in run.parts or (meta.is_file() and "lifecycle_stage: deleted" in reading.text(meta))
    is_model = meta.is_file() and run.parent.name == "models"  # which repeats some metrics of its run
    if is_deleted or is_model:
        return []
    timed: list[tuple[int, _Scalar]] = []
    for file in filter(Path.is_file, sorted(run.glob("metrics/**/[!.]*"))):
        name = file.relative_to(run / "metrics").as_posix()
        if name.startswith("system/"):  # the machine's load, on a counter of its own
            continue
        for number, words in ((number, line.split()) for number, line in reading.lines(file) if line.strip()):
            try:
                timed.append((int(words[0]), (name, int(words[2]), float(words[1]))))
            except (ValueError, IndexError):
                raise InputError(f"{file}:{number}: expected a time, a value and a step, as MLflow writes.") from None
    return [_log_of(run, [scalar for _, scalar in sorted(timed, key=lambda entry: entry[0])])] if timed else []


def _checkpoint_step(folder: Path) -> int:
    match = re.fullmatch(r"checkpoint-(\d+)", folder.name)
    return int(match[1]) if match else 0


def _furthest_state(folder: Path) -> Path:
    """Return the state with the longest history. A resumed run outgrows the one beside its checkpoints."""
    checkpoints = sorted(folder.glob(f"checkpoint-*/{TRAINER_STATE}"), key=lambda file: _checkpoint_step(file.parent))
    return max([*folder.glob(TRAINER_STATE), *checkpoints[-1:]], key=lambda file: len(of_json(file, read_json(file))))


def of_trainer(file: Path, source: Path, step_column: str | None) -> list[Log]:
    state = read_json(file)
    logs = logs_in(file, of_json(file, state), step_column)
    for log in logs:
        log.source = log.source.replace(str(file), str(source), 1)
        log.chronological = True
        log.settings |= {key: state[key] for key in _TRAINER_SETTINGS if key in state}
    return logs


def _runs_of_events(root: Path, files: list[Path]) -> list[Log]:
    runs: dict[Path, list[_Scalar]] = {}
    for folder, own_files in groupby(sorted(files, key=lambda file: file.parent), lambda file: file.parent):
        scalars = _scalars(list(own_files))
        run, names = _place_of(root, folder, {tag for tag, _, _ in scalars})
        runs.setdefault(run, []).extend((names[tag], step, value) for tag, step, value in scalars)
    filled = {run: scalars for run, scalars in runs.items() if scalars}
    for run in runs:
        if not any(other.is_relative_to(run) for other in filled):
            say(f"{run}: there are no scalars in it, so it is left out.")
    return [_log_of(run, scalars) for run, scalars in filled.items()]


def _place_of(root: Path, folder: Path, tags: set[str]) -> tuple[Path, dict[str, str]]:
    """Return the run that a folder of events belongs to, and the name there of each of its tags."""
    if folder != root and len(tags) == 1:
        (tag,) = tags
        prefix = tag.replace("/", "_") + "_"
        if folder.name.startswith(prefix):  # PyTorch's add_scalars
            return folder.parent, {tag: f"{tag}/{folder.name.removeprefix(prefix)}"}
        if f"/{folder.parent.relative_to(root.parent).as_posix()}".endswith(f"/{tag}") and folder.parent != root:
            return folder.parents[tag.count("/") + 1], {tag: f"{tag}/{folder.name}"}  # tensorboardX's
    if folder != root and folder.name in _KERAS_PARTS:
        return folder.parent, {tag: f"{folder.name}/{tag}" for tag in tags}
    return folder, {tag: tag for tag in tags}


def of_event_file(file: Path) -> Log:
    if scalars := _scalars([file]):
        return _log_of(file, scalars)
    raise InputError(f"{file}: there are no scalars in it.")


def _log_of(source: Path, scalars: list[_Scalar]) -> Log:
    table = pd.DataFrame(scalars, columns=["tag", "step", "value"], index=range(1, len(scalars) + 1))
    (log,) = logs_in(source, table.fillna({"value": math.inf}), "step")  # pandas takes NaN for an empty cell
    log.chronological = True
    for name in ("epoch", "train/epoch"):
        log.curves.pop(name, None)
    by_epoch = [name for name in log.curves if re.match(r"((train|validation)/)?epoch_", name)]
    if any(name.endswith("epoch_loss") for name in by_epoch) and log.curves[by_epoch[0]].step.diff().max() == 1:
        if others := len(log.curves) - len(by_epoch):
            log.account.append(f"Left out {others} curves that Keras logs against batches, not epochs.")
        log.counter, log.curves = "epoch", {name: log.curves[name] for name in by_epoch}
    return log


def _scalars(files: list[Path]) -> list[_Scalar]:
    """Read the scalars in event files. A file that is cut short, as while it is being written, gives what it has."""
    try:
        from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader
        from tensorboard.util.tensor_util import make_ndarray
    except ImportError:
        raise InputError(f'{files[0]}: reading events needs an extra: pip install ".[tensorboard]"') from None
    rows: list[_Scalar] = []
    with Bar("Events", sum(file.stat().st_size for file in files)) as bar:
        read = 0
        for file in files:
            try:
                for count, event in enumerate(LegacyEventFileLoader(str(file)).Load()):
                    read += event.ByteSize() + 16  # each is framed by its length and two checksums
                    if event.HasField("session_log") and event.session_log.status == event.session_log.START:
                        rows = [row for row in rows if row[1] < event.step]  # a restart disowns what came after
                    for value in event.summary.value:
                        if value.HasField("simple_value"):
                            rows.append((value.tag, event.step, value.simple_value))
                        elif value.HasField("tensor") and _is_scalar(value):
                            rows.append((value.tag, event.step, float(make_ndarray(value.tensor))))
                    if count % 10_000 == 0:
                        bar.update(read)
            except Exception as error:  # tensorboard's and protobuf's errors share no base
                raise InputError(f"{file}: not a readable event file ({error}).") from None
    return rows


def _is_scalar(value: Any) -> bool:
    is_settings = value.metadata.plugin_data.plugin_name == "hparams"
    return not (value.tensor.tensor_shape.dim or value.tensor.string_val or is_settings)
