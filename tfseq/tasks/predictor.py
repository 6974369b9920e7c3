"""What `tfseq-predict`, `Run.predict` and the export ask of a trained model."""

import functools
import itertools
import json
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, ClassVar, TypeVar

import numpy as np
import tensorflow as tf

from tfseq.core.errors import ConfigError, DataError, TooLong, length_errors, show
from tfseq.core.structs import Batch, Tensor
from tfseq.formats.detect.columns import text_keys
from tfseq.formats.detect.header import LABEL
from tfseq.formats.detect.header import TEXT as TEXT_NAMES
from tfseq.formats.files import STDIN
from tfseq.formats.labelled import PAIR_MARK
from tfseq.formats.records import fields_of
from tfseq.formats.table import Role
from tfseq.formats.text import MAX_LINE_BYTES
from tfseq.formats.texts import TextOptions, input_files, read_texts
from tfseq.losses.base import Head
from tfseq.network.calls import Pass
from tfseq.network.model import Network
from tfseq.tasks.decisions import Decisions
from tfseq.tasks.flags import Flags
from tfseq.tasks.limits import Faults, too_many_bytes
from tfseq.vocab.base import Vocabularies

T = TypeVar("T")
R = TypeVar("R")
Reading = Mapping[str, Any]
Answer = dict[str, Any]
Size = Callable[[Any], int]
Requests = dict[str, dict[str, np.ndarray]]  # By signature and input.

_WINDOW = 32  # Batches that are sorted together.
_SIZE_PER_ROW = 2048  # A longer input takes the place of several.
TEXT = tf.TensorSpec([None], tf.string, "text")


