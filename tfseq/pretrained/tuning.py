"""The setting `pretrained_opts`, and how fast it lets each level of a model train."""

import dataclasses
from typing import Annotated, Any, Literal

from tfseq.core.errors import ConfigError
from tfseq.core.options import Count, Range, Rate, Size
from tfseq.pretrained.architecture import Architecture

# Wider and deeper models need smaller steps. So the rate "auto" is this over width * blocks, which
# gives 0.1 for MiniLM and 0.025 for BERT-base.
_AUTO_RATE_SCALE = 230.4
_MAX_AUTO_RATE = 0.25
_LORA_RATE_FACTOR = 10  # Adapters train best at about ten times the rate of whole matrices.
# The optimizer's state for so many embeddings would be most of a run's memory and checkpoints.
_LARGE_TABLE_ROWS = 100_000


@dataclasses.dataclass(frozen=True)
class PretrainedOptions:
    """The setting `pretrained_opts`.

    Attributes:
        revision: A branch, tag or commit on the hub.
        dropout: The dropout in the model's layers.
        frozen: The number of levels that do not train, counted from the embeddings. With "auto",
            the embeddings are frozen if their table is as large as a multilingual model's.
        layer_decay: Each level's learning rate, as a share of that of the level above.
        rate: The last block's learning rate, as a share of the config's.
        lora: The rank of adapters in the blocks, which are then all of the model that trains.
        context: The most pieces that a language model sees at a time.
        spare_embeddings: Whether the model may have more embeddings than pieces.
        unit_length: Whether a new head for texts reads vectors that are scaled to length 1.
        pooler: Whether a new head for texts reads the first piece through a dense layer, as the
            heads of `transformers` do.
        prompt: What goes before every text, in place of the model's default prompt.
        query_prompt: What goes before a query instead.
        document_prompt: What goes before a document instead.
    """

    revision: str | None = None
    dropout: Rate = 0.1
    frozen: Count | Literal["all", "auto"] = 0
    layer_decay: Annotated[float, Range(1e-3, 1.001)] = 1.0
    rate: Annotated[float, Range(0)] | Literal["auto"] = 1.0
    lora: Size | None = None
    context: Annotated[int, Range(8)] | None = None
    spare_embeddings: bool = False
    unit_length: bool = False
    pooler: bool = False
    prompt: str | None = None
    query_prompt: str | None = None
    document_prompt: str | None = None

    def prompts(self) -> dict[str, Any]:
        """Returns those of the three prompts that are set, by their names."""
        names = ("prompt", "query_prompt", "document_prompt")
        return {name: getattr(self, name) for name in names if getattr(self, name) is not None}


class Tuning:
    """Turns `pretrained_opts` into options of network entries.

    A model is a stack of levels. Level 0 is the embeddings, and level n is block n.
    """

    def __init__(self, options: PretrainedOptions, model: Architecture) -> None:
        self.dropout = options.dropout
        self.unit_length = options.unit_length
        self.pooler = options.pooler
        self._lora = options.lora
        self._layer_decay = options.layer_decay
        self._top_level = model.layers

        num_levels = model.layers + 1
        if options.frozen == "all":
            self._num_frozen = num_levels
        elif options.frozen == "auto":
            self._num_frozen = 1 if model.symbols >= _LARGE_TABLE_ROWS else 0
        else:
            self._num_frozen = options.frozen
        if self._num_frozen > num_levels:
            problem = f"is {options.frozen}, but the model has its embeddings and {model.layers}"
            raise ConfigError("pretrained_opts.frozen", f"{problem} blocks; lower it")

        if options.pooler and options.unit_length:
            raise ConfigError("pretrained_opts.unit_length", "does not go with pooler; remove one")
        if options.lora and self._num_frozen == num_levels:
            raise ConfigError("pretrained_opts.lora", "has no effect if all is frozen; remove it")

        if options.rate == "auto":
            self._top_rate = min(_MAX_AUTO_RATE, _AUTO_RATE_SCALE / (model.width * model.layers))
        else:
            self._top_rate = options.rate

    def at_level(self, level: int) -> dict[str, Any]:
        """Returns the options that freeze an entry of this level, or scale its learning rate."""
        if level < self._num_frozen or self._lora:
            return {"trainable": False}
        return self._rate_at(level, factor=1)

    def for_block(self, level: int) -> dict[str, Any]:
        """Is `at_level` for a Transformer block, which may get adapters."""
        if level < self._num_frozen or not self._lora:
            return self.at_level(level)
        return {"lora": self._lora} | self._rate_at(level, _LORA_RATE_FACTOR)

    def _rate_at(self, level: int, factor: float) -> dict[str, Any]:
        multiplier = factor * self._top_rate * self._layer_decay ** (self._top_level - level)
        if multiplier == 1:
            return {}
        rounded = float(f"{multiplier:.6g}")  # The stored config then reads well.
        return {"updater_opts": {"learning_rate_multiplier": rounded}}
