"""Turns a translator's inputs into requests to its signatures, and their outputs into answers."""

import functools
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from tfseq.answers.flags import TranslatorFlags
from tfseq.answers.translator_input import MAX_TEXT_BYTES, Pair, SourceInput
from tfseq.core.errors import ConfigError, flag
from tfseq.core.structs import Tensor
from tfseq.formats.pairs import MAX_SENTENCE_BYTES
from tfseq.serving.answerer import Answerer, strings
from tfseq.serving.batches import in_batches, size_of_text
from tfseq.serving.flags import checked_flags
from tfseq.serving.outputs import Answer, plain, tab_separated
from tfseq.serving.padding import Arrays
from tfseq.serving.text_input import Inputs

# The inputs [B] of the signature "sample" beside the text, with their defaults. Each is a flag too.
SAMPLE_INPUTS: dict[str, np.generic] = {
    "temperature": np.float32(1),
    "top_k": np.int32(0),
    "top_p": np.float32(1),
    "seed": np.int64(0),
}
# The source symbols that are searched together. Each sentence has logits for its whole beam, so a
# long document would otherwise take gigabytes.
SEARCHED_STEPS = 8192
SCORED_STEPS = 1024  # Each step of a given translation has its own logits.
WHOLE_TEXTS_LENGTH = MAX_SENTENCE_BYTES  # --keep_whole cuts only what no training example can be.

_SEARCH_FLAGS = ("beam_size", "n_best")
_HASH_PRIME = (1 << 31) - 1
_HASH_FACTORS = (1_103_515_245, 742_938_285)


class TranslatorAnswerer(Answerer):
    """Searches, samples or scores, as the flags say. A subclass computes the signatures."""

    flags = TranslatorFlags
    max_bytes = MAX_TEXT_BYTES

    @property
    def beam_size(self) -> int:
        """The size that the config gives its `choice` layer."""
        raise NotImplementedError

    def ask_variant(
        self,
        signature: str,
        request: Arrays,
        beam_size: int | None = None,
        keep_whole: bool = False,
    ) -> Arrays:
        """Runs "n_best" or "sample" as these two flags change it."""
        raise NotImplementedError

    @functools.cached_property
    def text_input(self) -> SourceInput:
        return SourceInput(self.preprocessor.input_format)

    def read(self, flags: TranslatorFlags, path: Path) -> Inputs:
        _check_flags(flags)
        if flags.score:
            return self.text_input.pairs_from_file(flags, path)
        return self.text_input.from_file(flags, path)

    def answers(self, flags: TranslatorFlags, inputs: Inputs, batch_size: int) -> Iterator[Answer]:
        if not flags.score:
            return self.predict(flags, self.text_input.from_objects(inputs), batch_size)
        pairs = (self.text_input.pair_of(flags, item, place) for place, item in inputs)
        return self.predict(flags, pairs, batch_size)

    def predict(
        self, flags: TranslatorFlags, inputs: Iterable[Any], batch_size: int
    ) -> Iterator[Answer]:
        _check_flags(flags)
        if flags.score:
            return in_batches(self._scores, inputs, batch_size, _size_of_pair)
        run = self._samples if _given(flags, SAMPLE_INPUTS) else self._translations
        return in_batches(functools.partial(run, flags), inputs, batch_size, size_of_text)

    def line(self, flags: TranslatorFlags, value: Any, answer: Answer) -> bytes:
        if flags.score:
            return tab_separated([answer["log_prob"], *value])
        if flags.n_best and value.strip():
            pairs = zip(answer["translations"], answer["scores"], strict=True)
            return tab_separated(cell for pair in pairs for cell in pair)
        return tab_separated([answer["translation"]])

    def score(self, inputs: Inputs, batch_size: int) -> Iterator[Answer]:
        """Yields what --score --jsonl prints for each of some pairs, for `Run.score`."""
        return self.answers(TranslatorFlags(score=True), inputs, batch_size)

    def sample(self, prompt: str, **options: Any) -> str:
        """Draws a translation of `prompt`, for `Run.sample`."""
        flags: Any = checked_flags(TranslatorFlags, options)
        [answer] = self.answers(flags, [("prompt", prompt)], batch_size=1)
        return answer["translation"]

    def _translations(self, flags: TranslatorFlags, texts: list[bytes]) -> Iterator[Answer]:
        beam_size = flags.beam_size or max(self.beam_size, flags.n_best or 1)
        beam = self.ask_variant("n_best", {"text": strings(*texts)}, beam_size, flags.keep_whole)
        for translations, scores in zip(beam["translations"], beam["scores"], strict=True):
            answer = {"translation": translations[0], "score": scores[0]}
            if flags.n_best:
                # A beam with room for more hypotheses than there are is filled up with -inf.
                listed = np.flatnonzero(np.isfinite(scores))[: flags.n_best]
                answer["translations"] = translations[listed]
                answer["scores"] = scores[listed]
            yield plain(answer)

    def _samples(self, flags: TranslatorFlags, texts: list[bytes]) -> Iterator[Answer]:
        request = sample_request(strings(*texts), flags)
        drawn = self.ask_variant("sample", request, keep_whole=flags.keep_whole)
        for translation, score in zip(drawn["translation"], drawn["score"], strict=True):
            yield plain({"translation": translation, "score": score})

    def _scores(self, pairs: list[Pair]) -> Iterator[Answer]:
        sources, translations = zip(*pairs, strict=True)
        request = {"text": strings(*sources), "translation": strings(*translations)}
        outputs = self.ask("score", request)
        for row, length in enumerate(outputs["length"]):
            tokens = outputs["token_bytes"][row, :length]
            yield {
                "log_prob": plain(outputs["log_prob"][row]),
                "tokens": [token.decode(errors="backslashreplace") for token in tokens],
                "token_log_probs": plain(outputs["token_log_probs"][row, :length]),
            }


