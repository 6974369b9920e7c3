"""Writes embeddings in the files that TensorBoard's projector reads."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tfseq.core.atomic import atomic_write

MAX_POINTS = 5000  # The vectors are written as text at each new best, so there must be few.


class Embedding(NamedTuple):
    """The N symbols of a table that are shown, and their vectors [N, D]."""

    symbols: Sequence[bytes]
    vectors: np.ndarray


def write_projector(folder: Path, embeddings: Mapping[str, Embedding]) -> None:
    """Writes two files for each layer's embedding, and the config that lists them all."""
    folder.mkdir(parents=True, exist_ok=True)
    config = ""
    for index, (name, embedding) in enumerate(embeddings.items()):
        vectors_file = f"vectors-{index}.tsv"
        symbols_file = f"symbols-{index}.tsv"
        with atomic_write(folder / vectors_file) as file:
            np.savetxt(file, embedding.vectors, fmt="%.4g", delimiter="\t")
        with atomic_write(folder / symbols_file) as file:
            lines = [f"{_visible(symbol)}\n" for symbol in embedding.symbols]
            file.write("".join(lines).encode())
        quoted_name = json.dumps(name, ensure_ascii=False)
        paths = f'tensor_path: "{vectors_file}" metadata_path: "{symbols_file}"'
        config += f"embeddings {{ tensor_name: {quoted_name} {paths} }}\n"
    with atomic_write(folder / "projector_config.pbtxt") as file:
        file.write(config.encode())


def _visible(symbol: bytes) -> str:
    """Quotes a blank or unprintable symbol. The projector skips blank lines, and splits at tabs."""
    text = symbol.decode(errors="backslashreplace")
    if text.isprintable() and text.strip():
        return text
    return ascii(text)
