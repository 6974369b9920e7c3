"""Reads safetensors files, and arranges their tensors as the weights of tfseq's layers."""

import re
from collections.abc import Iterator
from typing import Any

import ml_dtypes  # noqa: F401  It lets NumPy hold bfloat16.
import numpy as np
import safetensors

from tfseq.core.errors import DataError
from tfseq.pretrained.architecture import Architecture
from tfseq.pretrained.files import ModelFiles, reading

Weights = Iterator[tuple[str, np.ndarray]]

_PREFIX = r"^(bert|roberta|distilbert|transformer(?!\.layer))\."
_PARTS = "attention_0/out attention_0/norm feed_0/inner feed_0/out feed_0/norm".split()
# The prefix of block n, its projections of queries, keys and values, and the names of _PARTS.
_BLOCKS = {
    "bert": (
        "encoder.layer.{}.",
        "attention.self.query attention.self.key attention.self.value",
        "attention.output.dense attention.output.LayerNorm intermediate.dense output.dense "
        "output.LayerNorm",
    ),
    "distilbert": (
        "transformer.layer.{}.",
        "attention.q_lin attention.k_lin attention.v_lin",
        "attention.out_lin sa_layer_norm ffn.lin1 ffn.lin2 output_layer_norm",
    ),
    "gpt2": ("h.{}.", "attn.c_attn", "attn.c_proj ln_1 mlp.c_fc mlp.c_proj ln_2"),
}
_BLOCKS["roberta"] = _BLOCKS["bert"]
_POOLED = {"bert": "pooler.dense", "distilbert": "pre_classifier", "roberta": "classifier.dense"}
# A tensor of the embeddings or the blocks takes part in every result, unless it is a buffer.
_BODY = r"(embeddings|encoder|transformer|h)\."
_BUFFER = r"embeddings\.(position_ids|token_type_ids)|h\.\d+\.attn\.(masked_)?bias"


class Tensors:
    """The tensors of a model, without its prefix. Each is read when it is asked for."""

    def __init__(self, files: ModelFiles) -> None:
        if files.find("adapter_config.json"):
            problem = "has adapter_config.json, and tfseq cannot apply an adapter"
            raise DataError(files.name, f"{problem}; merge it into the weights, and save those")
        self._read: set[str] = set()
        if whole := files.find("model.safetensors"):
            paths = [whole]
        elif index := files.json("model.safetensors.index.json"):
            with reading(f"{files.name}/model.safetensors.index.json"):
                paths = [files.required(name) for name in sorted({*index["weight_map"].values()})]
        else:
            problem = "has no model.safetensors, and tfseq never opens pickled weights"
            fix = "such as pytorch_model.bin; save the model as safetensors"
            raise DataError(files.name, f"{problem} {fix}")
        self._place, self._stored = paths[0] if whole else files.name, dict[str, Any]()
        for path in paths:
            try:
                file = safetensors.safe_open(path, "numpy")
            except (safetensors.SafetensorError, OSError) as error:
                raise DataError(path, f"is cut or damaged ({error}); fetch it again") from None
            for key in file.keys():  # noqa: SIM118  It is no dict.
                name = (
                    re.sub(_PREFIX, "", key).replace(".gamma", ".weight").replace(".beta", ".bias")
                )
                self._stored[name] = file, key

    def get(self, name: str, *shape: int) -> np.ndarray:
        """Returns float32 of this shape."""
        if name not in self._stored:
            raise DataError(self._place, f"lacks the tensor {name}; fetch the model again")
        file, key = self._stored[name]
        about = file.get_slice(key)
        found, kind = about.get_shape(), about.get_dtype()
        if tuple(found) != shape:
            problem = f"{name} has the shape {found}, but config.json implies {list(shape)}"
            raise DataError(self._place, f"{problem}; use files of one model")
        if kind not in ("F16", "BF16", "F32", "F64"):
            raise DataError(self._place, f"{name} is of type {kind}; use unquantised weights")
        with np.errstate(over="ignore"):
            tensor = file.get_tensor(key).astype(np.float32, copy=False)
        if not np.isfinite(tensor).all():
            problem = f"{name} holds NaN or infinity, so the model is damaged or has diverged"
            raise DataError(self._place, f"{problem}; use other weights")
        self._read.add(name)
        return tensor

    def check_blocks(self, prefix: str, count: int) -> None:
        """`prefix` has {} for the number of a block."""
        pattern = re.escape(prefix).replace(r"\{\}", r"(\d+)")
        numbers = {match[1] for name in self._stored if (match := re.match(pattern, name))}
        if len(numbers) != count:
            problem = f"holds {len(numbers)} layers, but config.json has {count}"
            raise DataError(self._place, f"{problem}; use files of one model")

    def check_tied(self, name: str, embeddings: np.ndarray) -> None:
        """In transformers, an output matrix that is stored wins over the embeddings."""
        if name not in self._stored:
            return
        if not np.array_equal(self.get(name, *embeddings.shape), embeddings):
            problem = f"{name} differs from the embeddings, but tfseq's GPT-2 ties the two"
            raise DataError(self._place, f"{problem}; use a model with tied weights")

    def check_all_read(self) -> None:
        for name in self._stored:
            if re.match(_BODY, name) and name not in self._read and not re.fullmatch(_BUFFER, name):
                problem = f"holds the tensor {name}, for which config.json has no place"
                raise DataError(self._place, f"{problem}; use files of one model")


