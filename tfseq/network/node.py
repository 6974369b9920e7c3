"""Checks one entry of the network dict."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, Literal

from tfseq.errors import ConfigError, show
from tfseq.layers.attention import Attention
from tfseq.layers.base import LAYERS
from tfseq.layers.gather import Gather
from tfseq.layers.previous import Previous
from tfseq.layers.rec import CARRIED, START_NAMES
from tfseq.options import NonNegative, Rate, check_options, check_value, parameters

OUTPUT = "output"
DEFAULT_TARGET = "classes"
WEIGHT_LINKS = ("reuse_params", "tie_to")
# The network passes these to the layers that name them.
SUPPLIED = ("vocab_size", "kernel", "name", "dtype")

_AXES = {"b": "B", "batch": "B", "t": "T", "time": "T", "f": "F", "feature": "F", "*": "*"}


@dataclasses.dataclass(frozen=True)
class LossOptions:
    """A layer's `loss_opts`."""

    use_normalized_loss: bool = False
    label_smoothing: Rate = 0.0
    scale: float = 1.0


@dataclasses.dataclass(frozen=True)
class Common:
    """The options that every layer has. docs/network.md explains them."""

    dropout: Rate = 0.0
    dropout_noise_shape: dict[str, Literal[1, -1] | None] | None = None
    dropout_axis: str | list[str] | None = None
    word_dropout: Rate = 0.0
    L2: NonNegative | None = None
    trainable: bool = True
    vectors: str | None = None
    reuse_params: str | None = None
    error_clipping_threshold: NonNegative = 0.0
    initial_output: float | str | None = None
    is_output_layer: bool = False
    loss: Literal["ce"] | None = None
    target: str | None = None
    loss_scale: float = 1.0
    loss_opts: dict[str, Any] | None = None


@dataclasses.dataclass(frozen=True)
class Scope:
    """The sub-network that a layer is in.

    Attributes:
        name: Of its `rec` layer.
        anchor: The layer or data key whose time axis it runs along.
        length_rule: (a, b): a search gives at most a n + b symbols for n source symbols.
        carries_state: Whether the layer's state passes from batch to batch.
    """

    name: str
    anchor: str
    length_rule: tuple[float, float]
    carries_state: bool = False


@dataclasses.dataclass(frozen=True)
class Node:
    """A checked layer description.

    Attributes:
        name: The layer's key in the dict.
        path: Its key path, for messages.
        kind: Its `class`, as written.
        cls: The Keras layer class.
        sources: Layer names, and data keys as "data:KEY".
        options: Arguments for `cls`.
        common: The options that the network handles.
        loss_opts: The checked `loss_opts`.
        dropout_axes: The axes, of "BTF", along which the dropout mask varies.
        links: The options that name another layer.
        scope: Its sub-network, if it is in one.
        ids: The data key of the ids that it reads, if its one source gives ids.
    """

    name: str
    path: str
    kind: str
    cls: type
    sources: tuple[str, ...]
    options: dict[str, Any]
    common: Common
    loss_opts: LossOptions
    dropout_axes: str
    links: dict[str, str]
    scope: Scope | None = None
    ids: str | None = None

    @property
    def is_embedding(self) -> bool:
        """Whether the layer looks its input up in a table."""
        return self.ids is not None and self.takes("vocab_size")

    @property
    def reads_ids(self) -> bool:
        """Whether the layer is given ids as they are, not as one-hot vectors."""
        return self.is_embedding or getattr(self.cls, "takes_ids", False)

    @property
    def carries_state(self) -> bool:
        """Whether the config asks for its state to pass from batch to batch."""
        inherited = self.scope is not None and self.scope.carries_state
        return inherited or self.options.get("initial_state") in CARRIED

    def needs(self, same_step: bool = False, weights: bool = False) -> list[str]:
        """Returns what training must compute first; with `weights`, also their owners."""
        skipped = ("scores",) if weights else ("scores", *WEIGHT_LINKS)
        return [
            *(() if same_step and self.cls is Previous else self.sources),
            *(name for option, name in self.links.items() if option not in skipped),
            *([self.scope.anchor] if self.scope else ()),
        ]

    def renamed(self, rename: Callable[[str, str], str]) -> "Node":
        """Returns a copy with rename(reference, its key path) for each reference."""
        places = {option: "from" if option == "scores" else option for option in self.links}
        return dataclasses.replace(
            self,
            sources=tuple(rename(source, f"{self.path}.from") for source in self.sources),
            links={k: rename(name, f"{self.path}.{places[k]}") for k, name in self.links.items()},
        )

    def takes(self, argument: str) -> bool:
        """Whether the layer's constructor has this argument."""
        return argument in parameters(self.cls)


@contextlib.contextmanager
def errors_at(path: str) -> Iterator[None]:
    """Puts the key path in front of the errors of a layer, which does not know its own."""
    try:
        yield
    except ConfigError as error:
        raise type(error)(f"{path}.{error.place}", error.problem) from None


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
    common = Common(**check_options(Common, {k: entry.pop(k) for k in names if k in entry}, path))
    if name == OUTPUT and not common.loss and not inside and "n_out" in parameters(cls):
        raise ConfigError(f"{path}.loss", "is missing; set it to 'ce'")
    options = check_options(
        cls,
        entry,
        path,
        supplied=(*SUPPLIED, *getattr(cls, "fixed_options", ())),
        inferred=["n_out"] if common.loss or common.target else [],
        also=[*names, "class", "from", *links],
    )
    loss_opts = check_options(LossOptions, common.loss_opts or {}, f"{path}.loss_opts")
    if not common.loss and (common.loss_opts or common.loss_scale != 1):
        raise ConfigError(f"{path}.loss", "is missing, but its options are set; set it to 'ce'")
    return Node(
        name=name,
        path=path,
        kind=kind,
        cls=cls,
        sources=tuple(
            "data:data" if source == "data" and not inside else source for source in sources
        ),
        options=options,
        common=common,
        loss_opts=LossOptions(**loss_opts),
        dropout_axes=_dropout_axes(common, path),
        links=links,
    )


def _links(cls: type, entry: dict[str, Any], path: str) -> dict[str, str]:
    """Takes the options that name other layers out of `entry`."""
    options = ["reuse_params", *(["tie_to"] if "tie_to" in parameters(cls) else [])]
    start = entry.get("initial_state")
    if "initial_state" in parameters(cls) and isinstance(start, str) and start not in START_NAMES:
        options.append("initial_state")
    if issubclass(cls, Attention):
        if not entry.get("base"):
            raise ConfigError(f"{path}.base", "is missing; name the layer to attend to")
        entry.setdefault("base_ctx", entry["base"])
        options += ["base", "base_ctx"]
    if issubclass(cls, Gather):
        if not str(entry.get("position")).startswith("data:"):
            raise ConfigError(f"{path}.position", "must name a data key, such as 'data:positions'")
        options.append("position")
    found = {k: check_value(entry.pop(k, None), str | None, f"{path}.{k}") for k in options}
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
        axes = {
            axis(name, "dropout_axis") for name in ([given] if isinstance(given, str) else given)
        }
        return "".join(name for name in "BTF" if axes & {name, "*"})
    shape = {
        axis(k, "dropout_noise_shape"): v for k, v in (common.dropout_noise_shape or {}).items()
    }
    default = {"B": 1, "T": 1, "F": None}
    return "".join(a for a in "BTF" if shape.get(a, shape.get("*", default[a])) != 1)
