"""Checks a data set's `max_length` in pieces, and reports the texts that it cuts."""

import numpy as np

from tfseq.core.errors import ConfigError
from tfseq.core.logs import log
from tfseq.preprocess.base import Preprocessor
from tfseq.preprocess.texts import TextPieces
from tfseq.sources.encoding import EncodedCorpus


def check_max_length(max_length: int | None, preprocessor: TextPieces) -> None:
    """Refuses more pieces than the pretrained model has positions for."""
    positions = preprocessor.framing.max_length
    if max_length and max_length > positions:
        problem = f"is {max_length:,}, but the model takes {positions:,} pieces; lower it"
        raise ConfigError("train.max_length", problem)


def report_cut_texts(inputs: EncodedCorpus, preprocessor: Preprocessor, key: str) -> None:
    if not isinstance(preprocessor, TextPieces):
        return
    cut = inputs.notes["cut"][inputs.part.chosen]
    if not cut.any():
        return
    limit = preprocessor.max_length
    problem = f"{np.count_nonzero(cut):,} of {len(cut):,} texts are cut to {limit} pieces"
    problem += f", and lose {cut.sum():,} in all"
    if preprocessor.window:
        problem += "; for more, set train.window and train.max_length"
    elif limit < preprocessor.framing.max_length:
        problem += "; raise train.max_length"
    log.warning("%s: %s", key, problem)
