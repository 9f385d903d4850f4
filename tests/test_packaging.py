import tomllib
from importlib.metadata import version
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import Version


def test_an_install_cannot_take_an_untested_major_version():
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    extras = [line for extra, lines in project["optional-dependencies"].items() if extra != "test" for line in lines]
    needs = map(Requirement, project["dependencies"] + extras)
    unbounded = [need.name for need in needs if str(Version(version(need.name)).major + 1) in need.specifier]
    assert unbounded == ["pyarrow"]
