"""Checks the names and types in one entry of the network dict, and makes a Node of it.

Besides `class` and `from`, an entry mixes three kinds of options: links, which name other layers,
the options that every layer has (`Common`), and the arguments of the layer's constructor.
"""

from collections.abc import Iterable
from typing import Any

from tfseq.core.errors import ConfigError, Mistakes, errors_at, show
from tfseq.core.options import check_options, check_value, parameters
from tfseq.layers.base import LAYERS, Layer, Link
from tfseq.losses.base import LOSSES
from tfseq.losses.objective import Term
from tfseq.network.node import DEFAULT_TARGET, OUTPUT, SUPPLIED, Common, LossOptions, Node

# How the dropout options may spell an axis. "*" stands for all that they do not name.
_AXES = {"b": "B", "batch": "B", "t": "T", "time": "T", "f": "F", "feature": "F", "*": "*"}
# By default, all rows and steps share one dropout mask. None is the full size of an axis.
_DEFAULT_NOISE_SHAPE = {"B": 1, "T": 1, "F": None}


def parse_node(name: str, entry: dict[str, Any], path: str, inside: bool = False) -> Node:
    """Returns the node of `entry`, which is at the key `path`, and maybe `inside` a sub-network."""
    if not name or name == "data" or "/" in name or ":" in name:
        raise ConfigError(path, "a layer name cannot be empty or 'data', or hold / or :; rename it")
    entry = dict(entry)  # Each step below takes its own options out of this copy.
    kind = entry.pop("class", None)
    cls = LAYERS.get(kind, f"{path}.class")
    sources = check_value(entry.pop("from", "data"), str | list[str], f"{path}.from")
    if isinstance(sources, str):
        sources = [sources]
    links = _pop_links(cls, entry, path)
    is_output = name == OUTPUT and not inside
    common, options = _check_other_options(cls, entry, path, links, is_output)

    if not inside:  # Inside, "data" means the input of the sub-network.
        sources = [full_name(source) for source in sources]
        links = {option: full_name(other) for option, other in links.items()}
    return Node(
        name=name,
        path=path,
        kind=kind,
        cls=cls,
        sources=tuple(sources),
        options=options,
        common=common,
        term=_loss_term(cls, common, path),
        dropout_axes=_dropout_axes(common, path),
        links=links,
    )


def full_name(reference: str) -> str:
    """Spells out "data", which is short for the data key of that name."""
    return "data:data" if reference == "data" else reference


def pop_options(options: dict[str, Any], names: Iterable[str]) -> dict[str, Any]:
    """Takes those of `names` that are set out of `options`, and returns them."""
    return {name: options.pop(name) for name in names if name in options}


def _pop_links(cls: type[Layer], entry: dict[str, Any], path: str) -> dict[str, str]:
    """Takes the options that name other layers out of `entry`, and returns them."""

    def pop_name(option: str) -> str | None:
        return check_value(entry.pop(option, None), str | None, f"{path}.{option}")

    links = {"reuse_params": pop_name("reuse_params")}
    if "tie_to" in parameters(cls):
        links["tie_to"] = pop_name("tie_to")
    for option, link in cls.links.items():
        value = entry.get(option)
        names_a_layer = isinstance(value, str) and value not in link.unless
        if link.gives == "start" and not names_a_layer:
            continue  # A value such as "zeros" stays in the entry, for the constructor.
        name = pop_name(option)
        if not name and link.default:
            name = links.get(link.default)
        if name or not link.optional:
            _check_link(link, name, f"{path}.{option}")
            links[option] = name
    return {option: name for option, name in links.items() if name is not None}


def _check_link(link: Link, name: str | None, place: str) -> None:
    fix = f"set it to {link.only!r}" if link.only else "name the layer to read"
    if not name:
        raise ConfigError(place, f"is missing; {fix}")
    if link.only is not None and name != link.only:
        raise ConfigError(place, f"is {name!r}; {fix}")


def _check_other_options(
    cls: type[Layer], entry: dict[str, Any], path: str, links: Iterable[str], is_output: bool
) -> tuple[Common, dict[str, Any]]:
    """Splits the rest of an entry into the common options and the arguments for `cls`."""
    # A constructor that names a common option, such as n_out, handles it itself.
    common_names = [name for name in parameters(Common) if name not in parameters(cls)]
    common_options = pop_options(entry, common_names)
    if is_output and "n_out" in parameters(cls) and not common_options.get("loss"):
        raise ConfigError(f"{path}.loss", "is missing; set it to 'ce'")
    # With a target, n_out may be left out, since it follows from the target's size.
    has_target = common_options.get("loss") or common_options.get("target")
    with Mistakes() as mistakes:
        common = Common(**check_options(Common, common_options, path, mistakes=mistakes))
        options = check_options(
            cls,
            entry,
            path,
            # A subclass lists in `fixed_options` those of its base's options that it sets itself.
            supplied=(*SUPPLIED, *getattr(cls, "fixed_options", ())),
            inferred=["n_out"] if has_target else [],
            also=[*common_names, "class", "from", *cls.links, *links],
        )
    return common, options


def _loss_term(cls: type[Layer], common: Common, path: str) -> Term | None:
    """Makes the layer's loss, if it has one."""
    if not common.loss:
        if common.loss_opts or common.loss_scale != 1:
            raise ConfigError(f"{path}.loss", "is missing, but its options are set; set it to 'ce'")
        return None
    name = common.loss.lower()
    loss_class = LOSSES.get(cls.loss_names.get(name, name), f"{path}.loss")

    place = f"{path}.loss_opts"
    options = dict(common.loss_opts or {})
    general_names = parameters(LossOptions)
    general_options = pop_options(options, general_names)
    general = LossOptions(**check_options(LossOptions, general_options, place))
    arguments = check_options(loss_class, options, place, also=general_names)
    with errors_at(place):
        loss = loss_class(**arguments)
    return Term(
        loss=loss,
        target=common.target or DEFAULT_TARGET,
        scale=common.loss_scale * general.scale,
        per_token=general.use_normalized_loss,
    )


def _dropout_axes(common: Common, path: str) -> str:
    """Returns the axes, out of "BTF", along which the layer's dropout mask varies."""
    if common.dropout_axis is None:
        return _axes_of_noise_shape(common.dropout_noise_shape or {}, f"{path}.dropout_noise_shape")
    place = f"{path}.dropout_axis"
    if common.dropout_noise_shape is not None:
        raise ConfigError(place, "clashes with dropout_noise_shape; keep one")
    names = common.dropout_axis
    if isinstance(names, str):
        names = [names]
    axes = {_axis(name, place) for name in names}
    if "*" in axes:
        return "BTF"
    return "".join(axis for axis in "BTF" if axis in axes)


def _axes_of_noise_shape(noise_shape: dict[str, Any], place: str) -> str:
    """Returns the axes, out of "BTF", on which the mask's size is not 1."""
    sizes = {_axis(name, place): size for name, size in noise_shape.items()}
    varying = ""
    for axis, default_size in _DEFAULT_NOISE_SHAPE.items():
        size_if_unnamed = sizes.get("*", default_size)
        if sizes.get(axis, size_if_unnamed) != 1:
            varying += axis
    return varying


def _axis(name: str, place: str) -> str:
    if name.lower() not in _AXES:
        raise ConfigError(place, f"unknown axis {show(name)}; use B, T, F or *")
    return _AXES[name.lower()]
