"""Which rules are trained and which are kept out, and how many examples give each its share of the tokens."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from folscope.errors import InputError
from folscope.logic.catalogue import Rule, catalogue, code_of_title
from folscope.logic.formula import Statement, atoms
from folscope.logic.skeleton import Ban
from folscope.store.sections import suggestion
from folscope.study.corpus.corpus_config import CorpusConfig
from folscope.study.corpus.schema import TRAIN


@dataclass(frozen=True)
class Mixture:
    """The catalogue of rules, the trained ones' shares of the tokens, and the held-out ones' forms."""

    rules: dict[str, Rule]
    shares: dict[str, float]
    held_out: dict[str, tuple[Statement, ...]]


def mixture(config: CorpusConfig) -> Mixture:
    """Return the mixture that a config asks for, or refuse one that would train a held-out form."""
    rules = catalogue(config.rules)
    chosen = [name for name, rule in rules.items() if rule.held_out] if config.held_out is None else config.held_out
    names = [rule_named(name, rules, "corpus.held_out") for name in chosen]
    held_out = {name: rule.forms for name, rule in rules.items() if name in names}
    fixed = {rule_named(name, rules, "corpus.mixture"): share for name, share in config.mixture.items()}
    for name, forms in held_out.items():
        if not forms:
            raise InputError(f'corpus.held_out: "{name}" has no fixed form. To drop it, set corpus.mixture.{name}=0.')
        if fixed.get(name):
            raise InputError(f'corpus.mixture gives a share to "{name}", which is held out. See corpus.held_out.')
    trained = [rule for name, rule in rules.items() if name not in held_out]
    weights = _even_weights(trained) if config.balance == "even" else {rule.name: rule.tokens for rule in trained}
    shares = _shares(weights, fixed)
    banned = ban(held_out)
    twins = {name: twin for name in shares for form in rules[name].forms if (twin := banned.found_in(form))}
    if twins:
        clashes = "; ".join(f"{name} contains {twin}" for name, twin in twins.items())
        raise InputError(
            f"corpus.held_out: trained rules have a held-out form: {clashes}. Hold out {', '.join(twins)} too."
        )
    return Mixture(rules, shares, held_out)


def rule_named(name: str, known: Iterable[str], where: str) -> str:
    """Return the code of the rule that a user means by a code or a title. `where` begins the error."""
    known = list(known)
    alike = [other for other in known if other.lower() == name.lower()]
    if not alike and (code := code_of_title(name)) in known:
        alike = [code]
    if name not in known and len(alike) != 1:
        raise InputError(f'{where}: there is no rule "{name}". {suggestion(name, known)} `folscope rules` shows each.')
    return name if name in known else alike[0]


def _even_weights(rules: list[Rule]) -> dict[str, float]:
    """Weigh the named rules by the atoms that each writes, so that all have about as many examples."""
    named = [rule for rule in rules if rule.forms and rule.tokens]
    sizes = {rule.name: len(atoms(*rule.forms[0].formulas)) for rule in named}
    tokens_per_atom = sum(rule.tokens for rule in named) / max(1, sum(sizes.values()))
    return {rule.name: sizes[rule.name] * tokens_per_atom if rule.name in sizes else rule.tokens for rule in rules}


def _shares(weights: Mapping[str, float], fixed: Mapping[str, float]) -> dict[str, float]:
    """Divide what the fixed shares leave among the other rules, in proportion to their weights."""
    rest = round(1 - sum(fixed.values()), 9)
    free = sum(weight for name, weight in weights.items() if name not in fixed)
    if rest < 0 or (rest > 0 and not free):
        raise InputError(f"corpus.mixture: the shares add up to {1 - rest:g}. They are fractions of 1.")
    shares = {name: fixed.get(name, weight and rest * weight / (free or 1)) for name, weight in weights.items()}
    return {name: share for name, share in shares.items() if share > 0}


def ban(held_out: Mapping[str, Iterable[Statement]]) -> Ban:
    """Return the ban on the held-out forms. A chain is also banned with its middle left out."""
    return Ban((name, shape) for name, forms in held_out.items() for form in forms for shape in (form, form.ends))


@dataclass(frozen=True)
class Quota:
    """A number of examples of one rule, which take its schemas in turn."""

    rule: str
    schemas: np.ndarray
    examples: int

    def at(self, places: np.ndarray) -> np.ndarray:
        return self.schemas[places % len(self.schemas)]

    def in_shard(self, shard: int, shards: int) -> np.ndarray:
        return self.at(np.arange(self.examples * shard // shards, self.examples * (shard + 1) // shards))


def rows_where(schemas: pa.Table, **wanted: object) -> np.ndarray:
    """Return the numbers of the schemas whose columns have these values."""
    return np.flatnonzero(np.all([pc.equal(schemas[key], value).to_numpy() for key, value in wanted.items()], 0))


def quotas(schemas: pa.Table, lengths: np.ndarray, shares: Mapping[str, float], tokens: int) -> list[Quota]:
    """Plan the examples of each rule, at least one. Each written statement comes once, out of its rule's share."""
    written = rows_where(schemas, written=True, split=TRAIN)
    written_rules = schemas["rule"].take(written).to_numpy()
    planned = [Quota("written", written, len(written))] if len(written) else []
    for rule, share in shares.items():
        rows = rows_where(schemas, rule=rule, split=TRAIN, written=False)
        ends = np.cumsum(lengths[rows])
        rounds, rest = divmod(max(0, share * tokens - lengths[written[written_rules == rule]].sum()), ends[-1])
        examples = int(rounds) * len(rows) + int(np.searchsorted(ends - lengths[rows] / 2, rest))
        planned.append(Quota(rule, rows, max(1, examples)))
    return planned
