"""Reads RETURNN's checkpoints as weights with tfseq's names and layouts.

A checkpoint is a set of files with one prefix, such as net.150.index and net.150.meta.
RETURNN names a recurrent layer's weights "LAYER/rec/...", and tfseq "LAYER/cell/...". There, `W`
multiplies the input, `R` multiplies the state, and `b` is the bias.
"""

import glob
import re
from pathlib import Path

import numpy as np
import tensorflow as tf

from tfseq.core.errors import DataError

Weights = dict[str, np.ndarray]

_MAX_REASON_LENGTH = 200  # TensorFlow's messages can be very long.
_NUM_LSTM_BLOCKS = 4  # An LSTM's matrices have columns for the candidate and for three gates.

# Patterns for the weights that only need another name, with their replacements.
_RENAMES = {
    r"/rec/(?:rnn/)?rhn_cell/depth_(\d+)/W$": r"/cell/R_\1",
    r"/rec/W_re$": "/cell/R",
    r"/rec/(W|b)$": r"/cell/\1",
    r"/(?:rec/)?(?:rec_initial_state/)?initial_var$": "/start",
}

# Each of these finds the first of several weights that are converted together. All of their names
# start with `scope`.
_START_STATE = re.compile(r"(?P<scope>(?P<layer>.*?)/(?:.*/)?initial_)h")
_TF1_GRU = re.compile(r"(?P<scope>(?P<layer>.*)/rec/(?:rnn/)?gru_cell/)gates/kernel")
_TF1_LSTM = re.compile(r"(?P<scope>(?P<layer>.*)/rec/(?:rnn/)?(?:basic_)?lstm_cell/)kernel")


def find_prefix(path: Path) -> Path | None:
    """Returns the prefix of the checkpoint that `path` names, or of which it is one file."""
    prefix = Path(re.sub(r"\.(index|meta|data-\d+-of-\d+)$", "", str(path)))
    if not Path(f"{prefix}.index").is_file():
        return None
    return prefix


def latest_prefix(model: Path) -> Path | None:
    """Returns the last checkpoint that RETURNN saved with this `model` setting."""
    files_by_epoch: dict[int, str] = {}
    for file in glob.glob(f"{glob.escape(str(model))}.*"):
        match = re.fullmatch(r".*\.(\d+)\.index", file)
        if match:
            files_by_epoch.setdefault(int(match[1]), file)
    if not files_by_epoch:
        return None
    last_epoch = max(files_by_epoch)
    return find_prefix(Path(files_by_epoch[last_epoch]))


def read_weights(prefix: Path) -> tuple[Weights, int]:
    """Returns a checkpoint's weights, and the number of updates behind them."""
    arrays = _read_arrays(prefix)
    step = int(arrays.pop("global_step", 0))
    weights = {_renamed(name): array for name, array in arrays.items()}
    for name in list(weights):
        if match := _START_STATE.fullmatch(name):
            _join_start_state(weights, match["scope"], match["layer"])
        elif match := _TF1_GRU.fullmatch(name):
            _convert_gru(weights, match["scope"], match["layer"])
        elif match := _TF1_LSTM.fullmatch(name):
            _convert_lstm(weights, match["scope"], match["layer"])
    _split_joined_lstm_matrices(weights)
    # What is still under "rec" belongs to the layers of a sub-network.
    weights = {name.replace("/rec/", "/", 1): array for name, array in weights.items()}
    return weights, step


def _read_arrays(prefix: Path) -> Weights:
    try:
        reader = tf.train.load_checkpoint(str(prefix))
        return {name: reader.get_tensor(name) for name in reader.get_variable_to_shape_map()}
    except (tf.errors.OpError, ValueError, RuntimeError, IndexError) as error:
        reason = str(error).splitlines()[0][:_MAX_REASON_LENGTH]
        raise DataError(prefix, f"is not a whole checkpoint ({reason}); use another") from None


def _renamed(name: str) -> str:
    for pattern, replacement in _RENAMES.items():
        name = re.sub(pattern, replacement, name)
    return name


def _join_start_state(weights: Weights, scope: str, layer: str) -> None:
    """Joins a trained initial state's h, and an LSTM's c, in the one vector that tfseq has."""
    parts = [weights.pop(f"{scope}h")]
    if f"{scope}c" in weights:
        parts.append(weights.pop(f"{scope}c"))
    weights[f"{layer}/start"] = np.concatenate(parts)


def _convert_gru(weights: Weights, scope: str, layer: str) -> None:
    """Converts TensorFlow 1's GRU, whose kernels have the input's rows and then the state's."""
    kernel = _pop_gru_blocks(weights, scope, "kernel")  # [inputs + units, 3 * units]
    bias = _pop_gru_blocks(weights, scope, "bias")  # [3 * units]
    units = len(bias) // 3
    recurrent = kernel[-units:]
    weights[f"{layer}/cell/W"] = kernel[:-units]
    weights[f"{layer}/cell/b"] = bias
    weights[f"{layer}/cell/R"] = recurrent[:, : 2 * units]  # For the two gates.
    weights[f"{layer}/cell/R_c"] = recurrent[:, 2 * units :]  # For the candidate.


def _pop_gru_blocks(weights: Weights, scope: str, kind: str) -> np.ndarray:
    """Returns a GRU's "kernel" or "bias" with its columns in the order update, reset, candidate."""
    reset, update = np.split(weights.pop(f"{scope}gates/{kind}"), 2, axis=-1)
    candidate = weights.pop(f"{scope}candidate/{kind}")
    # TensorFlow 1's update gate keeps the old state, and tfseq's takes the candidate. The sign
    # turns one into the other, since sigmoid(-x) = 1 - sigmoid(x).
    return np.concatenate([-update, reset, candidate], axis=-1)


def _convert_lstm(weights: Weights, scope: str, layer: str) -> None:
    """Converts TensorFlow 1's LSTM, which has the input gate before the candidate."""
    for old_name, new_name in {"kernel": "W", "bias": "b"}.items():
        blocks = np.split(weights.pop(scope + old_name), _NUM_LSTM_BLOCKS, axis=-1)
        input_gate, candidate, forget_gate, output_gate = blocks
        reordered = [candidate, input_gate, forget_gate, output_gate]
        weights[f"{layer}/cell/{new_name}"] = np.concatenate(reordered, axis=-1)


def _split_joined_lstm_matrices(weights: Weights) -> None:
    """Splits each `W` that has no `R` beside it, and so has the state's rows after the input's."""
    cells = [name.removesuffix("/W") for name in weights if name.endswith("/cell/W")]
    for cell in cells:
        if f"{cell}/R" in weights or f"{cell}/R_0" in weights:
            continue
        joined = weights[f"{cell}/W"]  # [inputs + units, 4 * units]
        units = joined.shape[1] // _NUM_LSTM_BLOCKS
        weights[f"{cell}/W"] = joined[:-units]
        weights[f"{cell}/R"] = joined[-units:]
