"""Reads RETURNN's checkpoints as weights with tfseq's names."""

import glob
import re
from pathlib import Path

import numpy as np
import tensorflow as tf

from tfseq.core.errors import DataError

_RENAMES = (
    (r"/rec/(?:rnn/)?rhn_cell/depth_(\d+)/W$", r"/cell/R_\1"),
    (r"/rec/W_re$", "/cell/R"),
    (r"/rec/(W|b)$", r"/cell/\1"),
    (r"/(?:rec/)?(?:rec_initial_state/)?initial_var$", "/start"),
)


def find_prefix(path: Path) -> Path | None:
    """Returns the prefix of the checkpoint that `path` names, or of which it is one file."""
    prefix = Path(re.sub(r"\.(index|meta|data-\d+-of-\d+)$", "", str(path)))
    return prefix if Path(f"{prefix}.index").is_file() else None


def latest_prefix(model: Path) -> Path | None:
    """Returns the last checkpoint that RETURNN saved with this `model` setting."""
    files = glob.glob(f"{glob.escape(str(model))}.*")
    found = (re.fullmatch(r".*\.(\d+)\.index", file) for file in files)
    last = max(filter(None, found), key=lambda match: int(match[1]), default=None)
    return find_prefix(Path(last[0])) if last else None


def read_weights(prefix: Path) -> tuple[dict[str, np.ndarray], int]:
    """Returns the weights and the step."""
    try:
        reader = tf.train.load_checkpoint(str(prefix))
        arrays = {name: reader.get_tensor(name) for name in reader.get_variable_to_shape_map()}
    except (tf.errors.OpError, ValueError, RuntimeError, IndexError) as error:
        reason = str(error).splitlines()[0][:200]
        raise DataError(prefix, f"is not a whole checkpoint ({reason}); use another") from None
    step, weights = int(arrays.pop("global_step", 0)), {}
    for name, array in arrays.items():
        for pattern, replacement in _RENAMES:
            name = re.sub(pattern, replacement, name)
        weights[name] = array
    for name in list(weights):
        if match := re.fullmatch(r"((.*?)/(?:.*/)?initial_)h", name):
            parts = [weights.pop(match[1] + part) for part in "hc" if match[1] + part in weights]
            weights[f"{match[2]}/start"] = np.concatenate(parts)
        elif match := re.fullmatch(r"((.*)/rec/(?:rnn/)?gru_cell/)gates/kernel", name):
            weights.update(_gru(weights, match[1], f"{match[2]}/cell/"))
        elif match := re.fullmatch(r"((.*)/rec/(?:rnn/)?(?:basic_)?lstm_cell/)kernel", name):
            for old, new in (("kernel", "W"), ("bias", "b")):
                i, g, f, o = np.split(weights.pop(match[1] + old), 4, axis=-1)
                weights[f"{match[2]}/cell/{new}"] = np.concatenate([g, i, f, o], axis=-1)
    for cell in [name.removesuffix("W") for name in weights if name.endswith("/cell/W")]:
        if not {f"{cell}R", f"{cell}R_0"} & weights.keys():  # One matrix holds both.
            joined = weights[f"{cell}W"]
            weights[f"{cell}W"], weights[f"{cell}R"] = np.split(joined, [-joined.shape[1] // 4])
    return {name.replace("/rec/", "/", 1): array for name, array in weights.items()}, step


def _gru(weights: dict[str, np.ndarray], old: str, new: str) -> dict[str, np.ndarray]:
    """TensorFlow 1's cell has the reset gate first, and its update gate keeps the old state."""

    def joined(kind: str) -> np.ndarray:
        r, u = np.split(weights.pop(f"{old}gates/{kind}"), 2, axis=-1)
        return np.concatenate([-u, r, weights.pop(f"{old}candidate/{kind}")], axis=-1)

    kernel, bias = joined("kernel"), joined("bias")
    n = len(bias) // 3
    parts = {"W": kernel[:-n], "b": bias, "R": kernel[-n:, : 2 * n], "R_c": kernel[-n:, 2 * n :]}
    return {new + name: array for name, array in parts.items()}
