"""Checks the settings that only make sense together with an experiment's data, network or task."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

from tfseq.config.settings import Settings
from tfseq.core.errors import ConfigError, Mistakes, show, unknown
from tfseq.core.options import Size, check_value, parameters
from tfseq.core.structs import Field
from tfseq.network.graph import main_loss
from tfseq.network.node import DEFAULT_TARGET, Node
from tfseq.sources.data_dicts import source_class
from tfseq.tasks.base import Task
from tfseq.training.averaging import averaging_rule
from tfseq.training.cross_validation import CrossValidationOptions
from tfseq.training.dynamic import DynamicOptions
from tfseq.training.optimizers import optimizer_factory
from tfseq.training.progress import Pruning
from tfseq.training.rate import RateController

_NEED_DEV = ("early_stopping", "best_metric", "learning_rate_plateau")
_SIZE_KEYS = {"dim", "sparse", "dtype", "shape", "available_for_inference"}  # As in RETURNN.


def check_training_settings(settings: Settings) -> None:
    """Makes each part that training will make from the settings, so that it checks them now."""
    with Mistakes() as mistakes:
        with mistakes.noted():
            Pruning.from_settings(settings)
        with mistakes.noted():
            RateController(settings)
        with mistakes.noted():
            optimizer_factory(settings)()
        with mistakes.noted():
            DynamicOptions.from_settings(settings)
        with mistakes.noted():
            averaging_rule(settings.weight_averaging)
        with mistakes.noted():
            CrossValidationOptions.from_settings(settings)


def check_selection(
    settings: Settings, task_class: type[Task], nodes: Sequence[Node], fields: Mapping[str, Field]
) -> None:
    """Checks that the data set and the metric exist by which checkpoints are to be chosen."""
    key, metric = settings.selection()
    if key != "dev" and key not in settings.held_out():
        raise ConfigError("best_metric", unknown("dev set", key, settings.held_out()))
    overridden = {name.partition(".")[0] for name, _ in settings.overrides}
    for name in _NEED_DEV:
        if settings.train.get("held_out") == 0 and name not in overridden:
            continue  # A config that is made for dev can still train on everything.
        if getattr(settings, name) not in (None, False) and key not in settings.datasets():
            raise ConfigError(name, "needs a `dev` data set; add one, or remove this setting")

    main = main_loss(nodes)
    metrics = set(task_class.metrics)
    if main.term:
        metrics.update(main.term.loss.metrics)
    if not main.term or not main.term.loss.counts_errors(fields[main.target]):
        metrics.discard("error")
    if metric is not None and metric not in metrics:
        raise ConfigError("best_metric", unknown("metric", metric, metrics))
    if "error" not in metrics and "error" in (settings.learning_rate_control_error_measure or ""):
        problem = "follows an error, and this loss counts none; use 'dev_score'"
        raise ConfigError("learning_rate_control_error_measure", problem)


def declared_sizes(
    settings: Settings, fields: Mapping[str, Field], is_stored: bool
) -> dict[str, int]:
    """Returns the size that `num_outputs` gives each data key.

    That setting is a number, or per data key a number, [dim, rank] or {"dim": ...}.
    A run that `is_stored` may lack the fields of the keys that nothing reads.
    """
    entries = settings.num_outputs or {}
    if isinstance(entries, int):
        entries = {DEFAULT_TARGET: entries}
    sizes = {}
    for key, entry in entries.items():
        path = f"num_outputs.{key}"
        if key in fields:
            sizes[key] = _declared_size(entry, fields[key], path)
        elif not is_stored:
            raise ConfigError(path, unknown("data key", key, fields))
    return sizes


def _declared_size(entry: Any, field: Field, path: str) -> int:
    size = entry
    is_ids = field.is_ids
    if isinstance(entry, list) and entry[1:] in ([1], [2]):
        size, rank = entry
        is_ids = rank == 1  # Ids are [T], and features [T, F].
    elif isinstance(entry, dict) and entry.keys() <= _SIZE_KEYS:
        size = entry.get("dim", field.width or None)
        is_ids = entry.get("sparse", is_ids)
    if is_ids != field.is_ids:
        kind = "sparse ids" if field.is_ids else "dense features"
        raise ConfigError(path, f"expected {kind} with a `dim`, got {show(entry)}")
    size = check_value(size, Size, path)
    if field.width not in (0, size):
        raise ConfigError(path, f"is {field} by the data's own fields; remove it")
    return size


def fields_despite_mistakes(train: Mapping[str, Any]) -> dict[str, Field] | None:
    """Returns the fields of a faulty `train`, if its class can still be made.

    The network can then be checked too, and one message has the mistakes of both.
    """
    with contextlib.suppress(Exception):  # The fields may follow from a faulty option.
        cls = source_class(train, "train")
        options = {}
        for name, parameter in parameters(cls).items():
            if name in train or parameter.default is parameter.empty:
                options[name] = train.get(name)
        return cls(**options).fields()
    return None
