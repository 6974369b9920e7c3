"""Reads from config.json what an encoder's own output layer, its head, predicts."""

from typing import Any

from tfseq.core.errors import DataError, show
from tfseq.pretrained.config import ModelConfig
from tfseq.pretrained.sentences import SentenceSettings


def read_head(config: ModelConfig, sentences: SentenceSettings) -> dict[str, Any]:
    """Returns the fields `head`, `labels` and `sigmoid` of an Architecture, if there is a head."""
    classes = " ".join(config.settings.get("architectures") or ())
    if "ForTokenClassification" in classes:
        return {"head": "tags", "labels": _labels(config)}
    if "ForSequenceClassification" in classes:
        return _head_for_texts(config, sentences)
    return {}


def _head_for_texts(config: ModelConfig, sentences: SentenceSettings) -> dict[str, Any]:
    labels = _labels(config)
    problem_type = config.settings.get("problem_type")
    if problem_type == "regression" and len(labels) > 1:
        problem = f"problem_type is 'regression' with {len(labels)} outputs, but tfseq gives one"
        fix = "to use the encoder alone, remove `architectures` from a copy of this file"
        raise DataError(config.place, f"{problem} number per text; {fix}")
    activation = _named_activation(config, sentences)
    if activation not in (None, "Identity", "Sigmoid"):
        problem = f"the head's activation_fn is {show(activation)}; only Identity and Sigmoid work"
        raise DataError(config.place, problem)

    if problem_type == "multi_label_classification":
        return {"head": "multiple", "labels": labels}
    if len(labels) > 1 and activation == "Sigmoid":
        return {"head": "multiple", "labels": labels}
    if len(labels) > 1:
        return {"head": "single", "labels": labels}
    if activation is None and problem_type != "regression":
        # This is the default of a cross-encoder, which gives one score to a pair of texts.
        activation = "Sigmoid"
    return {"head": "number", "labels": labels, "sigmoid": activation == "Sigmoid"}


def _labels(config: ModelConfig) -> list[str]:
    names = config.settings.get("id2label")
    if not names:
        num_labels = config.settings.get("num_labels", 2)
        return [f"LABEL_{number}" for number in range(num_labels)]
    labels = [str(names[str(number)]) for number in range(len(names))]
    if len(set(labels)) < len(labels):
        raise DataError(config.place, "id2label has a label twice; give each its own name")
    return labels


def _named_activation(config: ModelConfig, sentences: SentenceSettings) -> str | None:
    """Returns the PyTorch class that a cross-encoder names. The newest of three places wins."""
    section = config.settings.get("sentence_transformers") or {}
    path = (
        sentences.activation_fn
        or section.get("activation_fn")
        or config.settings.get("sbert_ce_default_activation_function")
    )
    if path and path.startswith("torch.nn."):
        return path.rpartition(".")[2]
    return path
