"""How to read the built-in probes' records. This needs no torch, so that reading a run does not load it.

A probe or a metric that is not here is still analysed and drawn, under its own name.
"""

from collections.abc import Mapping

from folscope.store.declarations import CurveSpec, Declaration, Metric
from folscope.store.evalset import SetDescription
from folscope.store.records import ORIGIN_PROBE

_A_TOKEN, _A_NAME, _A_BRACKET = "nats a token", "nats a name", "nats a bracket"
_SYMBOLS = {
    "brackets": (["(", ")"], "normalised loss on grouping brackets"),
    "connectives": (["∧", "∨"], "normalised loss on ∧ and ∨"),
    "first_mention": (["first_mention"], "normalised loss on new names"),
    "later_mention": (["later_mention"], "normalised loss on repeated names"),
} | {symbol: ([symbol], f"normalised loss on {symbol}") for symbol in "()∧∨¬→↔"}
_ROLES = {
    "name_loss/repeated_predicate": "loss on repeated predicates",
    "name_loss/repeated_constant": "loss on repeated constants",
    "name_loss/first_predicate": "loss on new predicates",
    "side_loss/premises": "loss on premises",
    "side_loss/conclusion": "loss on conclusions",
}
# A head has a circuit once it is above both this and every untrained head.
CIRCUITS = {
    "ov_positivity": 0.5,
    "ov_positivity_trained": 0.5,
    "qk_positivity": 0.5,
    "prefix_matching": 0.2,
    "previous_token": 0.3,
    "copying": 0.0,
}
_LEAST_CHANGE = dict.fromkeys(CIRCUITS, 0.02)  # these scores reach 1, and untrained heads differ by about this much
HEAD_MEASURES = {
    "ov_positivity": "OV positivity",
    "ov_positivity_trained": "OV positivity over trained tokens",
    "copying": "copying score",
    "previous_token": "attention to the previous token",
    "prefix_matching": "prefix matching",
    "qk_positivity": "QK positivity",
    "qk_trace": "QK trace",
}


def _loss(label: str, unit: str = _A_TOKEN, **baselines: str) -> Metric:
    return Metric(label=label, unit=unit, better="lower", baselines=dict(baselines))


def _share(label: str, **baselines: float | str) -> Metric:
    return Metric(label=label, unit="share", better="higher", baselines=baselines)


