"""The linear-chain conditional random field (Lafferty et al., 2001)."""

from collections.abc import Callable
from typing import Annotated, Any, NamedTuple

import tensorflow as tf

from tfseq.core.internals import keras_mask
from tfseq.core.options import Range
from tfseq.core.structs import Nest, Pair, Tensor
from tfseq.kernels.ops import Loop, Ops, ops_for
from tfseq.layers.base import Layer, Shape, check_sequence, register_layer
from tfseq.layers.initializers import Init, initializer

_FORBIDDEN = -1e30  # The score of a label that a path may not take.
# By type, what keeps the logarithm of a sum finite where all its terms underflow.
_TINY = {tf.float64: 1e-300, tf.float32: 1e-37}
# With more labels, Viterbi takes one row at a time, since each row needs labels squared scores.
_MAX_LABELS_FOR_BATCHED_VITERBI = 256


class _Chain(NamedTuple):
    """The scores that do not depend on the input."""

    transitions: Tensor  # [C, C], from the row's label to the column's.
    first: Tensor  # [C]
    last: Tensor  # [C]


@register_layer("crf")
class CRF(Layer):
    """Scores whole label sequences. With s = x W + b, of shape [B, T, n_out]:

        score(y) = first[y_1] + sum_t s[t, y_t] + sum_t transitions[y_t, y_(t+1)] + last[y_T]
        p(y) = exp(score(y)) / Z

    Calling the layer gives the marginals p(y_t = c), or with `logits` s itself. `log_likelihood`,
    `marginals`, `conditionals` and `best_path` take that s. Their `mask` is bool [B, T], by default
    the Keras mask of s; the chain skips the steps where it is false.
    Sums run in the widest float of its `ops`, since ln Z grows with the length.
    """

    loss_names = {"ce": "chain"}  # On this layer, the loss "ce" scores whole label sequences.
    stepwise = False
    causal = False
    activation = None  # The network applies a head's `activation` to its logits.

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
        self.forward_weights_init = forward_weights_init
        self.bias_init = bias_init
        self.ops = ops_for(kernel, self.compute_dtype)

    def build(self, input_shape: Shape) -> None:
        check_sequence(input_shape)
        labels = self.n_out
        init = initializer(self.forward_weights_init)
        self.W = self.add_weight((input_shape[-1], labels), init, name="W")
        self.b = self.add_weight((labels,), initializer(self.bias_init), name="b")
        self.transitions = self.add_weight(
            (labels, labels), "zeros", name="transitions", autocast=False
        )
        self.first = self.add_weight((labels,), "zeros", name="first", autocast=False)
        self.last = self.add_weight((labels,), "zeros", name="last", autocast=False)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (*input_shape[:-1], self.n_out)

    def call(self, inputs: Tensor, mask: Tensor | None = None, logits: bool = False) -> Tensor:
        scores = self.ops.affine(inputs, tf.convert_to_tensor(self.W), tf.convert_to_tensor(self.b))
        if logits:
            return scores
        return tf.cast(self.marginals(scores, mask), scores.dtype)

    def log_likelihood(self, logits: Tensor, labels: Tensor, mask: Tensor | None = None) -> Tensor:
        """Returns float32 ln p(labels) [B]. A negative label in [B, T] stands for any label."""
        scores, is_real = _time_major(logits, mask, self.ops)
        labels = tf.cast(tf.transpose(labels), tf.int32)[..., None]
        tf.debugging.assert_less(tf.where(is_real, labels, 0), self.n_out, "a label is past n_out")
        is_allowed = (labels < 0) | (labels == tf.range(self.n_out))
        allowed_scores = tf.where(is_allowed, scores, _FORBIDDEN)
        chain = self._chain()
        # The labels' score is ln Z of a chain that allows nothing else. So one loop gives it and
        # ln Z, over a batch that has each row twice.
        scores = tf.concat([allowed_scores, scores], 1)
        is_real = tf.concat([is_real, is_real], 1)
        _, alphas = _forward(scores, is_real, chain.transitions, chain.first, self.ops, exact=True)
        labels_score, log_z = tf.split(tf.reduce_logsumexp(alphas[-1] + chain.last, 1), 2)
        return tf.cast(labels_score - log_z, tf.float32)

    def marginals(self, logits: Tensor, mask: Tensor | None = None) -> Tensor:
        """Returns float32 p(y_t = c) as [B, T, n_out], with zeros at padding."""
        scores, is_real = _time_major(logits, mask, self.ops)
        chain = self._chain()
        from_left, _ = _forward(scores, is_real, chain.transitions, chain.first, self.ops)
        from_right = _backward(scores, is_real, chain, self.ops)
        probabilities = tf.cast(tf.nn.softmax(from_left + scores + from_right), tf.float32)
        return tf.transpose(tf.where(is_real, probabilities, 0.0), [1, 0, 2])

    def conditionals(self, logits: Tensor, labels: Tensor, mask: Tensor | None = None) -> Tensor:
        """Returns float32 p(y_t | y_(t-1)) of `labels` as [B, T], for rows with padding at the end.

        The first step has p(y_1), and padding has zeros. The labels form a Markov chain, so
        p(y_i, ..., y_j) is the marginal of y_i times these factors from step i + 1 to step j.
        """
        scores, is_real = _time_major(logits, mask, self.ops)
        chain = self._chain()
        labels = tf.where(is_real[..., 0], tf.cast(tf.transpose(labels), tf.int32), 0)
        from_previous = tf.gather(chain.transitions, tf.roll(labels, 1, 0))
        from_left = tf.where(_has_begun(is_real), from_previous, chain.first)
        from_right = _backward(scores, is_real, chain, self.ops)
        probabilities = tf.nn.softmax(from_left + scores + from_right)
        chosen = tf.cast(tf.gather(probabilities, labels, batch_dims=2), tf.float32)
        return tf.transpose(tf.where(is_real[..., 0], chosen, 0.0))

    def best_path(self, logits: Tensor, mask: Tensor | None = None) -> Tensor:
        """Returns the likeliest labels by Viterbi's algorithm: int32 [B, T], zeros at padding."""
        scores, is_real = _time_major(logits, mask, self.ops)
        scores = tf.stop_gradient(scores)
        chain = tf.nest.map_structure(tf.stop_gradient, self._chain())
        best_scores, pointers = _viterbi(scores, is_real, chain, self.ops)
        last_labels = tf.argmax(best_scores[-1] + chain.last, 1, tf.int32)

        def label_before(labels: Tensor, step_pointers: Tensor) -> Tensor:
            return tf.gather(step_pointers, labels, batch_dims=1)

        earlier_labels = _scan(label_before, tf.reverse(pointers, [0]), last_labels, self.ops)
        earlier_labels = tf.reverse(earlier_labels, [0])
        path = tf.concat([earlier_labels[1:], last_labels[None]], 0)
        return tf.transpose(tf.where(is_real[..., 0], path, 0))

    def _chain(self) -> _Chain:
        if not self.built:
            raise ValueError("the CRF has no weights yet; get the logits from crf(x, logits=True)")
        weights = [self.transitions, self.first, self.last]
        dtype = self.ops.widest_float
        return _Chain(*[tf.cast(tf.convert_to_tensor(weight), dtype) for weight in weights])


