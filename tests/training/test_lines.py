"""The lines of training are short and aligned, and metrics.jsonl has the rest."""

import math
import sys

import pytest

from tfseq.tasks.base import TASKS
from tfseq.training import lines


@pytest.mark.parametrize(
    "value, text",
    [
        (0, "0.0000"),
        (0.12346, "0.1235"),
        (-0.5, "-0.500"),
        (9.99999, "10.000"),
        (1234.56, "1234.6"),
        (54321, " 54321"),
        (2e7, "2.0e+07"),
        (0.00002, "2.0e-05"),
        (math.nan, "   nan"),
        (math.inf, "   inf"),
    ],
)
def test_a_number_keeps_its_width_and_its_leading_digits(value, text):
    assert lines.format_number(value) == text


def test_a_duration_has_two_units():
    seconds = [5, 59.7, 3599, 7500, 91 * 3600]
    expected = ["5s", "1m 00s", "59m 59s", "2h 05m", "3d 19h"]
    assert [lines.format_duration(each) for each in seconds] == expected


@pytest.mark.parametrize("task", TASKS.names())
def test_a_tasks_evaluation_fits_with_seven_digits(task):
    names = TASKS.get(task, "task").logged_metrics
    metrics = lines.format_metrics(dict.fromkeys(names, 0.5), names)
    position = lines.format_position(9_999_999, 9_999_999, 999)
    assert len("  ".join([position, "train", *metrics, "(best)"])) <= 100


def test_the_lines_of_a_long_run_fit_and_line_up(lab, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)  # A terminal also gets the bar.
    monkeypatch.setenv("COLUMNS", "200")
    settings = dict(num_steps=9_999_999, log_steps=4, eval_steps=12, best_metric="error")
    result = lab.train_until(12, train__seq_len=90, **settings)
    assert "0%|" in result.screen and not result.wide_lines()
    assert "compilations" not in result.screen

    *training, dev = [line for line in result.screen.splitlines() if line.startswith("step ")]
    assert len(training) == 3
    assert all(line.endswith(" left") for line in training)
    assert len({line.index("bits_per_byte") for line in [*training, dev]}) == 1
    [scores] = lab.metrics("dev")
    shown = f"bits_per_byte {scores['bits_per_byte']:.4f}  error {scores['error']:.4f}"
    assert dev == f"step 12       epoch 2.00    dev    {shown}  (best)"
    assert {"input_seconds", "network_seconds", "gradient_norm"} <= lab.metrics("train")[0].keys()


def test_an_error_is_wrapped_only_on_a_terminal(lab, monkeypatch):
    mistake = {"network__hidden__unit": "no cell has a name that is as long as this one is"}
    assert len(lab.train(status=2, **mistake).screen.splitlines()) == 1
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    result = lab.train(status=2, **mistake)
    assert len(result.screen.splitlines()) > 1 and not result.wide_lines()
