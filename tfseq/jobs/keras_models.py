"""Makes the Keras model of a trained task, or of a network dict alone."""

import random
from collections.abc import Mapping
from typing import Any

from tfseq.config.loader import plain
from tfseq.config.settings import Settings
from tfseq.core.errors import ConfigError, show
from tfseq.core.options import Count, check_value
from tfseq.core.registry import own_classes
from tfseq.core.structs import Field
from tfseq.network.model import Network
from tfseq.serving.keras_model import Description, NetworkModel, build_network, layer_readout
from tfseq.serving.readout import Readout
from tfseq.tasks.base import Task

_NUM_SEEDS = 1 << 31
# Only tfseq's own training follows these options of a layer.
_TRAINING_OPTIONS = ("L2", "activation_penalty", "change_penalty", "updater_opts", "vectors")


def model_of_task(task: Task, settings: Settings, layer: str | None, state: bool) -> NetworkModel:
    """Returns a model with a copy of the task's weights. It answers as the predictor does."""
    predictor = task.predictor
    readout = predictor.readout() if layer is None else layer_readout(task.network, layer)
    description = Description(
        entries=plain(settings.network, "network"),
        fields=dict(task.network.data),
        readout=readout,
        input_scales=predictor.input_scales(),
        has_state=check_value(state, bool, "state"),
    )
    with own_classes(settings.own_classes):
        network = build_network(description.entries, description.fields, settings.random_seed)
    trained = task.network.parameters()
    for name, weight in network.parameters().items():
        weight.assign(trained[name].numpy())
    return NetworkModel(network, description, dtype="float32")


def model_of_entries(
    entries: Any, fields: Any, layer: str | None, state: bool, seed: int | None
) -> NetworkModel:
    """Returns a model with fresh weights. It checks all arguments, which are a user's."""
    entries = plain(entries, "network")
    check_value(entries, dict[str, dict[str, Any]], "network")
    _check_fields(fields)
    if seed is None:  # Keras' own layers draw from here too, so `set_random_seed` fixes both.
        seed = random.randrange(_NUM_SEEDS)
    network = build_network(entries, fields, check_value(seed, Count, "seed"))
    _refuse_idle_options(network)
    readout = Readout.of_main_head(network) if layer is None else layer_readout(network, layer)
    has_state = check_value(state, bool, "state")
    description = Description(entries, dict(fields), readout, {}, has_state)
    return NetworkModel(network, description, dtype="float32")


def _check_fields(fields: Any) -> None:
    if not isinstance(fields, Mapping):
        raise ConfigError("fields", f"expected a Field for each data key, got {show(fields)}")
    for key, field in fields.items():
        if not isinstance(field, Field):
            raise ConfigError(f"fields[{key!r}]", f"expected a Field, got {show(field)}")
        if field.is_ids and not field.classes:
            problem = "has no vocabulary that could count its ids; set `classes`"
            raise ConfigError(f"fields[{key!r}]", problem)


def _refuse_idle_options(network: Network) -> None:
    for node in network.nodes:
        for option in _TRAINING_OPTIONS:
            if getattr(node.common, option):
                problem = "has no effect, since Keras trains this model"
                raise ConfigError(f"{node.path}.{option}", f"{problem}; remove it")
