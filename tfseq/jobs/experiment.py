"""An experiment is a config's settings, with the data, the network and the task that they name.

Every command and every function of the API begins by making one.
"""

import dataclasses
from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from tfseq.config.settings import Settings
from tfseq.core.errors import ConfigError, Mistakes, UnknownClass, check_each
from tfseq.core.registry import own_classes, own_names
from tfseq.core.structs import Field
from tfseq.formats.files import absolute
from tfseq.jobs import checks
from tfseq.jobs.data_sets import DataSets
from tfseq.jobs.pretrained import open_pretrained, pretrained_start
from tfseq.kernels.ops import resolve_kernel
from tfseq.network.graph import check_network
from tfseq.network.model import Network
from tfseq.network.node import Node
from tfseq.preprocess.base import Preprocessor
from tfseq.pretrained.model import Pretrained
from tfseq.runs.defaults import RunDefaults
from tfseq.runs.directory import RunDirectory
from tfseq.runs.trained import description_of_weights
from tfseq.sources.base import Source, Start
from tfseq.sources.stored import StoredSource, describe
from tfseq.tasks.base import TASKS, Task
from tfseq.training.distribute import make_strategy
from tfseq.training.optimizers import optimizer_factory
from tfseq.vocab.base import Vocabularies

_PATH_SETTINGS = ("model", "load", "cache_dir", "learning_rate_file", "language_model")


