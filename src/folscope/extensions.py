"""A user's own function, passed from Python or named as FILE.py:function."""

import ast
import hashlib
import inspect
import runpy
import site
import sys
import sysconfig
import textwrap
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Annotated, Any

from pydantic import BeforeValidator, PlainSerializer

from folscope.errors import InputError
from folscope.settings import listed

FROM_PYTHON = "<python>"  # stands for the file of a function that was passed as such
_LIBRARIES = (
    sysconfig.get_path("stdlib"),
    *site.getsitepackages(),
    site.getusersitepackages(),
    str(Path(__file__).parent),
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
References = Annotated[tuple[Reference, ...], BeforeValidator(listed)]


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
            function = runpy.run_path(file).get(name)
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


def definition_hash(function: Callable[..., Any]) -> str:
    """Of its code, and of the user's functions and values that it names. Comments and other functions do not count."""
    parts = _definition(inspect.unwrap(function), seen=set(), is_root=True)
    return hashlib.sha256("\n".join(parts).encode()).hexdigest()[:16]


def _definition(thing: Any, seen: set[int], is_root: bool = False) -> Iterator[str]:
    import joblib

    if isinstance(thing, FunctionType):
        if id(thing) not in seen and (is_root or _is_users(thing.__code__.co_filename)):
            seen.add(id(thing))
            yield _source(thing)
            for used in _used_by(thing):
                yield from _definition(inspect.unwrap(used) if callable(used) else used, seen)
    elif isinstance(thing, ModuleType | type):
        with suppress(OSError, TypeError):  # it has no source
            if _is_users(inspect.getfile(thing)):
                yield inspect.getsource(thing)
        for method in vars(thing).values() if isinstance(thing, type) else ():
            if isinstance(method, FunctionType):
                yield from _definition(method, seen)
    elif isinstance(thing, list | tuple | dict) and id(thing) not in seen:
        seen.add(id(thing))
        for item in [*thing, *thing.values()] if isinstance(thing, dict) else thing:
            yield from _definition(item, seen)
    elif isinstance(thing, str | bytes | int | float | Path | set | frozenset) or hasattr(thing, "__array__"):
        with suppress(Exception):  # a tensor on a GPU, say
            yield joblib.hash(thing.__array__() if hasattr(thing, "__array__") else thing)


def _used_by(function: FunctionType) -> Iterator[Any]:
    yield from function.__defaults__ or ()
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # it is not filled yet
            yield cell.cell_contents
    names = {name for code in _codes(function.__code__) for name in code.co_names}
    yield from (function.__globals__[name] for name in sorted(names) if name in function.__globals__)


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes(constant)


def _source(function: FunctionType) -> str:
    """Without comments, layout and decorators. A function typed at a prompt has only its compiled form."""
    with suppress(OSError, SyntaxError):
        (node,) = ast.parse(textwrap.dedent(inspect.getsource(function))).body[:1]
        if isinstance(node, ast.FunctionDef):
            node.decorator_list = []
            return ast.unparse(node)
    return repr(
        [
            (code.co_code, code.co_names, [constant for constant in code.co_consts if not inspect.iscode(constant)])
            for code in _codes(function.__code__)
        ]
    )