def best_of(beam: dict[str, Tensor]) -> dict[str, Tensor]:
    """Returns the first `translation` and `score` [B] of beams [B, K]."""
    return {"translation": beam["translations"][:, 0], "score": beam["scores"][:, 0]}


def hash_terms(ids: Tensor, steps: Tensor) -> Tensor:
    """Maps a source's int64 ids and their places to terms whose sum is its stream of randomness.

    With the seed alone, all sentences would take their risks at the same steps.
    """
    id_factor, step_factor = _HASH_FACTORS
    terms = (ids * id_factor + steps * step_factor) % _HASH_PRIME
    return terms * terms % _HASH_PRIME


def _size_of_pair(pair: Pair) -> int:
    return max(map(size_of_text, pair))


def _given(flags: TranslatorFlags, names: Iterable[str]) -> list[str]:
    return [name for name in names if getattr(flags, name) is not None]


def _check_flags(flags: TranslatorFlags) -> None:
    """Refuses the flags that would have no effect beside the others."""
    of_sampling = _given(flags, SAMPLE_INPUTS)
    of_search = _given(flags, _SEARCH_FLAGS)
    if flags.score:
        others = of_sampling + of_search
        if others:
            raise ConfigError(flag(others[0]), "is for translating; remove it, or remove --score")
        if (flags.column is None) != (flags.pair_column is None):
            problem = "goes with --column for the sources; give both, or neither"
            raise ConfigError(flag("pair_column"), problem)
    elif flags.pair_column is not None:
        raise ConfigError(flag("pair_column"), "names translations to score; add --score")
    if of_sampling and of_search:
        problem = f"is for beam search, and --{of_sampling[0]} for sampling; remove one"
        raise ConfigError(flag(of_search[0]), problem)
    if flags.n_best and flags.beam_size and flags.n_best > flags.beam_size:
        raise ConfigError(flag("n_best"), f"{flags.n_best} is more than --beam_size; raise that")


def sample_request(text: np.ndarray, flags: TranslatorFlags) -> Arrays:
    """Returns the inputs of "sample" for texts [B], with the same controls in every row."""
    request = {"text": text}
    for name, default in SAMPLE_INPUTS.items():
        value = getattr(flags, name)
        request[name] = np.full(len(text), default if value is None else value, default.dtype)
    return request
