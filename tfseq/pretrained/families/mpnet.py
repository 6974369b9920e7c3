"""MPNet (Song et al., 2020): RoBERTa, whose attention also has a bias for each distance."""

from collections.abc import Mapping
from typing import Any

from tfseq.core.structs import Field
from tfseq.pretrained.families.bert import Bert, BlockNames
from tfseq.pretrained.families.roberta import Roberta
from tfseq.pretrained.family import Entries, register_family
from tfseq.pretrained.tuning import Tuning
from tfseq.pretrained.weights import LayerWeights, Tensors

# `transformers` computes with these values, whatever config.json says.
_NUM_BUCKETS = 32
_PADDING_ID = 1


@register_family("mpnet")
class MPNet(Roberta):
    """All blocks share the one table of biases in the layer `distances`. It has no token types."""

    config_keys = {field: key for field, key in Bert.config_keys.items() if field != "types"}
    config_defaults = {**Bert.config_defaults, "types": 0, "padding_id": _PADDING_ID}
    config_assumed = {"relative_attention_num_buckets": _NUM_BUCKETS}
    tokenizer_class = "MPNetTokenizer"

    weight_prefix = "mpnet."
    block_names = BlockNames(
        prefix="encoder.layer.",
        query="attention.attn.q",
        key="attention.attn.k",
        value="attention.attn.v",
        attention_out="attention.attn.o",
        attention_norm="attention.LayerNorm",
        feed_inner="intermediate.dense",
        feed_out="output.dense",
        feed_norm="output.LayerNorm",
    )

    def encoder_entries(self, fields: Mapping[str, Field], tuning: Tuning) -> Entries:
        distances = {
            "class": "distance_bias",
            "from": "norm",
            "num_heads": self.architecture.heads,
            "num_buckets": _NUM_BUCKETS,
        }
        entries = super().encoder_entries(fields, tuning)
        entries["distances"] = distances | tuning.at_level(0)
        return entries

    def block_entries(
        self, first_input: str, tuning: Tuning, options: dict[str, Any], count: int | None = None
    ) -> Entries:
        return super().block_entries(first_input, tuning, {**options, "bias": "distances"}, count)

    def encoder_weights(self, tensors: Tensors) -> LayerWeights:
        name = "encoder.relative_attention_bias.weight"
        yield "distances", {"W": tensors.get(name, _NUM_BUCKETS, self.architecture.heads)}
        yield from super().encoder_weights(tensors)
