"""BERT (Devlin et al., 2019): learned positions, and a norm after each residual sum."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from tfseq.core.structs import Field
from tfseq.pretrained.encoder import Encoder, has_pairs, window_options
from tfseq.pretrained.family import Entries, register_family
from tfseq.pretrained.tuning import Tuning
from tfseq.pretrained.weights import LayerWeights, Tensors, Weights, joined_by_head


@dataclasses.dataclass(frozen=True)
class BlockNames:
    """The names of a block's parts in the model's files. Each follows `prefix` and a number."""

    prefix: str
    query: str
    key: str
    value: str
    attention_out: str
    attention_norm: str
    feed_inner: str
    feed_out: str
    feed_norm: str


@register_family("bert")
class Bert(Encoder):
    """The embeddings of pieces, positions and token types are summed and normalised."""

    config_keys = {
        "layers": "num_hidden_layers",
        "width": "hidden_size",
        "heads": "num_attention_heads",
        "positions": "max_position_embeddings",
        "symbols": "vocab_size",
        "inner": "intermediate_size",
        "activation": "hidden_act",
        "epsilon": "layer_norm_eps",
        "types": "type_vocab_size",
    }
    config_defaults = {"inner": None, "activation": "gelu", "epsilon": 1e-12, "types": 2}
    config_assumed = {
        "position_embedding_type": "absolute",
        "is_decoder": False,
        "is_causal": False,
        "add_cross_attention": False,
    }
    tokenizer_class = "BertTokenizer"

    weight_prefix = "bert."
    pooler = "pooler.dense"
    block_names = BlockNames(
        prefix="encoder.layer.",
        query="attention.self.query",
        key="attention.self.key",
        value="attention.self.value",
        attention_out="attention.output.dense",
        attention_norm="attention.output.LayerNorm",
        feed_inner="intermediate.dense",
        feed_out="output.dense",
        feed_norm="output.LayerNorm",
    )

    def encoder_entries(self, fields: Mapping[str, Field], tuning: Tuning) -> Entries:
        model = self.architecture
        entries = self._embedding_entries(fields)
        for entry in entries.values():
            entry |= tuning.at_level(0)

        windows = window_options(fields, model.max_length)
        entries["positions"] |= windows

        entries |= self.block_entries("norm", tuning, {**windows, "norm": "after"})
        entries["encoder"] = {"class": "copy", "from": f"block{model.layers}"}
        return entries

    def _embedding_entries(self, fields: Mapping[str, Field]) -> Entries:
        """Returns the layers up to `norm`, the normalised sum of the embeddings.

        A token type says which text of a pair a piece is in. Where all pieces have the same type,
        the vector of that type is the bias of `embed`.
        """
        model = self.architecture
        table = {"class": "linear", "n_out": model.width}
        norm = {"class": "layer_norm", "from": "positions", "epsilon": model.epsilon}
        if has_pairs(fields) and model.pair_types and model.types > 1:
            return {
                "embed": {**table, "with_bias": False},
                "types": {**table, "from": "data:segments", "with_bias": False},
                "positions": self.positions_entry(),
                "typed": {"class": "combine", "kind": "add", "from": ["positions", "types"]},
                "norm": {**norm, "from": "typed"},
            }
        return {
            "embed": {**table, "with_bias": model.types > 0},
            "positions": self.positions_entry(),
            "norm": norm,
        }

    def positions_entry(self) -> dict[str, Any]:
        """Returns the layer that adds the vector of each position to `embed`."""
        max_length = self.architecture.positions
        return {"class": "learned_positions", "from": "embed", "max_length": max_length}

    def encoder_weights(self, tensors: Tensors) -> LayerWeights:
        model = self.architecture
        tensors.check_blocks(self.block_names.prefix, model.layers)

        table = tensors.get("embeddings.word_embeddings.weight", model.symbols, model.width)
        yield "embed", {"W": table}
        yield "positions", self.positions_weights(tensors)
        if model.types:
            types = tensors.get("embeddings.token_type_embeddings.weight", model.types, model.width)
            # A network has only one of these two, as `_embedding_entries` has chosen.
            yield "embed", {"b": types[0]}
            yield "types", {"W": types[:2]}
        yield "norm", tensors.norm("embeddings.LayerNorm", model.width)

        for number in range(model.layers):
            yield from self._block_weights(tensors, number)
        tensors.check_all_read(
            prefixes=("embeddings.", "encoder.", self.block_names.prefix),
            buffers=r"embeddings\.(position_ids|token_type_ids)",
        )

    def positions_weights(self, tensors: Tensors) -> Weights:
        """Returns the weights of the layer `positions`."""
        model = self.architecture
        name = "embeddings.position_embeddings.weight"
        return {"W": tensors.get(name, model.positions, model.width)}

    def _block_weights(self, tensors: Tensors, number: int) -> LayerWeights:
        names = self.block_names
        width = self.architecture.width
        inner = self.architecture.inner
        stored = f"{names.prefix}{number}."
        attention = f"block{number + 1}/attention_0"
        feed = f"block{number + 1}/feed_0"

        query = tensors.linear(stored + names.query, width, width)
        key = tensors.linear(stored + names.key, width, width)
        value = tensors.linear(stored + names.value, width, width)
        yield f"{attention}/inner", joined_by_head([query, key, value], self.architecture.heads)
        yield f"{attention}/out", tensors.linear(stored + names.attention_out, width, width)
        yield f"{attention}/norm", tensors.norm(stored + names.attention_norm, width)
        yield f"{feed}/inner", tensors.linear(stored + names.feed_inner, width, inner)
        yield f"{feed}/out", tensors.linear(stored + names.feed_out, inner, width)
        yield f"{feed}/norm", tensors.norm(stored + names.feed_norm, width)
