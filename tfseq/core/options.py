"""Checks a dict of options against the annotated constructor that will receive it."""

import contextlib
import dataclasses
import functools
import inspect
import math
import types
import typing
from collections.abc import Collection, Mapping
from typing import Annotated, Any, Literal

from tfseq.core.errors import ConfigError, Mistakes, nearest, show, unknown


@dataclasses.dataclass(frozen=True)
class Range:
    """Admits numbers with low <= value < high."""

    low: float
    high: float = math.inf

    def __call__(self, value: float) -> None:
        if not self.low <= value < self.high:
            below = f" and below {self.high:,}" if self.high < math.inf else ""
            raise ValueError(f"must be at least {self.low}{below}, got {show(value)}")


# Any callable in `Annotated` is a further check, which raises ValueError.
Positive = Annotated[int, Range(1)]
Count = Annotated[int, Range(0)]
Size = Annotated[int, Range(1, 1 << 31)]
NonNegative = Annotated[float, Range(0)]
Rate = Annotated[float, Range(0, 1)]

_NAMES = {int: "an integer", float: "a number", bool: "True or False", str: "a string"}
_NAMES |= {list: "a list", dict: "a dict", type(None): "None"}
T = typing.TypeVar("T")
_UNIONS = (typing.Union, types.UnionType)
_signature = functools.cache(inspect.signature)


def parameters(cls: type) -> dict[str, inspect.Parameter]:
    """Returns the named constructor arguments of `cls`, following **kwargs to its bases."""
    found: dict[str, inspect.Parameter] = {}
    for base in cls.__mro__:
        if base is object or (base.__name__ == "Layer" and base.__module__.startswith("keras")):
            break
        if "__init__" not in vars(base):
            continue
        arguments = list(_signature(vars(base)["__init__"]).parameters.values())[1:]
        for argument in arguments:
            if argument.kind not in (argument.VAR_KEYWORD, argument.VAR_POSITIONAL):
                found.setdefault(argument.name, argument)
        if all(argument.kind != argument.VAR_KEYWORD for argument in arguments):
            break
    return found


def check_options(
    cls: type,
    options: Mapping[str, Any],
    path: str,
    *,
    supplied: Collection[str] = (),
    inferred: Collection[str] = (),
    also: Collection[str] = (),
    mistakes: Mistakes | None = None,
) -> dict[str, Any]:
    """Returns `options`, found at the key `path`, as valid keyword arguments of `cls`.

    Args:
        supplied: Arguments that the caller passes itself; users cannot set them.
        inferred: Required arguments that the caller fills in when they are omitted.
        also: Further names that are valid in this place, for suggestions.
        mistakes: Receives the errors. The bad options are then left out of the result.
    """
    schema = {name: p for name, p in parameters(cls).items() if name not in supplied}
    prefix = f"{path}." if path else ""
    checked, meant = {}, set()
    with contextlib.nullcontext(mistakes) if mistakes else Mistakes() as found:
        for name, value in options.items():
            with found.noted():
                if name not in schema:
                    meant.add(nearest(name, schema))
                    raise ConfigError(f"{prefix}{name}", unknown("option", name, [*schema, *also]))
                checked[name] = check_value(value, schema[name].annotation, f"{prefix}{name}")
        for name, parameter in schema.items():
            if parameter.default is parameter.empty and name not in {*options, *inferred, *meant}:
                found.add(
                    ConfigError(f"{prefix}{name}", f"is missing; set it to {_describe(parameter)}")
                )
    return checked


def from_options(cls: type[T], given: bool | Mapping[str, Any], path: str) -> T | None:
    """Makes `cls` for a setting that is True, False or a dict of its options."""
    return (
        None if given is False else cls(**check_options(cls, {} if given is True else given, path))
    )


def check_value(value: Any, kind: Any, path: str) -> Any:
    """Returns `value` as the annotated type `kind`, or raises ConfigError."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin is Annotated:
        value = check_value(value, arguments[0], path)
        try:
            for rule in arguments[1:]:
                rule(value)
        except ValueError as error:
            raise ConfigError(path, str(error)) from None
        return value
    if not _fits(value, kind):
        raise ConfigError(path, f"expected {_describe(kind)}, got {show(value)}")
    if origin in _UNIONS:
        return check_value(value, next(k for k in arguments if _fits(value, k)), path)
    if origin is Literal:
        if value not in arguments:
            raise ConfigError(path, unknown("value", value, map(str, arguments)))
        return arguments[arguments.index(value)]
    if origin is list:
        return [check_value(item, arguments[0], f"{path}[{i}]") for i, item in enumerate(value)]
    if origin is dict:
        keys = (check_value(key, arguments[0], path) for key in value)
        return {key: check_value(value[key], arguments[1], f"{path}.{key}") for key in keys}
    if kind is bool and isinstance(value, str):
        return value.lower() == "true"
    return kind(value) if kind in (int, float, bool) else value


def _fits(value: Any, kind: Any) -> bool:
    """Says whether `value` has the outward form of `kind`, ignoring its contents."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin is Annotated:
        return _fits(value, arguments[0])
    if origin in _UNIONS:
        return any(_fits(value, member) for member in arguments)
    if origin is Literal:
        return any(_fits(value, type(choice)) for choice in arguments)
    kind = origin or kind
    if kind is bool:
        return str(value).lower() in ("true", "false", "0", "1") and value not in ("0", "1")
    if kind in (int, float):
        if isinstance(value, float):
            return math.isfinite(value) and (kind is float or value.is_integer())
        return isinstance(value, int) and not isinstance(value, bool) and abs(value) < 1 << 63
    if kind in (list, tuple):
        return isinstance(value, list | tuple)
    if kind in (Any, inspect.Parameter.empty) or not isinstance(kind, type):
        return True
    return isinstance(value, kind)


def _describe(kind: Any) -> str:
    if isinstance(kind, inspect.Parameter):
        kind = kind.annotation
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin is Annotated:
        return _describe(arguments[0])
    if origin in _UNIONS:
        return " or ".join(dict.fromkeys(map(_describe, arguments)))
    if origin is Literal:
        return " or ".join(map(repr, arguments))
    return _NAMES.get(origin or kind, "a value")
