"""Names the weights of a layer. Checkpoints store them by these names."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import keras


def named_weights(layer: keras.layers.Layer, prefix: str) -> Iterator[tuple[str, keras.Variable]]:
    """Yields "prefix/attribute/.../name" for each weight, own weights first.

    Sub-layers go by attribute, because the names that Keras makes up count objects per process.
    """
    children: dict[str, keras.layers.Layer] = {}
    for attribute, value in vars(layer).items():
        if not attribute.startswith("_"):
            children.update(_layers_in(value, attribute))
    of_children = {id(weight) for child in children.values() for weight in child.weights}
    direct_weights = [weight for weight in layer.weights if id(weight) not in of_children]
    seen_names: set[str] = set()
    for index, weight in enumerate(direct_weights):
        is_made_up = re.fullmatch(r"variable(_\d+)?", weight.name)
        if is_made_up or weight.name in seen_names:
            yield f"{prefix}/{index}", weight
        else:
            yield f"{prefix}/{weight.name}", weight
        seen_names.add(weight.name)
    for path, child in children.items():
        yield from named_weights(child, f"{prefix}/{path}")


def _layers_in(value: Any, path: str) -> Iterator[tuple[str, keras.layers.Layer]]:
    """Yields the layers that an attribute holds, each with the indices and keys that lead to it."""
    if isinstance(value, keras.layers.Layer):
        yield path, value
    elif isinstance(value, Mapping):
        for key, item in value.items():
            yield from _layers_in(item, f"{path}_{key}")
    elif isinstance(value, list | tuple):
        for index, item in enumerate(value):
            yield from _layers_in(item, f"{path}_{index}")
