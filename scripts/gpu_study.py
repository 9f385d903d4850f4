"""The study at its own size, on whatever GPU time there is. Each call goes on down one list of runs.

`run` leaves in OUT an archive of each sweep's records so far. `keep` adds those to results/, and prints the verdicts.

The manual's times are calculated from the records of an H200. Training is taken at 513K tokens a second: 230 s for
paper-early, and 960 s each for paper-tenth and paper-1000. On a shared card, a point of `loss` and `dyck` took 1.2 s,
one of `circuits` 1.3 s, and the baselines 10 s. Start-up and compiling were not timed.
"""

import argparse
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from fnmatch import fnmatch
from pathlib import Path
from typing import NamedTuple

import gpu_bundle

SCRIPTS = Path(__file__).resolve().parent
RESULTS = SCRIPTS.parent / "results"
SWEEPS = ("paper-early", "paper-tenth", "paper-1000")
PILOT = "paper-120"  # its records sized paper-early. They are merged and judged, but it is not on the list
CHECKS = "gpu-checks.json"
SECONDS_BETWEEN_ARCHIVES = 30
SECONDS_TO_ARCHIVE = 10  # kept free at the end of a call
CONTROL_SEEDS = 3  # as a verdict on the inversion needs

TINY = {"model.layers": 2, "model.heads": 2, "model.width": 16, "model.context": 64, "train.device": "cpu"}
TINY |= {"corpus.tokens": 20_000, "corpus.schemas": 10, "corpus.proofs": 2, "corpus.tokenizer": "logic"}
TINY |= {"corpus.vocabulary": 400, "eval.examples": 8, "eval.per_rule": 1, "eval.dyck_strings": 2}
TINY |= {"eval.dyck_types": 1, "eval.dyck_depths": 4, "probes.cheap_points": 3, "probes.expensive_points": 1}
TINY |= {"probes.first_step": 2, "train.steps": 12, "train.warmup": 6, "train.rate": 0.03, "train.batch": 4}
TINY_SWEEPS = {
    "paper-early": {"train.stop_at": 3},
    "paper-tenth": {"train.stop_at": 12, "train.batch": 2},
    "paper-1000": {"train.stop_at": 6},
}


class PlannedRun(NamedTuple):
    sweep: str
    arm: str
    seed: int

    @property
    def name(self) -> str:
        return f"{self.arm}-seed{self.seed}"

    @property
    def path(self) -> str:
        return f"{self.sweep}/{self.name}"


def planned_runs(seeds: int, only: str) -> list[PlannedRun]:
    """The short sweep has all its seeds first, since fewer give no verdict."""
    runs = [PlannedRun("paper-early", "main", seed) for seed in range(seeds)]
    runs += [PlannedRun(sweep, "main", seed) for seed in range(seeds) for sweep in SWEEPS]
    runs += [PlannedRun(sweep, "shuffled", seed) for sweep in SWEEPS for seed in range(min(seeds - 1, CONTROL_SEEDS))]
    return [run for run in dict.fromkeys(runs) if fnmatch(run.path, only)]


