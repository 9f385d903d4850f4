"""The work of `folscope why`, in order. What is already in the folder is not done again."""

import os
from functools import partial
from pathlib import Path

from folscope.analysis.history import History
from folscope.errors import InputError, holds_another
from folscope.experiments.causes import planning, trials
from folscope.experiments.causes.curve_probe import CurveProbe
from folscope.experiments.causes.planning import Machines, Request
from folscope.experiments.causes.what import what_changed
from folscope.experiments.causes.where import where_it_changed
from folscope.experiments.runs import replay
from folscope.experiments.runs.measuring import model_at
from folscope.experiments.runs.stored_config import require_given
from folscope.experiments.sweeps import cluster, launch
from folscope.model.models import copy_of
from folscope.model.parts import components
from folscope.store import extensions
from folscope.store.config_files import Settings, Table, settings_table
from folscope.store.corpus_folder import Corpus
from folscope.store.extensions import UsersCode
from folscope.store.files import claim, refuse_if_occupied, write_array
from folscope.store.run_folder import RunFolder, has_begun_training
from folscope.store.sections import differences, validated
from folscope.store.why_folder import WHY, Question, WhyFolder, WhyInfo
from folscope.training import checkpoints, machine
from folscope.training.world import World, device_for


class Inquiry:
    """One `why`, checked and planned. Making it writes nothing.

    With a `stored` question, the transition is not looked for again, so the run may have gone on since.
    """

    def __init__(
        self,
        run: Path,
        request: Request,
        out: Path,
        settings: Settings = (),
        moved_corpus: Path | None = None,
        stored: Question | None = None,
    ) -> None:
        self.history, self.run = History.read(run), RunFolder(run)
        self.corpus: Corpus = self.run.corpus(moved_corpus)
        machines = validated(Machines, settings_table(settings), "--set")
        self.slurm, self.run.code = machines.slurm, UsersCode(task=machines.task, model=machines.model)
        if not list(components(model_at(self.run, None, device_for("auto")))):
            raise InputError(f"{run}: no module of its model stands for a layer. Train with some in model.points.")
        self.training = replay.training_of(self.run, machines.train.model_dump(exclude_none=True))
        self.users_probe = extensions.load(request.probe) if callable(request.probe) else request.probe
        self.curve_probe = CurveProbe(self.history, self.corpus, request.curve, self.users_probe, self.run.code)
        if stored and not extensions.may_be_same(stored.probe_code or "", self.curve_probe.probe.code or ""):
            raise InputError(f"{out}: its probe has changed since the question was asked. Ask again, in a new folder.")
        question = stored or planning.question_of(self.history, self.curve_probe, request)
        self.folder = WhyFolder(out)
        self.info = _earlier_info(self.folder, question) or WhyInfo(question=question)
        self.info.run = os.path.relpath(run.resolve(), out.resolve())
        self.groups = planning.groups_of(self.run, self.corpus, question, request.groups)
        self._add_to_earlier_trials(request.orders)

    def _add_to_earlier_trials(self, orders: int) -> None:
        """Keep whatever has been tried in the report, and in the correction for multiple comparisons."""
        waiting = {trial.name for trial in self.folder.waiting(self.info)}
        tried = [trial for trial in self.info.trials if trial.name not in waiting]
        earlier = {trial.group.name.lower(): trial.group for trial in tried}
        self.groups = [(group, ratios) for group, ratios in self.groups if group.name.lower() not in earlier]
        if earlier:
            names = [group.name for group in self.info.groups if group.name.lower() in earlier]
            self.groups[:0] = planning.groups_of(self.run, self.corpus, self.info.question, names)
        self.info.groups = [group for group, _ in self.groups]
        self.info.orders = max([orders, *(trial.order for trial in tried)])

    def cost(self, jobs: int | None, on_slurm: bool) -> str:
        """Describe the question, the groups and the time that the remaining work will take."""
        question, waiting = self.info.question, len(self.folder.waiting(self.info))
        kind = "transition" if question.detected else "gradual change, half-way"
        model = model_at(self.run, None, self._world(on_slurm).device)
        at_once = max(1, (jobs or waiting) if on_slurm else launch.slots(jobs, self.training.device != "cpu"))
        return "\n".join(
            [
                f'The curve "{question.curve}" passes {question.level:.3g} at step {question.step:,.0f} ({kind}).',
                "Groups: " + ", ".join(f"{group.name} ({group.share:.1%})" for group in self.info.groups) + ".",
                planning.cost(self.history, self.curve_probe, model, question, waiting, self._must_replay(), at_once),
            ]
        )

    def carry_out(self, jobs: int | None, on_slurm: bool) -> None:
        """Replay the transition and run the trials, as far as the folder lacks them."""
        slurm = None
        if on_slurm:
            devices: set[str] = {self.training.device}
            slurm = cluster.SlurmExecutor(self.slurm, self.folder.path / "slurm", devices, jobs, most_gpus=1)
        self.corpus.verify()
        with claim(self.folder.path, WHY):
            self.folder.save(self.info)
            if self._must_replay():
                self._replay(self._world(on_slurm))
                self.folder.save(self.info)
            for group, ratios in self.groups:
                if ratios is not None:
                    write_array(self.folder.ratios_file(group), ratios)
            failures = self._run_trials(jobs, slurm)
        if waiting := self.folder.waiting(self.info):
            raise InputError(
                " ".join([f"{len(waiting)} trials did not finish.", *failures[:1], "Run again to resume."])
            )

    def _world(self, on_slurm: bool) -> World:
        return World(device_for("auto" if on_slurm else self.training.device))  # a login node may have no GPU

    def _must_replay(self) -> bool:
        return self.info.where is None or not checkpoints.nearest(self.folder.start, self.info.question.at)

    def _replay(self, world: World) -> None:
        """Store the trials' first state, and compare the models on either side of the transition."""
        question, models = self.info.question, {}
        machine.require_compiler(self.training, world.device)
        steps = {question.at, question.before, question.after}
        self.info.notes = []
        for state in replay.replay(self.run, self.corpus, steps, self.training, world, self.info.notes):
            models[state.step] = copy_of(state.model)
            if state.step == question.at:
                if not question.sign * (self.curve_probe(state.model, state.step) - question.level) < 0:
                    (self.folder.path / WHY).unlink()
                    raise InputError(
                        f"At step {question.at:,} the curve is beyond {question.level:.3g} already. Give another --at."
                    )
                checkpoints.save(state, self.folder.start)
        before, after = models[question.before], models[question.after]
        self.info.what = what_changed(self.curve_probe, before, after)
        self.info.where = where_it_changed(self.curve_probe, before, after, question)

    def _run_trials(self, jobs: int | None, slurm: cluster.SlurmExecutor | None) -> list[str]:
        """Run the waiting trials, and return a line for each job that failed."""
        out, waiting = self.folder.path.resolve(), self.folder.waiting(self.info)
        job = trials.TrialJob(
            self.run.path.resolve(), self.corpus.folder.resolve(), out, self.training, self.users_probe, self.run.code
        )
        on_gpu = self.training.device != "cpu"
        slots = min(launch.slots(jobs, on_gpu), len(waiting))
        if not waiting:
            return []
        if slurm:
            work = {trial.name: [trial] for trial in waiting}
        elif slots == 1:
            trials.carry_out(job, waiting)
            return []
        else:
            work = {f"worker-{number}": waiting for number in range(slots)}
        todo = [
            launch.python_job(name, partial(trials.carry_out, job, its), out / name, out / "logs" / f"{name}.log")
            for name, its in work.items()
        ]
        total = len(self.info.trials)
        progress = launch.Progress("trials", total, count_done=lambda: total - len(self.folder.waiting(self.info)))
        return launch.carry_out(todo, slurm or launch.LocalExecutor(slots, on_gpu), progress)


