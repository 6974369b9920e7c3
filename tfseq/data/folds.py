"""Divides examples into the folds of a cross-validation, by their fingerprints."""

import numpy as np

from tfseq.core.seeds import derive_seed
from tfseq.data.fingerprints import mix

NO_FOLD = -1  # Such an example is trained on in every fold.


def choose_folds(
    fingerprints: np.ndarray, classes: np.ndarray | None, num_folds: int, seed: int
) -> np.ndarray:
    """Returns the fold [N] of each example, which does not depend on their order.

    Copies share a fold, and each class is dealt out evenly. The only input of a class has NO_FOLD,
    since a model without it could not know its class.

    Args:
        fingerprints: uint64 [N].
        classes: The class [N] of each example, if each has exactly one.
        num_folds: Their numbers start at 0.
        seed: Another seed gives other folds.
    """
    ranks = mix(fingerprints ^ np.uint64(derive_seed("folds", seed)))
    distinct_ranks, inputs = np.unique(ranks, return_inverse=True)
    input_classes = np.zeros(len(distinct_ranks), np.int64)
    if classes is not None:
        np.maximum.at(input_classes, inputs, classes)  # Copies may differ in their class.

    order = np.argsort(input_classes, kind="stable")
    has_company = np.bincount(input_classes)[input_classes] > 1
    dealt = order[has_company[order]]
    folds = np.full(len(distinct_ranks), NO_FOLD)
    folds[dealt] = np.arange(len(dealt)) % num_folds
    return folds[inputs]
