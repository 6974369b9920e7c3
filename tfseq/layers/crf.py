"""The linear-chain conditional random field (Lafferty et al., 2001)."""

from typing import Annotated, Any

import tensorflow as tf

from tfseq.core.internals import keras_mask
from tfseq.core.options import Range
from tfseq.core.structs import Tensor
from tfseq.kernels.fused import affine, native_if
from tfseq.layers.base import Layer, Shape, check_sequence, register_layer
from tfseq.layers.initializers import Init, initializer

_NEVER = -1e30
_MANY = 256  # With more labels, rows take turns, since each holds labels squared.


@register_layer("crf")
class CRF(Layer):
    """Scores whole label sequences. With s = x W + b, of shape [B, T, n_out]:

        score(y) = first[y_1] + sum_t s[t, y_t] + sum_t transitions[y_t, y_(t+1)] + last[y_T]
        p(y) = exp(score(y)) / Z

    Calling the layer gives the marginals p(y_t = c), or with `logits` s itself, which the
    three methods take. Their `mask` is bool [B, T], by default the Keras mask of s; the chain
    skips the steps where it is false.
    Sums run in float64, since ln Z grows with the length and the marginals are its differences.
    """

    loss_names = {"ce": "chain"}
    stepwise = False
    causal = False
    activation = None

    def __init__(
        self,
        n_out: Annotated[int, Range(1, 10_001)],
        forward_weights_init: Init = "glorot_uniform",
        bias_init: Init = 0.0,
        kernel: str = "plain",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.n_out = n_out
        self.forward_weights_init, self.bias_init = forward_weights_init, bias_init
        self.backend = native_if(kernel, self.compute_dtype)

    def build(self, input_shape: Shape) -> None:
        check_sequence(input_shape)
        n, init = self.n_out, initializer(self.forward_weights_init)
        self.W = self.add_weight(name="W", shape=(input_shape[-1], n), initializer=init)
        self.b = self.add_weight(name="b", shape=(n,), initializer=initializer(self.bias_init))
        self.transitions, self.first, self.last = (
            self.add_weight(name=name, shape=shape, initializer="zeros", autocast=False)
            for name, shape in (("transitions", (n, n)), ("first", (n,)), ("last", (n,)))
        )

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (*input_shape[:-1], self.n_out)

    def call(self, inputs: Tensor, mask: Tensor | None = None, logits: bool = False) -> Tensor:
        s = affine(self.backend, inputs, tf.convert_to_tensor(self.W), tf.convert_to_tensor(self.b))
        return s if logits else tf.cast(self.marginals(s, mask), s.dtype)

    def log_likelihood(self, logits: Tensor, labels: Tensor, mask: Tensor | None = None) -> Tensor:
        """Returns float32 ln p(labels) [B]. A negative label in [B, T] stands for any label."""
        s, real = _time_major(logits, mask)
        labels = tf.cast(tf.transpose(labels), tf.int32)[..., None]
        tf.debugging.assert_less(tf.where(real, labels, 0), self.n_out, "a label is past n_out")
        allowed = tf.where((labels < 0) | (labels == tf.range(self.n_out)), s, _NEVER)
        transitions, first, last = self._chain()
        # The labels' score is ln Z of a chain that allows nothing else, so one loop gives both.
        both = tf.concat([allowed, s], 1), tf.concat([real, real], 1)
        ends = _forward(*both, transitions, first)[1][-1]
        given, total = tf.split(tf.reduce_logsumexp(ends + last, 1), 2)
        return tf.cast(given - total, tf.float32)

    def marginals(self, logits: Tensor, mask: Tensor | None = None) -> Tensor:
        """Returns float32 p(y_t = c) as [B, T, n_out], with zeros at padding."""
        s, real = _time_major(logits, mask)
        transitions, first, last = self._chain()
        before = _forward(s, real, transitions, first)[0]
        after = _forward(s[::-1], real[::-1], tf.transpose(transitions), last)[0][::-1]
        shares = tf.cast(tf.nn.softmax(before + s + after), tf.float32)
        return tf.transpose(tf.where(real, shares, 0.0), [1, 0, 2])

    def best_path(self, logits: Tensor, mask: Tensor | None = None) -> Tensor:
        """Returns the likeliest labels by Viterbi's algorithm: int32 [B, T], zeros at padding."""
        s, real = _time_major(logits, mask)
        s, transitions, first, last = map(tf.stop_gradient, (s, *self._chain()))
        incoming, stay = tf.transpose(transitions), tf.range(self.n_out)

        def step(carried: Any, frame: Any) -> Any:
            best, (scores, is_real, begun) = carried[0], frame
            if self.n_out <= _MANY:
                pointers = tf.argmax(best[:, None] + incoming, 2, tf.int32)
            else:
                pointers = tf.map_fn(
                    lambda row: tf.argmax(row + incoming, 1, tf.int32),
                    best,
                    fn_output_signature=tf.TensorSpec([self.n_out], tf.int32),
                    parallel_iterations=1,
                )
            steps = tf.gather(tf.reshape(incoming, [-1]), stay * self.n_out + pointers)
            extended = (
                tf.where(begun, tf.gather(best, pointers, batch_dims=1) + steps, first) + scores
            )
            return tf.where(is_real, extended, best), tf.where(is_real, pointers, stay)

        start = tf.zeros_like(s[0]), tf.zeros_like(s[0], tf.int32)
        best, pointers = tf.scan(step, (s, real, _begun(real)), start)
        final = tf.argmax(best[-1] + last, 1, tf.int32)
        earlier = tf.scan(
            lambda y, back: tf.gather(back, y, batch_dims=1), pointers, final, reverse=True
        )
        path = tf.concat([earlier[1:], final[None]], 0)
        return tf.transpose(tf.where(real[..., 0], path, 0))

    def _chain(self) -> list[Tensor]:
        if not self.built:
            raise ValueError("the CRF has no weights yet; get the logits from crf(x, logits=True)")
        weights = (self.transitions, self.first, self.last)
        return [tf.cast(tf.convert_to_tensor(weight), tf.float64) for weight in weights]


def _time_major(logits: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor]:
    """Returns float64 [T, B, C] with zeros at padding, and bool [T, B, 1]."""
    mask = keras_mask(logits) if mask is None else mask
    mask = tf.ones(tf.shape(logits)[:2], tf.bool) if mask is None else tf.cast(mask, tf.bool)
    real = tf.transpose(mask)[..., None]
    return tf.where(real, tf.cast(tf.transpose(logits, [1, 0, 2]), tf.float64), 0), real


def _begun(real: Tensor) -> Tensor:
    return tf.cumsum(tf.cast(real, tf.int32), exclusive=True) > 0


def _forward(s: Tensor, real: Tensor, transitions: Tensor, first: Tensor) -> tuple[Tensor, Tensor]:
    """Returns ln of the summed weight of all paths to each label [T, B, C], before and after s."""
    top = tf.stop_gradient(tf.reduce_max(transitions, 0))
    weights = tf.exp(transitions - top)

    def step(carried: Any, frame: Any) -> Any:
        alpha, (scores, is_real, begun) = carried[1], frame
        # A product, in place of a log-sum over [B, C, C].
        peak = tf.stop_gradient(tf.reduce_max(alpha, 1, keepdims=True))
        summed = tf.math.log(tf.matmul(tf.exp(alpha - peak), weights) + 1e-300) + peak + top
        arriving = tf.where(begun, summed, first)
        return arriving, tf.where(is_real, arriving + scores, alpha)

    return tf.scan(step, (s, real, _begun(real)), (tf.zeros_like(s[0]),) * 2)
