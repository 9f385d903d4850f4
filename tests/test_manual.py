"""The manual, checked against the product."""

import re
import runpy
import shlex
from pathlib import Path

import pytest
import typer.main
from running import folscope, sets

from folscope import open_run
from folscope.cli.main import app
from folscope.experiments.runs.run_config import Config
from folscope.experiments.sweeps.sweep_config import Slurm
from folscope.study.corpus.kind import STUDY_CORPUS

ROOT = Path(__file__).parents[1]
PAGES = {path: path.read_text("utf-8") for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
BLOCK = re.compile(r"```.*?```", re.DOTALL)


def commands_in(text):
    lines = "\n".join(BLOCK.findall(text)).replace("\\\n", " ")
    found = re.findall(r"^(?:\$ )?folscope (.*)", lines, re.MULTILINE) + re.findall(r"`folscope ([^`]+)`", text)
    return [shlex.split(command, comments=True) for command in found]


def flags_by_command(command=None, name=()):
    command = command or typer.main.get_command(app)
    flags = {name: {"--help", *(flag for option in command.params for flag in option.opts + option.secondary_opts)}}
    for word, part in getattr(command, "commands", {}).items():
        flags |= flags_by_command(part, (*name, word))
    return flags


def config_keys():
    sections = {name: field.annotation for name, field in Config.model_fields.items()} | {"slurm": Slurm}
    sections["window"] = sections["window"].__args__[0]
    sections |= STUDY_CORPUS.sections
    return {f"{name}.{key}" for name, kind in sections.items() for key in getattr(kind, "model_fields", ())}


@each_page
def test_each_link_leads_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", BLOCK.sub("", PAGES[page])):
        target = (page.parent / file).resolve() if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", BLOCK.sub("", PAGES[target]), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).replace(" ", "-").lower() for text in headings]


@each_page
def test_each_command_and_flag_exists(page):
    flags = flags_by_command()
    for words in commands_in(PAGES[page]):
        name = next(tuple(words[:size]) for size in (2, 1, 0) if tuple(words[:size]) in flags)
        assert name or words[0] in ("COMMAND", "--help"), words
        assert {word for word in words if word.startswith("--")} <= flags[name], words
    benchmarks = set(re.findall(r'"(--[\w-]+)"', "".join(path.read_text() for path in ROOT.glob("benchmarks/*.py"))))
    assert set(re.findall(r"`(--[\w-]+)", PAGES[page])) <= benchmarks.union(*flags.values())


@each_page
def test_each_config_key_exists(page):
    named = re.findall(
        r"(?:`|--set )((?:problems|corpus|eval|model|train|probes|window|slurm)\.(?!py\b)[a-z_]+)\b", PAGES[page]
    )
    assert set(named) <= config_keys()


def test_the_reference_is_current_and_has_every_flag_and_key():
    reference = PAGES[ROOT / "docs/reference.md"]
    generated = runpy.run_path(ROOT / "docs/make_reference.py")["reference"]()
    assert reference == generated, "docs/reference.md is stale. Run `make reference`."
    assert [key for key in config_keys() if f"`{key}`" not in reference] == []
    flags = {flag for name, flags in flags_by_command().items() for flag in flags if name and flag.startswith("--")}
    assert flags - set(re.findall(r"--[\w-]+", reference)) == set()


def test_the_tutorial_runs_at_a_tiny_size(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tutorial = PAGES[ROOT / "docs/tutorial.md"]
    for text, name in re.findall(r"```\w+\n(# (\S+)\n.*?)```", tutorial, re.DOTALL):
        Path(name).write_text(text)
    tiny = sets(model__width=16, model__heads=2, model__layers=1)
    tiny += sets(train__steps=12, problems__tests=4, probes__cheap_points=1)
    sweep = [*tiny, *sets(problems__tests=40, seeds=1), "--jobs", 1, "--no-report"]
    extra = {
        ("run", "prover"): [*tiny, *sets(train__steps=2, probes__cheap="accuracy"), "--no-report"],
        ("run", "sort.toml"): [*tiny, "--no-report"],
        ("sweep", "sort.toml"): sweep,
        ("sweep", "mixers.toml"): sweep,
    }
    printed = {}
    for words in commands_in("".join(BLOCK.findall(tutorial))):
        printed[words[0]] = folscope(*words, *extra.get(tuple(words[:2]), []), code=int(words[0] == "prove")).out
    assert printed["ask"] == open_run("runs/sort").ask("3 1 4 1 5").conclusion + "\n"
    assert all(Path(name).read_bytes().startswith(b"%PDF") for name in ("sort.pdf", "mixers.pdf"))
