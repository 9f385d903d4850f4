"""A user's own function, passed from Python or named as FILE.py:function."""

import ast
import hashlib
import inspect
import os
import re
import runpy
import site
import sys
import sysconfig
import textwrap
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any

from pydantic import BeforeValidator, PlainSerializer

from folscope.errors import InputError
from folscope.store.sections import Section, dotted, listed

FROM_PYTHON = "<python>"  # stands for the file of a function that was passed as such
_OLD_HASH = 16  # digits, up to run format 3. Such a hash says nothing of today's
_ADDED_FOLDERS: set[str] = set()  # to sys.path, for the neighbours of users' files
_LIBRARIES = (
    sysconfig.get_path("stdlib"),
    *site.getsitepackages(),
    site.getusersitepackages(),
    str(Path(__file__).parents[1]),  # folscope itself, wherever it is installed
)


@dataclass(frozen=True)
class UserFunction:
    """A user's function, with its name and the hash of its source text."""

    function: Callable[..., Any]
    name: str
    code: str


def _checked(given: Any) -> Any:
    if callable(given):
        return load(given)
    if not isinstance(given, str | UserFunction):
        raise ValueError("expected a name, FILE.py:function, or a function.")
    return given


def as_text(reference: "str | UserFunction") -> str:
    """Return a reference as a stored config spells it."""
    return reference if isinstance(reference, str) else f"{FROM_PYTHON}:{reference.name}"


# In a config: a built-in's name, "FILE.py:function", or a function. A function is hashed as it is at that moment.
Reference = Annotated[Any, BeforeValidator(_checked), PlainSerializer(as_text, when_used="json")]
References = Annotated[
    tuple[Reference, ...], BeforeValidator(lambda given: [given] if callable(given) else listed(given))
]


class ModelCode(Section):
    """The keys of `model` that can name a user's code."""

    factory: Reference | None = None
    """Your own model: a function or `FILE.py:function` that takes this config and returns an `nn.Module`."""
    mixers: References = ()
    """What mixes tokens in each layer, or in all: `attention`, `stick`, `cursor`, `alibi-cursor`, `lstm`, or a function
    like `factory`. `...` repeats the one before it until there are `model.layers`."""


class UsersCode(Section):
    """What a user gives again to work with a stored run, since a folder's code is never run."""

    task: References = ()
    model: ModelCode = ModelCode()

    def as_settings(self) -> dict[str, Any]:
        """Return what is set, by dotted keys."""
        given = {"task": self.task, "model.factory": self.model.factory, "model.mixers": self.model.mixers}
        return {key: value for key, value in given.items() if value}


def is_built_in(reference: object) -> bool:
    """Say whether a reference is a plain name, and not a user's function or FILE.py:function."""
    return isinstance(reference, str) and ":" not in reference


def load(reference: "str | UserFunction | Callable[..., Any]") -> UserFunction:
    """Return the function that a reference names. A file is run anew each time."""
    if isinstance(reference, UserFunction):
        return reference
    if not isinstance(reference, str):
        return UserFunction(reference, getattr(reference, "__name__", ""), source_hash(reference))
    file, _, name = reference.rpartition(":")
    if not file:
        raise InputError(f'"{reference}" names no function. Write FILE.py:function.')
    if not Path(file).is_file():
        raise InputError(f"{file}: no such file.")
    with _neighbours_of(Path(file)), wrap_user_errors("The file could not be run"):
        function = runpy.run_path(str(Path(file).absolute())).get(name)
    if not callable(function):
        raise InputError(f'{file}: has no function "{name}".')
    return UserFunction(function, name, source_hash(function))


@contextmanager
def _neighbours_of(file: Path) -> Iterator[None]:
    """Let a file import its neighbours as they are now: first of all while it runs, and after the libraries later."""
    for name, module in list(sys.modules.items()):
        origin = vars(module).get("__file__") if isinstance(module, ModuleType) else None
        if origin and origin.startswith(tuple(_ADDED_FOLDERS)) and name != "__main__" and _is_neighbour(name, origin):
            del sys.modules[name]
    folder = str(file.parent.resolve())
    if folder in _ADDED_FOLDERS or folder not in map(os.path.abspath, sys.path):
        _ADDED_FOLDERS.add(folder)
        others = [path for path in sys.path if path != folder]
        sys.path[:] = sorted([folder, *others], key=lambda path: path in _ADDED_FOLDERS)
    sys.path.insert(0, folder)
    try:
        yield
    finally:
        sys.path.remove(folder)


def _is_neighbour(module: str, origin: str) -> bool:
    package = module.partition(".")[0]
    return is_users_file(origin) and any(origin.startswith(os.path.join(folder, package)) for folder in _ADDED_FOLDERS)


@contextmanager
def wrap_user_errors(what: str, advice: str = "") -> Iterator[None]:
    """Turn an exception or an exit in a user's code into one line, with the last place in that code that it passed."""
    try:
        yield
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        places = [f"{frame.filename}:{frame.lineno}: " for frame in frames if is_users_file(frame.filename)]
        cause = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
        if isinstance(error, SyntaxError):
            places.append(f"{error.filename}:{error.lineno}: ")
            cause = f"SyntaxError: {error.msg}"
        raise InputError(f"{''.join(places[-1:])}{what}: {cause.rstrip('.')}. {advice}".strip()) from error


def is_users_file(file: str) -> bool:
    """Say whether a file of code is neither a library's nor folscope's own."""
    return not file.startswith("<frozen") and not any(Path(file).is_relative_to(folder) for folder in _LIBRARIES)


def source_hash(*functions: object, beside: str = "") -> str:
    """Hash the source text of functions, without comments, layout and decorators.

    What they call or read does not count. An edit there is found by running them again, and comparing the results.
    """
    return _digest("\n".join(map(_source, functions)) + beside)


def behaviour_hash(function: object, draw: Callable[[], object]) -> str:
    """Hash a function's source text, and what `draw` gets from it if that is the same twice."""
    drawn = repr(draw())
    return _digest(_source(function) + (drawn if drawn == repr(draw()) else ""))


def may_be_same(stored_hash: str, current_hash: str) -> bool:
    """Say whether the code of a stored hash can be that of a current one."""
    return stored_hash == current_hash or len(stored_hash) == _OLD_HASH


def without_hashes(identity: Mapping[str, Any]) -> dict[str, Any]:
    """Flatten a run's or a corpus's identity, and leave out the hashes of its tasks and sources."""
    flat = {key: value for key, value in dotted(identity).items() if not re.search(r"(sources\..*|^model)\.code$", key)}
    return flat | {"task": [re.sub(":.*", " (yours)", task) for task in flat.get("task", ())]}


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:12]


def _source(function: object) -> str:
    if isinstance(function, partial):
        return _source(function.func)
    code = getattr(inspect.unwrap(function) if callable(function) else None, "__code__", None)
    if code is None:
        return type(function).__qualname__
    with suppress(OSError, SyntaxError):
        (node,) = ast.parse(textwrap.dedent(inspect.getsource(code))).body[:1]
        if isinstance(node, ast.FunctionDef):
            node.decorator_list = []
            return ast.unparse(node)
    constants = [constant for constant in code.co_consts if isinstance(constant, str | int | float)]
    return repr([code.co_code, code.co_names, constants])  # a lambda, or a function that was typed at a prompt
