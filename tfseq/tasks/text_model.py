"""A language model as functions of raw text, which become the signatures of its predictor."""

from collections.abc import Callable

import numpy as np
import tensorflow as tf

from tfseq.answers.flags import MAX_SAMPLE_LENGTH
from tfseq.answers.generation import CHUNK
from tfseq.core.graphs import traced
from tfseq.core.structs import Batch, State, Tensor
from tfseq.network.calls import Outputs, Pass
from tfseq.network.model import Network
from tfseq.network.sampling import Controls, drawer
from tfseq.network.state import choose, pack, packed_size, unpack
from tfseq.network.stepper import Stepper
from tfseq.preprocess.running_text import RunningText
from tfseq.serving.limits import Faults, limited_bytes, refused

# The two entries of a state that belong to no layer.
LAST = "data:data"  # The id of the last symbol, which the network has yet to read.
_BEGUN = "data:begun"  # It is 0 before the text has begun.

_UNLIMITED = 1 << 31

# `verify_steps` reads two chunks, and then single symbols.
_FIRST_CHUNK = 5
_SECOND_CHUNK = 4
_VERIFIED_STEPS = 12

# Maps logits [B, V] and uniform numbers [B, 1] to ids [B]. See `drawer`.
Draw = Callable[[Tensor, Tensor], Tensor]


