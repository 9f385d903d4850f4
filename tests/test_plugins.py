"""The engine needs neither client, and anyone's package can bring what they do."""

import os
import subprocess
import sys
from pathlib import Path

import folscope

WITHOUT_CLIENTS = """
import sys

sys.modules["folscope.logic"] = sys.modules["folscope.study"] = None  # importing either now raises
from folscope.cli.main import main

main()
"""
PLUGIN = """
import folscope

def echo(random, split):
    for _ in range(100):
        words = " ".join(random.choices("abcdef", k=4))
        yield folscope.Example(words, words, tags={"first": words[0]})
"""
PRESET = """
task = "echo"
problems.tests = 8
model = { layers = 1, width = 16, heads = 2, context = 16 }
train = { steps = 4, warmup = 1, batch = 2, snapshots = 1 }
probes = { cheap_points = 2, expensive_points = 1 }
"""


def without_clients(folder, *arguments):
    paths = os.pathsep.join([str(folder), str(Path(folscope.__file__).parents[1])])
    command = [sys.executable, "-c", WITHOUT_CLIENTS, *arguments]
    done = subprocess.run(command, cwd=folder, env=os.environ | {"PYTHONPATH": paths}, capture_output=True, text=True)
    return done.returncode, done.stderr


def test_a_users_task_runs_to_its_report_with_both_clients_unimportable(tmp_path):
    (tmp_path / "own.py").write_text(PLUGIN)
    (tmp_path / "run.toml").write_text(PRESET.replace('"echo"', '"own.py:echo"'))
    code, said = without_clients(tmp_path, "run", "run.toml", "--out", "run")
    assert code == 0, said
    assert "the task echo" in (tmp_path / "run/report.html").read_text("utf-8")
    code, said = without_clients(tmp_path, "plan", "smoke")
    assert code != 0 and "folscope.study" in said


def test_an_installed_package_brings_a_task_and_a_preset(tmp_path):
    files = {
        "echoes/__init__.py": PLUGIN,
        "echoes/plugin.toml": '[tasks]\necho = "echoes:echo"',
        "echoes/presets/echoer.toml": PRESET,
        "echoes-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: echoes\nVersion: 1.0\n",
        "echoes-1.0.dist-info/entry_points.txt": "[folscope.plugins]\nechoes = echoes\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    code, said = without_clients(tmp_path, "run", "echoer", "--out", "run", "--no-report")
    assert code == 0, said
    assert set(folscope.open_run(tmp_path / "run").completions().task) == {"echo"}
