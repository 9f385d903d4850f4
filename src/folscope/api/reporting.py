"""A report, with the study's part and the user's claims in it."""

import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from folscope.analysis.arms import Arm, read_arms
from folscope.analysis.generalisation import is_map, map_of
from folscope.analysis.goals import costs_of
from folscope.analysis.history import History
from folscope.analysis.laws import law_of
from folscope.analysis.logs.opening import arms_in, is_folscopes, short_paths
from folscope.analysis.verdicts import Judged, judge
from folscope.api.trying import examples_for
from folscope.errors import InputError
from folscope.experiments.runs.seen import batches_of, note_rules_seen
from folscope.progress import say
from folscope.report import comparisons, grid_figures
from folscope.report.chapters import Additions, Chapter, ClaimSection, title_of
from folscope.report.figure import Figure
from folscope.report.page import write_report
from folscope.report.transcripts import presentation_of, rule_names_of
from folscope.store import extensions
from folscope.store.extensions import UserFunction
from folscope.store.files import in_turn, is_readable_json, read_json, write_json
from folscope.store.report_folder import VERDICTS, ReportFolder
from folscope.store.run_info import Scored, Trained
from folscope.store.sweep_folder import is_sweep, read_sweep_info, unpacked

STUDY = "study"  # in a config's `claims`


def users_claims(references: Sequence[Any]) -> list[UserFunction]:
    """Load a user's claims. Do so before any training, so that a mistake in naming one costs nothing."""
    claims = [extensions.load(reference) for reference in references if reference != STUDY]
    names = [claim.name for claim in claims]
    for name in names:
        if names.count(name) > 1 or not name.isidentifier():
            raise InputError(f'A claim is named after its function, and "{name}" is taken or not a name. Rename it.')
    return claims


def report(
    folders: Sequence[Path],
    out: Path | None = None,
    study: bool = False,
    claims: Sequence[UserFunction] = (),
    step_column: str | None = None,
    pattern: str | None = None,
) -> Path:
    """Write a report and return its path. `study` shows the study's claims. Verdicts on a user's claims are kept."""
    arms, notes = arms_in(folders, step_column, pattern)
    notes = _without_local_paths(folders, arms, notes)
    _recall_rules_seen(arms)
    if out is None and not is_folscopes(folders[0]):
        out = Path(f"{folders[0].resolve().stem}-report")
    out = out or (folders[0] if len(folders) == 1 else folders[0] / "comparison")
    is_own_folder = is_folscopes(out) and {folder.resolve() for folder in folders} == {out.resolve()}
    sources = () if is_own_folder else folders
    ReportFolder(out, sources)  # refuses before even a lock is left there
    with in_turn(out, "report"):
        folder = ReportFolder(out, sources)
        if claims:
            judge_and_store(claims, arms, folder)
        sections = [ClaimSection("Your claims", _stored_verdicts(arms, folder, notes))]
        title = ", ".join(source.resolve().name for source in folders)
        additions = _additions(folders, arms, sections, notes, study)
        reading = {"--step-column": step_column, "--pattern": pattern}
        options = [word for option, value in reading.items() if value for word in (option, value)]
        additions = replace(additions, plot_arguments=[*additions.plot_arguments, *options])
        return write_report(arms, title, folder, additions)


def live_report(source: Path, out: Path) -> Path:
    """Write the page into a scratch folder, taking no lock and writing nothing in `source`, which is in training."""
    arms, notes = read_arms([source])
    sections = [ClaimSection("Your claims", _stored_verdicts(arms, ReportFolder(source), notes))]
    additions = _additions([source], arms, sections, notes, study=False)
    return write_report(arms, source.resolve().name, ReportFolder(out, is_live=True), additions)


def _recall_rules_seen(arms: Sequence[Arm]) -> None:
    """Work out the rules seen by runs that did not record them. Without its corpus, a run calls no rule trained."""
    for run in arms[0].runs:
        is_unrecorded = isinstance(run.info, Trained) and run.info.first_seen is None
        if run.folder and is_unrecorded and "corpus" in run.info.identity:
            with suppress(InputError):
                corpus = run.folder.corpus()
                note_rules_seen(run.folder, corpus, batches_of(run.folder, corpus))


