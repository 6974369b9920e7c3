"""Joins the translations of a text's sentences, with stock ops."""

import tensorflow as tf

from tfseq.lite.paragraphs import JOINING_RULES, JOINT, PARAGRAPH_JOINT, STARTS_PARAGRAPH
from tfseq.serving.groups import Outputs


def join_beams(sentences: tf.RaggedTensor, beams: Outputs) -> Outputs:
    """Returns the `translations` and `scores` [B, K] of texts, from those of their sentences.

    A text's hypothesis k joins hypothesis k of each sentence, and has the mean of their scores.
    Paragraphs have a blank line between them.

    Args:
        sentences: The N source sentences [B, (S)], each with the white space before it.
        beams: Their `translations` and `scores` [N, K], the best first.
    """
    rows = sentences.value_rowids()
    num_texts = sentences.nrows()
    starts_paragraph = tf.strings.regex_full_match(sentences.values, STARTS_PARAGRAPH)
    joints = tf.where(starts_paragraph, PARAGRAPH_JOINT, JOINT)
    parts = joints[:, None] + beams["translations"]
    texts = tf.strings.unsorted_segment_join(parts, rows, num_texts)
    for pattern, replacement in JOINING_RULES:
        texts = tf.strings.regex_replace(texts, pattern, replacement)
    scores = tf.math.unsorted_segment_mean(beams["scores"], rows, num_texts)
    shape = [None, beams["scores"].shape[1]]
    return {"translations": tf.ensure_shape(texts, shape), "scores": tf.ensure_shape(scores, shape)}
