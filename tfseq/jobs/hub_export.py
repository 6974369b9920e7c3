"""Exports a run on a pretrained model as a folder that `transformers` loads.

That library computes the model from its config.json. So a network that differs from the family's
own is refused, since the folder would give other answers than the run.
"""

import dataclasses
import json
import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tfseq.config.changes import changes
from tfseq.core.errors import ConfigError, DataError, advice, flag, show
from tfseq.jobs.evaluate import Evaluation
from tfseq.jobs.experiment import Experiment
from tfseq.jobs.stored import TRAINING_ONLY_OPTIONS
from tfseq.preprocess.base import Preprocessor
from tfseq.preprocess.chat_format import ChatFormat
from tfseq.preprocess.framing import Framing, SpeechFraming
from tfseq.preprocess.log_mel import LogMel
from tfseq.preprocess.running_text import RunningText
from tfseq.preprocess.texts import TextPieces
from tfseq.preprocess.tokens import TokenPieces
from tfseq.preprocess.translation import PromptedTranslation
from tfseq.pretrained.encoder import Encoder
from tfseq.pretrained.family import Entries
from tfseq.pretrained.model import Pretrained
from tfseq.pretrained.writing.card import ModelCard
from tfseq.pretrained.writing.folder import OutputLayer, write_chat_format, write_folder
from tfseq.runs.trained import Trained
from tfseq.serving.publishing import publish, scratch_folder
from tfseq.serving.readout import Readout
from tfseq.tasks.base import Task

# The key paths of options that choose the loss or the search, and leave the model as it is.
_USE_OPTIONS = r"\.(loss|loss_opts(\..*)?|loss_scale|lora|is_output_layer|max_seq_len|beam_size"
_USE_OPTIONS += r"|length_normalization)$"
# For each kind of head, the activations that config.json can state.
_HEAD_ACTIVATIONS = {
    "single": ("softmax",),
    "tags": ("softmax",),
    "multiple": ("sigmoid",),
    "number": ("linear", "sigmoid"),
}


class _Usage(NamedTuple):
    """How the run asks its model.

    Attributes:
        chat: The format in which it has learned answers, if it has.
        language: The code of the one language that it transcribes, if it knows several.
    """

    framing: Framing
    chat: ChatFormat | None = None
    language: str | None = None


def export_hub_folder(evaluation: Evaluation, base: Path, encoder_only: bool) -> Path:
    """Publishes `base`/<next integer>. The task is built for export, so its adapters are merged."""
    experiment = evaluation.experiment
    task = evaluation.task
    trained = evaluation.trained
    model = experiment.pretrained
    if not model:
        problem = "is transformers, but this run did not start from a pretrained model"
        raise ConfigError(flag("format"), f"{problem}; choose another")
    own_entries = model.network({}, experiment.fields)
    _check_is_unchanged(experiment, own_entries)
    head = None
    if not isinstance(model.family, Encoder):
        if encoder_only:
            raise ConfigError(flag("encoder_only"), "is for models such as BERT; remove it")
        _check_has_own_output(task, own_entries, model.name)
    elif not encoder_only and _has_head(experiment, task.preprocessor):
        head = _output_layer(experiment, task)
    weights: dict[str, Any] = dict(task.network.parameters())
    if head:
        weights |= _head_weights(task, len(head.labels))

    original = model.reopened()
    pieces = task.vocabularies.get("data") or task.vocabularies["classes"]
    if original.vocabularies(None)["data"].symbols != pieces.symbols:
        problem = "has other pieces than when the run began; restore its tokenizer's files"
        raise DataError(model.name, problem)
    usage = _usage(task.preprocessor, original.framing())
    card = ModelCard(
        base_model=model.name,
        commit=model.commit,
        step=trained.step,
        data=sorted(experiment.data.train.named_files()),
        metrics={} if encoder_only else _dev_metrics(trained),
        notes=_notes(task, original, head, usage),
    )
    with scratch_folder(base) as scratch:
        folder = scratch / "model"
        write_folder(folder, original, weights, head, usage.framing)
        if usage.chat:
            write_chat_format(folder, usage.chat)
        (folder / "README.md").write_text(card.markdown(), "utf-8")
        return publish(folder, base)


def _usage(preprocessor: Preprocessor, original: Any) -> _Usage:
    """`original` is the Framing of the model that the run began with."""
    match preprocessor:
        case TextPieces() | TokenPieces():
            max_length = min(preprocessor.max_length, preprocessor.framing.max_length)
            return _Usage(dataclasses.replace(preprocessor.framing, max_length=max_length))
        case PromptedTranslation():
            return _Usage(dataclasses.replace(original, prompt=preprocessor.prompt))
        case RunningText() if preprocessor.chat.is_default:
            return _Usage(original, chat=preprocessor.chat)
        case LogMel():
            return _speech_usage(preprocessor, original)
    return _Usage(original)


