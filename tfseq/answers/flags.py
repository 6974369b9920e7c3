"""Each task's flags of `tfseq-predict`. They stand apart so that --help needs no TensorFlow.

The docstring of a class names its task in the help.
"""

import dataclasses
import os
from typing import Annotated, Literal

from tfseq.core.options import Count, NonNegative, Range, Size
from tfseq.formats.conll import Format
from tfseq.network.draws import Control
from tfseq.serving.flags import Flags, flag_field

# So long a sample takes minutes. TF Serving ends a REST call after 30 seconds, unless its
# --rest_api_timeout_in_ms allows more.
MAX_SAMPLE_LENGTH = 1_000_000
_MAX_BEAM_SIZE = 1024  # Each hypothesis is a row of the decoder, so memory grows with the beam.


def _check_top_p(value: float) -> None:
    if not 0 < value <= 1:
        raise ValueError(f"must be above 0 and at most 1, got {value}")


def _check_stop_string(value: str) -> None:
    if not value:
        raise ValueError("is empty; give the text to stop at")


_StopString = Annotated[str, _check_stop_string]
# The upper end of a Range is excluded.
_SampleLength = Annotated[int, Range(0, MAX_SAMPLE_LENGTH + 1)]
_TopK = Annotated[int, Range(0, 1 << 31)]  # The signature takes it as int32.
_TopP = Annotated[float, _check_top_p]
PromptName = Literal["query", "document"]
_BeamSize = Annotated[int, Range(1, _MAX_BEAM_SIZE + 1)]


@dataclasses.dataclass(frozen=True)
class LanguageModelFlags(Flags):
    """Language models"""

    score: bool = flag_field(False, "print each input line after its log-probability, in nats.")
    prompt: str = flag_field("", "the text to continue.")
    length: _SampleLength = flag_field(300, "the symbols to add, or the most in a completion.")
    temperature: NonNegative | None = flag_field(
        None, "lower is safer; 0 takes the likeliest symbol. Default: 1, but 0 for completions."
    )
    top_k: _TopK | None = flag_field(None, "draw from this many likeliest symbols.")
    top_p: _TopP | None = flag_field(None, "draw from those that make up this share.")
    seed: Count | None = flag_field(None, "another seed gives another sample.")
    generate: bool | None = flag_field(
        None, "print the completion of --prompt or of each input, up to the end symbol."
    )
    chat: bool | None = flag_field(None, "the same, through the model's chat template.")
    system: str | None = flag_field(None, "the system message of a chat.")
    stop: list[_StopString] | None = flag_field(None, "end before this text. It can be repeated.")

    def asks_for_completions(self) -> bool:
        if self.generate is None:
            return self.chat is not None or self.system is not None
        return self.generate

    def control(self, is_completion: bool) -> Control:
        """A completion takes the likeliest symbols, unless any flag of sampling is set."""
        temperature = self.temperature
        if temperature is None:
            is_greedy = is_completion and {self.top_k, self.top_p, self.seed} == {None}
            temperature = 0.0 if is_greedy else 1.0
        return Control(temperature, self.top_k or 0, self.top_p or 1.0)

    def stop_strings(self) -> list[bytes]:
        """A shell makes line feeds hard to type, so a backslash and an n stand for one too."""
        stops = list(map(os.fsencode, self.stop or ()))
        unescaped = [stop.replace(rb"\n", b"\n").replace(rb"\t", b"\t") for stop in stops]
        return list(dict.fromkeys(stops + unescaped))


@dataclasses.dataclass(frozen=True)
class WholeTextFlags(Flags):
    """Classifiers and models of numbers"""

    pair_column: str | int | None = flag_field(None, "the column of a pair's second text.")
    vectors: bool = flag_field(False, "print each text's sentence vector.")
    prompt_name: PromptName | None = flag_field(None, "with --vectors, query or document.")
    explain: bool = flag_field(False, "add the words that count most for and against each answer.")
    explain_words: Size = flag_field(5, "with --explain, list this many words each way.")


@dataclasses.dataclass(frozen=True)
class ClassifierFlags(WholeTextFlags):
    """Classifiers"""

    top_k: Size | None = flag_field(None, "list this many labels, each with its probability.")


@dataclasses.dataclass(frozen=True)
class SentenceVectorFlags(Flags):
    """Sentence vectors"""

    vectors: bool = flag_field(False, "print each text's vector, as without this flag.")
    prompt_name: PromptName | None = flag_field(None, "read the texts as a query or a document.")


@dataclasses.dataclass(frozen=True)
class TaggerFlags(Flags):
    """Taggers"""

    format: Literal[Format, "table", "files"] | None = flag_field(  # type: ignore[assignment]
        None, "also conllu, conllx or columns."
    )
    probabilities: bool = flag_field(False, "add each tag's probability.")
    keep_tokens: bool = flag_field(False, "with --jsonl too, split plain text only at spaces.")
    keep_whole: bool = flag_field(False, "do not cut raw text into sentences.")


@dataclasses.dataclass(frozen=True)
class TranslatorFlags(Flags):
    """Translators"""

    beam_size: _BeamSize | None = flag_field(None, "replaces the config's.")
    n_best: _BeamSize | None = flag_field(None, "list this many, with scores.")
    keep_whole: bool = flag_field(False, "do not cut a text into sentences.")
    score: bool = flag_field(False, "print each pair of a table after its log-probability.")
    pair_column: str | int | None = flag_field(None, "with --score, the column of translations.")
    temperature: NonNegative | None = flag_field(None, "sample with this, in place of a search.")
    top_k: _TopK | None = flag_field(None, "sample from this many likeliest symbols.")
    top_p: _TopP | None = flag_field(None, "sample from those that make up this share.")
    seed: Count | None = flag_field(None, "sample with this seed.")


@dataclasses.dataclass(frozen=True)
class SpeechFlags(Flags):
    """Recognisers"""

    beam_size: _BeamSize | None = flag_field(None, "replaces the config's.")
    n_best: _BeamSize | None = flag_field(None, "list this many, with scores.")
