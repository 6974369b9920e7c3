"""Shows in TensorBoard what the model has learned."""

import logging

import tensorflow as tf

from tfseq.errors import ConfigError
from tfseq.rows import copies_of, read_rows
from tfseq.runs.summaries import MAX_POINTS
from tfseq.structs import Metrics
from tfseq.training.callbacks import Callback, RunView

log = logging.getLogger(__name__)


class Samples(Callback):
    """After each evaluation, writes the task's samples, and the best model's embeddings."""

    def after_evaluation(self, run: RunView, metrics: dict[str, Metrics]) -> None:
        if not run.summaries:
            return
        task, found = run.trainer.task, {}
        try:
            for title, text in task.samples().items():
                run.summaries.text("train", run.step, title, text)
        except ConfigError as error:
            log.warning("this model can be evaluated, but cannot sample or be exported: %s", error)
        if run.is_best or not run.trainer.progress.best_steps:
            for node, key, table in task.network.embeddings():
                if key in task.vocabularies:  # Its first rows are the most frequent words.
                    symbols = task.vocabularies[key].symbols[:MAX_POINTS]
                    rows = read_rows(copies_of(table)[0], tf.range(len(symbols)))
                    found[node.name] = symbols, rows.numpy()
            run.summaries.embeddings(found)
