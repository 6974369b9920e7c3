"""The task of turning one text into another."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tfseq.config.settings import Settings
from tfseq.core.errors import ConfigError
from tfseq.core.structs import Batch, Field, Metrics, Tensor
from tfseq.data.dataset import Dataset
from tfseq.network.calls import Pass
from tfseq.network.decoder import Decoder
from tfseq.network.model import Network
from tfseq.network.node import Node
from tfseq.preprocess.translation import Translation
from tfseq.tasks.base import TASKS, Scorer, Task
from tfseq.tasks.translator_predictor import TranslatorPredictor
from tfseq.tasks.translator_scorer import TranslationScorer


@TASKS.register("translator")
class Translator(Task):
    """Predicts "classes" [B, T] from "data" [B, S]."""

    metrics = {"bleu": True, "chrf": True, "exact_match": True, "cer": False, "perplexity": False}
    logged_metrics = ("score", "bleu", "chrf")
    predictor_class = TranslatorPredictor
    reports = True

    @classmethod
    def check(cls, nodes: Sequence[Node], fields: Mapping[str, Field]) -> None:
        super().check(nodes, fields)
        Decoder(nodes)  # This refuses a network that cannot search.

    def __init__(self, network: Network, preprocessor: Translation, settings: Settings) -> None:
        super().__init__(network, preprocessor, settings)
        end = Decoder(network.nodes).end
        end_id = preprocessor.end_id
        if end.options.get("value", end_id) != end_id or end.options.get("kind") == "not_equal":
            problem = f"must equal {end_id}, the id that ends every sentence"
            raise ConfigError(f"{end.path}.value", problem)

    def notes(self) -> Iterator[str]:
        """Has no warnings, but refuses a faulty decoder now, and not at the first evaluation."""
        self.predictor.verify_steps()
        yield from ()

    def details(self, batch: Batch, run: Pass) -> dict[str, Tensor]:
        """Returns the best `translation` [B], and the decoder's last `attention` [B, T, S]."""
        beam = self.predictor.search(run, batch, self.predictor.beam_size)
        details = {"translation": beam["translations"][:, 0]}
        for node in self.network.nodes:
            attends_to_another_layer = node.name in run.whole.attention and node.linked("output")
            if attends_to_another_layer and self.network.fields[node.name].time == "classes":
                details["attention"] = run.whole.attention[node.name]
        return details

    def scorer(self, dataset: Dataset) -> Scorer:
        return TranslationScorer(dataset, self.vocabularies)

    def lite_metrics(self, lite: Any, dataset: Dataset) -> Metrics:
        scorer = self.scorer(dataset)
        for batch in dataset:
            rows = zip(batch.values["data"], batch.lengths["data"], strict=True)
            beams = lite.search([ids[:length] for ids, length in rows], lite.beam_size)
            scorer.add(batch, {"translation": beams["translations"][:, 0]})
        return scorer.metrics()
