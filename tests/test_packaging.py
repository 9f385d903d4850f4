import tomllib
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

ROOT = Path(__file__).parents[1]


def test_an_install_cannot_take_an_untested_major_version():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    pins = [line.split("==") for line in (ROOT / "constraints.txt").read_text().splitlines() if "==" in line]
    untested = {canonicalize_name(name): str(Version(pin).major + 1) for name, pin in pins}
    extras = [line for extra, lines in project["optional-dependencies"].items() if extra != "test" for line in lines]
    needs = map(Requirement, project["dependencies"] + extras)
    assert [need.name for need in needs if untested[canonicalize_name(need.name)] in need.specifier] == ["pyarrow"]
