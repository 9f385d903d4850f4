"""The commands that make and check logic."""

import os
import sys
from collections import Counter
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Exit, Option

from folscope.cli.options import AsJson, CodeAgain, ConfigName, Folder, Out, Settings, Snapshot, print_json
from folscope.errors import InputError
from folscope.progress import say

_FAULTS_SHOWN = 20


def build(config: ConfigName, out: Out, settings: Settings = None) -> None:
    """Build a corpus and its test sets."""
    from folscope.data import building
    from folscope.experiments.runs.run_config import load, refuse_idle_settings, refuse_overruled_settings
    from folscope.store import config_files
    from folscope.store.corpus_folder import RECIPE

    loaded = load(config, settings or ())
    if not (out / RECIPE).exists():
        asked = config_files.read(config, settings or (), with_presets=False)
        refuse_overruled_settings([loaded], asked)
        refuse_idle_settings([loaded], asked)
    manifest = building.build(loaded.recipe(), out).manifest
    print(f"{out}: {manifest['examples']:,} examples, {manifest['tokens']:,} tokens")


def show(
    folder: Folder,
    count: Annotated[int, Option(min=0, help="Samples to print.")] = 10,
    rule: Annotated[str | None, Option(help="Only this rule.")] = None,
) -> None:
    """Print a corpus's statistics and samples."""
    from folscope.data.corpus_kinds import kind_of_corpus
    from folscope.store.corpus_folder import Corpus
    from folscope.study.corpus.mixture import rule_named
    from folscope.study.corpus.stored import samples

    corpus = Corpus(folder)
    about = corpus.manifest
    if corpus.tasks:
        if rule:
            raise InputError(f"{folder}: --rule is for the study's corpus. `folscope seen` gives a task's tags.")
        print(f"{about['problems']:,} problems, {about['tokens']:,} tokens, a vocabulary of {about['vocabulary']:,}")
        print(f"Tags: {', '.join(corpus.tags)}\n")
    elif rule:
        rule = rule_named(rule, about["rules"] | about["held_out"], "--rule")
    else:
        print(f"{about['examples']:,} examples, {about['tokens']:,} tokens, a vocabulary of {about['vocabulary']:,}")
        print(f"\n{'rule':8}{'share':>10}{'schemas':>10}{'examples':>12}{'in the study':>14}")
        for name, counts in about["rules"].items():
            print(
                f"{name:8}{counts['tokens'] / about['tokens']:10.4%}"
                + "{schemas:10,}{examples:12,}{study_examples:14,}".format(**counts)
            )
        sets = [f"{name} ({size:,})" for name, size in about["sets"].items() if corpus.sets[name].family != "dyck"]
        print(f"\nHeld out: {', '.join(about['held_out']) or 'nothing'}")
        if "too_deep" in about:
            too_deep = ", ".join(f"{name} {count:,}" for name, count in about["too_deep"].items())
            print(f"Schemas too deeply nested for English: {too_deep or 'none'}")
        print(f"Test sets: {', '.join(sets)}, and {len(about['sets']) - len(sets)} of Dyck strings\n")
    for sample in samples(corpus, count, rule) if rule else kind_of_corpus(corpus).samples(corpus, count):
        print(f"{sample['rule']:7} {sample['text']}")


def audit(
    folder: Folder,
    sample: Annotated[int, Option(min=0, help="Statements to prove again with z3.")] = 10_000,
    as_json: AsJson = False,
) -> None:
    """Check the stored tokens for validity, mixture and test leakage."""
    from folscope.logic.tasks import task_audit
    from folscope.store.corpus_folder import Corpus
    from folscope.study.corpus import audit as auditing

    corpus = Corpus(folder)
    findings = task_audit.audit(corpus, sample) if corpus.tasks else auditing.audit(corpus, sample)
    faults = findings["faults"]
    if as_json:
        print_json(findings)
    else:
        if "mixture" in findings:
            print(f"{'rule':8}{'share':>10}{'target':>10}{'examples':>12}{'in the study':>14}")
            for name, counts in findings["mixture"].items():
                print(f"{name:8}" + "{share:10.4%}{target:10.4%}{examples:12,}{study_examples:14,}".format(**counts))
            overlap = ", ".join(f"{name} {count}" for name, count in findings["overlap"].items() if count)
            print("\n{examples:,} examples, {tokens:,} tokens, {duplicates:,} duplicates".format(**findings))
            print(f"{findings['proved']:,} statements verified with z3 and checked for held-out forms and words")
            print(f"Test examples in training: {overlap or 'none'}, in {len(findings['overlap'])} sets")
            neighbours, chance = findings["neighbours_sharing_a_schema"], findings["neighbours_by_chance"]
            print(f"Neighbours that share a schema: {neighbours:.4%}; by chance {chance:.4%}")
        if "test_problems" in findings:
            problems = "{test_problems:,} test problems and {ladder_problems:,} of ladders".format(**findings)
            print(f"{problems} checked for leakage, by form and by prompt")
            print("{recurring_steps:,} of their {later_steps:,} later steps occur in training".format(**findings))
            print(f"{findings['checked']:,} logic examples checked for held-out rules and test forms")
            if unchecked := ", ".join(findings["unchecked"]):
                print(f"Not checked: problems.without, as the corpus does not store the tags of parts ({unchecked})")
        for fault in faults[:_FAULTS_SHOWN]:
            print(fault)
        print(f"The audit failed. Faults: {len(faults):,}." if faults else "The audit passed.")
    raise Exit(int(bool(faults)))


