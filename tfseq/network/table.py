"""Describes a built network."""

import collections
import math

from tfseq.network.model import Network


def layer_table(network: Network) -> str:
    """Returns a line per layer with its class, sources, output shape and parameter count."""
    counts: collections.Counter[str] = collections.Counter()
    uncounted = {id(weight) for weight in network.parameters().values()}
    for node in network.nodes:
        for weight in network.by_name[node.name].weights:
            counts[node.name] += math.prod(weight.shape) * (id(weight) in uncounted)
            uncounted.discard(id(weight))
    rows = [("layer", "class", "from", "output", "parameters")]
    for node in network.nodes:
        unit = node.options.get("unit")
        kind = f"{node.kind} ({unit})" if isinstance(unit, str) else node.kind
        kind += ", in a loop" * (node.name in network.looped)
        sources = ", ".join(source.replace("data:data", "data") for source in node.sources)
        shape = str(network.specs[node.name])
        rows.append((node.name, kind, sources, shape, f"{counts[node.name]:,}"))
    rows.append(("total", "", "", "", f"{network.size():,}"))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join([*map(str.ljust, row[:-1], widths), row[-1].rjust(widths[-1])]) for row in rows
    )
