"""What all config sections share: they are frozen, and a wrong key names the nearest right one."""

import difflib
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, ClassVar, TypeVar, get_origin

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)
from pydantic_core import PydanticCustomError

from folscope.errors import InputError


class Section(BaseModel):
    """A table of a config. It is frozen, and refuses unknown keys."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
    )
    retired_keys: ClassVar[Mapping[str, str]] = {}  # what to do in place of each

    @classmethod
    def types_of_keys(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        """Return each key's type. A subclass may let that depend on the table, which has not been checked yet."""
        return {name: field.annotation for name, field in cls.model_fields.items()}

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        for key in given if isinstance(given, dict) and cls.model_config.get("extra") == "forbid" else ():
            if key in cls.retired_keys:
                raise PydanticCustomError("retired_key", "retired key", {"key": key, "advice": cls.retired_keys[key]})
            if key not in cls.model_fields:
                inner = {name: getattr(kind, "model_fields", ()) for name, kind in cls.types_of_keys(given).items()}
                misplaced = [f"{name}.{key}" for name, keys in inner.items() if key in keys]
                context = {"key": key, "known": misplaced or list(cls.model_fields)}
                raise PydanticCustomError("unknown_key", "unknown key", context)
        return given

    @field_validator("*", mode="before")
    @classmethod
    def _list_as_typed(cls, given: Any, info: ValidationInfo) -> Any:
        is_list = get_origin(cls.model_fields[info.field_name or ""].annotation) in (tuple, list)
        return listed(given) if is_list else given


def listed(given: Any) -> Any:
    """Read text such as MT,DS or [MT, DS] as a list, as it may be typed on a command line."""
    if isinstance(given, str):
        return [item.strip(" '\"") for item in given.strip("[]").split(",") if item.strip()]
    return given


def _ordered(span: tuple[int, int]) -> tuple[int, int]:
    if span[0] > span[1]:
        raise ValueError("write the lowest value first, as in [1, 4].")
    return span


def _not_a_flag(given: Any) -> Any:
    if isinstance(given, bool):
        raise ValueError("expected a number, not true or false.")
    return given


Natural = Annotated[int, Field(ge=0, lt=2**62), BeforeValidator(_not_a_flag)]
Count = Annotated[int, Field(ge=1, lt=2**62), BeforeValidator(_not_a_flag)]
Names = Annotated[tuple[str, ...], BeforeValidator(listed)]
Range = Annotated[tuple[Natural, Natural], BeforeValidator(listed), AfterValidator(_ordered)]
S = TypeVar("S", bound=Section)


def validated(section: type[S], given: Mapping[str, Any], origin: str) -> S:
    """Return a section from a table, or raise a line for each fault that begins with `origin`."""
    try:
        return section.model_validate(given)
    except ValidationError as error:
        raise InputError("\n".join(f"{origin}: {_explain(fault)}" for fault in error.errors())) from None


def _explain(fault: Any) -> str:
    where = ".".join(map(str, fault["loc"]))
    if fault["type"] == "unknown_key":
        prefix, key = where + "." if where else "", fault["ctx"]["key"]
        return f'unknown key "{prefix}{key}". {suggestion(key, fault["ctx"]["known"], prefix)}'
    if fault["type"] == "retired_key":
        return f'the key "{where}.{fault["ctx"]["key"]}" is retired. {fault["ctx"]["advice"]}'
    if fault["type"] == "value_error":
        return f"{where}: {fault['ctx']['error']}" if where else str(fault["ctx"]["error"])
    if fault["type"] == "missing":
        return f"{where} is missing."
    return f"{where} = {fault['input']!r}: {fault['msg']}."


def suggestion(given: str, known: Iterable[str], prefix: str = "", shown: Iterable[str] | None = None) -> str:
    """Return a sentence with the nearest known name, or else with a list of all, or of those in `shown`."""
    names = {name.lower(): name for name in known}
    if nearest := difflib.get_close_matches(given.lower(), names, n=1):
        return f'Did you mean "{prefix}{names[nearest[0]]}"?'
    return f"Choose from: {', '.join(names.values() if shown is None else shown)}."


def dotted(table: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Flatten a table, so that {"train": {"steps": 3}} becomes {"train.steps": 3}."""
    flat: dict[str, Any] = {}
    for key, value in table.items():
        flat |= dotted(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {prefix + key: value}
    return flat


def _shown(value: Any) -> str:
    return "not set" if value is None else repr(value)


def differences(before: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    """Describe each key whose value differs between two tables."""
    old, new = dotted(before), dotted(now)
    return [
        f"{key} was {_shown(old.get(key))}, is now {_shown(new.get(key))}"
        for key in sorted(old.keys() | new.keys())
        if old.get(key) != new.get(key)
    ]
