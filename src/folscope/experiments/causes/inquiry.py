"""The work of `folscope why`, in order. What is already in the folder is not done again."""

import copy
from functools import partial
from pathlib import Path

from folscope.analysis.history import History
from folscope.errors import InputError
from folscope.experiments.causes import planning, trials
from folscope.experiments.causes.curve_probe import CurveProbe
from folscope.experiments.causes.planning import Machines, Request
from folscope.experiments.causes.what import what_changed
from folscope.experiments.causes.where import where_it_changed
from folscope.experiments.runs import replay
from folscope.experiments.sweeps import cluster, launch
from folscope.model import weights
from folscope.store import extensions
from folscope.store.config_files import Settings, settings_table
from folscope.store.corpus_folder import Corpus
from folscope.store.files import claim, refuse_if_occupied, write_array
from folscope.store.sections import differences, validated
from folscope.store.why_folder import WHY, Question, WhyFolder, WhyInfo
from folscope.training import checkpoints, machine
from folscope.training.world import World, device_for


class Inquiry:
    """Making one checks all that can be checked, and writes nothing."""

    def __init__(
        self, run: History, request: Request, out: Path, settings: Settings = (), moved_corpus: Path | None = None
    ) -> None:
        assert run.folder is not None
        self.history, self.run = run, run.folder
        self.corpus: Corpus = self.run.corpus(moved_corpus)
        machines = validated(Machines, settings_table(settings), "--set")
        self.slurm, self.tasks = machines.slurm, machines.task
        self.training = replay.training_of(self.run, machines.train.model_dump(exclude_none=True))
        self.users_probe = extensions.load(request.probe) if callable(request.probe) else request.probe
        self.curve_probe = CurveProbe(run, self.corpus, request.curve, self.users_probe, self.tasks)
        question = planning.question_of(run, self.curve_probe, request)
        self.folder = WhyFolder(out)
        self.info = _earlier_info(self.folder, question) or WhyInfo(question=question)
        self.groups = planning.groups_of(self.run, self.corpus, question, request.groups)
        self._add_to_earlier_trials(request.orders)

    def _add_to_earlier_trials(self, orders: int) -> None:
        """Whatever has been tried stays in the report, and in the correction for multiple comparisons."""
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
        question, waiting = self.info.question, len(self.folder.waiting(self.info))
        kind = "transition" if question.detected else "gradual change, half-way"
        model = weights.load(self.run.snapshot(None)).to(self._world(on_slurm).device)
        at_once = max(1, waiting if on_slurm else launch.slots(jobs, self.training.device != "cpu"))
        return "\n".join(
            [
                f'The curve "{question.curve}" passes {question.level:.3g} at step {question.step:,.0f} ({kind}).',
                "Groups: " + ", ".join(f"{group.name} ({group.share:.1%})" for group in self.info.groups) + ".",
                planning.cost(self.history, self.curve_probe, model, question, waiting, self._must_replay(), at_once),
            ]
        )

    def carry_out(self, jobs: int | None, on_slurm: bool) -> None:
        devices: set[str] = {self.training.device}
        slurm = (
            cluster.SlurmExecutor(self.slurm, self.folder.path / "slurm", devices, most_gpus=1) if on_slurm else None
        )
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
        """For the trials' first state, and for the models on either side of the transition."""
        question, models = self.info.question, {}
        machine.require_compiler(self.training, world.device)
        steps = {question.at, question.before, question.after}
        self.info.notes = []
        for state in replay.replay(self.run, self.corpus, steps, self.training, world, self.info.notes):
            models[state.step] = copy.deepcopy(state.model).eval()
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
        """Returns a line for each job that failed."""
        out, waiting = self.folder.path.resolve(), self.folder.waiting(self.info)
        job = trials.TrialJob(
            self.run.path.resolve(), self.corpus.folder.resolve(), out, self.training, self.users_probe, self.tasks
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


def _earlier_info(folder: WhyFolder, question: Question) -> WhyInfo | None:
    refuse_if_occupied(folder.path, WHY)
    if not (folder.path / WHY).exists():
        return None
    info = folder.info()
    if changed := differences(info.question.model_dump(), question.model_dump()):
        raise InputError(
            f"{folder.path}: holds a different `why` analysis: {'; '.join(changed[:3])}. Choose another folder."
        )
    return info
