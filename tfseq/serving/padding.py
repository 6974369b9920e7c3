"""Pads inputs to arrays by data key, in which AXIS_length [B] has the real steps along AXIS."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from tfseq.core.structs import Field

Arrays = dict[str, np.ndarray]  # One input by data key: [T, ...], or [...] without a time axis.

NETWORK = "network"  # The graph of a light export that runs all layers on such arrays.
# A small model may have that graph a second time, for one row that costs at most so many steps.
ONE_ROW = "one_row"
ONE_ROW_STEPS = 128
# The layers up to this one may be a graph of this name. NETWORK then reads their output, ENCODED.
ENCODER = "encoder"
ENCODED = ":encoded"


def length_name(field: Field) -> str:
    """Returns the name of the input that has the lengths along a field's time axis."""
    return f"{field.time}_length"


def padded(rows: Sequence[Arrays], keys: Iterable[str], fields: Mapping[str, Field]) -> Arrays:
    """Stacks the `keys` of some inputs. Sequences are padded with zeros, to at least one step."""
    tensors = {}
    for key in keys:
        field = fields[key]
        arrays = [row[key] for row in rows]
        if not field.time:
            tensors[key] = np.array(arrays, field.dtype)
            continue
        lengths = [len(array) for array in arrays]
        shape = (len(arrays), max(1, *lengths), *arrays[0].shape[1:])
        tensors[key] = np.zeros(shape, field.dtype)
        for number, array in enumerate(arrays):
            tensors[key][number, : len(array)] = array
        tensors[length_name(field)] = np.array(lengths, np.int32)
    return tensors


def padded_to(x: np.ndarray, steps: int) -> np.ndarray:
    """Gives x [B, T, ...] so many steps: it is cut, or gets zeros."""
    if x.shape[1] >= steps:
        return x[:, :steps]
    longer = np.zeros((len(x), steps, *x.shape[2:]), x.dtype)
    longer[:, : x.shape[1]] = x
    return longer
