"""RETURNN's learning-rate control, which sets one rate per epoch, and its `learning_rate_file`."""

import ast
import dataclasses
import math
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from tfseq.core.atomic import atomic_write
from tfseq.core.errors import ConfigError, DataError, show, unknown
from tfseq.returnn.settings import ReturnnSettings

Epochs = dict[int, tuple[float, dict[str, Any]]]

_COMMON = (
    "learning_rate_control_error_measure learning_rate_control_min_num_epochs_per_new_lr "
    "learning_rate_decay learning_rate_growth min_learning_rate newbob_learning_rate_decay "
    "newbob_learning_rate_growth"
).split()
_RELATIVE = ["learning_rate_control_relative_error_relative_lr", "newbob_relative_error_threshold"]
_RELATIVE += ["newbob_relative_error_div_by_old"]
_MULTI = ["newbob_relative_error_grow_threshold", "newbob_multi_num_epochs"]
_MULTI += ["newbob_multi_update_interval"]
_USES = {
    "constant": (),
    "newbob_abs": (*_COMMON, "newbob_error_threshold"),
    "newbob_multi_epoch": (*_COMMON, *_RELATIVE, *_MULTI),
}


def unused_settings(settings: ReturnnSettings) -> list[str]:
    """Returns the control's settings that are given, but mean nothing to the chosen control."""
    used = _USES.get(settings.learning_rate_control, (*_COMMON, *_RELATIVE))
    known = (*_USES["newbob_multi_epoch"], "newbob_error_threshold")
    return [name for name in known if name not in used and getattr(settings, name) is not None]


def listed_rates(settings: ReturnnSettings) -> dict[int, float]:
    """Returns `learning_rates` by epoch, from 1."""
    given = settings.learning_rates or []
    if isinstance(given, list):
        return dict(enumerate(given, 1))
    for key in given:
        if not key.isdecimal() or int(key) < 1:
            raise ConfigError("learning_rates", f"expected epochs from 1 as keys, got {show(key)}")
    return {int(key): rate for key, rate in given.items()}


def watched_key(settings: ReturnnSettings, splits: Sequence[str]) -> str:
    """Returns the score that the control follows, such as "dev_score"."""
    keys = [f"{split}_{metric}" for split in splits for metric in ("score", "score:exp", "error")]
    given = settings.learning_rate_control_error_measure
    if given is None:
        return "dev_score" if "dev" in splits else "train_score"
    if given.removesuffix("_output") not in keys:
        raise ConfigError("learning_rate_control_error_measure", unknown("score", given, keys))
    return given.removesuffix("_output")


