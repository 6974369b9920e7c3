"""Chooses the examples that are held out from the training data, by their fingerprints."""

from typing import NamedTuple

import numpy as np

from tfseq.core.errors import DataError, Place
from tfseq.core.seeds import derive_seed
from tfseq.data.fingerprints import mix

USUAL_SHARE = 0.1
# The fix with which every refusal to hold out examples ends.
WAY_OUT = "give dev data of its own, or set train.held_out to 0 to train without dev"

# An input whose copies would fill more of dev than this stays in training, since it would decide
# dev's figures.
_MAX_SHARE_OF_ONE_INPUT = 0.25
_RARE = 1000  # A label with more tokens than this is safe from being held out altogether.
# After a load, dev must keep this share of its examples, or this many, to judge by.
_MIN_SHARE_LEFT = 0.25
_ENOUGH_LEFT = 50


class NothingToHoldOut(DataError):
    """The data is too small, or too repetitive, to spare an example for dev."""


class Labels(NamedTuple):
    """Example examples[i] has the label labels[i]. An example may have any number of them."""

    examples: np.ndarray
    labels: np.ndarray  # Numbers from 0.

    @classmethod
    def of_sequences(cls, labels: np.ndarray, starts: np.ndarray, counts: np.ndarray) -> "Labels":
        """Returns the rare labels of tagged sequences, since only those need protection.

        Example n has labels[starts[n]:starts[n + 1]], and label l occurs counts[l] times.
        """
        is_rare = counts < _RARE
        positions = np.flatnonzero(is_rare[labels])
        examples = np.searchsorted(starts, positions, "right") - 1
        return cls(examples, labels[positions])


def choose_held_out(
    fingerprints: np.ndarray, share: float, seed: int, place: Place, labels: Labels | None = None
) -> np.ndarray:
    """Returns which examples are held out, as bool [N]: some, but never all.

    The seed gives each distinct input a random rank, and the lowest ranks are held out with all
    their copies until they make up the share. A rank depends on nothing but the input. So the order
    of the rows does not matter, and more rows move only the examples next to the boundary.

    Args:
        fingerprints: uint64 [N].
        share: Between 0 and 1.
        seed: Another seed holds out other examples.
        place: What a refusal calls the data.
        labels: If given, each label keeps at least one example in the training data.
    """
    ranks = mix(fingerprints ^ np.uint64(derive_seed("held out", seed)))
    distinct_ranks, copies = np.unique(ranks, return_counts=True)
    if len(distinct_ranks) < 2:
        problem = "has one example"
        if len(ranks) > 1:
            problem = f"its {len(ranks):,} examples are copies of one input"
        raise NothingToHoldOut(place, f"{problem}, so none can be held out; {WAY_OUT}")

    is_eligible = np.ones(len(distinct_ranks), bool)
    is_eligible[-1] = False  # One input always stays in the training data.
    if labels is not None and len(labels.labels):
        # Each label's example with the highest rank stays too.
        is_eligible[np.searchsorted(distinct_ranks, _highest_ranks(ranks, labels))] = False
    if not is_eligible.any():
        problem = "apart from copies, each example is the only one with its label"
        raise NothingToHoldOut(place, f"{problem}, so none can be held out; {WAY_OUT}")

    wanted = max(1, round(share * len(ranks)))
    # The median leaves at least half of the eligible inputs, even if all have many copies.
    max_copies = max(_MAX_SHARE_OF_ONE_INPUT * wanted, np.median(copies[is_eligible]))
    is_eligible &= copies <= max_copies
    candidates = np.flatnonzero(is_eligible)
    num_taken = np.searchsorted(np.cumsum(copies[candidates]), wanted) + 1
    last = candidates[:num_taken][-1]
    held = ranks <= distinct_ranks[last]
    protected_ranks = distinct_ranks[:last][~is_eligible[:last]]
    held[held] = ~np.isin(ranks[held], protected_ranks)
    return held


def _highest_ranks(ranks: np.ndarray, labels: Labels) -> np.ndarray:
    """Returns the highest rank among the examples of each label that occurs."""
    highest = np.zeros(labels.labels.max() + 1, np.uint64)
    np.maximum.at(highest, labels.labels, ranks[labels.examples])
    return highest[np.bincount(labels.labels) > 0]


def without_trained(
    held: np.ndarray, fingerprints: np.ndarray, trained_on: np.ndarray | None, place: Place
) -> np.ndarray:
    """Returns `held`, bool [N], without the examples that loaded weights were trained on."""
    if trained_on is None:
        return held
    fresh = held.copy()
    fresh[held] = ~is_among(fingerprints[held], trained_on)
    num_left = fresh.sum()
    if num_left < min(_MIN_SHARE_LEFT * held.sum(), _ENOUGH_LEFT):
        amount = f"all but {num_left:,} examples" if num_left else "all"
        problem = f"the loaded weights were trained on {amount} that would be held out as dev"
        raise DataError(place, f"{problem}; {WAY_OUT}")
    return fresh


def is_among(fingerprints: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Returns which of `fingerprints` are in `known`, which is sorted."""
    if not len(known):
        return np.zeros(len(fingerprints), bool)
    nearest = np.minimum(np.searchsorted(known, fingerprints), len(known) - 1)
    return known[nearest] == fingerprints
