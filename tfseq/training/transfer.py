"""Starts a network from the weights of another, as far as they fit."""

import logging
from collections.abc import Collection, Mapping

from tfseq.errors import ConfigError
from tfseq.network.weights import named_weights
from tfseq.runs.checkpoint import assign
from tfseq.runs.trained import Trained
from tfseq.tasks.base import Task
from tfseq.vocab.base import Vocabulary

log = logging.getLogger(__name__)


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
            for name, weight in named_weights(task.network.by_name[node.name], ""):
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
