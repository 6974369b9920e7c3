"""Callbacks of the user's own."""

import numpy as np
import pytest
from lab import assert_same
from tiny import EXAMPLES

import tfseq


@pytest.fixture
def lab(lab):
    lab.extend_config(EXAMPLES[EXAMPLES.index("from tfseq import Callback") :])
    lab.extend_config("callbacks = [{'class': 'budget', 'limit': config.int('limit', 260)}]")
    lab.extend_config("num_steps, eval_steps = 20, 2")
    return lab


@pytest.mark.slow
def test_a_callback_counts_through_a_kill_and_its_stop_holds(lab):
    lab.train(model="whole")
    lab.train_until(3, kill=True, replicas=2)
    assert "finished at step 5" in lab.train(replicas=2).log
    counts = [(line["step"], line["targets_seen"]) for line in lab.metrics("callbacks")]
    assert counts == [(2, 110), (4, 220), (5, 275)]  # Each update has 5 x 11 targets.
    assert_same(lab.weights(), lab.weights("whole"), 1e-5)
    assert "finished at step 5" in lab.train().log
    assert "finished at step 6" in lab.train(limit=330).log


def test_objects_as_callbacks(lab):
    seen = []

    class Watcher(tfseq.Callback):
        def after_evaluation(self, run, metrics):
            seen.append((run.step, run.is_best, metrics["dev"]["score"], run.weights()))

    class Unsavable(tfseq.Callback):
        def state(self):
            return {"file": object()}

    config = tfseq.load_config("config.py", {"callbacks": None, "num_steps": 2})
    with pytest.raises(tfseq.ConfigError, match="Unsavable.state: cannot be saved"):
        tfseq.train(config, callbacks=[Unsavable()])
    tfseq.train(config, callbacks=[Watcher()])
    [(step, best, score, weights)] = seen
    assert (step, best, score) == (2, True, lab.metrics("dev")[0]["score"])
    np.testing.assert_equal(weights, lab.weights())


def test_mistakes_are_named(lab):
    assert "callbacks[0].class: unknown callback" in lab.refusal("train", callbacks=["x"])
    assert "callbacks[0].limit: is missing" in lab.refusal(
        "train", "--dry_run", callbacks=["budget"]
    )