class TextModel:
    """Scores and continues texts. The batch axis comes first, and rows never affect each other.

    Between calls, a state is packed into one tensor, float32 [B, S]: all layers' states side by
    side, then LAST, and then a flag that the text has begun. So zeros mean the start of a text.

    Attributes:
        slides: Whether scoring and sampling take texts that are longer than `max_steps`.
        specs: The entries of a state, at their full size.
        counters: The entries in which layers with a length limit count their steps.
        state_size: S.
        max_steps: The most symbols that the layers can read of one text.
    """

    slides = False

    def __init__(self, network: Network, preprocessor: RunningText) -> None:
        self.network = network
        self.preprocessor = preprocessor
        self.vocabulary = preprocessor.vocabularies["data"]
        empty_pass = Pass(network, Outputs({}), {})  # No layer runs before the steps.
        self.stepper = Stepper(empty_pass, network.nodes, network.objective.main, LAST)
        self.max_steps = network.most_steps(network.nodes, _UNLIMITED)

        self.specs: dict[str, tf.TensorSpec] = {}
        self.counters = []
        for name, memory in network.memories.items():
            self.specs |= memory.specs
            if memory.counter and network.layers[name].length_limit(True):
                self.counters.append(memory.counter)
        self.specs[LAST] = tf.TensorSpec([None])
        self.specs[_BEGUN] = tf.TensorSpec([None])
        self.state_size = sum(packed_size(spec) for spec in self.specs.values())

        # Most signatures read text, and tracing a deep network for each would take long.
        vector = tf.TensorSpec([None], tf.int32)
        packed = tf.TensorSpec([None, self.state_size])
        self._traced_read = traced(self._read_in_chunks, vector, vector, vector, packed)

    # The signatures.

    def score(self, text: Tensor) -> dict[str, Tensor]:
        """Returns `log_prob` [B] in nats, with the end symbol if the vocabulary has one."""
        return {"log_prob": self.score_tokens(text)["log_prob"]}

    def score_tokens(self, text: Tensor) -> dict[str, Tensor]:
        """Adds the `token_log_probs` [B, T] that it sums, their `token_bytes`, and `length` [B].

        A symbol that the vocabulary lacks has the id -1, and scores minus infinity.
        """
        rows = tf.size(text)
        ids = self._encode(text)
        if self.vocabulary.end_id is not None:
            ids = tf.concat([ids, tf.fill([rows, 1], self.vocabulary.end_id)], axis=1)
        log_probs = self.log_probs(ids.with_values(tf.maximum(ids.values, 0)))
        log_probs = tf.where(ids.values >= 0, log_probs, float("-inf"))
        sums = tf.math.unsorted_segment_sum(
            tf.cast(log_probs, tf.float64), ids.value_rowids(), rows
        )
        if self.vocabulary.unit == "byte":
            tokens = tf.strings.bytes_split(text).values
        else:
            tokens = tf.gather([b"", *self.vocabulary.symbols], ids.values + 1)
        return {
            "log_prob": tf.cast(sums, tf.float32),
            "token_bytes": ids.with_values(tokens).to_tensor(),
            "token_log_probs": ids.with_values(log_probs).to_tensor(),
            "length": tf.cast(ids.row_lengths(), tf.int32),
        }

    def start(self, text: Tensor) -> dict[str, Tensor]:
        """As `step`, from the start of a text."""
        return self.step(text, self._zero_state(tf.size(text)))

    def step(self, text: Tensor, state: Tensor) -> dict[str, Tensor]:
        """Reads more text, and returns the `state` and the next symbol's `log_probs` [B, V]."""
        _, state = self.read(self._known_ids(text), state)
        logits, _ = self.stepper.predict(self._unpack(state), self.stepper.context)
        return {"log_probs": tf.nn.log_softmax(logits)[:, : len(self.vocabulary)], "state": state}

    def sample(
        self,
        text: Tensor,
        length: Tensor,
        temperature: Tensor,
        top_k: Tensor,
        top_p: Tensor,
        seed: Tensor,
    ) -> dict[str, Tensor]:
        """Returns `text_bytes` [B]: each text, continued by `length` symbols. See Controls."""
        length = refused(length, self.faults({"length": length}))
        uniform = _uniform_numbers(seed, _largest(length, at_least=1))
        controls = Controls(temperature, top_k, top_p)
        flat_ids = self.generate(self._known_ids(text), length, uniform, controls)
        ids = tf.RaggedTensor.from_row_lengths(flat_ids, tf.cast(length, tf.int64), validate=False)
        return {"text_bytes": self.vocabulary.decode(text, ids)}

    def symbols(self, ids: Tensor) -> dict[str, Tensor]:
        """Returns `symbol_bytes` [B]: what the columns `ids` of `log_probs` stand for."""
        return {"symbol_bytes": tf.gather(self.vocabulary.symbols, ids)}

    # The limits on a request.

    def faults(self, request: dict[str, Tensor]) -> Faults:
        """Finds the rows whose `length` or `ids` are out of range."""
        highest_values = {"length": MAX_SAMPLE_LENGTH, "ids": len(self.vocabulary) - 1}
        faults = {}
        for name, highest in highest_values.items():
            if name in request:
                problem = f"{name} must be between 0 and {highest:,}"
                faults[problem] = (request[name] < 0) | (request[name] > highest)
        return faults

    def steps_to_score(self, text: Tensor) -> Tensor:
        """Returns the steps [B] that the layers take in `score`."""
        steps = _lengths(self._encode(text))
        if self.vocabulary.end_id is not None:
            steps += 1
        return steps

    def steps_to_sample(self, text: Tensor, length: Tensor) -> Tensor:
        """Returns the steps [B] that the layers take in `sample`."""
        return _lengths(self._known_ids(text)) + length

    def steps_to_predict(self, text: Tensor, state: Tensor | None) -> Tensor:
        """Returns the steps [B] that the layers have taken after `start` or `step`, in all."""
        steps = _lengths(self._known_ids(text)) + 1
        if state is not None:
            unpacked = self._unpack(state)
            steps += tf.reduce_max([unpacked[key] for key in self.counters], axis=0)
        return steps

    # Reading.

    def _encode(self, text: Tensor) -> tf.RaggedTensor:
        return self.preprocessor(limited_bytes(text)).sequences["data"]

    def _known_ids(self, text: Tensor) -> tf.RaggedTensor:
        """Returns the ids [B, (T)] without the symbols that the vocabulary lacks."""
        ids = self._encode(text)
        return tf.ragged.boolean_mask(ids, ids >= 0)

    def log_probs(self, ids: tf.RaggedTensor) -> Tensor:
        """Returns the log-probabilities [N] of the symbols of texts [B, (T)], in their order."""
        log_probs, _ = self.read(ids, self._zero_state(ids.nrows()))
        return log_probs

    def read(self, ids: tf.RaggedTensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the log-probabilities [N] of ids [B, (T)], and the packed state after them."""
        starts = tf.cast(ids.row_starts(), tf.int32)
        ends = tf.cast(ids.row_limits(), tf.int32)
        return self._traced_read(ids.values, starts, ends, state)

    def _read_in_chunks(
        self, ids: Tensor, starts: Tensor, ends: Tensor, state: Tensor
    ) -> tuple[Tensor, Tensor]:
        """As `read`, for flat ids [N] in which each row goes from `starts` [B] to `ends` [B]."""
        longest = _largest(ends - starts, at_least=0)

        def has_more(offset: Tensor, log_probs: Tensor, state: Tensor) -> Tensor:
            return offset < longest

        def next_chunk(offset: Tensor, log_probs: Tensor, state: Tensor) -> tuple[Tensor, ...]:
            # Finished rows drop out, so that one long text does not make the others pay.
            rows = tf.where(starts + offset < ends)
            chunk_starts = tf.gather_nd(starts, rows) + offset
            row_ends = tf.gather_nd(ends, rows)
            positions = chunk_starts[:, None] + tf.range(tf.minimum(CHUNK, longest - offset))
            chunk = tf.gather(ids, tf.minimum(positions, row_ends[:, None] - 1))
            lengths = tf.minimum(row_ends - chunk_starts, CHUNK)
            chunk_log_probs, new_state = self._read_chunk(chunk, lengths, tf.gather_nd(state, rows))

            real_steps = tf.where(positions < row_ends[:, None])
            real_positions = tf.gather_nd(positions, real_steps)[:, None]
            real_log_probs = tf.gather_nd(chunk_log_probs, real_steps)
            log_probs = tf.tensor_scatter_nd_update(log_probs, real_positions, real_log_probs)
            state = tf.tensor_scatter_nd_update(state, rows, new_state)
            return offset + CHUNK, log_probs, state

        initial = (0, tf.zeros_like(ids, tf.float32), state)
        _, log_probs, state = tf.while_loop(has_more, next_chunk, initial)
        return log_probs, state

    def _read_chunk(self, ids: Tensor, lengths: Tensor, packed: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the log-probabilities [B, T] of `ids`, and the packed state after them.

        Each row of `ids` is padded with its last symbol, so that the last column is the new LAST.
        """
        state = self._unpack(packed)
        inputs = tf.concat([state[LAST][:, None], ids[:, :-1]], axis=1)
        outputs = self.run_network(inputs, lengths, state)
        log_probs = tf.nn.log_softmax(outputs.logits[self.network.objective.main])
        new_state = {**outputs.state, LAST: ids[:, -1], _BEGUN: tf.ones_like(lengths)}
        return tf.gather(log_probs, ids, batch_dims=2), pack(new_state, self.specs)

    def run_network(
        self, ids: Tensor, lengths: Tensor, state: State, compact: bool = False
    ) -> Outputs:
        """Runs all layers on ids [B, T]. The result has every layer's state, carried or not."""
        batch = Batch({"data": ids}, {"data": lengths})
        return self.network.run(batch, state, keep_all=True, compact=compact).whole

    def growing_specs(self) -> dict[str, tf.TensorSpec]:
        """Describes the layers' entries of a state in which a cache may have any length."""
        specs: dict[str, tf.TensorSpec] = {}
        for memory in self.network.memories.values():
            specs |= memory.specs | memory.parts
        return specs

    # Sampling.

    def generate(
        self, prompts: tf.RaggedTensor, length: Tensor, uniform: Tensor, controls: Controls
    ) -> Tensor:
        """Returns the ids [N] that follow the prompts, one row's after another.

        Args:
            prompts: Ids [B, (P)].
            length: How many symbols [B] each row gets.
            uniform: A number in [0, 1) for each draw, as [B, T].
        """
        _, packed = self.read(prompts, self._zero_state(tf.size(length)))
        state = self._unpack(packed)
        ids = self.stepper.sample_chain(state, len(self.vocabulary), length, uniform, controls)
        if ids is not None:  # The native kernel has drawn them all.
            return ids

        draw = drawer(len(self.vocabulary), controls)
        steps = tf.shape(uniform)[1]
        uniform_by_step = tf.transpose(tf.cast(uniform, tf.float64))[..., None]

        def has_more(t: Tensor, state: State, drawn: tf.TensorArray) -> Tensor:
            return t < steps

        def next_symbol(t: Tensor, state: State, drawn: tf.TensorArray) -> tuple[Tensor, ...]:
            # A finished row runs on beside the others, and must not reach a layer's limit.
            counters = {key: tf.where(t < length, state[key], 0) for key in self.counters}
            state = self.draw_symbol(state | counters, draw, tf.gather(uniform_by_step, t))
            for key, x in state.items():
                x.set_shape(self.specs[key].shape)
            return t + 1, state, drawn.write(t, state[LAST])

        drawn = tf.TensorArray(tf.int32, steps, element_shape=[None])
        with self.network.tables_read():
            _, _, drawn = tf.while_loop(has_more, next_symbol, (0, state, drawn))
        return tf.boolean_mask(tf.transpose(drawn.stack()), tf.sequence_mask(length, steps))

    def draw_symbol(self, state: State, draw: Draw, uniform: Tensor) -> State:
        """Takes one step, and returns the state whose LAST is the symbol that `uniform` draws."""
        logits, notes = self.stepper.predict(state, self.stepper.context)
        if logits.shape[1] != len(self.vocabulary):  # The output layer has spare classes.
            logits = logits[:, : len(self.vocabulary)]
        ids = draw(logits, uniform)
        return self.stepper.advance(notes, ids, self.stepper.context).state

    # Packed states.

    def _zero_state(self, rows: Tensor) -> Tensor:
        return tf.zeros([tf.cast(rows, tf.int32), self.state_size])

    def state_after(self, first_ids: Tensor) -> Tensor:
        """Returns the packed state of texts that have these first symbols [B], and nothing else."""
        state = self.stepper.start(first_ids, full=True)
        return pack({**state, _BEGUN: tf.ones_like(first_ids)}, self.specs)

    def is_at_start(self, packed: Tensor) -> Tensor:
        """Returns whether each text [B] is yet to begin."""
        return packed[:, -1] <= 0

    def _unpack(self, packed: Tensor) -> State:
        """A text that is yet to begin gets the layers' initial states, and the start symbol."""
        state = unpack(packed, self.specs)
        is_at_start = state.pop(_BEGUN) <= 0
        state[LAST] = tf.cast(state[LAST], tf.int32)
        start_ids = tf.fill(tf.shape(is_at_start), self.vocabulary.start_id)
        state = choose(is_at_start, self.stepper.start(start_ids, full=True), state)
        return {key: tf.ensure_shape(x, self.specs[key].shape) for key, x in state.items()}

    # A check of the layers.

    def verify_steps(self) -> None:
        """Refuses a layer that gives other outputs whole, in padded chunks and step by step."""
        if self.max_steps < _VERIFIED_STEPS:
            return
        # The first chunk also fills every window, so that old steps have to leave it afterwards.
        window = min(self._longest_window(), self.max_steps - _VERIFIED_STEPS)
        steps = window + _VERIFIED_STEPS
        rng = np.random.default_rng(0)
        ids = tf.constant(rng.integers(len(self.vocabulary), size=(2, steps)), tf.int32)
        whole = self.run_network(ids, tf.fill([2], steps), {}, compact=True)

        compact = self.slides  # A pretrained model's full caches would take hundreds of megabytes.
        state = self.stepper.start(ids[:, 0], full=not compact)
        offset = 0
        for length in (window + _FIRST_CHUNK, _SECOND_CHUNK):
            padded_chunk = ids[:, offset : offset + length + 1]
            outputs = self.run_network(padded_chunk, tf.fill([2], length), state, compact)
            values = {
                node.name: outputs.values[node.name][:, :length] for node in self.network.nodes
            }
            self.stepper.compare(whole, values, offset)
            state = outputs.state
            offset += length
        self.stepper.verify(whole, {**state, LAST: ids[:, offset]}, ids[:, offset + 1 :], offset)

    def _longest_window(self) -> int:
        """Returns the most steps that a layer keeps, among those that can run out of room."""
        longest = 0
        for layer in self.network.layers.values():
            window = layer.max_state_steps or 0
            if not layer.length_limit(True) and window < self.max_steps - 1:
                longest = max(longest, window)
        return longest


def _uniform_numbers(seeds: Tensor, steps: Tensor) -> Tensor:
    """Returns [B, steps] numbers in [0, 1). Those of a row depend only on its seed."""

    def of_row(seed: Tensor) -> Tensor:
        return tf.random.stateless_uniform([steps], [seed, 0], alg="philox")

    padded_seeds = tf.concat([seeds, [0]], 0)  # One more, since map_fn cannot stack no rows.
    numbers = tf.map_fn(of_row, padded_seeds, fn_output_signature=tf.float32)
    return tf.reshape(numbers[:-1], [tf.size(seeds), steps])


def _largest(values: Tensor, at_least: int) -> Tensor:
    """Returns the maximum of values [B], also if there are none."""
    return tf.maximum(tf.reduce_max(values), at_least)


def _lengths(ids: tf.RaggedTensor) -> Tensor:
    return tf.cast(ids.row_lengths(), tf.int32)
