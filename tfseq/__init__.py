"""Sequence models in TensorFlow and Keras, described as a dict.

The names here and in `tfseq.layers` are the Python API. TensorFlow is imported on first use.
"""

import importlib
from typing import TYPE_CHECKING, Any

from tfseq.errors import ConfigError, DataError, RunError
from tfseq.process import prepare_libraries as _prepare_libraries

if TYPE_CHECKING:
    from tfseq.api import Config, Run, load_config, load_run, train
    from tfseq.search import Hypotheses, beam_search
    from tfseq.training.adam import LazyAdam

__version__ = "0.2.0"
__all__ = [
    "Config",
    "ConfigError",
    "DataError",
    "Hypotheses",
    "LazyAdam",
    "Run",
    "RunError",
    "beam_search",
    "load_config",
    "load_run",
    "train",
]

_STANDALONE = {"Hypotheses": "search", "beam_search": "search", "LazyAdam": "training.adam"}


def __getattr__(name: str) -> Any:
    if name == "layers":
        return importlib.import_module("tfseq.layers")
    if name not in __all__:
        raise AttributeError(f"module 'tfseq' has no attribute {name!r}")
    if name not in _STANDALONE:
        _prepare_libraries()
    return getattr(importlib.import_module(f"tfseq.{_STANDALONE.get(name, 'api')}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__", "layers"]
