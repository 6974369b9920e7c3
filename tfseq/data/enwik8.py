"""The enwik8 benchmark (Matt Mahoney's 100 MB of English Wikipedia), with RETURNN's options."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import numpy as np

from tfseq.data.base import SOURCES, Batching, Dataset
from tfseq.data.byte_corpus import ByteCorpus
from tfseq.data.byte_vocab import ByteVocabulary
from tfseq.data.cache import Cache
from tfseq.data.download import DownloadError, download
from tfseq.data.files import read_blocks
from tfseq.data.streams import Chunks
from tfseq.data.vocab import Vocabulary
from tfseq.errors import ConfigError, DataError
from tfseq.options import Count

URL = "https://mattmahoney.net/dc/enwik8.zip"
SHA256 = "547994d9980ebed1288380d652999f38a14fe291a6247c157c3d33d4932534bc"
SIZE = 36_445_475


@SOURCES.register("Enwik8Corpus")
@dataclasses.dataclass(frozen=True, kw_only=True)
class Enwik8Corpus(ByteCorpus):
    """`enwik8` or `enwik8.zip` in the folder `path`. The bytes that occur are the vocabulary.

    Attributes:
        batch_num_seqs: The number of streams. Without it, chunks are independent, and the
            `batching` setting orders them.
        subsubset: An end offset, or [start, end], within the subset.
        fixed_random_seed: Shuffles independent chunks in the same way in every epoch.
    """

    subset: Literal["training", "validation", "test"]
    subsubset: Count | list[Count] | None = None
    fixed_random_seed: Count | None = None

    def check(self, batching: Batching, carries_state: bool) -> None:
        batching.rows(self.seq_len, self.batch_num_seqs)
        batching.check_chunks(self.seq_len)
        if isinstance(self.subsubset, list) and len(self.subsubset) != 2:
            problem = f"expected an end or [start, end], got {self.subsubset}"
            raise ConfigError(f"{batching.key}.subsubset", problem)
        if self.batch_num_seqs:
            return
        if carries_state:
            raise ConfigError(
                f"{batching.key}.batch_num_seqs",
                "is not set, so a row does not continue the one before, but a layer carries its "
                "state (keep_over_epoch); set it to the number of rows",
            )
        if batching.training and batching.order not in ("default", "random"):
            problem = f"{batching.order!r} is not supported; use 'default' or 'random'"
            raise ConfigError("batching", problem)

    def new_vocabulary(self, cache: Cache) -> Vocabulary:
        return ByteVocabulary(self.entry(cache).facts["values"])

    def lay_out(
        self, data: np.ndarray, digest: str, ids: np.ndarray, batching: Batching
    ) -> Dataset:
        if self.batch_num_seqs:
            return super().lay_out(data, digest, ids, batching)
        fixed, seed = self.fixed_random_seed, None
        if batching.training and batching.order == "random":
            seed = batching.seed if fixed is None else fixed
        rows = batching.rows(self.seq_len)
        return Chunks(data, rows, self.seq_len, digest, ids, seed, reshuffle=fixed is None)

    def span(self, size: int) -> tuple[int, int]:
        first, last = super().span(size)
        if self.subsubset is None:
            return first, last
        start, end = self.subsubset if isinstance(self.subsubset, list) else (0, self.subsubset)
        return first + start, min(first + end, last)

    def files(self) -> list[Path]:
        folder = Path(self.path)
        if folder.is_file():
            return [folder]
        plain, archive = folder / "enwik8", folder / "enwik8.zip"
        if not plain.is_file() and not archive.is_file():
            try:
                download(URL, archive, SHA256, SIZE)
            except DownloadError as error:
                raise DataError(
                    folder,
                    f"has no enwik8, and the download failed ({error}). Put {URL} or its "
                    "unpacked enwik8 there, or train on another file: --set data=PATH in the "
                    "shipped configs, the class ByteCorpus in others",
                ) from None
        return [plain if plain.is_file() else archive]

    def blocks(self, file: Path) -> Iterator[bytes]:
        return read_blocks(file, member="enwik8", progress=True)