def built_in(sets: Mapping[str, SetDescription]) -> dict[str, Declaration]:
    """For a folder with these test sets."""
    main_set = "statements" if "statements" in sets and "validation" not in sets else "validation"
    dyck_metrics = {
        "loss": _loss("Dyck loss", _A_BRACKET, uniform="uniform_loss", floor="floor"),
        "normalised_loss": _loss(
            "normalised Dyck loss", _A_BRACKET, uniform="uniform_normalised_loss", floor="normalised_floor"
        ),
        "closing_accuracy": _share("closing accuracy"),
    }
    rise = Metric(label="rise in loss when heads are knocked out", unit=_A_NAME, combine="max")
    return {
        "train": Declaration(
            {
                "loss": _loss("training loss"),
                "learning_rate": Metric(label="learning rate"),
                "gradient_norm": Metric(label="norm of the gradient before clipping"),
                "gradient_signal": Metric(label="squared norm of the true gradient"),
                "gradient_noise": Metric(label="variance of the batch's gradient"),
                "tokens_per_second": Metric(label="speed", unit="tokens a second", better="higher"),
            },
            [CurveSpec("train/loss", "training loss", "loss")],
            analysed="named",
        ),
        ORIGIN_PROBE: Declaration(analysed="named"),
        "loss": _loss_probe(main_set),
        "roles": Declaration(
            {"name_loss": _loss("loss on names", _A_NAME), "side_loss": _loss("loss")},
            [
                CurveSpec(
                    f"{main_set}/{name}", label, name.split("/")[0], {"set": main_set, "symbol": name.split("/")[1]}
                )
                for name, label in _ROLES.items()
            ],
            analysed="named",
        ),
        "accuracy": Declaration(
            {
                "accuracy": _share("accuracy", nearest="nearest_accuracy"),
                "step_accuracy": _share("accuracy of single steps"),
                "first_word_accuracy": _share("accuracy of a step's first word"),
                "later_words_accuracy": _share("accuracy of a step's later words"),
                "share": Metric(label="answers", unit="share"),
            },
            analysed="overall",
            unanalysed_metrics=["share"],
        ),
        "conclusions": Declaration({"accuracy": _share("accuracy of conclusions")}, analysed="overall"),
        "completions": Declaration(
            {
                "accuracy": _share("accuracy"),
                "correct": _share("correct completions"),
                "share": Metric(label="completions", unit="share"),
            },
            analysed="overall",
        ),
        "contrasts": Declaration({"accuracy": _share("accuracy on contrasts", chance=0.5)}, analysed="overall"),
        "nesting": Declaration({"accuracy": _share("accuracy of closing brackets")}, analysed="overall"),
        "dyck": Declaration(dyck_metrics, _dyck_families(sets), analysed="named"),
        "dyck-controls": Declaration(dyck_metrics, analysed="named"),
        "pairs": Declaration(
            {"accuracy": _share("accuracy on minimal pairs", chance=0.5, trigram="trigram_accuracy")},
            analysed="overall",
        ),
        "generation": Declaration(
            {
                "parses": _share("completions that parse"),
                "valid": _share("valid completions"),
                "valid_and_new": _share("completions that are valid and no repeat"),
            },
            analysed="overall",
        ),
        "circuits": Declaration(
            {metric: Metric(label=label, unit="score", combine="max") for metric, label in HEAD_MEASURES.items()},
            [
                CurveSpec(
                    f"circuits/{metric}", f"the top head's {label}", metric, least_change=_LEAST_CHANGE.get(metric, 0)
                )
                for metric, label in HEAD_MEASURES.items()
            ],
            analysed="named",
        ),
        "knockout": Declaration({"later_mention_rise": rise}, analysed="named"),
        "ablation": Declaration({"repeated_predicate_rise": rise, "induction_heads_rise": rise}, analysed="named"),
    }


def _loss_probe(main_set: str) -> Declaration:
    metrics = {
        "loss": _loss("loss", uniform="uniform_loss", trigram="trigram_loss"),
        "normalised_loss": _loss("normalised loss", uniform="uniform_normalised_loss"),
        "loss_per_statement": _loss("loss", "nats a statement"),
        "loss_per_byte": _loss("loss", "nats a byte"),
    }
    curves = [
        CurveSpec("validation/loss", "validation loss", "loss", {"set": "validation"}),
        CurveSpec("folio/loss", "loss on FOLIO", "loss", {"set": "folio"}),
        CurveSpec(
            "held-out/normalised_loss", "normalised loss on held-out rules", "normalised_loss", {"set": "held-out"}
        ),
    ]
    for name, (symbols, label) in _SYMBOLS.items():
        where = {"set": main_set, "symbol": symbols}
        curves.append(CurveSpec(f"{main_set}/normalised_loss/{name}", label, "normalised_loss", where))
    return Declaration(
        metrics,
        curves,
        "overall",
        unanalysed_metrics=["loss_per_statement", "loss_per_byte"],
        symbol_unit="nats a symbol",
    )


def dyck_sets(
    sets: Mapping[str, SetDescription], several_types: bool, variant: str = "bare"
) -> dict[str, SetDescription]:
    """Those with round brackets only, or the others."""
    return {
        name: description
        for name, description in sets.items()
        if description.variant == variant and (description.bracket_types != 1) == several_types
    }


def _dyck_families(sets: Mapping[str, SetDescription]) -> list[CurveSpec]:
    """dyck-1 is the mean over depths with round brackets only, and dyck-2+ the mean over the other sets."""
    curves = []
    for ending, variant in [("", "bare"), ("-merged", "merged")]:
        for family, label in [("dyck-1", "Dyck-1 loss"), ("dyck-2+", "Dyck loss for k > 1")]:
            where = {"set": list(dyck_sets(sets, family == "dyck-2+", variant))}
            label += ", with merged brackets" if ending else ""
            curves.append(CurveSpec(f"{family}{ending}/loss", f"raw {label}", "loss", where))
            curves.append(
                CurveSpec(f"{family}{ending}/normalised_loss", f"normalised {label}", "normalised_loss", where)
            )
    return curves
