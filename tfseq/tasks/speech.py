"""The task of turning recordings into text."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from tfseq.answers.speech import spelled
from tfseq.config.settings import Settings
from tfseq.core.errors import ConfigError
from tfseq.core.logs import log
from tfseq.core.structs import Batch, Field, Metrics, Sums, Tensor
from tfseq.data.dataset import Dataset
from tfseq.network.calls import Pass
from tfseq.network.decoder import Decoder
from tfseq.network.graph import main_loss
from tfseq.network.lengths import tightest_limit
from tfseq.network.model import Network
from tfseq.network.node import Node
from tfseq.preprocess.log_mel import LogMel
from tfseq.serving.predictor import Predictor
from tfseq.tasks.base import TASKS, Scorer, Task
from tfseq.tasks.speech_predictor import SpeechPredictor
from tfseq.tasks.speech_prior import Prior, PriorOptions
from tfseq.tasks.speech_scorer import SpeechScorer
from tfseq.tasks.speech_search import has_decoder

_WEIGHTS = (0.0, 0.15, 0.3, 0.5, 0.75, 1.0, 1.5, 2.0)
_BONUSES = (0.0, 0.5, 1.0, 2.0, 3.0)
_TRIED_WINDOWS = 500  # About so many of dev decide the weight and the bonus.


@TASKS.register("speech")
class Speech(Task):
    """Predicts "classes" [B, L] from the features "data" [B, T, F], by CTC or with a decoder."""

    metrics = {"wer": False, "cer": False, "raw_wer": False}
    logged_metrics = ("score", "wer", "cer")
    predictor_class = SpeechPredictor
    reports = True
    id_keys = ("classes",)
    own_settings = ("language_model", "language_model_opts")

    @classmethod
    def check(cls, nodes: Sequence[Node], fields: Mapping[str, Field]) -> None:
        super().check(nodes, fields)
        if has_decoder(nodes):
            Decoder(nodes)  # This refuses a network that cannot search.
        elif main_loss(nodes).common.loss != "ctc":
            raise ConfigError(f"{main_loss(nodes).path}.loss", "must be 'ctc' for a recogniser")

    @classmethod
    def check_settings(cls, settings: Settings, nodes: Sequence[Node]) -> None:
        super().check_settings(settings, nodes)
        PriorOptions.from_settings(settings)

    def __init__(self, network: Network, preprocessor: LogMel, settings: Settings) -> None:
        if not isinstance(preprocessor, LogMel):
            raise ConfigError("train.class", "gives no audio for the task 'speech'; use Audio")
        super().__init__(network, preprocessor, settings)
        self._options = PriorOptions.from_settings(settings)
        if has_decoder(network.nodes) and preprocessor.target_rules.end_id is None:
            raise ConfigError("network", "has a decoder, which needs a pretrained model; use 'ctc'")
        tightest = tightest_limit(network, "data", stepwise=False)
        if tightest and tightest[1].steps < preprocessor.mel.window_frames:
            node, limit = tightest
            seconds = limit.steps / preprocessor.mel.frames_per_second
            problem = f"is more than the {seconds:g} seconds that {node.path} takes; lower it"
            raise ConfigError("train.window", problem)

    def summarize(self, sums: Sums) -> Metrics:
        """Leaves out the loss if no recording has a target, as when its language is not known."""
        if not sums["count"]:
            return {"count": 0}
        return super().summarize(sums)

    def details(self, batch: Batch, run: Pass) -> dict[str, Tensor]:
        return {"text": self.predictor.best(run, batch)["text"]}

    def scorer(self, dataset: Dataset) -> Scorer:
        return SpeechScorer(dataset)

    def lite_metrics(self, lite: Any, dataset: Dataset) -> Metrics:
        scorer = SpeechScorer(dataset)
        symbols = self.vocabularies["classes"].symbols
        for index, batch in enumerate(dataset):
            found = lite.search(batch.values["data"], batch.lengths["data"], lite.beam_size)
            rows = zip(found["ids"][:, 0], found["lengths"][:, 0], strict=True)
            texts = [spelled(symbols, ids[:size]) for ids, size in rows]
            scorer.add_texts(index, texts)
        return scorer.metrics()

    def join_language_model(self, model: Predictor) -> dict[str, Any]:
        predictor = self.predictor
        may_join = not predictor.has_decoder and not self._options.rescore
        predictor.prior = Prior(model, self.vocabularies["classes"], may_join)
        if not predictor.prior.joins and predictor.beam_size == 1:
            problem = "can only rank the beam, which holds one transcript"
            fix = f"set {predictor.searcher.beam_setting} to 4 or more"
            raise ConfigError("language_model", f"{problem}; {fix}")
        role = "joins the search" if predictor.prior.joins else "rescores the beam"
        log.info("the language model %s", role)
        bonus = self._options.bonus
        if self._options.weight is not None and bonus is None:
            bonus = 0.0
        return {"weight": self._options.weight, "bonus": bonus}

    def choose_language_weights(self, dev: Any) -> dict[str, float]:
        """Walks over a grid from the plain search on, for as long as the errors on dev fall."""
        stride = math.ceil((dev.examples or 1) / _TRIED_WINDOWS)
        indices = dev.spread_batches(stride)
        trials = {index: self.predictor.trials(dev.batch(0, index)) for index in indices}
        bonuses = _BONUSES if self._options.bonus is None else (self._options.bonus,)
        errors: dict[tuple[float, float], tuple[float, float]] = {}

        def errors_with(weights: tuple[float, float]) -> tuple[float, float]:
            if weights not in errors:
                scorer = SpeechScorer(dev)
                for index, texts_with in trials.items():
                    scorer.add_texts(index, texts_with(*weights))
                metrics = scorer.metrics()
                errors[weights] = (metrics["wer"], metrics["cer"])
            return errors[weights]

        plain = (_WEIGHTS[0], bonuses[0])
        best = plain
        while True:
            other_weights = [(weight, best[1]) for weight in _WEIGHTS]
            weight, _ = min(other_weights, key=errors_with)
            other_bonuses = [(weight, bonus) for bonus in bonuses]
            next_best = min([best, *other_bonuses], key=errors_with)
            if next_best == best:
                break
            best = next_best
        before, after = (f"{errors_with(weights)[0]:.2%}" for weights in (plain, best))
        log.info("the language model takes the word error on dev from %s to %s", before, after)
        return {"weight": best[0], "bonus": best[1]}

    def set_language_weights(self, weights: Mapping[str, float]) -> None:
        self.predictor.weight = weights["weight"]
        self.predictor.bonus = weights["bonus"]
