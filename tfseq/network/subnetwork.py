"""Flattens a `rec` layer whose unit is a network dict.

Its layers become ordinary nodes called "rec/layer", on one time axis, and `prev:x` becomes a
node that shifts x by a step. Only the nodes on a cycle then need a time loop.
"""

import ast
import dataclasses
from collections.abc import Mapping
from typing import Any, Literal

import tensorflow as tf

from tfseq.core.errors import ConfigError, Mistakes, check_each, show, unknown
from tfseq.core.options import NonNegative, Positive, Rate, check_options, check_value
from tfseq.core.structs import Tensor
from tfseq.layers.base import Layer, Link, Offered, Shape
from tfseq.network.node import DEFAULT_TARGET, OUTPUT, Common, Node, Scope, parse_node

MAX_LAYERS = 2000
_FOR_THE_OUTPUT = (
    "loss loss_opts loss_scale is_output_layer error_clipping_threshold activation_penalty "
    "change_penalty"
).split()


@dataclasses.dataclass(frozen=True)
class SubnetworkOptions:
    """The options of such a `rec` layer, beside those that go to its layer `output`."""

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
) -> tuple[dict[str, Node], set[Any]]:
    """Parses every layer, with all references as full names. Also names those with mistakes."""
    nodes, outputs, broken = dict[str, Node](), {}, set(network)
    for name, entry in network.items():
        with mistakes.noted():
            if str(entry.get("class")).lower() == "rec" and isinstance(entry.get("unit"), dict):
                nodes.update(_Subnetwork(name, entry).nodes)
                outputs[name] = f"{name}/{OUTPUT}"
            else:
                nodes[name] = _outer(name, entry)
            broken.remove(name)
    for name, node in nodes.items():
        if scope := node.scope:
            scope = dataclasses.replace(scope, anchor=outputs.get(scope.anchor, scope.anchor))
        nodes[name] = dataclasses.replace(node.renamed(lambda x, _: outputs.get(x, x)), scope=scope)
    return nodes, broken


def _outer(name: str, entry: dict[str, Any]) -> Node:
    node = parse_node(name, entry, f"network.{name}")
    if node.cls.search_role == "choice":
        raise ConfigError(f"{node.path}.class", "'choice' belongs in a `rec` layer's unit")
    if node.common.initial_output is not None:
        raise ConfigError(f"{node.path}.initial_output", "belongs in a `rec` layer's unit")
    return node


class _Subnetwork:
    def __init__(self, name: str, entry: dict[str, Any]) -> None:
        self._name, path, entry = name, f"network.{name}", dict(entry)
        del entry["class"]
        sources = entry.pop("from", "data")
        passed = {k: entry.pop(k) for k in _FOR_THE_OUTPUT if k in entry}
        also = ("class", "from", *_FOR_THE_OUTPUT)
        checked = check_options(SubnetworkOptions, entry, path, also=also)
        self._options = options = SubnetworkOptions(**checked)
        if OUTPUT not in options.unit or len(options.unit) > MAX_LAYERS:
            problem = f"needs a layer called {OUTPUT!r}, and at most {MAX_LAYERS:,} in all"
            raise ConfigError(f"{path}.unit", problem)
        joining = {"class": "copy", "from": sources, "dropout": options.dropout}
        source = parse_node(name, joining, path)
        self.nodes: dict[str, Node] = {}
        self._source = None
        if len(source.sources) == 1 and not options.dropout:
            self._source = source.sources[0]
        elif source.sources:
            self._source = f"{name}/data:source"
            self.nodes[self._source] = dataclasses.replace(source, name=self._source)
        elif options.dropout:
            raise ConfigError(f"{path}.dropout", "has no input to act on; remove it")
        limit = _length_rule(options.max_seq_len, f"{path}.max_seq_len")
        anchor = self._source or f"data:{options.target or DEFAULT_TARGET}"
        self._scope = Scope(name, anchor, limit, options.initial_state == "keep_over_epoch")

        self._inner: dict[str, Node] = {}
        with Mistakes() as mistakes:
            for inner, given in options.unit.items():
                with mistakes.noted():
                    own = {**given, **(passed if inner == OUTPUT else {})}
                    self._inner[inner] = self._parse(inner, own, path)
        check_each(
            lambda x: self.nodes.update({x.name: x.renamed(self._resolve)}), self._inner.values()
        )

    def _parse(self, inner: str, entry: dict[str, Any], path: str) -> Node:
        path, options = f"{path}.unit.{inner}", self._options
        if isinstance(entry.get("unit"), dict):
            raise ConfigError(f"{path}.unit", "sub-networks cannot be nested; move its layers up")
        shared: dict[str, Any] = {"L2": options.L2, "trainable": options.trainable}
        if entry.get("loss") or entry.get("class") == "choice":
            shared["target"] = options.target
        node = parse_node(inner, {**shared, **entry}, path, inside=True)
        if not node.cls.stepwise:
            fix = "use 'rnn_cell'" if node.kind == "rec" else "move it out of the unit"
            raise ConfigError(f"{path}.class", f"{node.kind!r} needs a whole sequence; {fix}")
        if node.cls.search_role == "choice":
            if len(node.sources) != 1:
                raise ConfigError(f"{path}.from", "must name the one softmax to choose from")
            links = {"scores": node.sources[0]}
            node = dataclasses.replace(node, sources=(f"data:{node.target}",), links=links)
        return dataclasses.replace(node, name=f"{self._name}/{inner}", scope=self._scope)

    def _resolve(self, reference: str, place: str) -> str:
        """Returns the full name for a reference inside the unit."""
        kind, _, name = reference.rpartition(":")
        if reference.startswith("base:"):
            return "data:data" if reference == "base:data" else reference.removeprefix("base:")
        if reference in ("data", "data:source"):
            if self._source is None:
                raise ConfigError(place, "the `rec` layer has no input; name a layer in `from`")
            return self._source
        if kind == "data":
            return reference
        if kind not in ("", "prev") or name not in self._inner:
            hint = f". A layer outside the unit is 'base:{name}'"
            raise ConfigError(place, unknown("layer", name, self._inner).rstrip(".") + hint)
        return self._previous(self._inner[name]) if kind else self._inner[name].name

    def _previous(self, node: Node) -> str:
        """Adds the node for `prev:` of `node`, and returns its name."""
        name, first = f"{self._name}/prev:{node.name.partition('/')[2]}", node.common.initial_output
        place = f"{node.path}.initial_output"
        if first is None and node.cls.state_is_output:
            first = next(iter(node.linked("start").values()), None)
        links = {}
        if isinstance(first, str) and first not in ("zeros", "ones"):
            links, first = {"initial_output": self._resolve(first, place)}, 0
        fill = check_value({None: 0, "zeros": 0, "ones": 1}.get(first, first), float, place)  # type: ignore[arg-type]
        own = Previous, (node.name,), {"initial_output": fill}, Common(), None, "", links
        self.nodes[name] = Node(name, node.path, "prev", *own, node.scope, delays=True)
        return name


