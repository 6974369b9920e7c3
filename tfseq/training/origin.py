"""What must agree for a run to resume, and what carries over from another run under `load`."""

import json
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

from tfseq.config.settings import Settings
from tfseq.data.dataset import Dataset
from tfseq.errors import ConfigError, show
from tfseq.logs import log
from tfseq.network.build import named_weights
from tfseq.runs.checkpoint import assign
from tfseq.runs.trained import Trained
from tfseq.tasks.base import Task
from tfseq.training.averaging import averaging_rule
from tfseq.vocab.base import Vocabularies, Vocabulary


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
        for path, old, new in _differences(before.get(key), now[key], key):
            raise ConfigError(path, f"was {show(old)} and is now {show(new)}, {way_out}")
    if now["load"] and before.get("load", now["load"]) != now["load"]:
        problem = f"has no effect, since the run in {run} has begun"
        if before["load"] is None:
            raise ConfigError("load", f"{problem} without it; set `model` to a new folder")
        log.warning("load: %s from %s; for another start, change `model`", problem, before["load"])
    for key, digest in before["data"].items():
        if now["data"].get(key, digest) != digest:
            raise ConfigError(key, f"the data has changed, or is read another way, {way_out}")
    for key, digest in now["vocabularies"].items():
        if before["vocabularies"].get(key) != digest:
            raise ConfigError("train", f"the vocabulary of {key!r} has changed, {way_out}")
    for key, old in before.get("arithmetic", {}).items():
        if (new := now["arithmetic"].get(key, old)) != old:
            log.info(f"{key}: was {old} and is now {new}, so the run will not repeat bit for bit")


def _differences(old: Any, new: Any, path: str) -> Iterator[tuple[str, Any, Any]]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in {**old, **new}:
            yield from _differences(old.get(key), new.get(key), f"{path}.{key}")
    elif old != new:
        yield path, old, new


def transfer(loaded: Trained, task: Task) -> Collection[str]:
    """Takes the weights whose name, shape and meaning agree, and returns those names."""
    weights, stored = task.network.parameters(), loaded.weights
    renewed = _renewed(loaded, task)
    left = {}
    for name, weight in weights.items():
        if name not in stored:
            left[name] = "not there"
        elif id(weight) in renewed:
            left[name] = f"another vocabulary for {renewed[id(weight)]!r}"
        elif tuple(stored[name].shape) != tuple(weight.shape):
            left[name] = f"{list(stored[name].shape)} there, {list(weight.shape)} here"
    taken = {name: weight for name, weight in weights.items() if name not in left}
    if not taken:
        problem = f"no weight of {loaded.origin} fits: {_listing(left)}"
        raise ConfigError("load", f"{problem}. Keep the names and sizes of its layers")
    assign(taken, {name: stored[name] for name in taken}, loaded.origin)
    log.info("starting from %d of %d weights of %s", len(taken), len(stored), loaded.origin)
    if left:
        log.warning("load: these start afresh: %s", _listing(left))
    if unused := [name for name in stored if name not in weights]:
        log.warning("load: the network has no place for %s", ", ".join(unused))
    if frozen := [name for name in left if not weights[name].trainable]:
        log.warning("load: frozen, although they start afresh: %s", ", ".join(frozen))
    return taken.keys()


def _renewed(loaded: Trained, task: Task) -> dict[int, str]:
    """Returns, by id, the weights whose rows or columns stand for other symbols than they did."""
    digests = loaded.vocabulary_digests
    changed = {k for k, v in task.vocabularies.items() if digests and digests.get(k) != v.digest()}
    found = {}
    for node in task.network.nodes:
        read = {source.removeprefix("data:") for source in node.sources if ":" in source}
        for key in changed & {*read, node.ids, node.term and node.target}:
            for name, weight in named_weights(task.network.layers[node.name], ""):
                if not name.startswith("/tie_to/"):
                    found[id(weight)] = str(key)
    return found


def report_vocabulary(loaded: Trained, chosen: Mapping[str, Vocabulary]) -> None:
    """Logs whether the vocabulary came with the weights. Without its run, a checkpoint has none."""
    if loaded.vocabularies is None:
        loaded.check_vocabularies(chosen, chosen.keys() & {"data"})
    elif "data" in chosen and chosen["data"] is loaded.vocabularies.get("data"):
        log.info("load: its vocabulary is used, with its own tokenizer, case and limits")


def _listing(reasons: dict[str, str]) -> str:
    names: dict[str, list[str]] = {}
    for name, reason in reasons.items():
        names.setdefault(reason, []).append(name)
    return "; ".join(f"{', '.join(group)} ({reason})" for reason, group in names.items())
