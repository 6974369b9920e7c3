"""Exports a trained model in any format, for `tfseq-export` and `Run.export`."""

import json
import shlex
from pathlib import Path
from typing import Any

from tfseq.jobs.evaluate import Evaluation
from tfseq.jobs.export_options import ExportOptions
from tfseq.jobs.hub_export import export_hub_folder
from tfseq.lite.server.rest import DEFAULT_PORT, MODEL_PATH
from tfseq.serving import export as saved_model
from tfseq.serving.outputs import plain
from tfseq.serving.padding import Arrays
from tfseq.serving.predictor import Predictor


def export_run(evaluation: Evaluation, base: Path, options: ExportOptions) -> Path:
    """Publishes the evaluation's task as `base`/<next integer>, and returns that path."""
    if options.format == "saved_model":
        return saved_model.export(evaluation.task.predictor, base)
    if options.format == "transformers":
        return export_hub_folder(evaluation, base, options.encoder_only)
    from tfseq.jobs.lite_export import export_lite  # LiteRT's schema is slow to import.

    return export_lite(evaluation, base, options)


def usage_lines(predictor: Predictor, path: Path, options: ExportOptions) -> list[str]:
    """Says what the export at `path` has, and gives the shell commands with which it answers."""
    if options.format == "transformers":
        return ["its weights read back as the checkpoint's. Read README.md before you share it."]
    lines = [f"signatures: {', '.join(predictor.signatures)}"]
    if options.int8:  # Int8Check has logged what the rounding costs, or that nothing measured it.
        lines.append("only its float32 form was verified against the checkpoint")
    else:
        lines.append("verified against the checkpoint")
    lines.append("To serve and query it:")
    if options.format == "litert":
        package = shlex.quote(f"{path.absolute()}[serve]")
        lines.append(f"  pip install {package}  # Only where tfseq is not installed.")
    lines.append(f"  tfseq-serve {shlex.quote(str(path.absolute()))}")

    return lines + _query_lines(predictor)


def _query_lines(predictor: Predictor) -> list[str]:
    address = f"http://127.0.0.1:{DEFAULT_PORT}{MODEL_PATH}:predict"
    if predictor.file_input:  # A file is too long to show, and to be an argument of a command.
        template = shlex.quote(json.dumps({"instances": [{"b64": "%s"}]}))
        encoded = f"$(base64 < {predictor.file_input} | tr -d '\\n')"
        return [f'  printf {template} "{encoded}" |', f"    curl -d @- {address}"]
    examples = predictor.example_requests()
    row = _first_row(examples["serving_default"])
    body = _quoted({"instances": [row]})
    lines = [f"  curl -d {body} {address}"]
    if predictor.stepwise:  # That request only scores. A sample comes as base64.
        row = _first_row(examples["sample"])
        body = _quoted({"signature_name": "sample", "instances": [row]})
        lines.append(f"  curl -s -d {body} {address} | cut -d '\"' -f 6 | base64 -d")
    return lines


def _first_row(request: Arrays) -> Any:
    row = {key: plain(rows[0]) for key, rows in request.items()}
    if row.keys() == {"text"}:  # The only input needs no name.
        return row["text"]
    return row


def _quoted(body: dict[str, Any]) -> str:
    return shlex.quote(json.dumps(body))