def _without_local_paths(sources: Sequence[Path], arms: Sequence[Arm], notes: list[str]) -> list[str]:
    """Name each log by no more of its path than tells it from the others, since a page is sent to other people."""

    def shortened(text: str) -> str:
        for source, short in zip(sources, short_paths(sources), strict=True):
            text = text.replace(str(source), short) if source.parts[1:] else text
        return text

    for run in (run for arm in arms for run in arm.runs):
        if isinstance(run.info, Scored) and run.folder is None:
            run.info.model = shortened(run.info.model)
            run.info.notes = list(map(shortened, run.info.notes))
    return list(map(shortened, notes))


def _additions(
    folders: Sequence[Path], arms: Sequence[Arm], sections: list[ClaimSection], notes: list[str], study: bool
) -> Additions:
    run, tasks = arms[0].first, _tasks_of(arms[0].first)
    is_of_corpus = not tasks and (run.is_trained or bool(run.sets))
    if study and not (is_of_corpus and run.is_trained):
        notes.append("The study's claims are about training on its corpus, so they are not judged here.")
    if is_of_corpus:
        from folscope.study.page import corpus_page, verdict_section

        if isinstance(info := run.info, Trained):
            sections.append(verdict_section.section(arms, study or STUDY in info.claim_sets, notes))
        additions = corpus_page.additions(arms, rule_names_of(["corpus"]))
    else:
        additions = _of_tasks(tasks)
    if tasks and "test" in run.sets:  # with problems.without, they are more than new
        additions = replace(additions, wording={**additions.wording, "new problems": run.sets["test"].label})
    if len(folders) == 1 and is_sweep(sweep := unpacked(folders[0])):
        additions = replace(additions, chapters=[*_of_sweep(sweep, arms, notes), *additions.chapters])
    sources = short_paths(folders)
    commands = _commands(run, folders[0], sources[0])
    return replace(additions, plot_arguments=sources, sections=sections, notes=notes, tasks=tasks, commands=commands)


def _commands(run: History, source: Path, short: str) -> list[str]:
    """Return commands that put a question to a run's model. `short` is what the page calls the run's source."""
    if run.folder is None or not run.folder.path.resolve().is_relative_to(source.resolve()):
        return []
    path = Path(short, run.folder.path.resolve().relative_to(source.resolve())).as_posix()
    return [shlex.join(["folscope", command, path, text]) for command, text in examples_for(run.folder).items()]


def _tasks_of(run: History) -> list[str]:
    """Return the tasks that are functions, of a run or of the run that was scored. A user's is NAME:HASH."""
    scored = run.info.identity.get("model")
    identity = scored if not run.is_trained and isinstance(scored, dict) else run.info.identity
    return [] if "corpus" in identity else list(identity.get("task", ()))


def _of_tasks(tasks: Sequence[str]) -> Additions:
    names = [task.partition(":")[0] for task in tasks]
    presentations = list(map(presentation_of, tasks))
    are_built_in = bool(tasks) and names == list(tasks)
    wording = {}
    step_parts = [presentation.step_parts for presentation in presentations if presentation.step_parts]
    if are_built_in and len(step_parts) == 1:  # no other has steps
        wording = dict(zip(["a step's first word", "a step's later words"], step_parts[0], strict=True))
    rules = rule_names_of(tasks)
    return Additions(
        data=f"the task{'s' if names[1:] else ''} {' and '.join(names)}",
        titles={code: title_of(code, rules) for code in rules},
        wording=wording,
        transcript_key=" ".join(presentation.key for presentation in presentations if presentation.key),
    )


