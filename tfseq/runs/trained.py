"""Finds the weights that `--checkpoint` or `load` names."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from tfseq.core.errors import ConfigError, DataError
from tfseq.returnn.checkpoints import find_prefix, latest_prefix, read_weights
from tfseq.runs.checkpoint import Checkpoint, DamagedCheckpoint, read_checkpoint
from tfseq.runs.directory import RunDirectory
from tfseq.runs.trained_on import TrainedOn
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
    run: RunDirectory | None = None  # The one that the checkpoint lies in.
    network: Mapping[str, Any] | None = None  # The dict that the weights were trained in.
    probes: Mapping[str, Any] = {}  # What the user's own classes computed.
    data_digests: Mapping[str, str] = {}  # By data key.
    began_from: str | None = None  # The `load` of their run.
    before_refit: int | None = None  # The step that the refit went on from.

    @property
    def refitted(self) -> bool:
        """Whether the held-out share was among its training data."""
        return self.before_refit is not None

    def trained_on(self) -> TrainedOn | None:
        """Returns the examples behind these weights, if their run has recorded them."""
        recorded = self.run.read_trained_on() if self.run else None
        if recorded is None:
            return None
        return recorded.until(self.step, self.refitted)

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
    try:
        return _of_run(run, which, place)
    except DamagedCheckpoint:  # A trainer may have pruned the file just now, for a newer one.
        pass
    try:
        return _of_run(run, which, place)
    except DamagedCheckpoint as error:
        problem = f"the {which} checkpoint, {error.place}, is damaged or gone"
        raise ConfigError(place, f"{problem}; restore it, or name another one") from None


def _of_run(run: RunDirectory, which: str, place: str) -> Trained:
    steps = run.checkpoint_steps() if run.exists() else []
    if not steps:
        if prefix := latest_prefix(run.path):
            return Trained(prefix, *read_weights(prefix))
        raise ConfigError("model", f"{run.path} has no checkpoint; run tfseq-train first")
    step = steps[-1]
    if which == "best":
        try:
            progress = read_checkpoint(run.checkpoint(step), ()).record["progress"]
        except DamagedCheckpoint as error:
            if run.checkpoint_steps()[-1] > step:  # A trainer has saved, and pruned it.
                return _of_run(run, which, place)
            problem = f"the last checkpoint, {error.place}, is damaged, and it says which is best"
            fix = "run the training command again to mend it, or name another one"
            raise ConfigError(place, f"{problem}; {fix}") from None
        if progress["best_steps"]:
            step = progress["best_steps"][-1]
    return _trained(read_checkpoint(run.checkpoint(step), _GROUPS))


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
    progress = record["progress"]
    before_refit = None
    if progress.get("refit"):
        began = progress["refit"][0]
        before_refit = max([x for x in progress["best_steps"] if x <= began], default=began)
    return Trained(
        origin=checkpoint.path,
        weights=weights,
        step=step,
        vocabularies=vocabularies,
        vocabulary_digests=digests,
        fitted=record.get("fitted", {}),
        run=home if vocabularies is not None else None,
        network=record["identity"]["network"],
        probes=record["identity"].get("probes", {}),
        data_digests=record["identity"]["data"],
        began_from=record["identity"].get("load"),
        before_refit=before_refit,
    )
