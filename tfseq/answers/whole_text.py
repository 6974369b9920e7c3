"""The base of the tasks that give one answer per text, or per pair of texts."""

import dataclasses
import functools
import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from tfseq.answers.flags import PromptName, WholeTextFlags
from tfseq.core.errors import ConfigError, flag
from tfseq.core.logs import log
from tfseq.formats.labelled import joined_pair, split_pair
from tfseq.serving.answerer import Answerer, Request, strings
from tfseq.serving.batches import in_batches
from tfseq.serving.explanations import explain
from tfseq.serving.outputs import Answer, as_text, plain, tab_separated
from tfseq.serving.padding import Arrays
from tfseq.serving.text_input import Inputs, PairInput, TextInput

SENTENCE = "sentence"  # The layer whose output is a text's vector.

_SIDES = ("text", "text_pair")


class WholeTextAnswerer(Answerer):
    """Subclasses say which signature answers, and what `tfseq-predict` prints of its outputs."""

    # What a runtime defines.

    def ask_raw_scores(self, request: Arrays) -> np.ndarray:
        """Returns the scores [B, C] that answers are made of, such as the logits."""
        raise NotImplementedError

    def vector_width(self) -> int:
        """Returns the width of the layer SENTENCE."""
        raise NotImplementedError

    # What a task defines, or may replace.

    def signature_for(self, flags: Any) -> tuple[str, Request]:
        """Returns the signature that `flags` ask for, and its inputs beside the texts."""
        return "serving_default", {}

    def answer_of(self, flags: Any, row: Answer) -> Answer:
        """Returns the answer's fields, given a row of that signature."""
        return row

    def cells(self, flags: Any, answer: Answer) -> list[Any]:
        """Returns what is printed of an answer without --jsonl."""
        raise NotImplementedError

    def explained_labels(self, answer: Answer, scores: np.ndarray) -> list[int]:
        """Returns the L columns of a text's raw `scores` [C] that its answer rests on."""
        return [0]

    def evidence(self, scores: np.ndarray, columns: list[int]) -> np.ndarray:
        """Returns how much raw `scores` [N, C] speak for each of those columns, as [N, L]."""
        return scores[:, columns]

    # Answering.

    @functools.cached_property
    def text_input(self) -> TextInput:
        if self.preprocessor.pairs:
            return PairInput(self.preprocessor.input_format)
        return TextInput(self.preprocessor.input_format, set(self.vocabularies["classes"].names()))

    @functools.cached_property
    def label_names(self) -> list[str]:
        return self.vocabularies["classes"].names()

    def predict(self, flags: Any, inputs: Iterable[bytes], batch_size: int) -> Iterator[Answer]:
        self._check_flags(flags)
        if flags.vectors:
            yield from self._rows(self._vector_signature(flags.prompt_name), inputs, batch_size, {})
            return
        signature, others = self.signature_for(flags)
        texts, scored_texts = itertools.tee(inputs)
        rows = self._rows(signature, scored_texts, batch_size, others)
        for row, text in zip(rows, texts, strict=True):
            answer = self.answer_of(flags, row)
            if flags.explain:
                answer["explanation"] = self._explanation(text, answer, flags.explain_words)
            if "cut" in row:
                answer["cut"] = row["cut"]
            yield answer

    def line(self, flags: Any, value: bytes, answer: Answer) -> bytes:
        if flags.vectors:
            return " ".join(map(as_text, answer["vector"])).encode()
        cells = self.cells(flags, answer)
        if flags.explain:
            cells = [*cells, _explanation_cell(answer)]
        return tab_separated(cells)

    def answers(self, flags: Any, inputs: Inputs, batch_size: int) -> Iterator[Answer]:
        """A model without a trained head gives its vectors, as its `serving_default` does."""
        if not self.preprocessor.has_labels:
            flags = dataclasses.replace(flags, vectors=True)
        return super().answers(flags, inputs, batch_size)

    def vectors(
        self, inputs: Inputs, batch_size: int, prompt_name: PromptName | None = None
    ) -> np.ndarray:
        """Returns float32 [N, F], for `Run.vectors`."""
        signature = self._vector_signature(prompt_name)
        rows = self._rows(signature, self.text_input.from_objects(inputs), batch_size, {})
        vectors = np.array([np.float32(row["vector"]) for row in rows], np.float32)
        return vectors.reshape(-1, self.vector_width())

    def _vector_signature(self, prompt_name: PromptName | None) -> str:
        if f"{prompt_name}_vectors" in self.signatures:
            return f"{prompt_name}_vectors"
        framing = getattr(self.preprocessor, "framing", None)
        if framing:
            framing.prompt_for(prompt_name)  # It refuses a prompt that cannot be computed.
        return "vectors"

    def _check_flags(self, flags: Any) -> None:
        if not self.preprocessor.has_labels and not flags.vectors:
            fix = "add --vectors for its sentence vectors, or train it"
            raise ConfigError("model", f"has no head that was trained; {fix}")
        for name in ("top_k", "explain"):
            if flags.vectors and getattr(flags, name, None):
                raise ConfigError(flag(name), "does not go with --vectors; remove one")
        if flags.prompt_name and not flags.vectors:
            raise ConfigError(flag("prompt_name"), "needs --vectors; add that")
        if flags.explain_words != WholeTextFlags.explain_words and not flags.explain:
            raise ConfigError(flag("explain_words"), "needs --explain; add that")
        if flags.pair_column is not None and not self.preprocessor.pairs:
            raise ConfigError(flag("pair_column"), "needs a model of pairs; remove it")

    def _explanation(self, text: bytes, answer: Answer, num_words: int) -> list[Answer]:
        """Returns the entries of --explain: the words that count most for and against an answer.

        The variants of the text, each without some words, are scored apart from all other inputs.
        """

        def raw_scores(texts: list[bytes]) -> np.ndarray:
            return self.ask_raw_scores(self._request(texts))

        def score(variants: list[list[str]]) -> np.ndarray:
            texts = [joined_pair(*x) if self.preprocessor.pairs else x[0] for x in variants]
            scores = raw_scores([text.encode() for text in texts])
            return self.evidence(scores.astype(np.float64), columns)

        columns = self.explained_labels(answer, raw_scores([text])[0])
        sides = split_pair(text) if self.preprocessor.pairs else [text]
        weights = explain([side.decode() for side in sides], score, num_words)
        entries = []
        for column, words in zip(columns, weights, strict=True):
            for side, word, weight in words:
                entry = {"word": word, "weight": plain(weight)}
                if self.label_names:
                    entry["label"] = self.label_names[column]
                if self.preprocessor.pairs:
                    entry["side"] = _SIDES[side]
                entries.append(entry)
        return entries

    def _rows(
        self, signature: str, texts: Iterable[bytes], batch_size: int, others: Request
    ) -> Iterator[Answer]:
        """Yields the outputs for each text, and warns if texts were cut."""
        if signature not in self.signatures:
            problem = f"needs a layer called {SENTENCE!r} with one vector per text"
            raise ConfigError(flag("vectors"), f"{problem}; a pretrained encoder has one")

        def run(batch: list[bytes]) -> Iterator[Answer]:
            self.readability.add(batch)
            return self.rows(self.ask(signature, self._request(batch) | others))

        num_cut = 0
        for number, row in enumerate(in_batches(run, texts, batch_size, len), 1):
            if row.get("cut"):
                num_cut += 1
                if num_cut == 1:
                    self._warn_of_cut(number, row["cut"])
            yield row
        if num_cut > 1:
            log.warning(
                f"{num_cut:,} inputs were cut in all; `cut` in each answer says by how much"
            )

    def _warn_of_cut(self, number: int, lost: int) -> None:
        pieces = self.preprocessor
        side = "start" if pieces.framing.truncation_side == "left" else "end"
        problem = f"input {number:,} is cut to {pieces.max_length} pieces"
        log.warning(f"{problem}, and loses {lost:,} at its {side}")

    def _request(self, texts: list[bytes]) -> Request:
        """Returns the inputs of a signature. A pair comes as one string, and is split again."""
        if not self.preprocessor.pairs:
            return {"text": strings(*texts)}
        first, second = zip(*map(split_pair, texts), strict=True)
        return {"text": strings(*first), "text_pair": strings(*second)}


def _explanation_cell(answer: Answer) -> str:
    """Returns such a text as "good: fine +2.1, cold -0.35", with a part for each label."""
    words_by_label: dict[str, list[str]] = {}
    for entry in answer["explanation"]:
        side = " (second)" if entry.get("side") == _SIDES[1] else ""
        prefix = f"{entry['label']}: " if "label" in entry else ""
        word = f"{entry['word']}{side} {entry['weight']:+.3g}"
        words_by_label.setdefault(prefix, []).append(word)
    return "; ".join(prefix + ", ".join(words) for prefix, words in words_by_label.items())