def _of_sweep(folder: Path, arms: Sequence[Arm], notes: list[str]) -> list[Chapter]:
    """Return a sweep's map, goal and law. One that cannot be made becomes a note, and does not cost the page."""
    sweep, chapters = read_sweep_info(folder), []
    if is_map(sweep.grid):
        with _noted("There is no map of generalisation.", notes):
            chapters.append(grid_figures.map_chapter(map_of(arms, sweep.grid, sweep.out_of)))
    if sweep.goal:
        with _noted("The goal cannot be timed.", notes):
            chapters.append(comparisons.goal_chapter(arms, costs_of(arms, sweep.goal)))
    if sweep.law:
        with _noted("There is no law.", notes):
            chapters.append(grid_figures.law_chapter(law_of(arms, sweep.grid, sweep.law)))
    elif sweep.grid and not is_map(sweep.grid):
        notes.append("To fit a law to this grid, run the sweep's command again with --set law.curve=NAME.")
    return chapters


def leading_figure(sources: Sequence[Path], arms: Sequence[Arm]) -> Figure | None:
    """Return the figure that `folscope plot` draws without a curve, and say its answer.

    That is a grid's map, or else the ladders, or pass@k, which comes first if a run learns from its own attempts.
    """
    sweep = read_sweep_info(unpacked(sources[0])) if len(sources) == 1 and is_sweep(unpacked(sources[0])) else None
    if sweep and is_map(sweep.grid):
        chapter: Chapter | None = grid_figures.map_chapter(map_of(arms, sweep.grid, sweep.out_of))
    elif any(arm.curves("attempts/reward") for arm in arms):
        chapter = comparisons.tries_chapter(arms) or comparisons.reach_chapter(arms)
    else:
        chapter = comparisons.reach_chapter(arms) or comparisons.tries_chapter(arms)
    if chapter is None:
        return None
    say(" ".join([*chapter.answer, chapter.text]))
    return next(figure for figure in chapter.figures if isinstance(figure, Figure))


@contextmanager
def _noted(failure: str, notes: list[str]) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        notes.append(f"{failure} {error}")
        say(notes[-1])


def conclude(folder: Path, claims: Sequence[UserFunction], with_report: bool) -> None:
    """Judge a user's claims at the end of a run or a sweep, and write its report if that is wanted."""
    if with_report:
        report([folder], claims=claims)
    elif claims:
        with in_turn(folder, "report"):
            judge_and_store(claims, read_arms([folder])[0], ReportFolder(folder))


def judge_users_claim(claim: UserFunction, arms: Sequence[Arm]) -> Judged:
    """Judge a user's claim, and turn its failure into one line."""
    with extensions.wrap_user_errors(f'The claim "{claim.name}" failed'):
        return judge(claim.function, arms)


def judge_and_store(claims: Sequence[UserFunction], arms: Sequence[Arm], out: ReportFolder) -> None:
    """Judge claims and store the verdicts, so that drawing a folder's report never runs code that it names."""
    path = out.path / VERDICTS
    stored = read_json(path) if out.has(VERDICTS) and is_readable_json(path) else {}
    for claim in claims:
        judged = judge_users_claim(claim, arms)
        stored[judged.name] = {"code": claim.code, "runs": _extent(arms), "judged": judged}
    write_json(out.file(VERDICTS), stored)


def _extent(arms: Sequence[Arm]) -> list[list[Any]]:
    """Summarise the runs in a way that changes when their records do."""
    return [
        [run.seed, run.last_step, len(run.frame), sorted(probe.code for probe in run.info.user_probes.values())]
        for arm in arms
        for run in arm.all_runs
    ]


def _stored_verdicts(arms: Sequence[Arm], out: ReportFolder, notes: list[str]) -> list[Judged]:
    path = out.path / VERDICTS
    verdicts = []
    try:
        for name, stored in read_json(path).items() if out.has(VERDICTS) else ():
            if stored["runs"] == _extent(arms):
                verdicts.append(TypeAdapter(Judged).validate_python(stored["judged"]))
            else:
                notes.append(
                    f"The records have changed since your claim {name} was judged. Give it again, with --claim."
                )
    except (AttributeError, KeyError, TypeError, ValidationError):
        raise InputError(f"{path}: the file is damaged. Delete it, and give your claims again with --claim.") from None
    return verdicts
