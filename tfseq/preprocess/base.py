"""The one object that turns raw inputs into the tensors of a network.

A source fits a preprocessor on the training data, and the run stores it. From then on, training,
evaluation, prediction and every export call that same object, so they cannot disagree.
"""

import dataclasses
import hashlib
import json
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import tensorflow as tf
from typing_extensions import Self

from tfseq.core.errors import ConfigError
from tfseq.core.registry import Registry, is_user_class
from tfseq.core.structs import Tensor
from tfseq.preprocess.input_format import InputFormat
from tfseq.preprocess.plain import storage
from tfseq.preprocess.plain.base import PlainPreprocessor
from tfseq.vocab.base import Vocabularies
from tfseq.vocab.unicode_tables import unicode_tables

PREPROCESSORS: Registry["Preprocessor"] = Registry("preprocessor", "tfseq.preprocess")


class Encoded(NamedTuple):
    """B examples as the network reads them, before any padding.

    Attributes:
        sequences: A ragged tensor [B, (T), ...] for each data key of the input.
        notes: Facts [B] that go to the user with each answer, such as how many pieces were "cut".
    """

    sequences: dict[str, tf.RaggedTensor]
    notes: dict[str, Tensor]


@PREPROCESSORS.register("fields")
@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Preprocessor:
    """Encodes inputs with stock ops only. This base class serves data that needs no splitting.

    A subclass for text says how to `split` it into words. It then encodes each data key in one of
    two methods: `encode_words` if a word always gives the same values, and else `encode_examples`.
    Calling the preprocessor runs both. Training calls them apart (sources/encoding.py), so that it
    encodes each distinct word only once.

    The dataclass fields of a subclass are its config, and must be JSON data or dataclasses of it.

    Attributes:
        vocabularies: Those of the inputs and the targets, by data key.
        input_format: How the training files were laid out, by which other files are read.
    """

    kind: ClassVar[str] = "fields"  # Its registered name.
    default_for: ClassVar[tuple[str, ...]] = ()  # The tasks for which a user's source gets it.
    auxiliary_keys: ClassVar[tuple[str, ...]] = ()  # A preview of the data leaves these keys out.
    # Its form in plain Python. Each class names its own, and inherits none.
    plain_class: ClassVar[type[PlainPreprocessor]] = PlainPreprocessor

    vocabularies: Vocabularies
    input_format: InputFormat = dataclasses.field(default_factory=InputFormat)

    def __call__(self, texts: Tensor) -> Encoded:
        """Encodes raw strings [B]."""
        return self.encode(texts, self.split(texts))

    def encode(self, examples: Tensor, words: tf.RaggedTensor) -> Encoded:
        """Encodes B examples whose words [B, (W)] are already known."""
        sequences = {}
        for key, values in self.encode_words(words.values).items():
            sequences[key] = words.with_values(values)
        whole = self.encode_examples(examples)
        return Encoded(sequences | whole.sequences, whole.notes)

    def split(self, texts: Tensor) -> tf.RaggedTensor:
        """Maps strings [B] to their words [B, (W)]."""
        raise NotImplementedError(f"{type(self).__name__} does not read text")

    def encode_words(self, words: Tensor) -> dict[str, Tensor]:
        """Maps words [N] to values [N, ...], for the data keys that depend on the word alone."""
        return {}

    def encode_examples(self, examples: Tensor) -> Encoded:
        """Encodes the data keys that depend on the whole example."""
        return Encoded({}, {})

    @property
    def encodes_examples(self) -> bool:
        """Whether `encode_examples` gives anything. If not, training keeps no raw texts."""
        return False

    def encode_field(self, key: str, values: Tensor) -> Tensor:
        """Looks up the strings of one data key, or scales its numbers. Others pass unchanged."""
        if key not in self.vocabularies:
            return values
        return self.vocabularies[key].encode_tokens(values)

    @property
    def max_length(self) -> int | None:
        """The most ids that a pretrained model gets at a time. It is None for other models.

        The preprocessor or the task cuts longer inputs, or reads them in windows.
        """
        return None

    def costs(self, encoded: Encoded) -> Tensor:
        """Returns roughly how many steps [B] each example takes, to group those of equal size."""
        return encoded.sequences["data"].row_lengths()

    def tables(self) -> list[Any]:
        """Returns the lookup tables that it has used in a graph, which an export must hold."""
        distinct = dict.fromkeys(self.vocabularies.values())
        return [table for vocabulary in distinct for table in vocabulary.resources()]

    def with_format(self, **changes: Any) -> Self:
        """Returns a copy with these fields of its `input_format` changed."""
        input_format = dataclasses.replace(self.input_format, **changes)
        return dataclasses.replace(self, input_format=input_format)

    def get_config(self) -> dict[str, Any]:
        """Returns everything but the vocabularies as JSON data."""
        config: dict[str, Any] = {"kind": self.kind}
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if dataclasses.is_dataclass(value) and not isinstance(value, type):
                config[field.name] = dataclasses.asdict(value)
            elif field.name != "vocabularies":
                config[field.name] = value
        return config

    def plain_config(self) -> dict[str, Any]:
        """Returns the fields of its `plain_class` as JSON data."""
        return self.get_config() | {"max_length": self.max_length}

    def save_plain(self, folder: Path) -> None:
        """Writes what `tfseq.preprocess.plain.load` needs to encode without TensorFlow."""
        plain_class = _plain_class_of(self, "preprocessor")
        vocabularies = []
        for vocabulary in dict.fromkeys(self.vocabularies.values()):
            keys = [key for key, other in self.vocabularies.items() if other is vocabulary]
            cls = _plain_class_of(vocabulary, "vocabulary")
            vocabularies.append(storage.PlainVocabularyData(keys, cls, vocabulary.plain_tables()))
        storage.save(folder, plain_class, self.plain_config(), vocabularies, unicode_tables())

    @staticmethod
    def from_config(config: dict[str, Any], vocabularies: Vocabularies) -> "Preprocessor":
        """Makes the preprocessor that gave `config`."""
        arguments = dict(config)
        cls = PREPROCESSORS.get(arguments.pop("kind"), "preprocessor")
        types: dict[str, Any] = {field.name: field.type for field in dataclasses.fields(cls)}
        for name, value in arguments.items():
            if dataclasses.is_dataclass(types[name]):
                arguments[name] = types[name](**value)
        return cls(vocabularies=vocabularies, **arguments)

    def vocabulary_digests(self) -> dict[str, str]:
        return {key: vocabulary.digest() for key, vocabulary in self.vocabularies.items()}

    def digest(self) -> str:
        """Returns a hash that differs if any input would be encoded in another way."""
        config = self.get_config()
        del config["input_format"]
        config.pop("sentence_splitter", None)  # It only chooses the examples of a long text.
        if config.get("framing"):
            del config["framing"]["pools_prompt"]  # It only decides which prompts are refused.
        meaning = json.dumps([config, self.vocabulary_digests()])
        return hashlib.sha256(meaning.encode()).hexdigest()[:16]


def default_preprocessor(task: str) -> type[Preprocessor]:
    """Returns the class that encodes whole words for a task, or else the base class."""
    for name in PREPROCESSORS.names():
        cls = PREPROCESSORS.get(name, "preprocessor")
        if task in cls.default_for:
            return cls
    return Preprocessor


def _plain_class_of(instance: object, role: str) -> Any:
    """A parent's plain form would not do, since the class may encode in another way."""
    cls = type(instance)
    plain_class = vars(cls).get("plain_class")
    if plain_class is None or is_user_class(cls):
        problem = f"the {role} {cls.__name__} has no form without TensorFlow"
        raise ConfigError("--format", f"{problem}; export this run as a SavedModel")
    return plain_class
