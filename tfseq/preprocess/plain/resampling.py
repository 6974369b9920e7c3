"""Changes the rate of a recording, with SciPy's polyphase filter."""

import math

import numpy as np

# The filter is a sinc in a Kaiser window. It is flat up to 93% of the lower Nyquist frequency, and
# damps what lies beyond 107% of that by 70 dB.
ZERO_CROSSINGS = 32  # On each side.
KAISER_BETA = 7.0


def resampled(samples: np.ndarray, rate: int, new_rate: int) -> np.ndarray:
    """Maps float32 [N] to [ceil(N new_rate / rate)]."""
    if rate == new_rate:
        return samples
    from scipy import signal  # It takes long to import, and many recordings do without it.

    divisor = math.gcd(rate, new_rate)
    up = new_rate // divisor
    down = rate // divisor
    spacing = max(up, down)  # That of the sinc's zeros.
    taps = signal.firwin(
        2 * ZERO_CROSSINGS * spacing + 1, 1 / spacing, window=("kaiser", KAISER_BETA)
    )
    return signal.resample_poly(samples, up, down, window=taps.astype(np.float32))
