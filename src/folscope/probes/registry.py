"""The probes by name, and a user's own."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from folscope.data.inspection import required_tasks
from folscope.data.lookup import known_tasks
from folscope.errors import InputError
from folscope.probes import (
    accuracy,
    circuits,
    hessian,
    ladders,
    learning_coefficient,
    linear,
    loss,
    pass_at_k,
    representations,
)
from folscope.probes.interface import OPTIONS, Probe
from folscope.store import extensions, plugins
from folscope.store.corpus_folder import Corpus
from folscope.store.migrations import refuse_retired
from folscope.store.sections import suggestion

_OWN = {
    probe.name: probe
    for probe in [
        accuracy.PROBE,
        ladders.PROBE,
        pass_at_k.PROBE,
        loss.PROBE,
        circuits.PROBE,
        linear.PROBE,
        learning_coefficient.PROBE,
        hessian.PROBE,
        representations.RANK,
        representations.CKA,
    ]
}
# A user's probe may be named after a later built-in one, but not after these.
FIRST_RELEASED = ("train", "loss", "dyck", "dyck-controls", "pairs", "generation", "circuits", "knockout", "samples")


def built_in() -> list[str]:
    """Return the names of the engine's probes and of all plugins'."""
    return [*_OWN, *plugins.names("probes"), *plugins.names("statement-probes")]


def reads_statements(reference: Any) -> bool:
    """Say, without importing it, whether a probe needs sets of statements, which a task that is a function lacks."""
    return extensions.is_built_in(reference) and reference in plugins.names("statement-probes")


def find(reference: Any) -> Probe:
    """Return the probe for a built-in one's name, for "FILE.py:function", or for a function."""
    if extensions.is_built_in(reference):
        refuse_retired(reference)
        if reference not in built_in():
            raise InputError(f'There is no probe "{reference}". {suggestion(reference, built_in())}')
        if reference in _OWN:
            return _OWN[reference]
        return plugins.load("statement-probes" if reads_statements(reference) else "probes", reference)
    user = extensions.load(reference)
    if user.name in FIRST_RELEASED or not user.name.isidentifier():
        raise InputError(f'A probe is named after its function, and "{user.name}" is taken or not a name. Rename it.')
    return Probe(user.name, user.function, code=user.code, origin=reference, **getattr(user.function, OPTIONS, {}))


def for_tasks(probe: Probe, corpus: Corpus | None, references: Sequence[Any]) -> Probe:
    """Make a probe that reads a user's labels or judge count as the user's, so that an edit starts its curves again."""
    code: list[object] = []
    if probe.reads_labels:
        code += [task.labels for task in required_tasks(corpus, references) if task.is_users]
    if corpus and any(about["users_judge"] for about in corpus.tasks.values()) and probe.reads_judge(corpus):
        code += [task.judge for task in known_tasks(corpus, references) if task.is_users]
    return replace(probe, code=extensions.source_hash(*code)) if code else probe


def distinct(probes: Iterable[Probe]) -> list[Probe]:
    """Drop a probe's repeats, and refuse two different probes of one name."""
    by_name: dict[str, Probe] = {}
    for probe in probes:
        if by_name.setdefault(probe.name, probe).origin != probe.origin:
            raise InputError(f'Two different probes are named "{probe.name}", and would share a curve. Rename one.')
    return list(by_name.values())
