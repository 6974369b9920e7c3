"""Gives the outputs and the gates of a trained network's layers, for `Run.activations`."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfseq.core.errors import ConfigError
from tfseq.core.graphs import traced
from tfseq.core.structs import Field, Tensor
from tfseq.network.calls import Pass
from tfseq.network.lengths import tightest_limit
from tfseq.network.selection import Selection, layer_names, select, unknown_layer
from tfseq.serving.batches import RowTooLong, in_batches
from tfseq.serving.padding import Arrays, length_name, padded
from tfseq.serving.predictor import Predictor
from tfseq.serving.tensors import as_batch, tensor_specs
from tfseq.serving.text_input import Inputs

_SIZE_PER_STEP = 4  # With this, an input of over 512 steps takes the place of several in a batch.


class _Wanted(NamedTuple):
    """The output of a layer, or one of its gates."""

    layer: str
    gate: str | None = None  # Its key in the pass, "LAYER/GATE".


class Activations:
    """Runs a predictor's network without dropout, and only as far as it is asked to."""

    def __init__(self, predictor: Predictor) -> None:
        self._predictor = predictor
        self._network = predictor.network
        self._functions: dict[tuple[str, ...], Any] = {}  # By the names that each one gives.

    def __call__(self, inputs: Inputs, names: Sequence[str], batch_size: int) -> list[Arrays]:
        """Returns an array by name for each input: [T, F], or [F] without a time axis."""
        wanted = {name: self._find(name) for name in names}
        selection = select(self._network, [item.layer for item in wanted.values()])
        if tuple(wanted) not in self._functions:
            self._functions[tuple(wanted)] = self._trace(wanted, selection)
        function = self._functions[tuple(wanted)]

        def run(rows: list[Arrays]) -> Iterator[Arrays]:
            tensors = padded(rows, selection.fields, selection.fields)
            try:
                outputs = function(tensors)
            except tf.errors.InvalidArgumentError:
                self._check_lengths(tensors, selection)
                raise
            return self._unpadded(outputs, wanted, tensors, len(rows))

        def size_of(row: Arrays) -> int:
            steps = [len(row[key]) for key, field in selection.fields.items() if field.time]
            return _SIZE_PER_STEP * max(steps, default=1)

        rows = self._predictor.encode_objects(inputs, selection.fields)
        return list(in_batches(run, rows, batch_size, size_of))

    def _find(self, name: str) -> _Wanted:
        layers = layer_names(self._network)
        if name in layers:
            return _Wanted(layers[name])
        if name in self._gate_names:
            return _Wanted(layer=name.rpartition("/")[0], gate=name)
        raise ConfigError("layers", unknown_layer(name, [*layers, *self._gate_names]))

    @functools.cached_property
    def _gate_names(self) -> list[str]:
        """Layers name their gates as they run, so this traces the whole network once."""
        selection = select(self._network, self._network.layers)

        def gates(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
            return self._forward(tensors, selection, show_gates=True).whole.gates

        function = traced(gates, tensor_specs(selection.fields)).get_concrete_function()
        return sorted(function.structured_outputs)

    def _trace(self, wanted: dict[str, _Wanted], selection: Selection) -> Any:
        """Returns a graph from padded tensors to a list of what is `wanted`."""
        show_gates = any(item.gate for item in wanted.values())

        def run(tensors: dict[str, Tensor]) -> list[Tensor]:
            whole = self._forward(tensors, selection, show_gates).whole
            outputs = []
            for item in wanted.values():
                x = whole.gates[item.gate] if item.gate else whole.values[item.layer]
                outputs.append(tf.cast(x, tf.float32) if x.dtype.is_floating else x)
            return outputs

        return traced(run, tensor_specs(selection.fields))

    def _forward(self, tensors: dict[str, Tensor], selection: Selection, show_gates: bool) -> Pass:
        batch = as_batch(tensors, selection.fields, self._predictor.input_scales())
        only = selection.names
        return self._network.run(batch, {}, only=only, keep_all=True, show_gates=show_gates)

    def _unpadded(
        self, outputs: list[Tensor], wanted: dict[str, _Wanted], tensors: Arrays, num_rows: int
    ) -> Iterator[Arrays]:
        arrays = [x.numpy() for x in outputs]
        axes = {self._network.fields[item.layer].time for item in wanted.values()}
        steps = {time: self._steps_along(time, tensors) for time in axes if time}
        for row in range(num_rows):
            result = {}
            for (name, item), array in zip(wanted.items(), arrays, strict=True):
                field = self._network.fields[item.layer]
                values = array[row]
                if field.time:
                    values = values[: steps[field.time][row]]
                result[name] = np.array(values)  # A view would keep the whole batch in memory.
            yield result

    def _steps_along(self, time: str, tensors: Arrays) -> np.ndarray:
        data_axis, _ = self._network.origin_of(time)
        data_steps = tensors[length_name(Field("float32", data_axis))]
        return np.asarray(self._network.steps_along(time, data_steps))

    def _check_lengths(self, tensors: Arrays, selection: Selection) -> None:
        """Raises RowTooLong for a row with more steps than a layer takes."""
        for field in selection.fields.values():
            tightest = tightest_limit(self._network, str(field.time), stepwise=False)
            if tightest is None:
                continue
            node, limit = tightest
            is_too_long = tensors[length_name(field)] > limit.steps
            if is_too_long.any():
                problem = f"has too many steps: {limit.problem(node.path)}"
                raise RowTooLong(int(is_too_long.argmax()), problem) from None
