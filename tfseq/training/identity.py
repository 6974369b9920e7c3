"""What must stay the same for a run to be resumed."""

import json
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tfseq.config.settings import Settings
from tfseq.data.dataset import Dataset
from tfseq.errors import ConfigError, show
from tfseq.training.averaging import averaging_rule
from tfseq.vocab.base import Vocabulary

log = logging.getLogger(__name__)


def identity(
    settings: Settings,
    vocabularies: dict[str, Vocabulary],
    datasets: dict[str, Dataset],
    arithmetic: dict[str, Any],
) -> dict[str, Any]:
    """Returns the record that a checkpoint keeps for `check_identity`.

    `arithmetic` is what may change, although the run then differs from an undisturbed one.
    """
    optimizer = settings.optimizer
    name = optimizer if isinstance(optimizer, str) else optimizer["class"]
    rule = averaging_rule(settings.weight_averaging)
    return {
        "network": json.loads(json.dumps(settings.network)),
        "optimizer": name.lower(),
        "weight_averaging": rule and {"class": type(rule).__name__.lower(), **vars(rule)},
        "vocabularies": {key: vocabulary.digest() for key, vocabulary in vocabularies.items()},
        "data": {key: dataset.digest for key, dataset in datasets.items()},
        "load": settings.load,
        "arithmetic": arithmetic,
    }


def check_identity(before: dict[str, Any], now: dict[str, Any], run: Path) -> None:
    """Raises a ConfigError that names the first difference."""
    way_out = (
        f"so the run in {run} cannot resume. Undo the change, or set `model` to a new folder "
        "(and `load` to this one, to start from its weights)"
    )
    for key in ("network", "optimizer", "weight_averaging"):
        for path, old, new in _differences(before.get(key), now[key], key):
            raise ConfigError(path, f"was {show(old)} and is now {show(new)}, {way_out}")
    if now["load"] and before.get("load", now["load"]) != now["load"]:
        problem = f"has no effect, since the run in {run} has begun"
        if before["load"] is None:
            raise ConfigError("load", f"{problem} without it; set `model` to a new folder")
        log.warning("load: %s from %s; for another start, change `model`", problem, before["load"])
    for key, digest in before["data"].items():
        if now["data"].get(key, digest) != digest:
            raise ConfigError(key, f"the data has changed, {way_out}")
    for key, digest in now["vocabularies"].items():
        if before["vocabularies"].get(key) != digest:
            raise ConfigError("train", f"the vocabulary of {key!r} has changed, {way_out}")
    for key, old in before.get("arithmetic", {}).items():
        if (new := now["arithmetic"].get(key, old)) != old:
            log.info(
                "%s: was %s and is now %s, so the run will not repeat bit for bit", key, old, new
            )


def _differences(old: Any, new: Any, path: str) -> Iterator[tuple[str, Any, Any]]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in {**old, **new}:
            yield from _differences(old.get(key), new.get(key), f"{path}.{key}")
    elif old != new:
        yield path, old, new
