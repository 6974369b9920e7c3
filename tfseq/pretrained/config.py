"""Reads a model's config.json. Each setting that changes its numbers is honoured or refused."""

from collections.abc import Mapping
from typing import Any

from tfseq.core.errors import ConfigError, DataError, show
from tfseq.core.options import check_options
from tfseq.pretrained.architecture import Architecture
from tfseq.pretrained.files import ModelFiles, check_assumed, reading
from tfseq.pretrained.sentences import SentenceSettings
from tfseq.pretrained.tokenizers import TokenizerFiles

_BERT_KEYS = {
    "layers": "num_hidden_layers",
    "width": "hidden_size",
    "heads": "num_attention_heads",
    "positions": "max_position_embeddings",
    "symbols": "vocab_size",
    "inner": "intermediate_size",
    "activation": "hidden_act",
    "epsilon": "layer_norm_eps",
    "types": "type_vocab_size",
}
# By family, the key of config.json for each field of Architecture.
_KEYS = {
    "bert": _BERT_KEYS,
    "distilbert": {
        "layers": "n_layers",
        "width": "dim",
        "heads": "n_heads",
        "positions": "max_position_embeddings",
        "symbols": "vocab_size",
        "inner": "hidden_dim",
        "activation": "activation",
    },
    "gpt2": {
        "layers": "n_layer",
        "width": "n_embd",
        "heads": "n_head",
        "positions": "n_positions",
        "symbols": "vocab_size",
        "inner": "n_inner",
        "activation": "activation_function",
        "epsilon": "layer_norm_epsilon",
    },
    "roberta": _BERT_KEYS,
}
_DEFAULTS = {
    "bert": {"activation": "gelu", "epsilon": 1e-12, "types": 2},
    "distilbert": {"activation": "gelu", "epsilon": 1e-12, "types": 0},
    "gpt2": {"activation": "gelu_new", "epsilon": 1e-5, "types": 0},
    "roberta": {"activation": "gelu", "epsilon": 1e-12, "types": 2},
}
_REQUIRED = ("layers", "width", "heads", "positions", "symbols")
_ACTIVATIONS = {name: name for name in ("gelu", "relu", "silu", "swish", "tanh")}
_ACTIVATIONS |= dict.fromkeys(["gelu_new", "gelu_fast", "gelu_pytorch_tanh"], "gelu_tanh")
# With another value, the model computes something else.
_ASSUMED = {
    "position_embedding_type": "absolute",
    "is_decoder": False,
    "add_cross_attention": False,
    "scale_attn_weights": True,
    "scale_attn_by_inverse_layer_idx": False,
    "pruned_heads": {},
    "quantization_config": None,
    "auto_map": {},  # Code of the model's own.
    "transformers_weights": "model.safetensors",
}


def read_family(files: ModelFiles) -> str:
    with reading(files.place("config.json")):
        family = files.json("config.json").get("model_type")
        if family not in _KEYS:
            problem = f"{files.name} is of the kind {show(family)}"
            raise ConfigError("pretrained", f"{problem}; those that work are {', '.join(_KEYS)}")
    return family


def read_architecture(
    files: ModelFiles, tokenizer: TokenizerFiles, sentences: SentenceSettings
) -> Architecture:
    family = read_family(files)
    config = files.json("config.json")
    place = files.place("config.json")
    with reading(place):
        check_assumed(place, config, _ASSUMED | {"is_causal": family == "gpt2"})
        fields = _sizes(place, config, family)
        if family == "gpt2":
            check_assumed(place, config, {"tie_word_embeddings": True})
            fields["max_length"] = fields["positions"]
        else:
            limit = sentences.max_seq_length or tokenizer.max_length or fields["positions"]
            fields["max_length"] = min(limit, fields["positions"])
            fields |= _head(place, config, sentences)
    fields["family"] = family
    fields["pair_types"] = tokenizer.pair_types
    fields["takes_pairs"] = tokenizer.frame.takes_pairs
    fields["pooling"] = sentences.pooling
    fields["unit_length"] = sentences.unit_length
    fields["truncate_dim"] = sentences.truncate_dim
    try:
        model = Architecture(**check_options(Architecture, fields, ""))
    except ConfigError as error:
        if error.place == "max_length":
            raise DataError(files.name, f"its limit on a text's pieces {error.problem}") from None
        key = _KEYS[family].get(error.place, error.place)
        raise DataError(place, f"{key} {error.problem}") from None
    if model.width % model.heads:
        problem = f"{_KEYS[family]['heads']} is {model.heads}, which does not divide {model.width}"
        raise DataError(place, f"{problem}; use the model's own config")
    return model


