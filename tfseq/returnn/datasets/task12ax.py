"""The 1-2-AX working memory task (O'Reilly and Frank, 2006), as RETURNN draws it."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Annotated

import numpy as np

from tfseq.core.options import Range
from tfseq.core.structs import Field
from tfseq.data.cache import Cache
from tfseq.data.dataset import Batching, Dataset
from tfseq.data.ordered import Corpus
from tfseq.preprocess.base import Preprocessor
from tfseq.sources.base import Start, register_source
from tfseq.sources.ordered import OrderedSource

SYMBOLS = "123ABCXYZ"

# RETURNN's numbers. The same draws in the same order give the same sequences as there.
_LENGTHS = (10, 100)
_DIGIT_PROBABILITY = 0.5
_PATTERN_PROBABILITY = 0.9
_NOISE_PROBABILITY = 0.5


@register_source("Task12AXDataset")
@dataclasses.dataclass(eq=False, kw_only=True)
class Task12AX(OrderedSource):
    """The inputs are one-hot symbols. The target is 1 where 1-A-X or 2-B-Y ends, and else 0.

    Each epoch draws new sequences, unless `fixed_random_seed` is set.
    """

    task = "generic"
    path_options = ()

    num_seqs: Annotated[int, Range(1, 1_000_001)]

    def fields(self) -> dict[str, Field]:
        data = Field("float32", "data", (len(SYMBOLS),))
        return {"data": data, "classes": Field("int32", "data", classes=2)}

    def fit(self, cache: Cache, start: Start) -> Preprocessor:
        return Preprocessor(vocabularies={})

    def open(self, preprocessor: Preprocessor, batching: Batching, cache: Cache) -> Dataset:
        draw = functools.lru_cache(maxsize=1)(self._draw_corpus)

        def corpus_of_epoch(epoch: int) -> Corpus:
            return draw(self.fixed_random_seed or epoch + 1)

        digest = f"12AX {self.num_seqs} {self.fixed_random_seed}"
        return self.laid_out(corpus_of_epoch, batching, digest)

    def _draw_corpus(self, seed: int) -> Corpus:
        texts = [_draw_text(np.random.RandomState((seed, n))) for n in range(self.num_seqs)]
        lengths = np.array([len(text) for text in texts])
        one_hot = np.eye(len(SYMBOLS), dtype=np.float32)

        def read(key: str, number: int) -> np.ndarray:
            if key == "classes":
                return np.array(answers(texts[number]), np.int32)
            ids = [SYMBOLS.index(symbol) for symbol in texts[number]]
            return one_hot[ids]

        def name(number: int) -> str:
            return f"sequence {number}"

        return Corpus(dict.fromkeys(self.fields(), lengths), read, name, lengths)


def _draw_text(generator: np.random.RandomState) -> str:
    def choose(choices: Sequence[str]) -> str:
        return choices[generator.randint(0, len(choices))]

    length = generator.randint(*_LENGTHS)
    text = choose(["", "1", "2"])
    while len(text) < length:
        if generator.uniform() < _DIGIT_PROBABILITY:
            text += choose(["1", "2"])
        if generator.uniform() < _PATTERN_PROBABILITY:
            text += choose(["AX", "BY"])
        while generator.uniform() < _NOISE_PROBABILITY:
            text += choose(SYMBOLS)
    return text[:length]


def answers(text: str) -> list[int]:
    """Returns the target of each symbol."""
    digit = ""  # The last 1 or 2.
    letter = ""  # The last A or B, until an X or a Y follows.
    targets = []
    for symbol in text:
        ends_pattern = digit + letter + symbol in ("1AX", "2BY")
        targets.append(int(ends_pattern))
        if symbol in "12":
            digit = symbol
        elif symbol in "AB":
            letter = symbol
        elif symbol in "XY":
            letter = ""
    return targets
