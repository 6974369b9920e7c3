"""The callback behind the `early_stopping` setting."""

from tfseq.core.logs import log
from tfseq.core.structs import Metrics
from tfseq.training.callbacks import Callback, RunView


class EarlyStopping(Callback):
    """Stops the run after `patience` evaluations in a row without a new best."""

    def __init__(self, patience: int) -> None:
        self._patience = patience

    def before_training(self, run: RunView) -> None:
        self._stop_if_out_of_patience(run)  # A run may be resumed with less patience.

    def after_evaluation(self, run: RunView, metrics: dict[str, Metrics]) -> None:
        self._stop_if_out_of_patience(run)

    def _stop_if_out_of_patience(self, run: RunView) -> None:
        progress = run.trainer.progress
        best_step = progress.best_step
        if best_step is None:
            return
        since_best = [entry for entry in progress.evaluations if entry["step"] > best_step]
        if len(since_best) >= self._patience:
            log.info("stopping after %d evaluations without a gain", len(since_best))
            run.stop()
