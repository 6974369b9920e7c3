"""A pretrained language model, whose learned positions end, on texts of any length."""

import tensorflow as tf

from tfseq.core.structs import Batch, State, Tensor
from tfseq.network.model import Network
from tfseq.network.sampling import Controls, drawer
from tfseq.preprocess.running_text import RunningText
from tfseq.serving.groups import PRETRAINED_GROUP_STEPS, Outputs, in_groups
from tfseq.tasks.text_model import LAST, TextModel

_SCALAR = tf.TensorShape([])
_VECTOR = tf.TensorShape([None])


class SlidingModel(TextModel):
    """Predicts each symbol from a window of those before it; see preprocess/context.py.

    Scoring and sampling slide. `start` and `step` refuse to go past the first window.
    """

    slides = True

    def __init__(self, network: Network, preprocessor: RunningText) -> None:
        super().__init__(network, preprocessor)
        self._room = preprocessor.context.room
        self._stride = preprocessor.context.stride
        self._framed = preprocessor.context.framed

    def _num_slides(self, position: Tensor) -> Tensor:
        """Returns how often the window has slid when the symbol at `position` is predicted."""
        excess = tf.maximum(position - self._room, 0)
        return (excess + self._stride - 1) // self._stride

    # Reading.

    def log_probs(self, ids: tf.RaggedTensor) -> Tensor:
        """Runs each window as a row, and then picks each symbol's score from its own window."""
        lengths = ids.row_lengths()
        # Window 0 of a text predicts its first symbol. Window 1 is needed from the second on.
        window_counts = tf.minimum(lengths, 2) + self._num_slides(lengths - 1)
        window_numbers = tf.ragged.range(window_counts)
        windows = self._cut_windows(ids, window_numbers)
        outputs = in_groups(
            self._score_windows, {"data": windows}, windows.row_lengths(), PRETRAINED_GROUP_STEPS
        )

        positions = tf.ragged.range(lengths).values
        num_slides = self._num_slides(positions)
        first_rows = tf.gather(window_numbers.row_starts(), ids.value_rowids())
        rows = first_rows + tf.minimum(positions, 1) + num_slides
        columns = positions - num_slides * self._stride
        if not self._framed:
            columns = tf.maximum(columns - 1, 0)
        return tf.gather_nd(outputs["log_probs"], tf.stack([rows, columns], axis=1))

    def _cut_windows(
        self, ids: tf.RaggedTensor, window_numbers: tf.RaggedTensor
    ) -> tf.RaggedTensor:
        """Returns a row for each window: its symbols, and one more as the last target."""
        start_ids = tf.fill([ids.nrows(), 1], self.vocabulary.start_id)
        texts = tf.concat([start_ids, ids], axis=1)
        text_numbers = window_numbers.value_rowids()
        is_first = window_numbers.values == 0
        later_offsets = 1 + (window_numbers.values - 1) * self._stride  # After the start symbol.
        offsets = tf.where(is_first, tf.zeros_like(later_offsets), later_offsets)
        sizes = tf.cast(tf.where(is_first, 2, self._room + 1), tf.int64)
        starts = tf.gather(texts.row_starts(), text_numbers) + offsets
        ends = tf.minimum(starts + sizes, tf.gather(texts.row_limits(), text_numbers))
        places = tf.ragged.range(starts, ends)
        if self._framed:  # Place 0 holds a start symbol, which the first window has already.
            counts = tf.cast(~is_first, tf.int64)
            zeros = tf.zeros([tf.reduce_sum(counts)], tf.int64)
            places = tf.concat([tf.RaggedTensor.from_row_lengths(zeros, counts), places], axis=1)
        return tf.gather(texts.values, places)

    def _score_windows(self, windows: Batch) -> Outputs:
        """Returns `log_probs` [B, T], in which column t belongs to a row's symbol t + 1."""
        ids = windows.values["data"]
        lengths = tf.maximum(windows.lengths["data"] - 1, 0)  # The last symbol is only a target.
        logits = self.run_network(ids, lengths, {}).logits[self.network.objective.main]
        targets = tf.roll(ids, shift=-1, axis=1)
        return {"log_probs": -tf.nn.sparse_softmax_cross_entropy_with_logits(targets, logits)}

    def read(self, ids: tf.RaggedTensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """A text's first symbol is not scored, but takes the start symbol's place in the state."""
        if self._framed:
            return super().read(ids, state)
        begins = self.is_at_start(state) & (ids.row_lengths() > 0)
        first_ids = tf.cast(ids.to_tensor(shape=[None, 1])[:, 0], tf.float32)
        state = tf.where(begins[:, None], self.state_after(first_ids), state)
        starts = tf.where(begins, ids.row_starts() + 1, ids.row_starts())
        other_ids = tf.gather(ids.values, tf.ragged.range(starts, ids.row_limits()))
        return super().read(other_ids, state)

    def steps_to_predict(self, text: Tensor, state: Tensor | None) -> Tensor:
        """It is one step less where a first symbol replaces the start symbol."""
        steps = super().steps_to_predict(text, state)
        if self._framed:
            return steps
        replaces_start = steps > 1
        if state is not None:
            replaces_start &= self.is_at_start(state)
        return tf.where(replaces_start, steps - 1, steps)

    # Sampling.

    def generate(
        self, prompts: tf.RaggedTensor, length: Tensor, uniform: Tensor, controls: Controls
    ) -> Tensor:
        """Goes row by row, so that each cache is only as long as its row's context."""

        def has_more(row: Tensor, drawn: Tensor) -> Tensor:
            return row < tf.size(length)

        def next_row(row: Tensor, drawn: Tensor) -> tuple[Tensor, Tensor]:
            row_controls = Controls(*(values[row][None] for values in controls))
            ids = self._generate_row(prompts[row], length[row], uniform[row], row_controls)
            return row + 1, tf.concat([drawn, ids], 0)

        initial = (tf.constant(0), tf.zeros([0], tf.int32))
        with self.network.tables_read():
            _, drawn = tf.while_loop(
                has_more, next_row, initial, (_SCALAR, _VECTOR), parallel_iterations=1
            )
        return drawn

    def _generate_row(
        self, prompt: Tensor, length: Tensor, uniform: Tensor, controls: Controls
    ) -> Tensor:
        """Returns the ids [length] that follow a prompt [P], one window after another."""
        prompt_length = tf.size(prompt)
        end = prompt_length + length
        uniform_by_position = tf.cast(tf.pad(uniform, [[prompt_length, 0]]), tf.float64)

        def has_more(text: Tensor) -> Tensor:
            return tf.size(text) < end

        def next_window(text: Tensor) -> list[Tensor]:
            return [self._fill_window(text, end, uniform_by_position, controls)]

        [text] = tf.while_loop(has_more, next_window, [prompt], [_VECTOR])
        return text[prompt_length:]

    def _fill_window(
        self, text: Tensor, end: Tensor, uniform: Tensor, controls: Controls
    ) -> Tensor:
        """Extends ids [T] until the window has to slide, or there are `end` of them."""
        size = tf.size(text)
        window_start = self._num_slides(size) * self._stride
        context = tf.concat([[self.vocabulary.start_id], text[window_start:]], 0)
        window_end = tf.minimum(end, window_start + self._room + 1)
        if not self._framed:  # Only an empty text has the start symbol, and gets one symbol by it.
            context = context[tf.minimum(size, 1) :]
            window_end = tf.where(size > 0, window_end, 1)
        shapes = {LAST: _VECTOR} | {key: spec.shape for key, spec in self.growing_specs().items()}
        draw = drawer(len(self.vocabulary), controls)

        def with_shapes(state: State) -> State:
            return {key: tf.ensure_shape(state[key], shape) for key, shape in shapes.items()}

        def has_more(text: Tensor, state: State) -> Tensor:
            return tf.size(text) < window_end

        def next_symbol(text: Tensor, state: State) -> tuple[Tensor, State]:
            state = with_shapes(self.draw_symbol(state, draw, uniform[tf.size(text)][None, None]))
            return tf.concat([text, state[LAST]], 0), state

        state = with_shapes(self._prefill(context))
        text, _ = tf.while_loop(has_more, next_symbol, (text, state), (_VECTOR, shapes))
        return text

    def _prefill(self, context: Tensor) -> State:
        """Returns one row's state after the ids `context` [T], with compact caches."""
        num_read = tf.size(context) - 1  # The last symbol is read by the next step.
        outputs = self.run_network(context[None], num_read[None], {}, compact=True)
        return {LAST: context[-1:]} | {key: outputs.state[key] for key in self.growing_specs()}
