"""The shape of a pretrained model, and the entries of the network dict that compute it."""

import dataclasses
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from tfseq.core.errors import ConfigError
from tfseq.core.options import Count, NonNegative, Range, Rate, Size
from tfseq.core.structs import Field

Entries = dict[str, dict[str, Any]]


@dataclasses.dataclass(frozen=True)
class PretrainedOptions:
    """The setting `pretrained_opts`."""

    revision: str | None = None  # A branch, tag or commit on the hub.
    dropout: Rate = 0.1
    frozen: Count | Literal["all"] = 0  # The embeddings and so many blocks less one do not train.
    layer_decay: Annotated[float, Range(1e-3, 1.001)] = 1.0  # A block's rate, over the next one's.
    rate: Annotated[float, Range(0)] | Literal["auto"] = 1.0  # The last block's multiplier.
    spare_embeddings: bool = False  # Whether the model may have more embeddings than pieces.


@dataclasses.dataclass(frozen=True)
class Architecture:
    """A run stores it as JSON, so a new field needs a default that leaves stored runs alone."""

    family: str
    layers: Annotated[int, Range(1, 1025)]
    width: Size
    heads: Size
    positions: Annotated[int, Range(8)]  # Those that a text can use.
    symbols: Annotated[int, Range(1, 1 << 24)]
    inner: Size
    activation: str
    epsilon: NonNegative
    types: Count  # The rows of the table of token types.
    max_length: Annotated[int, Range(8)]  # The positions that it was made for.
    head: Literal["single", "multiple", "number", "tags"] | None = None
    labels: list[str] | None = None
    pooling: str = "mean"
    unit_length: bool = False  # Whether sentence vectors are scaled to length 1.
    truncate_dim: Size | None = None  # The features that sentence vectors keep after that.
    sigmoid: bool = False  # Whether a sigmoid follows a head for a number.
    padding_id: Count | None = None  # The id that RoBERTa's positions do not count.
    takes_pairs: bool = True  # Whether its tokenizer frames a pair in a way that tfseq can.
    pair_types: bool = True  # Whether the second text of a pair has the token type 1.

    @property
    def causal(self) -> bool:
        return self.family == "gpt2"

    def entries(self, fields: Mapping[str, Field], options: PretrainedOptions) -> Entries:
        """Returns layers up to `encoder`, and those that lead from there to the data's targets."""
        frozen = self.layers + 1 if options.frozen == "all" else options.frozen
        if frozen > self.layers + 1:
            problem = f"is {frozen}, but the model has its embeddings and {self.layers} blocks"
            raise ConfigError("pretrained_opts.frozen", f"{problem}; lower it")

        if "segments" in fields and not self.takes_pairs:
            problem = "is set, but tfseq cannot compute the tokenizer's post_processor for pairs"
            raise ConfigError("train.pair_column", f"{problem}; use another model")

        # Wider and deeper models need smaller steps: 0.1 for MiniLM, and 0.025 for BERT-base.
        top = (
            min(0.25, 230.4 / (self.width * self.layers))
            if options.rate == "auto"
            else options.rate
        )

        def tuned(level: int) -> dict[str, Any]:
            factor = top * options.layer_decay ** (self.layers - level)
            own = {"updater_opts": {"learning_rate_multiplier": float(f"{factor:.6g}")}}
            return {"trainable": False} if level < frozen else own if factor != 1 else {}

        tags = "positions" in fields
        span = {"span": self.max_length} if tags else {}
        found = {name: x | tuned(0) for name, x in self._embeddings("segments" in fields).items()}
        found["positions"] |= span
        block = {"class": "transformer", "num_layers": 1, "num_heads": self.heads, **span}
        block |= dict(ff_dim=self.inner, activation=self.activation, epsilon=self.epsilon)
        block |= dict.fromkeys(["block_dropout", "attention_dropout"], options.dropout)
        causal = dict(attention_left_only=True, window=self.positions, last_norm=False)
        block |= causal if self.causal else {"norm": "after"}
        for level in range(1, self.layers + 1):
            drop = {"dropout": options.dropout, "dropout_axis": "*"} if level == 1 else {}
            found[f"block{level}"] = {**block, "from": [*found][-1], **drop, **tuned(level)}
        norm = {"class": "layer_norm", "epsilon": self.epsilon, **tuned(self.layers)}
        found["encoder"] = {**(norm if self.causal else {"class": "copy"}), "from": [*found][-1]}
        if tags:
            found["words"] = {"class": "gather", "from": "encoder", "position": "data:positions"}
        if fields["classes"].time:
            return found
        return found | self._pooling(tuned(self.layers), "segments" in fields)

    def _embeddings(self, pairs: bool) -> Entries:
        """Where all tokens have one type, its vector is the bias of `embed`."""
        typed = pairs and self.pair_types and self.types > 1
        table = {"class": "linear", "n_out": self.width}
        found: Entries = {"embed": {**table, "with_bias": bool(self.types) and not typed}}
        if typed:
            found["types"] = {**table, "from": "data:segments", "with_bias": False}
        found["positions"] = {"class": "learned_positions", "from": "embed"}
        found["positions"]["max_length"] = self.positions
        if self.padding_id is not None:
            found["positions"] |= {"class": "roberta_positions", "ids": "data:data"}
            found["positions"]["padding_id"] = self.padding_id
        if typed:
            found["typed"] = {"class": "combine", "kind": "add", "from": ["positions", "types"]}
        if not self.causal:
            found["norm"] = {"class": "layer_norm", "from": [*found][-1], "epsilon": self.epsilon}
        return found

    def _pooling(self, tuned: dict[str, Any], pairs: bool) -> Entries:
        """`sentence` is a text's vector, and `pooled` is what a head reads."""
        reduce = {"class": "reduce", "from": "encoder"}
        found: Entries = {"reduced": {**reduce, "mode": self.pooling}}
        scaled = {"class": "activation", "activation": "unit_length"} if self.unit_length else {}
        sentence: dict[str, Any] = {"class": "copy", **scaled, "from": "reduced"}
        if self.truncate_dim and self.truncate_dim < self.width:
            found["untruncated"] = sentence
            sentence = {"class": "slice", "from": "untruncated", "axis": "F"}
            sentence["slice_end"] = self.truncate_dim
        found["sentence"] = {**sentence, "is_output_layer": True}
        found["pooled"] = {"class": "copy", "from": "reduced", "is_output_layer": True}
        if self.head not in (None, "tags"):
            found["first"] = {**reduce, "mode": "first"}
            found["pooled"] = {"class": "linear", "from": "first", "n_out": self.width, **tuned}
            found["pooled"]["activation"] = "relu" if self.family == "distilbert" else "tanh"
        elif pairs:
            found["compared"] = {"class": "compare_pair", "from": "encoder"}
            found["compared"]["segments"] = "data:segments"
            found["pooled"]["from"] = ["reduced", "compared"]
        return found
