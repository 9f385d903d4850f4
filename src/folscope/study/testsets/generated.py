"""The test sets that are drawn from the corpus's own schemas."""

from collections.abc import Iterator
from functools import cache
from random import Random

import numpy as np

from folscope.logic.catalogue import PROOF, RANDOM
from folscope.logic.syntax.parser import marks, prompt_length
from folscope.logic.tasks.random_formulas import Spread
from folscope.store.evalset import EvalSet, Span, TextExample, standard_set
from folscope.study.corpus.corpus_config import CorpusConfig, EvalConfig
from folscope.study.corpus.filling import Draw, Filler
from folscope.study.corpus.inventory import TestSchemas
from folscope.study.corpus.mixture import Quota, rows_where
from folscope.study.corpus.schema import COMPLEXITY, HARDER, HELD_OUT, NEW_SCHEMAS, PLACEHOLDER, TRAIN
from folscope.study.testsets.bracket_sets import nested_formulas
from folscope.study.testsets.forced_choices import balanced_edits, contrast_of

_HELD_OUT_FACTOR = 4  # there are few held-out rules, and the claims rest on them
_RANDOM_FACTOR = 5  # the random statements are one rule with many schemas
_HARDER = Spread(variables=(9, 12), depth=(5, 6), operands=4)
# These two have the same numbers of atoms, so that depth is seen apart from length.
_MATCHED = {"harder-deep": Spread((6, 6), (5, 6), 4), "harder-flat": Spread((6, 6), (2, 2), 4)}


