"""Wires settings into data, network and task. Nothing else knows all three."""

import contextlib
import dataclasses
import functools
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tfseq.config.changes import changes
from tfseq.config.settings import Settings
from tfseq.core.errors import (
    ConfigError,
    DataError,
    Mistakes,
    UnknownClass,
    check_each,
    show,
    unknown,
)
from tfseq.core.logs import log
from tfseq.core.options import Size, check_value
from tfseq.core.registry import own_classes, own_names
from tfseq.core.seeds import derive_seed
from tfseq.core.structs import Field
from tfseq.data.cache import Cache
from tfseq.data.dataset import Batching, Dataset, NoData
from tfseq.formats.files import absolute, find_files
from tfseq.jobs.preview import understood
from tfseq.kernels.fused import resolve_kernel
from tfseq.network.graph import check_network, main_loss
from tfseq.network.model import Network
from tfseq.network.node import DEFAULT_TARGET
from tfseq.network.probe import Probes, check_probes, own_classes_of, probe
from tfseq.pretrained.model import Pretrained
from tfseq.runs.checkpoint import assign
from tfseq.runs.directory import RunDirectory
from tfseq.runs.trained import Trained, find_trained
from tfseq.sources.base import EDITION, SOURCES, Source, StoredSource, make_source, resolve_source
from tfseq.tasks.base import TASKS, Task
from tfseq.tasks.decisions import Decisions
from tfseq.training.averaging import averaging_rule
from tfseq.training.distribute import check_device, make_strategy
from tfseq.training.dynamic import DynamicOptions
from tfseq.training.optimizers import optimizer_factory
from tfseq.training.progress import Pruning
from tfseq.training.rate import RateController
from tfseq.vocab.base import Vocabularies

TrainedTask = tuple[Task, Trained]

# The options of layers that trained weights do not depend on.
TRAINING_ONLY_OPTIONS = (
    r"^network\.[^.]+\.(.*\.)?"
    r"(\w*dropout\w*|\w+_init|\w+_penalty|L2|trainable|updater_opts(\..*)?|vectors)$"
)


