"""Checks a dict of options against the annotated constructor that will receive it."""

import dataclasses
import functools
import inspect
import math
import types
import typing
from collections.abc import Callable, Collection, Mapping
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

T = typing.TypeVar("T")

_TYPE_NAMES = {
    int: "an integer",
    float: "a number",
    bool: "True or False",
    str: "a string",
    list: "a list",
    dict: "a dict",
    type(None): "None",
}
_UNIONS = (typing.Union, types.UnionType)  # Optional[int] and `int | None` have different origins.
_INT64_LIMIT = 1 << 63  # TensorFlow and NumPy cannot hold larger integers.
_signature = functools.cache(inspect.signature)


def parameters(cls: type) -> dict[str, inspect.Parameter]:
    """Returns the named constructor arguments of `cls`, following **kwargs to its bases.

    Those of Keras' own Layer, such as `name`, are left out.
    """
    named: dict[str, inspect.Parameter] = {}
    for base in cls.__mro__:
        is_keras_layer = base.__name__ == "Layer" and base.__module__.startswith("keras")
        if base is object or is_keras_layer:
            break
        if "__init__" not in vars(base):
            continue
        signature = _signature(vars(base)["__init__"])
        arguments = list(signature.parameters.values())[1:]  # The first is `self`.
        for argument in arguments:
            if argument.kind not in (argument.VAR_KEYWORD, argument.VAR_POSITIONAL):
                named.setdefault(argument.name, argument)
        has_kwargs = any(argument.kind == argument.VAR_KEYWORD for argument in arguments)
        if not has_kwargs:
            break
    return named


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
    """Returns `options`, which stand at the key `path`, as valid keyword arguments of `cls`.

    All mistakes are raised together, as one ConfigError.

    Args:
        supplied: Arguments that the caller passes itself; users cannot set them.
        inferred: Required arguments that the caller fills in when they are omitted.
        also: Further names that are valid in this place, for suggestions.
        mistakes: Receives the errors instead. The bad options are then left out of the result.
    """
    schema = {name: value for name, value in parameters(cls).items() if name not in supplied}
    prefix = f"{path}." if path else ""
    checked = {}
    errors = []
    not_missing = {*options, *inferred}
    for name, value in options.items():
        place = f"{prefix}{name}"
        if name in schema:
            try:
                checked[name] = check_value(value, schema[name].annotation, place)
            except ConfigError as error:
                errors.append(error)
        else:
            errors.append(ConfigError(place, unknown("option", name, [*schema, *also])))
            intended = nearest(name, schema)
            if intended:  # A misspelt option is one mistake, so it is not also reported as missing.
                not_missing.add(intended)
    for name, parameter in schema.items():
        if parameter.default is parameter.empty and name not in not_missing:
            problem = f"is missing; set it to {_describe(parameter.annotation)}"
            errors.append(ConfigError(f"{prefix}{name}", problem))

    if mistakes is not None:
        mistakes.add(*errors)
    else:
        with Mistakes() as raised_together:
            raised_together.add(*errors)
    return checked


def from_options(cls: type[T], setting: bool | Mapping[str, Any], path: str) -> T | None:
    """Returns a `cls` made from `setting`: a dict of its options, or True for its defaults.

    If `setting` is False, it returns None.
    """
    if setting is False:
        return None
    options = {} if setting is True else setting
    return cls(**check_options(cls, options, path))


def check_value(value: Any, annotation: Any, path: str) -> Any:
    """Returns `value` as the type `annotation`, or raises ConfigError at the key `path`."""
    origin = typing.get_origin(annotation)  # For list[int], this is list.
    arguments = typing.get_args(annotation)  # And this is (int,).
    if origin is Annotated:
        plain_type, *rules = arguments
        return _check_rules(check_value(value, plain_type, path), rules, path)
    if not _fits(value, annotation):
        raise ConfigError(path, f"expected {_describe(annotation)}, got {show(value)}")
    if origin in _UNIONS:
        member = next(member for member in arguments if _fits(value, member))
        return check_value(value, member, path)
    if origin is Literal:
        if value not in arguments:
            raise ConfigError(path, unknown("value", value, map(str, arguments)))
        return arguments[arguments.index(value)]  # So 1.0 becomes the choice 1.
    if origin is list:
        return [check_value(item, arguments[0], f"{path}[{i}]") for i, item in enumerate(value)]
    if origin is dict:
        key_type, item_type = arguments
        checked = {}
        for key, item in value.items():
            key = check_value(key, key_type, path)
            checked[key] = check_value(item, item_type, f"{path}.{key}")
        return checked
    if annotation is bool and isinstance(value, str):
        return value.lower() == "true"
    if annotation in (int, float, bool):
        return annotation(value)
    return value


def _check_rules(value: Any, rules: list[Callable[[Any], object]], path: str) -> Any:
    try:
        for rule in rules:
            rule(value)
    except ValueError as error:
        raise ConfigError(path, str(error)) from None
    return value


def _fits(value: Any, annotation: Any) -> bool:
    """Says whether `value` has the outward form of `annotation`, whatever its contents are."""
    origin = typing.get_origin(annotation)
    arguments = typing.get_args(annotation)
    if origin is Annotated:
        return _fits(value, arguments[0])
    if origin in _UNIONS:
        return any(_fits(value, member) for member in arguments)
    if origin is Literal:
        return any(_fits(value, type(choice)) for choice in arguments)
    expected = origin or annotation
    if expected is bool:
        return _is_boolean(value)
    if expected in (int, float):
        return _is_number(value, must_be_whole=expected is int)
    if expected in (list, tuple):
        return isinstance(value, list | tuple)
    if expected in (Any, inspect.Parameter.empty) or not isinstance(expected, type):
        return True
    return isinstance(value, expected)


def _is_boolean(value: Any) -> bool:
    """Besides True and False, the integers 0 and 1 and the words "true" and "false" count."""
    if isinstance(value, str):
        return value.lower() in ("true", "false")
    return str(value) in ("True", "False", "0", "1")  # This admits NumPy's types, too.


def _is_number(value: Any, must_be_whole: bool) -> bool:
    if isinstance(value, bool):
        return False
    if isinstance(value, int):
        return abs(value) < _INT64_LIMIT
    if isinstance(value, float) and math.isfinite(value):
        return value.is_integer() or not must_be_whole  # A config may write 1e6 for an integer.
    return False


def _describe(annotation: Any) -> str:
    """Puts a type into words, such as "an integer or None"."""
    origin = typing.get_origin(annotation)
    arguments = typing.get_args(annotation)
    if origin is Annotated:
        return _describe(arguments[0])
    if origin in _UNIONS:
        distinct = dict.fromkeys(_describe(member) for member in arguments)
        return " or ".join(distinct)
    if origin is Literal:
        return " or ".join(repr(choice) for choice in arguments)
    return _TYPE_NAMES.get(origin or annotation, "a value")
