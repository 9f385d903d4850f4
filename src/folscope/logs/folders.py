"""The runs in a folder of TensorBoard events or of Hugging Face's Trainer."""

import math
import re
from pathlib import Path
from typing import Any

import pandas as pd

from folscope import reading
from folscope.errors import InputError
from folscope.logs.formats import of_json
from folscope.logs.log import Log
from folscope.logs.long_table import logs_in
from folscope.progress import Bar, say

EVENTS = "*tfevents*"
TRAINER_STATE = "trainer_state.json"
_TRAINER_SETTINGS = ("max_steps", "train_batch_size")
_KERAS_PARTS = ("train", "validation")  # the subfolders of one run
_Scalar = tuple[str, int, float]  # tag, step, value


def logs_under(folder: Path, step_column: str | None) -> list[Log]:
    """A Trainer's state holds all that its events do, so those are not read as a second run."""
    states = {file.parent for file in folder.rglob(TRAINER_STATE)}
    trainers = sorted({path.parent if path != folder and _checkpoint_step(path) else path for path in states})
    logs = [log for trainer in trainers for log in of_trainer(_furthest_state(trainer), trainer, step_column)]
    events = [file for file in sorted(folder.rglob(EVENTS)) if not any(map(file.is_relative_to, trainers))]
    if not logs and not events:
        raise InputError(f"{folder}: holds no run.json, sweep.json, TensorBoard events or {TRAINER_STATE}.")
    return logs + _runs_of_events(folder, [file for file in events if file.is_file()])


def _checkpoint_step(folder: Path) -> int:
    match = re.fullmatch(r"checkpoint-(\d+)", folder.name)
    return int(match[1]) if match else 0


def _furthest_state(folder: Path) -> Path:
    """The state beside the checkpoints is only written at the end of a call to train, so a resumed run outgrows it."""
    checkpoints = sorted(folder.glob(f"checkpoint-*/{TRAINER_STATE}"), key=lambda file: _checkpoint_step(file.parent))

    def last_step(file: Path) -> float:
        steps = of_json(file, _content(file)).get("step", pd.Series([0]))
        return float(pd.to_numeric(steps, errors="coerce").max())

    return max([*folder.glob(TRAINER_STATE), *checkpoints[-1:]], key=last_step)


def _content(file: Path) -> Any:
    return reading.json_value(reading.text(file), file)


def of_trainer(file: Path, source: Path, step_column: str | None) -> list[Log]:
    state = _content(file)
    logs = logs_in(file, of_json(file, state), step_column)
    for log in logs:
        log.source = log.source.replace(str(file), str(source), 1)
        log.chronological = True
        log.settings |= {key: state[key] for key in _TRAINER_SETTINGS if key in state}
    return logs


def _runs_of_events(root: Path, files: list[Path]) -> list[Log]:
    files_of: dict[Path, list[Path]] = {}
    for file in files:
        files_of.setdefault(file.parent, []).append(file)
    runs: dict[Path, list[_Scalar]] = {}
    for folder, own_files in files_of.items():
        scalars = _scalars(own_files)
        run, names = _place_of(root, folder, {tag for tag, _, _ in scalars})
        runs.setdefault(run, []).extend((names[tag], step, value) for tag, step, value in scalars)
    filled = {run: scalars for run, scalars in runs.items() if scalars}
    if runs and not filled:
        raise InputError(f"{root}: there are no scalars in it.")
    for run in runs:
        if not any(other.is_relative_to(run) for other in filled):
            say(f"{run}: there are no scalars in it, so it is left out.")
    return [_log_of(run, scalars) for run, scalars in filled.items()]


def _place_of(root: Path, folder: Path, tags: set[str]) -> tuple[Path, dict[str, str]]:
    """The run that a folder of events belongs to, and the name there of each of its tags."""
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
    """A file that is cut short, as while it is being written, gives what it has."""
    try:
        from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader
        from tensorboard.util.tensor_util import make_ndarray
    except ImportError:
        raise InputError(
            f'{files[0]}: reading TensorBoard events needs an extra: pip install ".[tensorboard]"'
        ) from None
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