class Experiment:
    """Checks all settings when it is made, and reads data only when asked to.

    With `join`, it first joins the other workers of TF_CONFIG. `stored` is a run's `description`,
    which stands in for a data class that is unknown. Its own `settings` have absolute paths.
    """

    def __init__(
        self, settings: Settings, join: bool = False, stored: Mapping[str, Any] | None = None
    ) -> None:
        self.strategy = make_strategy(settings, join)
        names = ("model", "load", "cache_dir", "learning_rate_file")
        paths: dict[str, Any] = {k: absolute(x) for k in names if (x := getattr(settings, k))}
        self.settings = settings = dataclasses.replace(settings, **paths)
        self.run = RunDirectory(settings.model) if settings.model else None
        self.cache = Cache(settings.cache_dir)
        begun = self.run is not None and self.run.exists() and self.run.checkpoint_steps()
        self._about = self.run.read_task() if self.run and begun else {}
        self._edition = self._about.get("edition", 1) if begun else EDITION
        self.pretrained: Pretrained | None = None
        with Mistakes() as mistakes, own_classes(settings.own_classes):
            with mistakes.noted():
                self._check_data_and_network(stored, mistakes)
            with mistakes.noted():
                precision = "bfloat16" if settings.mixed_precision else "float32"
                self.kernel = resolve_kernel(settings.kernel, precision)
            checks = Pruning.from_settings, RateController, lambda x: optimizer_factory(x)()
            others = DynamicOptions.from_settings, lambda x: averaging_rule(x.weight_averaging)
            for check in (*checks, *others):
                with mistakes.noted():
                    check(self.settings)  # What they make is made again when training needs it.

    def _check_data_and_network(self, stored: Mapping[str, Any] | None, mistakes: Mistakes) -> None:
        settings = self.settings
        try:
            self.sources = self._make_sources()
        except ConfigError as error:
            if not stored or not isinstance(error, UnknownClass):
                mistakes.add(error)
                if not settings.pretrained and (fields := self._likely_fields()):
                    check_network(settings.network, fields)
                return
            stand_in = StoredSource(stored, needs_config(error))
            self.sources = dict.fromkeys(["dev", *settings.datasets()], stand_in)
        train, self.nodes = self.sources["train"], []
        if known := self._about.get("fields"):
            train.adopt({key: Field(**field) for key, field in known.items()})
        self._fields, self.task_class = train.fields(), TASKS.get(train.task, "train.class")
        self._add_pretrained(train)
        with mistakes.noted():
            self.nodes = check_network(self.settings.network, self._fields)
            self.task_class.check(self.nodes, self._fields)
            self._check_selection()
            check_each(lambda node: optimizer_factory(settings, node), self.nodes)
            self.task_class.check_decisions(self._decisions(), self.nodes)
        with mistakes.noted():
            dev = self.sources.get("dev", train)
            self.whole = train.with_held_out(dev) if settings.refit else None
        with mistakes.noted():
            self._declared = _declared_sizes(settings, self._fields)
        check_each(self._check_source, self.sources)

    def _add_pretrained(self, train: Source) -> None:
        """Its layers join the settings, which the run stores."""
        settings, name = self.settings, self.settings.train["class"]
        if not settings.pretrained:
            if train.needs_pretrained:
                raise ConfigError("pretrained", f"is missing, and {name} needs it; name a model")
            return
        if not train.needs_pretrained:
            able = (x for x in SOURCES.names() if SOURCES.get(x, "").needs_pretrained)
            problem = f"{name} cannot feed a pretrained model; use {', '.join(able)}"
            raise ConfigError("train.class", problem)
        record = self._about.get("pretrained", {})
        if record and self.run and self.run.has_moved_with(record["name"], settings.pretrained):
            record = record | {"name": absolute(settings.pretrained)}
        as_it_is = settings.num_steps == 0 and not settings.load
        self.pretrained = model = Pretrained(
            settings.pretrained, settings.pretrained_opts or {}, record, as_it_is
        )
        network = model.network(settings.network, self._fields)
        if (
            not train.has_data
            and train.head
            and (head := model.architecture.head) not in (None, train.head)
        ):
            fix = (
                "use configs/tagger_pretrained.py" if head == "tags" else f"set train.labels={head}"
            )
            fix = "use configs/classify_pretrained.py" if train.head == "tags" else fix
            raise ConfigError("pretrained", f"has a head of the kind {head!r}; {fix}")
        self.settings = dataclasses.replace(settings, pretrained=model.name, network=network)

    def _check_source(self, key: str) -> None:
        source, task = self.sources[key], self.sources["train"].task
        if source.task != task:
            problem = f"is data for the task {source.task}, but train is for {task}"
            raise ConfigError(f"{key}.class", f"{problem}; use the same class")
        if source.adopt(self._fields).fields() != self._fields:
            raise ConfigError(key, "has other fields than train; give both the same")
        source.check(self._batching(key), any(node.carries_state for node in self.nodes))

    def _likely_fields(self) -> dict[str, Field]:
        """Returns those of the training data's class, when its options are too wrong to make it."""
        with contextlib.suppress(Exception):  # They may follow from a wrong option.
            cls = SOURCES.get(self.settings.train.get("class"), "train.class")
            vars(source := cls.__new__(cls)).update(self.settings.train)
            return source.fields()
        return {}

    def vocabularies(self, given: Vocabularies | None = None) -> Vocabularies:
        """Returns those that the training data gives, except where one of `given` can serve."""
        train = self.whole or self.sources["train"]
        usable = {k: x for k, x in (given or {}).items() if x.unit in train.units.get(k, [x.unit])}
        if self.pretrained:
            own = self.pretrained_vocabularies
            usable = own | usable | {"data": own["data"]}
        with self._naming_settings("train"):
            return train.vocabularies(self.cache, usable)

    @functools.cached_property
    def pretrained_vocabularies(self) -> Vocabularies:
        return self.pretrained.vocabularies(self.sources["train"].head) if self.pretrained else {}

    def description(self) -> dict[str, Any]:
        """Returns the JSON data with which a run can predict, whatever class read its data."""
        own: dict[str, Any] = {"own_classes": own_names(self.settings.own_classes)}
        own["overrides"] = [pair for pair in self.settings.overrides if pair[0] != "model"]
        own |= {"pretrained": self.pretrained.record()} if self.pretrained else {}
        return self.sources["train"].description() | own

    def dataset(
        self, key: str, vocabularies: Vocabularies, trained_on: np.ndarray | None = None
    ) -> Dataset:
        """Opens a data key. For `trained_on`, see `opened`."""
        source = self.sources[key]
        if not source.has_data and self.settings.num_steps == 0:
            return NoData()
        return self.opened(source, key, vocabularies, "", trained_on=trained_on)

    def refit_data(self, vocabularies: Vocabularies) -> Dataset | None:
        """Opens the training data with the share that was held out, if the run is to refit."""
        if not self.whole:
            return None
        return self.whole.open(vocabularies, self._batching("train"), self.cache)

    def source(self, key: str, file: str = "") -> Source:
        source = self.sources[key]
        return source.with_file(file).in_edition(self._edition) if file else source

    def opened(
        self,
        source: Source,
        key: str,
        vocabularies: Vocabularies,
        file: str,
        one_row: bool = False,
        trained_on: np.ndarray | None = None,
    ) -> Dataset:
        """`file` is what messages call data that stands in for a key's own.

        A share that is held out omits the examples with the sorted fingerprints `trained_on`.
        """
        if not source.has_data:
            fix = "name the data, or train with num_steps=0 to take the model as it is"
            raise ConfigError(f"{key}.path", f"is missing; {fix}")
        for name, units in source.units.items():
            if (unit := vocabularies[name].unit) not in units:
                raise ConfigError(f"{key}.class", f"reads {units[0]}s, but the model has {unit}s")
        batching = dataclasses.replace(self._batching(key), one_row=one_row, trained_on=trained_on)
        if file or one_row:
            batching = dataclasses.replace(batching, training=False, max_length=None)
        with self._naming_settings(key):
            dataset = source.adopt(self._fields).open(vocabularies, batching, self.cache)
        for line in understood(dataset, vocabularies, batching.training):
            log.info("%s: %s", file or key, line)
        return dataset

    def owner(self, key: str) -> str:
        """Returns the data key that names the files of `key`: itself, or else "train"."""
        given = self.settings.datasets().get(key, {})
        return key if given.keys() & set(self.sources[key].path_options) else "train"

    @contextlib.contextmanager
    def _naming_settings(self, key: str) -> Iterator[None]:
        """A reader names its own option, or a missing file. This adds the setting to change."""
        try:
            yield
        except DataError as error:
            owner, source = self.owner(key), self.sources[key]
            names = [x for x in re.findall(r"`(\w+)`", str(error.problem)) if hasattr(source, x)]
            if str(error.problem).startswith("no such file"):
                names = [
                    x for x in source.path_options if source.options.get(x) == str(error.place)
                ]
            parent = "eval_datasets." * (owner in (self.settings.eval_datasets or ()))
            error.problem += f" (the setting is {parent}{owner}.{names[0]})" if names else ""
            raise

    def files(self, source: Source) -> Iterator[Path]:
        """Yields the files that a source reads. Its reader reports those that are missing."""
        for option in source.path_options:
            parent, _, name = option.rpartition(".")
            holder = source.options.get(parent) if parent else source.options
            patterns = (holder or {}).get(name) or []
            for pattern in [patterns] if isinstance(patterns, str) else patterns:
                with contextlib.suppress(DataError, OSError):
                    yield from find_files(str(pattern))

    def task(self, vocabularies: Vocabularies, for_export: bool = False) -> Task:
        """Builds the network with fresh weights. Exports compute in float32 with stock ops."""
        settings, source = self.settings, self.sources["train"]
        fields = dict(self._fields)
        for key, vocabulary in vocabularies.items():
            if (size := self._declared.get(key, len(vocabulary))) < len(vocabulary):
                problem = f"is {size}, but the data has {len(vocabulary)} symbols"
                raise ConfigError(f"num_outputs.{key}", f"{problem}; raise it, or remove it")
            if key in fields and not fields[key].width:
                fields[key] = fields[key].with_symbols(size, vocabulary.unknown_id)
        policy = "mixed_bfloat16" if settings.mixed_precision else "float32"
        kernel, policy = ("export", "float32") if for_export else (self.kernel, policy)
        check: Any = None
        if settings.debug_add_check_numerics_ops and not for_export:
            check = "gradients"
        elif settings.debug_add_check_numerics_on_output and not for_export:
            check = "outputs"
        strategy = tf.distribute.get_strategy() if for_export else self.strategy
        with strategy.scope(), own_classes(settings.own_classes):
            seed, cuts = settings.random_seed, source.cuts()
            network = Network(self.nodes, fields, cuts, seed, kernel, policy, check)
        task = self.task_class(network, vocabularies, source.reading(), self._decisions())
        metric = settings.selection()[1]
        if reason := task.lacking_metrics().get(str(metric)):
            raise ConfigError("best_metric", f"{metric} {reason}; choose another")
        return task

    def trained_task(self, checkpoint: str | None, for_export: bool = False) -> TrainedTask:
        """Builds the task with the weights of "best", "last" or a path."""
        check_device(self.settings, training=False)
        has_saved = self.run is not None and bool(self.run.checkpoint_steps())
        has_begun = self.run is not None and self.run.exists()
        if checkpoint is None and self.settings.load and not has_begun:
            trained = find_trained(self.settings.load, None, "load")
        else:
            trained = find_trained(checkpoint or "best", self.run, "--checkpoint")
        vocabularies = trained.vocabularies
        if vocabularies is None:
            own = self.run and has_saved and self.run.read_vocabularies()
            vocabularies = own or self.vocabularies()
        trained.check_vocabularies(vocabularies, trained.vocabulary_digests or ())
        log.info("weights: %s", trained.origin)
        self._check_network(trained)
        task = self.task_with(trained, vocabularies, for_export)
        if trained.probes:
            check_probes(dict(trained.probes), self.probes(task), task.network, trained.origin)
        return task, trained

    def probes(self, task: Task) -> Probes:
        """Measures the user's own classes in the network of `task`."""
        network = task.network
        if not any(own_classes_of(network, node) for node in network.nodes):
            return {}
        if self.settings.mixed_precision:
            network = self.task(task.vocabularies, for_export=True).network
        return probe(network)

    def _check_network(self, trained: Trained) -> None:
        """Refuses the weights of another run, if they were trained in another network."""
        is_own = self.run and trained.run and trained.run.path.resolve() == self.run.path.resolve()
        if is_own or trained.network is None:
            return
        overridden = tuple(f"{key}." for key, _ in self.settings.overrides)
        for change in changes(trained.network, self.settings.network, "network"):
            is_meant = f"{change.key}.".startswith(overridden)
            if is_meant or re.search(TRAINING_ONLY_OPTIONS, change.key):
                continue
            problem = f"is {show(change.new)}, but {show(change.old)} for {trained.origin}"
            raise ConfigError(change.key, f"{problem}; open those weights in their own run")

    def task_with(self, trained: Trained, vocabularies: Vocabularies, for_export: bool) -> Task:
        """Builds the task with exactly these weights."""
        for key, field in self._fields.items():
            if field.is_ids and not field.classes and key not in vocabularies:
                raise ConfigError(trained.origin, f"has no vocabulary for {key!r}; use another")
        task = self.task(vocabularies, for_export)
        assign(task.network.parameters(), trained.weights, trained.origin)
        task.decisions.fitted = trained.fitted
        return task

    def _decisions(self) -> Decisions:
        return Decisions(self.settings.calibration, self.settings.abstain_below)

    def _make_sources(self) -> dict[str, Source]:
        given, sources = self.settings.datasets(), dict[str, Source]()
        check_each(lambda key: given.update({key: resolve_source(given[key], key)}), list(given))
        complete = SOURCES.get(given["train"]["class"], "train.class").complete(
            given, self._edition
        )
        # A run stores what was given, so that a later override has its usual effect.
        datasets = {key: given.get(key, {"class": given["train"]["class"]}) for key in complete}
        self.settings = self.settings.with_datasets(datasets)
        check_each(
            lambda k: sources.update({k: make_source(complete[k], k, self._edition)}), complete
        )
        return sources

    def _check_selection(self) -> None:
        settings, (key, metric) = self.settings, self.settings.selection()
        if key != "dev" and key not in settings.held_out():
            raise ConfigError("best_metric", unknown("dev set", key, settings.held_out()))
        overridden = {override.partition(".")[0] for override, _ in settings.overrides}
        for name in ("early_stopping", "best_metric", "learning_rate_plateau"):
            if settings.train.get("held_out") == 0 and name not in overridden:
                continue  # A config that is made for dev can still train on everything.
            if getattr(settings, name) not in (None, False) and key not in self.sources:
                raise ConfigError(name, "needs a `dev` data set; add one, or remove this setting")
        main = main_loss(self.nodes)
        known = {*self.task_class.metrics, *(main.term.loss.metrics if main.term else ())}
        if not (main.term and main.term.loss.counts_errors(self._fields[main.target])):
            known -= {"error"}
        if metric not in (None, *known):
            raise ConfigError("best_metric", unknown("metric", metric, known))
        if "error" not in known and "error" in (settings.learning_rate_control_error_measure or ""):
            problem = "follows an error, and this loss counts none; use 'dev_score'"
            raise ConfigError("learning_rate_control_error_measure", problem)

    def _batching(self, key: str) -> Batching:
        settings = self.settings
        limited = key == "train" or (key == "dev" and self.sources[key].limits_dev)
        return Batching(
            key=key,
            training=key == "train",
            max_seqs=settings.max_seqs if settings.max_seqs > 0 else None,
            max_steps=settings.batch_size or None,
            max_length=(limited and settings.max_seq_length) or None,
            order=settings.batching,
            seed=derive_seed(settings.random_seed, "order"),
        )


