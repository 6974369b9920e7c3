"""Sequence models in TensorFlow and Keras, described as a dict.

The names here and in `tfseq.layers` are the Python API. TensorFlow is imported on first use.
"""

import importlib
from typing import TYPE_CHECKING, Any

from tfseq.errors import ConfigError, DataError, RunError
from tfseq.process import prepare_libraries as _prepare_libraries
from tfseq.structs import Field

if TYPE_CHECKING:
    from tfseq.api import Config, Run, load_config, load_run, train
    from tfseq.layers.base import Layer, Link, register_layer
    from tfseq.losses.base import Head, Loss, register_loss
    from tfseq.search import Hypotheses, beam_search
    from tfseq.sources.base import register_source
    from tfseq.sources.examples import ExampleSource
    from tfseq.training.adam import LazyAdam
    from tfseq.training.callbacks import Callback, RunView, register_callback

__version__ = "0.2.0"

_HOMES = {
    "api": "Config Run load_config load_run train",
    "layers.base": "Layer Link register_layer",
    "losses.base": "Head Loss register_loss",
    "search": "Hypotheses beam_search",
    "sources.base": "register_source",
    "sources.examples": "ExampleSource",
    "training.adam": "LazyAdam",
    "training.callbacks": "Callback RunView register_callback",
}
_MODULES = {name: module for module, names in _HOMES.items() for name in names.split()}
__all__ = ["ConfigError", "DataError", "Field", "RunError", *_MODULES]


def __getattr__(name: str) -> Any:
    if name == "layers":
        return importlib.import_module("tfseq.layers")
    if name not in _MODULES:
        raise AttributeError(f"module 'tfseq' has no attribute {name!r}")
    if _MODULES[name] not in ("search", "training.adam"):  # Those serve plain Keras programs.
        _prepare_libraries()
    return getattr(importlib.import_module(f"tfseq.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__", "layers"]
