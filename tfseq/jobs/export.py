"""Exports a trained model in either format, for `tfseq-export` and `Run.export`."""

import shlex
from pathlib import Path

from tfseq.jobs.evaluate import Evaluation
from tfseq.jobs.export_options import ExportOptions
from tfseq.serving import export as saved_model
from tfseq.serving.predictor import Predictor


def export_run(evaluation: Evaluation, base: Path, options: ExportOptions) -> Path:
    """Publishes the evaluation's task as `base`/<next integer>, and returns that path."""
    if options.format == "saved_model":
        return saved_model.export(evaluation.task.predictor, base)
    from tfseq.jobs.lite_export import export_lite  # LiteRT's schema is slow to import.

    return export_lite(evaluation, base, options)


def usage_lines(predictor: Predictor, path: Path, options: ExportOptions) -> str:
    """Returns the shell commands with which the export at `path` answers."""
    if options.format == "saved_model":
        return saved_model.serving_lines(predictor, path.parent)
    return f"  pip install {shlex.quote(str(path.absolute()))}"