def _speech_usage(preprocessor: LogMel, framing: SpeechFraming) -> _Usage:
    if framing.mel != preprocessor.mel:
        problem = "is shorter than the one with which `transformers` computes"
        fix = "train without it, or export in another format"
        raise ConfigError("train.window", f"{problem}; {fix}")
    for code, number in framing.languages.items():
        if preprocessor.target_rules.prefix[0] == [number]:
            return _Usage(framing, language=code)
    return _Usage(framing)


def _check_is_unchanged(experiment: Experiment, own_entries: Entries) -> None:
    """Refuses options in the model's own layers that its config.json cannot state."""
    entries = {name: experiment.settings.network[name] for name in own_entries}
    for change in changes(own_entries, entries, "network"):
        if re.search(TRAINING_ONLY_OPTIONS, change.key) or re.search(_USE_OPTIONS, change.key):
            continue
        problem = f"is {show(change.new)}, but `transformers` computes with {show(change.old)}"
        raise ConfigError(change.key, f"{problem}; export in another format")


def _check_has_own_output(task: Task, own_entries: Entries, model_name: str) -> None:
    main = task.network.objective.main
    if main.partition("/")[0] not in own_entries:
        problem = f"gives the answers, but is no layer of {model_name}"
        raise ConfigError(f"network.{main}", f"{problem}; export in another format")


def _has_head(experiment: Experiment, preprocessor: Preprocessor) -> bool:
    gives_only_vectors = isinstance(preprocessor, TextPieces) and not preprocessor.has_labels
    return bool(experiment.data.train.head) and not gives_only_vectors


def _output_layer(experiment: Experiment, task: Task) -> OutputLayer:
    """Describes an encoder's head, if it is the one that `transformers` has for the task."""
    kind: Any = experiment.data.train.head
    main = task.network.objective.main
    entry = experiment.settings.network[main]
    [node] = [node for node in task.network.nodes if node.name == main]
    head_input = "words" if kind == "tags" else "pooled"
    activation = entry.get("activation") or entry["class"]
    readout = task.predictor.readout()

    problem = None
    if list(node.sources) != [head_input]:
        problem = f"reads {show(list(node.sources))}"
    elif entry["class"] not in ("softmax", "linear"):
        problem = f"is a {entry['class']}"
    elif kind != "tags" and "pooled/W" not in task.network.parameters():
        problem = "reads a vector that is pooled over all pieces"
    elif kind != "tags" and "offsets" in task.network.data:
        problem = "reads long texts in windows"
    elif list(readout.weights) != [main]:
        problem = "is blended with other layers"
    elif activation not in _HEAD_ACTIVATIONS[kind]:
        problem = f"has the activation {show(activation)}"
    elif kind == "number" and activation == "sigmoid" and readout != Readout.of_layer(main):
        problem = "is scaled after its sigmoid"
    if problem:
        problem += ", unlike the heads of `transformers`"
        retrain = "train with standard_head=True, or"
        fixes = (f"{retrain} add --encoder_only", f"{retrain} set encoder_only=True")
        raise ConfigError(node.path, advice(problem, *fixes))

    if kind == "number":
        return OutputLayer(kind, ["value"], sigmoid=activation == "sigmoid")
    return OutputLayer(kind, task.vocabularies["classes"].names())


def _head_weights(task: Task, num_labels: int) -> dict[str, np.ndarray]:
    """Returns the output layer's weights, with the calibration and the labels' scale in them."""
    main = task.network.objective.main
    parameters = task.network.parameters()
    matrix = np.asarray(parameters[f"{main}/W"])[:, :num_labels]
    bias = np.zeros(num_labels, np.float32)
    if f"{main}/b" in parameters:
        bias = np.asarray(parameters[f"{main}/b"])[:num_labels]

    readout = task.predictor.readout()
    factor = np.float32(readout.factor)
    weight = readout.weights[main]
    bias = (weight * bias + readout.bias) * factor + np.float32(readout.offset)
    return {"head/W": weight * factor * matrix, "head/b": bias}


def _dev_metrics(trained: Trained) -> dict[str, float]:
    """Returns the run's evaluation of these very weights, if there is one."""
    if not trained.run or trained.averaged_steps or not trained.run.metrics.exists():
        return {}
    for text in trained.run.metrics.read_text().splitlines():
        line = json.loads(text)
        if line.pop("step") == trained.step and line.pop("split") == "dev":
            return {name: value for name, value in line.items() if value is not None}
    return {}


def _notes(task: Task, original: Pretrained, head: OutputLayer | None, usage: _Usage) -> list[str]:
    """Returns what the run does around the model, which the folder's user must do too."""
    notes = []
    if usage.framing.prompt and not (head and head.kind == "tags"):
        notes.append(f"Put {json.dumps(usage.framing.prompt)} before each text.")
    if head and original.sentences.do_lower_case:
        notes.append("Lower the case of each text.")
    if head and head.kind == "tags":
        notes.append("A word's tag is that of its first piece.")
    if usage.language:
        arguments = f'language="{usage.language}", task="transcribe"'
        notes.append(f"Give `generate` the arguments {arguments}.")
    thresholds = task.get_state().get("thresholds")
    if head and thresholds:
        notes.append(f"The labels apply from these probabilities: {json.dumps(thresholds)}")
    return notes
