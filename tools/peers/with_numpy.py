"""Times sampling from an RHN in a plain NumPy loop, or only the products of a large softmax."""

import numpy as np
from timing import take_turns, workload

work, rng = workload(), np.random.default_rng(0)
UNITS = 256


def weights(*shape: int) -> np.ndarray:
    return (rng.random(shape, np.float32) - 0.5) / 8


table, output, bias = weights(205, 64), weights(UNITS, 205), weights(205)
project, stages = weights(64, 2 * UNITS), [weights(UNITS + 1, 2 * UNITS) for _ in range(3)]
stages = [(x[:-1], x[-1]) for x in stages]
large = weights(work.get("words", 0), UNITS)


def sample() -> None:
    s, symbol = np.zeros(UNITS, np.float32), 0
    for u in rng.random(work["length"]):
        for depth, (matrix, own) in enumerate(stages):
            a = s @ matrix + own
            if depth == 0:
                a += table[symbol] @ project
            s = s + (np.tanh(a[:UNITS]) - s) / (1 + np.exp(-a[UNITS:]))
        logits = s @ output + bias
        sums = np.exp(logits - logits.max()).cumsum()
        symbol = sums.searchsorted(u * sums[-1])


def multiply() -> None:
    for _ in range(work["length"]):
        large @ output[:, 0].copy()


take_turns(work, multiply if "words" in work else sample)