def _length_rule(given: int | str, path: str) -> tuple[float, float]:
    """Returns (a, b) of a n + b, where `max_len_from(...)` is n, a sentence's own length."""

    def line(node: ast.expr) -> tuple[float, float]:
        match node:
            case ast.Constant(int() | float() as number) if 0 <= number < 1e9:
                return 0, number
            case ast.Call(ast.Name("max_len_from")):
                return 1, 0
            case ast.BinOp(left, ast.Add() | ast.Mult() as operation, right):
                (a, b), (c, d) = line(left), line(right)
                if isinstance(operation, ast.Add):
                    return a + c, b + d
                if not a * c:
                    return a * d + b * c, b * d
        raise ValueError

    try:
        return line(ast.parse(str(given).strip(), mode="eval").body)
    except (SyntaxError, ValueError, RecursionError):
        example = SubnetworkOptions.max_seq_len
        raise ConfigError(path, f"expected a number or {example!r}, got {show(given)}") from None


class Previous(Layer):
    """y_t = x_(t-1), for floats [B, T, F] or ids [B, T]. Its state is the last x, as float32."""

    links = {"initial_output": Link("start")}
    passes_ids = True
    carries_state = False

    def __init__(self, initial_output: float = 0.0, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})
        self.initial_output = initial_output

    def build(self, input_shape: Shape) -> None:
        self._of_ids = len(input_shape) == 2
        self._width = 1 if self._of_ids else input_shape[-1]

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape

    def state_spec(self) -> tf.TensorSpec:
        return tf.TensorSpec([None, self._width])

    def start_state(self, rows: Tensor) -> Tensor:
        return tf.fill([rows, self._width], float(self.initial_output))

    def call(
        self, inputs: Tensor, state: Tensor, mask: Tensor, reset: Tensor, start: Tensor
    ) -> tuple[Tensor, Tensor]:
        joined = tf.concat([state[:, None], self.as_state(inputs)], 1)
        y = tf.where(reset[..., None], start[:, None], joined[:, :-1])
        return self._as_output(y), tf.gather(joined, tf.math.count_nonzero(mask, 1), batch_dims=1)

    def step_in_network(self, x: None, offered: Offered, t: Tensor) -> tuple[Tensor, Tensor]:
        """This step's x does not exist yet; the caller stores it, through `as_state`, later."""
        return self._as_output(offered["state"]), offered["state"]

    def as_state(self, x: Tensor) -> Tensor:
        return tf.cast(x[..., None] if self._of_ids else x, tf.float32)

    def _as_output(self, state: Tensor) -> Tensor:
        return tf.cast(state[..., 0], tf.int32) if self._of_ids else state
