"""What the files of Sentence Transformers add to a model."""

import dataclasses
import re
from typing import Any

from tfseq.core.errors import ConfigError, DataError, show
from tfseq.core.options import Size, check_options
from tfseq.pretrained.dense import read_dense
from tfseq.pretrained.files import ModelFiles, check_assumed, reading

_MODEL_FILE = "config_sentence_transformers.json"
# The library takes the first of these that exists. Its early releases wrote the others.
_ENCODER_FILES = [f"sentence_{family}_config.json" for family in ("bert", "roberta", "distilbert")]
# By the type of model, a pattern for the lists of modules that work, and the same in words.
_MODULES = {
    "SentenceTransformer": (
        "Transformer Pooling( Dense)*( Normalize)?",
        "Transformer, Pooling, any number of Dense, and Normalize, in that order",
    ),
    "CrossEncoder": ("Transformer", "Transformer"),
}
# By the type of model, the task of its encoder, and the output that is read.
_TASKS = {
    "SentenceTransformer": ("feature-extraction", "last_hidden_state"),
    "CrossEncoder": ("sequence-classification", "logits"),
}
# These would override the encoder's own files.
_NO_OVERRIDES: dict[str, Any] = {
    "model_args": {},
    "model_kwargs": {},
    "config_args": {},
    "config_kwargs": {},
    "tokenizer_args": {},
    "processor_kwargs": {},
    "processing_kwargs": {},
    "tokenizer_name_or_path": None,
}
_POOLING = {
    "mean": "mean",
    "mean_tokens": "mean",
    "max": "max",
    "max_tokens": "max",
    "cls": "first",
    "cls_token": "first",
}
_ENCODER_ALONE = "to use the encoder alone, remove modules.json from a copy of its folder"


@dataclasses.dataclass(frozen=True)
class SentenceSettings:
    """How a text becomes one vector. The defaults are those of a model without modules.json."""

    max_seq_length: Size | None = None  # It overrides the tokenizer's limit.
    do_lower_case: bool = False  # Whether texts are lowered, whatever the tokenizer does.
    prompt: str = ""  # It goes before every text, unless one of the next two does.
    query_prompt: str | None = None
    document_prompt: str | None = None
    pooling: str = "mean"  # A mode of the layer `reduce`.
    pools_prompt: bool = True  # Whether the pieces of a prompt count in the pooling.
    dense: list[dict[str, Any]] | None = None  # What `read_dense` gives for each module Dense.
    unit_length: bool = False
    truncate_dim: Size | None = None  # The features of a vector that are kept.
    activation_fn: str | None = None  # The PyTorch class that follows a cross-encoder's head.


def read_sentence_settings(files: ModelFiles) -> SentenceSettings:
    """Reads modules.json, which lists a model's steps, and the file of each step."""
    if not files.find("modules.json"):
        return SentenceSettings()
    with reading(files.place(_MODEL_FILE)):
        model = files.json(_MODEL_FILE)
        model_type = model.get("model_type", "SentenceTransformer")
        if model_type not in _MODULES:
            problem = f"model_type is {show(model_type)}, which tfseq cannot compute"
            raise DataError(files.place(_MODEL_FILE), f"{problem}; {_ENCODER_ALONE}")
        prompts = _prompts(files, model)
    modules = _modules(files, model_type)
    folders = dict(modules)
    encoder = _encoder_settings(files, model_type)
    settings = {
        "max_seq_length": encoder.get("max_seq_length"),
        "do_lower_case": encoder.get("do_lower_case") or False,
        **prompts,
        "dense": [read_dense(files, path) for name, path in modules if name == "Dense"] or None,
        "truncate_dim": model.get("truncate_dim"),
        "activation_fn": model.get("activation_fn"),
    }
    if "Pooling" in folders:
        settings |= _pooling(files, f"{folders['Pooling']}/config.json")
    if "Normalize" in folders:
        _check_normalize(files, f"{folders['Normalize']}/config.json")
        settings["unit_length"] = True
    try:
        return SentenceSettings(**check_options(SentenceSettings, settings, ""))
    except ConfigError as error:
        raise DataError(files.name, f"{error.place} {error.problem}") from None


