"""Finds the weights that `--checkpoint` or `load` names."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from tfseq.errors import ConfigError, DataError
from tfseq.logs import log
from tfseq.returnn.checkpoints import find_prefix, latest_prefix, read_weights
from tfseq.runs.checkpoint import Checkpoint, DamagedCheckpoint, read_checkpoint, read_latest
from tfseq.runs.directory import RunDirectory
from tfseq.vocab.base import Vocabularies, Vocabulary

_GROUPS = ("weights", "averaged")


class Trained(NamedTuple):
    """Weights by name, with what is known of their origin."""

    origin: Path
    weights: Mapping[str, Any]
    step: int = 0
    vocabularies: Vocabularies | None = None
    vocabulary_digests: dict[str, str] | None = None
    fitted: Mapping[str, Any] = {}  # What the task chose on dev.
    refitted: bool = False  # Whether dev was among its training data.

    def check_vocabularies(self, found: Mapping[str, Vocabulary], keys: Iterable[str]) -> None:
        """Refuses other vocabularies for `keys` than those that the weights were trained with."""
        digests = self.vocabulary_digests or {}
        for key in keys if digests else ():
            if key not in found or found[key].digest() != digests.get(key):
                problem = f"was trained with another vocabulary for {key!r}"
                raise DataError(self.origin, f"{problem}; use it inside its own run directory")


def find_trained(which: str, run: RunDirectory | None, place: str) -> Trained:
    """Reads "best" or "last" of `run`, or a path to a run directory or checkpoint, RETURNN's too.

    `place` is the flag or setting that `which` came from.
    """
    if which not in ("best", "last"):
        path = Path(which).expanduser()
        if prefix := find_prefix(path):
            return Trained(prefix, *read_weights(prefix))
        if path.is_file():
            return _trained(read_checkpoint(path, _GROUPS))
        if not path.is_dir():
            raise ConfigError(place, f"{which} does not exist; name a run directory or checkpoint")
        run, which = RunDirectory(path), "best"
    if run is None:
        raise ConfigError("model", "is not set; name the run directory, or use --checkpoint")
    # A trainer may prune the chosen file just before it is opened; then there is a newer one.
    for attempts_left in (2, 1, 0):
        latest = read_latest(run, _GROUPS if which == "last" else ()) if run.exists() else None
        if latest is None and (prefix := latest_prefix(run.path)):
            return Trained(prefix, *read_weights(prefix))
        if latest is None:
            raise ConfigError("model", f"{run.path} has no checkpoint; run tfseq-train first")
        if which == "last":
            return _trained(latest)
        progress = latest.record["progress"]
        best = run.checkpoint((progress["best_steps"] or [progress["step"]])[-1])
        try:
            return _trained(read_checkpoint(best, _GROUPS))
        except DamagedCheckpoint:
            if not attempts_left:
                log.warning("the best checkpoint, %s, is damaged or gone; using the last", best)
    return find_trained("last", run, place)


def _trained(checkpoint: Checkpoint) -> Trained:
    home = RunDirectory(checkpoint.path.absolute().parent.parent)
    weights = {**checkpoint.groups["weights"], **checkpoint.groups.get("averaged", {})}
    record, vocabularies = checkpoint.record, home.read_vocabularies() if home.exists() else None
    step, digests = record["progress"]["step"], record["identity"]["vocabularies"]
    for key in digests:
        if vocabularies is not None and (
            key not in vocabularies or vocabularies[key].digest() != digests[key]
        ):
            problem = f"{key!r} is damaged, or not that of {checkpoint.path.name}"
            raise DataError(home.path / "vocabularies.json", f"{problem}; restore the file")
    fitted, refitted = record.get("fitted", {}), bool(record["progress"].get("refit"))
    return Trained(checkpoint.path, weights, step, vocabularies, digests, fitted, refitted)
