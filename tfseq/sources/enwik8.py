"""The enwik8 corpus, with its download."""

import dataclasses
import hashlib
import http.client
import urllib.request
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import numpy as np

from tfseq.core.atomic import atomic_write
from tfseq.core.errors import ConfigError, DataError
from tfseq.core.logs import log, progress_bar
from tfseq.core.options import Count
from tfseq.core.structs import Cut
from tfseq.data.cache import Cache
from tfseq.data.dataset import Batching, Dataset
from tfseq.data.streams import Chunks
from tfseq.formats.files import read_blocks
from tfseq.sources.base import check_whole_examples, register_source
from tfseq.sources.bytes import ByteStream
from tfseq.vocab.base import Vocabulary
from tfseq.vocab.closed import ByteVocabulary

URL = "https://mattmahoney.net/dc/enwik8.zip"
SHA256 = "547994d9980ebed1288380d652999f38a14fe291a6247c157c3d33d4932534bc"
SIZE = 36_445_475  # The bytes of that archive.

_BYTES_PER_READ = 1 << 16


@register_source("Enwik8Corpus")
@dataclasses.dataclass(eq=False, kw_only=True)
class Enwik8Corpus(ByteStream):
    """Matt Mahoney's 100 MB of Wikipedia, as `enwik8` or `enwik8.zip` in the folder `path`.

    The bytes that occur are the vocabulary. The options are RETURNN's.
    Without `batch_num_seqs`, chunks are independent, and the `batching` setting orders them.
    """

    is_benchmark = True

    path: str
    subset: Literal["training", "validation", "test"]
    subsubset: Count | list[Count] | None = None  # An end, or [start, end], within the subset.
    fixed_random_seed: Count | None = None  # Shuffles chunks the same way in every epoch.

    def cuts(self) -> dict[str, Cut]:
        return {"data": "stream" if self.batch_num_seqs else "chunks"}

    def check(self, batching: Batching, carries_state: bool) -> None:
        batching.rows(self.seq_len, self.batch_num_seqs)
        batching.check_chunks(self.seq_len)
        if isinstance(self.subsubset, list) and len(self.subsubset) != 2:
            problem = f"expected an end or [start, end], got {self.subsubset}"
            raise ConfigError(f"{batching.key}.subsubset", problem)
        if self.batch_num_seqs:
            return
        if carries_state:
            problem = "is not set, so a row does not continue the one before, but a layer carries"
            problem += " its state (keep_over_epoch); set it to the number of rows"
            raise ConfigError(f"{batching.key}.batch_num_seqs", problem)
        check_whole_examples(batching, carries_state)

    def check_file_names(self, key: str) -> None:
        """Accepts any folder, since only the one file `enwik8` is read from it."""

    def byte_vocabulary(self, cache: Cache) -> Vocabulary:
        return ByteVocabulary(self.read(cache).facts["values"])

    def lay_out(
        self, values: np.ndarray, digest: str, table: np.ndarray | None, batching: Batching
    ) -> Dataset:
        if self.batch_num_seqs:
            return super().lay_out(values, digest, table, batching)
        reshuffle = self.fixed_random_seed is None
        seed = None
        if batching.training and batching.order == "random":
            seed = batching.seed if reshuffle else self.fixed_random_seed
        rows = batching.rows(self.seq_len)
        return Chunks(values, rows, self.seq_len, digest, table, seed, reshuffle=reshuffle)

    def span(self, size: int, subset: str | None) -> tuple[int, int]:
        subset_start, subset_end = super().span(size, subset)
        if self.subsubset is None:
            return subset_start, subset_end
        if isinstance(self.subsubset, list):
            start, end = self.subsubset
        else:
            start = 0
            end = self.subsubset
        return subset_start + start, min(subset_start + end, subset_end)

    def paths(self) -> list[Path]:
        """Returns its one file, and downloads that if the folder lacks it."""
        path = Path(self.path)
        archive = path / "enwik8.zip"
        for candidate in (path, path / "enwik8", archive):
            if candidate.is_file():
                return [candidate]
        try:
            download(URL, archive, SHA256, SIZE)
        except DownloadError as error:
            problem = f"has no enwik8, and the download failed ({error})"
            fix = f"Put {URL} or its unpacked enwik8 there, or train on another file"
            how = "--set data=PATH in the shipped configs, the class ByteCorpus in others"
            raise DataError(path, f"{problem}. {fix}: {how}") from None
        return [archive]

    def blocks(self, file: Path) -> Iterator[bytes]:
        return read_blocks(file, member="enwik8", progress=True)


class DownloadError(Exception):
    """The file could not be fetched, or is not the expected one."""


def download(url: str, target: Path, sha256: str, size: int, timeout: float = 20) -> None:
    """Saves `url` as `target`, which appears only if its checksum is right.

    `timeout` is how many seconds the server may stay silent, and reading stops once it has sent
    more than `size` bytes. `keras.utils.get_file` has neither limit.
    """
    log.info("downloading %s to %s", url, target)
    digest = hashlib.sha256()
    received = 0
    try:
        with urllib.request.urlopen(url, timeout=timeout) as response:
            target.parent.mkdir(parents=True, exist_ok=True)
            bar = progress_bar(total=size, unit="B", unit_scale=True, desc=target.name)
            with atomic_write(target) as file, bar:
                while received <= size:
                    block = response.read(_BYTES_PER_READ)
                    if not block:
                        break
                    file.write(block)
                    digest.update(block)
                    received += len(block)
                    bar.update(len(block))
                if digest.hexdigest() != sha256:
                    raise DownloadError(f"wrong checksum after {received:,} of {size:,} bytes")
    except (OSError, http.client.HTTPException) as error:
        reason = getattr(error, "reason", None) or error
        raise DownloadError(str(reason)) from None
