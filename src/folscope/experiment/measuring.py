"""Probes applied to a model, and their results stored. What is already stored is not measured again."""

from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow.parquet as pq

from folscope.errors import InputError
from folscope.probes import loss
from folscope.probes.catalogue import SAMPLES, Probe
from folscope.probes.subject import Subject, measured
from folscope.store.files import atomic
from folscope.store.records import Record
from folscope.store.run import RunFolder
from folscope.store.shards import TokenStream


def measure(folder: RunFolder, probe: Probe, subject: Subject) -> None:
    baseline = f"{probe.name}-baseline"
    if probe.baseline and not folder.records_file(baseline, 0).exists():
        folder.record(baseline, 0, measured(probe.baseline, subject))
    if not folder.records_file(probe.name, subject.step).exists():
        if probe.name == SAMPLES:
            store_losses(folder, subject, loss.samples(subject))
        records = measured(probe.measure, subject)
        if not all(isinstance(record, Record) for record in records):
            raise InputError(f'The probe "{probe.name}" must yield folscope.Record objects.')
        folder.record(probe.name, subject.step, records)


def store_losses(folder: RunFolder, subject: Subject, examples: loss.Prepared) -> None:
    """Each token's loss, and each example's."""
    paths = [folder.losses_file(of, examples.name, subject.step) for of in ("tokens", "examples")]
    if not paths[-1].exists():
        for path, table in zip(paths, measured(lambda own: loss.tables(own, examples), subject), strict=True):
            with atomic(path) as partial:
                pq.write_table(table, partial)


def tokens_in(streams: Iterable[TokenStream], vocabulary: int) -> Sequence[int]:
    present = np.full(vocabulary, False)
    for shard in (shard for stream in streams for shard in stream):
        present[shard.tokens] = True
    return np.flatnonzero(present).tolist()
