"""Figures of loss and of training."""

from collections.abc import Iterator

from folscope.analysis.arms import Arm
from folscope.report.figure import Figure, Lines, labels, level, line, main_set, named_line, panel_of, transition_steps

PER_SYMBOL = "normalised loss (nats a symbol)"
_SYMBOL_NAMES = {"first_mention": "new names", "later_mention": "repeated names", "arg(": "( of arguments"}
_MOST_RULES = 64


def overview(arm: Arm) -> Figure:
    titles = {
        "train": "training",
        "validation": "validation",
        "held-out": "held-out rules",
        "folio": "FOLIO",
        "statements": "your statements",
        "dyck-1": "Dyck, k = 1",
        "dyck-2+": "Dyck, k > 1",
    }
    return Figure(
        "losses",
        "Loss on each test set",
        "A curve below the trigram line uses more than the last two tokens. Dyck is the mean over depths.",
        [panel_of(arm, f"{name}/loss", title, "loss") for name, title in titles.items()],
        columns=3,
    )


def figures(arm: Arm) -> Iterator[Figure]:
    yield _symbols(arm)
    yield _held_out_rules(arm)
    yield _generalisation(arm)
    training = [
        ("learning_rate", "learning rate", "rate"),
        ("gradient_norm", "gradient before clipping", "norm"),
        ("tokens_per_second", "speed", "tokens a second"),
    ]
    yield Figure(
        "training",
        "Training",
        "A transition at the end of the warm-up, or at a jump in the gradient, may be the schedule's doing.",
        [Lines(title, {"training": named_line(arm, f"train/{metric}")}, unit=unit) for metric, title, unit in training],
    )


def _symbols(arm: Arm) -> Figure:
    name = main_set(arm)

    def panel(title: str, symbols: list[str], shaded: str) -> Lines:
        lines = {
            _SYMBOL_NAMES.get(symbol, symbol): line(
                arm, probe="loss", set=name, metric="normalised_loss", symbol=symbol
            )
            for symbol in symbols
        }
        return Lines(title, lines, transitions=transition_steps(arm, f"{name}/normalised_loss/{shaded}"))

    return Figure(
        "symbols",
        "Brackets, connectives and names",
        "The transitions are those of the grouping brackets, of ∧ and ∨, and of repeated names. A name's first mention "
        "cannot be foreseen; the gap to its later mentions is copying.",
        [
            panel("brackets", ["(", ")", "arg("], "brackets"),
            panel("connectives", ["∧", "∨", "¬"], "connectives"),
            panel("names", ["first_mention", "later_mention"], "later_mention"),
        ],
        PER_SYMBOL,
    )


def _held_out_rules(arm: Arm) -> Figure:
    trained = named_line(arm, "by-rule/loss")
    panels = []
    for rule in labels(arm, "rule", probe="loss", set="held-out")[:_MOST_RULES]:
        lines = {
            "held-out rule": line(arm, probe="loss", set="held-out", metric="loss", rule=rule),
            "trained rules": trained,
        }
        panels.append(Lines(rule, lines, {"trigram": level(arm, set="held-out", metric="trigram_loss", rule=rule)}))
    return Figure(
        "held-out-rules",
        "Loss on each held-out rule",
        "Beside each is the loss on the trained rules, taken evenly. A rule's own length and number of names also "
        "move its loss, so read the change in the gap rather than its size.",
        panels,
    )


def _generalisation(arm: Arm) -> Figure:
    untrained = {"set": ["new-schemas", "harder"], "metric": "loss_by_depth"}
    depths = {
        f"depth {depth}": line(arm, **untrained, symbol=depth) for depth in sorted(labels(arm, "symbol", **untrained))
    }
    matched = {"deep": named_line(arm, "harder-deep/loss"), "flat": named_line(arm, "harder-flat/loss")}
    return Figure(
        "generalisation",
        "New names, new schemas and harder ones",
        "A gap to validation loss is what the model did not carry over. Where each word is one token, new names are "
        "tokens that were never trained. By depth, the deeper schemas are also the longer ones.",
        [
            *(
                panel_of(arm, f"{name}/loss", name.replace("-", " "), "loss")
                for name in ("new-names", "new-schemas", "harder", "logicbench")
            ),
            Lines("by depth", depths),
            Lines("by depth, at equal length", matched),
        ],
        columns=3,
    )
