"""The settings of TF Serving that tfseq documents are safe for its exports."""

import re
from pathlib import Path

PAGE = (Path(__file__).resolve().parents[2] / "docs" / "serving.md").read_text()
DEFAULT_TIMEOUT_MS = 30_000


def test_the_documented_batching_neither_splits_nor_pads_requests():
    (parameters,) = re.findall(r"```protobuf\n(.*?)```", PAGE, re.S)
    assert "enable_large_batch_splitting { value: false }" in parameters.splitlines()
    assert "pad_variable_length_inputs: false" in parameters.splitlines()


def test_the_documented_command_leaves_time_for_a_long_sample():
    (timeout,) = re.findall(r"tensorflow_model_server .*--rest_api_timeout_in_ms=(\d+)", PAGE)
    assert int(timeout) >= 10 * DEFAULT_TIMEOUT_MS
