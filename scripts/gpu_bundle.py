"""What `make gpu-study` needs on a machine with no network. Run as a script, this gathers it on one that has."""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tomllib
import zipfile
from importlib import invalidate_caches, metadata
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
FILES = {"tokenizer.json": "GPT-2's tokenizer", "folio.jsonl": "the first lines of FOLIO's validation file"}
FOLIO_LINES = 24
# What folscope needs beyond the usual PyTorch image.
PACKAGES = ["z3-solver", "lark", "pooch", "platformdirs", "tomli-w"]
PACKAGES += ["pydantic", "pydantic-core", "annotated-types", "typing-inspection", "typing-extensions"]
PIP = [sys.executable, "-m", "pip", "--disable-pip-version-check", "--quiet"]


def gather(bundle: Path, folio: Path, packages: list[str], python: str) -> None:
    from huggingface_hub import hf_hub_download

    bundle.mkdir(parents=True, exist_ok=True)
    (bundle / "folio.jsonl").write_bytes(b"".join(folio.read_bytes().splitlines(keepends=True)[:FOLIO_LINES]))
    shutil.copyfile(hf_hub_download("openai-community/gpt2", "tokenizer.json"), bundle / "tokenizer.json")
    wheels = bundle / "wheels"
    for old in wheels.glob("*.whl"):
        old.unlink()
    subprocess.run([*PIP, "wheel", "--no-deps", "--wheel-dir", wheels, ROOT], check=True)
    linux = [f"--platform=manylinux_2_{glibc}_x86_64" for glibc in range(17, 36)]
    target = ["--only-binary=:all:", f"--python-version={python}", "--platform=manylinux2014_x86_64", *linux]
    pinned = ["--constraint", ROOT / "constraints.txt"]
    subprocess.run([*PIP, "download", "--no-deps", *target, *pinned, "--dest", wheels, *packages], check=True)
    slim(next(wheels.glob("z3_solver-*.whl")))


def slim(wheel: Path) -> None:
    """z3's wheel holds the solver three times: as a program, and as a library under two names. Python loads either."""
    whole = wheel.rename(wheel.with_suffix(".whole"))
    with zipfile.ZipFile(whole) as source, zipfile.ZipFile(wheel, "w") as slimmed:
        for member in source.infolist():
            if not re.search(r"/bin/z3$|/libz3\.so\.", member.filename):
                slimmed.writestr(member, source.read(member))
    whole.unlink()


def install(bundle: Path, site: Path) -> None:
    """For this process and those that it starts. The checkout's own source comes before its wheel."""
    wheels = sorted(bundle.glob("wheels/*.whl"))
    if not wheels:
        return
    stamp, names = site / "installed.txt", "\n".join(wheel.name for wheel in wheels)
    if not stamp.exists() or stamp.read_text() != names:
        offline = ["--no-index", "--no-deps", "--no-compile", "--upgrade", "--target", site]
        subprocess.run([*PIP, "install", *offline, *wheels], check=True)
        stamp.write_text(names)
    paths = [str(ROOT / "src"), str(site.resolve())]
    sys.path[:0] = paths
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [*paths, os.environ.get("PYTHONPATH")]))
    invalidate_caches()


def missing(bundle: Path) -> list[str]:
    lacking = [f"{bundle / name}: {what}" for name, what in FILES.items() if not (bundle / name).is_file()]
    requirements = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["dependencies"]
    for name in ["folscope", *(re.split(r"[^\w.-]", requirement)[0] for requirement in requirements)]:
        try:
            metadata.version(name)
        except metadata.PackageNotFoundError:
            lacking.append(f"the package {name}, installed or in {bundle / 'wheels'}")
    return lacking


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bundle", type=Path, default=ROOT / "bundle")
    parser.add_argument("--folio", type=Path, required=True, help="FOLIO's validation file")
    parser.add_argument("--python", default="3.12", help="the GPU machine's version")
    parser.add_argument("--package", action="append", default=[], help="one more that the GPU machine lacks")
    options = parser.parse_args()
    if not options.folio.is_file():
        parser.error(f"{options.folio}: there is no such file.")
    gather(options.bundle, options.folio, [*PACKAGES, *options.package], options.python)
    size = sum(path.stat().st_size for path in options.bundle.rglob("*"))
    print(f"Bring this checkout, with {options.bundle} ({size / 1e6:.0f} MB).")
