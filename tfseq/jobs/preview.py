"""Says what was understood of a data set, so that a misreading shows before training starts."""

import collections
from collections.abc import Iterator

import numpy as np

from tfseq.core.errors import printable
from tfseq.core.structs import NO_TARGET, Batch
from tfseq.core.wrapping import LINE_WIDTH, shorten
from tfseq.data.dataset import Dataset
from tfseq.preprocess.base import Preprocessor
from tfseq.vocab.base import MAX_SHOWN, Vocabulary

# How much the log shows.
_MAX_FORMATS = 5
_MAX_LABELS = 8
_NUM_EXAMPLES = 3
_EXAMPLE_WIDTH = LINE_WIDTH - len("train: ")  # The log puts the data set's name before each line.


def preview(dataset: Dataset, preprocessor: Preprocessor, with_examples: bool) -> Iterator[str]:
    """Yields lines on the format, size and labels of `dataset`, and then some encoded examples."""
    formats = list(dict.fromkeys(dataset.formats))
    for description in formats[:_MAX_FORMATS]:
        yield f"read as {description}"
    if len(formats) > _MAX_FORMATS:
        yield f"and in {len(formats) - _MAX_FORMATS} more ways"
    yield f"{dataset.description}; {dataset.num_batches:,} batches"
    if any(dataset.label_counts.values()):
        yield f"labels: {_label_counts(dataset, preprocessor.vocabularies['classes'])}"
    if not with_examples:
        return
    for number in range(_NUM_EXAMPLES):
        batch = dataset.batch(0, number * dataset.num_batches // _NUM_EXAMPLES)
        shortest = np.min(list(batch.lengths.values()), axis=0)
        real_rows = np.flatnonzero(shortest > 0)
        if len(real_rows):
            row = real_rows[number % len(real_rows)]
            yield from _example(f"example {number + 1}", batch, row, preprocessor)


def _label_counts(dataset: Dataset, labels: Vocabulary) -> str:
    """Words the commonest labels and the rarest, each as the vocabulary spells it."""
    names = labels.names()
    ids = labels.lookup(map(str.encode, dataset.label_counts)).tolist()
    counts: collections.Counter[str] = collections.Counter()
    for (label, count), number in zip(dataset.label_counts.items(), ids, strict=True):
        if count:
            counts[names[number] if number >= 0 else label] += count
    listed = [f"{printable(label)} {count:,}" for label, count in counts.most_common()]
    if len(listed) > _MAX_LABELS:
        commonest = listed[: _MAX_LABELS - 2]
        listed = [*commonest, f"({len(listed) - len(commonest) - 1:,} more)", listed[-1]]
    return ", ".join(listed)


def _example(title: str, batch: Batch, row: int, preprocessor: Preprocessor) -> Iterator[str]:
    """Yields a line for each data key of one row."""
    for key, values in batch.values.items():
        vocabulary = preprocessor.vocabularies.get(key)
        is_float = values.dtype.kind == "f"
        # A spelling is the characters of each word, as ids [B, T, L].
        is_spelling = vocabulary is not None and values.ndim > 2 and not is_float
        if is_spelling or key in preprocessor.auxiliary_keys:
            continue
        # Floats with a vocabulary are a number, or a flag for each label, and are shown whole.
        if values.ndim == 1 or (vocabulary is not None and is_float):
            steps = values[row].ravel()
        else:
            steps = values[row, : batch.lengths[key][row]]
        steps = steps if is_float else steps[steps != NO_TARGET]
        if vocabulary is None:
            text = " ".join(f"{number:.4g}" for number in steps.ravel()[:MAX_SHOWN])
        else:
            text = printable(vocabulary.shown(steps))
        yield shorten(f"{title:10} {key:8} {text}", _EXAMPLE_WIDTH)
        title = ""
