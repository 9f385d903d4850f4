"""What a probe leaves behind."""

import gc
import weakref

import pytest

from folscope import open_run
from folscope.experiments.runs.measuring import inputs_of
from folscope.probes.isolation import measured
from folscope.probes.registry import built_in, find
from folscope.probes.subject import Subject
from folscope.store.run_folder import RunFolder


@pytest.fixture
def no_garbage_collector():
    gc.disable()
    yield
    gc.enable()


# The small run has no task for `linear`, and the other two take long.
@pytest.mark.parametrize("name", sorted(set(built_in()) - {"linear", "llc", "hessian"}))
def test_a_probes_copy_of_the_model_is_freed_at_once(name, small_laptop, no_garbage_collector):
    """A copy of the study's model takes 500 MB, and the collector comes by too seldom to be waited for."""
    run = RunFolder(small_laptop)
    subject = Subject(open_run(small_laptop).model(), 20, inputs_of(run, run.corpus()))
    weights = []

    def measure(given):
        weights.extend(weakref.ref(weight) for weight in given.model.parameters())
        return find(name).measure(given)

    subject.inputs.final_step = 20
    measured(measure, subject)
    assert weights
    assert not [weight for weight in weights if weight() is not None]