class Predictor:
    """Needs only what a run directory holds. Subclasses define the signatures and `predict`.

    `reading` has the training data's options for reading input, such as "encoding".
    """

    flags: ClassVar[type[Flags]] = Flags  # The flags of `tfseq-predict` that apply.
    text_names: ClassVar[str] = TEXT_NAMES  # A pattern for the names of the column that it reads.
    most_bytes: ClassVar[int] = MAX_LINE_BYTES  # Of one text.
    stepwise: ClassVar[bool] = False  # Whether it carries state from one call to the next.
    finds_tables: ClassVar[bool] = True  # If not, its input is a table only where a flag says so.
    takes_tokens: ClassVar[bool] = False  # If not, a list is a row, as in its training data.

    def __init__(
        self, network: Network, vocabularies: Vocabularies, reading: Reading, decisions: Decisions
    ) -> None:
        self.network, self.vocabularies, self.reading = network, vocabularies, reading
        self.decisions = decisions

    @functools.cached_property
    def signatures(self) -> dict[str, Any]:
        """The functions to export, each with an input signature and a dict as result."""
        return self.make_signatures()

    def make_signatures(self) -> dict[str, Any]:
        raise NotImplementedError

    def faults(self, signature: str, inputs: dict[str, Tensor]) -> Faults:
        """Finds the rows of a request on which the signature would fail."""
        texts = [inputs[key] for key in ("text", "text_pair") if key in inputs]
        if not texts or texts[0].dtype != tf.string or texts[0].shape.rank != 1:
            return {}
        joined = tf.strings.join(texts, f" {PAIR_MARK} ")
        return too_many_bytes(tf.strings.length(joined), self.most_bytes)

    def steps(self, signature: str, inputs: dict[str, Tensor], key: str) -> Tensor | None:
        """Returns the steps [B] of a data key that rows without `faults` take, if it is read.

        It is asked only where a layer limits them.
        """
        return None

    def example_requests(self) -> Requests:
        """Returns inputs for each signature, on which an export is verified."""
        raise NotImplementedError

    def predict(self, flags: Any, path: Path, batch_size: int) -> Iterator[bytes]:
        """Yields what `tfseq-predict` prints for each input, without the last line feed."""
        raise NotImplementedError

    def answers(self, inputs: Iterable[tuple[str, Any]], batch_size: int) -> Iterator[Answer]:
        """Yields the outputs of `serving_default` as Python values, for (place, input) pairs."""

        def run(texts: list[bytes]) -> Iterator[dict[str, Any]]:
            return self.rows(self.signatures["serving_default"](*self.request(texts)))

        return in_batches(run, self.given_texts(inputs), batch_size, lambda x: 4 * len(x))

    def request(self, texts: list[bytes]) -> list[Tensor]:
        """Returns the inputs of `serving_default`."""
        return [tf.constant(texts)]

    def given_texts(self, inputs: Iterable[tuple[str, Any]]) -> Iterator[bytes]:
        return (self.checked_text(self.text_of(x, place), place) for place, x in inputs)

    def text_of(self, given: Any, place: str) -> bytes:
        """Takes a string, a record that has one, or a list of tokens if it `takes_tokens`."""
        if isinstance(given, list) and len(given) > 1 and not self.takes_tokens:
            problem = f"{show(given)} has {len(given)} parts, and one may be the answer"
            raise DataError(place, f"{problem}; give the text alone as a string, or a record")
        cells = self.cells_of(given, place)
        parts = [part for cell in cells for part in (cell if isinstance(cell, list) else [cell])]
        if not all(isinstance(part, str) for part in parts):
            raise DataError(place, f"expected a string, got {show(given)}")
        return " ".join(parts).encode(errors="replace")

    def cells_of(self, given: Any, place: str) -> list[Any]:
        """Returns what the model reads of a record. Anything else stands for itself."""
        if not isinstance(given, dict):
            return [given]
        given = fields_of(given)
        names, cells = list(map(str, given)), list(given.values())
        alone = len(names) == 1 and not re.fullmatch(LABEL, names[0])
        if not (columns := [0] if alone else text_keys(names, self.role(None))):
            raise DataError(
                place, f"cannot tell which of {show(names)} is the text; pass that column"
            )
        return ["" if cells[n] is None else cells[n] for n in columns]

    def rows(self, outputs: dict[str, Tensor]) -> Iterator[dict[str, Any]]:
        """Splits a batch of outputs into rows of Python values. A head's length cuts it."""
        objective = self.network.objective
        ends = sorted(map(objective.suffix, objective.terms), key=len, reverse=True)
        length_of = {name: "length" + next(filter(name.endswith, ends)) for name in outputs}
        for values in zip(*(_plain(x.numpy().tolist()) for x in outputs.values()), strict=True):
            row = dict(zip(outputs, values, strict=True))
            yield {k: x[: row.get(length_of[k])] if type(x) is list else x for k, x in row.items()}

    def checked_text(self, text: bytes, place: str) -> bytes:
        """Returns a text for `serving_default`, or raises DataError if it is past a limit."""
        if len(text) > MAX_LINE_BYTES:
            raise DataError(place, f"is longer than {MAX_LINE_BYTES >> 20} MiB; split it")
        return text

    def texts(self, flags: Flags, path: Path) -> Iterator[bytes]:
        """Yields each text of the input of `tfseq-predict`."""
        target, kind = self.vocabularies["classes"], flags.format
        if not kind and flags.column is None:
            by_file = target.columns.get("folders") and path != STDIN and not path.is_file()
            if by_file and input_files(path) != [path]:
                kind = "files"
            elif not self.finds_tables:
                kind = "text"
        elif flags.column is not None and kind not in (None, "table"):
            raise ConfigError("--column", "needs a table; remove it, or remove --format")
        labels = set(target.names()) if target.unit == "label" else ()
        reading = self.reading.get("encoding", "utf-8"), self.reading.get("separator")
        found = read_texts(path, TextOptions(kind, self.role(flags.column), *reading, labels))
        return (self.checked_text(text.encode(), place) for place, text in found)

    def role(self, column: str | None) -> Role:
        """Describes the column that the model reads, given --column."""
        trained = self.vocabularies["classes"].columns.get("text", ()) if column is None else ()
        return Role("--column", column_of(column), self.text_names, trained)

    def heads(self, values: dict[str, Tensor], lengths: dict[str, Tensor]) -> dict[str, Head]:
        return self.known_heads(self.passed(values, lengths))

    def passed(self, values: dict[str, Tensor], lengths: dict[str, Tensor]) -> Pass:
        """Runs the network on inputs alone."""
        batch = Batch({key: x for key, x in values.items() if key in self.network.data}, lengths)
        return self.network.run(batch, {})

    def known_heads(self, done: Pass) -> dict[str, Head]:
        """Rules out the classes that a wide output layer has beyond its target's."""
        heads = self.network.heads(done)
        for name, head in heads.items():
            term, ids = self.network.objective.terms[name], np.arange(head.logits.shape[-1])
            known = len(self.vocabularies.get(term.target, ())) or head.target.width
            of_the_loss = term.loss.width(head.target) - head.target.width  # Such as a blank.
            spare = (ids >= known) & (ids < len(ids) - of_the_loss)
            if head.target.is_ids and spare.any():
                heads[name] = head._replace(logits=tf.where(spare, -1e30, head.logits))
        return heads

    def decoded(self, heads: dict[str, Head]) -> dict[str, Tensor]:
        """Returns what each loss decodes, with blanks at padding, and the `length` of sequences.

        Ids that have a vocabulary become `labels`. Names end as those of the metrics do.
        """
        found, objective = dict[str, Tensor](), self.network.objective
        for layer, head in heads.items():
            own, target = objective.terms[layer].loss.decode(head), objective.terms[layer].target
            if "ids" in own and target in self.vocabularies:
                own["labels"] = tf.gather(self.vocabularies[target].symbols, own.pop("ids"))
            if head.mask is not None:
                length = own.pop("length", tf.math.count_nonzero(head.mask, 1, dtype=tf.int32))
                for name, x in own.items():
                    real = tf.sequence_mask(length, tf.shape(x)[1])
                    real = real[(...,) + (None,) * (x.shape.rank - 2)]
                    own[name] = tf.where(real, x, tf.zeros([], x.dtype))
                own["length"] = length
            found |= {name + objective.suffix(layer): x for name, x in own.items()}
        return found