def _scan(step: Callable[[Nest, Nest], Nest], inputs: Nest, start: Nest, ops: Ops) -> Nest:
    """Is tf.scan, in the form that these ops take."""
    if not ops.scans_any_loop:
        return tf.scan(step, inputs, start)

    def loop_step(t: Tensor, before: Nest, current: Nest) -> tuple[Nest, Nest]:
        after = step(before, current)
        return after, after

    any_input = tf.nest.flatten(inputs)[0]
    result: Any = ops.scan(Loop("a CRF", loop_step, start, inputs, any_input, training=False))
    return result[1]


def _time_major(logits: Tensor, mask: Tensor | None, ops: Ops) -> Pair:
    """Returns the scores as [T, B, C] with zeros at padding, and the mask as [T, B, 1]."""
    if mask is None:
        mask = keras_mask(logits)
    if mask is None:
        mask = tf.ones(tf.shape(logits)[:2], tf.bool)
    is_real = tf.transpose(tf.cast(mask, tf.bool))[..., None]
    scores = tf.cast(tf.transpose(logits, [1, 0, 2]), ops.widest_float)
    return tf.where(is_real, scores, 0), is_real


def _has_begun(is_real: Tensor) -> Tensor:
    """Returns whether a real step comes before each step."""
    return tf.cumsum(tf.cast(is_real, tf.int32), exclusive=True) > 0


