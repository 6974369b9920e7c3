"""Writes embeddings for TensorBoard's projector."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from tfseq.atomic import atomic_write

MAX_POINTS = 5000


def write_projector(
    folder: Path, embeddings: Mapping[str, tuple[Sequence[bytes], np.ndarray]]
) -> None:
    """`embeddings` maps a layer's name to its symbols and their vectors [N, D]."""
    folder.mkdir(parents=True, exist_ok=True)
    entries = []
    for number, (name, (symbols, vectors)) in enumerate(embeddings.items()):
        paths = f"vectors-{number}.tsv", f"symbols-{number}.tsv"
        with atomic_write(folder / paths[0]) as file:
            np.savetxt(file, vectors, "%.4g", "\t")
        with atomic_write(folder / paths[1]) as file:
            file.write("".join(f"{_visible(symbol)}\n" for symbol in symbols).encode())
        fields = zip(("tensor_name", "tensor_path", "metadata_path"), (name, *paths), strict=True)
        text = " ".join(f"{key}: {json.dumps(value, ensure_ascii=False)}" for key, value in fields)
        entries.append(f"embeddings {{ {text} }}\n")
    with atomic_write(folder / "projector_config.pbtxt") as file:
        file.write("".join(entries).encode())


def _visible(symbol: bytes) -> str:
    """The projector skips blank lines, and splits at tabs."""
    text = symbol.decode(errors="backslashreplace")
    return text if text.isprintable() and text.strip() else ascii(text)
