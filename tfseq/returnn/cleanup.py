"""The epochs whose checkpoints RETURNN's `cleanup_old_models` keeps, beside the last few."""

from collections.abc import Mapping, Sequence


def kept_epochs(
    scores: Mapping[int, Mapping[str, float]], best_n: int, keep: Sequence[int] | None
) -> set[int]:
    """Returns the best few by each score and error, and `keep` or else a thinning pattern."""
    kept = set(_pattern(max(scores, default=0)) if keep is None else keep)
    for key in {key for entry in scores.values() for key in entry}:
        values = {epoch: entry[key] for epoch, entry in scores.items() if key in entry}
        if len(set(values.values())) > 1:
            kept.update(sorted(values, key=values.__getitem__)[:best_n])
    return kept


def _pattern(latest: int) -> set[int]:
    every, doubling = 80 << (latest // 240).bit_length(), 20
    for limit, sizes in ((100, (40, 10)), (50, (20, 5)), (10, (4, 5))):
        if latest <= limit:
            every, doubling = sizes
    return {*range(every, latest + 1, every), *(doubling << i for i in range(latest.bit_length()))}