class Study:
    """`work` has the checkpoints, and is lost with the machine. Its folder `kept` has all the records known so far."""

    def __init__(self, options: argparse.Namespace, began: float) -> None:
        self.options = options
        self.out, self.work, self.kept = options.out, options.work, options.work / "kept"
        self.end = began + 60 * options.minutes - SECONDS_TO_ARCHIVE

    def go_on(self) -> None:
        self.out.mkdir(parents=True, exist_ok=True)
        shutil.rmtree(self.kept, ignore_errors=True)
        self.kept.mkdir(parents=True)
        for sweep in SWEEPS:
            if (self.options.results / f"{sweep}.zip").exists():
                shutil.copy(self.options.results / f"{sweep}.zip", self.kept)
        merge(self.work, self.kept)
        merge(self.out, self.kept)
        for sweep in SWEEPS:
            self.archive(sweep)
        self.free_disk()
        if self.check() and all(map(self.train, self.waiting())):
            print("Every run that was asked for has finished.")
        else:
            print(f"Out of time. Run again to resume. Runs left: {len(self.waiting())}.")
        print(f"Bring {self.out} home, and add it to the results with: make gpu-keep OUT={self.out}")

    def folder_of(self, run: PlannedRun) -> Path:
        return self.work / run.sweep / "runs" / run.name

    def ended(self) -> set[str]:
        """Return the paths of the runs that have finished or diverged."""
        diverged = {path for path, check in self.checks().items() if "diverged" in check}
        return diverged | {path for path, finished in self.kept_runs().items() if finished}

    def kept_runs(self) -> dict[str, bool]:
        """Say for the path of each run that has records whether it finished."""
        from keep import finished_by_name

        by_sweep = {sweep: finished_by_name(self.kept / f"{sweep}.zip") for sweep in SWEEPS}
        return {f"{sweep}/{name}": finished for sweep, runs in by_sweep.items() for name, finished in runs.items()}

    def waiting(self) -> list[PlannedRun]:
        """A run that was cut short and has lost its checkpoints must start again, so it goes last."""
        ended, kept = self.ended(), self.kept_runs()
        runs = [run for run in planned_runs(self.options.seeds, self.options.only) if run.path not in ended]
        return sorted(runs, key=lambda run: run.path in kept and not self.folder_of(run).exists())

    def free_disk(self) -> None:
        """Delete the weights and sources of each run that has ended. Call this after its records are archived."""
        ended = self.ended()
        for run in planned_runs(self.options.seeds, "*"):
            if run.path in ended and self.folder_of(run).exists():
                shutil.rmtree(self.folder_of(run))

    def settings(self, sweep: str) -> dict:
        if self.options.tiny:
            return TINY | TINY_SWEEPS[sweep] | self.options.set
        bundle = self.options.bundle.resolve()
        files = {"corpus.tokenizer_file": str(bundle / "tokenizer.json"), "eval.folio": str(bundle / "folio.jsonl")}
        return files | {"train.device": "cuda"} | self.options.set

    def checks(self) -> dict:
        return read_checks(self.options.results) | read_checks(self.work) | read_checks(self.out)

    def check(self) -> bool:
        """Return whether there was time. Only `agreement` can hold up the runs, since none of them trains `prover`."""
        checks = self.checks()
        write_checks(checks, self.out)
        for name in ("agreement", "prover_agreement", "speed"):
            if name in checks and (name != "agreement" or checks[name]["passed"]):
                continue
            print(f"Checking the {name.replace('_', ' ')}.", flush=True)
            with tempfile.TemporaryDirectory() as folder:
                arguments = [name, folder, json.dumps(self.settings("paper-1000"))]
                result = result_of([sys.executable, SCRIPTS / "gpu_checks.py", *arguments], self.end - time.time())
            if result is None:
                return False
            checks[name] = result if name == "speed" else {"passed": False} | result
            write_checks(checks, self.work, self.out)
            print(json.dumps(result), flush=True)
            if name == "agreement" and not checks[name]["passed"]:
                sys.exit("The check against the CPU failed, so no run is started.")
        if not checks["prover_agreement"]["passed"]:
            print("The check of `prover` against the CPU failed. Do not trust that preset on this card.")
        return True

    def train(self, run: PlannedRun) -> bool:
        """Returns whether the run ended. One that diverged is a result, and is not tried again."""
        import folscope

        minutes = (self.end - time.time()) / 60
        if minutes <= 0:
            return False
        print(f"Training {run.sweep}, {run.name}.", flush=True)
        settings = self.settings(run.sweep) | {"seeds": [run.seed]}
        with self.archiving(run.sweep):
            folder = self.work / run.sweep
            try:
                done = folscope.sweep(run.sweep, folder, settings, arms=run.arm, jobs=1, report=False, minutes=minutes)
            except folscope.InputError as error:
                if not (cause := re.search(r"The \w+ is not finite at step [\d,]+", str(error))):
                    raise
                write_checks(self.checks() | {run.path: {"diverged": cause[0]}}, self.work, self.out)
                return True
        return done is not None

    @contextmanager
    def archiving(self, sweep: str) -> Iterator[None]:
        """Every so often too, so that a kill loses little."""
        import folscope

        def repeat() -> None:
            while not ended.wait(SECONDS_BETWEEN_ARCHIVES):
                try:
                    self.archive(sweep)
                except (folscope.InputError, OSError) as error:  # such as a file that the run has just replaced
                    print(f"Not archived this time: {error}", flush=True)

        ended = threading.Event()
        thread = threading.Thread(target=repeat)
        thread.start()
        try:
            yield
        finally:
            ended.set()
            thread.join()
            self.archive(sweep)
            self.free_disk()

    def archive(self, sweep: str) -> None:
        from keep import keep

        kept = self.kept / f"{sweep}.zip"
        if (self.work / sweep / "sweep.json").exists():
            keep(self.work / sweep, kept)
        if kept.exists():
            for folder in (self.work, self.out):  # OUT may be emptied between calls
                partial = shutil.copy(kept, folder / f".{kept.name}")
                os.replace(partial, folder / kept.name)