def _prompts(files: ModelFiles, model: dict[str, Any]) -> dict[str, str | None]:
    """Returns the prompts of the library's `encode`, `encode_query` and `encode_document`."""
    name = model.get("default_prompt_name")
    prompts = model.get("prompts") or {}
    if name is not None and name not in prompts:
        problem = f"default_prompt_name is {show(name)}, but `prompts` lacks it"
        raise DataError(files.place(_MODEL_FILE), f"{problem}; add that prompt")
    return {
        "prompt": prompts.get(name) or "",
        "query_prompt": prompts.get("query"),
        "document_prompt": prompts.get("document"),
    }


def _modules(files: ModelFiles, model_type: str) -> list[tuple[str, str]]:
    """Returns the class and the folder of each module."""
    place = files.place("modules.json")
    with reading(place):
        modules = files.json("modules.json")
        classes = [_class_name(module["type"]) for module in modules]
        paths = [module["path"] for module in modules]
    pattern, usual = _MODULES[model_type]
    if not re.fullmatch(pattern, " ".join(classes)):
        problem = f"has the modules {show(classes, 200)}, but tfseq computes only {usual}"
        raise DataError(place, f"{problem}; {_ENCODER_ALONE}")
    if paths[0] not in ("", "."):
        problem = f"keeps the encoder in {show(paths[0])}"
        raise DataError(place, f"{problem}; save the model with a newer Sentence Transformers")
    return list(zip(classes, paths, strict=True))


def _class_name(module_type: str) -> str:
    """Returns a module's class name. One from another package keeps its path, and so is refused."""
    if module_type.startswith("sentence_transformers."):
        return module_type.rpartition(".")[2]
    return module_type


def _encoder_settings(files: ModelFiles, model_type: str) -> dict[str, Any]:
    """Returns the settings of the module Transformer, and refuses any that tfseq cannot obey."""
    file = next((name for name in _ENCODER_FILES if files.find(name)), None)
    if not file:
        return {}
    task, output = _TASKS[model_type]
    modalities = {"text": {"method": "forward", "method_output_name": output}}
    assumed = {**_NO_OVERRIDES, "transformer_task": task, "modality_config": modalities}
    with reading(files.place(file)):
        settings = files.json(file)
        check_assumed(files.place(file), settings, assumed)
    return settings


def _pooling(files: ModelFiles, file: str) -> dict[str, Any]:
    """Returns `pooling` and `pools_prompt`, as the module Pooling has them."""
    if not files.find(file):
        problem = f"has no {file}, which modules.json names and which says how it pools"
        raise DataError(files.name, f"{problem}; copy the model with its subfolders")
    with reading(files.place(file)):
        settings = files.json(file)
        mode = _pooling_mode(settings)
    if mode not in _POOLING:
        raise DataError(files.name, f"pools by {mode}; mean, max and cls work")
    return {"pooling": _POOLING[mode], "pools_prompt": settings.get("include_prompt", True)}


def _pooling_mode(settings: dict[str, Any]) -> str:
    """Returns the mode, or several joined by +. Newer files name them, and older have flags."""
    modes = settings.get("pooling_mode")
    if not modes:
        flags = [key for key in settings if key.startswith("pooling_mode_") and settings[key]]
        modes = [flag.removeprefix("pooling_mode_") for flag in flags]
    if isinstance(modes, str):
        return modes
    return "+".join(modes or ["mean"])


def _check_normalize(files: ModelFiles, file: str) -> None:
    """Refuses a module Normalize that scales another vector. Most models have no file for it."""
    assumed = dict.fromkeys(["module_input_name", "module_output_name"], "sentence_embedding")
    with reading(files.place(file)):
        check_assumed(files.place(file), files.json(file), assumed)