def column_of(flag: str | None) -> str | int | None:
    return int(flag) if flag and re.fullmatch(r"-?\d+", flag) else flag


def json_line(answer: Answer) -> bytes:
    """JSON has no infinity, so that becomes null."""
    return json.dumps(_plain(answer, finite=True), ensure_ascii=False).encode()


def strings(*texts: bytes | str) -> np.ndarray:
    return np.array([x.encode() if isinstance(x, str) else x for x in texts], object)


def _plain(value: Any, finite: bool = False) -> Any:
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list | tuple):
        return [_plain(item, finite) for item in value]
    if isinstance(value, dict):
        return {key: _plain(item, finite) for key, item in value.items()}
    if finite and isinstance(value, float) and not math.isfinite(value):
        return None
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def in_batches(
    run: Callable[[list[T]], Iterable[R]], inputs: Iterable[T], batch_size: int, size: Size
) -> Iterator[R]:
    """Yields `run`'s result for each input, in the inputs' order. Batches of 1 do not wait."""

    def answer(chosen: list[int]) -> list[R]:
        try:
            with length_errors(f"input {chosen[0]:,}"):
                return list(run([window[n] for n in chosen]))
        except TooLong:
            if len(chosen) == 1:
                raise
            return [answer([n])[0] for n in chosen]  # To find out which it is.

    numbered, count = enumerate(inputs, 1), batch_size * _WINDOW if batch_size > 1 else 1
    while window := dict(itertools.islice(numbered, count)):
        order = sorted(window, key=lambda n: -size(window[n]))
        results: dict[int, R] = {}
        while (done := len(results)) < len(order):
            rows = batch_size * _SIZE_PER_ROW // max(_SIZE_PER_ROW, size(window[order[done]]))
            chosen = order[done : done + max(1, rows)]
            results.update(zip(chosen, answer(chosen), strict=True))
        yield from (results[n] for n in window)
