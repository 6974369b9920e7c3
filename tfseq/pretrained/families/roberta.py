"""RoBERTa (Liu et al., 2019): BERT with byte-level BPE, and another way to count positions."""

from typing import Any, cast

from tfseq.pretrained.config import ModelConfig
from tfseq.pretrained.families.bert import Bert
from tfseq.pretrained.family import register_family
from tfseq.pretrained.weights import Tensors, Weights


@register_family("roberta")
class Roberta(Bert):
    """A padding token takes the row `padding_id` of the table of positions.

    The other tokens take the rows after that one, so the rows before it are never used.
    """

    config_keys = {**Bert.config_keys, "padding_id": "pad_token_id"}
    config_defaults = {**Bert.config_defaults, "padding_id": 1}
    tokenizer_class = "RobertaTokenizer"

    weight_prefix = "roberta."
    pooler = "classifier.dense"
    text_head = "classifier.out_proj"

    @classmethod
    def read_config(cls, config: ModelConfig) -> dict[str, Any]:
        values = super().read_config(config)
        values["positions"] -= values["padding_id"] + 1
        return values

    def positions_entry(self) -> dict[str, Any]:
        if self.architecture.padding_id is None:  # A run of format 1 has no row for padding.
            return super().positions_entry()
        return {
            "class": "roberta_positions",
            "from": "embed",
            "max_length": self.architecture.positions,
            "ids": "data:data",
            "padding_id": self.architecture.padding_id,
        }

    def positions_weights(self, tensors: Tensors) -> Weights:
        model = self.architecture
        padding_id = cast(int, model.padding_id)
        first_row = padding_id + 1
        name = "embeddings.position_embeddings.weight"
        table = tensors.get(name, first_row + model.positions, model.width)
        return {"W": table[first_row:], "padding": table[padding_id]}
