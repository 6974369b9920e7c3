"""The data sets of an experiment: makes their sources, fits the preprocessor, and opens them."""

import contextlib
import dataclasses
from collections.abc import Iterator

import numpy as np

from tfseq.config.settings import Settings
from tfseq.core.errors import ConfigError, DataError, MissingFile, Mistakes, check_each
from tfseq.core.logs import log
from tfseq.core.seeds import derive_seed
from tfseq.core.structs import Field
from tfseq.data.cache import Cache
from tfseq.data.dataset import Batching, Dataset, NoData
from tfseq.jobs.preview import preview
from tfseq.jobs.small_data import may_cross_validate
from tfseq.preprocess.base import Preprocessor
from tfseq.runs.defaults import RunDefaults
from tfseq.sources.base import Source, Start
from tfseq.sources.data_dicts import make_source, resolve_source, source_class
from tfseq.sources.text_files import CheckedSource


class DataSets:
    """The `sources` by key, such as "train" or "dev". Nothing is read until `fit` or `open`.

    Attributes:
        train: The source of the training data.
        whole: That source with the share that was held out of it, if the run may train on both:
            in a *refit*, which is its last part, or from the start after a cross-validation.
    """

    def __init__(self, settings: Settings, sources: dict[str, Source]) -> None:
        self.settings = settings
        self.sources = sources
        self.train = sources["train"]
        self.whole: Source | None = None
        self.cache = Cache(settings.cache_dir)

    @classmethod
    def from_settings(cls, settings: Settings, defaults: RunDefaults) -> "DataSets":
        """Makes the source of each data set.

        In the result's `settings`, the data dicts are checked and have absolute paths. A dev that
        is held out of the training data appears there too, as a dict with only its `class`.
        """
        resolved = {}
        with Mistakes() as mistakes:
            for key, options in settings.datasets().items():
                with mistakes.noted():
                    resolved[key] = resolve_source(options, key)
        with_defaults = {}
        for key, options in resolved.items():
            accepted = source_class(options, key).built_in_options()
            with_defaults[key] = defaults.data_under(key, options, accepted)
        completed = source_class(resolved["train"], "train").complete(with_defaults)

        sources = {}
        with Mistakes() as mistakes:
            for key, options in completed.items():
                with mistakes.noted():
                    sources[key] = make_source(options, key)
        # A run stores what was given, so that a later override has its usual effect.
        only_class = {"class": resolved["train"]["class"]}
        stored = {key: resolved.get(key, only_class) for key in completed}
        return cls(settings.with_datasets(stored), sources)

    def check(self, fields: dict[str, Field], carries_state: bool) -> None:
        """Raises the ConfigErrors of all data sets, given the fields of the training data."""

        def check_one(key: str) -> None:
            source = self.sources[key]
            if source.task != self.train.task:
                problem = f"is data for the task {source.task}, but train is for {self.train.task}"
                raise ConfigError(f"{key}.class", f"{problem}; use the same class")
            source.adopt_fields(fields)
            if source.fields() != fields:
                raise ConfigError(key, "has other fields than train; give both the same")
            source.check(self._batching(key), carries_state)

        with Mistakes() as mistakes:
            if self.settings.refit or may_cross_validate(self.settings):
                with mistakes.noted():
                    self.whole = self.train.with_held_out(self.sources.get("dev", self.train))
            if self.whole:
                self.whole.adopt_fields(fields)
            check_each(check_one, self.sources)

    def fit(self, start: Start) -> Preprocessor:
        """Makes the preprocessor from all the data that the run will train on."""
        source = self.whole or self.train
        # A vocabulary whose unit the source cannot read, such as bytes for words, is not taken
        # over.
        usable = {}
        for key, vocabulary in start.vocabularies.items():
            if key not in source.units or vocabulary.unit in source.units[key]:
                usable[key] = vocabulary
        with self._naming_settings("train"):
            if isinstance(source, CheckedSource):
                source.check_file_names("train")
            preprocessor = source.fit(self.cache, dataclasses.replace(start, vocabularies=usable))
        return self.train.configure(preprocessor)

    def open(
        self, key: str, preprocessor: Preprocessor, trained_on: np.ndarray | None = None
    ) -> Dataset:
        """Opens the data set `key` for a training run.

        `trained_on` has the fingerprints of examples that a held-out share must omit.
        """
        source = self.sources[key]
        if not source.has_data and self.settings.num_steps == 0:
            return NoData()
        return self.open_source(source, key, preprocessor, trained_on=trained_on)

    def open_whole(self, preprocessor: Preprocessor) -> Dataset | None:
        """Opens the training data with its held-out share, if the run may train on both."""
        if not self.whole:
            return None
        with self._naming_settings("train"):
            return self.whole.open(preprocessor, self._batching("train"), self.cache)

    def open_source(
        self,
        source: Source,
        key: str,
        preprocessor: Preprocessor,
        other_name: str = "",
        one_row: bool = False,
        trained_on: np.ndarray | None = None,
    ) -> Dataset:
        """Opens the source of `key`, or other data in its place, which has an `other_name`.

        With `one_row`, each batch has a single row, as dynamic evaluation needs. `trained_on` is as
        for `open`.
        """
        if not source.has_data:
            fix = "name the data, or train with num_steps=0 to take the model as it is"
            raise ConfigError(f"{key}.path", f"is missing; {fix}")
        for name, units in source.units.items():
            unit = preprocessor.vocabularies[name].unit
            if unit not in units:
                raise ConfigError(f"{key}.class", f"reads {units[0]}s, but the model has {unit}s")
        batching = dataclasses.replace(self._batching(key), one_row=one_row, trained_on=trained_on)
        # Such data is only scored, even under the key "train", so no sequence is left out.
        if other_name or one_row:
            batching = dataclasses.replace(batching, training=False, max_length=None)
        source.adopt_fields(self.train.fields())
        with self._naming_settings(key):
            if isinstance(source, CheckedSource) and source is not self.train:
                source.check_file_names(key)
            dataset = source.open(preprocessor, batching, self.cache)
        for line in preview(dataset, preprocessor, with_examples=batching.training):
            log.info("%s: %s", other_name or key, line)
        return dataset

    def owner(self, key: str) -> str:
        """Returns the data set whose dict names the files of `key`: itself, or else "train"."""
        options = self.settings.datasets().get(key, {})
        if options.keys() & set(self.sources[key].path_options):
            return key
        return "train"

    def _batching(self, key: str) -> Batching:
        settings = self.settings
        max_length = None
        if key == "train" or (key == "dev" and self.sources[key].limits_dev):
            max_length = settings.max_seq_length or None
        return Batching(
            key=key,
            training=key == "train",
            max_seqs=settings.max_seqs if settings.max_seqs > 0 else None,
            max_steps=settings.batch_size or None,
            max_length=max_length,
            order=settings.batching,
            seed=derive_seed(settings.random_seed, "order"),
        )

    @contextlib.contextmanager
    def _naming_settings(self, key: str) -> Iterator[None]:
        """Adds to a DataError of the block which data set has the option that it is about.

        A reader knows its own options, but not their data set.
        """
        source = self.sources[key]
        try:
            yield
        except DataError as error:
            if isinstance(error, MissingFile):
                for option, patterns in source.paths_in(source.options).items():
                    if str(error.place) in patterns:
                        error.setting = option
            option = (error.setting or "").partition(".")[0]
            if option in source.options or hasattr(source, option):
                error.section = self.owner(key)
                if error.section in (self.settings.eval_datasets or ()):
                    error.section = f"eval_datasets.{error.section}"
            raise