def result_of(command: list, seconds: float) -> dict | None:
    """What the command printed last, as JSON, or None if it ran out of time."""
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, start_new_session=True) as process:
        try:
            printed, _ = process.communicate(timeout=max(0, seconds))
        except subprocess.TimeoutExpired:
            return None
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
    return {"exit_code": process.returncode} if process.returncode else json.loads(printed.splitlines()[-1])


def read_checks(folder: Path) -> dict:
    return json.loads((folder / CHECKS).read_bytes()) if (folder / CHECKS).exists() else {}


def write_checks(checks: dict, *folders: Path) -> None:
    for folder in folders if checks else ():
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f".{CHECKS}").write_text(json.dumps(checks, indent=1) + "\n")
        os.replace(folder / f".{CHECKS}", folder / CHECKS)


def merge(out: Path, results: Path) -> None:
    """Add the archives in one folder to those in another."""
    from keep import keep

    for sweep in (PILOT, *SWEEPS):
        if (out / f"{sweep}.zip").exists():
            keep(out / f"{sweep}.zip", results / f"{sweep}.zip")


def table_of_claims(results: Path) -> str:
    """Tabulate the verdict of each claim's first reading in Markdown, with a column for each sweep."""
    import pandas as pd

    import folscope
    from folscope.store.sweep_folder import unpack

    columns = {}
    for sweep in (sweep for sweep in (PILOT, *SWEEPS) if (results / f"{sweep}.zip").exists()):
        with tempfile.TemporaryDirectory() as folder:
            unpack(results / f"{sweep}.zip", Path(folder))
            page = folscope.open_sweep(folder).report(claims=True)
            claims = pd.read_csv(page.parent / "tables/claims.csv").drop_duplicates("claim").set_index("claim")
        title = f"`{sweep}`" + (" (not the study's batch)" if sweep == "paper-tenth" else "")
        columns[title] = claims.verdict + (": " + claims.reason.astype("string")).fillna("")
    rows = [["Claim", *columns], ["---"] * (1 + len(columns))]
    rows += [[f"`{claim}`", *verdicts] for claim, verdicts in pd.DataFrame(columns).iterrows()]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def main(arguments: list[str] | None = None) -> None:
    began = time.time()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["run", "keep"])
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--minutes", type=float, default=9)
    parser.add_argument("--seeds", type=int, default=5, help="of each sweep's main arm")
    parser.add_argument("--only", default="*", metavar="PATTERN", help="the runs to make, as in 'paper-early/main-*'")
    parser.add_argument("--work", type=Path, default=Path("runs/gpu-study"), help="for corpora and checkpoints")
    parser.add_argument("--results", type=Path, default=RESULTS)
    parser.add_argument("--bundle", type=Path, default=RESULTS.parent / "bundle")
    parser.add_argument("--set", type=json.loads, default={}, metavar="JSON", help="settings for every run")
    parser.add_argument("--tiny", action="store_true", help="a rehearsal on the CPU; give it --results of its own")
    options = parser.parse_args(arguments)
    if options.tiny and options.results.resolve() == RESULTS:
        parser.error("a rehearsal needs --results, so that it is not taken for the study.")
    if not planned_runs(options.seeds, options.only):
        parser.error(f"--only {options.only} matches no run. They are named as in paper-early/main-seed0.")
    if options.action == "run" and not options.tiny:
        gpu_bundle.install(options.bundle, options.work / "site")
        if lacking := gpu_bundle.missing(options.bundle):
            sys.exit("\n  ".join(["Run `make gpu-bundle` where there is a network. This machine lacks:", *lacking]))

    import folscope

    try:
        if options.action == "run":
            Study(options, began).go_on()
        else:
            merge(options.out, options.results)
            write_checks(read_checks(options.results) | read_checks(options.out), options.results)
            print(table_of_claims(options.results))
    except folscope.InputError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