def test_schemas(config: CorpusConfig, tests: EvalConfig) -> list[TestSchemas]:
    """Return the random schemas that the test sets need beside the trained ones."""
    count = tests.sizes(config.tokens).examples // 2
    as_trained = Spread(config.variables, config.depth, config.operands)
    wanted = [TestSchemas(NEW_SCHEMAS, as_trained, count), TestSchemas(HARDER, _HARDER, count // 2)]
    if tests.nesting:
        wanted += [TestSchemas(split, spread, tests.nesting) for split, spread in _MATCHED.items()]
    return wanted


class _Sampler:
    """Schemas chosen and filled in several ways. The order of the calls decides what each draws."""

    def __init__(self, filler: Filler, quotas: list[Quota], seed: int) -> None:
        self.filler = filler
        self.rng = np.random.default_rng([seed, 2])
        self.trained = [quota for quota in quotas if not filler.schemas["written"][quota.schemas[0]].as_py()]
        self.named = [quota for quota in self.trained if quota.rule not in (RANDOM, PROOF)]
        schemas = self.split(HELD_OUT)
        rules = filler.schemas["rule"].take(schemas).to_numpy()
        self.held_out = [Quota(rule, schemas[rules == rule], 0) for rule in dict.fromkeys(rules)]

    def split(self, name: str) -> np.ndarray:
        return rows_where(self.filler.schemas, split=name)

    def as_in_training(self, count: int) -> np.ndarray:
        ends = np.cumsum([quota.examples for quota in self.trained])
        places = self.rng.integers(ends[-1], size=count)
        owners = np.searchsorted(ends, places, side="right")
        return np.array(
            [self.trained[owner].at(ends[owner] - 1 - at) for owner, at in zip(owners, places, strict=True)]
        )

    def fill(self, schemas: np.ndarray, withheld: bool | None, trained_words: bool = True) -> Draw:
        return self.filler.draw(self.rng, schemas, withheld, trained_words)


def _in_turn(quotas: list[Quota], each: int) -> np.ndarray:
    """Choose `each` schemas of every rule, from those that it trains. The rules take turns."""
    turns = [quota.at(np.arange(each) % (quota.examples or each)) for quota in quotas]
    return np.array(turns, np.int64).T.ravel()


def generated_sets(filler: Filler, quotas: list[Quota], config: CorpusConfig, tests: EvalConfig) -> Iterator[EvalSet]:
    for name, examples in _generated(filler, quotas, config, tests):
        if name not in tests.without:
            yield standard_set(name, examples, config.signs)


def _generated(
    filler: Filler, quotas: list[Quota], config: CorpusConfig, tests: EvalConfig
) -> Iterator[tuple[str, list[TextExample]]]:
    seed, sizes = config.seed or 0, tests.sizes(config.tokens)
    sampler = _Sampler(filler, quotas, seed)
    held_out_schemas = _in_turn(sampler.held_out, _HELD_OUT_FACTOR * sizes.per_rule)
    draws = {
        "validation": sampler.fill(sampler.as_in_training(sizes.examples), withheld=True),
        "by-rule": sampler.fill(_in_turn(sampler.trained, sizes.per_rule), withheld=True),
        HELD_OUT: sampler.fill(held_out_schemas, withheld=None),
        "new-names": sampler.fill(sampler.as_in_training(sizes.examples // 2), withheld=None, trained_words=False),
        NEW_SCHEMAS: sampler.fill(sampler.split(NEW_SCHEMAS), withheld=None),
        HARDER: sampler.fill(sampler.split(HARDER), withheld=None),
    }
    yield from ((name, _examples(filler, draw)) for name, draw in draws.items())
    pair_draws = {
        "pairs": sampler.fill(_in_turn(sampler.trained, 2 * sizes.per_rule), withheld=True),
        "pairs-held-out": sampler.fill(held_out_schemas, withheld=None),
    }
    yield from ((name, _pairs(filler, draw, Random(f"{seed}/{name}"))) for name, draw in pair_draws.items())

    if tests.conclusions:
        yield from _conclusion_sets(sampler, tests.conclusions)
    if tests.contrasts:
        for name, rules in [("contrasts", sampler.named), ("contrasts-held-out", sampler.held_out)]:
            draw = sampler.fill(_in_turn(rules, tests.contrasts), withheld=name == "contrasts" or None)
            yield name, list(_contrasts(filler, draw, config, Random(f"{seed}/{name}")))
    if tests.nesting:
        for name in _MATCHED:
            yield name, _examples(filler, sampler.fill(sampler.split(name), withheld=None))
        rng = Random(f"{seed}/nesting")
        yield "nesting", list(nested_formulas(rng, filler.lexicon.trained[0], tests.nesting, config.signs))


def _conclusion_sets(sampler: _Sampler, each: int) -> Iterator[tuple[str, list[TextExample]]]:
    random = [quota for quota in sampler.trained if quota.rule == RANDOM]
    draws = {
        "conclusions": sampler.fill(_in_turn(sampler.named, each), withheld=True),
        "conclusions-held-out": sampler.fill(_in_turn(sampler.held_out, each), withheld=None),
        "conclusions-random": sampler.fill(_in_turn(random, _RANDOM_FACTOR * each), withheld=True),
        "conclusions-new-names": sampler.fill(_in_turn(sampler.named, -(-each // 8)), None, trained_words=False),
        "conclusions-new-schemas": sampler.fill(sampler.split(NEW_SCHEMAS)[: _RANDOM_FACTOR * each], withheld=None),
    }
    filler = sampler.filler
    siblings: dict[str, list[str]] = {}  # several rules, such as E15 to E17, go on differently from one left side
    for rule in sampler.named:
        for text in filler.schemas["text"].take(rows_where(filler.schemas, rule=rule.rule, split=TRAIN)).to_pylist():
            siblings.setdefault(_before_conclusion(text), []).append(text)
    for name, draw in draws.items():
        examples = []
        schemas = filler.schemas["text"].take(draw.schemas).to_pylist()
        for example, schema, words in zip(_examples(filler, draw), schemas, draw.words, strict=True):
            places = set(PLACEHOLDER.findall(schema))
            others = [
                filler.fill(other, words)
                for other in siblings.get(_before_conclusion(schema), [])
                if other != schema and places.issuperset(PLACEHOLDER.findall(other))
            ]
            if example.prompt:  # a user's rule may be one formula, with nothing to conclude from
                examples.append(example._replace(spans=(), alternatives=tuple(others)))
        yield name, examples


def _before_conclusion(text: str) -> str:
    return text[: prompt_length(text)]


def _examples(filler: Filler, draw: Draw) -> list[TextExample]:
    examples = []
    for row, text in zip(filler.schemas.take(draw.schemas).to_pylist(), filler.texts(draw), strict=True):
        complexity = {measure: row[measure] for measure in COMPLEXITY}
        examples.append(TextExample(text, row["rule"], _spans(row["text"], text), prompt_length(text), **complexity))
    return examples


_schema_marks = cache(marks)


def _spans(schema: str, text: str) -> tuple[Span, ...]:
    """Move a schema's marks to where the words have pushed them, which spares parsing each example."""
    spans, shift = [], 0
    for start, end, symbol in _schema_marks(schema):
        begins = start + shift
        if PLACEHOLDER.fullmatch(schema, start, end):
            stop = begins
            while stop < len(text) and text[stop] not in "(), ":
                stop += 1
            shift = stop - end
        spans.append((begins, end + shift, symbol))
    return tuple(spans)


def _pairs(filler: Filler, draw: Draw, rng: Random) -> list[TextExample]:
    rows = filler.schemas.take(draw.schemas).to_pylist()
    examples = []
    for number, edit, edited in balanced_edits(rng, [row["text"] for row in rows]):
        row, words = rows[number], draw.words[number]
        examples.append(TextExample(filler.fill(row["text"], words), row["rule"]))
        examples.append(TextExample(filler.fill(edited, words), row["rule"], edit=edit))
    return examples


def _contrasts(filler: Filler, draw: Draw, config: CorpusConfig, rng: Random) -> Iterator[TextExample]:
    for row, words in zip(filler.schemas.take(draw.schemas).to_pylist(), draw.words, strict=True):
        if chosen := contrast_of(row["text"], config.signs, rng):
            edit, contrast = chosen
            for schema in contrast:
                text = filler.fill(schema, words)
                yield TextExample(text, row["rule"], prompt=prompt_length(text), edit=edit)
