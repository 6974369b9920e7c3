"""Lets a language model judge a recogniser's hypotheses, within CTC's search or after any."""

import dataclasses
from typing import Any

import numpy as np
import tensorflow as tf

from tfseq.answers.speech import LOWEST_LOG_PROB
from tfseq.config.settings import Settings
from tfseq.core.errors import ConfigError
from tfseq.core.options import NonNegative, check_options
from tfseq.core.structs import Nest, Tensor
from tfseq.network.calls import Outputs, Pass
from tfseq.network.state import choose
from tfseq.network.stepper import Notes, Stepper
from tfseq.serving.predictor import Predictor
from tfseq.vocab.base import Vocabulary

_UNLIMITED = 1 << 30


@dataclasses.dataclass(frozen=True)
class PriorOptions:
    """The setting `language_model_opts`. What is None is chosen on dev.

    Attributes:
        weight: The factor of the language model's log-probability.
        bonus: What each of the recogniser's symbols adds to a score, in nats.
        rescore: Whether it only ranks the finished beam, even if it could join the search.
    """

    weight: NonNegative | None = None
    bonus: float | None = None
    rescore: bool = False

    @classmethod
    def from_settings(cls, settings: Settings) -> "PriorOptions":
        if settings.language_model_opts and not settings.language_model:
            raise ConfigError("language_model", "is missing; name the run of a language model")
        return cls(**check_options(cls, settings.language_model_opts or {}, "language_model_opts"))


class Prior:
    """A language model for which each transcript is a line. It is a `SymbolModel` if it `joins`.

    Args:
        predictor: That of the language model.
        symbols: The recogniser's vocabulary.
        may_join: Whether the search can take it in.

    Attributes:
        ids: If it joins, its id for each of the recogniser's symbols, and then for a line's end.
        line_end: What follows a transcript, unless the model adds an end of its own.
        max_steps: After so many symbols it starts afresh, since its positions have run out.
    """

    def __init__(self, predictor: Predictor, symbols: Vocabulary, may_join: bool) -> None:
        self.predictor = predictor
        self.vocabulary = predictor.vocabularies["data"]
        self.line_end = "\n" if self.vocabulary.end_id is None else ""
        network = predictor.network
        self.max_steps = network.most_steps(network.nodes, _UNLIMITED)
        self._has_limit = self.max_steps < _UNLIMITED
        is_pretrained = bool(predictor.preprocessor.max_length)

        self.ids = None
        if may_join and not is_pretrained:  # Each hypothesis would have such a model's full caches.
            self.ids = _shared_ids(symbols, self.vocabulary)
        if not self.joins:
            if self._has_limit and not is_pretrained:  # A pretrained model slides along a text.
                problem = f"has positions for {self.max_steps:,} symbols, too few for a long text"
                fix = "use a recurrent model, or one with `rotary` positions"
                raise ConfigError("language_model", f"{problem}; {fix}")
            # Making the signatures checks the layers, which no graph can do.
            self._token_scores = predictor.signatures["token_scores"]
        empty_pass = Pass(network, Outputs({}), {})
        self._stepper = Stepper(empty_pass, network.nodes, network.objective.main, "data:data")

    @property
    def joins(self) -> bool:
        return self.ids is not None

    def lite_settings(self) -> dict[str, Any]:
        ids = None if self.ids is None else self.ids.tolist()
        return {"ids": ids, "line_end": self.line_end, "max_steps": self.max_steps}

    def log_probs(self, texts: Tensor) -> Tensor:
        """Returns the log-probability [N] of each transcript, with its end."""
        scores = self._token_scores(text=texts + self.line_end)
        log_probs = tf.maximum(scores["token_log_probs"], LOWEST_LOG_PROB)
        return tf.reduce_sum(log_probs, axis=1)

    def start(self, rows: Tensor) -> tuple[Tensor, Nest]:
        start_ids = tf.fill([rows], self.vocabulary.start_id)
        return self._predicted(self._stepper.start(start_ids, full=True))

    def advance(self, state: Nest, ids: Tensor, lengths: Tensor) -> tuple[Tensor, Nest]:
        own_ids = tf.gather(self.ids, ids)
        state = self._stepper.advance(Notes(*state), own_ids, self._stepper.context).state
        if self._has_limit:
            fresh = self._stepper.start(own_ids, full=True)
            state = choose(lengths % self.max_steps == 0, fresh, state)
        return self._predicted(state)

    def _predicted(self, state: Any) -> tuple[Tensor, Nest]:
        logits, notes = self._stepper.predict(state, self._stepper.context)
        log_probs = tf.gather(tf.nn.log_softmax(logits), self.ids, axis=1)
        return tf.maximum(log_probs, LOWEST_LOG_PROB), tuple(notes)


def _shared_ids(symbols: Vocabulary, own: Vocabulary) -> np.ndarray | None:
    """Returns the ids in `own` of all `symbols` and of a line feed, if both split a text alike."""
    if own.unit != "byte" and own.digest() != symbols.digest():
        return None
    ids = own.lookup([*symbols.symbols, b"\n"])
    return ids if np.all(ids >= 0) else None
