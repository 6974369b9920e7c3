"""Says what was understood of a data set, so that a misreading shows before training starts."""

import collections
from collections.abc import Iterator

import numpy as np

from tfseq.core.errors import printable
from tfseq.data.dataset import Dataset
from tfseq.vocab.base import Vocabularies

_EXAMPLES, _LABELS, _FORMATS, _WIDTH = 3, 8, 5, 100
_DERIVED = ("ngram_values", "segments")


def understood(dataset: Dataset, vocabularies: Vocabularies, examples: bool) -> Iterator[str]:
    """Yields lines on its format, size and labels, and `examples` as the model sees them."""
    formats = list(dict.fromkeys(dataset.formats))
    yield from (f"read as {about}" for about in formats[:_FORMATS])
    if formats[_FORMATS:]:
        yield f"and in {len(formats) - _FORMATS} more ways"
    yield f"{dataset.description}; {dataset.num_batches:,} batches"
    if counts := _merged(dataset, vocabularies):
        listed = [f"{printable(label)} {count:,}" for label, count in counts.most_common()]
        if len(listed) > _LABELS:
            listed[_LABELS - 2 : -1] = [f"({len(listed) - _LABELS + 1:,} more)"]
        yield f"labels: {', '.join(listed)}"
    for index in range(_EXAMPLES if examples else 0):
        values, lengths, _ = dataset.batch(0, index * dataset.num_batches // _EXAMPLES)
        rows = np.flatnonzero(np.min(list(lengths.values()), 0) > 0)
        if not len(rows):
            continue
        row, lead = rows[index % len(rows)], f"example {index + 1}"
        for key, x in values.items():
            if (key in vocabularies and x.ndim > 2 and x.dtype.kind != "f") or key in _DERIVED:
                continue  # It says the same as the words.
            is_set = key in vocabularies and x.dtype.kind == "f"  # Its axis is not time.
            steps = x[row, : lengths[key][row]] if x.ndim > 1 and not is_set else x[row].ravel()
            text = printable(
                vocabularies[key].shown(steps) if key in vocabularies else _numbers(steps)
            )
            yield f"{lead:10} {key:8} {text if len(text) <= _WIDTH else text[: _WIDTH - 3] + '...'}"
            lead = ""


def _merged(dataset: Dataset, vocabularies: Vocabularies) -> collections.Counter[str]:
    """Counts each label under the spelling that the vocabulary has for it."""
    counts, found = dataset.label_counts, collections.Counter[str]()
    if counts:
        names, ids = (
            vocabularies["classes"].names(),
            vocabularies["classes"].lookup(map(str.encode, counts)),
        )
        for (label, count), number in zip(counts.items(), ids.tolist(), strict=True):
            found[names[number] if number >= 0 else label] += count
    return +found


def _numbers(values: np.ndarray) -> str:
    return " ".join(f"{x:.4g}" for x in values.ravel()[:_WIDTH])
