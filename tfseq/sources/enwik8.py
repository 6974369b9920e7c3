"""The enwik8 corpus, with its download."""

import dataclasses
import hashlib
import http.client
import urllib.request
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from tqdm import tqdm

from tfseq.core.atomic import atomic_write
from tfseq.core.errors import ConfigError, DataError
from tfseq.core.logs import log
from tfseq.core.options import Count
from tfseq.core.structs import Cut, Tensor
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
SIZE = 36_445_475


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

    def byte_vocabulary(self, cache: Cache) -> Vocabulary:
        return ByteVocabulary(self.read(cache).facts["values"])

    def lay_out(self, data: Tensor, digest: str, ids: Tensor, batching: Batching) -> Dataset:
        if self.batch_num_seqs:
            return super().lay_out(data, digest, ids, batching)
        fixed, seed = self.fixed_random_seed, None
        if batching.training and batching.order == "random":
            seed = batching.seed if fixed is None else fixed
        rows = batching.rows(self.seq_len)
        return Chunks(data, rows, self.seq_len, digest, ids, seed, reshuffle=fixed is None)

    def span(self, size: int, subset: str | None) -> tuple[int, int]:
        first, last = super().span(size, subset)
        if self.subsubset is None:
            return first, last
        start, end = self.subsubset if isinstance(self.subsubset, list) else (0, self.subsubset)
        return first + start, min(first + end, last)

    def paths(self) -> list[Path]:
        folder = Path(self.path)
        if folder.is_file():
            return [folder]
        plain, archive = folder / "enwik8", folder / "enwik8.zip"
        if not plain.is_file() and not archive.is_file():
            try:
                download(URL, archive, SHA256, SIZE)
            except DownloadError as error:
                problem = f"has no enwik8, and the download failed ({error})"
                fix = f"Put {URL} or its unpacked enwik8 there, or train on another file"
                how = "--set data=PATH in the shipped configs, the class ByteCorpus in others"
                raise DataError(folder, f"{problem}. {fix}: {how}") from None
        return [plain if plain.is_file() else archive]

    def blocks(self, file: Path) -> Iterator[bytes]:
        return read_blocks(file, member="enwik8", progress=True)


class DownloadError(Exception):
    """The file could not be fetched, or is not the expected one."""


def download(url: str, target: Path, sha256: str, size: int, timeout: float = 20) -> None:
    """Saves `url` as `target`, which appears only if its checksum is right.

    `timeout` is how many seconds the server may stay silent.
    """
    log.info("downloading %s to %s", url, target)
    digest, received = hashlib.sha256(), 0
    try:
        with urllib.request.urlopen(url, timeout=timeout) as response:
            target.parent.mkdir(parents=True, exist_ok=True)
            bar = tqdm(total=size, unit="B", unit_scale=True, desc=target.name, disable=None)
            with atomic_write(target) as file, bar:
                while received <= size and (block := response.read(1 << 16)):
                    file.write(block)
                    digest.update(block)
                    received += len(block)
                    bar.update(len(block))
                if digest.hexdigest() != sha256:
                    raise DownloadError(f"wrong checksum after {received:,} of {size:,} bytes")
    except (OSError, http.client.HTTPException) as error:
        raise DownloadError(str(getattr(error, "reason", None) or error)) from None
