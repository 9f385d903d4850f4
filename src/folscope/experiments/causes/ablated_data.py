"""From the names of what a branch leaves out, and its new shares of rules, to a change of its batches."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from folscope.data.tags import TagGroups, names_in
from folscope.errors import InputError
from folscope.store.run_info import StoredConfig
from folscope.store.shards import TokenStream
from folscope.training.changes import Change
from folscope.training.hyperparameters import CORPUS, Curriculum


class Omission(NamedTuple):
    """The curriculum that is left, each schema's new frequency over its old, and the share of tokens that go."""

    curriculum: Curriculum
    ratios: np.ndarray | None
    share: float


class Data:
    """What a run would train on after some step. `earlier` has the changes that led to it, if it is a branch."""

    def __init__(
        self,
        groups: TagGroups,
        streams: Mapping[str, TokenStream],
        curriculum: Curriculum,
        earlier: Iterable[Change],
        config: StoredConfig,
    ) -> None:
        self.groups = groups
        self.curriculum = curriculum
        self.sources = list(dict.fromkeys(name for _, mix in curriculum for name in mix))
        schemas = len(groups.tags)
        is_cut = config.train.model_dump().get("rows") == "examples"
        longest = config.model.context if is_cut else None
        streams = dict.fromkeys(self.sources, streams[CORPUS]) | dict(streams)  # attempts are on the corpus's problems
        # Each source's tokens by schema, and last those of no schema.
        self.tokens = {name: _tokens_by_schema(stream, schemas, longest) for name, stream in streams.items()}
        for ratios in (change.ratios for change in earlier if change.ratios is not None):
            for name, tokens in self.tokens.items():
                tokens[:-1] *= ratios if name == CORPUS else ratios > 0

    def without(self, groups: Sequence[str], option: str, shares: Mapping[str, float] | None = None) -> Omission:
        """Work out what is left without some groups, and with new `shares` of rules. Errors name `option`."""
        names = [name for group in groups for name in names_in(group)]
        if len(names) < len(groups):
            raise InputError(f"{option}: name a tag's value or range, such as depth=3-4, a rule, or a source.")
        sources = {source.lower(): source for source in self.sources}
        gone = {sources[name.lower()] for name in names if name.lower() in sources}
        dropped = np.full(len(self.groups.tags), False)
        for name in names:
            if name.lower() not in sources:
                dropped |= self.groups.select(name, option, self.sources)

        lost = {name: self._share_of(name, dropped) for name in self.tokens}
        lost |= dict.fromkeys(gone, 1.0)
        curriculum = [(steps, _rest_of(mix, lost, option)) for steps, mix in self.curriculum]
        tokens_lost = [
            steps * sum(weight * lost[name] for name, weight in mix.items()) / sum(mix.values())
            for steps, mix in self.curriculum
        ]
        share = sum(tokens_lost) / sum(steps for steps, _ in self.curriculum)
        return Omission(curriculum, self._ratios(dropped, shares or {}) if dropped.any() or shares else None, share)

    def _share_of(self, source: str, schemas: np.ndarray) -> float:
        tokens = self.tokens[source]
        return 1 - tokens[np.append(~schemas, True)].sum() / tokens.sum() if tokens.any() else 1.0

    def _ratios(self, dropped: np.ndarray, shares: Mapping[str, float]) -> np.ndarray:
        """Return each schema's new frequency over its old. The rules with no share of their own divide the rest."""
        tokens = self.tokens[CORPUS][:-1]
        kept = tokens * ~dropped / tokens.sum()  # each schema's share of the old tokens
        ratios = np.zeros(len(tokens))
        is_free = np.full(len(tokens), True)
        for name, share in shares.items():
            of_rule = self.groups.of_rule(name, "corpus.mixture")
            if share and not kept[of_rule].any():
                raise InputError(f'corpus.mixture.{name}: the run has no examples of "{name}" to give a share to.')
            ratios[of_rule] = share and share / kept[of_rule].sum()
            is_free &= ~of_rule
        rest = round(1 - sum(shares.values()), 9)
        if rest < 0 or (shares and rest > 0 and not kept[is_free].any()):
            raise InputError(f"corpus.mixture: the shares add up to {1 - rest:g}. They are fractions of 1.")
        ratios[is_free] = rest / kept[is_free].sum() if kept[is_free].any() else 0
        return ratios * ~dropped


def _tokens_by_schema(stream: TokenStream, schemas: int, longest: int | None) -> np.ndarray:
    tokens = np.zeros(schemas + 1)
    for shard in stream:
        tokens += np.bincount(shard.schemas % (schemas + 1), shard.lengths.clip(0, longest), schemas + 1)
    return tokens


def _rest_of(mix: dict[str, float], lost: Mapping[str, float], option: str) -> dict[str, float]:
    """Return a stage's mix without the sources that are lost whole. If none is left, it gets the corpus."""
    rest = {name: weight for name, weight in mix.items() if lost[name] < 1}
    if not rest and lost[CORPUS] >= 1:
        raise InputError(f"{option}: this leaves nothing to train on.")
    return rest or {CORPUS: 1.0}