def stored_inquiry(out: Path, asked: Table, moved_corpus: Path | None = None) -> Inquiry:
    """Return the inquiry that continues a folder. Beside the settings of `why`, `asked` may have `run` and `probe`."""
    info, settings = WhyFolder(out).info(), dict(asked)
    question, probe = info.question, settings.pop("probe", None)
    if "run" in settings:
        run = Path(str(settings.pop("run"))).expanduser()
    elif info.run is None or not has_begun_training(run := (out / info.run).resolve()):
        raise InputError(f"{out}: it does not know where the run that it explains is. Give that with --set run=DIR.")
    if RunFolder(run).info.identity != question.run:
        raise InputError(f"{run}: not the run that {out} explains. Give that with --set run=DIR.")
    if question.probe_code and probe is None:
        require_given(out, {"probe": "FILE.py:function"})
    request = Request(question.curve, groups=[group.name for group in info.groups], orders=info.orders, probe=probe)
    return Inquiry(run, request, out, settings, moved_corpus, question)


def _earlier_info(folder: WhyFolder, question: Question) -> WhyInfo | None:
    refuse_if_occupied(folder.path, WHY)
    if not (folder.path / WHY).exists():
        return None
    info = folder.info()
    if changed := differences(info.question.model_dump(), question.model_dump()):
        raise holds_another(folder.path, "a different `why` analysis", changed[:3])
    return info
