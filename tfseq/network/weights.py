"""Gives weights names that stay the same from one process and release to the next."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import keras


def named_weights(layer: keras.layers.Layer, prefix: str) -> Iterator[tuple[str, keras.Variable]]:
    """Yields "prefix/attribute/.../name" for each weight, own weights first.

    Sub-layers go by attribute, because the names that Keras makes up count objects per process.
    """
    children = {
        path: child
        for name, value in vars(layer).items()
        if not name.startswith("_")
        for path, child in _layers_in(value, name)
    }
    inherited = {id(weight) for child in children.values() for weight in child.weights}
    seen: set[str] = set()
    for index, weight in enumerate(w for w in layer.weights if id(w) not in inherited):
        made_up = re.fullmatch(r"variable(_\d+)?", weight.name) or weight.name in seen
        seen.add(weight.name)
        yield f"{prefix}/{index if made_up else weight.name}", weight
    for path, child in children.items():
        yield from named_weights(child, f"{prefix}/{path}")


def _layers_in(value: Any, path: str) -> Iterator[tuple[str, keras.layers.Layer]]:
    if isinstance(value, keras.layers.Layer):
        yield path, value
    elif isinstance(value, list | tuple | Mapping):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _layers_in(item, f"{path}_{key}")