def export(
    folder: Folder,
    form: Annotated[Literal["jsonl", "parquet", "bin"], Option("--format", help="bin is nanoGPT's.")] = "jsonl",
    out: Annotated[Path | None, Option(help="A folder (with a data card), or a .jsonl or .parquet file.")] = None,
) -> None:
    """Write a corpus as JSON Lines, Parquet or .bin files."""
    from folscope.store.corpus_folder import Corpus
    from folscope.study.corpus import export as exporting
    from folscope.study.corpus.stored import batches

    if out is None and form != "jsonl":
        raise InputError(f"--format {form} needs --out.")
    corpus = Corpus(folder)
    if corpus.tasks:
        raise InputError(f"{folder}: only the study's corpus is exported. `folscope seen` prints a task's examples.")
    corpus.verify()
    if out is None:
        sys.stdout.writelines(exporting.json_lines(batches(corpus)))
    else:
        exporting.export(corpus, form, out)
        print(out)


def prove(
    run: Annotated[Path, Argument(help="A run trained on the task prove, such as the preset prover.")],
    statement: Annotated[str | None, Argument(help='For example "((p -> q) -> p) -> p".')] = None,
    file: Annotated[Path | None, Option(metavar="FILE", help="Statements, as `check` reads them.")] = None,
    step: Snapshot = None,
    tries: Annotated[
        int, Option(min=1, help="After a greedy try that fails, sample whole proofs up to this number.")
    ] = 1,
    all_steps: Annotated[bool, Option("--all-steps", help="Also show the steps that no closing uses.")] = False,
    settings: CodeAgain = None,
    as_json: AsJson = False,
) -> None:
    """Have a model prove or refute statements, and check every step.

    The exit code is 1 unless all are proved.
    """
    if (statement is None) == (file is None):
        raise InputError("Give one statement, or --file FILE.")
    if statement and os.path.isfile(statement):
        raise InputError(f"{statement}: this is a file. To prove its statements, write --file {statement}.")
    from folscope.logic import proving
    from folscope.logic.inputs.statement_files import statements_in
    from folscope.store.config_files import users_code
    from folscope.store.run_folder import RunFolder

    statements = list(statements_in(file)) if file else [proving.typed(statement or "")]
    if not statements:
        raise InputError(f"{file}: it has no statement with a conclusion.")
    proofs = proving.prove(RunFolder(run, code=users_code(settings or ())), statements, step, tries, all_steps)
    for (line, _, _), proof in zip(statements, proofs, strict=True):
        if as_json:
            print_json(({"line": line} if file else {}) | proof.as_json())
        else:
            print(f"{file}:{line}: {proof}\n" if file else proof)
    if file:
        say(proving.summary(proofs))
    raise Exit(0 if all(proof.verdict == "proved" for proof in proofs) else 1)


def rules(names: Annotated[bool, Option("--names", help="Add their full names.")] = False) -> None:
    """List the named rules, with their forms."""
    from folscope.logic.catalogue import catalogue
    from folscope.logic.syntax import printer

    for name, rule in catalogue().items():
        role = "held out" if rule.held_out else "trained" if rule.tokens else "no share"
        for form in map(printer.show, rule.forms) if rule.forms else ["(generated)"]:
            print(f"{name:8}{role:10}{f'{rule.title:30}' if names else ''}{form}")


