"""Reads and writes RETURNN's `learning_rate_file`, which is often named newbob.data.

The file is a Python dict from epochs, counted from 1, to their rates and scores:

    {
    1: EpochData(learningRate=0.001, error={'dev_score': 1.5}),
    }
"""

import ast
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from tfseq.core.atomic import atomic_write
from tfseq.core.errors import ConfigError, DataError


class EpochData(NamedTuple):
    """One entry of the file. An epoch that has not been trained yet has no scores."""

    rate: float
    scores: dict[str, Any]


def read_rate_file(path: Path) -> dict[int, EpochData]:
    """Parses the file without running it. A missing or empty file has no epochs."""
    try:
        if not path.exists():
            return {}
        return _parse_epochs(path.read_text("utf-8-sig").strip())
    except (OSError, ValueError, SyntaxError, TypeError, KeyError) as error:
        problem = f"is not a learning-rate history ({error}); set another learning_rate_file"
        raise DataError(path, problem) from None


def check_no_history(path: Path) -> None:
    """Refuses a file with scores, since a new run would follow its rates and write over them."""
    if any(data.scores for data in read_rate_file(path).values()):
        problem = f"{path} holds another run's history"
        fix = "name a new file, and to repeat its rates, list them in `learning_rates`"
        raise ConfigError("learning_rate_file", f"{problem}; {fix}")


def write_rate_file(path: Path, epochs: Mapping[int, EpochData]) -> None:
    """Writes `epochs`, and keeps any other epochs that the file has."""
    all_epochs = {**read_rate_file(path), **epochs}
    lines = ["{\n"]
    for epoch, data in sorted(all_epochs.items()):
        lines.append(f"{epoch}: EpochData(learningRate={data.rate!r}, error={data.scores!r}),\n")
    lines.append("}\n")
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(path) as file:
        file.write("".join(lines).encode())


def _parse_epochs(text: str) -> dict[int, EpochData]:
    if not text:
        return {}
    table = ast.parse(text, mode="eval").body
    if not isinstance(table, ast.Dict):
        raise ValueError("it is not a dict")
    epochs = {}
    for key, entry in zip(table.keys, table.values, strict=True):
        epoch = int(_parse_value(key))
        epochs[epoch] = _parse_epoch_data(entry)
    return epochs


def _parse_epoch_data(node: ast.expr) -> EpochData:
    if not isinstance(node, ast.Call):
        raise ValueError(f"line {node.lineno} has no EpochData")
    arguments = {keyword.arg: _parse_value(keyword.value) for keyword in node.keywords}
    if "learningRate" in arguments:  # RETURNN has written both spellings.
        rate = arguments["learningRate"]
    else:
        rate = arguments["learning_rate"]
    return EpochData(float(rate), arguments.get("error") or {})


def _parse_value(node: Any) -> Any:
    """Does what `ast.literal_eval` does, and also takes the ways in which floats are printed."""
    match node:
        case ast.Dict(keys, values):
            items = zip(keys, values, strict=True)
            return {_parse_value(key): _parse_value(value) for key, value in items}
        case ast.Name("nan" | "inf" as name):
            return float(name)
        case ast.Call(args=[number]):  # As in float("nan") and np.float64(1.0).
            return float(_parse_value(number))
    return ast.literal_eval(node)
