"""Warns when a pretrained encoder is asked about text that it cannot read."""

import threading
from collections.abc import Iterable
from typing import Any

from tfseq.core.logs import log
from tfseq.vocab.readability import judge_readability

_SAMPLE_BYTES = 20_000  # So much input is judged.
_BYTES_PER_TEXT = 2000


class ReadabilityWatch:
    """Judges the first inputs of a predictor, over any number of calls, and warns at most once."""

    def __init__(self, preprocessor: Any) -> None:
        self._preprocessor = preprocessor
        self._lock = threading.Lock()
        self._sample: list[str] = []
        self._size = 0
        self._judged_size = 0
        self._is_done = not preprocessor.max_length  # Only a pretrained model has that limit.

    def add(self, texts: Iterable[bytes]) -> None:
        """Takes a batch of texts, or of words."""
        with self._lock:
            if not self._is_done:
                self._judge(texts)

    def _judge(self, texts: Iterable[bytes]) -> None:
        for text in texts:
            start = text[:_BYTES_PER_TEXT]
            self._sample.append(start.decode(errors="ignore"))
            self._size += len(start) + 1
            if self._size >= _SAMPLE_BYTES:
                break
        is_full = self._size >= _SAMPLE_BYTES
        if not is_full and self._size <= 2 * self._judged_size:  # So many small calls stay cheap.
            return
        verdict = judge_readability(self._preprocessor.vocabularies["data"], self._sample)
        if verdict:
            log.warning("the answers may mean little: %s", verdict.problem)
        self._judged_size = self._size
        self._is_done = is_full or verdict is not None
