"""Figures of loss: by set, symbol, rule and complexity."""

from collections.abc import Iterator

from folscope.analysis.arms import Arm
from folscope.report.figure import Figure, Heat, Lines, curve, grid, labels, level, line, over_seeds, transitions

SIGNS = ["(", ")", "∧", "∨", "¬", "→"]
NAMES = {"first_mention": "first mention", "later_mention": "later mention", "arg(": "( of arguments"}
_PER_SYMBOL = "normalised loss (nats a symbol)"
_MOST_RULES = 16


def _of_set(arm: Arm, name: str, title: str) -> Lines:
    sets = arm.runs[0].dyck_sets(name) or name
    baselines = {
        kind: level(arm, set=sets, metric=metric)
        for kind, metric in [("uniform", "uniform_loss"), ("trigram", "trigram_loss"), ("floor", "floor")]
    }
    own = (
        curve(arm, f"{name}/loss")
        if isinstance(sets, list) or name == "train"
        else line(arm, probe="loss", set=name, metric="loss")
    )
    return Lines(title, {"loss": own}, baselines, transitions(arm, f"{name}/loss"))


def figures(arm: Arm) -> Iterator[Figure]:
    sets = {"train": "training", "validation": "validation", "held-out": "held-out rules", "folio": "FOLIO"}
    sets |= {"statements": "your statements", "dyck-1": "Dyck, k = 1", "dyck-2+": "Dyck, k > 1"}
    yield Figure(
        "losses",
        "Loss on each test set",
        "Our form of the study's figure 2. A curve below the trigram line uses more than the last two tokens. "
        "Each panel's phases are its own. Dyck is the mean over depths.",
        [_of_set(arm, name, title) for name, title in sets.items()],
        columns=3,
    )
    yield from _symbols(arm)
    yield from _rules(arm)
    depths = {
        f"depth {depth}": line(arm, set=["new-schemas", "harder"], metric="loss_by_depth", symbol=depth)
        for depth in sorted(labels(arm, "symbol", set=["new-schemas", "harder"], metric="loss_by_depth"))
    }
    yield Figure(
        "generalisation",
        "New names, new schemas and harder ones",
        "A gap to validation loss is what the model did not carry over. New names are mostly tokens that were never "
        "trained. The last panel has the new and the harder schemas by depth.",
        [
            *(_of_set(arm, name, name) for name in ("new-names", "new-schemas", "harder", "logicbench")),
            Lines("by depth", depths),
        ],
    )
    yield Figure(
        "training",
        "Training",
        "A transition at the end of the warm-up, or at a jump in the gradient, may be the schedule's doing.",
        [
            Lines(
                title, {"training": over_seeds(run.series(probe="train", metric=metric) for run in arm.runs)}, unit=unit
            )
            for metric, title, unit in [
                ("learning_rate", "learning rate", "rate"),
                ("gradient_norm", "gradient before clipping", "norm"),
                ("tokens_per_second", "speed", "tokens a second"),
            ]
        ],
    )


def _symbols(arm: Arm) -> Iterator[Figure]:
    name = arm.runs[0].symbol_set

    def panel(title: str, symbols: list[str], shaded: str) -> Lines:
        lines = {
            NAMES.get(s, s): line(arm, probe="loss", set=name, metric="normalised_loss", symbol=s) for s in symbols
        }
        return Lines(title, lines, transitions=transitions(arm, f"{name}/normalised_loss/{shaded}"))

    yield Figure(
        "symbols",
        "Brackets, connectives and names",
        "The phases are those of the grouping brackets, of ∧ and ∨, and of later mentions. A name's first mention "
        "cannot be foreseen; the gap to its later mentions is copying.",
        [
            panel("brackets", ["(", ")", "arg("], "brackets"),
            panel("connectives", ["∧", "∨", "¬"], "connectives"),
            panel("names", ["first_mention", "later_mention"], "later_mention"),
        ],
        _PER_SYMBOL,
    )
    rules = labels(arm, "rule", probe="loss", set="by-rule")
    cells = {s: grid(arm, "rule", set="by-rule", metric="normalised_loss", rule=..., symbol=s) for s in SIGNS}
    yield Figure(
        "symbols-by-rule",
        "Each symbol in each trained rule",
        "Our form of figure 5. A row turns dark when the rule's use of the symbol is learned. Grey: the rule lacks it.",
        [Heat(symbol, own.reindex(rules)) for symbol, own in cells.items()],
        _PER_SYMBOL,
        columns=6,
    )
    held_out = {
        rule: {s: line(arm, set="held-out", metric="normalised_loss", rule=rule, symbol=s) for s in SIGNS}
        for rule in labels(arm, "rule", probe="loss", set="held-out")[:_MOST_RULES]
    }
    phases, warmup = transitions(arm, "held-out/normalised_loss"), arm.runs[0].setting("train", "warmup") or 0
    for ending, title, number, last in [
        ("-early", "during the warm-up", 6, warmup + arm.runs[0].priming),
        ("", "over the whole run", 9, None),
    ]:
        yield Figure(
            f"held-out-symbols{ending}",
            f"Each symbol in each held-out rule, {title}",
            f"Our form of figure {number}. No training example has these rules' skeletons. A rise means that the "
            "model grows surer of the trained rules' patterns. The phases are those of the whole set.",
            [
                Lines(rule, {s: own.loc[:last] for s, own in lines.items()}, transitions=phases)
                for rule, lines in held_out.items()
            ],
            _PER_SYMBOL,
        )


def _rules(arm: Arm) -> Iterator[Figure]:
    yield Figure(
        "rules",
        "Loss by rule",
        "Our form of figure 8. A row darkens as its rule is learned. The rules' shares of training differ widely.",
        [Heat("trained rules", grid(arm, "rule", probe="loss", set="by-rule", metric="loss", rule=...))],
    )
    yield Figure(
        "held-out-rules",
        "Loss on each held-out rule",
        "Beside each is the loss on the trained rules, taken evenly. A rule's own length and number of names also "
        "move its loss, so read the change in the gap rather than its size.",
        [
            Lines(
                rule,
                {
                    "held-out rule": line(arm, probe="loss", set="held-out", metric="loss", rule=rule),
                    "trained rules": line(arm, probe="loss", set="by-rule", metric="loss"),
                },
                {"trigram": level(arm, set="held-out", metric="trigram_loss", rule=rule)},
            )
            for rule in labels(arm, "rule", probe="loss", set="held-out")[: 4 * _MOST_RULES]
        ],
    )
