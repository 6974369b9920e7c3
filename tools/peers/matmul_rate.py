"""Times a large float32 matrix product in NumPy."""

import numpy as np
from timing import report, time_calls, workload

work = workload()
a = np.random.default_rng(0).random((work["size"], work["size"]), np.float32)
b, out = a.copy(), a.copy()
report(time_calls(work, lambda: np.matmul(a, b, out=out)))
