"""What the page of a run on the study's corpus has beyond that of any task."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import compress

from folscope.analysis.arms import Arm
from folscope.analysis.seeds import Matched
from folscope.report.chapters import Additions, Chapter, RuleName, title_of
from folscope.report.declared_figures import declared_figure
from folscope.report.figure import Figure
from folscope.report.why_answers import NAME_TERMS
from folscope.store.declarations import FigureSpec, PanelSpec
from folscope.study.page import conclusions, figures, heads_at_work, learning_order
from folscope.study.page.conclusions import TRAINED, Conclusions
from folscope.study.page.heads_at_work import COPYING, copying_transition
from folscope.study.page.verdict_section import STUDY

_TERMS = NAME_TERMS | {
    "the study": f"{STUDY}, which folscope rebuilds",
    "held-out": "rules that training never shows, in any form",
    "premises": "what is given, before the sign ⊨. A valid conclusion is true whenever they are",
    "contrast": "two valid statements that swap their conclusions, to see whether the model prefers the right ones",
    "minimal pair": "a valid statement, and its twin with one edit that makes it invalid",
    "grouping brackets": "those around a part of a formula, and not those after a predicate",
    "raw": "not normalised: loss over the whole vocabulary, so it includes whether a bracket is expected at all",
    "Dyck": "strings of balanced brackets, with k kinds of bracket nested up to m deep",
    "schema": "the form of a statement, with blanks for its words",
    "harder": "random schemas that are deeper, and have more words, than those of training",
    "by depth": "by how many levels of connectives, such as ∧ and ∨, a formula has",
    "FOLIO": "a data set of formulas that people wrote",
}


def additions(arms: Sequence[Arm], known_rules: Mapping[str, RuleName]) -> Additions:
    """Return the chapters, figures and words that the study adds to the page of these arms."""
    main, run = arms[0], arms[0].first
    shares = Conclusions(main)
    titles = _titles(shares, known_rules)
    is_english = run.is_trained and run.config.model_dump().get("corpus", {}).get("notation") == "english"
    return Additions(
        figures=[_skills_figure(main), *figures.figures(arms)],
        chapters=list(_chapters(shares, titles, known_rules)),
        first_figures=["skills", "losses"],
        data=f"proved statements {'in controlled English' if is_english else 'of first-order logic'}",
        skills=partial(_skills, shares.whole_set_label),
        pooled_curves=["validation/normalised_loss/later_mention"] if run.find(COPYING) else [],
        titles=titles,
        wording={TRAINED: shares.whole_set_label},
        terms=_TERMS,
        transcript_key=learning_order.SIGNS,
    )


def _chapters(shares: Conclusions, titles: Mapping[str, str], known: Mapping[str, RuleName]) -> Iterator[Chapter]:
    """Yield a chapter for each of a reader's questions. The page leaves out those that are empty."""
    answer, tables = list(conclusions.on_logic(shares)), conclusions.table_of_test_sets(shares)
    if answer or tables:
        names = ["losses", "contrasts", "pairs"]
        yield Chapter("logic", "Did it learn logic?", answer, "", tables, names, unfolded=0, leads=bool(answer))
    yield learning_order.chapter(shares, titles, known)
    if answer := list(conclusions.on_mistakes(shares)):
        yield Chapter("mistakes", "Where does it go wrong?", answer, details=["completions", "tokens"])
    yield heads_at_work.chapter(shares.arm)
    if answer := list(conclusions.on_generalisation(shares)):
        tables = conclusions.table_of_held_out_rules(shares, titles)
        names = ["generalisation", "held-out-rules", "nesting", "dyck", "dyck-normalised"]
        yield Chapter("beyond", "Does it generalise?", answer, tables=tables, figures=names)


def _titles(shares: Conclusions, known: Mapping[str, RuleName]) -> dict[str, str]:
    """Title each rule that has records, in the catalogue's order, with the untrained ones last and marked."""
    run = shares.arm.first
    own_sets = [name for name, about in run.sets.items() if not about.outside]
    recorded = run.frame.loc[run.frame["set"].isin(own_sets), ["set", "rule"]].dropna().drop_duplicates()
    held_out = {rule for name, rule in zip(recorded["set"], recorded.rule, strict=True) if run.sets[name].held_out}
    marks = dict.fromkeys(shares.never_shown, ", never shown") | dict.fromkeys(held_out, ", held out")
    codes = [code for code in dict.fromkeys([*known, *recorded.rule]) if code in set(recorded.rule)]
    codes.sort(key=lambda code: (code in held_out, code in marks))
    return {code: title_of(code, known) + marks.get(code, "") for code in codes}


def _skills_figure(arm: Arm) -> Figure:
    roles = {"repeated predicates": "repeated_predicate", "repeated constants": "repeated_constant"}
    roles["new predicates"] = "first_predicate"
    names = {label: f"{learning_order.main_set(arm)}/name_loss/{role}" for label, role in roles.items()}
    accuracies = {TRAINED: "conclusions/accuracy", "held-out rules": "conclusions-held-out/accuracy"}
    panels = [
        PanelSpec("copying names", names, marks=list(names.values())[:2], unit="loss (nats per name)"),
        PanelSpec("an induction head", {"top head": "circuits/prefix_matching"}, unit="prefix matching"),
        PanelSpec("drawing conclusions", accuracies, unit="accuracy"),
    ]
    captions = [
        "A new predicate is unpredictable, so the gap to repeated ones measures copying.",
        "High prefix matching indicates an induction head.",
        "Conclusions are decoded greedily.",
    ]
    figure = declared_figure(arm, FigureSpec("skills", "Copying, induction and conclusions", "", panels))
    copying, _, concluding = figure.panels
    figure.caption = " ".join(compress(captions, figure.panels))
    figure.panels = figure.panels if copying or concluding else []
    return figure


def _skills(trained_label: str, arm: Arm, event: list[Matched]) -> list[tuple[Matched, str]]:
    """Name the skills that an event's transitions show. A fall in a loss alone shows none."""
    moves = {transition.curve.name: transition for transition in event}
    skills = []
    fall, rise = moves.get(COPYING), moves.get("circuits/prefix_matching")
    if fall and sum(copying_transition(run) in fall.members for run in arm.runs) > len(arm.runs) / 2:
        skills.append((fall, "the model starts to copy predicates"))
    if rise and rise.mean("change") > 0:
        end_level = rise.mean("level") + rise.mean("change") / 2
        if end_level > rise.curve.baselines["threshold"]:
            skills.append((rise, "an induction head forms"))
    for name, rules in [("conclusions", trained_label), ("conclusions-held-out", "held-out rules")]:
        if (move := moves.get(f"{name}/accuracy")) and move.mean("change") > 0:
            skills.append((move, f"it gets better at drawing the conclusions of {rules}"))
    return skills
