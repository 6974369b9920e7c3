"""One label per text."""

import functools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import scipy  # It imports each of its parts on first use.
import tensorflow as tf

from tfseq.answers.classifier import ClassifierAnswerer
from tfseq.answers.probabilities import log_odds
from tfseq.answers.whole_text import SENTENCE
from tfseq.config.settings import Settings
from tfseq.core.errors import ConfigError, printable
from tfseq.core.logs import log
from tfseq.core.structs import Batch, Metrics, Tensor
from tfseq.data.buckets import Buckets
from tfseq.data.dataset import Dataset
from tfseq.losses.base import Head
from tfseq.network.calls import Pass
from tfseq.network.model import Network
from tfseq.preprocess.base import Encoded, Preprocessor
from tfseq.preprocess.texts import TextPreprocessor
from tfseq.serving.answerer import Requests
from tfseq.serving.graphs import parts_of_pass
from tfseq.serving.groups import Outputs
from tfseq.serving.readout import Readout
from tfseq.tasks.abstention import Abstention
from tfseq.tasks.base import TASKS, Details, DetailsOf, Scorer
from tfseq.tasks.decisions import Decisions
from tfseq.tasks.familiarity import Examples, familiarity, text_vectors, texts_to_remember
from tfseq.tasks.scores import AreaUnderCurve, Confidences, Confusions, ratio
from tfseq.tasks.text_answers import Signature, WholeTextPredictor
from tfseq.tasks.whole_text import WholeText
from tfseq.tasks.worst_errors import WorstErrors

_K = tf.TensorSpec([None], tf.int32, "k")  # How many labels each row of "top_k" asks for.
# These details stand beside the logits. No layer has such a name.
_VECTORS = ":vectors"
_NEAREST = ":nearest"


class ClassScorer(Scorer):
    """Top-5 accuracy, macro-F1, AUC and calibration, with the report and the confusion matrix.

    A negative target stands for a label that the training data lacked. It is always an error.
    """

    def __init__(self, task: "Classifier", dataset: Dataset) -> None:
        labels = task.vocabularies["classes"].names()
        unseen = list(dataset.unseen_labels)
        self._task = task
        self._names = [*labels, *reversed(unseen)]  # Negative ids count from the end.
        self._confusions = Confusions(labels, unseen)
        self._curves = AreaUnderCurve(len(labels))
        self._threshold = task.abstention.threshold()
        self._probabilities = Confidences()
        self._confidences = Confidences()
        self._worst_errors = WorstErrors(dataset)
        self._num_texts = 0
        self._num_right = 0
        self._num_in_top_5 = 0
        self._num_answered = 0  # The texts on which the model does not abstain.
        self._num_answered_right = 0
        self._num_known = 0  # The texts whose label the model has.
        self._cross_entropy = 0.0  # The sum over those.

    def add(self, batch: Batch, details: Details) -> None:
        targets = np.asarray(batch.values["classes"])
        logits = np.nan_to_num(self._task.blended(details), posinf=0, neginf=0)
        log_probs = scipy.special.log_softmax(logits, axis=1)
        predicted = log_probs.argmax(axis=1)
        probabilities = np.exp(log_probs.max(axis=1))
        cosines = details[_NEAREST][:, 0] if _NEAREST in details else None
        confidences = self._task.abstention.confidences(probabilities.astype(np.float32), cosines)
        confidences = np.nan_to_num(confidences)
        is_right = predicted == targets
        is_known = targets >= 0
        is_answered = confidences >= np.float32(self._threshold)

        self._confusions.add(targets, predicted)
        self._curves.add(log_odds(log_probs), targets)
        self._probabilities.add(probabilities, is_right)
        self._confidences.add(confidences, is_right)
        self._num_texts += len(targets)
        self._num_right += int(is_right.sum())
        self._num_in_top_5 += int(np.sum(is_known & (_ranks(log_probs, targets) < 5)))
        self._num_answered += int(is_answered.sum())
        self._num_answered_right += int(np.sum(is_answered & is_right))
        self._num_known += int(is_known.sum())
        self._cross_entropy -= float(log_probs[is_known, targets[is_known]].sum())

        def describe(row: int) -> str:
            true_name = printable(self._names[targets[row]])
            predicted_name = printable(self._names[predicted[row]])
            return f"{probabilities[row]:.3f}  {true_name} taken for {predicted_name}"

        self._worst_errors.add(np.where(is_right, 0, probabilities), describe)

    def metrics(self) -> Metrics:
        decisions = self._task.decisions
        metrics: Metrics = {}
        if decisions.calibration:  # The loss has seen only the raw logits of one layer.
            accuracy = self._num_right / self._num_texts
            metrics["score"] = ratio(self._cross_entropy, self._num_known)
            metrics["error"] = 1 - accuracy
            metrics["accuracy"] = accuracy
        metrics["top_5_accuracy"] = self._num_in_top_5 / self._num_texts
        metrics["macro_f1"] = self._confusions.macro_f1()
        areas = self._areas[np.isfinite(self._areas)]
        metrics["auc"] = ratio(areas.sum(), len(areas))
        metrics["calibration_error"] = self._probabilities.calibration_error()
        if self._threshold:
            metrics["coverage"] = self._num_answered / self._num_texts
            metrics["covered_accuracy"] = ratio(self._num_answered_right, self._num_answered)
        return metrics

    def report(self) -> str:
        sections = [
            self._confusions.report(self._areas),
            self._confidences.report(),
            self._worst_errors.report("the most confident mistakes"),
        ]
        return "\n\n".join(section for section in sections if section)

    def pictures(self) -> dict[str, np.ndarray]:
        return {"confusions": self._confusions.picture()}

    @functools.cached_property
    def _areas(self) -> np.ndarray:
        """The AUC [C] of each class, once all batches are in."""
        return self._curves.areas()


