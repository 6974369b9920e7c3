"""Exports a trained model in any format, for `tfseq-export` and `Run.export`."""

import json
import shlex
from pathlib import Path

from tfseq.jobs.evaluate import Evaluation
from tfseq.jobs.export_options import ExportOptions
from tfseq.jobs.hub_export import export_hub_folder
from tfseq.lite.server.rest import DEFAULT_PORT, MODEL_PATH
from tfseq.serving import export as saved_model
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

    address = f"http://127.0.0.1:{DEFAULT_PORT}{MODEL_PATH}:predict"
    if predictor.file_input:  # A file is too long to show, and to be an argument of a command.
        template = shlex.quote(json.dumps({"instances": [{"b64": "%s"}]}))
        lines.append(
            f"""  printf {template} "$(base64 < {predictor.file_input} | tr -d '\\n')" |"""
        )
        return [*lines, f"    curl -d @- {address}"]
    request = predictor.example_requests()["serving_default"]
    instance = {key: rows.tolist()[0] for key, rows in request.items()}
    if instance.keys() == {"text"}:  # The only input needs no name.
        instance = instance["text"]
    body = shlex.quote(json.dumps({"instances": [instance]}, default=bytes.decode))
    lines.append(f"  curl -d {body} {address}")
    return lines
