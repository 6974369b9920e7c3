"""Error rates by edit distance, for any task that writes text."""

from collections.abc import Iterable, Sequence


def error_rate(outputs: Iterable[Sequence[str]], references: Iterable[Sequence[str]]) -> float:
    """Returns the insertions, deletions and substitutions per symbol of the references.

    Strings give the character error rate, and lists of words the word error rate. Outputs that
    are much too long can take it above 1.
    """
    from rapidfuzz.distance import Levenshtein  # Only evaluation needs it.

    num_edits = 0
    num_symbols = 0
    for output, reference in zip(outputs, references, strict=True):
        num_edits += Levenshtein.distance(output, reference)
        num_symbols += len(reference)
    return num_edits / max(num_symbols, 1)