def _forward(
    scores: Tensor,
    is_real: Tensor,
    transitions: Tensor,
    first: Tensor,
    ops: Ops,
    exact: bool = False,
) -> Pair:
    """Runs the forward algorithm.

    Unless it is `exact`, all labels of a step are off by one constant, which keeps them small.

    Returns:
        ln of the summed weight of all paths that reach each label, twice as [T, B, C]: without
        that step's own score, and with it. The second is the usual alpha.
    """
    # The sum over the previous label is a product of exponentials, which needs no [B, C, C].
    # Both factors are shifted by their maxima, so that neither overflows.
    top_transition = tf.stop_gradient(tf.reduce_max(transitions, 0))
    transition_weights = tf.exp(transitions - top_transition)

    def step(previous: Pair, inputs: tuple[Tensor, ...]) -> Pair:
        _, alpha = previous
        step_scores, step_is_real, has_begun = inputs
        top_alpha = tf.stop_gradient(tf.reduce_max(alpha, 1, keepdims=True))
        sums = tf.matmul(tf.exp(alpha - top_alpha), transition_weights)
        log_sums = tf.math.log(sums + _TINY[sums.dtype])
        if exact:
            log_sums += top_alpha
        log_sums += top_transition
        arriving = tf.where(has_begun, log_sums, first)
        return arriving, tf.where(step_is_real, arriving + step_scores, alpha)

    zeros = tf.zeros_like(scores[0])
    return _scan(step, (scores, is_real, _has_begun(is_real)), (zeros, zeros), ops)


def _backward(scores: Tensor, is_real: Tensor, chain: _Chain, ops: Ops) -> Tensor:
    """Returns ln of the weight [T, B, C] of the paths that go on from each label, as `_forward`."""
    # This is the forward algorithm on the reversed chain.
    transitions = tf.transpose(chain.transitions)
    betas, _ = _forward(scores[::-1], is_real[::-1], transitions, chain.last, ops)
    return betas[::-1]


def _viterbi(scores: Tensor, is_real: Tensor, chain: _Chain, ops: Ops) -> Pair:
    """Returns the score of the best path to each label, and the previous label on that path.

    Both are [T, B, C]. The scores of a step are off by one constant, which keeps them small.
    """
    num_labels = chain.first.shape[0]
    incoming = tf.transpose(chain.transitions)
    labels = tf.range(num_labels)

    def step(previous: Pair, inputs: tuple[Tensor, ...]) -> Pair:
        best, _ = previous
        step_scores, step_is_real, has_begun = inputs
        best -= tf.reduce_max(best, 1, keepdims=True)
        pointers = _best_predecessors(best, incoming, ops)
        transition_scores = tf.gather(tf.reshape(incoming, [-1]), labels * num_labels + pointers)
        arriving = tf.gather(best, pointers, batch_dims=1) + transition_scores
        extended = tf.where(has_begun, arriving, chain.first) + step_scores
        # At padding, each label keeps its score and points to itself.
        return tf.where(step_is_real, extended, best), tf.where(step_is_real, pointers, labels)

    start = (tf.zeros_like(scores[0]), tf.zeros_like(scores[0], tf.int32))
    return _scan(step, (scores, is_real, _has_begun(is_real)), start, ops)


def _best_predecessors(best: Tensor, incoming: Tensor, ops: Ops) -> Tensor:
    """Returns int32 [B, C]: for each label c, the k with the highest best[k] + incoming[c, k]."""
    num_labels = incoming.shape[0]
    if num_labels <= _MAX_LABELS_FOR_BATCHED_VITERBI:
        return tf.argmax(best[:, None] + incoming, 2, tf.int32)
    start = tf.zeros([num_labels], tf.int32)
    return _scan(lambda _, row: tf.argmax(row + incoming, 1, tf.int32), best, start, ops)
