"""What the network asks of a layer. docs/extending.md shows it in use."""

import inspect
from collections.abc import Callable
from typing import Any, ClassVar, Literal, NamedTuple, TypeVar

import keras
import tensorflow as tf

from tfseq.core.errors import ConfigError, unknown
from tfseq.core.registry import Registry
from tfseq.core.structs import Field, Nest, Tensor
from tfseq.kernels.chain import Step

C = TypeVar("C", bound=type)
Shape = tuple[int | None, ...]
Offered = dict[str, Any]  # The arguments that the network can give to `call`; see Layer.
_ALWAYS = dict(mask=None, training=False, noise=None, positions=None, reset=None)

LAYERS: Registry["Layer"] = Registry("layer class", "tfseq.layers")


def register_layer(*names: str) -> Callable[[C], C]:
    """Returns a decorator that makes a Keras layer a `class` of the network dict.

    The constructor's arguments are the layer's options, checked against their annotations.
    """

    def add(cls: C) -> C:
        plain = not issubclass(cls, Layer)  # It gets the defaults of Layer.
        like = {"__module__": cls.__module__}
        LAYERS.register(*names)(type(cls.__name__, (cls, Layer), like) if plain else cls)
        return keras.saving.register_keras_serializable(package="tfseq")(cls)

    return add


def check_sequence(shape: Shape) -> None:
    """Refuses an input that has no time axis. Call it in `build`: elsewhere Keras wraps errors."""
    if len(shape) != 3:
        raise ConfigError("from", f"needs a sequence [B, T, F], got shape {shape}")


class Link(NamedTuple):
    """Declares an option that names another layer, or a data key as "data:KEY".

    Attributes:
        gives: With "output", `call` gets that whole output as OPTION, and its mask as
            OPTION_mask. With "start", the other's last state or output starts this one's state.
        default: Another option that stands in for this one. An output is otherwise required.
        unless: Values that are no name, and go to the constructor.
        only: The one name that it may have.
        optional: It may be left out.
    """

    gives: Literal["output", "start"] = "output"
    default: str | None = None
    unless: tuple[str, ...] = ()
    only: str | None = None
    optional: bool = False


class Limit(NamedTuple):
    """The most steps that a layer can take of one sequence, and how to lift that limit."""

    steps: int
    fix: str

    def problem(self, place: str) -> str:
        return f"{place} takes at most {self.steps:,}; shorten it, or {self.fix}"


class Layer(keras.layers.Layer):
    """A Keras layer that passes masks on, and tells the network what it needs.

    `call` takes float [B, T, F] or [B, F]. The network also passes these, if `call` names them:

        mask: bool [B, T], true at real steps. Padding comes last.
        training, noise: A Noise is the key to dropout.
        positions: int32 [B, T], counted from the start of each sequence, across chunks.
        state: As `state_spec` describes it. `call` then returns its output and the new state.
        reset: bool [B, T], true where a new sequence starts.
        prepared: On single steps, the result of `prepare_links`.
        start, return_state, logits, tally, show_attention: Internal.

    Attributes:
        links: The options that name other layers.
        loss_names: The losses that a name means on this layer, where they are not the usual ones.
        takes_list: `call` gets its sources as a list, not concatenated on the feature axis.
        takes_states: `call` gets the last states of its sources.
        takes_ids: Its one source gives ids, and `call` gets them as they are.
        takes_spelling: Those ids are each word's bytes, [B, T, L].
        passes_ids: If its source gives ids, its output is ids of the same vocabulary.
        stepwise: It can run on a single step, and so inside a sub-network.
        native_in_loops: Internal. A single step of it repays a call into the native kernel.
        search_role: "choice" draws the symbols of a search, and "decision" marks its result.
        state_is_output: `prev:` of it starts as its state does.
        causal: The output at a step does not depend on later steps.
        causal_fix: How to make it causal. With this, a language model refuses it if it is not.
        carries_state: Whether state passes from chunk to chunk of a stream. True demands one.
        max_state_steps: How many of its latest entries a growing state keeps.
    """

    links: ClassVar[dict[str, Link]] = {}
    loss_names: ClassVar[dict[str, str]] = {}
    takes_list: ClassVar[bool] = False
    takes_states: ClassVar[bool] = False
    takes_ids: ClassVar[bool] = False
    takes_spelling: ClassVar[bool] = False
    passes_ids: ClassVar[bool] = False
    stepwise: ClassVar[bool] = True
    native_in_loops: ClassVar[bool] = False
    search_role: ClassVar[Literal["choice", "decision"] | None] = None
    state_is_output: ClassVar[bool] = False
    causal = True
    causal_fix: ClassVar[str] = ""
    carries_state: bool | None = None
    max_state_steps: int | None = None

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.supports_masking = True

    def output_field(self, inputs: list[Field], links: dict[str, Field]) -> Field | None:
        """Describes the output. None takes its width from `call`, and the inputs' time axis."""
        return None

    def state_spec(self) -> Nest:
        """Returns a tf.TensorSpec for each part of the state, after `build`.

        The first axis is the batch. A part of shape [None, None, ...] grows: `call` appends an
        entry for every step of its input, and the network drops those of padding and the oldest.
        It may fill the front with zeros, so use `positions` to tell which entries are real.
        """
        return ()

    def start_state(self, rows: Tensor) -> Nest:
        """Returns the state at the start of a sequence: zeros, and no entries if it grows."""

        def zeros(spec: tf.TensorSpec) -> Tensor:
            return tf.zeros([rows, *(n or 0 for n in spec.shape[1:])], spec.dtype)

        return keras.tree.map_structure(zeros, self.state_spec())

    def idle_options(self) -> dict[str, str]:
        """Returns the options that its others leave without effect, each with the reason."""
        return {}

    def length_limit(self, carried: bool) -> Limit | None:
        """Bounds `positions`. If `carried`, a sequence comes in several calls."""
        return None

    def prepare_links(self, offered: Offered) -> Nest:
        """Does the work on links that all steps share. Each result has the batch axis first."""
        return ()

    def native_step(self, is_output: bool) -> Step | None:
        """Internal: describes a step to the C kernel, if that can compute it."""
        return None

    def in_network(self, inputs: Tensor, offered: Offered) -> Any:
        """Calls the layer with the arguments that its `call` names."""
        arguments, offered = {}, _ALWAYS | offered
        for name, argument in list(inspect.signature(self.call).parameters.items())[1:]:
            required = argument.default is argument.empty and "VAR" not in argument.kind.name
            if required and name not in offered:
                raise ConfigError("class", f"call() needs an {unknown('argument', name, offered)}")
            if required or offered.get(name) is not None:
                arguments[name] = offered[name]
        return self(inputs, **arguments)

    def step_in_network(self, x: Tensor, offered: Offered, t: Tensor) -> Any:
        """As `in_network`, for step t alone: [N, F] -> [N, F']. It runs a chunk of length one.

        `offered` is that of the chunk. In a search, N has several hypotheses per row of a link.
        """
        chunk = tf.nest.map_structure(lambda part: tf.expand_dims(part, 1), x)
        rows, repeated = tf.shape(offered["mask"])[0], {}
        for name in (option + end for option in type(self).links for end in ("", "_mask")):
            if (value := offered.get(name)) is not None:
                repeated[name] = tf.repeat(value, rows // tf.maximum(tf.shape(value)[0], 1), 0)
        found = self.in_network(chunk, offered | repeated)
        return (found[0][:, 0], found[1]) if "state" in offered else found[:, 0]
