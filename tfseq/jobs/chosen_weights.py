"""Reads the weights that `--checkpoint` names: those of one checkpoint, or the mean of several."""

import contextlib
import re
from collections.abc import Sequence
from pathlib import Path

from tfseq.core.errors import ConfigError, flag, show
from tfseq.jobs.experiment import Experiment
from tfseq.runs.checkpoint import DamagedCheckpoint, read_checkpoint
from tfseq.runs.directory import RunDirectory
from tfseq.runs.mean import mean_of
from tfseq.runs.trained import WEIGHT_GROUPS, Trained, find_trained
from tfseq.training.progress import Progress, Pruning, rank

_FLAG = flag("checkpoint")


def chosen_weights(names: Sequence[str], experiment: Experiment) -> Trained:
    """Takes "best", "last", "best:N", "last:N" or a path, or else several checkpoints' paths."""
    if len(names) > 1:
        return _mean_of_files(_named_files(names))
    [name] = names
    match = re.fullmatch(r"(best|last):(.*)", name)
    if not match:
        return find_trained(name, experiment.run, _FLAG)

    which = match[1]
    if not match[2].isdecimal() or int(match[2]) == 0:
        problem = f"{show(name)} needs a number of checkpoints from 1 up, as in {which}:3"
        raise ConfigError(_FLAG, problem)
    count = int(match[2])
    run = experiment.run
    if count == 1:
        return find_trained(which, run, _FLAG)
    if run is None or not run.has_saved():
        problem = f"{name} needs a run with checkpoints of tfseq; train one, or name a single path"
        raise ConfigError(_FLAG, problem)
    pruning = Pruning.from_settings(experiment.settings)
    # It is tried twice, since a running trainer may have pruned a file just now.
    with contextlib.suppress(DamagedCheckpoint):
        return _mean_of_files(_ranked_files(run, which, count, pruning))
    return _mean_of_files(_ranked_files(run, which, count, pruning))


def _mean_of_files(paths: Sequence[Path]) -> Trained:
    return mean_of([read_checkpoint(path, WEIGHT_GROUPS) for path in paths], _FLAG)


def _named_files(names: Sequence[str]) -> list[Path]:
    paths: list[Path] = []
    for name in names:
        path = Path(name).expanduser()
        if not path.is_file():
            fix = "to average several, name files in a run's checkpoints/, or give last:N alone"
            raise ConfigError(_FLAG, f"{name} is no file; {fix}")
        if any(path.samefile(other) for other in paths):
            raise ConfigError(_FLAG, f"{name} is named twice; name each checkpoint once")
        paths.append(path)
    return paths


def _ranked_files(run: RunDirectory, which: str, count: int, pruning: Pruning | None) -> list[Path]:
    """Returns the `count` "best" or "last" checkpoints. No other takes a pruned one's place."""
    kept_steps = run.checkpoint_steps()
    record = read_checkpoint(run.checkpoint(kept_steps[-1]), ()).record
    progress = Progress(**record["progress"])
    is_by_metric = which == "best" and bool(progress.evaluations)
    if is_by_metric:
        ranked_steps = _best_first(progress)
        option = "keep_best_n"
    else:  # Without dev, the last checkpoints count as the best.
        evaluated_steps = [evaluation["step"] for evaluation in progress.evaluations]
        ranked_steps = sorted({*kept_steps, *evaluated_steps}, reverse=True)
        option = "keep_last_n"
    trained_steps = [step for step in ranked_steps if step > 0]
    steps = trained_steps[:count]

    request = f"{which}:{count}"
    fix = f"ask for fewer, name paths, or train with cleanup_old_models.{option} = {count}"
    # Older checkpoints may have stayed for other reasons, but nothing records the gaps among them.
    if pruning and not is_by_metric and count > pruning.keep_last_n:
        problem = f"{request} needs {count} checkpoints in a row, and {run.path} keeps only its"
        raise ConfigError(_FLAG, f"{problem} last {pruning.keep_last_n}; {fix}")
    for step in steps:
        if step not in kept_steps:
            problem = (
                f"{request} needs the checkpoint of step {step}, which {run.path} has not kept"
            )
            raise ConfigError(_FLAG, f"{problem}; {fix}")
    if len(steps) < count:
        problem = f"{request} needs {count} checkpoints, and {run.path} has {len(steps)} to average"
        fix = "ask for fewer, or train with a lower eval_steps and cleanup_old_models off"
        raise ConfigError(_FLAG, f"{problem}; {fix}")
    return [run.checkpoint(step) for step in steps]


def _best_first(progress: Progress) -> list[int]:
    """Ranks the evaluated steps. Those of a refit come first, the latest ahead, as for "best"."""
    steps = [evaluation["step"] for evaluation in sorted(progress.evaluations, key=rank)]
    if not progress.refit:
        return steps
    refit_step, _ = progress.refit
    refit_steps = [step for step in progress.best_steps if step > refit_step]
    return [*reversed(refit_steps), *steps]
