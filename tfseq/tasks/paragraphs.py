"""Joins the translations of a text's sentences, with stock ops."""

import tensorflow as tf

from tfseq.serving.groups import Outputs

_STARTS_PARAGRAPH = r"(?s)\s*\n\s*\n.*"
_JOINT = "\v"  # Stands between two sentences until it is known whether they need a space.
# Chinese and Japanese have no space after their marks, unless the text is tokenised.
_JOINT_WITHOUT_SPACE = "(\\S[\u3002\uff01\uff1f][\u201d\u300d\u300f\uff09]*)\v"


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
    starts_paragraph = tf.strings.regex_full_match(sentences.values, _STARTS_PARAGRAPH)
    joints = tf.where(starts_paragraph, "\n\n", _JOINT)
    parts = joints[:, None] + beams["translations"]
    texts = tf.strings.unsorted_segment_join(parts, rows, num_texts)
    # The first sentence has a joint too, and an empty translation leaves several in a row.
    texts = tf.strings.regex_replace(texts, r"^[\v\n]+|[\v\n]+$", "")
    texts = tf.strings.regex_replace(texts, r"[\v\n]*\n[\v\n]*", "\n\n")
    texts = tf.strings.regex_replace(texts, _JOINT_WITHOUT_SPACE, r"\1")
    texts = tf.strings.regex_replace(texts, r"\v+", " ")
    scores = tf.math.unsorted_segment_mean(beams["scores"], rows, num_texts)
    shape = [None, beams["scores"].shape[1]]
    return {"translations": tf.ensure_shape(texts, shape), "scores": tf.ensure_shape(scores, shape)}
