"""A trained rule is one that the batches really held."""

import pandas as pd
import pytest
from running import sets

from folscope import open_run
from folscope.experiments.runs.seen import batches_of, note_rules_seen
from folscope.store.run_folder import RunFolder

STEPS = 6
SETTINGS = [
    *sets(corpus__tokens=20_000, corpus__schemas=10, corpus__proofs=2, eval__examples=8, eval__conclusions=2),
    *sets(eval__dyck_types=1, eval__dyck_depths=1, model__layers=1, model__width=8, model__heads=1),
    *sets(train__steps=STEPS, train__batch=2, probes__cheap="accuracy", probes__cheap_points=2),
    *sets(probes__expensive_points=0, sources__part__rules="MP,MT", sources__later__rules="HS"),
    *sets(sources__noise__kind="shuffled"),
    *sets(train__stages="[{steps = 3, mix = {part = 1, noise = 1}}, {mix = {part = 1, later = 1}}]"),
]


@pytest.fixture(scope="module")
def on_a_part(made_once):
    return made_once("on-a-part", "run", "smoke", *SETTINGS)


def first_seen(path):
    run = RunFolder(path)
    note_rules_seen(run, run.corpus(), batches_of(run, run.corpus()))
    return run.trained.first_seen


def test_each_rules_first_step_is_that_of_the_batches(on_a_part):
    run = open_run(on_a_part)
    examples = pd.concat(run.seen(step).assign(step=step) for step in range(1, STEPS + 1))
    expected = examples[examples.source != "noise"].groupby("rule").step.min().to_dict()
    assert first_seen(on_a_part) == expected and expected.keys() == {"MP", "MT", "HS"} and expected["HS"] == 4


def test_a_branch_has_seen_its_parents_past_but_not_what_it_leaves_out(on_a_part, tmp_path):
    branch = open_run(on_a_part).branch(3, tmp_path / "branch", ["later"], report=False)
    assert first_seen(branch.path) == {rule: step for rule, step in first_seen(on_a_part).items() if rule != "HS"}


def test_the_page_calls_only_those_rules_trained(on_a_part):
    page = (on_a_part / "report.html").read_text("utf-8")
    tested = open_run(on_a_part).metrics().query("set == 'conclusions'").rule.nunique()
    assert "of the 3 trained rules" in page and f"of the {tested - 3} that training never showed it" in page
    assert "trained rules" not in (on_a_part / "figures/skills.csv").read_text("utf-8")
