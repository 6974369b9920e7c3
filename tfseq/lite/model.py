"""The model that `load` gives."""

import os
from pathlib import Path

from tfseq.answers.model import AnsweringModel, StrPath
from tfseq.core.errors import ConfigError, show
from tfseq.lite.folder import find_export, open_predictor
from tfseq.lite.predictor import LitePredictor
from tfseq.lite.signature import Signature
from tfseq.serving.answerer import Answerer


def load(path: StrPath, threads: int = 1) -> "Model":
    """Opens a light export, or the latest one in a folder of versions.

    Args:
        threads: How many threads share the work of one call.
    """
    if not isinstance(path, str | os.PathLike):
        raise ConfigError("path", f"expected the folder of an export, got {show(path)}")
    if not isinstance(threads, int) or isinstance(threads, bool) or threads < 1:
        raise ConfigError("threads", f"expected a whole number of at least 1, got {show(threads)}")
    folder = find_export(Path(path).expanduser())
    return Model(open_predictor(folder, threads), folder)


class Model(AnsweringModel):
    """Answers as the `Run` that was exported does. Any number of threads may call it.

    Attributes:
        path: The export's folder.
        task: The name of its task, such as "classifier".
        int8: Whether its weights have 8 bits.
        signatures: By name, the signatures that the run's SavedModel has.
    """

    def __init__(self, predictor: LitePredictor, path: Path) -> None:
        self._predictor = predictor
        self.path = path
        self.task: str = predictor.manifest["task"]
        self.int8: bool = predictor.manifest["int8"]
        self.signatures = {name: Signature(predictor, name) for name in predictor.signatures}

    @property
    def _answerer(self) -> Answerer:
        return self._predictor
