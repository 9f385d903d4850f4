import tomllib
from pathlib import Path

from packaging.requirements import Requirement


def test_an_install_cannot_take_just_any_later_version():
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    extras = [line for extra, lines in project["optional-dependencies"].items() if extra != "test" for line in lines]
    needs = map(Requirement, project["dependencies"] + extras)
    assert [need.name for need in needs if "1000" in need.specifier] == ["pyarrow"]
