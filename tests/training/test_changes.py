"""A branch's batches, on made-up sources. Example n is the token n, repeated, and then end-of-text, which is 0."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from folscope.store.shards import TokenStream, write_shard
from folscope.training.changes import Change, ChangedBatches
from folscope.training.hyperparameters import TrainConfig
from folscope.training.packing import Batches
from folscope.training.plan import BatchPlan, Reordering

EXAMPLES, SCHEMAS, CONTEXT, AFTER = 3000, 10, 32, 5
PACKINGS = pytest.mark.parametrize("rows", ["windows", "examples"])
MIX = {"corpus": 2, "a": 1, "b": 1}


@pytest.fixture(scope="module")
def streams(tmp_path_factory):
    """An example's schema is its token's last digit. The sources a and b have none."""
    made = {}
    for place, name in enumerate(MIX):
        numbers = np.arange(1, EXAMPLES + 1) + place * EXAMPLES
        sizes = np.random.default_rng(place).integers(2, 12, EXAMPLES)
        tokens = np.concatenate([[number] * size + [0] for number, size in zip(numbers, sizes, strict=True)])
        folder = tmp_path_factory.mktemp(name)
        write_shard(folder, 0, tokens.astype("<u2"), sizes + 1, np.full(EXAMPLES, -1) if place else numbers % SCHEMAS)
        made[name] = TokenStream(folder)
    return made


def seen(streams, rows, *changes, mix=None, steps=60):
    """The tokens of each step, end-of-text and padding aside."""
    config = TrainConfig(rows=rows, batch=8, stages=[{"mix": mix or {"corpus": 1}}])
    batches = ChangedBatches(streams, config, CONTEXT, changes) if changes else Batches(streams, config, CONTEXT)
    return [tokens[tokens > 0] for tokens in (batches.tokens(batches.rows(step + 1)) for step in range(steps))]


def without(*schemas, **options):
    ratios = np.where(np.isin(np.arange(SCHEMAS), schemas), 0, SCHEMAS / (SCHEMAS - len(schemas)))
    return Change(options.pop("after", AFTER), [(1, {"corpus": 1})], ratios=ratios, **options)


def exchanged(parent, branch):
    """The share of the parent's later tokens that the branch does not have at the same step."""
    return np.mean(np.concatenate([~np.isin(old, new) for old, new in zip(parent, branch, strict=True)][AFTER:]))


@PACKINGS
@settings(max_examples=10)
@given(schemas=st.sets(st.integers(0, SCHEMAS - 1), min_size=1, max_size=SCHEMAS - 1))
def test_what_is_left_out_never_comes_and_the_rest_keeps_its_step(streams, rows, schemas):
    parent, branch = seen(streams, rows, steps=20), seen(streams, rows, without(*schemas), steps=20)
    assert all(map(np.array_equal, parent[:AFTER], branch[:AFTER]))
    for old, new in zip(parent[AFTER:], branch[AFTER:], strict=True):
        assert not np.isin(new % SCHEMAS, list(schemas)).any()
        assert not Counter(old[~np.isin(old % SCHEMAS, list(schemas))]) - Counter(new)
    assert sum(map(len, branch)) > 0.95 * sum(map(len, parent))


@PACKINGS
def test_a_placebo_exchanges_as_many_tokens_and_favours_nothing(streams, rows):
    parent, placebo = seen(streams, rows, steps=300), seen(streams, rows, without(1, 2, 3, placebo=True), steps=300)
    assert exchanged(parent, placebo) == pytest.approx(0.3, abs=0.025)
    assert np.isin(np.concatenate(placebo) % SCHEMAS, [1, 2, 3]).mean() == pytest.approx(0.3, abs=0.04)


