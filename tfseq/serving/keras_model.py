"""A network as a `keras.Model`. docs/keras.md shows it in use."""

import dataclasses
import json
import re
from collections.abc import Collection, Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfseq.core.errors import ConfigError, DataError, show, unknown
from tfseq.core.graphs import limited
from tfseq.core.internals import hide_state_from_summary, keras_mask, set_keras_mask
from tfseq.core.registry import class_key, missing_classes, own_classes
from tfseq.core.structs import Field, State, Tensor
from tfseq.layers.noise import Noise
from tfseq.network.calls import Training
from tfseq.network.graph import check_network
from tfseq.network.model import Network
from tfseq.network.selection import layer_names, select, unknown_layer
from tfseq.serving.padding import length_name
from tfseq.serving.readout import Readout
from tfseq.serving.tensors import Scales, as_batch, tensor_specs

STATE = "state"  # The entry of the inputs that has the state.


@dataclasses.dataclass(frozen=True)
class Description:
    """All that makes a model, but for its weights. A `.keras` file holds it as JSON.

    Attributes:
        entries: The network dict.
        fields: Each data key, with its classes filled in.
        readout: What the model gives.
        input_scales: Standardise the float inputs, as training did.
        has_state: Whether the model takes and returns the layers' state.
    """

    entries: dict[str, dict[str, Any]]
    fields: dict[str, Field]
    readout: Readout
    input_scales: Scales
    has_state: bool

    @classmethod
    def from_json(cls, text: str) -> "Description":
        values = json.loads(text)
        values["fields"] = {key: Field(**field) for key, field in values["fields"].items()}
        values["readout"] = Readout(**values["readout"])
        return cls(**values)

    def to_json(self) -> str:
        return json.dumps(dataclasses.asdict(self))


def build_network(entries: Mapping[str, Any], fields: Mapping[str, Field], seed: int) -> Network:
    """Builds the layers for a Keras model: in float32, and with stock ops outside training."""
    backend = keras.backend.backend()
    if backend != "tensorflow":
        raise ConfigError("KERAS_BACKEND", f"Keras runs on {backend}; set it to 'tensorflow'")
    return Network(check_network(entries, fields), fields, seed=seed, kernel="auto")


def layer_readout(network: Network, layer: object) -> Readout:
    """Returns the readout for the argument `layer` of the public functions."""
    names = layer_names(network)
    if not isinstance(layer, str) or layer not in names:
        raise ConfigError("layer", unknown_layer(layer, names))
    return Readout.of_layer(names[layer])


