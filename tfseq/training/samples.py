"""Shows in TensorBoard what the model has learned: texts that it writes, and its embeddings."""

import contextlib

import tensorflow as tf

from tfseq.core.errors import ConfigError
from tfseq.core.rows import copies_of, read_rows
from tfseq.core.structs import Metrics
from tfseq.runs.projector import MAX_POINTS, Embedding
from tfseq.tasks.base import Task
from tfseq.training.callbacks import Callback, RunView


class Samples(Callback):
    """After each evaluation, writes the task's samples, and the embeddings of the best weights."""

    def after_evaluation(self, run: RunView, metrics: dict[str, Metrics]) -> None:
        if not run.summaries or not run.summaries.has_tensorboard:
            return
        task = run.trainer.task
        with contextlib.suppress(ConfigError):  # The task has warned that it cannot sample.
            for title, text in task.samples().items():
                run.summaries.text("train", run.step, title, text)
        has_no_dev = run.trainer.progress.best_step is None
        if run.is_best or has_no_dev:
            run.summaries.embeddings(_embeddings(task))


def _embeddings(task: Task) -> dict[str, Embedding]:
    """Returns the first rows of each table, which are those of the most frequent symbols."""
    embeddings = {}
    for node, key, table in task.network.embeddings():
        if key not in task.vocabularies or not task.vocabularies[key].symbols:
            continue
        symbols = task.vocabularies[key].symbols[:MAX_POINTS]
        vectors = read_rows(copies_of(table)[0], tf.range(len(symbols)))
        embeddings[node.name] = Embedding(symbols, vectors.numpy())
    return embeddings