@PACKINGS
def test_a_source_that_is_left_out_gives_its_rows_to_the_others_in_proportion(streams, rows):
    rest = [(1, {"corpus": 2, "b": 1})]
    parent, branch = seen(streams, rows, mix=MIX), seen(streams, rows, Change(AFTER, rest), mix=MIX)
    shares = np.bincount((np.concatenate(branch[AFTER:]) - 1) // EXAMPLES) / sum(map(len, branch[AFTER:]))
    assert shares[1] == 0 and shares[2] == pytest.approx(1 / 3, abs=0.03)
    assert all(np.isin(old[(old - 1) // EXAMPLES != 1], new).all() for old, new in zip(parent, branch, strict=True))
    placebo = seen(streams, rows, Change(AFTER, rest, placebo=True), mix=MIX)
    assert exchanged(parent, placebo) == pytest.approx(0.25, abs=0.02)
    assert np.mean((np.concatenate(placebo) - 1) // EXAMPLES == 1) == pytest.approx(0.25, abs=0.02)


def test_a_new_mixture_exchanges_only_the_rows_that_it_must(streams):
    change = Change(AFTER, [(1, {"corpus": 3, "a": 1})], remixes=True)
    parent, branch = seen(streams, "examples"), seen(streams, "examples", change)
    new = [number for tokens in branch for number in set(tokens) if number > EXAMPLES]
    assert exchanged(parent, branch) == pytest.approx(0.25, abs=0.02) and len(new) == len(set(new))


@PACKINGS
def test_a_schema_gets_its_new_share(streams, rows):
    ratios = np.array([4.0] + [0.6 / 0.9] * 9)
    branch = seen(streams, rows, Change(AFTER, [(1, {"corpus": 1})], ratios=ratios), steps=150)
    assert np.mean(np.concatenate(branch[AFTER:]) % SCHEMAS == 0) == pytest.approx(0.4, abs=0.04)


def test_a_branch_of_a_branch_keeps_out_what_its_parent_left_out(streams):
    parent = seen(streams, "examples", without(1))
    child = seen(streams, "examples", without(1), without(2, after=10))
    assert not np.isin(np.concatenate(child[10:]) % SCHEMAS, [1, 2]).any()
    assert all(np.isin(old[old % SCHEMAS != 2], new).all() for old, new in zip(parent, child, strict=True))


def test_a_branch_of_a_branch_keeps_its_parents_shares(streams):
    raised = Change(AFTER, [(1, {"corpus": 1})], ratios=np.array([4.0] + [0.6 / 0.9] * 9))
    child = seen(streams, "windows", raised, without(1, 2, 3, 4, 5, 6, after=10), steps=150)
    assert np.mean(np.concatenate(child[10:]) % SCHEMAS == 0) == pytest.approx(0.4 / 0.6, abs=0.04)


def test_a_placebo_counts_a_source_that_loses_all_its_schemas_once(streams, tmp_path):
    numbers = np.arange(EXAMPLES + 1, 2 * EXAMPLES + 1)
    tokens = np.concatenate([[number] * 6 + [0] for number in numbers])
    write_shard(tmp_path, 0, tokens.astype("<u2"), np.full(EXAMPLES, 7), np.full(EXAMPLES, 1))
    streams, mix = streams | {"a": TokenStream(tmp_path)}, {"corpus": 1, "a": 1}
    parent = seen(streams, "examples", mix=mix, steps=300)
    placebo = seen(streams, "examples", without(1, placebo=True), mix=mix, steps=300)
    assert exchanged(parent, placebo) == pytest.approx(0.5 + 0.5 * 0.1, abs=0.03)


@given(st.integers(1, 60), st.integers(1, 9), st.lists(st.integers(0, 12), min_size=1, max_size=2))
def test_a_new_order_keeps_the_past_and_still_takes_every_row_once_in_a_pass(count, batch, steps):
    plain = BatchPlan(0, batch, [(10**6, {"a": 1})], {"a": count})
    plan = BatchPlan(0, batch, plain.curriculum, plain.sizes, [Reordering(step, 1) for step in sorted(steps)])
    numbers = [row.number for step in range(1, 2 * count // batch + 2) for row in plan.rows(step)]
    assert sorted(numbers[:count]) == sorted(numbers[count : 2 * count]) == list(range(count))
    assert all(plan.rows(step + 1) == plain.rows(step + 1) for step in range(min(steps)))


def test_each_order_is_another():
    plans = [BatchPlan(0, 9, [(99, {"a": 1})], {"a": 500}, [Reordering(3, seed)]) for seed in range(3)]
    assert len({tuple(plan.rows(4)) for plan in plans}) == 3
