"""The methods with which a trained model answers in Python, from a run or from a light export."""

import contextlib
import glob
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from tfseq.answers.flags import PromptName
from tfseq.core.errors import ConfigError, DataError, memory_errors, show, unknown
from tfseq.core.logs import console_log
from tfseq.core.options import Positive, check_value
from tfseq.formats.objects import plain
from tfseq.serving.answer_files import check_output, write_answers
from tfseq.serving.answerer import Answerer
from tfseq.serving.answering import answer_file, answer_objects
from tfseq.serving.flags import Flags, checked_flags
from tfseq.serving.text_input import Inputs

StrPath = str | os.PathLike[str]

_SINGLE_INPUT = "is a single input; put it in a list"


class AnsweringModel:
    """The base of `Run`, and of the model that `tfseq_lite.load` gives."""

    @property
    def _answerer(self) -> Answerer:
        raise NotImplementedError

    def predict(
        self, texts: Any, batch_size: int = 64, *, output: StrPath | None = None, **options: Any
    ) -> Any:
        """Returns a dict for each input, with the outputs of the export's `serving_default`.

        A language model that has trained on answers gives what `generate` gives instead.

        Args:
            texts: What training takes: a list of texts, token lists, pairs or records, a table,
                or the path of a file, a folder or a glob.
            output: A .csv, .jsonl or .parquet file. The answers then go there, and its path is
                returned in their place.
            options: The flags of `tfseq-predict`, such as `top_k=3` or `keep=["id"]`.
        """
        answerer = self._answerer
        path = _input_path(texts)
        with api_call():
            flags = _flags(answerer, options, is_for_file=path is not None)
            if path is None:
                rows = answer_objects(answerer, flags, texts, checked_batch_size(batch_size))
            else:
                rows = answer_file(answerer, flags, path, checked_batch_size(batch_size))
            records = (row.record() for row in rows)
            if output is None:
                return list(records)
            if not isinstance(output, str | os.PathLike):
                raise ConfigError("output", f"expected a path, got {show(output)}")
            output = Path(output).expanduser()
            check_output(output, path)
            write_answers(output, records)
            return output

    def score(self, texts: Iterable[Any], batch_size: int = 64) -> list[dict[str, Any]]:
        """Returns the `log_prob`, `tokens` and `token_log_probs` of each text.

        A language model takes texts, and a translator sources with their translations.
        """
        with api_call():
            return list(
                self._method("score")(
                    object_inputs(self._answerer, texts), checked_batch_size(batch_size)
                )
            )

    def spans(self, texts: Iterable[Any], batch_size: int = 64) -> list[dict[str, Any]]:
        """Splits raw texts for a tagger, and returns the `tokens`, `tags` and `spans` of each.

        A span has a `label`, a `text`, and its `start` and `end` in characters.
        """
        with api_call():
            return list(
                self._method("spans")(
                    object_inputs(self._answerer, texts), checked_batch_size(batch_size)
                )
            )

    def vectors(
        self, texts: Iterable[Any], batch_size: int = 64, *, prompt_name: PromptName | None = None
    ) -> np.ndarray:
        """Returns float32 [N, F], the output of the layer `sentence` for each text.

        With "query" or "document" as `prompt_name`, the texts get the model's prompt for those.
        """
        with api_call():
            prompt_name = check_value(prompt_name, PromptName | None, "prompt_name")
            inputs = object_inputs(self._answerer, texts)
            return self._method("vectors")(inputs, checked_batch_size(batch_size), prompt_name)

    def sample(
        self,
        prompt: str = "",
        length: int | None = None,
        temperature: float = 1.0,
        top_k: int = 0,
        top_p: float = 1.0,
        seed: int = 0,
    ) -> str:
        """Returns `prompt`, continued by a language model for `length` symbols (by default 300).

        A translator takes no `length`, and draws a translation of `prompt`.
        """
        options = {"temperature": temperature, "top_k": top_k, "top_p": top_p, "seed": seed}
        if length is not None:
            options["length"] = length
        return self._method("sample")(prompt=prompt, **options)

    def generate(self, prompts: Any, batch_size: int = 64, **options: Any) -> Any:
        """Returns a language model's completion of each prompt: its `text` and `finish_reason`.

        Args:
            prompts: A list of texts, of conversations or of records, a table, or a path.
            options: Those of `predict`, such as `length`, `temperature`, `stop` and `chat`.
        """
        options["generate"] = True
        return self.predict(prompts, batch_size, **options)

    def stream(self, prompt: Any, **options: Any) -> Iterator[str]:
        """Yields the `text` that `generate` gives for one prompt in parts, as it is written."""
        with api_call():
            stream = self._method("stream")
            flags = _flags(self._answerer, options | {"generate": True}, is_for_file=False)
            return stream(flags, plain(prompt))

    def symbols(self, key: str = "classes") -> list[str]:
        """Returns what the ids of a data key stand for: by default, the columns of the output."""
        # The "vocabulary" of floats has no symbols, and is false.
        vocabularies = {name: x for name, x in self._answerer.vocabularies.items() if x}
        if key not in vocabularies:
            raise ConfigError("key", unknown("data key with symbols", key, vocabularies))
        return vocabularies[key].names()

    def _method(self, name: str) -> Any:
        """Returns the answerer's method for one of those above that only some tasks have."""
        if not hasattr(self._answerer, name):
            raise ConfigError(name, "does not apply to this kind of model; call predict")
        return getattr(self._answerer, name)


def object_inputs(answerer: Answerer, texts: Iterable[Any]) -> Inputs:
    """Returns (place, row) for each row of a list or a table, and refuses a bare string."""
    if isinstance(texts, str | bytes):
        raise DataError("texts", _SINGLE_INPUT)
    return answerer.object_rows(texts)


def checked_batch_size(value: int) -> int:
    return check_value(value, Positive, "batch_size")


def _input_path(texts: Any) -> Path | None:
    """Returns None for Python objects. A string must name files, since it may be one text."""
    if isinstance(texts, os.PathLike):
        return Path(texts).expanduser()
    if not isinstance(texts, str | bytes):
        return None
    name = os.path.expanduser(os.fsdecode(texts))
    # A text such as "." or "*" would name every file of the working directory.
    is_like_a_name = re.search(r"\w", name) and "\0" not in name
    if is_like_a_name and (os.path.exists(name) or next(glob.iglob(name, recursive=True), None)):
        return Path(name)
    raise DataError("texts", f"{_SINGLE_INPUT}, or check the path")


def _flags(answerer: Answerer, options: dict[str, Any], is_for_file: bool) -> Flags:
    """Turns the options of `Run.predict` into the task's flags."""
    if "jsonl" in options:
        raise ConfigError("jsonl", "is for the command, since these answers are dicts; remove it")
    chosen = {name: plain(value) for name, value in options.items()}
    for name in ("keep", "stop"):  # These flags can be repeated.
        if isinstance(chosen.get(name), str | int):
            chosen[name] = [chosen[name]]
    if is_for_file:
        chosen["jsonl"] = True
        chosen = answerer.for_file(chosen)
    return checked_flags(answerer.flags, chosen)


@contextlib.contextmanager
def api_call(verbosity: int = 1) -> Iterator[None]:
    """Sets up the log for one call, and reports a lack of memory in one line."""
    with console_log(verbosity, always=False), memory_errors():
        yield
