"""Llama (Touvron et al., 2023): rotary positions, RMS norms, SwiGLU, and shared keys."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from tfseq.core.errors import DataError, show
from tfseq.core.options import Size
from tfseq.core.structs import Field
from tfseq.pretrained.architecture import Architecture
from tfseq.pretrained.config import ModelConfig
from tfseq.pretrained.family import Entries, register_family
from tfseq.pretrained.files import check_assumed
from tfseq.pretrained.language_model import LanguageModel
from tfseq.pretrained.tuning import Tuning
from tfseq.pretrained.weights import LayerWeights, Tensors, joined_by_head

_DEFAULT_BASE = 10000.0


@dataclasses.dataclass(frozen=True, kw_only=True)
class LlamaArchitecture(Architecture):
    """The further settings of this family.

    Attributes:
        key_value_heads: The heads of keys and values, each of which several heads of queries share.
        head_dim: The width of each head.
        rotary: The option of that name for the blocks.
        tied: Whether the output's matrix is the table of embeddings.
    """

    key_value_heads: Size
    head_dim: Size
    rotary: dict[str, Any]
    tied: bool


@register_family("llama")
class Llama(LanguageModel):
    """It has no biases, and a norm before each part of a block.

    Attributes:
        block_options: The options of the blocks in which a variant of this family differs.
    """

    architecture: LlamaArchitecture
    architecture_class = LlamaArchitecture
    config_keys = {
        "layers": "num_hidden_layers",
        "width": "hidden_size",
        "heads": "num_attention_heads",
        "key_value_heads": "num_key_value_heads",
        "head_dim": "head_dim",
        "positions": "max_position_embeddings",
        "symbols": "vocab_size",
        "inner": "intermediate_size",
        "activation": "hidden_act",
        "epsilon": "rms_norm_eps",
        "tied": "tie_word_embeddings",
    }
    config_defaults: ClassVar[Mapping[str, Any]] = {
        "key_value_heads": None,
        "head_dim": None,
        "activation": "silu",
        "epsilon": 1e-6,
        "tied": False,
    }
    config_assumed: ClassVar[Mapping[str, Any]] = {
        "attention_bias": False,
        "mlp_bias": False,
        "partial_rotary_factor": 1,
        "is_causal": True,
    }
    tokenizer_class = "TokenizersBackend"
    weight_prefix = "model."
    block_options: ClassVar[Mapping[str, Any]] = {}

    @classmethod
    def read_config(cls, config: ModelConfig) -> dict[str, Any]:
        values = super().read_config(config)
        values["key_value_heads"] = values["key_value_heads"] or values["heads"]
        values["head_dim"] = values["head_dim"] or values["width"] // values["heads"]
        values["rotary"] = _rotary_options(config, values["positions"])
        return values

    def check_sizes(self, config: ModelConfig) -> None:
        model = self.architecture
        if model.heads % model.key_value_heads:
            problem = f"num_key_value_heads is {model.key_value_heads}, which does not divide"
            raise DataError(config.place, f"{problem} {model.heads}; use the model's own config")

    def num_weights(self) -> int:
        model = self.architecture
        num_tables = 1 if model.tied else 2
        attention_width = 2 * (model.heads + model.key_value_heads) * model.head_dim
        per_block = model.width * (attention_width + 3 * model.inner)
        return num_tables * model.symbols * model.width + model.layers * per_block

    def entries(self, fields: Mapping[str, Field], tuning: Tuning) -> Entries:
        model = self.architecture
        embed = {"class": "linear", "n_out": model.width, "with_bias": False}
        options = {
            "attention_left_only": True,
            "max_length": model.max_length,
            "rotary": model.rotary,
            "num_key_value_heads": model.key_value_heads,
            "head_dim": model.head_dim,
            "gated": True,
            "norm_class": "rms_norm",
            "last_norm": False,
            "with_bias": False,
            **self.block_options,
        }
        entries = {"embed": embed | tuning.at_level(0)}
        entries |= self.block_entries("embed", tuning, options)
        entries["encoder"] = {
            "class": "rms_norm",
            "epsilon": model.epsilon,
            **tuning.at_level(model.layers),
            "from": f"block{model.layers}",
        }
        entries["output"] = self.output_entry(tuning, model.tied)
        return entries

    def weights(self, tensors: Tensors) -> LayerWeights:
        model = self.architecture
        tensors.check_blocks("layers.", model.layers)
        embeddings = tensors.get("embed_tokens.weight", model.symbols, model.width)
        yield "embed", {"W": embeddings}
        if model.tied:
            tensors.check_tied("lm_head.weight", embeddings)
        else:
            yield "output", {"W": tensors.get("lm_head.weight", model.symbols, model.width)}
        yield "encoder", tensors.rms_norm("norm", model.width)
        for number in range(model.layers):
            yield from self.block_weights(tensors, f"layers.{number}", f"block{number + 1}")
        tensors.check_all_read(prefixes=("layers.",), buffers=r".*\.rotary_emb\.inv_freq")

    def block_weights(self, tensors: Tensors, stored: str, block: str) -> LayerWeights:
        """Yields the weights of the layer `block`, whose names in the files begin with `stored`."""
        model = self.architecture
        width = model.width
        query_width = model.heads * model.head_dim
        key_width = model.key_value_heads * model.head_dim
        with_bias = self.block_options.get("with_bias") == "projections"
        projections = []
        for name, n_out in [("q", query_width), ("k", key_width), ("v", key_width)]:
            path = f"{stored}.self_attn.{name}_proj"
            projections.append(tensors.linear(path, width, n_out, with_bias))
        out = tensors.linear(f"{stored}.self_attn.o_proj", query_width, width, with_bias=False)
        yield f"{block}/attention_0/inner", joined_by_head(projections, model.key_value_heads)
        yield f"{block}/attention_0/out", out
        yield f"{block}/attention_0/norm", tensors.rms_norm(f"{stored}.input_layernorm", width)

        gate = tensors.linear(f"{stored}.mlp.gate_proj", width, model.inner, with_bias=False)
        up = tensors.linear(f"{stored}.mlp.up_proj", width, model.inner, with_bias=False)
        down = tensors.linear(f"{stored}.mlp.down_proj", model.inner, width, with_bias=False)
        yield f"{block}/feed_0/inner", {"W": np.hstack([gate["W"], up["W"]])}
        yield f"{block}/feed_0/out", down
        yield f"{block}/feed_0/norm", tensors.rms_norm(f"{stored}.post_attention_layernorm", width)


def _rotary_options(config: ModelConfig, positions: int) -> dict[str, Any]:
    """Reads `rope_parameters`, or the `rope_theta` and `rope_scaling` of older files."""
    rope = config.settings.get("rope_scaling") or config.settings.get("rope_parameters") or {}
    kind = rope.get("rope_type", rope.get("type", "default"))
    check_assumed(config.place, rope, {"partial_rotary_factor": 1, "truncate": True})
    options = {"base": rope.get("rope_theta", config.settings.get("rope_theta", _DEFAULT_BASE))}
    if kind == "default":
        return options
    if kind not in ("linear", "llama3", "yarn"):
        problem = f"has the rope_type {show(kind)}; those that work are linear, llama3 and yarn"
        raise DataError(config.place, problem)
    options |= {"scaling": kind, "factor": rope["factor"]}
    if kind == "linear":
        return options
    options["original_length"] = rope.get("original_max_position_embeddings", positions)
    if kind == "llama3":
        options["few_turns"] = rope["low_freq_factor"]
        options["many_turns"] = rope["high_freq_factor"]
        return options
    check_assumed(config.place, rope, {"mscale": 0, "mscale_all_dim": 0})
    options["few_turns"] = rope.get("beta_slow") or 1
    options["many_turns"] = rope.get("beta_fast") or 32
    options["magnitude"] = rope.get("attention_factor") or 1 + 0.1 * math.log(rope["factor"])
    return options
