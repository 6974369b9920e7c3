"""Splits a test's cases between the quick suite and the slow one."""

import pytest


def slow_except(values, *quick):
    """Returns the parameters of a test, with all but those in `quick` marked as slow."""
    assert set(quick) <= set(values)
    return [x if x in quick else pytest.param(x, marks=pytest.mark.slow) for x in values]