class Experiment:
    """Checks all settings when it is made, and raises their mistakes as one error.

    It reads no data until it is asked to.

    Args:
        settings: Those of a config, or of a stored run.
        join: Whether to join the other workers of TF_CONFIG first.
        without_config: Whether the run is opened without its config file. A data class that is
            unknown is then one that the file defines, and the run's description stands in for it.

    Attributes:
        settings: The settings with absolute paths, and with a pretrained model's layers.
        strategy: TensorFlow's distribution strategy.
        run: The run directory, if `model` is set.
        data: The data sets.
        fields: The fields of the training data, by data key.
        nodes: The checked entries of the network dict.
        task_class: The task that the training data names.
        pretrained: The pretrained model, if there is one.
        kernel: How the network is computed, with "auto" resolved.
    """

    def __init__(
        self, settings: Settings, join: bool = False, without_config: bool = False
    ) -> None:
        self.strategy = make_strategy(settings, join)
        self.settings = _with_absolute_paths(settings)
        self.run = RunDirectory(self.settings.model) if self.settings.model else None
        self.pretrained: Pretrained | None = None
        self.nodes: list[Node] = []

        defaults = RunDefaults()
        stored: dict[str, Any] = {}
        if self.run and self.run.has_saved():
            defaults = self.run.read_defaults()
            stored = self.run.read_description()
            kept = defaults.settings_under(self.settings.values())
            self.settings = dataclasses.replace(self.settings, **kept)

        with Mistakes() as mistakes, own_classes(settings.own_classes):
            with mistakes.noted():
                self._make_data(defaults, stored, without_config)
                self._check_data_and_network(stored)
            with mistakes.noted():
                precision = "bfloat16" if settings.mixed_precision else "float32"
                self.kernel = resolve_kernel(settings.kernel, precision)
            checks.check_training_settings(self.settings)

    def fit_preprocessor(
        self, loaded: Vocabularies | None = None, previous: Preprocessor | None = None
    ) -> Preprocessor:
        """Makes a preprocessor from the training data, with any `loaded` vocabularies that fit.

        `previous` is the preprocessor of the run that those come from.
        """
        if self.pretrained:
            return self.data.fit(pretrained_start(self.pretrained, self.data.train, loaded or {}))
        start = Start(loaded or {}, preprocessor=previous)
        run = self.language_model_run()
        if run:
            symbols = run.read_preprocessor().vocabularies["data"]
            start = dataclasses.replace(start, language_model=symbols)
        return self.data.fit(start)

    def language_model_run(self) -> RunDirectory | None:
        """Returns the run that the setting `language_model` names, if it is set."""
        path = self.settings.language_model
        if not path:
            return None
        run = RunDirectory(path)
        if not run.exists() or not run.has_saved():
            raise ConfigError("language_model", f"{path} is no trained run; check the path")
        task = run.read_description()["task"]
        if task != "language_model":
            raise ConfigError("language_model", f"{path} is a run of the task {task}; name another")
        return run

    def build_task(self, preprocessor: Preprocessor, for_export: bool = False) -> Task:
        """Builds the network with fresh weights. Exports compute in float32 with stock ops."""
        settings = self.settings
        strategy = self.strategy
        kernel = self.kernel
        policy = "mixed_bfloat16" if settings.mixed_precision else "float32"
        check_numerics: Any = None
        if for_export:
            strategy = tf.distribute.get_strategy()
            kernel = "export"
            policy = "float32"
        elif settings.debug_add_check_numerics_ops:
            check_numerics = "gradients"
        elif settings.debug_add_check_numerics_on_output:
            check_numerics = "outputs"

        fields = self._fields_with_sizes(preprocessor.vocabularies)
        cuts = self.data.train.cuts()
        with strategy.scope(), own_classes(settings.own_classes):
            seed = settings.random_seed
            network = Network(self.nodes, fields, cuts, seed, kernel, policy, check_numerics)
        task = self.task_class(network, preprocessor, settings)
        _, metric = settings.selection()
        reason = task.lacking_metrics().get(str(metric))
        if reason:
            raise ConfigError("best_metric", f"{metric} {reason}; choose another")
        return task

    def description(self) -> dict[str, Any]:
        """Returns what a run keeps as task.json.

        With that, the run can predict even without the class that has read its data.
        """
        description = describe(self.data.train)
        description["own_classes"] = own_names(self.settings.own_classes)
        description["overrides"] = [pair for pair in self.settings.overrides if pair[0] != "model"]
        if self.pretrained:
            description["pretrained"] = self.pretrained.record()
        return description

    def _make_data(
        self, defaults: RunDefaults, stored: Mapping[str, Any], without_config: bool
    ) -> None:
        """Sets `data`. `stored` is the run's description, which is empty for a new run."""
        try:
            self.data = DataSets.from_settings(self.settings, defaults)
        except ConfigError as error:
            if without_config and stored and isinstance(error, UnknownClass):
                error.blame_missing_config()
                stand_in: Source = StoredSource(stored, error)
                sources = dict.fromkeys(["dev", *self.settings.datasets()], stand_in)
                self.data = DataSets(self.settings, sources)
                return
            with Mistakes() as mistakes:  # This raises the error, and any of the network with it.
                mistakes.add(error)
                fields = checks.fields_despite_mistakes(self.settings.train)
                if fields and not self.settings.pretrained:
                    check_network(self.settings.network, fields)
        self.settings = self.data.settings

    def _check_data_and_network(self, stored: Mapping[str, Any]) -> None:
        """Sets `fields`, `task_class`, `pretrained` and `nodes`, and checks them together."""
        train = self.data.train
        if "fields" in stored:
            train.adopt_fields(_fields_in(stored))
        elif self.settings.load:
            loaded = description_of_weights(self.settings.load)
            if "fields" in loaded and loaded["task"] == train.task:
                train.follow_loaded(_fields_in(loaded))
        self.fields = train.fields()
        self.task_class = TASKS.get(train.task, "train.class")
        self.pretrained = open_pretrained(self.settings, train, self.run, stored.get("pretrained"))
        if self.pretrained:  # Its layers join the settings, which the run stores.
            network = self.pretrained.network(self.settings.network, self.fields)
            name = self.pretrained.name
            self.settings = dataclasses.replace(self.settings, pretrained=name, network=network)

        settings = self.settings
        with Mistakes() as mistakes:
            with mistakes.noted():
                self.nodes = check_network(settings.network, self.fields)
                self.task_class.check(self.nodes, self.fields)
                checks.check_selection(settings, self.task_class, self.nodes, self.fields)
                check_each(lambda node: optimizer_factory(settings, node), self.nodes)
                self.task_class.check_settings(settings, self.nodes)
            with mistakes.noted():
                self._declared_sizes = checks.declared_sizes(settings, self.fields, bool(stored))
            if self.nodes and not stored:
                self._drop_unread_fields()
            self.data.check(self.fields, any(node.carries_state for node in self.nodes))

    def _drop_unread_fields(self) -> None:
        """Lets a source whose fields follow from its files leave out those that no layer reads."""
        # A layer names the data key KEY as "data:KEY". The key "data" is always kept.
        references = {"data:data"}
        for node in self.nodes:
            references.update(node.needs(weights=True), node.links.values())
            if node.term or node.common.target or node.scope:
                references.add(f"data:{node.target}")
        train = self.data.train
        train.adopt_fields(
            {k: field for k, field in self.fields.items() if f"data:{k}" in references}
        )
        self.fields = train.fields()

    def _fields_with_sizes(self, vocabularies: Vocabularies) -> dict[str, Field]:
        """Gives each field of ids the size of its vocabulary, or that in `num_outputs`."""
        fields = dict(self.fields)
        for key, vocabulary in vocabularies.items():
            size = self._declared_sizes.get(key, len(vocabulary))
            if size < len(vocabulary):
                problem = f"is {size}, but the data has {len(vocabulary)} symbols"
                raise ConfigError(f"num_outputs.{key}", f"{problem}; raise it, or remove it")
            if key in fields and not fields[key].width:
                fields[key] = fields[key].with_symbols(size, vocabulary.unknown_id)
        return fields


def _fields_in(description: Mapping[str, Any]) -> dict[str, Field]:
    return {key: Field(**field) for key, field in description["fields"].items()}


def _with_absolute_paths(settings: Settings) -> Settings:
    paths: dict[str, Any] = {}
    for name in _PATH_SETTINGS:
        path = getattr(settings, name)
        if path:
            paths[name] = absolute(path)
    return dataclasses.replace(settings, **paths)
