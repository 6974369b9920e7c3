"""A pretrained language model, whose learned positions end, on texts of any length."""

from typing import Any

import tensorflow as tf

from tfseq.core.structs import Batch, State, Tensor
from tfseq.network.sampling import Controls, drawer
from tfseq.serving.groups import PRETRAINED_GROUP_STEPS, in_groups
from tfseq.tasks.text_model import LAST, TextModel


class SlidingModel(TextModel):
    """The first symbol of a text follows the start symbol. Later ones see only the text.

    Symbol t sees those from s(t) on. That is 0 until the window of W symbols is full, and then
    moves on by W / 2 at a time. Only `start` and `step` refuse to go past the window.
    """

    def __init__(self, *given: Any) -> None:
        super().__init__(*given)
        self._window: int = self.preprocessor.max_length or 0
        self._stride = self._window // 2

    def _slides(self, t: Tensor) -> Tensor:
        """Returns s(t), in strides."""
        return tf.maximum(-((self._window - t) // self._stride), 0)

    def log_probs(self, ids: Tensor) -> Tensor:
        """Runs each window as a row, with its targets, after a row for the text's first symbol."""

        def run(rows: Batch) -> dict[str, Tensor]:
            ids = rows.values["data"]
            batch = Batch({"data": ids}, {"data": tf.maximum(rows.lengths["data"] - 1, 0)})
            logits = self.network.run(batch, {}, keep_all=True).whole.logits
            logits, targets = logits[self.network.objective.main], tf.roll(ids, -1, 1)
            return {"each": -tf.nn.sparse_softmax_cross_entropy_with_logits(targets, logits)}

        sizes = ids.row_lengths()
        begun = tf.concat([tf.fill([ids.nrows(), 1], self.vocabulary.start_id), ids], 1)
        rows = tf.ragged.range(tf.minimum(sizes, 2) + self._slides(sizes - 1))
        owners = rows.value_rowids()
        offsets = tf.where(rows.values > 0, 1 + (rows.values - 1) * self._stride, 0)
        first = tf.gather(begun.row_starts(), owners) + offsets
        ends = first + tf.where(rows.values > 0, tf.constant(self._window + 1, tf.int64), 2)
        places = tf.ragged.range(first, tf.minimum(ends, tf.gather(begun.row_limits(), owners)))
        windows = tf.gather(begun.values, places)
        costs = windows.row_lengths()
        each = in_groups(run, {"data": windows}, costs, PRETRAINED_GROUP_STEPS)["each"]
        t = tf.ragged.range(sizes).values
        row = tf.gather(rows.row_starts(), ids.value_rowids()) + tf.minimum(t, 1) + self._slides(t)
        column = tf.maximum(t - 1 - self._slides(t) * self._stride, 0)
        return tf.gather_nd(each, tf.stack([row, column], 1))

    def read(self, ids: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """A text's first symbol takes the place of the start symbol in the state."""
        begins = (state[:, -1] <= 0) & (ids.row_lengths() > 0)
        fresh = self.pack_start(tf.cast(ids.to_tensor(shape=[None, 1])[:, 0], tf.float32))
        later = tf.ragged.range(ids.row_starts() + tf.cast(begins, tf.int64), ids.row_limits())
        return super().read(tf.gather(ids.values, later), tf.where(begins[:, None], fresh, state))

    def steps(self, scored: bool, inputs: dict[str, Tensor]) -> Tensor | None:
        """Scoring and sampling slide. Otherwise a first symbol replaces the start symbol."""
        if scored or "length" in inputs:
            return None
        steps: Tensor = super().steps(scored, inputs)
        fresh = inputs["state"][:, -1] <= 0 if "state" in inputs else True
        return steps - tf.cast((steps > 1) & fresh, tf.int32)

    def continued(self, ids: Tensor, length: Tensor, uniform: Tensor, controls: Controls) -> Tensor:
        """Goes row by row, with a cache that is only as long as the row's context."""

        def row(number: Tensor, found: Tensor) -> tuple[Tensor, Tensor]:
            prompt, own = ids[number], Controls(*(x[number][None] for x in controls))
            numbers = tf.cast(tf.pad(uniform[number], [[tf.size(prompt), 0]]), tf.float64)
            end = tf.size(prompt) + length[number]
            more = lambda text: [self._fill_window(text, end, numbers, own)]  # noqa: E731
            [text] = tf.while_loop(lambda text: tf.size(text) < end, more, [prompt], [vector])
            return number + 1, tf.concat([found, text[tf.size(prompt) :]], 0)

        vector, loop = tf.TensorShape([None]), (tf.constant(0), tf.zeros([0], tf.int32))
        shapes = tf.TensorShape([]), vector
        with self.network.tables_read():
            return tf.while_loop(lambda n, _: n < tf.size(length), row, loop, shapes, 1)[1]

    def _fill_window(
        self, text: Tensor, end: Tensor, uniform: Tensor, controls: Controls
    ) -> Tensor:
        """Extends ids [T] until the window has to slide, or there are `end` of them."""
        size = tf.size(text)
        first = self._slides(size) * self._stride
        context = tf.concat([[self.vocabulary.start_id], text], 0)[first + tf.minimum(size, 1) :]
        end = tf.where(size > 0, tf.minimum(end, first + self._window + 1), 1)
        read = tf.size(context) - 1
        done = self.network.run(
            Batch({"data": context[None]}, {"data": read[None]}), {}, keep_all=True
        )
        state, shapes = {LAST: context[-1:]}, {LAST: tf.TensorShape([None])}
        for memory in self.network.memories.values():
            state |= memory.trimmed({key: done.whole.state[key] for key in memory.specs}, read)
            shapes |= {key: x.shape for key, x in (memory.specs | memory.parts).items()}

        def extend(text: Tensor, state: State) -> tuple[Tensor, State]:
            state = self.extended(state, draw, uniform[tf.size(text)][None, None])
            state = {key: tf.ensure_shape(state[key], shapes[key]) for key in shapes}
            return tf.concat([text, state[LAST]], 0), state

        draw = drawer(len(self.vocabulary), controls)
        state = {key: tf.ensure_shape(x, shapes[key]) for key, x in state.items()}
        invariants = tf.TensorShape([None]), shapes
        return tf.while_loop(
            lambda text, _: tf.size(text) < end, extend, (text, state), invariants
        )[0]