@keras.saving.register_keras_serializable(package="tfseq")
class NetworkModel(keras.Model):
    """Maps padded tensors to one output. Its layers are those that this output depends on.

    The inputs are a dict by data key, or one tensor if the layers read only one key. The dict may
    also have AXIS_length [B] for each time axis, and with `has_state` the entry "state".

    Args:
        network: From `build_network`. The model takes its layers over.
    """

    def __init__(self, network: Network, description: Description, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.supports_masking = True
        self.supports_jit = False  # Some layers make tensors whose sizes depend on the data.
        # Keras looks for layers in attributes that are lists or dicts, but not in these objects.
        self._network = network
        self._description = description
        selection = select(network, description.readout.weights)
        self._names = frozenset(selection.names)
        self._input_keys = tuple(selection.fields)
        if description.has_state and STATE in network.data:
            raise ConfigError("state", f"clashes with the data key {STATE!r}; rename that key")

        layers = {}  # By identity, since `reuse_params` gives several nodes the same layer.
        for node in selection.nodes:
            layer = network.layers[node.name]
            if id(layer) not in layers:
                layer.name = _keras_name(node.name)
                hide_state_from_summary(layer)
                layers[id(layer)] = layer
        self.network_layers = list(layers.values())
        self._freeze(self._frozen())
        self.built = True

    # Calls.

    def __call__(self, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        # Within `call`, Keras would bury a mistake in the inputs under a message of its own.
        return super().__call__(self._checked(inputs), *args, **kwargs)

    def call(self, inputs: dict[str, Any], training: bool = False) -> Any:
        """Returns float32 [B, F] or [B, T, F], and with `has_state` also the new state."""
        network = self._network
        description = self._description
        fields = {key: network.data[key] for key in self._input_keys}
        tensors = _lengths_of_masks(inputs, fields) | inputs
        batch = as_batch(tensors, fields, description.input_scales)
        state = self._typed(inputs.get(STATE, {})) if description.has_state else {}
        update = None
        if training:  # A layer clips its errors only if it gets a tally, which nobody reads here.
            update = Training(Noise.fresh(), {name: tf.zeros([2]) for name in self._names})
        # Otherwise a cycle keeps neither its last state nor the outputs that no layer reads.
        keep_all = description.has_state or description.readout.kind == "values"
        forward = network.run(batch, state, update, only=self._names, keep_all=keep_all)

        output = description.readout(network, forward)
        time = self._masked_axis()
        if time:
            set_keras_mask(output, forward.masks[time])
        if description.has_state:
            return output, dict(forward.whole.state)
        return output

    def compute_mask(self, inputs: Any, previous_mask: Any) -> None:
        """Passes no input's mask on. `call` attaches the output's own."""
        return None

    def _masked_axis(self) -> str | None:
        """Returns the output's time axis, if Keras' losses are to skip the padding along it."""
        readout = self._description.readout
        layer = next(iter(readout.weights))
        time = self._network.fields[layer].time
        if readout.kind == "values":
            return time
        target = self._network.data[self._network.objective.terms[layer].target]
        # A loss such as CTC gives one number for a whole sequence, to which no mask would fit.
        return time if target.time == time else None

    def _state_specs(self) -> dict[str, tf.TensorSpec]:
        specs = {}
        for name, memory in self._network.memories.items():
            if name in self._names:
                specs.update(memory.specs)
        return specs

    def _typed(self, state: State) -> State:
        specs = self._state_specs()
        return {key: tf.cast(x, specs[key].dtype) for key, x in state.items()}

    def _checked(self, inputs: Any) -> dict[str, Any]:
        """Returns the inputs as a dict of arrays or tensors, or raises DataError."""
        keys = list(self._input_keys)
        if not isinstance(inputs, Mapping):
            if len(keys) > 1:
                raise DataError("inputs", f"the model reads the data keys {keys}; give a dict")
            inputs = {keys[0]: inputs}
        inputs = {name: x for name, x in inputs.items() if x is not None}
        specs = tensor_specs(self._network.data)
        checked = {}
        if STATE in inputs and STATE not in specs:
            checked[STATE] = self._checked_state(inputs.pop(STATE))
        checked.update(_checked_tensors(inputs, specs, "inputs"))
        for key in keys:
            if key not in checked:
                raise DataError("inputs", f"lack {key!r}; the model reads the data keys {keys}")
        return checked

    def _checked_state(self, state: Any) -> State:
        place = f"inputs[{STATE!r}]"
        if not self._description.has_state:
            raise DataError(place, "needs a model that takes a state; make it with state=True")
        if not isinstance(state, Mapping):
            raise DataError(place, f"expected the dict that the model returned, got {show(state)}")
        return _checked_tensors(state, self._state_specs(), place)

    # Saving.

    def get_config(self) -> dict[str, Any]:
        keys = set()
        for node in self._network.nodes:
            for kind, name in self._network.user_classes(node).items():
                keys.add(class_key(kind, name))
        return {
            "name": self.name,
            "description": self._description.to_json(),
            "own_classes": sorted(keys),
            "frozen": self._frozen(),
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "NetworkModel":
        # A built-in class of the same name must not silently take the place of a user's.
        missing = missing_classes(config["own_classes"])
        if missing:
            problem = f"needs classes that are not part of tfseq: {', '.join(missing)}"
            fix = "import the module that registers them, or call tfseq.load_config on their config"
            raise ConfigError("the saved model", f"{problem}; first {fix}")
        description = Description.from_json(config["description"])
        with own_classes(dict.fromkeys(config["own_classes"])):
            network = build_network(description.entries, description.fields, seed=1)
        model = cls(network, description, name=config["name"], dtype="float32")
        model._freeze(config["frozen"])
        return model

    def _frozen(self) -> list[str]:
        """Names the weights that `fit` leaves alone."""
        return [name for name, x in self._network.parameters().items() if not x.trainable]

    def _freeze(self, frozen: Collection[str]) -> None:
        """Freezes exactly these weights, and marks the layers that have no others."""
        for layer in self.network_layers:
            layer.trainable = True
        for name, weight in self._network.parameters().items():
            weight.trainable = name not in frozen
        for layer in self.network_layers:
            if layer.weights and not layer.trainable_weights:
                layer.trainable = False


def _keras_name(name: str) -> str:
    """Spells a layer's name as Keras and TensorFlow allow: "decoder/prev:x" as "decoder.prev_x"."""
    return re.sub(r"[^\w.-]", "_", name.replace("/", "."), flags=re.ASCII)


def _checked_tensors(
    tensors: Mapping[str, Any], specs: Mapping[str, tf.TensorSpec], place: str
) -> dict[str, Tensor]:
    """Turns lists into arrays, and refuses unknown names, texts and shapes that do not fit."""
    checked = {}
    for name, value in tensors.items():
        if name not in specs:
            raise DataError(place, unknown("key", name, specs))
        x = _numbers(value, f"{place}[{name!r}]")
        expected = specs[name].shape
        if not expected.is_compatible_with(x.shape):
            problem = f"has the shape {tuple(x.shape)}; give {expected}, with the batch axis first"
            raise DataError(f"{place}[{name!r}]", problem)
        checked[name] = x
    return checked


def _numbers(value: Any, place: str) -> Tensor:
    """Returns a padded array or tensor of numbers, or raises DataError."""
    uneven = "has rows of several lengths; pad them at their ends, and give their lengths too"
    if isinstance(value, tf.RaggedTensor):
        raise DataError(place, uneven)
    if isinstance(value, keras.KerasTensor) or tf.is_tensor(value):
        is_numbers = value.dtype != "string"
    else:
        try:
            value = np.asarray(value)
        except ValueError:
            raise DataError(place, uneven) from None
        is_numbers = value.dtype.kind in "biuf"
    if not is_numbers:
        raise DataError(place, "holds no numbers; encode texts with Run.keras_inputs")
    return value


def _lengths_of_masks(inputs: Mapping[str, Any], fields: Mapping[str, Field]) -> dict[str, Tensor]:
    """Returns the lengths that an earlier Keras layer's mask gives, on axes that have none."""
    lengths = {}
    for key, field in fields.items():
        mask = keras_mask(inputs[key])
        if mask is None or not field.time or length_name(field) in inputs:
            continue
        counts = tf.math.count_nonzero(mask, axis=1, dtype=tf.int32)
        padding_is_last = tf.cast(mask, tf.bool) == tf.sequence_mask(counts, tf.shape(mask)[1])
        problem = f"the mask of {key!r} has padding before a real step; pad at the end"
        lengths[length_name(field)] = limited(counts, padding_is_last, problem)
    return lengths
