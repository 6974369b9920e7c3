"""Finds the weights that `--checkpoint` or `load` names, with what is known of their origin."""

import contextlib
import dataclasses
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from tfseq.core.errors import ConfigError, DataError, Place, advice
from tfseq.preprocess.base import Preprocessor
from tfseq.returnn.checkpoints import find_prefix, latest_prefix, read_weights
from tfseq.runs.checkpoint import Checkpoint, DamagedCheckpoint, Stored, read_checkpoint
from tfseq.runs.directory import RunDirectory
from tfseq.runs.identity import Identity
from tfseq.runs.trained_on import TrainedOn

WEIGHT_GROUPS = ("weights", "averaged")


@dataclasses.dataclass(frozen=True)
class Trained:
    """Weights by name. RETURNN's checkpoints have only the first three fields.

    Attributes:
        origin: The checkpoint.
        weights: The averaged ones where there are any.
        step: The updates behind them.
        identity: What they were trained with.
        task_state: What the task chose on dev, such as its calibration.
        before_refit: The step that the refit went on from, if they come from one. The refit is the
            last part of a run, which also trains on the examples that were held out as dev.
        folds: The number of folds of the cross-validation that stood in for dev, if one did.
        run: The run that the checkpoint lies in, unless it was copied out of it.
        preprocessor: That of the `run`.
        averaged_steps: The steps of the checkpoints, if this is the mean of several. `origin` and
            `step` are then those of the latest.
    """

    origin: Path
    weights: Mapping[str, Any]
    step: int = 0
    identity: Identity | None = None
    task_state: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    before_refit: int | None = None
    folds: int = 0
    run: RunDirectory | None = None
    preprocessor: Preprocessor | None = None
    averaged_steps: tuple[int, ...] = ()

    @property
    def refitted(self) -> bool:
        """Whether the held-out share was among their training data."""
        return self.before_refit is not None

    @property
    def began_from(self) -> str | None:
        """The `load` of their run."""
        return self.identity.load if self.identity else None

    def trained_on(self) -> TrainedOn | None:
        """Returns the examples behind these weights, if their run has recorded them."""
        recorded = self.run.read_trained_on() if self.run else None
        if recorded is None:
            return None
        return recorded.until(self.step, self.refitted)

    def had_data(self, key: str, digest: str) -> bool:
        """Whether their run is known to have had the data set with this digest as `key`."""
        return self.identity is not None and self.identity.had_data(key, digest)

    def check_vocabularies(self, preprocessor: Preprocessor, keys: Iterable[str]) -> None:
        """Refuses other vocabularies for `keys` than those that the weights were trained with."""
        if self.identity is None or not self.identity.vocabularies:
            return
        others = set(keys) - self.identity.same_vocabularies(preprocessor)
        if others:
            problem = f"was trained with another vocabulary for {min(others)!r}"
            raise DataError(self.origin, f"{problem}; use it inside its own run directory")


def find_trained(which: str, run: RunDirectory | None, place: Place) -> Trained:
    """Reads "best" or "last" of `run`, or a path to a run directory or checkpoint, RETURNN's too.

    `place` is the flag or setting that `which` came from.
    """
    if which not in ("best", "last"):
        path = Path(which).expanduser()
        prefix = find_prefix(path)
        if prefix:
            return Trained(prefix, *read_weights(prefix))
        if path.is_file():
            return of_checkpoint(read_checkpoint(path, WEIGHT_GROUPS))
        if not path.is_dir():
            raise ConfigError(place, f"{which} does not exist; name a run directory or checkpoint")
        run = RunDirectory(path)
        which = "best"
    if run is None:
        fix = "name the run directory, or use"
        raise ConfigError("model", advice("is not set", f"{fix} --checkpoint", f"{fix} checkpoint"))
    # It is tried twice, since a running trainer may have pruned the file just now.
    with contextlib.suppress(DamagedCheckpoint):
        return _of_run(run, which, place)
    try:
        return _of_run(run, which, place)
    except DamagedCheckpoint as error:
        problem = f"the {which} checkpoint, {error.place}, is damaged or gone"
        raise ConfigError(place, f"{problem}; restore it, or name another one") from None


def description_of_weights(which: str) -> dict[str, Any]:
    """Returns the task.json of the run at this path, or of a checkpoint's run, or else {}."""
    path = Path(which).expanduser()
    run = RunDirectory(path.parent.parent if path.is_file() else path)
    return run.read_description() if run.path.is_dir() and run.has_saved() else {}


def preprocessor_of(checkpoint: Checkpoint, run: RunDirectory) -> Preprocessor:
    """Returns the run's preprocessor, once it is sure that the checkpoint was trained with it."""
    preprocessor = run.read_preprocessor()
    identity = Identity.of_record(checkpoint.record)
    same = identity.same_vocabularies(preprocessor)
    others = [key for key in identity.vocabularies if key not in same]
    if others:
        problem = f"{others[0]!r} is damaged, or not that of {checkpoint.path.name}"
        raise DataError(run.vocabularies, f"{problem}; restore the file")
    return preprocessor


def _of_run(run: RunDirectory, which: str, place: Place) -> Trained:
    """Returns the "best" or the "last" weights of `run`, or RETURNN's last under its name."""
    if not run.has_saved():
        prefix = latest_prefix(run.path)
        if prefix:
            return Trained(prefix, *read_weights(prefix))
        problem = f"{run.path} has no checkpoint"
        raise ConfigError("model", advice(problem, "run tfseq-train first", "call train first"))
    step = run.checkpoint_steps()[-1]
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
    return of_checkpoint(read_checkpoint(run.checkpoint(step), WEIGHT_GROUPS))


def weights_of(checkpoint: Checkpoint) -> dict[str, Stored]:
    """Returns the weights to predict with: those of `weight_averaging` where there are any."""
    return {**checkpoint.groups["weights"], **checkpoint.groups.get("averaged", {})}


def of_checkpoint(checkpoint: Checkpoint) -> Trained:
    """Returns a checkpoint's weights, with its run and preprocessor if it lies in a run."""
    progress = checkpoint.record["progress"]
    before_refit = None
    if progress.get("refit"):
        refit_step = progress["refit"][0]
        best_steps = [step for step in progress["best_steps"] if step <= refit_step]
        before_refit = max(best_steps, default=refit_step)
    trained = Trained(
        origin=checkpoint.path,
        weights=weights_of(checkpoint),
        step=progress["step"],
        identity=Identity.of_record(checkpoint.record),
        task_state=checkpoint.record["fitted"],
        before_refit=before_refit,
        folds=progress.get("folds", 0),
    )
    run = RunDirectory(checkpoint.path.absolute().parent.parent)
    if not run.exists():
        return trained
    return dataclasses.replace(trained, run=run, preprocessor=preprocessor_of(checkpoint, run))
