from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from folscope.training.hyperparameters import TrainConfig
from folscope.training.plan import BatchPlan

MIXES = st.dictionaries(st.sampled_from("abc"), st.floats(0.01, 10), min_size=1)


@given(st.integers(1, 900), st.integers(1, 9), st.integers(0, 99))
def test_each_pass_covers_every_token(tokens, batch, seed):
    plan, count = BatchPlan(seed, batch, 16, [(10**6, {"a": 1})], {"a": tokens}), -(-tokens // 16)
    starts = [window.start for step in range(1, 2 * count // batch + 2) for window in plan.windows(step)]
    assert sorted(starts[:count]) == sorted(starts[count : 2 * count]) == list(range(0, tokens, 16))


def test_each_pass_and_each_seed_has_a_new_order():
    plans = [BatchPlan(seed, 50, 16, [(9, {"a": 1})], {"a": 800}) for seed in (0, 1)]
    assert len({tuple(plan.windows(step)) for plan in plans for step in (1, 2, 3)}) == 6


@given(st.lists(st.tuples(st.integers(1, 12), MIXES), min_size=1, max_size=3), st.integers(1, 7))
def test_each_stage_fills_its_batches_in_its_proportions_without_repeats(curriculum, batch):
    plan, step, seen = BatchPlan(0, batch, 16, curriculum, dict.fromkeys("abc", 10**6)), 0, []
    for length, mix in curriculum:
        batches = [plan.windows(step := step + 1) for _ in range(length)]
        counts = Counter(window.source for own in batches for window in own)
        assert all(len(own) == batch for own in batches) and set(counts) <= set(mix)
        assert all(abs(counts[name] - length * batch * weight / sum(mix.values())) < 2 for name, weight in mix.items())
        seen += [window for own in batches for window in own]
    assert len(set(seen)) == len(seen)


def test_the_rate_starts_above_zero_peaks_and_ends_at_its_floor():
    config = TrainConfig(steps=10_000, warmup=1000, rate=1e-4, final_rate=1e-5)
    assert [config.rate_at(step) for step in (1, 1000, 5500, 10_000)] == pytest.approx([1e-7, 1e-4, 5.5e-5, 1e-5])
