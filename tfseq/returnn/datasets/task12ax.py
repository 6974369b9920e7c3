"""The 1-2-AX working memory task (O'Reilly and Frank, 2006), as RETURNN draws it."""

import dataclasses
import functools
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


@register_source("Task12AXDataset")
@dataclasses.dataclass(eq=False, kw_only=True)
class Task12AX(OrderedSource):
    """One-hot symbols in; 1 out where 1-A-X or 2-B-Y ends. Each epoch is drawn anew."""

    task = "generic"
    path_options = ()

    num_seqs: Annotated[int, Range(1, 1_000_001)]

    def fields(self) -> dict[str, Field]:
        data = Field("float32", "data", (len(SYMBOLS),))
        return {"data": data, "classes": Field("int32", "data", classes=2)}

    def fit(self, cache: Cache, start: Start) -> Preprocessor:
        return Preprocessor(vocabularies={})

    def open(self, preprocessor: Preprocessor, batching: Batching, cache: Cache) -> Dataset:
        drawn = functools.lru_cache(1)(self._corpus)
        digest = f"12AX {self.num_seqs} {self.fixed_random_seed}"
        return self.laid_out(lambda n: drawn(self.fixed_random_seed or n + 1), batching, digest)

    def _corpus(self, seed: int) -> Corpus:
        texts = [_text(np.random.RandomState((seed, n))) for n in range(self.num_seqs)]
        lengths = np.array(list(map(len, texts)))

        def read(key: str, n: int) -> np.ndarray:
            if key == "classes":
                return np.array(answers(texts[n]), np.int32)
            return np.eye(len(SYMBOLS), dtype=np.float32)[list(map(SYMBOLS.index, texts[n]))]

        return Corpus(dict.fromkeys(self.fields(), lengths), read, "sequence {}".format, lengths)


def _text(generator: np.random.RandomState) -> str:
    length, text = generator.randint(10, 100), ("", "1", "2")[generator.randint(0, 3)]
    while len(text) < length:
        if generator.uniform() < 0.5:
            text += "12"[generator.randint(0, 2)]
        if generator.uniform() < 0.9:
            text += ("AX", "BY")[generator.randint(0, 2)]
        while generator.uniform() < 0.5:
            text += SYMBOLS[generator.randint(0, len(SYMBOLS))]
    return text[:length]


def answers(text: str) -> list[int]:
    digit, letter, found = "", "", []
    for symbol in text:
        found.append(int(digit + letter + symbol in ("1AX", "2BY")))
        digit = symbol if symbol in "12" else digit
        letter = symbol if symbol in "AB" else "" if symbol in "XY" else letter
    return found