def _ranks(log_probs: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Returns how many classes [B] come before each target. In a tie, the lower id comes first."""
    targets = np.maximum(targets, 0)[:, None]
    target_log_probs = np.take_along_axis(log_probs, targets, axis=1)
    wins_tie = (log_probs == target_log_probs) & (np.arange(log_probs.shape[1]) < targets)
    return np.sum((log_probs > target_log_probs) | wins_tie, axis=1)


class ClassifierPredictor(ClassifierAnswerer, WholeTextPredictor):
    """Its signature "serving_default" gives one label, and "top_k" ranks several."""

    def __init__(
        self,
        network: Network,
        preprocessor: TextPreprocessor,
        decisions: Decisions,
        abstention: Abstention | None = None,
    ) -> None:
        super().__init__(network, preprocessor, decisions)
        self.abstention = abstention or Abstention()

    @functools.cached_property
    def threshold(self) -> float:
        threshold = self.abstention.threshold()
        if threshold > 1:
            highest = self.abstention.highest_precision()
            problem = f"the held-out texts show a precision of at most {highest:g}"
            fix = "lower abstain_precision, or train on more texts"
            log.warning("no text gets a label, since %s; %s", problem, fix)
        return threshold

    def functions(self) -> dict[str, Signature]:
        return {"serving_default": Signature(self.decide), "top_k": Signature(self.top_k, (_K,))}

    def example_requests(self) -> Requests:
        requests = super().example_requests()
        if "top_k" in requests:
            rows = len(requests["top_k"]["text"])
            requests["top_k"] = requests["top_k"] | {"k": np.full(rows, 2, np.int32)}
        return requests

    def raw_scores(self, encoded: Encoded) -> Outputs:
        return {"scores": self.run(encoded, self.scores)["logits"]}

    def scores(self, heads: dict[str, Head]) -> Outputs:
        """Returns the `logits` by which labels are ranked, and their `probabilities`, as [B, C]."""
        logits = self.blended(heads)
        if self.decisions.calibration:
            probabilities = tf.nn.softmax(logits)
        else:
            objective = self.network.objective
            probabilities = objective.loss.probabilities(heads[objective.main])
        scores = {"logits": logits, "probabilities": probabilities}
        examples = self.abstention.examples
        if examples and self.abstention.curve:
            layers = _vector_layers(self.network)
            cosines = examples.cosines(text_vectors(heads[layer].inputs for layer in layers))
            scores["familiarity"] = familiarity(tf.reduce_max(cosines, 1), self.abstention.curve)
        return scores

    def lite_scores(self, heads: dict[str, Head]) -> Outputs:
        scores = self.scores(heads)
        return {"scores": scores.pop("logits"), **scores}

    def lite_outputs(self, forward: Pass) -> Outputs:
        """Adds what an evaluation finds a text's nearest examples by."""
        return super().lite_outputs(forward) | parts_of_pass(
            forward, inputs=_vector_layers(self.network)
        )

    def lite_settings(self) -> dict[str, Any]:
        return {"threshold": self.threshold}

    def readout(self) -> Readout:
        if not self.preprocessor.has_labels:
            return Readout.of_layer(SENTENCE)
        if not self.decisions.calibration:
            return super().readout()
        weights, bias = self.decisions.weights_and_bias(self.network.objective.main)
        return Readout("softmax", weights, bias, num_known=len(self.label_names))

    def top_k(self, encoded: Encoded, k: Tensor) -> Outputs:
        """Returns `labels` and `probabilities` [B, K], likeliest first, and blank past each k.

        A run with familiarity adds that, and the `confidence` in the first label, as [B].
        """
        labels = self.vocabularies["classes"].symbols
        scores = self.run(encoded, self.scores)
        width = tf.clip_by_value(tf.reduce_max(k), 1, len(labels))
        top_ids = tf.math.top_k(scores["logits"], width).indices
        probabilities = tf.gather(scores["probabilities"], top_ids, batch_dims=1)
        mask = tf.sequence_mask(tf.maximum(k, 1), width)
        outputs = {
            "labels": tf.where(mask, tf.gather(labels, top_ids), ""),
            "probabilities": tf.where(mask, probabilities, 0.0),
        }
        if "familiarity" in scores:
            outputs["familiarity"] = scores["familiarity"]
            outputs["confidence"] = probabilities[:, 0] * scores["familiarity"]
        return outputs

    def decide(self, encoded: Encoded) -> Outputs:
        """Returns the `label` [B], which is empty if it abstains, and its `probability` [B]."""
        outputs = self.top_k(encoded, tf.constant([1]))
        label = outputs.pop("labels")[:, 0]
        probability = outputs.pop("probabilities")[:, 0]
        abstains = outputs.get("confidence", probability) < self.threshold
        return {"label": tf.where(abstains, b"", label), "probability": probability, **outputs}


def _vector_layers(network: Network) -> list[str]:
    """Returns the layers with a loss that read a vector for each text, unlike a `bag`."""
    vector_layers = []
    for node in network.nodes:
        if node.term and not node.reads_ids and network.time_axis(node) is None:
            vector_layers.append(node.name)
    return vector_layers


@TASKS.register("classifier")
class Classifier(WholeText):
    """Predicts "classes" [B] from "data" [B, T], and from its n-grams if there are any."""

    metrics = {
        "accuracy": True,
        "top_5_accuracy": True,
        "macro_f1": True,
        "auc": True,
        "calibration_error": False,
    }
    logged_metrics = ("score", "accuracy", "macro_f1")
    predictor_class = ClassifierPredictor
    own_settings = (*WholeText.own_settings, "familiarity", "abstain_below", "abstain_precision")

    def __init__(self, network: Network, preprocessor: Preprocessor, settings: Settings) -> None:
        super().__init__(network, preprocessor, settings)
        self.abstention = Abstention(settings.abstain_below, settings.abstain_precision)
        self._vector_layers = []
        if settings.familiarity:
            self._vector_layers = _vector_layers(network)
        if settings.familiarity and not self._vector_layers:
            problem = "needs an output layer that reads a vector for each text"
            raise ConfigError("familiarity", f"{problem}; set it to False")

    @functools.cached_property
    def predictor(self) -> Any:
        predictor_class: Any = self.predictor_class
        return predictor_class(self.network, self.preprocessor, self.decisions, self.abstention)

    def details(self, batch: Batch, run: Pass) -> dict[str, Tensor]:
        details = super().details(batch, run)
        if self._vector_layers:
            details[_VECTORS] = text_vectors(run.whole.inputs[x] for x in self._vector_layers)
        return details

    def completed(self, batch: Batch, details: Details) -> Details:
        """Replaces the texts' vectors by their nearness to the examples, if it remembers any."""
        examples = self.abstention.examples
        if examples and _VECTORS in details:
            targets = np.asarray(batch.values["classes"])
            details[_NEAREST] = examples.nearest(details.pop(_VECTORS), targets)
        return details

    def remember(self, data: Dataset, run: DetailsOf) -> None:
        """Keeps examples of each class, from its first texts in an epoch, which is shuffled."""
        self.abstention.examples = None
        if not self._vector_layers:
            return
        if isinstance(data, Buckets):
            all_classes = np.concatenate([batch.values["classes"] for batch in data])
            data = data.part(data.numbers()[texts_to_remember(all_classes)], training=False)
        vectors: list[np.ndarray] = []
        classes: list[int] = []
        for batch, details in run(data):
            vectors.extend(details[_VECTORS])
            classes.extend(np.asarray(batch.values["classes"]))
        self.abstention.examples = Examples.of_vectors(np.array(vectors), np.array(classes))

    def refresh(self, data: Dataset, run: DetailsOf) -> None:
        if self.abstention.curve:
            self.remember(data, run)

    def get_state(self) -> dict[str, Any]:
        return super().get_state() | self.abstention.get_state()

    def set_state(self, state: Mapping[str, Any]) -> None:
        self.abstention.set_state(state)
        own_entries = self.abstention.get_state()
        super().set_state({name: x for name, x in state.items() if name not in own_entries})

    def fit(self, dev: Dataset, batches: Iterator[tuple[Batch, Details]]) -> None:
        """Calibrates the logits, and then fits what it abstains by."""
        if not (self.decisions.calibration or self._vector_layers or self.abstention.precision):
            return
        targets, details = self.examples_to_fit(dev, batches)
        if self.decisions.calibration:
            self._calibrate(targets, details)
        log_probs = scipy.special.log_softmax(self.blended(details), axis=1)
        is_right = log_probs.argmax(axis=1) == targets
        self.abstention.fit(np.exp(log_probs.max(axis=1)), is_right, details.get(_NEAREST))

    def _calibrate(self, targets: np.ndarray, logits: Details) -> None:
        """There is no bias, since it would not change a softmax."""
        is_known = targets >= 0
        known_logits = {layer: values[is_known] for layer, values in logits.items()}
        one_hot = targets[is_known, None] == np.arange(len(self.vocabularies["classes"]))

        def cross_entropy(blended: np.ndarray) -> tuple[float, np.ndarray]:
            log_probs = scipy.special.log_softmax(blended, axis=1)
            return -log_probs[one_hot].sum(), np.exp(log_probs) - one_hot

        main = self.network.objective.main
        self.decisions.fit_weights(known_logits, main, cross_entropy, with_bias=False)

    def scorer(self, dataset: Dataset) -> Scorer:
        return ClassScorer(self, dataset)
