"""RETURNN's `learning_rate_control`, which sets each epoch's rate from the scores before it.

Its "newbob" rules lower the rate when the score has stopped falling. They differ in how they
measure the change of the score: "newbob_abs" takes the last difference, "newbob_multi_epoch" the
mean of several relative ones, and the others the last relative one. training/rate.py calls this.
"""

import dataclasses
import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from tfseq.core.errors import ConfigError, show, unknown
from tfseq.returnn.settings import ReturnnSettings

# RETURNN's defaults.
_DEFAULT_THRESHOLD = -0.01  # The rate decays unless the score falls by at least 0.01, or 1%.
_DEFAULT_DECAY = 0.5
_DEFAULT_GROWTH = 1.0
_DEFAULT_MULTI_NUM_EPOCHS = 5

_MAX_EXPONENT = 700  # math.exp overflows a little above this.

# The settings that the rules read.
_COMMON_SETTINGS = (
    "learning_rate_control_error_measure",
    "learning_rate_control_min_num_epochs_per_new_lr",
    "learning_rate_decay",
    "learning_rate_growth",
    "min_learning_rate",
    "newbob_learning_rate_decay",
    "newbob_learning_rate_growth",
)
_RELATIVE_SETTINGS = (
    "learning_rate_control_relative_error_relative_lr",
    "newbob_relative_error_threshold",
    "newbob_relative_error_div_by_old",
)
_MULTI_EPOCH_SETTINGS = (
    "newbob_relative_error_grow_threshold",
    "newbob_multi_num_epochs",
    "newbob_multi_update_interval",
)
_ABSOLUTE_SETTINGS = ("newbob_error_threshold",)
_ALL_SETTINGS = _COMMON_SETTINGS + _RELATIVE_SETTINGS + _MULTI_EPOCH_SETTINGS + _ABSOLUTE_SETTINGS


def unused_settings(settings: ReturnnSettings) -> list[str]:
    """Returns the rules' settings that the config has set, but that its own rule does not read."""
    used = _settings_of_rule(settings.learning_rate_control)
    unused = [name for name in _ALL_SETTINGS if name not in used]
    return [name for name in unused if getattr(settings, name) is not None]


def _settings_of_rule(rule: str) -> tuple[str, ...]:
    if rule == "constant":
        return ()
    if rule == "newbob_abs":
        return _COMMON_SETTINGS + _ABSOLUTE_SETTINGS
    if rule == "newbob_multi_epoch":
        return _COMMON_SETTINGS + _RELATIVE_SETTINGS + _MULTI_EPOCH_SETTINGS
    return _COMMON_SETTINGS + _RELATIVE_SETTINGS


def listed_rates(settings: ReturnnSettings) -> dict[int, float]:
    """Returns the setting `learning_rates` by epoch, counted from 1."""
    if settings.learning_rates is None:
        return {}
    if isinstance(settings.learning_rates, list):
        return dict(enumerate(settings.learning_rates, start=1))
    rates = {}
    for key, rate in settings.learning_rates.items():
        if not key.isdecimal() or int(key) < 1:
            raise ConfigError("learning_rates", f"expected epochs from 1 as keys, got {show(key)}")
        rates[int(key)] = rate
    return rates


def watched_key(settings: ReturnnSettings, splits: Sequence[str]) -> str:
    """Returns the score that the rule follows, such as "dev_score". `splits` are data sets."""
    measure = settings.learning_rate_control_error_measure
    if measure is None:
        return "dev_score" if "dev" in splits else "train_score"
    known_keys = []
    for split in splits:
        known_keys += [f"{split}_score", f"{split}_score:exp", f"{split}_error"]
    key = measure.removesuffix("_output")  # RETURNN may add the name of the layer.
    if key not in known_keys:
        problem = unknown("score", measure, known_keys)
        raise ConfigError("learning_rate_control_error_measure", problem)
    return key


class _ScoredEpoch(NamedTuple):
    rate: float
    score: float


