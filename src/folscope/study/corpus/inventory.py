"""Every schema of a corpus, for training and for tests, and the statements that `folscope write` kept."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import count, islice, pairwise
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
from joblib import delayed

from folscope.data.worker_pool import pool
from folscope.errors import InputError
from folscope.logic.catalogue import PROOF, RANDOM, Rule
from folscope.logic.formula import Statement
from folscope.logic.inputs.reader import read
from folscope.logic.skeleton import formula_key, is_instance
from folscope.logic.solvers.prover import is_valid
from folscope.logic.syntax.parser import Malformed, parse
from folscope.logic.syntax.printer import Notation, show
from folscope.logic.tasks.random_formulas import Spread
from folscope.progress import Bar
from folscope.store import reading
from folscope.study.corpus.corpus_config import CorpusConfig
from folscope.study.corpus.lexicon import words_of
from folscope.study.corpus.mixture import Mixture, ban, rule_named
from folscope.study.corpus.proofs import proof_schemas
from folscope.study.corpus.schema import (
    COMPLEXITY,
    HELD_OUT,
    TRAIN,
    Maker,
    Schema,
    batch,
    forms,
    random_schemas,
    schema,
)

STATEMENTS = "statements.jsonl"
_RANDOM_TRIES, _PROOF_TRIES = 500, 20
_BARREN_BATCHES = 20
_COLUMNS = pa.schema(
    dict.fromkeys(["rule", "split", "text"], pa.string())
    | dict.fromkeys(COMPLEXITY, pa.int32())
    | {"written": pa.bool_()}
)


class TestSchemas(NamedTuple):
    """Random schemas that are wanted for a test set."""

    split: str
    spread: Spread
    wanted: int


def _as_table(schemas: Iterable[Schema]) -> pa.Table:
    return pa.table(list(map(list, zip(*schemas, strict=True))) or [[]] * len(_COLUMNS), schema=_COLUMNS)


def inventory(
    config: CorpusConfig, mixture: Mixture, written: list[Schema], tests: Sequence[TestSchemas], workers: int
) -> pa.Table:
    """Return the table of all schemas. Those for tests are drawn last, from the skeletons that are left."""
    shared = {"notation": config.signs, "unused": set(mixture.held_out), "ban": ban(mixture.held_out)}
    expressions = partial(random_schemas, tries=_RANDOM_TRIES, chains=config.chains, **shared)  # type: ignore[arg-type]
    proofs = partial(proof_schemas, tries=_PROOF_TRIES, **shared)  # type: ignore[arg-type]
    spread = Spread(config.variables, config.depth, config.operands)
    seen = {formula_key(side) for rule in mixture.rules.values() for form in rule.forms for side in form.sides}
    tables = [_as_table([*_named(config, mixture), *written])]
    for rule, key, wanted, make in [
        (RANDOM, "schemas", config.random_schemas, partial(expressions, spread=spread, split=TRAIN)),
        (PROOF, "proofs", config.proof_schemas, proofs),
    ]:
        if rule in mixture.shares:
            tables.append(_distinct(make, f"{config.seed}/{rule}", wanted, seen, workers))
            if len(tables[-1]) < wanted:
                raise InputError(
                    f"corpus.{key}: {wanted:,} were asked for, but only {len(tables[-1]):,} distinct ones were found. "
                    "Ask for fewer, allow more complexity, or hold out fewer rules."
                )
    trained = pa.concat_tables(tables)
    for split, test_spread, wanted in tests:
        make = partial(expressions, spread=test_spread, split=split, tries=50)
        drawn = _distinct(make, f"{config.seed}/{split}", wanted, seen, workers=1)
        tables.append(_unmet(drawn, trained) if config.chains else drawn)
    return pa.concat_tables(tables).combine_chunks()


def _named(config: CorpusConfig, mixture: Mixture) -> Iterator[Schema]:
    for name, rule in mixture.rules.items():
        if name in mixture.shares or name in mixture.held_out:
            for statement in (form for shape in rule.forms for form in forms(shape)):
                made = schema(statement, name, HELD_OUT if name in mixture.held_out else TRAIN, config.signs)
                if not is_valid(parse(made.text)):
                    raise InputError(f'Rule "{name}" could not be proved in the form {made.text}.')
                yield made


def _distinct(make: Maker, seed: str, wanted: int, seen: set[int], workers: int) -> pa.Table:
    """Draw up to `wanted` unseen schemas. Batches are seeded by number and read in order, whatever the workers."""
    tables, kept, barren, numbers = [_as_table([])], 0, 0, count()
    gain = 250.0
    with Bar("Schemas", wanted) as bar, pool(workers) as in_workers:
        while kept < wanted and barren < _BARREN_BATCHES:
            batches = workers * max(1, min(40, int((wanted - kept) / gain / workers)))
            for made_there in in_workers(
                delayed(batch)(make, f"{seed}/{number}") for number in islice(numbers, batches)
            ):
                if barren >= _BARREN_BATCHES:
                    continue
                new: list[Schema] = []
                for key, made in made_there:
                    if key not in seen and kept + len(new) < wanted:
                        seen.add(key)
                        new.append(made)
                tables.append(_as_table(new))
                kept, gain, barren = kept + len(new), max(1, len(new)), 0 if new else barren + 1
                bar.update(kept)
    return pa.concat_tables(tables)


def _unmet(tests: pa.Table, trained: pa.Table) -> pa.Table:
    """Leave out the test schemas whose left side is a middle step of a training chain."""
    starts = [text.split(" ↔ ")[0] for text in tests["text"].to_pylist()]
    wanted = set(map(_signs, starts))
    met = {
        formula_key(parse(side).conclusions[0])
        for rows in trained.select(["text"]).to_batches(10_000)
        for text in rows["text"].to_pylist()
        for _, side in pairwise(text.split(" ↔ ")[:-1])
        if _signs(side) in wanted and "⊨" not in text
    }
    return tests.filter(pa.array([formula_key(parse(start).conclusions[0]) not in met for start in starts], pa.bool_()))


def _signs(side: str) -> tuple[int, ...]:
    """Count the signs that equal skeletons share, which spares most steps from being parsed."""
    return tuple(map(side.count, "¬∧∨P"))


class Rejected(ValueError):
    """A statement is no instance of its rule. The message is the cause."""


def accepted(text: str, rule: Rule) -> Statement:
    """Read a text as a proved instance of a rule, or raise `Rejected`."""
    try:
        statement = read(text).statement
        readable = parse(show(statement)) == statement
    except Malformed:
        readable = False
    if not readable:
        raise Rejected("malformed")
    if not any(is_instance(statement, form) for form in rule.forms):
        raise Rejected("not an instance")
    valid = is_valid(statement)
    if not valid:
        raise Rejected("not proved" if valid is None else "invalid")
    return statement


def statements_file(path: Path) -> Path:
    return path / STATEMENTS if path.is_dir() else path


def written_schemas(
    path: Path, mixture: Mixture, notation: Notation, notes: list[str], untrained: Iterable[list[str]]
) -> list[Schema]:
    """Read the written statements, and judge them again, as files get edited. `untrained` has the held-back words."""
    file, banned = statements_file(path), ban(mixture.held_out)
    untrained_words = set().union(*untrained)
    schemas: dict[str, Schema] = {}
    for number, row in reading.json_rows(file):
        where = f"{file}:{number}"
        if not isinstance(row.get("text"), str) or not isinstance(row.get("rule"), str):
            raise InputError(f'{where}: expected a "text" and a "rule".')
        rule = rule_named(row["rule"], mixture.rules, where)
        try:
            statement = accepted(row["text"], mixture.rules[rule])
        except Rejected as cause:
            raise InputError(f"{where}: refused as an example of {rule}: {cause}.") from None
        if rule not in mixture.shares or banned.found_in(statement):
            notes.append(f"{where}: left out: {rule} is held out, or has no share in corpus.mixture.")
        elif held_back := words_of(statement) & untrained_words:
            notes.append(f"{where}: left out: {min(held_back)} is held back from training, for the set new-names.")
        else:
            made = schema(statement, rule, TRAIN, notation, written=True)
            schemas[made.text] = made
    return list(schemas.values())
