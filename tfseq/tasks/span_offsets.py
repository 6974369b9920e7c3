"""Finds the spans of tagged tokens in their raw texts, with stock ops."""

from collections.abc import Sequence

import tensorflow as tf

from tfseq.answers.spans import Tagged, tags_for_spans
from tfseq.core.structs import Tensor
from tfseq.vocab.tokenizer import Tokenizer

_ASCII_SPACES = r"[\t-\r ]"


def locate_spans(
    texts: Tensor, sentences: tf.RaggedTensor, tagged: Tagged, labels: Sequence[str]
) -> dict[str, Tensor]:
    """Returns `span_count` [B], and each span's start, end, label, text and probability [B, S].

    Offsets count the characters of a text. A span neither starts nor ends with white space, and
    lies within one sentence. Its probability is that of all its tags together. If the labels mark
    no spans, each token is one.

    Args:
        texts: Valid UTF-8 [B].
        sentences: Their N tokens by sentence, which hold all characters but white space, in order.
        tagged: The tags of those tokens.
        labels: The label of each id.
    """
    tokens = sentences.merge_dims(1, 2)
    sentence_numbers = sentences.values.value_rowids()
    first_tokens, last_tokens, types = _spans_of_tags(tagged.ids, sentence_numbers, labels)
    span_rows = tf.gather(tokens.value_rowids(), first_tokens)
    further_tags = tf.gather(tagged.conditionals, tf.ragged.range(first_tokens, last_tokens) + 1)
    probabilities = tf.gather(tagged.probabilities, first_tokens) * tf.reduce_prod(further_tags, 1)

    # Until `spans`, an offset counts the characters of all B texts, laid end to end.
    characters = tf.strings.unicode_decode(texts, "UTF-8")
    token_starts, token_ends = _token_offsets(texts, tokens.values)
    row_starts = tf.gather(characters.row_starts(), span_rows)
    row_limits = tf.gather(characters.row_limits(), span_rows)
    # A token of a file may be nothing but white space, and must stay within its text too.
    starts = tf.minimum(tf.gather(token_starts, first_tokens), row_limits)
    ends = tf.maximum(tf.gather(token_ends, last_tokens), starts)
    span_characters = tf.gather(characters.values, tf.ragged.range(starts, ends))

    spans = {
        "span_starts": tf.cast(starts - row_starts, tf.int32),
        "span_ends": tf.cast(ends - row_starts, tf.int32),
        "span_labels": types,
        "span_texts": tf.strings.unicode_encode(span_characters, "UTF-8"),
        "span_probabilities": probabilities,
    }
    by_row = tf.RaggedTensor.from_value_rowids(starts, span_rows, tokens.nrows(), validate=False)
    padded = {name: by_row.with_values(x).to_tensor() for name, x in spans.items()}
    return padded | {"span_count": tf.cast(by_row.row_lengths(), tf.int32)}


def _spans_of_tags(
    ids: Tensor, sentence_numbers: Tensor, labels: Sequence[str]
) -> tuple[Tensor, Tensor, Tensor]:
    """Returns the first token, the last token and the type of each span, as in `spans_of`."""
    tags = tags_for_spans(labels)
    is_inside = tf.gather([letter != "O" for letter, _ in tags], ids)
    leaves_open = tf.gather([letter in "BI" for letter, _ in tags], ids)
    can_continue = tf.gather([letter in "IE" for letter, _ in tags], ids)
    types = tf.gather([span_type for _, span_type in tags], ids)

    are_alike = (types[1:] == types[:-1]) & (sentence_numbers[1:] == sentence_numbers[:-1])
    # Entry n says whether token n continues the span of token n - 1.
    continues = tf.pad(are_alike & leaves_open[:-1] & can_continue[1:], [[1, 1]])
    size = tf.size(ids)
    first_tokens = tf.where(is_inside & ~continues[:size])[:, 0]
    last_tokens = tf.where(is_inside & ~continues[1 : size + 1])[:, 0]
    return first_tokens, last_tokens, tf.gather(types, first_tokens)


def _token_offsets(texts: Tensor, tokens: Tensor) -> tuple[Tensor, Tensor]:
    """Returns where each of the tokens [N] starts and ends, among the characters of all texts.

    The tokens hold every visible character in order, so counting those finds them without a search.
    """
    tokenizer = Tokenizer.of("whitespace")  # It turns each space of Unicode into one of ASCII.
    characters = tf.strings.unicode_decode(tokenizer.separated(texts), "UTF-8").values
    is_space = (characters == ord(" ")) | ((characters >= ord("\t")) & (characters <= ord("\r")))
    visible = tf.where(~is_space)[:, 0]

    bare_tokens = tf.strings.regex_replace(tokens, f"{_ASCII_SPACES}|{tokenizer.spaces}", "")
    sizes = tf.strings.length(bare_tokens, unit="UTF8_CHAR")
    # Entry n of these belongs to the place at which n visible characters have passed.
    next_starts = tf.concat([visible, [tf.size(characters, tf.int64)]], 0)
    last_ends = tf.pad(visible + 1, [[1, 0]])
    starts = tf.gather(next_starts, tf.cumsum(sizes, exclusive=True))
    return starts, tf.gather(last_ends, tf.cumsum(sizes))
