"""Checks one entry of the network dict."""

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import Any, Literal

from tfseq.errors import ConfigError, show
from tfseq.layers.base import LAYERS
from tfseq.options import NonNegative, Rate, check_options, check_value, parameters

OUTPUT = "output"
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
    L2: NonNegative | None = None
    trainable: bool = True
    vectors: str | None = None
    reuse_params: str | None = None
    is_output_layer: bool = False
    loss: Literal["ce"] | None = None
    target: str | None = None
    loss_scale: float = 1.0
    loss_opts: dict[str, Any] | None = None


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

    def takes(self, argument: str) -> bool:
        """Whether the layer's constructor has this argument."""
        return argument in parameters(self.cls)


@contextlib.contextmanager
def errors_at(path: str) -> Iterator[None]:
    """Puts the key path in front of the errors of a layer, which does not know its own."""
    try:
        yield
    except ConfigError as error:
        raise ConfigError(f"{path}.{error.place}", error.problem) from None


def parse_node(name: str, entry: dict[str, Any], path: str) -> Node:
    """Checks the names and types in the layer dict `entry`."""
    if not name or name == "data" or set(name) & set("/:"):
        raise ConfigError(path, "a layer name cannot be empty or 'data', or hold / or :; rename it")
    entry = dict(entry)
    kind = entry.pop("class", None)
    cls = LAYERS.get(kind, f"{path}.class")
    sources = check_value(entry.pop("from", "data"), str | list[str], f"{path}.from")
    sources = [sources] if isinstance(sources, str) else sources
    names = [*parameters(Common)]
    common = Common(**check_options(Common, {k: entry.pop(k) for k in names if k in entry}, path))
    if name == OUTPUT and not common.loss:
        raise ConfigError(f"{path}.loss", "is missing; set it to 'ce'")
    options = check_options(
        cls,
        entry,
        path,
        supplied=SUPPLIED,
        inferred=["n_out"] if common.loss or common.target else [],
        also=[*names, "class", "from"],
    )
    loss_opts = check_options(LossOptions, common.loss_opts or {}, f"{path}.loss_opts")
    if not common.loss and (common.loss_opts or common.loss_scale != 1):
        raise ConfigError(f"{path}.loss", "is missing, but its options are set; set it to 'ce'")
    return Node(
        name=name,
        path=path,
        kind=kind,
        cls=cls,
        sources=tuple("data:data" if source == "data" else source for source in sources),
        options=options,
        common=common,
        loss_opts=LossOptions(**loss_opts),
        dropout_axes=_dropout_axes(common, path),
    )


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
