"""Answers with one vector per text."""

import dataclasses
from collections.abc import Iterable, Iterator
from typing import Any

from tfseq.answers.flags import SentenceVectorFlags, WholeTextFlags
from tfseq.answers.whole_text import WholeTextAnswerer
from tfseq.serving.outputs import Answer


class SentenceVectorAnswerer(WholeTextAnswerer):
    """Answers as any encoder does with --vectors."""

    flags = SentenceVectorFlags

    def predict(self, flags: Any, inputs: Iterable[bytes], batch_size: int) -> Iterator[Answer]:
        return super().predict(_asking_for_vectors(flags), inputs, batch_size)

    def line(self, flags: Any, value: bytes, answer: Answer) -> bytes:
        return super().line(_asking_for_vectors(flags), value, answer)


def _asking_for_vectors(flags: SentenceVectorFlags) -> WholeTextFlags:
    return dataclasses.replace(WholeTextFlags(**dataclasses.asdict(flags)), vectors=True)
