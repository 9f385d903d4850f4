from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from folscope.store.shards import TokenStream, write_shard
from folscope.training.hyperparameters import TrainConfig
from folscope.training.packing import PADDING, Batches, Separators, best_fit
from folscope.training.plan import BatchPlan, Row

MIXES = st.dictionaries(st.sampled_from("abc"), st.floats(0.01, 10), min_size=1)


@given(st.integers(1, 60), st.integers(1, 9), st.integers(0, 99))
def test_each_pass_takes_every_row_once(count, batch, seed):
    plan = BatchPlan(seed, batch, [(10**6, {"a": 1})], {"a": count})
    numbers = [row.number for step in range(1, 2 * count // batch + 2) for row in plan.rows(step)]
    assert sorted(numbers[:count]) == sorted(numbers[count : 2 * count]) == list(range(count))


def test_each_pass_and_each_seed_has_a_new_order():
    plans = [BatchPlan(seed, 50, [(9, {"a": 1})], {"a": 50}) for seed in (0, 1)]
    assert len({tuple(plan.rows(step)) for plan in plans for step in (1, 2, 3)}) == 6


@given(st.lists(st.tuples(st.integers(1, 12), MIXES), min_size=1, max_size=3), st.integers(1, 7))
def test_each_stage_fills_its_batches_in_its_proportions_without_repeats(curriculum, batch):
    plan, step, seen = BatchPlan(0, batch, curriculum, dict.fromkeys("abc", 10**6)), 0, []
    for length, mix in curriculum:
        batches = [plan.rows(step := step + 1) for _ in range(length)]
        counts = Counter(window.source for own in batches for window in own)
        assert all(len(own) == batch for own in batches) and set(counts) <= set(mix)
        assert all(abs(counts[name] - length * batch * weight / sum(mix.values())) < 2 for name, weight in mix.items())
        seen += [window for own in batches for window in own]
    assert len(set(seen)) == len(seen)


def test_the_rate_starts_above_zero_peaks_and_ends_at_its_floor():
    config = TrainConfig(steps=10_000, warmup=1000, rate=1e-4, final_rate=1e-5, schedule="cosine")
    assert [config.rate_at(step) for step in (1, 1000, 5500, 10_000)] == pytest.approx([1e-7, 1e-4, 5.5e-5, 1e-5])


def test_a_constant_rate_decays_in_a_line_over_its_share():
    config = TrainConfig(steps=1000, warmup=100, rate=1, final_rate=0, schedule="constant", decay_share=0.4)
    assert [config.rate_at(step) for step in (50, 100, 600, 700, 1000)] == pytest.approx([0.5, 1, 1, 0.75, 0])


@given(st.lists(st.integers(1, 16), min_size=1, max_size=60))
def test_each_example_goes_to_the_fullest_row_that_has_room(lengths):
    filled = Counter()
    for length, row in zip(lengths, best_fit(lengths, 16), strict=True):
        assert filled[row] == max((size for size in filled.values() if size + length <= 16), default=0)
        filled[row] += length


@given(st.lists(st.integers(1, 24), min_size=1, max_size=40), st.sampled_from(["windows", "examples"]))
def test_a_pass_trains_on_every_token_that_fits(tmp_path_factory, sizes, rows):
    """Example n is the token n, repeated, and then end-of-text, which is 0."""
    examples = [[number] * size + [0] for number, size in enumerate(sizes, 1)]
    folder, lengths = tmp_path_factory.mktemp("shards"), np.array(sizes) + 1
    write_shard(folder, 0, np.concatenate(examples).astype("<u2"), lengths, np.zeros(len(sizes)))
    batches = Batches({"corpus": TokenStream(folder)}, TrainConfig(rows=rows, batch=1), 16)
    one_pass = [batches.rows(step + 1)[0] for step in range(batches.plan.sizes["corpus"])]
    tokens = batches.tokens(one_pass)
    targets = Counter(tokens[:, 1:].flatten().tolist())
    assert batches.targets_in(one_pass) == targets.total() - targets[PADDING]
    if rows == "windows":
        assert all(targets[number] >= size for number, size in enumerate(sizes, 1))
    else:
        assert (tokens[:, 0] == 0).all()
        assert all(targets[number] == min(size, 16) for number, size in enumerate(sizes, 1))
        assert all((tokens == number).any(1).sum() == 1 for number in range(1, len(sizes) + 1))


@given(st.lists(st.tuples(st.integers(0, 6), st.integers(1, 6)), min_size=1, max_size=30), st.booleans())
def test_a_tasks_rows_score_its_answers_and_count_places_within_each_example(tmp_path_factory, lengths, whole):
    end, answer, of_prompt, of_answer = 0, 1, 2, 3
    examples = [[*[of_prompt] * asked, *[answer][:asked], *[of_answer] * said, end] for asked, said in lengths]
    folder = tmp_path_factory.mktemp("rows")
    write_shard(folder, 0, np.concatenate(examples), np.array(list(map(len, examples))), np.zeros(len(examples)))
    config = TrainConfig(loss="all" if whole else "answers")
    batches = Batches({"corpus": TokenStream(folder)}, config, 16, Separators(end, answer))
    rows = [batches.packed(Row("corpus", number)) for number in range(len(batches.packings["corpus"]))]
    inputs, targets, places, _ = batches.laid_out(rows)

    expected = Counter(token for ids in examples for token in ids if whole or token in (of_answer, end))
    assert Counter(targets[targets != PADDING].tolist()) == expected
    assert batches.targets_in(rows) == expected.total()
    assert ((places == 0) == (inputs == end)).all()
    assert (np.diff(places)[places[:, 1:] > 0] == 1).all()