@dataclasses.dataclass(frozen=True)
class Control:
    """The rule that the settings choose.

    Attributes:
        initial_rate: The setting `learning_rate`.
        key: The score to follow, from `watched_key`.
    """

    settings: ReturnnSettings
    initial_rate: float
    key: str

    def next_rate(self, rates: Sequence[float], scores: Iterable[Mapping[str, float]]) -> float:
        """Returns the rate of the epoch that follows those with these `rates` and `scores`."""
        if not rates:
            return self.initial_rate
        rate = rates[-1]
        rule = self.settings.learning_rate_control
        if rule == "constant" or self._is_rate_too_new(rates):
            return rate

        watched_scores = [self._watched_score(epoch_scores) for epoch_scores in scores]
        epochs = []
        for epoch_rate, score in zip(rates, watched_scores, strict=True):
            if score is not None:
                epochs.append(_ScoredEpoch(epoch_rate, score))
        if len(epochs) < 2 or watched_scores[-1] is None:
            return rate  # There is no new change of the score to judge.

        if rule == "newbob_abs":
            return self._by_absolute_change(rate, epochs)
        if rule == "newbob_multi_epoch":
            return self._by_mean_relative_change(rate, epochs, next_epoch=len(rates) + 1)
        return self._by_relative_change(rate, epochs)

    def _is_rate_too_new(self, rates: Sequence[float]) -> bool:
        """Says whether the latest rate has held for fewer epochs than each one must."""
        min_epochs = self.settings.learning_rate_control_min_num_epochs_per_new_lr or 1
        return len(rates) < min_epochs or len(set(rates[-min_epochs:])) > 1

    def _watched_score(self, scores: Mapping[str, float]) -> float | None:
        """Returns the score `key` among an epoch's `scores`, or None if the epoch lacks it.

        A key that ends in ":exp" means the perplexity.
        """
        score = scores.get(self.key.removesuffix(":exp"))
        if score is not None and self.key.endswith(":exp"):
            return math.exp(min(score, _MAX_EXPONENT))
        return score

    def _by_absolute_change(self, rate: float, epochs: Sequence[_ScoredEpoch]) -> float:
        change = epochs[-1].score - epochs[-2].score
        if change > _first_set(self.settings.newbob_error_threshold, default=_DEFAULT_THRESHOLD):
            return self._decayed(rate)
        return self._grown(rate)

    def _by_relative_change(self, rate: float, epochs: Sequence[_ScoredEpoch]) -> float:
        if self._relative_change(epochs[-2], epochs[-1]) > self._relative_threshold():
            return self._decayed(rate)
        return self._grown(rate)

    def _by_mean_relative_change(
        self, rate: float, epochs: Sequence[_ScoredEpoch], next_epoch: int
    ) -> float:
        settings = self.settings
        num_changes = settings.newbob_multi_num_epochs or _DEFAULT_MULTI_NUM_EPOCHS
        update_interval = settings.newbob_multi_update_interval or num_changes
        if (next_epoch - 1) % update_interval != 0:
            return rate

        recent = epochs[-(num_changes + 1) :]
        changes = [self._relative_change(old, new) for old, new in itertools.pairwise(recent)]
        mean_change = sum(changes) / len(changes)
        threshold = self._relative_threshold()
        if mean_change > threshold:
            return self._decayed(rate)
        grow_threshold = _first_set(
            settings.newbob_relative_error_grow_threshold, default=threshold
        )
        if mean_change < grow_threshold:
            return self._grown(rate)
        return rate

    def _relative_threshold(self) -> float:
        return _first_set(self.settings.newbob_relative_error_threshold, default=_DEFAULT_THRESHOLD)

    def _relative_change(self, old: _ScoredEpoch, new: _ScoredEpoch) -> float:
        """Returns the change of the score as a share of the score. It is negative for a gain."""
        reference = old if self.settings.newbob_relative_error_div_by_old else new
        if reference.score == 0:
            return 0.0
        change = (new.score - old.score) / abs(reference.score)
        if self.settings.learning_rate_control_relative_error_relative_lr and new.rate > 0:
            change *= self.initial_rate / new.rate  # A smaller rate is expected to gain less.
        return change

    def _decayed(self, rate: float) -> float:
        settings = self.settings
        decay = _first_set(
            settings.learning_rate_decay,
            settings.newbob_learning_rate_decay,
            default=_DEFAULT_DECAY,
        )
        return max(rate * decay, settings.min_learning_rate or 0)

    def _grown(self, rate: float) -> float:
        growth = _first_set(
            self.settings.learning_rate_growth,
            self.settings.newbob_learning_rate_growth,
            default=_DEFAULT_GROWTH,
        )
        return rate * growth


def _first_set(*values: float | None, default: float) -> float:
    """Returns the first of the `values` that is not None, or else `default`."""
    for value in values:
        if value is not None:
            return value
    return default
