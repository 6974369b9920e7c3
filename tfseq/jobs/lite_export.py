"""Writes the folder that needs no TensorFlow, and verifies it through its own runtime first."""

import dataclasses
import json
import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np

from tfseq import __version__
from tfseq.core.errors import ConfigError, RunError, flag
from tfseq.core.logs import log
from tfseq.jobs.evaluate import Evaluation
from tfseq.jobs.export_options import ExportOptions
from tfseq.jobs.int8_check import Int8Check
from tfseq.lite.folder import FORMAT, GRAPHS_FILE, MANIFEST_FILE, open_predictor
from tfseq.lite.predictor import LITE_PREDICTORS
from tfseq.serving.converter import convert, described
from tfseq.serving.export import agree, full_precision
from tfseq.serving.outputs import finite
from tfseq.serving.padding import Arrays
from tfseq.serving.predictor import Predictor
from tfseq.serving.publishing import publish, scratch_folder
from tfseq.serving.runtime_package import PACKAGE, write_runtime
from tfseq.serving.window_graphs import split_after_encoder

_Requests = list[tuple[str, Arrays]]  # Each has the name of its signature.


def export_lite(evaluation: Evaluation, base: Path, options: ExportOptions) -> Path:
    """Publishes `base`/<next integer>, and returns that path. A failure leaves nothing.

    In int8 no answer equals the checkpoint's. So the float32 form is verified first, which shows
    that the conversion is right, and a data set then shows what the rounding costs.
    """
    predictor = evaluation.task.predictor
    task_name = evaluation.experiment.data.train.task
    if task_name not in LITE_PREDICTORS.names():
        raise ConfigError(flag("format"), f"litert has no runtime for the task {task_name!r}")
    check = Int8Check(evaluation, options) if options.int8 else None
    with scratch_folder(base) as scratch, full_precision():
        folder = scratch / "model"
        predictor.preprocessor.save_plain(folder)
        for name, part in predictor.parts().items():
            part.preprocessor.save_plain(folder / name)
        write_runtime(folder, LITE_PREDICTORS.get(task_name, "task").requirements)
        requests = _requests(predictor)
        expected = []
        for name, request in requests:
            expected.append({key: finite(x) for key, x in predictor.ask(name, request).items()})

        log.info("converting the network for LiteRT")
        _write_model(folder, predictor, task_name, int8=False)
        log.info("comparing its answers with the checkpoint's")
        _compare(requests, _answers_of_copy(folder, requests), expected)
        if check:
            log.info("converting it again, in int8")
            _write_model(folder, predictor, task_name, int8=True)
            _check_finite(requests, _answers_of_copy(folder, requests))
            check.run(open_predictor(folder))
        return publish(folder, base)


def _requests(predictor: Predictor) -> _Requests:
    """Returns the first row of each signature's example, and then the whole example.

    A single row may take another graph. It comes first, since a larger call before it can hide a
    fault in how LiteRT allocates.
    """
    examples = predictor.example_requests()
    requests = []
    for name in predictor.signatures:
        requests.append((name, {key: x[:1] for key, x in examples[name].items()}))
        requests.append((name, examples[name]))
    return requests


def _write_model(folder: Path, predictor: Predictor, task_name: str, int8: bool) -> None:
    """Writes the graphs, and the manifest that lite/predictor.py explains."""
    for name, part in predictor.parts().items():
        _write_model(folder / name, part, name, int8)
    network = predictor.network
    graphs = predictor.lite_graphs() | split_after_encoder(predictor)
    converted = convert(network, graphs, int8)
    heads = {}
    for layer, term in network.objective.terms.items():
        heads[network.objective.suffix(layer)] = {"target": term.target} | term.loss.lite_settings()
    signatures = {name: described(predictor.input_specs(name)) for name in predictor.signatures}
    runtime_class = LITE_PREDICTORS.get(task_name, "task")
    manifest = {
        "format": FORMAT,
        "tfseq": __version__,
        "task": task_name,
        "module": runtime_class.__module__.rpartition(".")[2],
        "class": runtime_class.__name__,
        "int8": int8,
        "graphs_size": len(converted.content),
        "graphs": converted.graphs,
        "signatures": signatures,
        "fields": {key: dataclasses.asdict(field) for key, field in network.data.items()},
        "heads": heads,
        "step_limits": predictor.step_limits,
        "settings": predictor.lite_settings(),
        "parts": list(predictor.parts()),
    }
    (folder / GRAPHS_FILE).write_bytes(converted.content)
    (folder / MANIFEST_FILE).write_text(json.dumps(manifest), "ascii")


def _answers_of_copy(folder: Path, requests: _Requests) -> list[Arrays]:
    """Asks each signature in a process that has only the folder's runtime; see lite/trial.py."""
    search_path = os.pathsep.join(filter(None, [str(folder.absolute()), os.getenv("PYTHONPATH")]))
    trial = subprocess.run(
        [sys.executable, "-B", "-m", f"{PACKAGE}.lite.trial"],
        input=pickle.dumps(requests),
        capture_output=True,
        cwd=folder,
        env=os.environ | {"PYTHONPATH": search_path},
    )
    if trial.returncode:
        lines = trial.stderr.decode(errors="replace").strip().splitlines()
        reason = lines[-1] if lines and trial.returncode > 0 else f"status {trial.returncode}"
        error = _unpublished(f"its runtime fails with {reason}")
        raise error from RuntimeError("\n".join(lines))
    return pickle.loads(trial.stdout)


def _compare(requests: _Requests, answers: list[Arrays], expected: list[Arrays]) -> None:
    for (name, _), outputs, results in zip(requests, answers, expected, strict=True):
        for key in sorted(results.keys() | outputs.keys()):
            is_in_both = key in results and key in outputs
            is_alike = is_in_both and outputs[key].dtype == results[key].dtype
            if not is_alike or not agree(outputs[key], results[key]):
                raise _unpublished(f"{name} gives another or no finite {key} than the checkpoint")


def _check_finite(requests: _Requests, answers: list[Arrays]) -> None:
    for (name, _), outputs in zip(requests, answers, strict=True):
        for key, x in outputs.items():
            if x.dtype.kind == "f" and not np.isfinite(x).all():
                raise _unpublished(f"in int8, {name} gives no finite {key}")


def _unpublished(problem: str) -> RunError:
    return RunError(f"the export was not published: {problem}")
