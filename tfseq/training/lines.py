"""Words the log's lines on training and evaluation, so that their columns line up.

step 400   epoch 0.27    train  bits_per_byte 2.4090   14,945 tokens/s  2m 56s left
step 1500  epoch 1.00    dev    bits_per_byte 2.3851  (best)
"""

from collections.abc import Sequence

from tfseq.core.structs import Metrics

_NUMBER_WIDTH = 6
_MAX_DECIMALS = 4
_SMALLEST_DECIMAL = 0.001  # A smaller number would keep too few digits without an exponent.

_MINUTE = 60
_HOUR = 60 * _MINUTE
_DAY = 24 * _HOUR


def format_position(step: int, last_step: int, epoch: float) -> str:
    """Returns the start of a line, which has one width throughout a run."""
    step_width = len(str(last_step))
    return f"step {step:<{step_width}}  epoch {epoch:<{_NUMBER_WIDTH}.2f}"


def format_metrics(metrics: Metrics, names: Sequence[str]) -> list[str]:
    """Returns "name value" for each of the `names` that the `metrics` have."""
    return [f"{name} {format_number(metrics[name])}" for name in names if name in metrics]


def format_number(value: float) -> str:
    """Returns six characters, such as "0.1235" or "1234.6", unless it takes an exponent."""
    if value == 0 or abs(value) >= _SMALLEST_DECIMAL:
        for decimals in range(_MAX_DECIMALS, -1, -1):
            text = f"{value:{_NUMBER_WIDTH}.{decimals}f}"
            if len(text) == _NUMBER_WIDTH:
                return text
    return f"{value:{_NUMBER_WIDTH}.1e}"


def format_speed(per_second: float, unit: str) -> str:
    return f"{per_second:7,.0f} {unit}/s"


def format_duration(seconds: float) -> str:
    """Returns a time in its two largest units, such as "2h 05m"."""
    days, rest = divmod(round(seconds), _DAY)
    hours, rest = divmod(rest, _HOUR)
    minutes, rest = divmod(rest, _MINUTE)
    if days:
        return f"{days}d {hours:02}h"
    if hours:
        return f"{hours}h {minutes:02}m"
    if minutes:
        return f"{minutes}m {rest:02}s"
    return f"{rest}s"