def _declared_sizes(settings: Settings, fields: Mapping[str, Field]) -> dict[str, int]:
    """Reads `num_outputs`: a number, or per data key a number, [dim, rank] or {"dim": ...}."""
    given = settings.num_outputs or {}
    sizes = {}
    for key, entry in ({DEFAULT_TARGET: given} if isinstance(given, int) else given).items():
        path = f"num_outputs.{key}"
        if key not in fields:
            raise ConfigError(path, unknown("data key", key, fields))
        field, size, sparse = fields[key], entry, fields[key].is_ids
        if isinstance(entry, list) and entry[1:] in ([1], [2]):
            size, sparse = entry[0], entry[1] == 1
        elif isinstance(entry, dict) and not entry.keys() - _SIZE_KEYS:
            size, sparse = entry.get("dim", field.width or None), entry.get("sparse", sparse)
        if sparse != field.is_ids:
            kind = "sparse ids" if field.is_ids else "dense features"
            raise ConfigError(path, f"expected {kind} with a `dim`, got {show(entry)}")
        sizes[key] = check_value(size, Size, path)
        if field.width not in (0, sizes[key]):
            raise ConfigError(path, f"is {field} by the data's own fields; remove it")
    return sizes


_SIZE_KEYS = {"dim", "sparse", "dtype", "shape", "available_for_inference"}


def needs_config(error: UnknownClass) -> UnknownClass:
    error.blame_missing_config()
    return error
