"""The base class of the families of pretrained models, and their registry.

A family is a class in `families/`, or in a user's config. It is registered under the `model_type`
of its config.json, and states three things: its config keys, its entries of the network dict, and
the names of its weights. Three subclasses supply what depends on a model's use:

    Base            In                  For
    Encoder         encoder.py          classifiers, taggers and sentence vectors
    LanguageModel   language_model.py   scoring and continuing text
    TextToText      text_to_text.py     translators and their like

`families/gpt2.py` is a whole family, and `families/distilbert.py` is a variant of another.
"""

from collections.abc import Mapping
from typing import Any, ClassVar

from tfseq.core.errors import ConfigError, DataError, show
from tfseq.core.options import check_options
from tfseq.core.registry import Registry
from tfseq.core.structs import Field
from tfseq.preprocess.framing import Framing
from tfseq.pretrained.architecture import Architecture
from tfseq.pretrained.config import ModelConfig
from tfseq.pretrained.files import reading
from tfseq.pretrained.sentences import SentenceSettings
from tfseq.pretrained.tokenizer import PretrainedTokenizer, Usage
from tfseq.pretrained.tuning import Tuning
from tfseq.pretrained.weights import LayerWeights, Tensors

Entries = dict[str, dict[str, Any]]  # A part of the network dict: the options of each layer.


class Family:
    """Models that compute the same equations. An instance is one model, with its `architecture`.

    Attributes:
        config_keys: The key in config.json for each field of the Architecture.
        config_defaults: The value of each field whose key config.json may lack.
        config_assumed: Settings of config.json that are refused with any other value.
        architecture_class: Architecture, or a subclass with further fields.
        tokenizer_class: The tokenizer class of `transformers` for files that name none.
        weight_prefix: What a model with a head puts before the names of its other tensors.
    """

    config_keys: ClassVar[Mapping[str, str]]
    config_defaults: ClassVar[Mapping[str, Any]] = {}
    config_assumed: ClassVar[Mapping[str, Any]] = {}
    architecture_class: ClassVar[type[Architecture]] = Architecture
    tokenizer_class: ClassVar[str]
    weight_prefix: ClassVar[str] = ""

    def __init__(self, architecture: Architecture) -> None:
        self.architecture = architecture

    @classmethod
    def read_config(cls, config: ModelConfig) -> dict[str, Any]:
        """Returns the fields of the Architecture that config.json gives."""
        config.check(cls.config_assumed)
        return config.read(cls.config_keys, cls.config_defaults)

    @classmethod
    def read_input_and_output(
        cls, config: ModelConfig, tokenizer: PretrainedTokenizer, sentences: SentenceSettings
    ) -> dict[str, Any]:
        """Returns the fields about the model's input and output, such as `max_length`."""
        return {}

    def check_sizes(self, config: ModelConfig) -> None:
        """Refuses sizes that do not fit each other. Usually each head has a slice of the width."""
        model = self.architecture
        if model.width % model.heads:
            key = self.config_keys["heads"]
            problem = f"{key} is {model.heads}, which does not divide {model.width}"
            raise DataError(config.place, f"{problem}; use the model's own config")

    def num_weights(self) -> int:
        """Counts the weights of the table of pieces and of the blocks' matrices."""
        model = self.architecture
        per_block = model.width * (4 * model.width + 2 * model.inner)
        return model.symbols * model.width + model.layers * per_block

    def check_fields(self, name: str, fields: Mapping[str, Field]) -> None:
        """Raises a ConfigError if the model, called `name`, cannot learn from data of this form."""
        raise NotImplementedError

    def takes_prompt(self, name: str, fields: Mapping[str, Field]) -> bool:
        """Says whether this prompt of `pretrained_opts` can go before the texts of such data."""
        return not fields["classes"].time  # Otherwise there is a target for each word or piece.

    def entries(self, fields: Mapping[str, Field], tuning: Tuning) -> Entries:
        """Returns the layers that compute the model on data with these `fields`."""
        raise NotImplementedError

    def block_entries(
        self, first_input: str, tuning: Tuning, options: dict[str, Any], count: int | None = None
    ) -> Entries:
        """Returns the Transformer blocks "block1", "block2", ..., each on the one before.

        `options` are those of the `transformer` layer in which families differ, such as `norm`.
        `count` is for a second stack, whose number of blocks may differ from `layers`.
        """
        model = self.architecture
        entries = {}
        previous = first_input
        for level in range(1, (count or model.layers) + 1):
            block = {
                "class": "transformer",
                "num_layers": 1,
                "num_heads": model.heads,
                "ff_dim": model.inner,
                "activation": model.activation,
                "epsilon": model.epsilon,
                "block_dropout": tuning.dropout,
                "attention_dropout": tuning.dropout,
                **options,
                "from": previous,
            }
            if level == 1:  # This is the dropout of the embeddings.
                block |= {"dropout": tuning.dropout, "dropout_axis": "*"}
            previous = f"block{level}"
            entries[previous] = block | tuning.for_block(min(level, model.layers))
        return entries

    def weights(self, tensors: Tensors) -> LayerWeights:
        """Yields the weights of each layer that `entries` may hold, and those of the "head"."""
        raise NotImplementedError

    def as_stored(self, name: str, weight: Any) -> Any:
        """Returns a trained weight with zeros in any idle part that the files have no place for."""
        return weight

    def tokenizer_usage(self, tokenizer: PretrainedTokenizer, sentences: SentenceSettings) -> Usage:
        """Returns what the model asks of its vocabulary."""
        raise NotImplementedError

    def framing(self, tokenizer: PretrainedTokenizer, sentences: SentenceSettings) -> Framing:
        """Returns the ids that go around a text, and the length that it is cut to."""
        frame = tokenizer.frame
        return Framing(frame.before, frame.between, frame.after, self.architecture.max_length)


FAMILIES = Registry[Family]("family", "tfseq.pretrained.families")
register_family = FAMILIES.register


def find_family(config: ModelConfig) -> type[Family]:
    """Returns the family that is registered under the config's `model_type`."""
    names = FAMILIES.names()
    if config.model_type not in names:
        problem = f"{config.model_name} is of the kind {show(config.model_type)}"
        raise ConfigError("pretrained", f"{problem}; those that work are {', '.join(names)}")
    return FAMILIES.get(config.model_type, "pretrained")


def read_architecture(
    config: ModelConfig, tokenizer: PretrainedTokenizer, sentences: SentenceSettings
) -> Architecture:
    """Gathers the facts about a model from its files, and checks them."""
    family = find_family(config)
    with reading(config.place):
        values = family.read_config(config)
        values |= family.read_input_and_output(config, tokenizer, sentences)
        # No text can be longer than the model's positions, whatever its other files say.
        limit = values.get("max_length") or values["positions"]
        values["max_length"] = min(limit, values["positions"])
    values["family"] = config.model_type
    values["pair_types"] = tokenizer.pair_types
    values["takes_pairs"] = tokenizer.frame.takes_pairs

    try:
        checked = check_options(family.architecture_class, values, "")
    except ConfigError as error:
        field = str(error.place)
        if field == "max_length":
            problem = f"its limit on a text's pieces {error.problem}"
            raise DataError(config.model_name, problem) from None
        key = family.config_keys.get(field, field)
        raise DataError(config.place, f"{key} {error.problem}") from None
    architecture = family.architecture_class(**checked)
    family(architecture).check_sizes(config)
    return architecture
