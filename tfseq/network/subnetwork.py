"""Flattens a network dict in which a `rec` layer has another network dict as its `unit`.

The layers of such a sub-network become ordinary nodes called "REC/LAYER", on one time axis, and
`prev:LAYER` becomes a node that delays LAYER by a step. Only the nodes that then lie on a cycle
need a loop over time.
"""

import ast
import dataclasses
from collections.abc import Mapping
from typing import Any, Literal

from tfseq.core.errors import ConfigError, Mistakes, show, unknown
from tfseq.core.options import NonNegative, Positive, Rate, check_options, check_value
from tfseq.network.entries import full_name, parse_node, pop_options
from tfseq.network.node import DEFAULT_TARGET, OUTPUT, Common, Node, Scope
from tfseq.network.previous import Previous

MAX_LAYERS = 2000
_MAX_LENGTH_CONSTANT = 1e9  # A number in `max_seq_len` stays below this, and so within int32.

# The `rec` layer passes these options on to its sub-network's layer `output`.
_OUTPUT_OPTIONS = (
    "loss",
    "loss_opts",
    "loss_scale",
    "is_output_layer",
    "error_clipping_threshold",
    "activation_penalty",
    "change_penalty",
)


@dataclasses.dataclass(frozen=True)
class SubnetworkOptions:
    """The options of a `rec` layer with a sub-network, besides those that go to its `output`."""

    unit: dict[str, dict[str, Any]]
    target: str | None = None
    max_seq_len: Positive | str = "2 * max_len_from('data') + 10"
    initial_state: Literal["zeros", "keep_over_epoch"] = "zeros"
    direction: Literal[1] = 1
    dropout: Rate = 0.0
    L2: NonNegative | None = None
    trainable: bool = True


def flatten(
    network: Mapping[str, dict[str, Any]], mistakes: Mistakes
) -> tuple[dict[str, Node], set[str]]:
    """Parses every entry, and notes the errors in `mistakes`.

    Returns:
        The nodes by name, which refer to each other by full names, and the names of the entries
        that have mistakes, and therefore no nodes.
    """
    nodes: dict[str, Node] = {}
    aliases = {}  # To other layers, the name of a `rec` layer means its sub-network's output.
    broken = set(network)
    for name, entry in network.items():
        with mistakes.noted():
            if _has_subnetwork(entry):
                nodes.update(_Subnetwork(name, entry).nodes)
                aliases[name] = f"{name}/{OUTPUT}"
            else:
                nodes[name] = _parse_outer(name, entry)
            broken.remove(name)
    return {name: _without_aliases(node, aliases) for name, node in nodes.items()}, broken


def _has_subnetwork(entry: dict[str, Any]) -> bool:
    is_rec = str(entry.get("class")).lower() == "rec"
    return is_rec and isinstance(entry.get("unit"), dict)


def _parse_outer(name: str, entry: dict[str, Any]) -> Node:
    """Parses a layer that is in no sub-network."""
    node = parse_node(name, entry, f"network.{name}")
    if node.cls.search_role == "choice":
        raise ConfigError(f"{node.path}.class", "'choice' belongs in a `rec` layer's unit")
    if node.common.initial_output is not None:
        raise ConfigError(f"{node.path}.initial_output", "belongs in a `rec` layer's unit")
    return node


def _without_aliases(node: Node, aliases: Mapping[str, str]) -> Node:
    """Returns the node with "REC/output" wherever it names a sub-network "REC"."""
    node = node.renamed(lambda name, place: aliases.get(name, name))
    if node.scope and node.scope.anchor in aliases:
        scope = dataclasses.replace(node.scope, anchor=aliases[node.scope.anchor])
        return dataclasses.replace(node, scope=scope)
    return node


