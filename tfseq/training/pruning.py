"""Chooses the checkpoints to keep."""

import dataclasses
from typing import Any

from tfseq.config.settings import Settings
from tfseq.options import Positive, check_options
from tfseq.returnn.cleanup import kept_epochs
from tfseq.training.progress import Progress


@dataclasses.dataclass(frozen=True)
class Pruning:
    """The options of `cleanup_old_models`; `keep` lists epochs."""

    keep_last_n: Positive = 2
    keep_best_n: Positive = 4
    keep: list[Positive] | None = None

    @classmethod
    def from_settings(cls, settings: Settings) -> "Pruning | None":
        given = settings.cleanup_old_models
        if isinstance(given, bool):
            return cls() if given else None
        return cls(**check_options(cls, given, "cleanup_old_models"))

    def kept(self, steps: list[int], progress: Progress, epochs: list[dict[str, Any]]) -> set[int]:
        """Returns those of the rising `steps` that stay; `epochs` is the rate's history."""
        last = steps[-self.keep_last_n :]
        ranked = sorted(progress.evaluations, key=lambda e: e["cost"])
        kept = {*last, *(e["step"] for e in ranked[: self.keep_best_n])}
        ended = {n: e for n, e in enumerate(epochs, 1) if e.get("step") in steps}
        chosen = kept_epochs(
            {n: e["scores"] for n, e in ended.items()}, self.keep_best_n, self.keep
        )
        kept |= {entry["step"] for n, entry in ended.items() if n in chosen}
        # A run that falls back on an older checkpoint needs what was the best then.
        for step in last:
            kept.update([best for best in progress.best_steps if best <= step][-1:])
        return kept
