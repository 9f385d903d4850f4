from collections import Counter
from itertools import islice

import numpy as np
import pytest

from folscope import Example, InputError
from folscope.data.definition import exact_match
from folscope.data.lookup import find
from folscope.data.splits import ProblemsConfig, Splits, form_key


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr("folscope.data.splits._BLOCK", 300)
    monkeypatch.setattr("folscope.data.splits._PATIENCE", 1000)


def digits(random, split):
    while True:
        length = random.randint(1, 6)
        words = random.choices("0123456789", k=length)
        yield Example(" ".join(words), " ".join(words[::-1]), tags={"length": length, "odd": length % 2 == 1})


def sums(random, split):
    for a in range(60):
        for b in range(60):
            yield Example(f"{a} {b}", a + b, tags={"a": a}, form={a, b})


def splits(function, **settings):
    return Splits(find(function), ProblemsConfig(**settings))


def test_no_test_problem_is_trained_on_and_short_problems_are_left_to_training():
    drawn = splits(digits, tests=300)
    tested = {problem.prompt for problem in drawn.test}
    trained = {problem.prompt for problem in islice(drawn.training(), 3000)}
    assert len(tested) == 300
    assert not tested & trained
    assert sum(len(prompt) == 1 for prompt in trained) >= 5


def test_a_listing_is_sampled_from_end_to_end_and_split_by_form():
    drawn = splits(sums, tests=100, count=10)
    tested = [tuple(map(int, problem.prompt.split())) for problem in drawn.test]
    trained = [tuple(map(int, problem.prompt.split())) for problem in drawn.training()]
    assert min(tested)[0] < 6 and max(tested)[0] > 54
    assert len(trained) == len(set(map(frozenset, trained))) == 60 * 61 // 2 - 100
    assert not set(map(frozenset, tested)) & set(map(frozenset, trained))


def test_one_range_of_a_tag_is_trained_and_another_tested():
    drawn = splits(digits, train={"length": "2-3"}, test={"length": [5, 6], "odd": True})
    assert {problem.tags["length"] for problem in islice(drawn.training(), 200)} == {2, 3}
    assert {problem.tags["length"] for problem in drawn.test} == {5}


def test_held_out_forms_are_not_trained_on():
    drawn = Splits(find(digits), ProblemsConfig(train={"length": 1}, tests=1), frozenset({form_key(" 7")}))
    assert {problem.prompt for problem in islice(drawn.training(), 500)} - {drawn.test[0].prompt} == set(
        "012345689"
    ) - {drawn.test[0].prompt}


def test_a_test_problem_of_any_task_is_not_trained_on_as_the_rest_of_a_longer_one():
    def countdown(random, split):
        start = random.randrange(1, 40)
        steps = [Example(f"{'on' if n < start else 'from'} {n}", n - 1, form=n) for n in range(start, 0, -1)]
        yield Example(steps[0].prompt, steps[0].answer, {"start": start}, start, steps)

    drawn = splits(countdown, test={"start": [30, 39]}, train={"start": [1, 39]}, tests=1)
    (tested,) = drawn.test
    assert max(problem.form for problem in drawn.training()) == tested.form - 1
    assert max(problem.form for problem in drawn.training([Example("other", "task", form=12)])) == 11


def test_exact_match_takes_the_whole_answer_and_no_more():
    right = [exact_match(Example("1 2", "2 1"), answer) for answer in ["2  1", "2 1 1", "2 12", "2", ""]]
    assert right == [True, False, False, False, False]


def test_equal_forms_have_one_key_however_they_were_made():
    assert form_key(("+", frozenset([1, 9, 17]), Counter("ab"))) == form_key(["+", {17, 9, np.int64(1)}, Counter("ba")])
    assert len(set(map(form_key, [(1, 2), (2, 1), ("1", "2"), {1, 2}, {1: 2}, {2: 1}, ((1,), 2), ((1, 2),)]))) == 8


def test_a_prompt_that_another_task_tests_is_not_trained_on():
    trained = splits(sums, tests=1).training([Example("3 4", "7")])
    assert "3 4" not in {problem.prompt for problem in trained}


def test_a_file_of_prompts_cannot_hold_out_forms():
    with pytest.raises(InputError, match="needs forms_in"):
        next(Splits(find(sums), ProblemsConfig(tests=1), frozenset({form_key("3 4")})).training())


def test_a_function_that_goes_through_its_kinds_one_after_another_is_refused():
    def in_turn(random, split):
        for length in (1, 2, 3):
            for _ in range(900):
                yield Example(" ".join(random.choices("01234", k=length)), "0")

    with pytest.raises(InputError, match="drifts in distribution"):
        _ = splits(in_turn).test


def test_the_seed_decides_the_problems():
    first, again, other = (splits(digits, seed=seed, tests=20).test for seed in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize(
    ("yielded", "cause"),
    [
        ([("1", "2")], "must yield folscope.Example objects, not tuple"),
        ([Example([1, 2], "3")], "prompt must be text"),
        ([Example("1", " ")], "is empty"),
        ([Example("1", "2", tags={"size": 0.5})], "an integer or a string"),
        ([Example("1 <|answer|>", "2")], "cannot hold"),
        ([], "yields nothing"),
    ],
)
def test_a_faulty_task_is_told_what_is_wrong(yielded, cause):
    with pytest.raises(InputError, match=cause):
        _ = splits(lambda random, split: yielded).test


def test_a_mistyped_tag_names_the_nearest():
    with pytest.raises(InputError, match=r'no tag "lenght"\. Did you mean "length"'):
        _ = splits(digits, test={"lenght": 3}).test
