"""The ways in which a config names an initialiser."""

import ast
import copy
import math
from collections.abc import Callable
from typing import Annotated, Any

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


def initializer(spec: float | str | dict[str, Any]) -> keras.Initializer:
    """Makes an initialiser from a constant, a name, a call or a dict.

    Examples: 0.5, "orthogonal", "random_uniform(-0.1, 0.1)", {"class": "he_normal"}.
    Call it once per weight: one Keras initialiser repeats its numbers.
    """
    if isinstance(spec, int | float):
        return keras.initializers.Constant(float(spec))
    if isinstance(spec, dict):
        options = dict(spec)
        name, arguments = str(options.pop("class", None)), list[Any]()
    else:
        name, arguments, options = _parse_call(spec)
    wanted = name.lower().replace("_", "").removesuffix("initializer")
    for known, cls in _CLASSES.items():
        if known.replace("_", "") == wanted:
            try:
                made = cls(*arguments, **options)
                [float(v) for k, v in made.get_config().items() if k in _NUMBERS]
                return made
            except (TypeError, ValueError) as error:
                raise ValueError(f"bad arguments in {show(spec)}: {error}") from None
    raise ValueError(unknown("initialiser", name, _CLASSES))


def in_place(init: keras.Initializer) -> Callable[..., Any]:
    """Draws a large weight in a graph. Eager ops would each keep a buffer of its size."""

    def draw(shape: tuple[int, ...], dtype: Any = None) -> Any:
        if math.prod(shape) < _LARGE or not isinstance(getattr(init, "seed", None), int):
            return init(shape, dtype)
        # With a constant seed, TensorFlow would draw it once more, to try to fold it.
        (twin := copy.copy(init)).seed = keras.random.SeedGenerator(init.seed)
        return traced(lambda: twin(shape, dtype))()

    return draw


_NUMBERS = ("value", "mean", "stddev", "minval", "maxval", "gain", "scale")
_LARGE = 1 << 26


def _parse_call(text: str) -> tuple[str, list[Any], dict[str, Any]]:
    """Reads `name(literals)` without running it: the text may come from a run directory."""
    if "(" not in text:
        return text, [], {}
    try:
        match ast.parse(text.strip(), mode="eval").body:
            case ast.Call(ast.Name(name), arguments, keywords):
                options = {str(k.arg): ast.literal_eval(k.value) for k in keywords}
                return name, [ast.literal_eval(argument) for argument in arguments], options
    except (SyntaxError, ValueError):
        pass
    raise ValueError(f"expected a call such as 'random_uniform(-0.1, 0.1)', got {show(text)}")


def _check(spec: float | str | dict[str, Any]) -> None:
    with seeded(0):  # Making one draws its seed from the caller's generator.
        initializer(spec)


Init = Annotated[float | str | dict[str, Any], _check]
