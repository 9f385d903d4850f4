"""A user's own function, passed from Python or named as FILE.py:function."""

import ast
import hashlib
import inspect
import re
import runpy
import site
import sys
import sysconfig
import textwrap
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Annotated, Any
from weakref import WeakKeyDictionary

from pydantic import BeforeValidator, PlainSerializer

from folscope.config.sections import listed
from folscope.errors import InputError

FROM_PYTHON = "<python>"  # stands for the file of a function that was passed as such
_CACHES: WeakKeyDictionary[FunctionType, set[int]] = WeakKeyDictionary()
_LIBRARIES = (
    sysconfig.get_path("stdlib"),
    *site.getsitepackages(),
    site.getusersitepackages(),
    str(Path(__file__).parents[1]),  # folscope itself, wherever it is installed
)


@dataclass(frozen=True)
class UserFunction:
    """`code` is a hash of its definition, which is stored beside what it makes."""

    function: Callable[..., Any]
    name: str
    code: str


def _checked(given: Any) -> Any:
    if callable(given):
        return load(given)
    if not isinstance(given, str | UserFunction):
        raise ValueError("expected a name, FILE.py:function, or a function.")
    return given


def _as_text(reference: "str | UserFunction") -> str:
    return reference if isinstance(reference, str) else f"{FROM_PYTHON}:{reference.name}"


# In a config: a built-in's name, "FILE.py:function", or a function. A function is hashed as it is at that moment.
Reference = Annotated[Any, BeforeValidator(_checked), PlainSerializer(_as_text, when_used="json")]
References = Annotated[
    tuple[Reference, ...], BeforeValidator(lambda given: [given] if callable(given) else listed(given))
]


def is_built_in(reference: object) -> bool:
    return isinstance(reference, str) and ":" not in reference


def load(reference: "str | UserFunction | Callable[..., Any]") -> UserFunction:
    if isinstance(reference, UserFunction):
        return reference
    if not isinstance(reference, str):
        return UserFunction(reference, getattr(reference, "__name__", ""), definition_hash(reference))
    file, _, name = reference.rpartition(":")
    if not file:
        raise InputError(f'"{reference}" names no function. Write FILE.py:function.')
    if not Path(file).is_file():
        raise InputError(f"{file}: no such file.")
    sys.path.insert(0, str(Path(file).parent.resolve()))  # as for a script, so that it can import its neighbours
    try:
        with blamed("The file could not be run"):
            function = runpy.run_path(str(Path(file).absolute())).get(name)
    finally:
        del sys.path[0]
    if not callable(function):
        raise InputError(f'{file}: has no function "{name}".')
    return UserFunction(function, name, definition_hash(function))


@contextmanager
def blamed(what: str, advice: str = "") -> Iterator[None]:
    """An exception in a user's code becomes one line, with the last place in that code which it passed."""
    try:
        yield
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        places = [f"{frame.filename}:{frame.lineno}: " for frame in frames if _is_users(frame.filename)]
        cause = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
        if isinstance(error, SyntaxError):
            places.append(f"{error.filename}:{error.lineno}: ")
            cause = f"SyntaxError: {error.msg}"
        raise InputError(f"{''.join(places[-1:])}{what}: {cause.rstrip('.')}. {advice}".strip()) from error


def _is_users(file: str) -> bool:
    return not file.startswith("<frozen") and not any(Path(file).is_relative_to(folder) for folder in _LIBRARIES)


def definition_hash(function: object) -> str:
    """Of its code, and of the user's functions and values that it names. Comments and other functions do not count."""
    caches = _CACHES.setdefault(function, set()) if isinstance(function, FunctionType) else set()
    parts = _Definition(caches).of(function)
    return hashlib.sha256("\n".join(parts).encode()).hexdigest()[:16]


class _Definition:
    """A container that is empty when it is first met is taken for a cache, and does not count once it has filled."""

    def __init__(self, caches: set[int]) -> None:
        self.caches = caches
        self.seen: dict[int, Any] = {}

    def of(self, thing: Any) -> Iterator[str]:
        if thing is None or isinstance(thing, str | bytes | int | float | complex | re.Pattern | range):
            yield repr(thing)
        elif isinstance(thing, Path):
            yield thing.name  # the folders above it differ from one machine to the next
        elif id(thing) not in self.seen:
            self.seen[id(thing)] = thing
            yield from self._own_text(thing)
            for part in self._parts(thing):
                yield from self.of(part)

    def _own_text(self, thing: Any) -> Iterator[str]:
        if isinstance(thing, FunctionType) and _is_users(thing.__code__.co_filename):
            yield _source(thing)
        elif isinstance(thing, ModuleType) and _is_users(getattr(thing, "__file__", None) or "<frozen>"):
            with suppress(OSError, TypeError):  # it has no source
                yield inspect.getsource(thing)
        elif hasattr(thing, "__array__") and not isinstance(thing, type):
            import joblib

            with suppress(Exception):  # a tensor on a GPU, say
                yield joblib.hash(thing.__array__())

    def _parts(self, thing: Any) -> Iterable[Any]:
        if isinstance(thing, list | dict | set):
            if not thing:
                self.caches.add(id(thing))
            if id(thing) in self.caches:
                return ()
        if isinstance(thing, set | frozenset):
            return sorted(thing, key=repr)
        if isinstance(thing, list | tuple | dict):
            return [*thing, *thing.values()] if isinstance(thing, dict) else thing
        if isinstance(thing, partial):
            return thing.func, thing.args, thing.keywords
        if isinstance(thing, FunctionType) and _is_users(thing.__code__.co_filename):
            return _used_by(thing)
        if hasattr(thing, "__wrapped__"):
            return [thing.__wrapped__]
        kind = thing if isinstance(thing, type) else type(thing)
        if isinstance(thing, SimpleNamespace) or _is_users_class(kind):
            attributes = getattr(thing, "__dict__", {}).items()
            return [kind, *(value for name, value in attributes if not name.startswith("_") or callable(value))]
        return ()


def _is_users_class(kind: type) -> bool:
    module = sys.modules.get(kind.__module__)  # a file that was run by its path leaves none
    return module is None or kind.__module__ == "__main__" or _is_users(getattr(module, "__file__", None) or "<frozen>")


def _used_by(function: FunctionType) -> Iterator[Any]:
    yield from function.__defaults__ or ()
    yield from (function.__kwdefaults__ or {}).values()
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # it is not filled yet
            yield cell.cell_contents
    names = {name for code in _codes(function.__code__) for name in code.co_names} - {"__file__", "__name__"}
    yield from (function.__globals__[name] for name in sorted(names) if name in function.__globals__)


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes(constant)


def _source(function: FunctionType) -> str:
    """Without comments, layout and decorators. A function typed at a prompt has only its compiled form."""
    with suppress(OSError, SyntaxError):
        (node,) = ast.parse(textwrap.dedent(inspect.getsource(function.__code__))).body[:1]
        if isinstance(node, ast.FunctionDef):
            node.decorator_list = []
            return ast.unparse(node)
    return repr(
        [
            (code.co_code, code.co_names, [constant for constant in code.co_consts if not inspect.iscode(constant)])
            for code in _codes(function.__code__)
        ]
    )
