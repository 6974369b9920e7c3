"""Checks one entry of the network dict."""

import dataclasses
import inspect
from collections.abc import Callable
from typing import Any, Literal

from tfseq.core.errors import ConfigError, Mistakes, errors_at, show
from tfseq.core.options import NonNegative, Rate, Size, check_options, check_value, parameters
from tfseq.layers.base import LAYERS, Layer
from tfseq.losses.base import LOSSES
from tfseq.losses.objective import Term

OUTPUT = "output"
DEFAULT_TARGET = "classes"
WEIGHT_LINKS = ("reuse_params", "tie_to")
# The network passes these to the layers that name them.
SUPPLIED = ("vocab_size", "kernel", "name", "dtype")

_AXES = {"b": "B", "batch": "B", "t": "T", "time": "T", "f": "F", "feature": "F", "*": "*"}


@dataclasses.dataclass(frozen=True)
class LossOptions:
    """The `loss_opts` that every loss has."""

    use_normalized_loss: bool = False
    scale: float = 1.0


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
    """The sub-network that a layer is in."""

    name: str  # Of its `rec` layer.
    anchor: str  # The layer or data key whose time axis it runs along.
    length_rule: tuple[float, float]  # (a, b): a search gives at most a n + b symbols for n.
    carries_state: bool = False  # Whether it asks for the state of all its layers to be carried.


@dataclasses.dataclass(frozen=True)
class Node:
    """A checked layer description."""

    name: str  # The layer's key in the dict.
    path: str  # Its key path, for messages.
    kind: str  # Its `class`, as written.
    cls: type[Layer]  # The Keras layer class.
    sources: tuple[str, ...]  # Layer names, and data keys as "data:KEY".
    options: dict[str, Any]  # Arguments for `cls`.
    common: Common  # The options that the network handles.
    term: Term | None  # Its loss, if it has one.
    dropout_axes: str  # The axes, of "BTF", along which the dropout mask varies.
    links: dict[str, str]  # The options that name a layer or a data key. A choice has "scores".
    scope: Scope | None = None  # Its sub-network, if it is in one.
    ids: str | None = None  # The data key of the ids that it reads, if its one source gives ids.
    delays: bool = False  # It stands for `prev:` of its source.
    carries_state: bool | None = None  # That of its layer, unless its sub-network asks for it.

    @property
    def target(self) -> str:
        return self.common.target or DEFAULT_TARGET

    @property
    def updater(self) -> UpdaterOptions:
        given = self.common.updater_opts or {}
        return UpdaterOptions(**check_options(UpdaterOptions, given, f"{self.path}.updater_opts"))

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
        return self.is_embedding or self.cls.takes_ids or (self.cls.passes_ids and bool(self.ids))

    def linked(self, gives: str) -> dict[str, str]:
        """Returns the links that give an "output", or a "start"."""
        declared = self.cls.links
        return {k: x for k, x in self.links.items() if k in declared and declared[k].gives == gives}

    def state_sources(self) -> list[str]:
        """Returns the layers whose last state it may read."""
        return [*(self.sources if self.cls.takes_states else ()), *self.linked("start").values()]

    def needs(self, same_step: bool = False, weights: bool = False) -> list[str]:
        """Returns what training must compute first; with `weights`, also their owners."""
        skipped = ("scores",) if weights else ("scores", *WEIGHT_LINKS)
        return [
            *(() if same_step and self.delays else self.sources),
            *(name for option, name in self.links.items() if option not in skipped),
            *([self.scope.anchor] if self.scope else ()),
        ]

    def renamed(self, rename: Callable[[str, str], str]) -> "Node":
        """Returns a copy with rename(reference, its key path) for each reference."""
        places = {option: "from" if option == "scores" else option for option in self.links}
        sources = tuple(rename(source, f"{self.path}.from") for source in self.sources)
        links = {k: rename(name, f"{self.path}.{places[k]}") for k, name in self.links.items()}
        return dataclasses.replace(self, sources=sources, links=links)

    def takes(self, argument: str) -> bool:
        """Whether the layer's constructor has this argument."""
        return argument in parameters(self.cls)

    def asks_for(self, argument: str) -> bool:
        """Whether the layer's `call` has this argument."""
        return argument in inspect.signature(self.cls.call).parameters