def check(
    file: Annotated[
        Path, Argument(help="One statement a line, a table, or JSON such as FOLIO's. Standard input is -.")
    ],
    seconds: Annotated[float, Option(min=0.001, max=86_400, help="Time limit per statement.")] = 10,
    field: Annotated[
        str | None, Option("--field", "--column", metavar="NAME", help="The field with the statement.")
    ] = None,
    conclusion: Annotated[
        str | None, Option(metavar="NAME", help="The conclusion's field; --field then holds the premises.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Decide the validity of statements with a solver, not a model."""
    from folscope.logic.inputs import check as checking
    from folscope.logic.inputs.statement_files import Fields

    if not os.path.exists(file) and any(sign in str(file) for sign in ("->", "|", "&", *"⊨→↔∧∨¬∀∃")):
        raise InputError(f"{file}: there is no such file. Put statements in one, or pipe them to `folscope check -`.")
    verdicts: Counter[str] = Counter()
    passed = True
    for result in checking.check(file, seconds, Fields(field, conclusion)):
        verdicts[result["verdict"]] += 1
        passed &= result["ok"]
        if as_json:
            print_json(result)
        else:
            cause = f": {result['cause']}" if "cause" in result else ""
            world = (
                ", read as {read_as}. Counter-example: {counter_example}".format(**result)
                if result["verdict"] == "invalid"
                else ""
            )
            notes = [note for note in result.get("notes", []) if not (world and note.startswith("read as"))]
            remark = f" (note: {'; '.join(notes)})" if notes else ""
            print(f"{file}:{result['line']}: {result['verdict']}{cause}{world}{remark}", flush=True)
    if not verdicts:
        raise InputError(f"{file}: there are no statements in it.")
    say(", ".join(f"{count:,} {verdict}" for verdict, count in verdicts.items()))
    raise Exit(int(not passed))


def write(
    url: Annotated[str, Option(help="An OpenAI-compatible endpoint, up to /v1.")],
    model: Annotated[str, Option(help="The model's name.")],
    out: Out,
    key_env: Annotated[
        str | None,
        Option(metavar="NAME", help="The environment variable with the API key."),
    ] = None,
    rule: Annotated[list[str] | None, Option(help="Repeatable; by default all.")] = None,
    rules: Annotated[Path | None, Option(help="A file of your own rules.")] = None,
    predicates: Annotated[bool, Option("--predicates", help="Ask for predicates instead.")] = False,
    words: Annotated[bool, Option("--words", help="Ask only for related words, and fill the rules with them.")] = False,
    count: Annotated[int, Option(help="Statements per rule.")] = 100,
    budget: Annotated[int, Option(help="Total requests, counting earlier calls.")] = 100,
    per_request: Annotated[int, Option(help="Statements per request.")] = 10,
    max_tokens: Annotated[int, Option(help="Per reply.")] = 1000,
    concurrency: Annotated[int, Option(help="Parallel requests.")] = 4,
    retries: Annotated[int, Option(help="Per failed request.")] = 3,
    timeout: Annotated[float, Option(help="In seconds.")] = 120,
    temperature: float = 1.0,
    folio: Annotated[Path | None, Option(help="For few-shot examples: a path, or download.")] = None,
    logicbench: Annotated[Path | None, Option(help="LogicBench, likewise.")] = None,
) -> None:
    """Sample rule instances or predicates from a language model.

    Only new, valid instances of the rule are kept. Run again to resume.
    """
    given = {key: value for key, value in locals().items() if key != "out"} | {"rule": rule or ()}
    from folscope.store.sections import validated
    from folscope.study.writer import requests as writer

    tally = writer.write(validated(writer.Job, given, "folscope write"), out)
    kept, requests = (sum(counts[key] for counts in tally.values()) for key in (writer.KEPT, writer.REQUESTS))
    for topic, counts in tally.items():
        causes = {cause: n for cause, n in counts.most_common() if cause not in (writer.KEPT, writer.REQUESTS)}
        share = counts[writer.KEPT] / max(1, counts[writer.KEPT] + sum(causes.values()))
        lost = ", ".join(f"{n} {cause}" for cause, n in causes.items()) or "nothing"
        print(f"{topic}: kept {counts[writer.KEPT]} ({share:.0%}) from {counts[writer.REQUESTS]} requests; lost {lost}")
    short = any(counts[writer.KEPT] < count for counts in tally.values())
    advice = " The budget is spent; raise --budget to continue." if short else ""
    print(f"Kept {kept} from {requests} requests, in {out}.{advice}")
    raise Exit(int(not kept))
