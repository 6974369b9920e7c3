"""RETURNN's LmDataset: each line is a sequence over a given vocabulary."""

import dataclasses
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tfseq.core.errors import ConfigError, DataError, Line, show
from tfseq.core.logs import log
from tfseq.core.options import check_options
from tfseq.core.structs import Cut, Field
from tfseq.data.cache import Cache, SequenceWriter, Writer
from tfseq.data.dataset import Batching, Dataset
from tfseq.data.fingerprints import fingerprint_texts
from tfseq.data.ordered import Corpus
from tfseq.formats.files import find_files
from tfseq.formats.objects import objects_as_text
from tfseq.formats.text import read_lines
from tfseq.preprocess.base import Preprocessor
from tfseq.preprocess.running_text import RunningText
from tfseq.returnn.datasets.symbol_files import read_replacements, read_symbol_list, read_symbol_map
from tfseq.returnn.datasets.symbols import ListedSymbols
from tfseq.sources.base import OptionRoles, Start, register_source
from tfseq.sources.held_out import HoldsOut
from tfseq.sources.ordered import OrderedSource
from tfseq.sources.split import Split

_LINES = 4096  # They are encoded at a time.


@dataclasses.dataclass(frozen=True)
class Parsing:
    """The `parse_orth_opts`."""

    square_brackets_for_specials: bool = True
    upper_case_special: bool = True