def _sizes(place: str, config: Mapping[str, Any], family: str) -> dict[str, Any]:
    keys = _KEYS[family]
    sizes = {field: config[keys[field]] for field in _REQUIRED}
    # transformers takes BERT's names in every family, and lets them win.
    check_assumed(place, config, {_BERT_KEYS[field]: sizes[field] for field in _REQUIRED})
    sizes |= {"inner": 4 * sizes["width"], **_DEFAULTS[family]}
    for field, key in keys.items():
        if config.get(key) is not None:
            sizes[field] = config[key]
    if sizes["activation"] not in _ACTIVATIONS:
        problem = f"has the activation {show(sizes['activation'])}"
        raise DataError(place, f"{problem}; those that work are {', '.join(_ACTIVATIONS)}")
    sizes["activation"] = _ACTIVATIONS[sizes["activation"]]
    if family == "roberta":  # Its positions start after the id of padding.
        sizes["padding_id"] = config.get("pad_token_id", 1)
        sizes["positions"] -= sizes["padding_id"] + 1
    return sizes


def _head(place: str, config: Mapping[str, Any], sentences: SentenceSettings) -> dict[str, Any]:
    """Returns the fields of Architecture that describe the head."""
    classes = " ".join(config.get("architectures") or ())
    if "ForTokenClassification" in classes:
        return {"head": "tags", "labels": _labels(config)}
    if "ForSequenceClassification" not in classes:
        return {}
    labels = _labels(config)
    problem_type = config.get("problem_type")
    if problem_type == "regression" and len(labels) > 1:
        problem = f"problem_type is 'regression' with {len(labels)} outputs, but tfseq gives one"
        fix = "to use the encoder alone, remove `architectures` from a copy of this file"
        raise DataError(place, f"{problem} number per text; {fix}")
    activation = _named_activation(config, sentences)
    if activation not in (None, "Identity", "Sigmoid"):
        problem = f"the head's activation_fn is {show(activation)}; only Identity and Sigmoid work"
        raise DataError(place, problem)
    if problem_type == "multi_label_classification":
        return {"head": "multiple", "labels": labels}
    if len(labels) > 1:
        return {"head": "multiple" if activation == "Sigmoid" else "single", "labels": labels}
    if activation is None and problem_type != "regression":
        activation = "Sigmoid"
    return {"head": "number", "labels": labels, "sigmoid": activation == "Sigmoid"}


def _labels(config: Mapping[str, Any]) -> list[str]:
    names = config.get("id2label")
    if not names:
        return [f"LABEL_{number}" for number in range(config.get("num_labels", 2))]
    labels = [str(names[str(number)]) for number in range(len(names))]
    if len(set(labels)) < len(labels):
        raise ValueError("id2label has a label twice")
    return labels


def _named_activation(config: Mapping[str, Any], sentences: SentenceSettings) -> str | None:
    """Returns the class that a cross-encoder names. The newest of three places wins."""
    path = (
        sentences.activation_fn
        or (config.get("sentence_transformers") or {}).get("activation_fn")
        or config.get("sbert_ce_default_activation_function")
    )
    if path and path.startswith("torch.nn."):
        return path.rpartition(".")[2]
    return path
