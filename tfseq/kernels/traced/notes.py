"""Lets a function say what its result means, where its ops would not show that to `reading.py`."""

import contextlib
import contextvars
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

import tensorflow as tf

from tfseq.core.structs import Tensor

Kind = Literal["affine", "attention", "clip_error"]

_is_taking_notes = contextvars.ContextVar("is taking notes", default=False)


class Note(NamedTuple):
    """A call of `Ops.affine`, `attend` in portable.py or `clip_error`, with its arguments."""

    kind: Kind
    arguments: tuple[Any, ...]


def noted(result: Tensor, kind: Kind, *arguments: Any) -> Tensor:
    """Returns `result`. While a step is traced for a program, that carries a Note."""
    if not _is_taking_notes.get() or tf.executing_eagerly():
        return result
    # The copies belong to the step's graph, even where an argument comes from outside it.
    copies = tuple(tf.identity(x) if tf.is_tensor(x) else x for x in arguments)
    result = tf.identity(result)
    result.tfseq_note = Note(kind, copies)
    return result


@contextlib.contextmanager
def taking_notes() -> Iterator[None]:
    token = _is_taking_notes.set(True)
    try:
        yield
    finally:
        _is_taking_notes.reset(token)


def note_of(tensor: Tensor) -> Note | None:
    return getattr(tensor, "tfseq_note", None)
