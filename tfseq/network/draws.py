"""Draws one symbol from one row of logits, in NumPy. Both ways give the same distribution."""

from typing import NamedTuple

import numpy as np

MIN_TEMPERATURE = 1e-6  # Keeps 1 / temperature finite.
_FIRST_SORTED = 256  # Most draws fall among so many symbols, so that the others need no sorting.


class Control(NamedTuple):
    """How one row is sampled. sampling.py explains the fields."""

    temperature: float
    top_k: int = 0
    top_p: float = 1.0


def draw_by_rank(logits: np.ndarray, control: Control, u: float) -> int:
    """Draws the symbol that sampling.py draws from logits [V] for the uniform number u."""
    if control.temperature <= 0:
        return int(logits.argmax())
    masses = _masses(logits, control)
    if control.top_k > 0 or control.top_p < 1:
        ids = _kept(logits, masses, control)
        total = masses[ids].sum()
    else:
        total = masses.sum()
        ids = _likeliest(logits, _FIRST_SORTED)
        if masses[ids].sum() <= u * total:
            ids = _likeliest(logits, len(logits))
    rank = np.searchsorted(np.cumsum(masses[ids]), u * total, side="right")
    return int(ids[min(rank, len(ids) - 1)])


def draw_by_race(logits: np.ndarray, control: Control, rng: "np.random.Generator") -> int:
    """Gives each symbol an exponential waiting time at the rate of its mass. The first one wins.

    The logits of a row change in their last bits with the size of its batch. That shifts the sums
    of `draw_by_rank` across whole unlikely symbols, but changes a race only in a dead heat.
    """
    if control.temperature <= 0:
        return int(logits.argmax())
    masses = _masses(logits, control)
    times = rng.standard_exponential(len(logits))
    if control.top_k > 0 or control.top_p < 1:
        ids = _kept(logits, masses, control)
        return int(ids[np.argmax(masses[ids] / times[ids])])
    return int(np.argmax(masses / times))


def _masses(logits: np.ndarray, control: Control) -> np.ndarray:
    """Returns the probabilities [V] as float64, before they are normalised."""
    gaps = logits.astype(np.float64) - logits.max()
    return np.exp(gaps / max(control.temperature, MIN_TEMPERATURE))


def _kept(logits: np.ndarray, masses: np.ndarray, control: Control) -> np.ndarray:
    """Returns the ids that top-k and top-p leave, from the likeliest down."""
    if control.top_k > 0:
        ids = _likeliest(logits, control.top_k)
        wanted = control.top_p * masses[ids].sum()
    else:
        wanted = control.top_p * masses.sum()
        ids = _likeliest(logits, _FIRST_SORTED)
        if masses[ids].sum() < wanted:
            ids = _likeliest(logits, len(logits))
    return ids[: np.searchsorted(np.cumsum(masses[ids]), wanted) + 1]


def _likeliest(logits: np.ndarray, count: int) -> np.ndarray:
    """Returns the ids of the `count` highest logits in order. Of equal ones, the lower is first."""
    if count >= len(logits):
        return np.argsort(-logits, kind="stable")
    lowest = np.partition(logits, -count)[-count]
    ids = np.flatnonzero(~(logits < lowest))  # This keeps NaN, so that some id is always left.
    return ids[np.argsort(-logits[ids], kind="stable")][:count]
