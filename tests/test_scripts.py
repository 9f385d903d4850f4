"""Most benchmarks and scripts take too long to run in a test, but what they import must exist."""

import ast
import importlib
import runpy
import shutil
from pathlib import Path

import pytest

from folscope.logic.syntax.parser import Dialect, parse

ROOT = Path(__file__).parents[1]
SCRIPTS = sorted([*ROOT.glob("benchmarks/*.py"), *ROOT.glob("scripts/*.py")])


@pytest.mark.parametrize("path", SCRIPTS, ids=lambda path: str(path.relative_to(ROOT)))
def test_what_a_script_imports_from_folscope_exists(path):
    """The source is read and not run, so that imports within functions count too."""
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("folscope"):
            module = importlib.import_module(node.module)
            for name in node.names:
                assert hasattr(module, name.name) or importlib.import_module(f"{node.module}.{name.name}")


@pytest.mark.parametrize(
    "script, function, arguments",
    [("training", "our_laptop_speed", ()), ("sampling_and_factories", "training_speed", (None,))],
)
def test_the_benchmarks_stand_in_for_batches_suits_the_training_loop(script, function, arguments, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    speed = runpy.run_path(str(ROOT / f"benchmarks/{script}.py"))[function]
    speed.__globals__["STEPS"] = 1
    assert speed(*arguments) > 0


@pytest.mark.skipif(not shutil.which("eprover"), reason="E is not installed")
def test_e_is_not_held_to_a_models_limits_on_names():
    is_decided_by_e = runpy.run_path(str(ROOT / "benchmarks/prover.py"))["is_decided_by_e"]
    facts = ", ".join(f"P(name{number})" for number in range(20))
    for goal in ("∃x P(x)", "∀x (P(x) ∨ ¬P(f(x)) ∨ x = f(x, x))", "P"):
        assert is_decided_by_e(parse(f"{facts} ⊨ {goal}", Dialect.FULL))