class _Subnetwork:
    """Parses the `entry` of the `rec` layer `name`. The result is `nodes`, by full name."""

    def __init__(self, name: str, entry: dict[str, Any]) -> None:
        self.nodes: dict[str, Node] = {}
        self._name = name
        self._path = f"network.{name}"
        entry = dict(entry)
        del entry["class"]
        sources = entry.pop("from", "data")
        output_options = pop_options(entry, _OUTPUT_OPTIONS)
        self._options = self._check_options(entry)
        self._input = self._add_input(sources)
        self._scope = Scope(
            name=name,
            # Without an input, the sub-network runs along its target.
            anchor=self._input or f"data:{self._options.target or DEFAULT_TARGET}",
            length_rule=_length_rule(self._options.max_seq_len, f"{self._path}.max_seq_len"),
            carries_state=self._options.initial_state == "keep_over_epoch",
        )

        # A layer may refer to a later one, so all are parsed before any reference is resolved.
        self._parsed: dict[str, Node] = {}
        with Mistakes() as mistakes:
            for key, layer_entry in self._options.unit.items():
                if key == OUTPUT:
                    layer_entry = layer_entry | output_options
                with mistakes.noted():
                    self._parsed[key] = self._parse_layer(key, layer_entry)
        with Mistakes() as mistakes:
            for node in self._parsed.values():
                with mistakes.noted():
                    self.nodes[node.name] = node.renamed(self._resolve)

    def _check_options(self, entry: dict[str, Any]) -> SubnetworkOptions:
        other_names = ("class", "from", *_OUTPUT_OPTIONS)
        arguments = check_options(SubnetworkOptions, entry, self._path, also=other_names)
        options = SubnetworkOptions(**arguments)
        if OUTPUT not in options.unit or len(options.unit) > MAX_LAYERS:
            problem = f"needs a layer called {OUTPUT!r}, and at most {MAX_LAYERS:,} in all"
            raise ConfigError(f"{self._path}.unit", problem)
        return options

    def _add_input(self, sources: object) -> str | None:
        """Returns the name of the sub-network's input, or None if its `from` is empty.

        Several sources, or dropout, need a `copy` node that joins them and applies it.
        """
        dropout = self._options.dropout
        entry = {"class": "copy", "from": sources, "dropout": dropout}
        copy = parse_node(self._name, entry, self._path)
        if not copy.sources:
            if dropout:
                raise ConfigError(f"{self._path}.dropout", "has no input to act on; remove it")
            return None
        if len(copy.sources) == 1 and not dropout:
            return copy.sources[0]
        name = f"{self._name}/data:source"
        self.nodes[name] = dataclasses.replace(copy, name=name)
        return name

    def _parse_layer(self, key: str, entry: dict[str, Any]) -> Node:
        """Returns the node of the unit's layer `key`. Its references are not resolved yet."""
        path = f"{self._path}.unit.{key}"
        if isinstance(entry.get("unit"), dict):
            raise ConfigError(f"{path}.unit", "sub-networks cannot be nested; move its layers up")
        inherited: dict[str, Any] = {"L2": self._options.L2, "trainable": self._options.trainable}
        if entry.get("loss") or entry.get("class") == "choice":
            inherited["target"] = self._options.target
        node = parse_node(key, inherited | entry, path, inside=True)
        if not node.cls.stepwise:
            fix = "use 'rnn_cell'" if node.kind == "rec" else "move it out of the unit"
            raise ConfigError(f"{path}.class", f"{node.kind!r} needs a whole sequence; {fix}")
        if node.cls.search_role == "choice":
            if len(node.sources) != 1:
                raise ConfigError(f"{path}.from", "must name the one softmax to choose from")
            # In training it passes the target on. Only a search reads the softmax.
            links = {"scores": node.sources[0]}
            node = dataclasses.replace(node, sources=(f"data:{node.target}",), links=links)
        return dataclasses.replace(node, name=f"{self._name}/{key}", scope=self._scope)

    def _resolve(self, reference: str, place: str) -> str:
        """Returns the full name for a reference that is written inside the unit, at `place`."""
        if reference.startswith("base:"):
            return full_name(reference.removeprefix("base:"))
        if reference in ("data", "data:source"):
            if self._input is None:
                raise ConfigError(place, "the `rec` layer has no input; name a layer in `from`")
            return self._input
        prefix, _, key = reference.rpartition(":")
        if prefix == "data":
            return reference
        if prefix not in ("", "prev") or key not in self._parsed:
            problem = unknown("layer", key, self._parsed)
            raise ConfigError(place, f"{problem} (a layer outside the unit is 'base:{key}')")
        if prefix == "prev":
            return self._add_previous(self._parsed[key])
        return self._parsed[key].name

    def _add_previous(self, source: Node) -> str:
        """Adds the node for `prev:` of `source`, and returns its name."""
        place = f"{source.path}.initial_output"
        initial = source.common.initial_output
        if initial is None and source.cls.state_is_output:
            initial = source.start_source
        links = {}
        if initial is None or initial == "zeros":
            initial_value = 0.0
        elif initial == "ones":
            initial_value = 1.0
        elif isinstance(initial, str):  # It names the layer that gives the first output.
            initial_value = 0.0
            links["initial_output"] = self._resolve(initial, place)
        else:
            initial_value = check_value(initial, float, place)

        name = f"{self._name}/prev:{source.short_name}"
        self.nodes[name] = Node(
            name=name,
            path=source.path,
            kind="prev",
            cls=Previous,
            sources=(source.name,),
            options={"initial_output": initial_value},
            common=Common(),
            term=None,
            dropout_axes="",
            links=links,
            scope=source.scope,
            delays=True,
        )
        return name


def _length_rule(max_seq_len: int | str, path: str) -> tuple[float, float]:
    """Reads `max_seq_len` as a n + b, where n is the input's length, and returns (a, b)."""
    try:
        expression = ast.parse(str(max_seq_len).strip(), mode="eval").body
        return _slope_and_offset(expression)
    except (SyntaxError, ValueError, RecursionError):
        problem = f"expected a number or {SubnetworkOptions.max_seq_len!r}, got {show(max_seq_len)}"
        raise ConfigError(path, problem) from None


def _slope_and_offset(expression: ast.expr) -> tuple[float, float]:
    """Evaluates sums and products of numbers and n, which is written `max_len_from(...)`."""
    match expression:
        case ast.Constant(int() | float() as number) if 0 <= number < _MAX_LENGTH_CONSTANT:
            return 0, number
        case ast.Call(ast.Name("max_len_from")):
            return 1, 0
        case ast.BinOp(left, ast.Add(), right):
            left_slope, left_offset = _slope_and_offset(left)
            right_slope, right_offset = _slope_and_offset(right)
            return left_slope + right_slope, left_offset + right_offset
        case ast.BinOp(left, ast.Mult(), right):
            left_slope, left_offset = _slope_and_offset(left)
            right_slope, right_offset = _slope_and_offset(right)
            if left_slope == 0 or right_slope == 0:
                slope = left_slope * right_offset + left_offset * right_slope
                return slope, left_offset * right_offset
    raise ValueError("the expression is not linear in n")
