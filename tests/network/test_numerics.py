"""A value that is not finite is reported with the name of its layer."""

import pytest
import tensorflow as tf

from tfseq.core.errors import RunError
from tfseq.network.numerics import check_finite, numerics_errors

LAYER = "rec/{odd} name"


def gradient_of_root(x, check):
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = tf.sqrt(check_finite(x, LAYER, check))
    return tape.gradient(y, x)


@pytest.mark.parametrize("run", [gradient_of_root, tf.function(gradient_of_root, autograph=False)])
@pytest.mark.parametrize(
    "x, check, suffix", [(float("nan"), "outputs", ""), (0.0, "gradients", ", or its gradient,")]
)
def test_the_error_names_the_layer(run, x, check, suffix):
    with pytest.raises(RunError) as raised, numerics_errors("step 3"):
        run(tf.constant(x), check)
    assert str(raised.value) == f"step 3: the output of {LAYER}{suffix} is not finite"


def test_other_errors_of_ops_pass_through():
    with pytest.raises(tf.errors.InvalidArgumentError), numerics_errors("step 3"):
        tf.debugging.check_numerics(float("nan"), "a user's own check")