def parse_node(name: str, entry: dict[str, Any], path: str, inside: bool = False) -> Node:
    """Checks the names and types in the layer dict `entry`, which may be `inside` a sub-network."""
    if not name or name == "data" or set(name) & set("/:"):
        raise ConfigError(path, "a layer name cannot be empty or 'data', or hold / or :; rename it")
    entry = dict(entry)
    kind = entry.pop("class", None)
    cls = LAYERS.get(kind, f"{path}.class")
    sources = check_value(entry.pop("from", "data"), str | list[str], f"{path}.from")
    sources = [sources] if isinstance(sources, str) else sources
    names = [name for name in parameters(Common) if name not in parameters(cls)]
    links = _links(cls, entry, path)
    shared = {key: entry.pop(key) for key in names if key in entry}
    if name == OUTPUT and not shared.get("loss") and not inside and "n_out" in parameters(cls):
        raise ConfigError(f"{path}.loss", "is missing; set it to 'ce'")
    supplied = (*SUPPLIED, *getattr(cls, "fixed_options", ()))
    inferred = ["n_out"] if shared.get("loss") or shared.get("target") else []
    also = [*names, "class", "from", *cls.links, *links]
    with Mistakes() as mistakes:
        common = Common(**check_options(Common, shared, path, mistakes=mistakes))
        options = check_options(cls, entry, path, supplied=supplied, inferred=inferred, also=also)

    def full(reference: str) -> str:
        return "data:data" if reference == "data" and not inside else reference

    term, axes = _term(cls, common, path), _dropout_axes(common, path)
    links = {option: full(other) for option, other in links.items()}
    return Node(
        name, path, kind, cls, tuple(map(full, sources)), options, common, term, axes, links
    )


def _term(cls: type[Layer], common: Common, path: str) -> Term | None:
    if not common.loss:
        if common.loss_opts or common.loss_scale != 1:
            raise ConfigError(f"{path}.loss", "is missing, but its options are set; set it to 'ce'")
        return None
    name, given, place = common.loss.lower(), dict(common.loss_opts or {}), f"{path}.loss_opts"
    loss = LOSSES.get(cls.loss_names.get(name, name), f"{path}.loss")
    names = parameters(LossOptions)
    shared = {key: given.pop(key) for key in names if key in given}
    general = LossOptions(**check_options(LossOptions, shared, place))
    options = check_options(loss, given, place, also=names)
    with errors_at(place):
        scale, target = common.loss_scale * general.scale, common.target or DEFAULT_TARGET
        return Term(loss(**options), target, scale, general.use_normalized_loss)


def _links(cls: type[Layer], entry: dict[str, Any], path: str) -> dict[str, str]:
    """Takes the options that name other layers out of `entry`."""
    sharing = [name for name in WEIGHT_LINKS if name == "reuse_params" or name in parameters(cls)]
    found = {k: check_value(entry.pop(k, None), str | None, f"{path}.{k}") for k in sharing}
    for option, link in cls.links.items():
        given, place = entry.get(option), f"{path}.{option}"
        if link.gives == "start" and (not isinstance(given, str) or given in link.unless):
            continue
        name = check_value(entry.pop(option, None), str | None, place)
        name = name or found.get(link.default or "")
        if not name and link.optional:
            continue
        if not name or link.only not in (None, name):
            fix = f"set it to {link.only!r}" if link.only else "name the layer to read"
            raise ConfigError(place, f"is {repr(name) if name else 'missing'}; {fix}")
        found[option] = name
    return {option: name for option, name in found.items() if name is not None}


def _dropout_axes(common: Common, path: str) -> str:
    def axis(name: str, option: str) -> str:
        if name.lower() not in _AXES:
            raise ConfigError(f"{path}.{option}", f"unknown axis {show(name)}; use B, T, F or *")
        return _AXES[name.lower()]

    if common.dropout_axis is not None:
        if common.dropout_noise_shape is not None:
            raise ConfigError(f"{path}.dropout_axis", "clashes with dropout_noise_shape; keep one")
        given = common.dropout_axis
        axes = {axis(x, "dropout_axis") for x in ([given] if isinstance(given, str) else given)}
        return "".join(name for name in "BTF" if axes & {name, "*"})
    sizes = (common.dropout_noise_shape or {}).items()
    shape = {axis(name, "dropout_noise_shape"): size for name, size in sizes}
    default = {"B": 1, "T": 1, "F": None}
    return "".join(a for a in "BTF" if shape.get(a, shape.get("*", default[a])) != 1)
