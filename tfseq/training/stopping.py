"""Early stopping."""

import logging

from tfseq.structs import Metrics
from tfseq.training.callbacks import Callback, RunView

log = logging.getLogger(__name__)


class EarlyStopping(Callback):
    """Stops after `patience` evaluations in a row without a new best."""

    def __init__(self, patience: int) -> None:
        self._patience = patience

    def before_training(self, run: RunView) -> None:
        self.after_evaluation(run, {})

    def after_evaluation(self, run: RunView, metrics: dict[str, Metrics]) -> None:
        progress = run.trainer.progress
        best = progress.best_steps[-1] if progress.best_steps else run.step
        if (
            waited := sum(entry["step"] > best for entry in progress.evaluations)
        ) >= self._patience:
            log.info("stopping after %d evaluations without a gain", waited)
            run.stop()
