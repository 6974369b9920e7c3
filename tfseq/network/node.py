"""Defines Node, which describes one layer of a network. entries.py makes it of a dict entry."""

import dataclasses
import inspect
from collections.abc import Callable
from typing import Any, Literal

from tfseq.core.options import NonNegative, Rate, Size, check_options, parameters
from tfseq.layers.base import Layer
from tfseq.losses.objective import Term

OUTPUT = "output"  # The name of the layer that gives the result.
DEFAULT_TARGET = "classes"  # The data key that a loss compares with, unless `target` is set.
WEIGHT_LINKS = ("reuse_params", "tie_to")  # These options borrow a layer's weights, not its output.
# The network passes these arguments to the constructors that name them. A config cannot set them.
SUPPLIED = ("vocab_size", "kernel", "name", "dtype")


@dataclasses.dataclass(frozen=True)
class LossOptions:
    """The `loss_opts` that every loss has."""

    use_normalized_loss: bool = False  # Takes the mean over tokens, whatever `loss_reduction` is.
    scale: float = 1.0  # Multiplies the loss, as `loss_scale` does.


@dataclasses.dataclass(frozen=True)
class UpdaterOptions:
    """A layer's `updater_opts`."""

    optimizer: str | dict[str, Any] | None = None
    learning_rate_multiplier: NonNegative = 1.0


@dataclasses.dataclass(frozen=True)
class Common:
    """The options that every layer has. docs/network.md explains them."""

    n_out: Size | None = None  # For a layer that has no such option, it must be the true width.
    dropout: Rate = 0.0
    dropout_noise_shape: dict[str, Literal[1, -1] | None] | None = None
    dropout_axis: str | list[str] | None = None
    word_dropout: Rate = 0.0
    L2: NonNegative | None = None
    activation_penalty: NonNegative = 0.0
    change_penalty: NonNegative = 0.0
    trainable: bool = True
    updater_opts: dict[str, Any] | None = None
    vectors: str | None = None
    reuse_params: str | None = None
    error_clipping_threshold: NonNegative = 0.0
    initial_output: float | str | None = None
    is_output_layer: bool = False
    loss: str | None = None
    target: str | None = None
    loss_scale: float = 1.0
    loss_opts: dict[str, Any] | None = None


@dataclasses.dataclass(frozen=True)
class Scope:
    """The sub-network that a layer is in, which is the `unit` of a `rec` layer.

    Attributes:
        name: The name of the `rec` layer.
        anchor: The layer or data key whose time axis the sub-network runs along.
        length_rule: (a, b), where a search gives at most a n + b symbols for n of input.
        carries_state: Whether all its layers must carry their state from batch to batch.
    """

    name: str
    anchor: str
    length_rule: tuple[float, float]
    carries_state: bool = False


@dataclasses.dataclass(frozen=True)
class Node:
    """The checked description of one layer. It holds no weights.

    Attributes:
        name: The layer's key in the network dict, or "REC/KEY" inside a sub-network.
        path: Its key path in the config, for messages.
        kind: Its `class`, as the config writes it.
        cls: The Keras layer class.
        sources: What its `from` names: layers, and data keys as "data:KEY".
        options: The arguments for `cls`.
        common: The options that the network handles for every layer.
        term: Its loss, if it has one.
        dropout_axes: The axes, out of "BTF", along which its dropout mask varies.
        links: The other options that name a layer or a data key, such as an attention's `base`.
            A `choice` layer has the link "scores", to the softmax that it chooses from.
        scope: Its sub-network, if it is in one.
        ids: If its one source gives ids, the data key whose vocabulary they belong to.
        delays: Whether it stands for `prev:` of its source.
        carries_state: Whether its state passes from batch to batch. None leaves that to the data.
    """

    name: str
    path: str
    kind: str
    cls: type[Layer]
    sources: tuple[str, ...]
    options: dict[str, Any]
    common: Common
    term: Term | None
    dropout_axes: str
    links: dict[str, str]
    scope: Scope | None = None
    ids: str | None = None
    delays: bool = False
    carries_state: bool | None = None

    @property
    def short_name(self) -> str:
        """The name without that of its sub-network."""
        return self.name.rpartition("/")[2]

    @property
    def target(self) -> str:
        """The data key that its loss compares with."""
        return self.common.target or DEFAULT_TARGET

    @property
    def updater(self) -> UpdaterOptions:
        """Its checked `updater_opts`, which give it its own optimizer or learning rate."""
        options = self.common.updater_opts or {}
        return UpdaterOptions(**check_options(UpdaterOptions, options, f"{self.path}.updater_opts"))

    @property
    def penalized(self) -> bool:
        """Whether training has a penalty on its output."""
        return bool(self.common.activation_penalty or self.common.change_penalty)

    @property
    def is_embedding(self) -> bool:
        """Whether the layer looks its input up in a table."""
        return self.ids is not None and self.takes("vocab_size")

    @property
    def reads_ids(self) -> bool:
        """Whether the layer is given ids as they are, not as one-hot vectors."""
        passes_ids_on = self.cls.passes_ids and bool(self.ids)
        return self.is_embedding or self.cls.takes_ids or passes_ids_on

    @property
    def start_source(self) -> str | None:
        """The layer whose last state or output starts this one's state, if there is one."""
        return next(iter(self.linked("start").values()), None)

    def linked(self, gives: str) -> dict[str, str]:
        """Returns the links that give an "output", or those that give a "start"; see `Link`."""
        declared = self.cls.links
        return {
            option: name
            for option, name in self.links.items()
            if option in declared and declared[option].gives == gives
        }

    def link_path(self, option: str) -> str:
        """Returns the key path at which the config sets a link."""
        if option == "scores":  # A `choice` layer names its softmax in `from`.
            return f"{self.path}.from"
        return f"{self.path}.{option}"

    def state_sources(self) -> list[str]:
        """Returns the layers whose last state it may read."""
        names = list(self.linked("start").values())
        if self.cls.takes_states:
            return [*self.sources, *names]
        return names

    def references(self) -> list[str]:
        """Returns every layer and data key that it refers to."""
        names = [*self.sources, *self.links.values()]
        if self.scope:
            names.append(self.scope.anchor)
        return names

    def needs(self, same_step: bool = False, weights: bool = False) -> list[str]:
        """Returns the layers and data keys that training must have before it runs this layer.

        Args:
            same_step: Leaves out what is only needed from the step before.
            weights: Adds the layers whose weights this one borrows.
        """
        names = list(self.sources)
        if same_step and self.delays:
            names = []
        for option, name in self.links.items():
            if option == "scores":  # In training, a `choice` gives the target instead.
                continue
            if weights or option not in WEIGHT_LINKS:
                names.append(name)
        if self.scope:
            names.append(self.scope.anchor)
        return names

    def renamed(self, rename: Callable[[str, str], str]) -> "Node":
        """Returns a copy with rename(name, its key path) in place of each source and link."""
        sources = tuple(rename(source, f"{self.path}.from") for source in self.sources)
        links = {
            option: rename(name, self.link_path(option)) for option, name in self.links.items()
        }
        return dataclasses.replace(self, sources=sources, links=links)

    def takes(self, argument: str) -> bool:
        """Whether the layer's constructor has this argument."""
        return argument in parameters(self.cls)

    def asks_for(self, argument: str) -> bool:
        """Whether the layer's `call` has this argument."""
        return argument in inspect.signature(self.cls.call).parameters
