"""Reads a model's safetensors files, and checks each tensor before a layer gets it."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401  It lets NumPy hold bfloat16.
import numpy as np
import safetensors

from tfseq.core.errors import DataError
from tfseq.pretrained.files import ModelFiles, reading

Weights = dict[str, np.ndarray]  # Weights of one layer, by name, such as "W" and "b".
LayerWeights = Iterator[tuple[str, Weights]]  # Each with the path of its layer.

_FLOAT_TYPES = ("F16", "BF16", "F32", "F64")
_SHARD_INDEX = "model.safetensors.index.json"


class Tensors:
    """The tensors of a model, by their names without `prefix`. Each is read on request.

    A `folder`, which ends in a slash, gives those of one of the model's modules.
    """

    def __init__(self, files: ModelFiles, prefix: str, folder: str = "") -> None:
        self._files = files
        paths = _weight_files(files, folder)
        self._place = paths[0] if len(paths) == 1 else files.name
        self._stored: dict[str, tuple[Any, str]] = {}  # A name -> the open file, and its key there.
        self._read: set[str] = set()
        for path in paths:
            try:
                file = safetensors.safe_open(path, "numpy")
            except (safetensors.SafetensorError, OSError) as error:
                raise DataError(path, f"is cut or damaged ({error}); fetch it again") from None
            for key in file.keys():  # noqa: SIM118  It is no dict.
                name = key.removeprefix(prefix)
                # Older files have these names for the weights of a norm.
                name = name.replace(".gamma", ".weight").replace(".beta", ".bias")
                self._stored[name] = (file, key)

    def of_module(self, folder: str) -> "Tensors":
        """Returns the tensors that a module of Sentence Transformers keeps in its subfolder."""
        return Tensors(self._files, "", f"{folder}/")

    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Returns the shape of every stored tensor."""
        shapes = {}
        for name, (file, key) in self._stored.items():
            shapes[name] = tuple(file.get_slice(key).get_shape())
        return shapes

    def get(self, name: str, *shape: int) -> np.ndarray:
        """Returns a tensor as float32, or refuses it if it does not have this shape."""
        if name not in self._stored:
            raise DataError(self._place, f"lacks the tensor {name}; fetch the model again")
        file, key = self._stored[name]
        header = file.get_slice(key)
        if tuple(header.get_shape()) != shape:
            problem = f"{name} has the shape {header.get_shape()}, but config.json implies"
            raise DataError(self._place, f"{problem} {list(shape)}; use files of one model")
        if header.get_dtype() not in _FLOAT_TYPES:
            problem = f"{name} is of type {header.get_dtype()}"
            raise DataError(self._place, f"{problem}; use unquantised weights")

        with np.errstate(over="ignore"):  # An overflow gives infinity, which is refused below.
            tensor = file.get_tensor(key).astype(np.float32, copy=False)
        if not np.isfinite(tensor).all():
            problem = f"{name} holds NaN or infinity, so the model is damaged or has diverged"
            raise DataError(self._place, f"{problem}; use other weights")
        self._read.add(name)
        return tensor

    def linear(self, name: str, n_in: int, n_out: int, with_bias: bool = True) -> Weights:
        """Reads a `torch.nn.Linear`. Its matrix is [n_out, n_in], and tfseq's is the transpose."""
        weights = {"W": self.get(f"{name}.weight", n_out, n_in).T}
        if with_bias:
            weights["b"] = self.get(f"{name}.bias", n_out)
        return weights

    def rms_norm(self, name: str, width: int) -> Weights:
        return {"scale": self.get(f"{name}.weight", width)}

    def norm(self, name: str, width: int) -> Weights:
        """Reads a `torch.nn.LayerNorm`."""
        return {"scale": self.get(f"{name}.weight", width), "bias": self.get(f"{name}.bias", width)}

    def check_blocks(self, prefix: str, count: int) -> None:
        """Refuses files with another count of blocks, whose names are `prefix` and a number."""
        numbers = set()
        for name in self._stored:
            match = re.match(re.escape(prefix) + r"(\d+)\.", name)
            if match:
                numbers.add(match[1])
        if len(numbers) != count:
            problem = f"holds {len(numbers)} layers, but config.json has {count}"
            raise DataError(self._place, f"{problem}; use files of one model")

    def check_tied(self, name: str, embeddings: np.ndarray) -> None:
        """Refuses a stored output matrix that differs from the embeddings."""
        if name not in self._stored:
            return
        if not np.array_equal(self.get(name, *embeddings.shape), embeddings):
            problem = f"{name} differs from the embeddings, but tfseq ties the two"
            raise DataError(self._place, f"{problem}; use a model with tied weights")

    def check_all_read(self, prefixes: tuple[str, ...], buffers: str) -> None:
        """Refuses a tensor that would take part in the model's results, but was never asked for.

        Args:
            prefixes: How the names of the embeddings and the blocks begin. Other tensors belong to
                heads, which may go unused.
            buffers: A pattern for the names of tensors that are no weights, such as masks.
        """
        for name in self._stored:
            is_weight = name.startswith(prefixes) and not re.fullmatch(buffers, name)
            if is_weight and name not in self._read:
                problem = f"holds the tensor {name}, for which config.json has no place"
                raise DataError(self._place, f"{problem}; use files of one model")


def with_full_names(layers: LayerWeights) -> Iterator[tuple[str, np.ndarray]]:
    """Yields each weight under a name such as "embed/W"."""
    for layer, weights in layers:
        for name, array in weights.items():
            yield f"{layer}/{name}", array


def joined_by_head(projections: Sequence[Weights], groups: int, name: str = "QKV") -> Weights:
    """Returns the weights `name` of an attention layer, from a dense layer for each of its roles.

    The roles are such as queries, keys and values. tfseq has their shares of the first of `groups`
    heads of keys, then their shares of the second, and so on.
    """

    def regrouped(key: str) -> np.ndarray:
        parts = [projection[key] for projection in projections]
        by_group = [part.reshape(*part.shape[:-1], groups, -1) for part in parts]
        return np.concatenate(by_group, axis=-1).reshape(*parts[0].shape[:-1], -1)

    weights = {name: regrouped("W")}
    if "b" in projections[0]:
        weights[f"b_{name}"] = regrouped("b")
    return weights


def _weight_files(files: ModelFiles, folder: str) -> list[Path]:
    """Returns the one file of weights, or the shards that an index lists."""
    if files.find("adapter_config.json"):
        problem = "has adapter_config.json, and tfseq cannot apply an adapter"
        raise DataError(files.name, f"{problem}; merge it into the weights, and save those")
    single_file = files.find(f"{folder}model.safetensors")
    if single_file:
        return [single_file]
    index = files.json(folder + _SHARD_INDEX)
    if not index:
        problem = f"has no {folder}model.safetensors, and tfseq never opens pickled weights"
        fix = "save the model as safetensors"
        raise DataError(files.name, f"{problem} such as pytorch_model.bin; {fix}")
    with reading(files.place(folder + _SHARD_INDEX)):
        shards = sorted(set(index["weight_map"].values()))
        return [files.required(folder + shard) for shard in shards]