def layer_weights(tensors: Tensors, model: Architecture) -> Weights:
    """Yields the weights of all that `Architecture.entries` may hold, and of the "head"."""
    width = model.width

    def dense(name: str, n_in: int, n_out: int) -> tuple[np.ndarray, np.ndarray]:
        shape = (n_in, n_out) if model.causal else (n_out, n_in)
        matrix = tensors.get(f"{name}.weight", *shape)
        return matrix if model.causal else matrix.T, tensors.get(f"{name}.bias", n_out)

    def linear(layer: str, name: str, n_in: int = width, n_out: int = width) -> Weights:
        return zip((f"{layer}/W", f"{layer}/b"), dense(name, n_in, n_out), strict=True)

    def norm(layer: str, name: str) -> Weights:
        yield f"{layer}/scale", tensors.get(f"{name}.weight", width)
        yield f"{layer}/bias", tensors.get(f"{name}.bias", width)

    words, places = ("wte", "wpe")
    if not model.causal:
        words, places = (f"embeddings.{x}_embeddings" for x in ("word", "position"))
    prefix, projections, others = (text.split() for text in _BLOCKS[model.family])
    tensors.check_blocks(prefix[0], model.layers)
    embeddings = tensors.get(f"{words}.weight", model.symbols, width)
    if model.causal:
        tensors.check_tied("lm_head.weight", embeddings)
    yield "embed/W", embeddings
    if model.padding_id is None:
        yield "positions/W", tensors.get(f"{places}.weight", model.positions, width)
    else:
        first = model.padding_id + 1
        table = tensors.get(f"{places}.weight", first + model.positions, width)
        yield "positions/W", table[first:]
        yield "positions/padding", table[model.padding_id]
    if model.types:
        types = tensors.get("embeddings.token_type_embeddings.weight", model.types, width)
        yield from {"embed/b": types[0], "types/W": types[:2]}.items()
    yield from norm(*(("encoder", "ln_f") if model.causal else ("norm", "embeddings.LayerNorm")))
    sizes = {"feed_0/inner": (width, model.inner), "feed_0/out": (model.inner, width)}
    for number in range(model.layers):
        block, layer = prefix[0].format(number), f"block{number + 1}"
        found = [dense(block + x, width, 3 * width // len(projections)) for x in projections]
        for name, parts in zip(("QKV", "b_QKV"), zip(*found, strict=True), strict=True):
            joined = np.concatenate(parts, -1)  # [q | k | v], and tfseq has that head by head.
            by_head = joined.reshape(-1, 3, model.heads, width // model.heads).swapaxes(1, 2)
            yield f"{layer}/attention_0/inner/{name}", by_head.reshape(joined.shape)
        for part, name in zip(_PARTS, others, strict=True):
            names = f"{layer}/{part}", block + name
            yield from norm(*names) if "norm" in part else linear(*names, *sizes.get(part, ()))
    tensors.check_all_read()
    if model.labels:
        if model.head != "tags":
            yield from linear("pooled", _POOLED[model.family])
        inner = model.head != "tags" and model.family == "roberta"
        yield from linear("head", "classifier" + ".out_proj" * inner, width, len(model.labels))
