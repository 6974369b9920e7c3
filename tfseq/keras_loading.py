"""Lets `keras.models.load_model` open tfseq's models after a plain `import tfseq`.

Keras loads only the classes that are registered with it. But `import tfseq` does not import Keras,
which takes seconds. So the registration waits until something else imports it.
"""

import importlib.machinery
import sys
from types import ModuleType
from typing import Any

_REGISTERED_NAME = "tfseq>NetworkModel"


class _ModelLoader:
    """Stands in for NetworkModel, which replaces it as soon as its module is imported.

    That cannot happen right after Keras' import, which may be part of TensorFlow's or of tfseq's.
    """

    @staticmethod
    def from_config(config: dict[str, Any]) -> Any:
        from tfseq.serving.keras_model import NetworkModel

        return NetworkModel.from_config(config)


class _KerasFinder:
    """An entry of `sys.meta_path`. It finds Keras as usual, and registers once Keras has run."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name != "keras":
            return None
        spec: Any = importlib.machinery.PathFinder.find_spec(name, path, target)
        if spec is None or spec.loader is None:
            return None
        run_module = spec.loader.exec_module

        def run_and_register(keras: ModuleType) -> None:
            run_module(keras)
            _register(keras)

        spec.loader.exec_module = run_and_register
        return spec


def _register(keras: ModuleType) -> None:
    keras.saving.get_custom_objects().setdefault(_REGISTERED_NAME, _ModelLoader)


def register_with_keras() -> None:
    """Registers the model's class now if Keras is imported, and otherwise when it is."""
    if "keras" in sys.modules:
        _register(sys.modules["keras"])
    else:
        sys.meta_path.insert(0, _KerasFinder())
