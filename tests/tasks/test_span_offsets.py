"""`locate_spans` against plain Python, on random texts, tokens and tags."""

import random

import numpy as np
import pytest
import tensorflow as tf
from plain_forms import plain_vocabulary
from seqeval.metrics.sequence_labeling import get_entities

from tfseq.answers.spans import Tagged, tags_for_spans
from tfseq.lite.span_offsets import SpanLocator
from tfseq.tasks.span_offsets import locate_spans
from tfseq.vocab.closed import LabelVocabulary

# Characters of one to four bytes, and a combining accent.
LETTERS = "ab.é\u0301ß中😀"
SPACES = " \t\n\r\x0b\x85\xa0\u200b\u2003\u2028\u3000"
SCHEMES = {
    "BIO": ["O", "B-PER", "I-PER", "B-LOC", "I-LOC"],
    "BIOES": ["O", "B-X", "I-X", "E-X", "S-X", "B-Y", "I-Y", "E-Y", "S-Y"],
    "no spans": ["NOUN", "VERB", "O"],
}


def random_sentence(rng):
    """Returns a text, and its tokens with their offsets. Tokens may touch, or hold spaces."""

    def some(characters, fewest, most):
        return "".join(rng.choices(characters, k=rng.randint(fewest, most)))

    text = some(SPACES, 0, 2)
    tokens = []
    for _ in range(rng.choice([0, 1, 2, 5, 9])):
        token = some(LETTERS, 1, 3)
        if rng.random() < 0.2:
            token = some(LETTERS + SPACES, 1, 4)
        tokens.append((token, len(text), len(text) + len(token)))
        text += token + some(SPACES, 0, 2)
    return text, tokens


def expected_spans(text, tokens, tags, scheme):
    if scheme == "no spans":
        entities = [(tag, number, number) for number, tag in enumerate(tags)]
    else:
        entities = get_entities(tags)
    spans = []
    for label, first, last in entities:
        start = tokens[first][1]
        end = tokens[last][2]
        while start < len(text) and text[start] in SPACES:
            start += 1
        end = start + len(text[start:end].rstrip(SPACES))
        spans.append((start, end, label.encode(), text[start:end].encode()))
    return spans


@pytest.mark.parametrize("scheme", SCHEMES)
def test_spans_are_found_where_their_tokens_were_put(scheme):
    labels = SCHEMES[scheme]
    rng = random.Random(scheme)

    @tf.function(
        input_signature=[
            tf.TensorSpec([None], tf.string),
            tf.TensorSpec([None], tf.string),
            tf.TensorSpec([None], tf.int64),
            tf.TensorSpec([None], tf.int32),
        ],
        autograph=False,
    )
    def locate(texts, words, counts, ids):
        sentences = tf.RaggedTensor.from_nested_row_lengths(words, [tf.ones_like(counts), counts])
        ones = tf.ones_like(ids, tf.float32)
        return locate_spans(texts, sentences, Tagged(ids, ones, ones), labels)

    num_spans = 0
    for _ in range(60):
        texts, words, counts, ids, expected = [], [], [], [], []
        for _ in range(rng.choice([0, 1, 2, 6])):
            text, tokens = random_sentence(rng)
            tags = rng.choices(labels, k=len(tokens))
            texts.append(text)
            words += [token for token, _, _ in tokens]
            counts.append(len(tokens))
            ids += [labels.index(tag) for tag in tags]
            expected.append(expected_spans(text, tokens, tags, scheme))

        outputs = {name: x.numpy() for name, x in locate(texts, words, counts, ids).items()}
        assert outputs["span_count"].tolist() == [len(spans) for spans in expected]
        for row, spans in enumerate(expected):
            names = ["span_starts", "span_ends", "span_labels", "span_texts"]
            columns = [outputs[name][row, : len(spans)].tolist() for name in names]
            assert list(zip(*columns, strict=True)) == spans, texts[row]
            num_spans += len(spans)
    assert num_spans > 200


@pytest.mark.parametrize("scheme", SCHEMES)
def test_the_runtime_finds_them_there_too(tmp_path, scheme):
    labels = SCHEMES[scheme]
    rng = random.Random(scheme)
    unicode = plain_vocabulary(LabelVocabulary(labels), tmp_path).unicode
    locate = SpanLocator(tags_for_spans(labels), unicode)
    for _ in range(300):
        text, tokens = random_sentence(rng)
        ids = np.array(rng.choices(range(len(labels)), k=len(tokens)), int)
        ones = np.ones(len(ids))
        words = [token.encode() for token, _, _ in tokens]
        spans = locate(text.encode(), [words], Tagged(ids, ones, ones))
        expected = expected_spans(text, tokens, [labels[number] for number in ids], scheme)
        assert [span[:4] for span in spans] == expected, text
