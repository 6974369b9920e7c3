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
    from tfseq.training.callbacks import Callback, RunView, register_callback
    from tfseq.training.optimizers import LazyAdam

__version__ = "0.3.0"
__all__ = [
    "Callback", "Config", "ConfigError", "DataError", "ExampleSource", "Field", "Head",
    "Hypotheses", "Layer", "LazyAdam", "Link", "Loss", "Run", "RunError", "RunView", "beam_search",
    "load_config", "load_run", "register_callback", "register_layer", "register_loss",
    "register_source", "train",
]  # fmt: skip

_STANDALONE = dict(Hypotheses="search", beam_search="search", LazyAdam="training.optimizers")
_HOMES = "layers.base losses.base sources.base sources.examples training.callbacks api".split()


def __getattr__(name: str) -> Any:
    if name == "layers":
        return importlib.import_module("tfseq.layers")
    if name not in __all__:
        raise AttributeError(f"module 'tfseq' has no attribute {name!r}")
    if name in _STANDALONE:  # These serve plain Keras programs, whose set-up is their own.
        return getattr(importlib.import_module(f"tfseq.{_STANDALONE[name]}"), name)
    _prepare_libraries()
    modules = (importlib.import_module(f"tfseq.{home}") for home in _HOMES)
    return next(vars(module)[name] for module in modules if name in vars(module))


def __dir__() -> list[str]:
    return [*__all__, "__version__", "layers"]
