"""Turns an estimator's parameters into a config, and trains that in a temporary folder."""

import gc
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tfseq import api
from tfseq.core.errors import ConfigError, show
from tfseq.core.logs import console_log
from tfseq.core.options import parameters
from tfseq.core.registry import own_classes
from tfseq.data.holdout import NothingToHoldOut
from tfseq.jobs.small_data import may_cross_validate
from tfseq.sklearn.packed_run import PackedRun
from tfseq.sklearn.texts import PAIR_KEY, TEXT_KEY
from tfseq.sources.data_dicts import source_class

LABEL_KEY = "label"

_QUIET = 0  # The `log_verbosity` unless the settings have one.

# Fewer texts would give a dev set of under ten, which picks checkpoints and thresholds by luck.
_MIN_TEXTS_TO_HOLD_OUT = 100
# For several labels or a number, what is fitted changes the answers, and needs some evidence.
_MIN_TEXTS_TO_CROSS_VALIDATE = 30
# These overrides turn off the dev set, and all that needs one. `refit` is the last part of a run,
# which trains on the held-out texts too.
_WITHOUT_DEV = {
    "train.held_out": 0,
    "refit": 0,
    "cross_validation": False,
    "best_metric": None,
    "early_stopping": None,
    "learning_rate_plateau": False,
}

# The checks that `train.allow` turns off. They look for a file that was misread. X and y leave
# no such doubt, and small folds would set the checks off.
_ALLOWED_CHECKS = ("columns", "distinct_labels", "lone_row", "unknown_words")

# The settings that an estimator has no use for, each with the reason.
_DATA_IS_GIVEN = "the data is X and y"
_NO_RUN_DIRECTORY = "an estimator keeps no run directory"
_REFUSED_SETTINGS = {
    "model": _NO_RUN_DIRECTORY,
    "tensorboard": _NO_RUN_DIRECTORY,
    "profile_steps": _NO_RUN_DIRECTORY,
    "dev": "dev is held out from X, as `train.held_out` says",
    "test": _DATA_IS_GIVEN,
    "eval": _DATA_IS_GIVEN,
    "eval_datasets": _DATA_IS_GIVEN,
    "train.path": _DATA_IS_GIVEN,
    "train.subset": _DATA_IS_GIVEN,
    "train.format": _DATA_IS_GIVEN,
    "train.encoding": _DATA_IS_GIVEN,
    "train.separator": _DATA_IS_GIVEN,
    "train.header": _DATA_IS_GIVEN,
    "train.text_column": _DATA_IS_GIVEN,
    "train.negative_column": _DATA_IS_GIVEN,
    "train.label_column": _DATA_IS_GIVEN,
    "train.label_separator": _DATA_IS_GIVEN,
}


class Training:
    """The training of one call of `fit`. Making it checks the parameters against the data.

    Args:
        config: The estimator's parameter.
        settings: The estimator's parameter.
        labels: What y holds, as a value of `train.labels`.
        are_pairs: Whether X holds pairs.

    Attributes:
        config: The config under the user's settings alone.
    """

    def __init__(self, config: Any, settings: Any, labels: str, are_pairs: bool) -> None:
        self._source = config
        self._settings = {"log_verbosity": _QUIET, **_checked_settings(settings, labels)}
        self._labels = labels
        self._are_pairs = are_pairs
        self.config = self._load({})
        self._check()

    def run(
        self, records: list[dict[str, Any]], class_weights: dict[str, float] | None = None
    ) -> PackedRun:
        """Trains on records with texts and a LABEL_KEY. `class_weights` replace the config's."""
        overrides = self._data_overrides()
        if class_weights is not None:
            overrides["train.class_weights"] = class_weights
        is_small = len(records) < _MIN_TEXTS_TO_HOLD_OUT
        if is_small and not self._asks_for_dev() and not self._cross_validates(len(records)):
            overrides |= _WITHOUT_DEV
        try:
            return self._train(records, overrides)
        except NothingToHoldOut:
            return self._train(records, overrides | _WITHOUT_DEV)
        finally:
            # Networks and graphs have reference cycles. Those of a grid search would pile up until
            # Python's next full collection, which knows nothing of their size.
            gc.collect()

    def _check(self) -> None:
        _check_config(self.config, self._are_pairs)

    def _cross_validates(self, num_texts: int) -> bool:
        has_enough = self._labels == "single" or num_texts >= _MIN_TEXTS_TO_CROSS_VALIDATE
        return has_enough and may_cross_validate(self.config)

    def _asks_for_dev(self) -> bool:
        """Whether the config names a share to hold out, or the user's settings need one."""
        return bool(self.config.train.get("held_out")) or any(map(self._settings.get, _WITHOUT_DEV))

    def _data_overrides(self) -> dict[str, Any]:
        """Returns the settings that replace what the config says about its own files."""
        return {
            "train.labels": self._labels,
            "train.text_column": TEXT_KEY,
            "train.pair_column": PAIR_KEY if self._are_pairs else None,
            "train.label_column": LABEL_KEY,
            "train.subset": None,
            "train.allow": self._allowed_checks(),
        }

    def _allowed_checks(self) -> list[str]:
        allowed = self.config.train.get("allow") or []
        if isinstance(allowed, str):
            allowed = [allowed]
        return [*allowed, *_ALLOWED_CHECKS]

    def _train(self, records: list[dict[str, Any]], overrides: dict[str, Any]) -> PackedRun:
        with tempfile.TemporaryDirectory(prefix="tfseq-", dir=self._parent_folder()) as folder:
            outputs = {
                "model": Path(folder, "run"),
                "cache_dir": Path(folder, "cache"),
                "tensorboard": False,
            }
            config = self._load(overrides | outputs)
            data: dict[str, Any] = dict.fromkeys(config.datasets())  # This drops the other sets.
            data["train"] = records
            if not records:  # A pretrained model is taken as it is.
                del data["train"]
            try:
                api.train(config, data)
            except KeyboardInterrupt:
                raise KeyboardInterrupt from None  # Its message promises a run to resume.
            return PackedRun(config, self._settings)

    def _parent_folder(self) -> str | None:
        """Returns `cache_dir` if that is set. None stands for the system's temporary folder."""
        if not self.config.cache_dir:
            return None
        folder = os.path.expanduser(self.config.cache_dir)
        os.makedirs(folder, exist_ok=True)
        return folder

    def _load(self, overrides: dict[str, Any]) -> api.Config:
        """Loads the config with the user's settings, and then with `overrides`."""
        settings = {key: value for key, value in self._settings.items() if key not in overrides}
        with console_log(_QUIET, always=False):
            return api.load_config(self._source, settings | overrides)


