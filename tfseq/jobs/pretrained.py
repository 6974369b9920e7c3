"""Opens an experiment's pretrained model, and gives a new run its tokenizer and its weights."""

from typing import Any

import numpy as np

from tfseq.config.settings import Settings
from tfseq.core.errors import ConfigError
from tfseq.core.logs import log
from tfseq.formats.files import absolute
from tfseq.layers.lora import is_adapter
from tfseq.network.graph import main_loss
from tfseq.network.node import Node
from tfseq.pretrained.model import Pretrained
from tfseq.runs.checkpoint import assign
from tfseq.runs.directory import RunDirectory
from tfseq.sources.base import SOURCES, Source, Start
from tfseq.tasks.base import Task
from tfseq.vocab.base import Vocabularies

_LISTED_LABELS = 9


def open_pretrained(
    settings: Settings, train: Source, run: RunDirectory | None, record: dict[str, Any] | None
) -> Pretrained | None:
    """Returns the model that the settings name. A run that has begun has a `record` of it."""
    class_name = settings.train["class"]
    if not settings.pretrained:
        if train.uses_pretrained:
            raise ConfigError("pretrained", f"is missing, and {class_name} needs it; name a model")
        return None
    if not train.uses_pretrained:
        choices = " or ".join(_presets_for(train))
        problem = f"{class_name} cannot feed a pretrained model; use {choices}"
        raise ConfigError("train.class", problem)

    if record and run and run.has_moved_with(record["name"], settings.pretrained):
        record = record | {"name": absolute(settings.pretrained)}
    as_it_is = settings.num_steps == 0 and not settings.load  # Its weights will not be changed.
    model = Pretrained(settings.pretrained, settings.pretrained_opts or {}, record or {}, as_it_is)
    model.check_fields(train.fields())
    if train.head and not train.has_data:
        model.check_head(train.head)
    return model


def _presets_for(train: Source) -> list[str]:
    """Names the data classes for a pretrained model that read the same files, or else all."""
    sources = {name: SOURCES.get(name, "") for name in SOURCES.names()}
    presets = [name for name, source in sources.items() if _is_preset(source)]
    related = [name for name in presets if issubclass(sources[name], type(train))]
    return related or presets


def _is_preset(source: type[Source]) -> bool:
    """Says whether a data class reads text as a pretrained model's pieces by default."""
    return getattr(source, "pieces", False) is True


def pretrained_start(model: Pretrained, train: Source, loaded: Vocabularies) -> Start:
    """Returns the vocabularies and the framing of texts that a new preprocessor takes over.

    The input's vocabulary is always the model's. The `loaded` labels win over those of its head.
    """
    vocabularies = model.vocabularies(train.head)
    for key, vocabulary in loaded.items():
        if key != "data" and vocabulary.unit in train.units.get(key, [vocabulary.unit]):
            vocabularies[key] = vocabulary
    return Start(vocabularies, model.framing(), model.chat_format())


def assign_pretrained(model: Pretrained, task: Task, train: Source) -> set[str]:
    """Sets the weights that the network shares with the model, and returns their names.

    The model's head goes to the output layer, if that reads the same layer and has its labels.
    """
    output = main_loss(task.network.nodes)
    takes_head = gives_head(model, task, train)

    weights = task.network.parameters()
    assigned = set()
    for name, array in model.weights():
        if name.startswith("head/"):
            name = name.replace("head", output.name)
            if not takes_head or name not in weights:
                continue
            if array.ndim == 2:  # Further sources of the output layer start without any effect.
                further_rows = max(0, weights[name].shape[0] - len(array))
                array = np.pad(array, [(0, further_rows), (0, 0)])
        if name not in weights:
            continue
        if array.shape != tuple(weights[name].shape):
            problem = f"{name} is {list(weights[name].shape)}, but {list(array.shape)} in {model}"
            raise ConfigError("network", f"{problem}; keep the sizes of its layers")
        assign({name: weights[name]}, {name: array}, str(model))
        assigned.add(name)

    new_names = [name for name in weights if name not in assigned and not is_adapter(name)]
    new_layers = dict.fromkeys(name.partition("/")[0] for name in new_names)
    if new_layers:
        log.info("starting from %s; new layers: %s", model, ", ".join(new_layers))
    else:
        log.info("starting from %s", model)
    if model.architecture.head and train.head and f"{output.name}/W" not in assigned:
        _report_unused_head(model, output, _has_its_labels(model, task, train))
    return assigned


def gives_head(model: Pretrained, task: Task, train: Source) -> bool:
    """Says whether the output layer starts as the model's own head."""
    output = main_loss(task.network.nodes)
    return _has_its_labels(model, task, train) and output.sources[0] == model.head_input


def _has_its_labels(model: Pretrained, task: Task, train: Source) -> bool:
    labels = model.head_labels(train.head)
    return labels is not None and labels.digest() == task.vocabularies["classes"].digest()


def _report_unused_head(model: Pretrained, output: Node, has_its_labels: bool) -> None:
    """Logs that the model's head is replaced by a new one.

    Without training, the answers of a new head would be random, so that is refused.
    """
    labels = ", ".join((model.architecture.labels or [])[:_LISTED_LABELS])
    if not model.as_it_is:
        needs = f"its labels ({labels}), and {model.head_input!r}"
        log.info("its head is not used, and a new one is trained: that head needs %s", needs)
    elif not has_its_labels:
        problem = f"is 0, but the data has other labels than the model's head ({labels})"
        fix = "use those labels, or train a new head"
        raise ConfigError("num_steps", f"{problem}, so answers would be random; {fix}")
    else:
        problem = f"must be a softmax or linear layer that reads {model.head_input!r}"
        raise ConfigError(
            output.path, f"{problem}, to take the head; change it, or train a new head"
        )
