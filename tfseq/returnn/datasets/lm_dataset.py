"""RETURNN's LmDataset: each line is a sequence over a given vocabulary."""

import dataclasses
import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tfseq.core.errors import ConfigError, DataError, MissingFile
from tfseq.core.logs import log
from tfseq.core.options import check_options
from tfseq.core.structs import Cut, Field
from tfseq.data.cache import Cache
from tfseq.data.dataset import Batching, Dataset
from tfseq.formats.files import find_files
from tfseq.formats.objects import objects_as_text
from tfseq.preprocess.base import Preprocessor
from tfseq.preprocess.running_text import RunningText
from tfseq.returnn.datasets.lm_corpus import LmCorpus
from tfseq.returnn.datasets.symbol_files import read_replacements, read_symbol_list, read_symbol_map
from tfseq.returnn.datasets.symbols import ListedSymbols
from tfseq.sources.base import DataDict, OptionRoles, Start, register_source
from tfseq.sources.held_out import HoldsOut
from tfseq.sources.ordered import OrderedSource
from tfseq.sources.split import Split


@dataclasses.dataclass(frozen=True)
class Parsing:
    """The keys of the option `parse_orth_opts`."""

    square_brackets_for_specials: bool = True
    upper_case_special: bool = True


@register_source("LmDataset")
@dataclasses.dataclass(eq=False, kw_only=True)
class LmDataset(Split, HoldsOut, OrderedSource):
    """The options are RETURNN's, and docs/returnn.md explains them.

    What RETURNN calls `data` is "classes" here, and its `delayed` is "data".
    """

    task = "language_model"
    units = {"data": ("word",)}
    path_options = (
        "corpus_file",
        "orth_symbols_map_file",
        "orth_symbols_file",
        "orth_replace_map_file",
    )
    option_roles = OptionRoles(
        location=("corpus_file",), own_in_dev=("seq_ordering", "fixed_random_seed", "chunking")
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
        self._parsing()  # This checks `parse_orth_opts`.

    @classmethod
    def can_split(cls, train: DataDict) -> bool:
        """RETURNN trains on all of a corpus, so a share is held out only on request."""
        return train.get("held_out") is not None

    @classmethod
    def held_out_dev(cls, train: DataDict, dev: DataDict) -> DataDict:
        """Returns the options of a held-out dev, which is scored whole in every epoch."""
        return super().held_out_dev(train, dev) | {"partition_epoch": 1}

    def fields(self) -> dict[str, Field]:
        return dict.fromkeys(["data", "classes"], Field("int32", "data"))

    def cuts(self) -> dict[str, Cut]:
        return {"data": "lines"}

    def fit(self, cache: Cache, start: Start) -> Preprocessor:
        return RunningText(vocabularies=dict.fromkeys(self.fields(), self._read_symbols("train")))

    def open(self, preprocessor: Preprocessor, batching: Batching, cache: Cache) -> Dataset:
        key = batching.key
        place = f"{key}.corpus_file"
        symbols = self._symbols_for(preprocessor, key)
        corpus = LmCorpus(self._files(), symbols, self.error_on_invalid_seq, cache)
        facts = corpus.entry.facts
        num_ids = len(corpus.entry.arrays["ids"])
        if not num_ids:
            raise DataError(place, "has no line that can be used; check the file")
        # A held-out dev has the file of train, which has given this warning already.
        if facts["skipped"] and self.subset != "validation":
            problem = f"{facts['skipped']:,} lines have an unknown symbol, and are left out"
            log.warning("%s: %s", key, problem)

        part = self.part(corpus.num_lines, corpus.fingerprints, place, batching)
        line_numbers = np.flatnonzero(part.chosen)
        sequences = corpus.sequences(line_numbers)
        digest = corpus.entry.digest + part.suffix
        dataset = self.laid_out(lambda epoch: sequences, batching, digest)
        dataset.read_fingerprints = lambda: corpus.fingerprints()[line_numbers]
        dataset.description += part.note
        if symbols.unknown_id is not None:
            dataset.description += f"; unknown-word rate {facts['unknown'] / num_ids:.2%}"
        return dataset

    def object_options(self, options: DataDict, path: str) -> DataDict:
        return {**options, "corpus_file": path}

    def object_lines(self, objects: object, place: str) -> Iterator[bytes]:
        return objects_as_text(objects, place)

    @property
    def _symbol_file(self) -> str:
        return str(self.orth_symbols_file or self.orth_symbols_map_file)

    def _files(self) -> list[Path]:
        patterns = [self.corpus_file] if isinstance(self.corpus_file, str) else self.corpus_file
        return [file for pattern in patterns for file in find_files(pattern)]

    def _parsing(self) -> Parsing:
        return Parsing(**check_options(Parsing, self.parse_orth_opts or {}, "parse_orth_opts"))

    def _symbols_for(self, preprocessor: Preprocessor, key: str) -> ListedSymbols:
        """Returns the model's symbols, with this data set's own options for reading its text.

        If the symbol file is missing, as on another machine, the model's stored options apply.
        """
        model_symbols = preprocessor.vocabularies["data"]
        try:
            find_files(self._symbol_file)
        except MissingFile:
            symbols = model_symbols
        else:
            symbols = self._read_symbols(key)
        if symbols.symbols != model_symbols.symbols or not isinstance(symbols, ListedSymbols):
            raise DataError(self._symbol_file, "has other symbols than the model; use its own file")
        return symbols

    def _read_symbols(self, key: str) -> ListedSymbols:
        path = find_files(self._symbol_file)[0]
        if self.orth_symbols_file:
            ids = read_symbol_list(path)
        else:
            ids = read_symbol_map(path)

        def id_of(option: str) -> int | None:
            symbol = getattr(self, option)
            if symbol is not None and symbol not in ids:
                raise ConfigError(f"{key}.{option}", f"{symbol!r} is not in {path}; name another")
            return ids.get(symbol)

        end = id_of("seq_end_symbol")
        start = end
        if self.add_delayed_seq_data:
            start = id_of("delayed_seq_data_start_symbol")
        unknown = None
        if self.auto_replace_unknown_symbol:
            unknown = id_of("unknown_symbol")

        names, aliases = _names_and_aliases(ids)
        parsing = self._parsing()
        make_symbols = functools.partial(
            ListedSymbols,
            names=names,
            start=start or 0,
            end=end,
            unknown=unknown,
            words=self.word_based,
            brackets=parsing.square_brackets_for_specials,
            upper=parsing.upper_case_special,
        )
        symbols = make_symbols(others=aliases)
        if not self.orth_replace_map_file:
            return symbols
        return make_symbols(others=aliases | _replacement_ids(self.orth_replace_map_file, symbols))


def _names_and_aliases(ids: dict[str, int]) -> tuple[list[str], dict[str, list[int]]]:
    """Returns the first symbol of each id, and every further symbol with its id in a list."""
    name_of_id: dict[int, str] = {}
    aliases = {}
    for symbol, symbol_id in ids.items():
        if symbol_id in name_of_id:
            aliases[symbol] = [symbol_id]
        else:
            name_of_id[symbol_id] = symbol
    return [name_of_id[symbol_id] for symbol_id in sorted(name_of_id)], aliases


def _replacement_ids(pattern: str, symbols: ListedSymbols) -> dict[str, list[int]]:
    """Reads a file of replacements, and returns the ids of the text that replaces each symbol."""
    replacements = read_replacements(find_files(pattern)[0])
    texts = tf.constant(list(replacements.values()), tf.string)
    return dict(zip(replacements, symbols.encode(texts).to_list(), strict=True))
