"""Defines what the network asks of a layer. docs/extending.md shows it in use."""

import inspect
from collections.abc import Callable
from typing import Any, ClassVar, Literal, NamedTuple, TypeVar

import keras
import tensorflow as tf

from tfseq.core.errors import ConfigError, unknown
from tfseq.core.registry import Registry
from tfseq.core.structs import Field, Nest, Tensor
from tfseq.kernels.ops import STOCK, Ops, Step

C = TypeVar("C", bound=type)
Shape = tuple[int | None, ...]
Offered = dict[str, Any]  # The arguments that the network can give to `call`; see Layer.
ShowGate = Callable[[str, Tensor], None]  # It takes a gate's name and its values.
# A `call` may always name these, even where the network has no value for them.
_DEFAULT_OFFER = {
    "mask": None,
    "training": False,
    "noise": None,
    "positions": None,
    "reset": None,
    "show_gate": None,
}

LAYERS: Registry["Layer"] = Registry("layer class", "tfseq.layers")


def register_layer(*names: str) -> Callable[[C], C]:
    """Returns a decorator that makes a Keras layer a `class` of the network dict.

    The constructor's arguments are the layer's options, checked against their annotations.
    """

    def add(cls: C) -> C:
        network_class: type = cls
        if not issubclass(cls, Layer):  # A plain Keras layer gets the defaults of Layer.
            network_class = type(cls.__name__, (cls, Layer), {"__module__": cls.__module__})
        LAYERS.register(*names)(network_class)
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
        default: Another option, whose value this one takes if it is left out.
        unless: The option's values that name no layer, such as "zeros". They go to the constructor.
        only: The one name that the option may have.
        optional: The option may be left out. A link that gives a "start" always may.
    """

    gives: Literal["output", "start"] = "output"
    default: str | None = None
    unless: tuple[str, ...] = ()
    only: str | None = None
    optional: bool = False


class Limit(NamedTuple):
    """The most steps that a layer can take of one sequence, and how a user lifts that limit."""

    steps: int
    fix: str

    def problem(self, place: str) -> str:
        return f"{place} takes at most {self.steps:,}; shorten it, or {self.fix}"


class Stride(NamedTuple):
    """Says that a layer gives one step for every `size`, after its window has cost it `lost`.

    Its output has a time axis of its own, which layers with an equal stride share.
    """

    size: int
    lost: int = 0

    def axis(self, time: str | None) -> str:
        """Names the output's time axis, given the input's."""
        return f"({time}-{self.lost})/{self.size}"

    def steps(self, input_steps: Tensor) -> Tensor:
        """Returns the output's steps, for a number or an array of the input's."""
        return (tf.maximum(input_steps - self.lost, 0) + self.size - 1) // self.size

    def starts(self, input_steps: Tensor) -> Tensor:
        """Returns the input step at which each output step lies. Padding gives at least one."""
        return tf.range(tf.maximum(self.steps(input_steps), 1)) * self.size


class Layer(keras.layers.Layer):
    """A Keras layer that passes masks on, and tells the network what it needs.

    `call` takes float [B, T, F] or [B, F]. The network also passes these, if `call` names them:

        mask: bool [B, T], true at real steps. Padding comes last.
        training, noise: A Noise is the key to dropout.
        positions: int32 [B, T], counted from the start of each sequence, across chunks.
        state: As `state_spec` describes it. `call` then returns its output and the new state.
        reset: bool [B, T], true where a new sequence starts.
        prepared: On single steps, the result of `prepare_links`.
        logits: If true, `call` returns its value before the activation.
        show_attention: A function that takes attention weights [B, T, S], for pictures. Its
            attribute `num_queries` may ask for more of a cross-attention than a picture has.
        show_gate: A function that takes a gate's name and its values [B, T, N]. It is None unless
            someone wants to see them.
        start: The state [B, S] with which a new sequence begins, where `reset` marks one.
        return_state: If true, `call` returns its last state too.
        tally: A dummy input, whose gradient counts clipped errors; see `clip_error` in cell.py.

    Attributes:
        ops: Computes its operations. A layer with a `kernel` argument sets this from it.
        links: The options that name other layers.
        loss_names: The losses that a name means on this layer, where they are not the usual ones.
        takes_list: `call` gets its sources as a list, not concatenated on the feature axis.
        takes_states: `call` gets the last states of its sources.
        takes_ids: Its one source gives ids, and `call` gets them as they are.
        takes_spelling: Those ids are each word's bytes, [B, T, L].
        passes_ids: If its source gives ids, its output is ids of the same vocabulary.
        stepwise: It can run on a single step, and so inside a sub-network.
        native_in_loops: Even a single step of it repays a call into the native kernel.
        search_role: "choice" draws the symbols of a search, and "decision" marks its result.
        state_is_output: Its state is its last output, so at the first step an input `prev:` of this
            layer is its initial state.
        causal: The output at a step does not depend on later steps.
        causal_fix: How to make it causal. With this, a language model refuses it if it is not.
        carries_state: Whether its state passes from one batch to the next, whose rows continue
            the same text. True demands such data, and None leaves the choice to the data.
        max_state_steps: How many of its latest entries a growing state keeps.
        stride: How it shortens the time axis, if it does.
    """

    ops: Ops = STOCK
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
    stride: Stride | None = None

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
            sizes = [0 if size is None else size for size in spec.shape[1:]]
            return tf.zeros([rows, *sizes], spec.dtype)

        return keras.tree.map_structure(zeros, self.state_spec())

    def idle_options(self) -> dict[str, str]:
        """Returns the options that have no effect given the others, each with the reason."""
        return {}

    def frozen_weights(self) -> list[keras.Variable]:
        """Returns the weights that never change in training, even if the layer is trainable."""
        return []

    def finish_for_export(self) -> None:
        """May make the layer cheaper to run, once it has its last weights."""

    def length_limit(self, carried: bool) -> Limit | None:
        """Returns the limit on a sequence's length. If `carried`, it comes in several calls."""
        return None

    def prepare_links(self, offered: Offered) -> Nest:
        """Does the work on links that all steps share. Each result has the batch axis first."""
        return ()

    def native_step(self, is_output: bool) -> Step | None:
        """Describes one step to the C kernel's sampler, or returns None if that cannot compute it.

        `is_output` says that this layer gives the logits from which a symbol is drawn.
        """
        return None

    def in_network(self, inputs: Tensor, offered: Offered) -> Any:
        """Calls the layer with the arguments that its `call` names."""
        offered = _DEFAULT_OFFER | offered
        arguments = {}
        parameters = list(inspect.signature(self.call).parameters.values())
        for parameter in parameters[1:]:  # The first takes the inputs.
            name = parameter.name
            is_variadic = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
            is_required = parameter.default is parameter.empty and not is_variadic
            if is_required and name not in offered:
                raise ConfigError("class", f"call() needs an {unknown('argument', name, offered)}")
            if is_required or offered.get(name) is not None:
                arguments[name] = offered[name]
        return self(inputs, **arguments)

    def step_in_network(self, x: Tensor, offered: Offered, t: Tensor) -> Any:
        """Is `in_network` for step t alone: [N, F] -> [N, F']. It runs a chunk of length one.

        `offered` has the shapes for such a chunk. In a beam search, N counts hypotheses, while a
        link has one row per input, so the links' rows are repeated.
        """
        chunk = tf.nest.map_structure(lambda part: tf.expand_dims(part, 1), x)
        num_hypotheses = tf.shape(offered["mask"])[0]
        offered = dict(offered)
        for option in type(self).links:
            for name in (option, f"{option}_mask"):
                if offered.get(name) is not None:
                    offered[name] = repeat_rows(offered[name], num_hypotheses)
        show_gate = offered.get("show_gate")
        if show_gate:
            offered["show_gate"] = lambda name, values: show_gate(name, values[:, 0])
        return only_step(self.in_network(chunk, offered), has_state="state" in offered)


def repeat_rows(x: Tensor, total_rows: Tensor) -> Tensor:
    """Repeats each row of x equally often, so that each of its hypotheses has a copy."""
    return tf.repeat(x, total_rows // tf.maximum(tf.shape(x)[0], 1), 0)


def only_step(result: Any, has_state: bool) -> Any:
    """Removes the time axis from what a layer returned for a chunk of length one."""
    if not has_state:
        return result[:, 0]
    output, state = result
    return output[:, 0], state