@dataclasses.dataclass(frozen=True)
class Control:
    """The rule, given the `learning_rate` setting and the key of the score to watch."""

    settings: ReturnnSettings
    initial: float
    key: str

    def next_rate(self, rates: Sequence[float], scores: Iterable[Mapping[str, float]]) -> float:
        """Returns the rate of the epoch that follows those with `rates` and `scores`."""
        settings, control = self.settings, self.settings.learning_rate_control
        if not rates:
            return self.initial
        if control == "constant":  # Before `scores` is read: a restart replays every epoch.
            return rates[-1]
        scores = [_with_exp(own) for own in scores]
        hold = settings.learning_rate_control_min_num_epochs_per_new_lr or 1
        scored = [(r, s[self.key]) for r, s in zip(rates, scores, strict=True) if self.key in s]
        waiting = len(rates) < hold or len(set(rates[-hold:])) > 1
        if waiting or len(scored) < 2 or self.key not in scores[-1]:
            return rates[-1]

        threshold = _first(settings.newbob_relative_error_threshold, -0.01)
        if control == "newbob_abs":
            decay = scored[-1][1] - scored[-2][1] > _first(settings.newbob_error_threshold, -0.01)
            return self._changed(rates[-1], decay, not decay)
        if control != "newbob_multi_epoch":
            decay = self._relative(scored[-2], scored[-1]) > threshold
            return self._changed(rates[-1], decay, not decay)
        span = settings.newbob_multi_num_epochs or 5
        interval = settings.newbob_multi_update_interval or span
        if interval > 1 and (len(rates) + 1) % interval != 1:
            return rates[-1]
        recent = scored[-span - 1 :]
        mean = sum(map(self._relative, recent, recent[1:])) / (len(recent) - 1)
        grow = mean < _first(settings.newbob_relative_error_grow_threshold, threshold)
        return self._changed(rates[-1], mean > threshold, grow)

    def _relative(self, old: tuple[float, float], new: tuple[float, float]) -> float:
        """Returns the relative change between two epochs' (rate, score)."""
        divisor = abs(old[1] if self.settings.newbob_relative_error_div_by_old else new[1])
        change = (new[1] - old[1]) / divisor if divisor else 0.0
        if self.settings.learning_rate_control_relative_error_relative_lr and new[0] > 0:
            change *= self.initial / new[0]
        return change

    def _changed(self, rate: float, decay: bool, grow: bool) -> float:
        settings = self.settings
        if decay:
            rate *= _first(settings.learning_rate_decay, settings.newbob_learning_rate_decay, 0.5)
            return max(rate, settings.min_learning_rate or 0)
        growth = _first(settings.learning_rate_growth, settings.newbob_learning_rate_growth, 1)
        return rate * growth if grow else rate


def _with_exp(scores: Mapping[str, float]) -> dict[str, float]:
    return {**scores, **{f"{key}:exp": math.exp(min(x, 700)) for key, x in scores.items()}}


def _first(*values: Any) -> float:
    return next(value for value in values if value is not None)


def read_rate_file(path: Path) -> Epochs:
    """Parses the file without running it. A missing or empty one has no epochs."""
    try:
        text = path.read_text("utf-8-sig").strip() if path.exists() else ""
        table = ast.parse(text or "{}", mode="eval").body
        if not isinstance(table, ast.Dict):
            raise ValueError("it is not a dict")
        return {int(_value(k)): _epoch(v) for k, v in zip(table.keys, table.values, strict=True)}
    except (OSError, ValueError, SyntaxError, TypeError, KeyError) as error:
        problem = f"is not a learning-rate history ({error}); set another learning_rate_file"
        raise DataError(path, problem) from None


def check_no_history(path: Path) -> None:
    """Refuses a file with scores. Its rates would be followed, and its lines written over."""
    if any(scores for _, scores in read_rate_file(path).values()):
        problem = f"{path} holds another run's history"
        fix = "name a new file, and to repeat its rates, list them in `learning_rates`"
        raise ConfigError("learning_rate_file", f"{problem}; {fix}")


def write_rate_file(path: Path, epochs: Epochs) -> None:
    """Writes `epochs`, and keeps any other epochs that the file has."""
    merged = sorted({**read_rate_file(path), **epochs}.items())
    lines = [f"{n}: EpochData(learningRate={rate!r}, error={e!r}),\n" for n, (rate, e) in merged]
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(path) as file:
        file.write("".join(["{\n", *lines, "}\n"]).encode())


def _epoch(node: ast.expr) -> tuple[float, dict[str, Any]]:
    if not isinstance(node, ast.Call):
        raise ValueError(f"line {node.lineno} has no EpochData")
    fields = {keyword.arg: _value(keyword.value) for keyword in node.keywords}
    rate = fields["learningRate"] if "learningRate" in fields else fields["learning_rate"]
    return float(rate), fields.get("error") or {}


def _value(node: Any) -> Any:
    match node:
        case ast.Dict(keys, values):
            return dict(zip(map(_value, keys), map(_value, values), strict=True))
        case ast.Name("nan" | "inf" as name):
            return float(name)
        case ast.Call(args=[number]):  # float("nan"), np.float64(1.0)
            return float(_value(number))
    return ast.literal_eval(node)
