"""A small translation task that needs no files."""

import dataclasses
import random
from collections.abc import Iterator, Sequence

from tfseq.core.options import Count, Positive
from tfseq.formats.pairs import PairReader
from tfseq.sources.base import Source, register_source
from tfseq.sources.parallel import ParallelText

_DIGIT_NAMES = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
_MAX_DIGITS = 10


@register_source("ReversedDigits")
@dataclasses.dataclass(eq=False, kw_only=True)
class ReversedDigits(ParallelText):
    """Up to ten random digits, and their names in reverse: "3 1 4" -> "four one three"."""

    pairs: Positive  # How many to generate.
    seed: Count = 0

    # These options of ParallelText cannot be set. Messages call the data by its `path`.
    source: str | None = dataclasses.field(default=None, init=False)
    target: str | None = dataclasses.field(default=None, init=False)
    path: str | None = dataclasses.field(default="generated digits", init=False)

    def with_file(self, path: str) -> Source:
        return ParallelText(path=path)

    def readers(self, trained_names: Sequence[str] = ()) -> list[PairReader]:
        about = f"{self.pairs:,} generated pairs, seed {self.seed}"
        return [PairReader(files=[], about=about, pairs=self._generate)]

    def _generate(self) -> Iterator[tuple[int, Sequence[str]]]:
        """Yields the number of each pair, and its source and target."""
        generator = random.Random(self.seed)
        for number in range(self.pairs):
            length = generator.randint(1, _MAX_DIGITS)
            digits = generator.choices(range(10), k=length)
            source = " ".join(map(str, digits))
            target = " ".join(_DIGIT_NAMES[digit] for digit in reversed(digits))
            yield number, (source, target)
