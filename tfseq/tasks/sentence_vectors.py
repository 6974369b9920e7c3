"""One vector per text, such that related texts have a high cosine."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfseq.answers.sentence_vectors import SentenceVectorAnswerer
from tfseq.answers.whole_text import SENTENCE
from tfseq.core.errors import ConfigError
from tfseq.core.relations import OTHER, QUERY, SCORED, Relations
from tfseq.core.structs import Batch, Field, Metrics, Tensor
from tfseq.data.dataset import Dataset
from tfseq.network.calls import Pass
from tfseq.network.graph import main_loss
from tfseq.network.node import Node
from tfseq.serving.readout import Readout
from tfseq.tasks.base import TASKS, Details, Scorer
from tfseq.tasks.regressor import correlation
from tfseq.tasks.text_answers import Signature, WholeTextPredictor
from tfseq.tasks.whole_text import WholeText

_RECALL_RANKS = (1, 10)
_COSINES_AT_ONCE = 1 << 22


class VectorScorer(Scorer):
    """Correlates the cosines with the scores, or lets each query search all documents.

    It keeps a vector for each distinct text, so the results do not depend on the batches.
    """

    def __init__(self, dataset: Any) -> None:
        self._dataset = dataset
        self._num_batches = 0
        self._cosines: list[float] = []
        self._scores: list[float] = []
        # These three have the fingerprints of texts as their keys.
        self._queries: dict[int, np.ndarray] = {}
        self._documents: dict[int, np.ndarray] = {}
        self._answers: dict[int, set[int]] = {}

    def add(self, batch: Batch, details: Details) -> None:
        roles, _, scores = Relations.of(np.asarray(batch.values["classes"]))
        vectors = details["vectors"]
        texts = self._dataset.fingerprints_in(self._num_batches).tolist()
        self._num_batches += 1
        for row in np.flatnonzero(roles == SCORED):
            self._cosines.append(float(vectors[row] @ vectors[row + 1]))
            self._scores.append(float(scores[row]))
        if self._scores:
            return
        for row in np.flatnonzero(roles == QUERY):
            self._queries.setdefault(texts[row], vectors[row])
            self._answers.setdefault(texts[row], set()).add(texts[row + 1])
        for row in np.flatnonzero(roles == OTHER):
            self._documents.setdefault(texts[row], vectors[row])

    def metrics(self) -> Metrics:
        if self._scores:
            return self._correlations()
        ranks = np.array(list(self._ranks()))
        metrics = {"mrr": float(np.mean(1 / ranks))}
        for limit in _RECALL_RANKS:
            metrics[f"recall_at_{limit}"] = float(np.mean(ranks <= limit))
        metrics["documents"] = len(self._documents)
        return metrics

    def _correlations(self) -> Metrics:
        from scipy.stats import rankdata  # It takes a while to import.

        return {
            "spearman": correlation(rankdata(self._scores), rankdata(self._cosines)),
            "pearson": correlation(np.array(self._scores), np.array(self._cosines)),
        }

    def _ranks(self) -> Iterator[int]:
        """Yields the rank, from 1, of each query's best answer. A tie counts against the answer."""
        columns = {text: column for column, text in enumerate(self._documents)}
        documents = np.stack(list(self._documents.values()))
        queries = list(self._queries)
        block_size = max(1, _COSINES_AT_ONCE // len(documents))
        for start in range(0, len(queries), block_size):
            block = queries[start : start + block_size]
            block_cosines = np.stack([self._queries[query] for query in block]) @ documents.T
            for query, cosines in zip(block, block_cosines, strict=True):
                answers = [columns[text] for text in self._answers[query]]
                is_ahead = ~(cosines < cosines[answers].max())  # So NaN gives the last rank.
                is_ahead[answers] = False
                if query in columns:  # To find the query itself is no mistake.
                    is_ahead[columns[query]] = False
                yield 1 + int(np.count_nonzero(is_ahead))


class SentenceVectorPredictor(SentenceVectorAnswerer, WholeTextPredictor):
    """Every signature gives vectors, as it does for an encoder without a head."""

    def functions(self) -> dict[str, Signature]:
        return {}

    def readout(self) -> Readout:
        return Readout.of_main_head(self.network)


@TASKS.register("sentence_vectors")
class SentenceVectors(WholeText):
    """Trains the layer `sentence`. core/relations.py describes the target, "classes"."""

    metrics = {
        "spearman": True,
        "mrr": True,
        "pearson": True,
        **{f"recall_at_{limit}": True for limit in _RECALL_RANKS},
    }
    logged_metrics = ("score", "spearman", "mrr")
    target_unit = "examples"
    predictor_class = SentenceVectorPredictor
    reports = False
    id_keys = ("data",)
    own_settings = ()

    @classmethod
    def check(cls, nodes: Sequence[Node], fields: Mapping[str, Field]) -> None:
        super().check(nodes, fields)
        node = main_loss(nodes)
        if not node.term or not node.term.loss.compares_rows:
            problem = f"is {node.common.loss!r}, which does not compare texts; use 'cosine'"
            raise ConfigError(f"{node.path}.loss", problem)
        if node.sources != (SENTENCE,):
            problem = f"must be {SENTENCE!r}, since that layer gives the vectors"
            raise ConfigError(f"{node.path}.from", f"{problem}; give your last layer that name")

    def details(self, batch: Batch, run: Pass) -> dict[str, Tensor]:
        """Returns the `vectors` [B, F], scaled to length 1."""
        vectors = tf.cast(run.whole.values[SENTENCE], tf.float32)
        return {"vectors": tf.math.l2_normalize(vectors, axis=1)}

    def scorer(self, dataset: Dataset) -> Scorer:
        return VectorScorer(dataset)
