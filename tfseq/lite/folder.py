"""Finds and opens the files of a light export."""

import importlib
import json
from pathlib import Path
from typing import Any

from tfseq.core.errors import DataError
from tfseq.lite.graphs import open_graphs
from tfseq.lite.predictor import LitePredictor
from tfseq.preprocess import plain
from tfseq.serving.versions import latest_version

FORMAT = 1  # It rises when a runtime can no longer open the exports of another.
MANIFEST_FILE = "model.json"
GRAPHS_FILE = "model.tflite"

_EXPORT_AGAIN = "copy the folder again, or export the run again"


def find_export(path: Path) -> Path:
    """Returns `path` if it is a light export, and else its latest version."""
    if not (path / MANIFEST_FILE).exists():
        path = latest_version(path)
    if not (path / MANIFEST_FILE).exists():
        kind = "a SavedModel" if (path / "saved_model.pb").exists() else "no light export"
        raise DataError(path, f"is {kind}; make one with tfseq-export --format litert")
    return path


def open_predictor(folder: Path, threads: int = 1) -> LitePredictor:
    manifest = _read_manifest(folder / MANIFEST_FILE)
    graphs_path = folder / GRAPHS_FILE
    if not graphs_path.is_file() or graphs_path.stat().st_size != manifest["graphs_size"]:
        raise DataError(graphs_path, f"is missing or incomplete; {_EXPORT_AGAIN}")
    graphs = open_graphs(graphs_path, manifest["graphs"], threads)
    # The registry would import every task, and so delay the first answer.
    module = importlib.import_module(f"tfseq.lite.tasks.{manifest['module']}")
    predictor = getattr(module, manifest["class"])(manifest, graphs, plain.load(folder))
    for name in manifest["parts"]:
        predictor.parts[name] = open_predictor(folder / name, threads)
    return predictor


def _read_manifest(path: Path) -> dict[str, Any]:
    try:
        manifest = json.loads(path.read_bytes())
        stored_format = manifest["format"]
    except (OSError, ValueError, KeyError, TypeError):
        raise DataError(path, f"is damaged; {_EXPORT_AGAIN}") from None
    if stored_format != FORMAT:
        problem = f"has the format {stored_format}, and this runtime reads {FORMAT}"
        raise DataError(path, f"{problem}; install its own with `pip install {path.parent}/`")
    return manifest
