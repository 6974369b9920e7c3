"""What the network asks of a layer."""

from collections.abc import Callable
from typing import Any, ClassVar, TypeVar

import keras

from tfseq.errors import ConfigError
from tfseq.registry import Registry

C = TypeVar("C", bound=type)
Shape = tuple[int | None, ...]

LAYERS: Registry[Any] = Registry("layer class", "tfseq.layers")


def register_layer(*names: str) -> Callable[[C], C]:
    """Returns a decorator that makes a Keras layer a `class` of the network dict.

    The constructor's arguments are the layer's options, checked against their annotations.
    """
    serializable = keras.saving.register_keras_serializable(package="tfseq")
    return lambda cls: LAYERS.register(*names)(serializable(cls))


def check_sequence(shape: Shape) -> None:
    """Refuses an input that has no time axis. Call it in `build`: elsewhere Keras wraps errors."""
    if len(shape) != 3:
        raise ConfigError("from", f"needs a sequence [B, T, F], got shape {shape}")


class Layer(keras.layers.Layer):
    """A Keras layer that passes masks on.

    `call` takes float [B, T, F] or [B, F]. The network also passes these, if `call` names them:
    `mask` (bool [B, T], true at real steps), `training`, and `noise` (a Noise, for dropout).

    Attributes:
        takes_list: `call` gets its sources as a list, not concatenated on the feature axis.
        takes_states: Its sources are `rec` layers, and `call` gets their last states.
        takes_ids: Its one source gives ids, and `call` gets them as they are.
        takes_spelling: Those ids are each word's bytes, [B, T, L].
        stepwise: It can run on a single step [B, F], and so inside a sub-network.
        causal: The output at a step does not depend on later steps.
    """

    takes_list: ClassVar[bool] = False
    takes_states: ClassVar[bool] = False
    takes_ids: ClassVar[bool] = False
    takes_spelling: ClassVar[bool] = False
    stepwise: ClassVar[bool] = True
    causal = True

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.supports_masking = True
