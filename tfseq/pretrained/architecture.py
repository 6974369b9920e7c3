"""The facts about a pretrained model that a run stores, so that it needs the files no more."""

import dataclasses
from typing import Annotated, Any, Literal

from tfseq.core.options import Count, NonNegative, Range, Size


@dataclasses.dataclass(frozen=True, kw_only=True)
class Architecture:
    """The sizes and settings of one model. The annotations check the values in its files.

    A run stores it as JSON, so a new field needs a default that leaves stored runs alone. A family
    with further settings adds them in a subclass.

    Attributes:
        family: The `model_type` in config.json, under which its family is registered.
        layers: The number of Transformer blocks.
        width: The features of each token.
        heads: The attention heads of each block.
        positions: The positions that a text can use.
        symbols: The rows of the embedding table.
        inner: The width inside a block's feed-forward part.
        activation: The activation of the feed-forward part, under tfseq's name.
        epsilon: What the norms add to the variance.
        types: The rows of the table of token types, or 0 if there is no such table.
        max_length: The ids that a text is cut to, which may be fewer than `positions`.
        head: What the model's own output layer predicts, if it has one: a "single" label of a
            text, "multiple" labels, a "number", or "tags" for its words.
        labels: The names of that layer's outputs.
        pooling: The mode of the layer `reduce` that makes one vector of a text's tokens.
        dense: The "folder" and the "options" of each dense layer that follows the pooling.
        unit_length: Whether sentence vectors are scaled to length 1.
        truncate_dim: The features that sentence vectors keep after that.
        sigmoid: Whether a sigmoid follows a head for a number.
        padding_id: The id that the positions do not count, if there is one.
        takes_pairs: Whether tfseq can put special tokens around a pair as the tokenizer does.
        pair_types: Whether the second text of a pair has the token type 1.
    """

    family: str
    layers: Annotated[int, Range(1, 1025)]
    width: Size
    heads: Size
    positions: Annotated[int, Range(8)]
    symbols: Annotated[int, Range(1, 1 << 24)]
    inner: Size
    activation: str
    epsilon: NonNegative
    types: Count = 0
    max_length: Annotated[int, Range(8)]
    head: Literal["single", "multiple", "number", "tags"] | None = None
    labels: list[str] | None = None
    pooling: str = "mean"
    dense: list[dict[str, Any]] | None = None
    unit_length: bool = False
    truncate_dim: Size | None = None
    sigmoid: bool = False
    padding_id: Count | None = None
    takes_pairs: bool = True
    pair_types: bool = True