@register_source("LmDataset")
@dataclasses.dataclass(eq=False, kw_only=True)
class LmDataset(Split, HoldsOut, OrderedSource):
    """The options are RETURNN's. Its key `data` is "classes" here, and its `delayed` is "data"."""

    task = "language_model"
    units = {"data": ("word",)}
    path_options = (
        "corpus_file",
        "orth_symbols_map_file",
        "orth_symbols_file",
        "orth_replace_map_file",
    )
    option_roles = OptionRoles(
        location=("corpus_file",), batching=("seq_ordering", "fixed_random_seed", "chunking")
    )

    corpus_file: str | list[str]
    orth_symbols_map_file: str | None = None
    orth_symbols_file: str | None = None
    orth_replace_map_file: str | None = None
    word_based: bool = False
    parse_orth_opts: dict[str, Any] | None = None
    seq_end_symbol: str | None = "[END]"
    unknown_symbol: str | None = "[UNKNOWN]"
    auto_replace_unknown_symbol: bool = False
    error_on_invalid_seq: bool = True
    add_delayed_seq_data: bool = False
    delayed_seq_data_start_symbol: str = "[START]"

    def __post_init__(self) -> None:
        if bool(self.orth_symbols_file) == bool(self.orth_symbols_map_file):
            raise ConfigError("orth_symbols_map_file", "give either this or orth_symbols_file")
        if self.orth_replace_map_file and not self.word_based:
            raise ConfigError("orth_replace_map_file", "needs word_based; change the text instead")
        self._parsing()

    @classmethod
    def can_split(cls, train: dict[str, Any]) -> bool:
        """RETURNN trains on all of a corpus, so a share is held out only on request."""
        return train.get("held_out") is not None

    @classmethod
    def held_out_dev(cls, train: dict[str, Any], dev: dict[str, Any]) -> dict[str, Any]:
        return super().held_out_dev(train, dev) | {"partition_epoch": 1}

    def fields(self) -> dict[str, Field]:
        return dict.fromkeys(["data", "classes"], Field("int32", "data"))

    def cuts(self) -> dict[str, Cut]:
        return {"data": "lines"}

    def fit(self, cache: Cache, start: Start) -> Preprocessor:
        return RunningText(vocabularies=dict.fromkeys(self.fields(), self._vocabulary("train")))

    def open(self, preprocessor: Preprocessor, batching: Batching, cache: Cache) -> Dataset:
        key, known = batching.key, preprocessor.vocabularies["data"]
        # A run is scored where its vocabulary file may be missing, or its text is another.
        own = self._vocabulary(key) if Path(self._symbol_file).exists() else known
        if own.symbols != known.symbols or not isinstance(own, ListedSymbols):
            raise DataError(self._symbol_file, "has other symbols than the model; use its own file")
        patterns = [self.corpus_file] if isinstance(self.corpus_file, str) else self.corpus_file
        files = [file for pattern in patterns for file in find_files(pattern)]
        recipe = ["lines", own.digest(), self.error_on_invalid_seq]
        entry = cache.get(files, recipe, lambda writer: self._encode(files, own, writer))
        ids, starts = entry.arrays["ids"], entry.arrays["starts"]
        if not len(ids):
            raise DataError(f"{key}.corpus_file", "has no line that can be used; check the file")
        if (skipped := entry.facts["skipped"]) and self.subset != "validation":
            log.warning(f"{key}: {skipped:,} lines have an unknown symbol, and are left out")

        def fingerprints() -> np.ndarray:
            def encode(writer: Writer) -> dict[str, Any]:
                for _, _, lines, kept in self._blocks(files, own):
                    writer.append("fingerprints", fingerprint_texts(lines).fingerprints[kept])
                return {}

            return cache.get(files, [*recipe, "fingerprints"], encode).arrays["fingerprints"]

        part = self.part(len(starts) - 1, fingerprints, f"{key}.corpus_file", batching)
        numbers = np.flatnonzero(part.chosen)

        def read(name: str, number: int) -> np.ndarray:
            line = numbers[number]
            targets = ids[starts[line] : starts[line + 1]]
            return targets if name == "classes" else np.insert(targets[:-1], 0, own.start_id)

        lengths = dict.fromkeys(self.fields(), np.diff(starts)[numbers])
        sizes = entry.arrays["sizes"][numbers]
        corpus = Corpus(lengths, read, lambda number: f"sequence {numbers[number]}", sizes)
        dataset = self.laid_out(lambda _: corpus, batching, entry.digest + part.suffix)
        dataset.read_fingerprints = lambda: fingerprints()[numbers]
        dataset.description += part.note
        if own.unknown_id is not None:
            dataset.description += f"; unknown-word rate {entry.facts['unknown'] / len(ids):.2%}"
        return dataset

    def object_options(self, options: dict[str, Any], path: str) -> dict[str, Any]:
        return {**options, "corpus_file": path}

    def object_lines(self, objects: object, place: str) -> Iterator[bytes]:
        return objects_as_text(objects, place)

    @property
    def _symbol_file(self) -> str:
        return str(self.orth_symbols_file or self.orth_symbols_map_file)

    def _parsing(self) -> Parsing:
        return Parsing(**check_options(Parsing, self.parse_orth_opts or {}, "parse_orth_opts"))

    def _vocabulary(self, key: str) -> ListedSymbols:
        path = find_files(self._symbol_file)[0]
        ids = (read_symbol_list if self.orth_symbols_file else read_symbol_map)(path)

        def special(option: str) -> int | None:
            if (symbol := getattr(self, option)) is not None and symbol not in ids:
                raise ConfigError(f"{key}.{option}", f"{symbol!r} is not in {path}; name another")
            return ids.get(symbol)

        end = special("seq_end_symbol")
        start = special("delayed_seq_data_start_symbol") if self.add_delayed_seq_data else end
        unknown = special("unknown_symbol") if self.auto_replace_unknown_symbol else None
        by_id = {number: symbol for symbol, number in reversed(ids.items())}
        names = [by_id[number] for number in range(len(by_id))]
        others = {symbol: [number] for symbol, number in ids.items() if names[number] != symbol}
        rules = self.word_based, *dataclasses.astuple(self._parsing())
        plain = ListedSymbols(names, start or 0, end, unknown, others, *rules)
        if not self.orth_replace_map_file:
            return plain
        replaced = read_replacements(find_files(self.orth_replace_map_file)[0])
        meanings = plain.encode(tf.constant(list(replaced.values()), tf.string)).to_list()
        others = others | dict(zip(replaced, meanings, strict=True))
        return ListedSymbols(names, start or 0, end, unknown, others, *rules)

    def _encode(self, files: list[Path], own: ListedSymbols, writer: Writer) -> dict[str, int]:
        sequences, facts = SequenceWriter(writer), {"skipped": 0, "unknown": 0}
        writer.append("sizes", np.zeros(0, np.int32))
        for ids, lengths, lines, kept in self._blocks(files, own):
            sequences.append(ids[np.repeat(kept, lengths)], lengths[kept])
            writer.append("sizes", np.array(list(map(len, lines)))[kept])
            facts["skipped"] += int(np.sum(~kept))
            facts["unknown"] += int(np.sum(ids == own.unknown_id))
        return facts

    def _blocks(
        self, files: list[Path], own: ListedSymbols
    ) -> Iterator[tuple[np.ndarray, np.ndarray, list[bytes], np.ndarray]]:
        """Yields the ids of some lines, how many each has, the lines, and which can be used."""
        for file in files:
            stripped = enumerate(map(bytes.strip, read_lines(file, progress=True)), 1)
            numbered = (pair for pair in stripped if pair[1])
            while block := dict(itertools.islice(numbered, _LINES)):
                if block.get(1, b"").startswith(b"<?xml"):
                    raise DataError(file, "is XML; give plain text, with a sequence per line")
                lines = list(block.values())
                found = own.encode(tf.constant(lines))
                ids, lengths = found.values.numpy(), found.row_lengths().numpy()
                if own.end_id is not None:
                    ids, lengths = np.insert(ids, np.cumsum(lengths), own.end_id), lengths + 1
                rows = np.repeat(np.arange(len(lines)), lengths)
                bad = np.unique(rows[ids < 0])
                if len(bad) and self.error_on_invalid_seq:
                    raise _unknown_symbol(Line(file, list(block)[bad[0]]), lines[bad[0]], own)
                yield ids, lengths, lines, ~np.isin(np.arange(len(lines)), bad)


def _unknown_symbol(place: Line, line: bytes, vocabulary: ListedSymbols) -> DataError:
    symbols = vocabulary.split(tf.constant([line])).values
    lacking = [*symbols.numpy()[vocabulary.table.lookup(symbols).numpy() < 0], line][0]
    fix = "add it, or set auto_replace_unknown_symbol"
    return DataError(place, f"{show(lacking.decode())} is not in the vocabulary; {fix}")
