"""Trains vectors by their cosines, from pairs with scores or from queries with their answers."""

import tensorflow as tf

from tfseq.core.errors import ConfigError
from tfseq.core.options import NonNegative
from tfseq.core.relations import OTHER, QUERY, RELATIONS_FIELD, SCORED, Relations
from tfseq.core.structs import Field, Tensor
from tfseq.losses.base import Head, Loss, Scored, register_loss, totals

_EXCLUDED = -1e30  # The logit of what is no rival. Minus infinity could give NaN.


@register_loss("cosine")
class Cosine(Loss):
    """For each example, whose first two texts have the cosine c:

        sharpness (c - y)^2                                         with a score y
        ln(1 + sum over its rivals r of exp(sharpness (c_r - c)))   without one

    The first is that of Reimers and Gurevych (2019), and the second that of Henderson et al.
    (2017). A query's rivals are all second texts and negatives of the global batch, except those
    that the batch shows to be right answers too. core/relations.py describes the rows.

    Args:
        sharpness: For queries, it is one over the temperature.
    """

    metrics = {"score": False}
    compares_rows = True

    def __init__(self, sharpness: NonNegative = 20.0) -> None:
        self.sharpness = sharpness

    def check(self, output: Field, target: Field) -> None:
        if target != RELATIONS_FIELD:
            raise ConfigError("loss", "'cosine' needs data of the class TextPairs; use that")
        if output.time or output.is_ids:
            problem = f"'cosine' needs one vector for each text, but the output is {output}"
            raise ConfigError("loss", f"{problem}; put a `reduce` layer before it")

    def __call__(self, head: Head, target: Tensor, lengths: Tensor, training: bool) -> Scored:
        vectors = tf.math.l2_normalize(head.output, axis=1)
        vectors, all_targets, is_own = _of_all_replicas(vectors, target)
        relations = Relations.of(all_targets)
        losses = self._query_losses(vectors, relations) + self._scored_losses(vectors, relations)

        # Every replica differentiates the whole loss, but only by its own rows' vectors. So the
        # gradients add up to the true one. The values add up too, since each counts its own rows.
        own_losses = tf.where(is_own, losses, 0.0)
        others_loss = tf.reduce_sum(losses - own_losses)
        loss = tf.reduce_sum(losses) - tf.stop_gradient(others_loss)
        is_example = lengths > 0
        return loss, totals({"loss": own_losses, "scored": is_example, "count": is_example})

    def _query_losses(self, vectors: Tensor, relations: Relations) -> Tensor:
        """Returns [N], which is 0 in the rows that are no queries."""
        roles, texts, _ = relations
        is_query = tf.equal(roles, QUERY)
        is_copy = tf.equal(texts[:, None], texts)
        # A text answers a query if it is a copy of what follows some copy of that query.
        follows = tf.cast(tf.roll(is_copy, -1, axis=0), tf.float32)
        is_answer = tf.matmul(tf.cast(is_copy & is_query, tf.float32), follows) > 0
        is_rival = is_query[:, None] & tf.equal(roles, OTHER) & ~is_answer & ~is_copy
        cosines = tf.matmul(vectors, vectors, transpose_b=True)
        logits = self.sharpness * (cosines - _with_next(vectors)[:, None])
        logits = tf.where(is_rival, logits, _EXCLUDED)
        return tf.reduce_logsumexp(tf.pad(logits, [[0, 0], [1, 0]]), axis=1)

    def _scored_losses(self, vectors: Tensor, relations: Relations) -> Tensor:
        """Returns [N], which is 0 in the rows that begin no pair with a score."""
        errors = tf.square(_with_next(vectors) - relations.scores)
        return tf.where(tf.equal(relations.roles, SCORED), self.sharpness * errors, 0.0)


def _with_next(vectors: Tensor) -> Tensor:
    """Returns the product [N] of each of the vectors [N, F] with the next one."""
    return tf.reduce_sum(vectors * tf.roll(vectors, -1, axis=0), axis=1)


def _of_all_replicas(vectors: Tensor, target: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Returns the vectors and the targets of the global batch, and which rows are this replica's.

    All replicas have the same number of rows. Those of the others have no gradient.
    """
    rows = tf.shape(vectors)[0]
    context = tf.distribute.get_replica_context()
    if context is None or context.num_replicas_in_sync == 1:
        return vectors, target, tf.ones([rows], tf.bool)

    width = vectors.shape[1]
    joined = context.all_gather(tf.stop_gradient(tf.concat([vectors, target], axis=1)), axis=0)
    joined = tf.ensure_shape(tf.stop_gradient(joined), [None, width + target.shape[1]])
    start = context.replica_id_in_sync_group * rows
    end = start + rows
    all_vectors = tf.concat([joined[:start, :width], vectors, joined[end:, :width]], axis=0)
    places = tf.range(tf.shape(joined)[0])
    return all_vectors, joined[:, width:], (places >= start) & (places < end)
