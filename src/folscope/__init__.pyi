from .analysis.curves import Curve
from .analysis.detector.phases import transitions
from .analysis.verdicts import Experiment
from .api.commands import resume, run, score, sweep
from .api.results import Run, Sweep, open_run, open_sweep
from .api.watching import watch
from .data.definition import Example, task
from .errors import InputError, Untestable
from .model.gpt import GPT
from .model.layout import HookPoint
from .probes.interface import probe
from .probes.learning_coefficient import SGLD
from .probes.subject import Subject
from .store.declarations import Metric
from .store.records import Record

__all__ = [
    "GPT",
    "SGLD",
    "Curve",
    "Example",
    "Experiment",
    "HookPoint",
    "InputError",
    "Metric",
    "Record",
    "Run",
    "Subject",
    "Sweep",
    "Untestable",
    "open_run",
    "open_sweep",
    "probe",
    "resume",
    "run",
    "score",
    "sweep",
    "task",
    "transitions",
    "watch",
]
