"""A translation task that needs no download."""

import dataclasses
import random
from collections.abc import Iterator
from pathlib import Path

from tfseq.data.base import SOURCES, Source
from tfseq.data.cache import Cache, Entry
from tfseq.data.parallel_text import ParallelText, count_pairs
from tfseq.data.tokenizer import Tokenizer
from tfseq.options import Count, Positive

_DIGITS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")


@SOURCES.register("ReversedDigits")
@dataclasses.dataclass(frozen=True, kw_only=True)
class ReversedDigits(ParallelText):
    """Up to ten random digits, and their names in reverse: "3 1 4" -> "four one three"."""

    pairs: Positive
    seed: Count = 0
    source: str | None = dataclasses.field(default=None, init=False)
    target: str | None = dataclasses.field(default=None, init=False)
    path: str | None = dataclasses.field(default="generated digits", init=False)

    def with_file(self, path: str) -> Source:
        return ParallelText(path=path)

    def entry(self, cache: Cache, tokenizer: Tokenizer) -> Entry:
        readers = iter([(Path(), self._pairs())])
        recipe = ["digits", self.pairs, self.seed]
        return cache.get([], recipe, lambda writer: count_pairs(readers, tokenizer, writer))

    def _pairs(self) -> Iterator[tuple[int, str, str]]:
        rng = random.Random(self.seed)
        for number in range(self.pairs):
            digits = rng.choices(range(10), k=rng.randint(1, 10))
            yield number, " ".join(map(str, digits)), " ".join(_DIGITS[d] for d in digits[::-1])
