"""The base class of the families that read a whole text, and give a vector for each piece."""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar

from tfseq.core.errors import ConfigError, DataError
from tfseq.core.structs import Field
from tfseq.preprocess.framing import Framing
from tfseq.pretrained.config import ModelConfig
from tfseq.pretrained.family import Entries, Family
from tfseq.pretrained.heads import read_head
from tfseq.pretrained.sentences import SentenceSettings
from tfseq.pretrained.tokenizer import PretrainedTokenizer, Usage
from tfseq.pretrained.tuning import Tuning
from tfseq.pretrained.weights import LayerWeights, Tensors


class Encoder(Family):
    """A subclass implements `encoder_entries` and `encoder_weights`, and names its heads' weights.

    This class adds what leads from the pieces' vectors to the data's targets. A tagger reads
    `words`, the vector of each word's first piece. A classifier reads `pooled`, which is one
    vector for the text. A family is called as the classes of `transformers` begin, as Bert is for
    BertModel, since a folder that tfseq writes names such a class.

    Attributes:
        pooler: The dense layer that a head for texts applies to the first piece's vector.
        pooler_activation: The activation of that layer.
        text_head: The output layer of a head for texts, which follows the pooler.
        token_head: The output layer of a head for tags.
    """

    pooler: ClassVar[str]
    pooler_activation: ClassVar[str] = "tanh"
    text_head: ClassVar[str] = "classifier"
    token_head: ClassVar[str] = "classifier"

    def encoder_entries(self, fields: Mapping[str, Field], tuning: Tuning) -> Entries:
        """Returns the layers up to `encoder`, whose output is [B, T, width]."""
        raise NotImplementedError

    def encoder_weights(self, tensors: Tensors) -> LayerWeights:
        """Yields the weights of each layer that `encoder_entries` may hold."""
        raise NotImplementedError

    @classmethod
    def read_input_and_output(
        cls, config: ModelConfig, tokenizer: PretrainedTokenizer, sentences: SentenceSettings
    ) -> dict[str, Any]:
        return {
            "max_length": sentences.max_seq_length or tokenizer.files.max_length,
            "pooling": sentences.pooling,
            "dense": sentences.dense,
            "unit_length": sentences.unit_length,
            "truncate_dim": sentences.truncate_dim,
            **read_head(config, sentences),
        }

    def check_fields(self, name: str, fields: Mapping[str, Field]) -> None:
        # Only running text has a target for each piece. A tagger's are on an axis of words.
        if fields["classes"].time == fields["data"].time:
            problem = f"{name} is an encoder; use a language model, such as GPT-2"
            raise ConfigError("pretrained", problem)
        if fields["classes"].time == "classes":
            raise ConfigError("pretrained", f"{name} is an encoder; use a model such as T5")

    def tokenizer_usage(self, tokenizer: PretrainedTokenizer, sentences: SentenceSettings) -> Usage:
        return Usage(lowercase=sentences.do_lower_case)

    def framing(self, tokenizer: PretrainedTokenizer, sentences: SentenceSettings) -> Framing:
        if sentences.prompt and not sentences.pools_prompt:
            name = tokenizer.files.model_files.name
            problem = "its pooling has include_prompt false, which tfseq cannot compute"
            raise DataError(name, f"{problem}; set pretrained_opts.prompt to ''")
        return dataclasses.replace(
            super().framing(tokenizer, sentences),
            prompt=sentences.prompt,
            truncation_side=tokenizer.files.truncation_side(),
            query_prompt=sentences.query_prompt,
            document_prompt=sentences.document_prompt,
            pools_prompt=sentences.pools_prompt,
        )

    def entries(self, fields: Mapping[str, Field], tuning: Tuning) -> Entries:
        if has_pairs(fields) and not self.architecture.takes_pairs:
            problem = "is set, but tfseq cannot compute the tokenizer's post_processor for pairs"
            raise ConfigError("train.pair_column", f"{problem}; use another model")
        entries = self.encoder_entries(fields, tuning)
        if has_words(fields):
            entries["words"] = {"class": "gather", "from": "encoder", "position": "data:positions"}
        if not fields["classes"].time:  # There is one target for a whole text.
            reads_windows = any("offsets" in entry for entry in entries.values())
            entries |= self._sentence_entries(tuning)
            if reads_windows:
                entries["reduced"] |= {"class": "window_pool", "offsets": "data:offsets"}
            entries |= self._pooled_entries(fields, tuning)
        return entries

    def weights(self, tensors: Tensors) -> LayerWeights:
        model = self.architecture
        yield from self.encoder_weights(tensors)
        yield from self._dense_weights(tensors)
        if not model.labels:
            return
        if model.head == "tags":
            yield "head", tensors.linear(self.token_head, model.width, len(model.labels))
        else:
            yield "pooled", tensors.linear(self.pooler, model.width, model.width)
            yield "head", tensors.linear(self.text_head, model.width, len(model.labels))

    def _dense_weights(self, tensors: Tensors) -> LayerWeights:
        n_in = self.architecture.width
        for name, module in self._dense_modules().items():
            n_out = module["options"]["n_out"]
            stored = tensors.of_module(module["folder"])
            yield name, {"W": stored.get("linear.weight", n_out, n_in).T}
            if module["options"]["with_bias"]:
                yield name, {"b": stored.get("linear.bias", n_out)}
            stored.check_all_read(prefixes=("",), buffers="")
            n_in = n_out

    def _dense_modules(self) -> dict[str, dict[str, Any]]:
        """Returns the modules Dense of Sentence Transformers, by the names of their layers."""
        modules = self.architecture.dense or []
        return {f"dense{number}": module for number, module in enumerate(modules, 1)}

    def _vector_layer(self) -> str:
        """Returns the name of the layer that has a text's vector, before it is scaled or cut."""
        return ["reduced", *self._dense_modules()][-1]

    def _sentence_entries(self, tuning: Tuning) -> Entries:
        """Returns the layers up to `sentence`, the vector that `--vectors` gives for a text."""
        model = self.architecture
        entries: Entries = {}
        entries["reduced"] = {"class": "reduce", "from": "encoder", "mode": model.pooling}
        vector = "reduced"
        width = model.width
        for name, module in self._dense_modules().items():
            entries[name] = {"class": "linear", "from": vector, **module["options"]}
            entries[name] |= tuning.at_level(model.layers)
            vector = name
            width = module["options"]["n_out"]

        sentence: dict[str, Any]
        if model.unit_length:
            sentence = {"class": "activation", "activation": "unit_length", "from": vector}
        else:
            sentence = {"class": "copy", "from": vector}
        if model.truncate_dim and model.truncate_dim < width:
            entries["untruncated"] = sentence
            sentence = {"class": "slice", "from": "untruncated", "axis": "F"}
            sentence["slice_end"] = model.truncate_dim
        entries["sentence"] = {**sentence, "is_output_layer": True}
        return entries

    def _pooled_entries(self, fields: Mapping[str, Field], tuning: Tuning) -> Entries:
        """Returns the layers up to `pooled`, which a classifier's output layer reads."""
        model = self.architecture
        has_own_pooler = model.head not in (None, "tags")
        if has_own_pooler or tuning.pooler:
            pooler = {"class": "linear", "from": "first", "n_out": model.width}
            if has_own_pooler:
                pooler |= tuning.at_level(model.layers)
            pooler["activation"] = self.pooler_activation
            first = {"class": "reduce", "from": "encoder", "mode": "first"}
            return {"pooled": pooler, "first": first}
        vector = self._vector_layer()
        pooled: dict[str, Any] = {"class": "copy", "from": vector, "is_output_layer": True}
        if tuning.unit_length:
            pooled |= {"class": "activation", "activation": "unit_length"}
        if has_pairs(fields):
            both = pooled | {"from": [vector, "compared"]}
            compared = {"class": "compare_pair", "from": "encoder", "segments": "data:segments"}
            return {"pooled": both, "compared": compared}
        return {"pooled": pooled}


def window_options(fields: Mapping[str, Field], max_length: int) -> dict[str, Any]:
    """Returns the options with which the positions and the blocks read each window on its own.

    A tagger's long sentence comes as windows of `max_length` in a row. A classifier's long text
    comes as windows of unequal length. With a family that does not use these options, it is cut.
    """
    if has_words(fields):
        return {"span": max_length}
    if "offsets" in fields:
        return {"span": min(fields["offsets"].width, max_length), "offsets": "data:offsets"}
    return {}


def has_pairs(fields: Mapping[str, Field]) -> bool:
    """Returns whether each example has two texts, which the field "segments" tells apart."""
    return "segments" in fields


def has_words(fields: Mapping[str, Field]) -> bool:
    """Returns whether the data is a tagger's, whose field "positions" finds the words' pieces."""
    return "positions" in fields
