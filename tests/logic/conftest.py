import pytest


@pytest.fixture(scope="session", autouse=True)
def real_start():
    """No test of logic starts a job, so this replaces the fixture that would import torch to have jobs forked."""
