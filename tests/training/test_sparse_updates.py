"""Lazy Adam and weight averaging against their dense definitions."""

import numpy as np
import pytest
from test_update import IDS, Case


def test_lazy_adam_moves_only_the_touched_rows():
    options = {"class": "lazy_adam", "epsilon": 1e-3, "weight_decay": 0.2}
    case = Case(l2=0.3, optimizer=options)
    w = [weight.astype(np.float64) for weight in case.weights()]
    m, v = ([np.zeros_like(x) for x in w] for _ in "mv")
    for t, ids in enumerate([IDS, IDS[:2] + 1, IDS], 1):
        before, gradients = case.weights()[0], case.apply(0.1, ids)
        for k, rows in enumerate([np.unique(ids), slice(None)]):
            g = gradients[k][rows] + (0.6 * w[k][rows] if k == 0 else 0)
            m[k][rows] = 0.9 * m[k][rows] + 0.1 * g
            v[k][rows] = 0.999 * v[k][rows] + 0.001 * g**2
            step = np.sqrt(1 - 0.999**t) / (1 - 0.9**t) * m[k][rows] / (np.sqrt(v[k][rows]) + 1e-3)
            w[k][rows] -= 0.1 * (0.2 * w[k][rows] + step)
        np.testing.assert_array_equal(*(np.delete(x, ids, 0) for x in (before, case.weights()[0])))
    for found, expected in zip(case.weights(), w, strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-5)


def paddle_average(history, share, most, per_pass):
    cur = old = n = n_old = 0
    hi = most or np.inf
    lo = min(10000, hi)
    for k, w in enumerate(history, 1):
        n, cur = n + 1, cur + w
        if n >= lo and n >= min(hi, np.floor(share * k)):
            old, n_old, cur, n = cur, n, 0, 0
        if k % per_pass == 0:
            lo, hi = min(lo, k), most or per_pass
    return (cur + old) / (n + n_old)


def exponential_average(history):
    factors = 0.8 ** np.arange(len(history))[::-1]
    return np.tensordot(factors, history, 1) / factors.sum()


@pytest.mark.parametrize("optimizer", ["lazy_adam", "adam"])
@pytest.mark.parametrize(
    "setting, reference",
    [
        ({"class": "exponential", "decay": 0.8}, exponential_average),
        ("window", lambda history: paddle_average(history, 0.5, None, 7)),
        (
            {"class": "window", "average_window": 0.3, "max_average_window": 9},
            lambda history: paddle_average(history, 0.3, 9, 7),
        ),
    ],
)
def test_averages_equal_their_dense_definition(monkeypatch, optimizer, setting, reference):
    monkeypatch.setattr("tfseq.core.rows._MAX_UNSPLIT_ELEMENTS", 8)
    monkeypatch.setattr("tfseq.core.rows._ELEMENTS_PER_BLOCK", 8)
    case, history = Case(optimizer=optimizer, weight_averaging=setting), []
    average, untouched = case.updater.average, case.weights()[0][6]
    for step in range(1, 46):
        case.apply(0.1, np.array([5] if step in (2, 40) else case.rng.integers(5, size=1), "i4"))
        history.append(np.float64(case.weights()[0]))
        if step % 7 == 0:
            average.end_epoch(7)
        np.testing.assert_allclose(average.value("embed/W"), reference(history), atol=3e-6)
    with average.in_place():
        np.testing.assert_allclose(case.weights()[0], reference(history), atol=3e-6)
        np.testing.assert_array_equal(case.weights()[0][6], untouched)
    np.testing.assert_array_equal(case.weights()[0], history[-1])
