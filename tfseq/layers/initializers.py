"""Turns the ways in which a config names an initialiser into Keras initialisers."""

import ast
import copy
import math
from collections.abc import Callable
from typing import Annotated, Any, NamedTuple

import keras

from tfseq.core.errors import show, unknown
from tfseq.core.graphs import traced
from tfseq.core.process import seeded

_NAMES = (
    "constant glorot_normal glorot_uniform he_normal he_uniform identity lecun_normal ones "
    "lecun_uniform orthogonal random_normal random_uniform truncated_normal variance_scaling zeros"
).split()
_CLASSES = {name: getattr(keras.initializers, name.title().replace("_", "")) for name in _NAMES}
_CLASSES["xavier"] = keras.initializers.GlorotUniform
_NUMERIC_OPTIONS = ("value", "mean", "stddev", "minval", "maxval", "gain", "scale")
_LARGE = 1 << 26  # A weight of this many elements, 256 MB, is drawn in a graph.


class _Call(NamedTuple):
    """An initialiser's name, with the arguments of its constructor."""

    name: str
    arguments: list[Any]
    options: dict[str, Any]


def initializer(spec: float | str | dict[str, Any]) -> keras.Initializer:
    """Makes an initialiser from a constant, a name, a call or a dict.

    Examples: 0.5, "orthogonal", "random_uniform(-0.1, 0.1)", {"class": "he_normal"}.
    Call it once per weight: one Keras initialiser repeats its numbers.
    """
    if isinstance(spec, int | float):
        return keras.initializers.Constant(float(spec))
    if isinstance(spec, dict):
        options = dict(spec)
        call = _Call(str(options.pop("class", None)), [], options)
    else:
        call = _parse_call(spec)
    cls = _class_named(call.name)
    try:
        instance = cls(*call.arguments, **call.options)
        for option, value in instance.get_config().items():
            if option in _NUMERIC_OPTIONS:
                float(value)  # Keras would notice a wrong type only when it draws a weight.
    except (TypeError, ValueError) as error:
        raise ValueError(f"bad arguments in {show(spec)}: {error}") from None
    return instance


def _class_named(name: str) -> Any:
    """Finds a Keras class, ignoring case, underscores and TensorFlow 1's ending "initializer"."""
    letters = name.lower().replace("_", "").removesuffix("initializer")
    for known_name, cls in _CLASSES.items():
        if known_name.replace("_", "") == letters:
            return cls
    raise ValueError(unknown("initialiser", name, _CLASSES))


def in_place(init: keras.Initializer) -> Callable[..., Any]:
    """Returns an initialiser that acts as `init`, but draws a large weight in a graph.

    That saves memory, since eager ops would each keep a buffer of the weight's size.
    """

    def draw(shape: tuple[int, ...], dtype: Any = None) -> Any:
        if math.prod(shape) < _LARGE or not isinstance(getattr(init, "seed", None), int):
            return init(shape, dtype)
        # With a constant seed, TensorFlow's constant folding would draw the weight once more.
        seeded_at_run_time = copy.copy(init)
        seeded_at_run_time.seed = keras.random.SeedGenerator(init.seed)
        return traced(lambda: seeded_at_run_time(shape, dtype))()

    return draw


def _parse_call(text: str) -> _Call:
    """Reads `name(literals)` without running it: the text may come from a run directory."""
    if "(" not in text:
        return _Call(text, [], {})
    try:
        match ast.parse(text.strip(), mode="eval").body:
            case ast.Call(ast.Name(name), arguments, keywords):
                values = [ast.literal_eval(argument) for argument in arguments]
                options = {str(item.arg): ast.literal_eval(item.value) for item in keywords}
                return _Call(name, values, options)
    except (SyntaxError, ValueError):
        pass
    raise ValueError(f"expected a call such as 'random_uniform(-0.1, 0.1)', got {show(text)}")


def _check(spec: float | str | dict[str, Any]) -> None:
    """Raises ValueError if `spec` names no initialiser."""
    with seeded(0):  # Making one draws its seed from the caller's generator.
        initializer(spec)


# The type of an option that names an initialiser.
Init = Annotated[float | str | dict[str, Any], _check]
