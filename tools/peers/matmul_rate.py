"""Times a large float32 matrix product in NumPy."""

import numpy as np
from timing import take_turns, workload

work = workload()
a = np.random.default_rng(0).random((work["size"], work["size"]), np.float32)
b, out = a.copy(), a.copy()


def multiply() -> None:
    np.matmul(a, b, out=out)


take_turns(work, multiply)
