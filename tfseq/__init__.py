"""Sequence models in TensorFlow and Keras, described as a dict.

The names here, in `tfseq.layers` and in `tfseq.sklearn` are the Python API. TensorFlow is imported
on first use.
"""

import importlib
from typing import TYPE_CHECKING, Any

from tfseq.core.errors import ConfigError, DataError, RunError
from tfseq.core.process import prepare_libraries as _prepare_libraries
from tfseq.core.structs import Field
from tfseq.keras_loading import register_with_keras as _register_with_keras

if TYPE_CHECKING:
    from tfseq.api import Config, Run, keras_model, load_config, load_run, train
    from tfseq.layers.base import Layer, Link, register_layer
    from tfseq.losses.base import Head, Loss, register_loss
    from tfseq.network.search import Hypotheses, beam_search
    from tfseq.sources.base import register_source
    from tfseq.sources.examples import ExampleSource
    from tfseq.training.adam import LazyAdam
    from tfseq.training.callbacks import Callback, RunView, register_callback

__version__ = "0.4.0"
__all__ = [
    "Callback", "Config", "ConfigError", "DataError", "ExampleSource", "Field", "Head",
    "Hypotheses", "Layer", "LazyAdam", "Link", "Loss", "Run", "RunError", "RunView", "beam_search",
    "keras_model", "load_config", "load_run", "register_callback", "register_layer",
    "register_loss", "register_source", "train",
]  # fmt: skip

# The module that defines each name which needs TensorFlow.
_MODULES = {
    "Callback": "training.callbacks",
    "Config": "api",
    "ExampleSource": "sources.examples",
    "Head": "losses.base",
    "Hypotheses": "network.search",
    "Layer": "layers.base",
    "LazyAdam": "training.adam",
    "Link": "layers.base",
    "Loss": "losses.base",
    "Run": "api",
    "RunView": "training.callbacks",
    "beam_search": "network.search",
    "keras_model": "api",
    "load_config": "api",
    "load_run": "api",
    "register_callback": "training.callbacks",
    "register_layer": "layers.base",
    "register_loss": "losses.base",
    "register_source": "sources.base",
    "train": "api",
}

# These serve plain Keras programs, which set up TensorFlow and Keras in their own way.
_STANDALONE = ("Hypotheses", "LazyAdam", "beam_search", "keras_model")

_register_with_keras()


def __getattr__(name: str) -> Any:
    """Imports a name on its first use, so that `import tfseq` does not wait for TensorFlow."""
    if name == "layers":
        return importlib.import_module("tfseq.layers")
    if name not in _MODULES:
        raise AttributeError(f"module 'tfseq' has no attribute {name!r}")
    if name not in _STANDALONE:
        _prepare_libraries()
    module = importlib.import_module(f"tfseq.{_MODULES[name]}")
    return getattr(module, name)


def __dir__() -> list[str]:
    return [*__all__, "__version__", "layers"]
