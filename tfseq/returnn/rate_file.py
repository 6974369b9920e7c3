"""`learning_rate_file`: each epoch's rate and scores, in the form that RETURNN writes."""

import ast
from pathlib import Path
from typing import Any

from tfseq.atomic import atomic_write
from tfseq.errors import DataError

Epochs = dict[int, tuple[float, dict[str, Any]]]


def read_rate_file(path: Path) -> Epochs:
    """Parses the file without running it. A missing or empty one has no epochs."""
    try:
        text = path.read_text("utf-8-sig").strip() if path.exists() else ""
        table = ast.parse(text or "{}", mode="eval").body
        if not isinstance(table, ast.Dict):
            raise ValueError("it is not a dict")
        return {int(_value(k)): _epoch(v) for k, v in zip(table.keys, table.values, strict=True)}
    except (OSError, ValueError, SyntaxError, TypeError, KeyError) as error:
        problem = f"is not a learning-rate history ({error}); set another learning_rate_file"
        raise DataError(path, problem) from None


def write_rate_file(path: Path, epochs: Epochs) -> None:
    """Writes `epochs`, and keeps any other epochs that the file has."""
    merged = sorted({**read_rate_file(path), **epochs}.items())
    lines = [f"{n}: EpochData(learningRate={rate!r}, error={e!r}),\n" for n, (rate, e) in merged]
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(path) as file:
        file.write("".join(["{\n", *lines, "}\n"]).encode())


def _epoch(node: ast.expr) -> tuple[float, dict[str, Any]]:
    if not isinstance(node, ast.Call):
        raise ValueError(f"line {node.lineno} has no EpochData")
    fields = {keyword.arg: _value(keyword.value) for keyword in node.keywords}
    rate = fields["learningRate"] if "learningRate" in fields else fields["learning_rate"]
    return float(rate), fields.get("error") or {}


def _value(node: Any) -> Any:
    match node:
        case ast.Dict(keys, values):
            return dict(zip(map(_value, keys), map(_value, values), strict=True))
        case ast.Name("nan" | "inf" as name):
            return float(name)
        case ast.Call(args=[number]):  # float("nan"), np.float64(1.0)
            return float(_value(number))
    return ast.literal_eval(node)
