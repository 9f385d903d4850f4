"""Groups of the study's corpus, which users can also name by a rule or a family of rules."""

import re
from collections.abc import Sequence
from functools import cached_property

import joblib
import numpy as np

from folscope.data import worker_pool
from folscope.data.tags import TagGroups
from folscope.errors import InputError
from folscope.logic import formula as f
from folscope.logic.calculi.rewriter import simplify
from folscope.logic.catalogue import PROOF, RANDOM, catalogue, code_of_title
from folscope.logic.formula import Quantified, Statement
from folscope.logic.skeleton import Ban, chain
from folscope.logic.syntax.parser import parse
from folscope.progress import track
from folscope.store.corpus_folder import Corpus
from folscope.store.sections import suggestion
from folscope.study.corpus.mixture import ban, rule_named
from folscope.study.corpus.proofs import rules_of_proof
from folscope.study.corpus.schema import TRAIN

OWN_FAMILY = "own"  # of a user's rules
_SCHEMAS_AT_ONCE = 2000


class RuleGroups(TagGroups):
    def __init__(self, corpus: Corpus) -> None:
        super().__init__(corpus)
        self.corpus = corpus
        self.rules = corpus.schemas["rule"].to_numpy()
        self.is_trained = corpus.schemas["split"].to_numpy() == TRAIN
        self.shares: dict[str, float] = {rule: about["share"] for rule, about in corpus.manifest["rules"].items()}
        self._catalogue = catalogue()

    @cached_property
    def families(self) -> dict[str, list[str]]:
        """The families that have a trained rule."""
        families: dict[str, list[str]] = {}
        for rule in self.shares:
            family = self._catalogue[rule].family if rule in self._catalogue else OWN_FAMILY
            families.setdefault(family, []).append(rule)
        return families

    def select(self, name: str, where: str, other_names: Sequence[str] = ()) -> np.ndarray:
        """Select schemas by name. A rule also takes those that have it as a step, and a family only its rules' own."""
        if re.search(r"\w\s*[=:]", name):
            return super().select(name, where, other_names)
        known = [*self._catalogue, *self.shares, *self.families]
        spelt = name if name in known else {other.lower(): other for other in known}.get(name.lower())
        spelt = spelt or code_of_title(name)
        if spelt in self.families:
            return np.isin(self.rules, self.families[spelt])
        if spelt is not None:
            return self._using(spelt)
        hint = suggestion(name, [*known, *other_names], shown=[*self.families, *other_names])
        raise InputError(
            f'{where}: "{name}" is no rule, family or source. {hint} `folscope rules` shows the rules, '
            'and a range is written as "depth=3-4".'
        )

    def defaults(self) -> list[str]:
        return list(self.families)

    def rule_named(self, name: str, where: str) -> str:
        return rule_named(name, self.shares, where)

    def of_rule(self, name: str, where: str) -> np.ndarray:
        return np.asarray(self.rules == rule_named(name, {*self.shares, *self.rules}, where))

    def _using(self, rule: str) -> np.ndarray:
        """Select a rule's own schemas, and those that have its form or use it in a step, as `held_out` does."""
        own = self.rules == rule
        texts = self.corpus.schemas["text"].to_numpy()
        forms = self._catalogue[rule].forms if rule in self._catalogue else tuple(map(parse, texts[own]))
        others = ~own & self.is_trained
        if not any(chain(form)[0] == f.IFF for form in forms):  # random expressions are simplified by equivalences
            others &= self.rules != RANDOM
        numbers = np.flatnonzero(others)
        parts = [numbers[first : first + _SCHEMAS_AT_ONCE] for first in range(0, len(numbers), _SCHEMAS_AT_ONCE)]
        pool = worker_pool.pool(-1 if len(parts) > 5 else 1)
        banned = ban({rule: forms})
        answers = pool(joblib.delayed(_have_step)(texts[part], self.rules[part], rule, banned) for part in parts)
        for part, answer in zip(parts, track(answers, f"Finding {rule}", len(parts)), strict=True):
            own[part] = answer
        return own


def _have_step(texts: Sequence[str], their_rules: Sequence[str], rule: str, banned: Ban) -> list[bool]:
    return [
        rule in _steps(statement, its_rule) or banned.found_in(statement) is not None
        for statement, its_rule in zip(map(parse, texts), their_rules, strict=True)
    ]


def _steps(statement: Statement, rule: str) -> set[str]:
    """Return the named rules by which a generated statement was derived."""
    if rule == PROOF:
        return rules_of_proof(statement)
    if rule == RANDOM:
        start = chain(statement)[1][0]
        return {step.rule for step in simplify(start.body if isinstance(start, Quantified) else start)}
    return set()
