"""Writes a model's folder: its tensors, and the settings and tokenizer of the original."""

import dataclasses
import json
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import safetensors.numpy

from tfseq.core.errors import RunError
from tfseq.preprocess.chat_format import ChatFormat
from tfseq.preprocess.framing import Framing
from tfseq.pretrained.encoder import Encoder
from tfseq.pretrained.family import Family
from tfseq.pretrained.model import Pretrained
from tfseq.pretrained.writing.tensors import TensorName, restored_tensors

_HEAD_TENSORS = ("lm_head.", "classifier.", "pre_classifier.")  # These have no `weight_prefix`.
_PROBLEM_TYPES = {
    "single": "single_label_classification",
    "multiple": "multi_label_classification",
    "number": "regression",
}
# What config.json says about the head of the original model.
_HEAD_SETTINGS = (
    "id2label",
    "label2id",
    "num_labels",
    "_num_labels",
    "problem_type",
    "sentence_transformers",
    "sbert_ce_default_activation_function",
)
_MEAN_POOLING = [
    {"idx": 0, "name": "0", "path": "", "type": "sentence_transformers.models.Transformer"},
    {"idx": 1, "name": "1", "path": "1_Pooling", "type": "sentence_transformers.models.Pooling"},
]


class OutputLayer(NamedTuple):
    """An encoder's head, whose weights are called "head/W" and "head/b".

    Attributes:
        sigmoid: Whether a sigmoid follows a head for a number.
    """

    kind: Literal["single", "multiple", "number", "tags"]
    labels: list[str]
    sigmoid: bool = False


def write_folder(
    folder: Path,
    original: Pretrained,
    weights: Mapping[str, np.ndarray],
    head: OutputLayer | None,
    framing: Framing,
) -> None:
    """Writes the `original` model with other weights, and reads those back to verify them.

    An encoder without a `head` becomes a model of Sentence Transformers, with the prompts of
    `framing`.
    """
    family = _with_head(original.family, head)
    weights = {name: family.as_stored(name, weight) for name, weight in weights.items()}
    is_bare_encoder = isinstance(family, Encoder) and not head
    _copy(original.setting_files(), folder)
    _update_json(folder / "config.json", _config_changes(family, head), without=_HEAD_SETTINGS)
    if head:
        _write_tokenizer_settings(folder, original, head, framing)
    if is_bare_encoder:
        _copy(original.sentence_files(), folder)
        _write_sentence_settings(folder, family, framing)

    original_tensors = original.tensors()
    tensors = restored_tensors(family, original_tensors, weights)
    if is_bare_encoder:  # `transformers` would start its unused pooler anew, and warn of that.
        for name, shape in original_tensors.shapes().items():
            if name.startswith("pooler."):
                tensors[TensorName("", name)] = original_tensors.get(name, *shape)
    if head:  # It reads the first piece, and none of the modules of Sentence Transformers.
        tensors = {name: tensor for name, tensor in tensors.items() if not name.folder}
    _save(tensors, folder, "" if is_bare_encoder else family.weight_prefix)
    del tensors
    _verify(folder, weights)


def write_chat_format(folder: Path, chat: ChatFormat) -> None:
    """Gives a model the template with which it has learned answers, and the ids that end them."""
    (folder / "chat_template.jinja").write_text(str(chat.template), "utf-8")
    _update_json(folder / "tokenizer_config.json", chat.named_tokens, without=("chat_template",))
    _update_json(folder / "generation_config.json", {"eos_token_id": chat.end_ids})


def _with_head(family: Family, head: OutputLayer | None) -> Family:
    """Returns the family of a model that has this head in place of its own."""
    kind = head.kind if head else None
    labels = head.labels if head else None
    return type(family)(dataclasses.replace(family.architecture, head=kind, labels=labels))


def _config_changes(family: Family, head: OutputLayer | None) -> dict[str, Any]:
    changes: dict[str, Any] = {"dtype": "float32", "torch_dtype": "float32"}
    if not isinstance(family, Encoder):
        return changes
    class_name = type(family).__name__
    if not head:
        return changes | {"architectures": [f"{class_name}Model"]}

    changes["id2label"] = dict(enumerate(head.labels))
    changes["label2id"] = {label: number for number, label in enumerate(head.labels)}
    if head.kind == "tags":
        return changes | {"architectures": [f"{class_name}ForTokenClassification"]}
    changes["architectures"] = [f"{class_name}ForSequenceClassification"]
    if not head.sigmoid:  # Without a problem_type, a single output gets a sigmoid.
        changes["problem_type"] = _PROBLEM_TYPES[head.kind]
    if head.kind == "number":
        activation = "Sigmoid" if head.sigmoid else "Identity"
        changes["sentence_transformers"] = {"activation_fn": f"torch.nn.{activation}"}
    return changes


def _write_tokenizer_settings(
    folder: Path, original: Pretrained, head: OutputLayer, framing: Framing
) -> None:
    """Makes the tokenizer cut texts where the run does, and split words as it does."""
    changes: dict[str, Any] = {"model_max_length": framing.max_length}
    if head.kind == "tags" and original.tokenizer.lossless:  # Each word was read after a space.
        changes["add_prefix_space"] = True
    _update_json(folder / "tokenizer_config.json", changes)


def _write_sentence_settings(folder: Path, family: Family, framing: Framing) -> None:
    if not (folder / "modules.json").exists():
        _write_json(folder / "modules.json", _MEAN_POOLING)
        width = family.architecture.width
        pooling = {"word_embedding_dimension": width, "pooling_mode_mean_tokens": True}
        _write_json(folder / "1_Pooling" / "config.json", pooling)
    _update_json(folder / "sentence_bert_config.json", {"max_seq_length": framing.max_length})
    prompts = {
        "default": framing.prompt,
        "query": framing.query_prompt,
        "document": framing.document_prompt,
    }
    prompts = {name: framing.prompt if text is None else text for name, text in prompts.items()}
    default_name = "default" if framing.prompt else None
    changes = {"prompts": prompts, "default_prompt_name": default_name}
    _update_json(folder / "config_sentence_transformers.json", changes)


def _save(tensors: Mapping[TensorName, np.ndarray], folder: Path, prefix: str) -> None:
    by_folder: dict[str, dict[str, np.ndarray]] = {}
    for (subfolder, name), tensor in tensors.items():
        if not subfolder and not name.startswith(_HEAD_TENSORS):
            name = prefix + name
        by_folder.setdefault(subfolder, {})[name] = tensor
    for subfolder, named in by_folder.items():
        path = folder / subfolder / "model.safetensors"
        safetensors.numpy.save_file(named, path, metadata={"format": "pt"})
        shutil.copymode(folder / "config.json", path)  # The library lets only the owner read it.


def _verify(folder: Path, weights: Mapping[str, np.ndarray]) -> None:
    for name, array in Pretrained(str(folder), {}, {}, as_it_is=True).weights():
        if name in weights and not np.allclose(array, weights[name], rtol=1e-5, atol=1e-7):
            problem = f"its family reads another {name} from the folder than the checkpoint has"
            raise RunError(f"the export was not published: {problem}")


def _copy(files: Mapping[str, Path], folder: Path) -> None:
    for name, path in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, folder / name)


def _update_json(path: Path, changes: Mapping[str, Any], without: tuple[str, ...] = ()) -> None:
    settings = json.loads(path.read_bytes()) if path.exists() else {}
    kept = {key: value for key, value in settings.items() if key not in without}
    _write_json(path, kept | dict(changes))


def _write_json(path: Path, content: Any) -> None:
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(content, indent=2) + "\n")
