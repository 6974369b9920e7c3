"""The angles of rotary positions (Su et al., 2021), and three ways to stretch them."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Annotated, Any, Literal

import numpy as np

from tfseq.core.errors import ConfigError
from tfseq.core.options import Range, Size, check_options
from tfseq.core.structs import Pair, Tensor
from tfseq.kernels.ops import STOCK, Ops

Base = Annotated[float, Range(1.001)]


@dataclasses.dataclass(frozen=True)
class RotaryOptions:
    """A dict as the option `rotary`.

    Pair j of a vector of K features turns by base^(-2j / K) at each step. A `scaling` divides that
    by `factor`, so that a model reads longer texts than it first learned on.

    Attributes:
        scaling: "linear" slows all pairs down. "llama3" and "yarn" (Peng et al., 2023) slow down
            only those that make few turns within the `original_length`.
        few_turns: A pair with fewer turns is slowed down fully.
        many_turns: A pair with more turns keeps its speed. Those between are blended.
        magnitude: Multiplies the rotated vectors.
    """

    base: Base = 10000.0
    scaling: Literal["linear", "llama3", "yarn"] | None = None
    factor: Annotated[float, Range(1)] = 1.0
    original_length: Size | None = None
    few_turns: Annotated[float, Range(1e-3)] | None = None
    many_turns: Annotated[float, Range(1e-3)] | None = None
    magnitude: Annotated[float, Range(1e-3)] = 1.0


class Rotary:
    """The sinusoids for vectors of `width` features. `options` is True for the defaults."""

    def __init__(self, options: bool | Mapping[str, Any], width: int) -> None:
        if width % 2:
            problem = f"turns pairs, but each head's keys are {width} wide; make that even"
            raise ConfigError("rotary", problem)
        given = options if isinstance(options, Mapping) else {}
        self._options = RotaryOptions(**check_options(RotaryOptions, given, "rotary"))
        _check_scaling(self._options)
        self._frequencies = _frequencies(self._options, width)

    def sinusoids(self, positions: Tensor, dtype: Any, ops: Ops = STOCK) -> Pair:
        """Returns the sines and cosines [B, T, width / 2] for `Ops.rotate`.

        The product of two vectors that are rotated so depends on their distance, not their place.
        """
        sines, cosines = ops.sinusoids(positions, self._frequencies, dtype)
        magnitude = self._options.magnitude
        if magnitude == 1:
            return sines, cosines
        return magnitude * sines, magnitude * cosines


def _check_scaling(options: RotaryOptions) -> None:
    if options.factor != 1 and not options.scaling:
        raise ConfigError("rotary.factor", "needs a `scaling`; set that, or remove this")
    is_blended = options.scaling in ("llama3", "yarn")
    for name in ("original_length", "few_turns", "many_turns"):
        is_set = getattr(options, name) is not None
        if is_blended and not is_set:
            raise ConfigError(
                f"rotary.{name}", f"is missing; the scaling {options.scaling} needs it"
            )
        if is_set and not is_blended:
            raise ConfigError(f"rotary.{name}", "is for the scalings llama3 and yarn; remove it")
    if options.few_turns and options.many_turns and options.many_turns <= options.few_turns:
        raise ConfigError("rotary.many_turns", f"is {options.many_turns}; exceed few_turns")


def _frequencies(options: Any, width: int) -> np.ndarray:
    """Returns the angle [width / 2] by which each pair turns at a step."""
    pairs = np.arange(width // 2)
    frequencies = options.base ** (-2 * pairs / width)
    if options.scaling == "llama3":  # It blends by the number of turns.
        turns = frequencies * options.original_length / (2 * math.pi)
        slowed = (options.many_turns - turns) / (options.many_turns - options.few_turns)
    elif options.scaling == "yarn":  # It blends by the number of the pair.
        first = max(math.floor(_pair_with(options.many_turns, options, width)), 0)
        last = min(math.ceil(_pair_with(options.few_turns, options, width)), width - 1)
        slowed = (pairs - first) / max(last - first, 1e-3)
    else:
        slowed = np.ones(len(pairs))
    slowed = np.clip(slowed, 0, 1)
    return frequencies * (1 - slowed + slowed / options.factor)


def _pair_with(turns: float, options: Any, width: int) -> float:
    """Returns the number of the pair that makes so many turns within the original length."""
    wavelength = options.original_length / turns
    return width / 2 * math.log(wavelength / (2 * math.pi)) / math.log(options.base)
