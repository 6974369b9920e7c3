"""Each task's flags of `tfseq-predict`. They stand apart so that --help needs no TensorFlow.

The docstring of a class names its task in the help.
"""

import dataclasses
from typing import Annotated, Any, Literal

from tfseq.core.options import Count, NonNegative, Range, Size
from tfseq.formats.conll import Format

# So long a sample takes minutes. TF Serving ends a REST call after 30 seconds, unless its
# --rest_api_timeout_in_ms allows more.
MAX_SAMPLE_LENGTH = 1_000_000


def _flag(default: Any, about: str) -> Any:
    return dataclasses.field(default=default, metadata={"about": about})


def _check_top_p(value: float) -> None:
    if not 0 < value <= 1:
        raise ValueError(f"must be above 0 and at most 1, got {value}")


@dataclasses.dataclass(frozen=True)
class Flags:
    """All models"""

    jsonl: bool = _flag(False, "print a JSON object per input.")
    format: Literal["text", "table", "files"] | None = _flag(
        None, "the input is text (one per line), a table, or files (one text each)."
    )
    column: str | None = _flag(None, "the name of the column to read, or its number from 0.")


@dataclasses.dataclass(frozen=True)
class LanguageModelFlags(Flags):
    """Language models"""

    score: bool = _flag(False, "print each input line after its log-probability, in nats.")
    prompt: str = _flag("", "the text to continue.")
    length: Annotated[int, Range(0, MAX_SAMPLE_LENGTH + 1)] = _flag(300, "the symbols to add.")
    temperature: NonNegative = _flag(1.0, "lower is safer; 0 takes the likeliest symbol.")
    top_k: Annotated[int, Range(0, 1 << 31)] = _flag(0, "draw from this many likeliest symbols.")
    top_p: Annotated[float, _check_top_p] = _flag(1.0, "draw from those that make up this share.")
    seed: Count = _flag(0, "another seed gives another sample.")


@dataclasses.dataclass(frozen=True)
class WholeTextFlags(Flags):
    """Classifiers and models of numbers"""

    pair_column: str | None = _flag(None, "the column of a pair's second text.")
    vectors: bool = _flag(False, "print each text's sentence vector.")


@dataclasses.dataclass(frozen=True)
class ClassifierFlags(WholeTextFlags):
    """Classifiers"""

    top_k: Size | None = _flag(None, "list this many labels, each with its probability.")


@dataclasses.dataclass(frozen=True)
class TaggerFlags(Flags):
    """Taggers"""

    format: Literal[Format, "table"] | None = _flag(None, "also conllu, conllx or columns.")  # type: ignore[assignment]
    probabilities: bool = _flag(False, "add each tag's probability.")
    keep_tokens: bool = _flag(False, "with --jsonl too, split plain text only at spaces.")


@dataclasses.dataclass(frozen=True)
class TranslatorFlags(Flags):
    """Translators"""

    beam_size: Annotated[int, Range(1, 1025)] | None = _flag(None, "replaces the config's.")
    n_best: Annotated[int, Range(1, 1025)] | None = _flag(None, "list this many, with scores.")
