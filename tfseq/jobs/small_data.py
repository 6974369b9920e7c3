"""Decides whether a run cross-validates in place of holding a share out, and has it do so."""

import numpy as np

from tfseq.config.settings import JOB_SETTINGS, Settings
from tfseq.core.errors import DataError
from tfseq.data.buckets import Buckets
from tfseq.data.dataset import Dataset
from tfseq.data.folds import NO_FOLD, choose_folds
from tfseq.data.holdout import is_among
from tfseq.network.node import DEFAULT_TARGET
from tfseq.runs.directory import RunDirectory
from tfseq.runs.identity import Identity
from tfseq.runs.out_of_fold import OutOfFold
from tfseq.training.cross_validation import NUM_FOLDS, CrossValidationOptions
from tfseq.vocab.base import json_digest

# With one of these, the user asks for a dev set that is scored while the run trains.
_FOLLOW_DEV = ("early_stopping", "learning_rate_plateau", "callbacks", "eval_at_start")
# A shipped config sets these for larger data. So they count only if the user has set them.
_ABOUT_DEV = ("refit", "best_metric", "eval_steps", "first_eval_step")


def may_cross_validate(settings: Settings) -> bool:
    """Says whether the settings ask for it on small data, and none of them needs a dev set."""
    overridden = {key for key, _ in settings.overrides}
    if overridden.intersection(_ABOUT_DEV) or any(getattr(settings, x) for x in _FOLLOW_DEV):
        return False
    if settings.learning_rate_control != "constant" or settings.num_steps == 0:
        return False
    sets_share = any(settings.train.get(name) is not None for name in ("held_out", "split_by"))
    return bool(settings.cross_validation and settings.calibration) and not sets_share


def folds_of(data: Dataset, settings: Settings, seen_before: np.ndarray) -> np.ndarray | None:
    """Returns the fold of each of `data.numbers()`, or None if a share is to be held out.

    `seen_before` has the fingerprints of what loaded weights were trained on, which has no fold.
    """
    options = CrossValidationOptions.from_settings(settings)
    if options is None or not isinstance(data, Buckets) or not data.read_fingerprints:
        return None
    if data.examples >= options.below:
        return None

    targets = np.concatenate([batch.values[DEFAULT_TARGET] for batch in data])
    fingerprints = data.read_fingerprints()[data.numbers()]
    classes = targets if targets.dtype.kind == "i" else None
    chosen = choose_folds(fingerprints, classes, NUM_FOLDS, settings.train.get("split_seed", 0))
    chosen[is_among(fingerprints, seen_before)] = NO_FOLD
    if np.all(chosen == NO_FOLD):  # Holding out fails too then, and says why.
        return None
    return chosen


def finished_folds(run: RunDirectory | None, settings: Settings, identity: Identity) -> OutOfFold:
    """Returns the folds that an earlier start of the same run has left, which may be none."""
    meaning = {name: x for name, x in settings.values().items() if name not in JOB_SETTINGS}
    recipe = json_digest({"settings": meaning, "identity": identity.to_json()})
    try:
        stored = run.read_out_of_fold() if run else None
    except DataError:  # They can be trained again.
        stored = None
    if stored and stored.recipe == recipe:
        return stored
    return OutOfFold(recipe)