class VectorTraining(Training):
    """The training of a TextEncoder. Its records have these `keys`, or it has no records at all."""

    def __init__(self, config: Any, settings: Any, keys: list[str]) -> None:
        self._keys = keys
        labels = "number" if LABEL_KEY in keys else "none"
        super().__init__(config, settings, labels, are_pairs=bool(keys))

    def _check(self) -> None:
        with own_classes(self.config.own_classes):
            data_options = parameters(source_class(self.config.train, "train"))
        if "negative_column" not in data_options:
            problem = f"reads {self.config.train['class']}, and no related texts"
            raise ConfigError("config", f"{problem}; take one such as 'sentence_vectors'")

    def _data_overrides(self) -> dict[str, Any]:
        """The keys of the records are usual names, so their columns are found in any later call."""
        columns = ("text_column", "pair_column", "negative_column", "label_column")
        overrides: dict[str, Any] = {f"train.{name}": None for name in (*columns, "labels")}
        overrides |= {"train.subset": None, "train.allow": self._allowed_checks()}
        if not self._keys:
            overrides |= {"train.path": None, "num_steps": 0}
        return overrides


def _checked_settings(settings: Any, labels: str) -> Mapping[str, Any]:
    if settings is None:
        return {}
    if not isinstance(settings, Mapping) or not all(isinstance(key, str) for key in settings):
        example = "{'num_epochs': 3}"
        raise ConfigError("settings", f"expected a dict such as {example}, got {show(settings)}")
    for key, value in settings.items():
        for name, reason in _REFUSED_SETTINGS.items():
            is_refused = key == name or key.startswith(f"{name}.")
            if is_refused and value is not None:
                raise ConfigError(f"settings[{key!r}]", f"has no effect, since {reason}; remove it")
    wanted = settings.get("train.labels", labels)
    if wanted != labels:
        problem = f"is {show(wanted)}, but this estimator and its y need {labels!r}; remove it"
        raise ConfigError("settings['train.labels']", problem)
    return settings


def _check_config(config: api.Config, are_pairs: bool) -> None:
    with own_classes(config.own_classes):
        data_options = parameters(source_class(config.train, "train"))
    if not {"labels", "pair_column"} <= data_options.keys():
        problem = f"reads {config.train['class']}, and no labelled texts"
        raise ConfigError("config", f"{problem}; take one such as 'classify'")
    if config.train.get("pair_column") is not None and not are_pairs:
        raise ConfigError("train.pair_column", "is set, but X has single texts; give two columns")
    if config.num_steps == 0:
        raise ConfigError("num_steps", "is 0, so the model would not learn the labels; raise it")
    for name in ("abstain_below", "abstain_precision"):
        if getattr(config, name):
            fix = "remove it, and compare confidence(X) with a threshold"
            raise ConfigError(name, f"does not apply, since every text gets a label; {fix}")
