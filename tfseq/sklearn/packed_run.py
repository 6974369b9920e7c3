"""Keeps a trained run in memory, so that it needs no folder and can be pickled."""

import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from tfseq import api
from tfseq.config.loader import plain
from tfseq.core.logs import console_log
from tfseq.runs.checkpoint import FROZEN_KEY, read_checkpoint, write_checkpoint
from tfseq.runs.directory import RunDirectory
from tfseq.runs.trained import find_trained

_TEXTS_PER_CALL = 1024  # An answer may list every class, so not all answers are held at once.


class PackedRun:
    """The files that prediction needs: the settings, the vocabularies and the best weights.

    It leaves out the optimizer's state, and the logs and reports, which quote the training data.
    The network is built at the first prediction, and is no part of a pickle.

    Args:
        config: That of a run which has finished.
        settings: The overrides under which its config file runs.

    Attributes:
        task_state: What the task has fitted on held-out texts.
    """

    def __init__(self, config: api.Config, settings: Mapping[str, Any]) -> None:
        self._files = _prediction_files(RunDirectory(str(config.model)))
        self.task_state = find_trained("best", RunDirectory(str(config.model)), "model").task_state
        self._verbosity = config.log_verbosity
        self._config_file: _ConfigFile | None = None
        if config.own_classes and config.config_file:
            self._config_file = _ConfigFile(Path(config.config_file), settings)
        self._run: api.Run | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_run": None}

    def predict(self, records: list[dict[str, str]], **options: Any) -> Iterator[dict[str, Any]]:
        """Yields the answer of `Run.predict`, with these options, for each record."""
        for start in range(0, len(records), _TEXTS_PER_CALL):
            rows = [tuple(record.items()) for record in records[start : start + _TEXTS_PER_CALL]]
            # A row's place in its batch can move the last bit of a result. scikit-learn expects the
            # same bits in any order, so the distinct rows are always answered in sorted order.
            distinct = sorted(set(rows))
            with console_log(self._verbosity, always=False):
                answers = self._opened().predict([dict(row) for row in distinct], **options)
            answer_by_row = dict(zip(distinct, answers, strict=True))
            for row in rows:
                yield answer_by_row[row]

    def evaluate(self, records: list[dict[str, Any]]) -> dict[str, Any]:
        """Returns the metrics of `Run.evaluate`. That needs a cache, so the run is opened anew."""
        folder = tempfile.TemporaryDirectory(prefix="tfseq-")
        with folder, console_log(self._verbosity, always=False):
            return self._open_in(Path(folder.name)).evaluate(records)

    def _opened(self) -> api.Run:
        if self._run is None:
            with tempfile.TemporaryDirectory(prefix="tfseq-") as folder:
                self._run = self._open_in(Path(folder))
        return self._run

    def _open_in(self, folder: Path) -> api.Run:
        run = folder / "run"
        for name, content in self._files.items():
            (run / name).parent.mkdir(parents=True, exist_ok=True)
            (run / name).write_bytes(content)
        if self._config_file:
            self._config_file.register_classes(folder)
        return api.load_run(run, "last", {"cache_dir": folder / "cache"})


class _ConfigFile:
    """A config file that defines layers or losses, without which its run does not open."""

    def __init__(self, path: Path, settings: Mapping[str, Any]) -> None:
        self._path = str(path)
        self._source = path.read_bytes()
        self._settings = plain(settings, "settings")

    def register_classes(self, folder: Path) -> None:
        """Runs the file. If it is gone or was edited, a copy in `folder` runs in its place."""
        path = Path(self._path)
        if not path.is_file() or path.read_bytes() != self._source:
            path = folder / "config.py"
            path.write_bytes(self._source)
        api.load_config(path, self._settings)


def _prediction_files(run: RunDirectory) -> dict[str, bytes]:
    """Returns a run directory by file name, whose only checkpoint has the best weights alone."""
    files = {path.name: path.read_bytes() for path in run.path.glob("*.json")}
    best = find_trained("best", run, "model")
    record = dict(read_checkpoint(best.origin, ()).record)
    del record["members"]  # It lists the old file's contents, and the new file gets its own.
    record.pop(FROZEN_KEY, None)  # The new file has the frozen weights too.
    weights_alone = run.path / "weights.npz"
    write_checkpoint(weights_alone, record, {"weights": best.weights})
    files[str(best.origin.relative_to(run.path))] = weights_alone.read_bytes()
    return files
