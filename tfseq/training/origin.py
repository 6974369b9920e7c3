"""What must agree for a run to resume."""

import json
from pathlib import Path
from typing import Any

from tfseq.config.changes import changes
from tfseq.config.settings import Settings
from tfseq.core.errors import ConfigError
from tfseq.core.logs import log
from tfseq.data.dataset import Dataset
from tfseq.training.averaging import averaging_rule
from tfseq.vocab.base import Vocabularies


def identity(
    settings: Settings, vocabularies: Vocabularies, datasets: dict[str, Dataset], arithmetic: Any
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
    way_out = f"so the run in {run} cannot resume. Undo the change, or set `model` to a new folder"
    way_out += " (and `load` to this one, to start from its weights)"
    for key in ("network", "optimizer", "weight_averaging"):
        if change := next(changes(before.get(key), now[key], key), None):
            raise ConfigError(change.key, f"{change}, {way_out}")
    if now["load"] and before.get("load", now["load"]) is None:
        problem = f"has no effect, since the run in {run} has begun without it"
        raise ConfigError("load", f"{problem}; set `model` to a new folder")
    for key, digest in before["data"].items():
        if now["data"].get(key, digest) != digest:
            raise ConfigError(key, f"the data has changed, or is read another way, {way_out}")
    for key, digest in now["vocabularies"].items():
        if before["vocabularies"].get(key) != digest:
            raise ConfigError("train", f"the vocabulary of {key!r} has changed, {way_out}")
    for key, old in before.get("arithmetic", {}).items():
        if (new := now["arithmetic"].get(key, old)) != old:
            log.info(f"{key}: was {old} and is now {new}, so the run will not repeat bit for bit")
