"""The settings of TF Serving that tfseq prints or documents are safe for its exports."""

import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from tfseq.serving.export import serving_lines

PAGE = (Path(__file__).resolve().parents[2] / "docs" / "serving.md").read_text()
DEFAULT_TIMEOUT_MS = 30_000


def test_the_documented_batching_neither_splits_nor_pads_requests():
    (parameters,) = re.findall(r"```protobuf\n(.*?)```", PAGE, re.S)
    assert "enable_large_batch_splitting { value: false }" in parameters.splitlines()
    assert "pad_variable_length_inputs: false" in parameters.splitlines()


def test_the_documented_command_leaves_time_for_a_long_sample():
    (timeout,) = re.findall(r"tensorflow_model_server .*--rest_api_timeout_in_ms=(\d+)", PAGE)
    assert int(timeout) >= 10 * DEFAULT_TIMEOUT_MS


def test_the_printed_command_does_not_batch(tmp_path):
    requests = {"serving_default": {"text": np.array([b"some text"], object)}}
    lines = serving_lines(SimpleNamespace(example_requests=lambda: requests), tmp_path)
    assert f"--model_base_path={tmp_path}" in lines
    assert not re.search(r"--\w*batching", lines)
