"""A language model as functions of raw text, which the commands and the export share."""

import functools
from typing import Any

import numpy as np
import tensorflow as tf

from tfseq.core.graphs import traced
from tfseq.core.structs import Batch, State, Tensor
from tfseq.network.calls import Outputs, Pass
from tfseq.network.model import Network
from tfseq.network.sampling import Controls, drawer
from tfseq.network.state import choose, pack, packed_size, unpack
from tfseq.network.stepper import Stepper
from tfseq.preprocess.base import Preprocessor
from tfseq.serving.limits import Faults, limited_bytes, refused
from tfseq.tasks.flags import MAX_SAMPLE_LENGTH

LAST, _BEGUN = "data:data", "data:begun"
_CHUNK = 128  # Long texts go through the network in pieces, which bounds memory.


class TextModel:
    """Every argument and result has the batch axis first, and rows never affect each other.

    The state is all layers' states side by side, float32 [B, S], followed by the
    last symbol's id, which the network has yet to read, and a flag that the text has begun.
    So a state of zeros means the start of a text.
    """

    def __init__(self, network: Network, preprocessor: Preprocessor) -> None:
        self.network = network
        self.preprocessor = preprocessor
        self.vocabulary = preprocessor.vocabularies["data"]
        caller = Pass(network, Outputs({}), {})
        self.stepper = Stepper(caller, network.nodes, network.objective.main, LAST)
        self._specs = {k: x for own in network.memories.values() for k, x in own.specs.items()}
        self._specs |= dict.fromkeys([LAST, _BEGUN], tf.TensorSpec([None]))
        self.state_size = sum(map(packed_size, self._specs.values()))
        self.most_steps = network.most_steps(network.nodes, 1 << 31)
        limited = (k for k in network.memories if network.layers[k].length_limit(True))
        self._counters = [key for name in limited if (key := network.memories[name].counter)]
        # Most signatures read text, and tracing a deep network for each would take long.
        flat, packed = tf.TensorSpec([None], tf.int32), tf.TensorSpec([None, self.state_size])
        self._read_flat = traced(self._in_chunks, flat, flat, flat, packed)

    def verify_steps(self) -> None:
        """Refuses a layer that gives other outputs whole, in padded chunks and step by step."""
        layers, most = self.network.layers.values(), self.most_steps
        reaches = (0 if x.length_limit(True) else x.max_state_steps or 0 for x in layers)
        reach = max(steps if steps < most - 1 else 0 for steps in reaches)  # Else it never fills.
        if most < 12:
            return
        reach = min(reach, most - 12)
        ids = np.random.default_rng(0).integers(len(self.vocabulary), size=(2, reach + 12))
        ids, done = tf.constant(ids, tf.int32), 0

        def run(state: State, ids: Tensor, length: int) -> Outputs:
            batch = Batch({"data": ids}, {"data": tf.fill([2], length)})
            return self.network.run(batch, state, keep_all=True).whole

        whole, state = run({}, ids, reach + 12), self.stepper.start(ids[:, 0], full=True)
        for length in (reach + 5, 4):
            out = run(state, ids[:, done : done + length + 1], length)
            values = {node.name: out.values[node.name][:, :length] for node in self.network.nodes}
            self.stepper.compare(whole, values, done)
            state, done = out.state, done + length
        self.stepper.verify(whole, {**state, LAST: ids[:, done]}, ids[:, done + 1 :], done)

    def score(self, text: Tensor) -> dict[str, Tensor]:
        """Returns `log_prob` [B] in nats, with the end symbol if the vocabulary has one."""
        return {"log_prob": self.score_tokens(text)["log_prob"]}

    def score_tokens(self, text: Tensor) -> dict[str, Tensor]:
        """Adds the `token_log_probs` [B, T] that it sums, their `token_bytes`, and `length` [B]."""
        ids, end = self._encoded(text), self.vocabulary.end_id
        if end is not None:
            ids = tf.concat([ids, tf.fill([tf.size(text), 1], end)], axis=1)
        each = self.log_probs(ids.with_values(tf.maximum(ids.values, 0)))
        each = tf.where(ids.values >= 0, each, float("-inf"))
        total = tf.math.unsorted_segment_sum(
            tf.cast(each, tf.float64), ids.value_rowids(), tf.size(text)
        )
        tokens = tf.gather([b"", *self.vocabulary.symbols], ids.values + 1)  # -1 is none of them.
        if self.vocabulary.unit == "byte":
            tokens = tf.strings.bytes_split(text).values
        return {
            "log_prob": tf.cast(total, tf.float32),
            "token_bytes": ids.with_values(tokens).to_tensor(),
            "token_log_probs": ids.with_values(each).to_tensor(),
            "length": tf.cast(ids.row_lengths(), tf.int32),
        }

    def log_probs(self, ids: Tensor) -> Tensor:
        """Returns those of the symbols of ragged texts, flat."""
        return self.read(ids, self._fresh(ids.row_starts()))[0]

    def start(self, text: Tensor) -> dict[str, Tensor]:
        """As `step`, from the start of a text."""
        return self.step(text, self._fresh(text))

    def step(self, text: Tensor, state: Tensor) -> dict[str, Tensor]:
        """Reads more text; returns the `state` and the next symbol's `log_probs` [B, V]."""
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
        rows, steps = tf.size(text), tf.reduce_max(tf.concat([length, [1]], 0))
        numbers = functools.partial(tf.random.stateless_uniform, [steps], alg="philox")
        keys = tf.concat([seed, [0]], 0)  # One more, since no rows cannot be stacked.
        uniform = tf.map_fn(lambda key: numbers([key, 0]), keys, fn_output_signature=tf.float32)
        uniform = tf.reshape(uniform[:-1], [rows, steps])
        ids = self.continued(
            self._known_ids(text), length, uniform, Controls(temperature, top_k, top_p)
        )
        ids = tf.RaggedTensor.from_row_lengths(ids, tf.cast(length, tf.int64), validate=False)
        return {"text_bytes": self.vocabulary.decode(text, ids)}

    def continued(self, ids: Tensor, length: Tensor, uniform: Tensor, controls: Controls) -> Tensor:
        """Returns, flat, the symbols that the numbers `uniform` [B, T] draw after ragged `ids`."""
        state, size = self._unpack(self.read(ids, self._fresh(length))[1]), len(self.vocabulary)
        drawn = self.stepper.sample_chain(state, size, length, uniform, controls)
        if drawn is not None:
            return drawn
        draw, steps = drawer(size, controls), tf.shape(uniform)[1]
        numbers = tf.transpose(tf.cast(uniform, tf.float64))[..., None]

        def extend(t: Tensor, state: State, drawn: tf.TensorArray) -> Tensor:
            # A finished row runs on beside the others, and must not reach a layer's limit.
            state = state | {key: tf.where(t < length, state[key], 0) for key in self._counters}
            state = self.extended(state, draw, tf.gather(numbers, t))
            for key, x in state.items():
                x.set_shape(self._specs[key].shape)
            return t + 1, state, drawn.write(t, state[LAST])

        loop = (0, state, tf.TensorArray(tf.int32, steps, element_shape=[None]))
        with self.network.tables_read():
            _, _, drawn = tf.while_loop(lambda t, *_: t < steps, extend, loop)
        return tf.boolean_mask(tf.transpose(drawn.stack()), tf.sequence_mask(length, steps))

    def faults(self, inputs: dict[str, Tensor]) -> Faults:
        """Finds the rows whose `length` or `ids` are out of range."""
        most = {"length": MAX_SAMPLE_LENGTH, "ids": len(self.vocabulary) - 1}
        return {
            f"{key} must be between 0 and {most[key]:,}": (x < 0) | (x > most[key])
            for key, x in inputs.items()
            if key in most
        }

    def steps(self, scored: bool, inputs: dict[str, Tensor]) -> Tensor | None:
        """Returns the steps [B] that each text has taken once it is `scored`, or else continued."""
        ids = (self._encoded if scored else self._known_ids)(inputs["text"])
        steps = tf.cast(ids.row_lengths(), tf.int32)
        if scored:
            return steps + int(self.vocabulary.end_id is not None)
        if "state" in inputs:
            state = self._unpack(inputs["state"])
            steps += tf.reduce_max([state[key] for key in self._counters], 0)
        return steps + inputs.get("length", 1)

    def symbols(self, ids: Tensor) -> dict[str, Tensor]:
        """Returns `symbol_bytes` [B]: what the columns `ids` of `log_probs` stand for."""
        return {"symbol_bytes": tf.gather(self.vocabulary.symbols, ids)}

    def pack_start(self, first: Tensor) -> Tensor:
        """Returns the state of texts whose first symbols [B] are yet to be read."""
        return pack(
            {**self.stepper.start(first, full=True), _BEGUN: tf.ones_like(first)}, self._specs
        )

    def _fresh(self, text: Tensor) -> Tensor:
        return tf.zeros([tf.size(text), self.state_size])

    def _encoded(self, text: Tensor) -> Tensor:
        return self.preprocessor(limited_bytes(text)).sequences["data"]

    def _known_ids(self, text: Tensor) -> Tensor:
        ids = self._encoded(text)
        return tf.ragged.boolean_mask(ids, ids >= 0)

    def _unpack(self, packed: Tensor) -> State:
        state = unpack(packed, self._specs)
        fresh, state[LAST] = state.pop(_BEGUN) <= 0, tf.cast(state[LAST], tf.int32)
        start = self.stepper.start(tf.fill(tf.shape(fresh), self.vocabulary.start_id), full=True)
        state = choose(fresh, start, state)
        return {key: tf.ensure_shape(x, self._specs[key].shape) for key, x in state.items()}

    def extended(self, state: State, draw: Any, u: Tensor) -> State:
        """Returns the state after one more symbol, which a `drawer` has chosen."""
        logits, notes = self.stepper.predict(state, self.stepper.context)
        size = len(self.vocabulary)
        ids = draw(logits if logits.shape[1] == size else logits[:, :size], u)
        return self.stepper.advance(notes, ids, self.stepper.context).state

    def _run(self, packed: Tensor, ids: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the log-probabilities [B, T] of `ids`, and the packed state after them."""
        state = self._unpack(packed)
        inputs = tf.concat([state[LAST][:, None], ids[:, :-1]], axis=1)
        batch = Batch({"data": inputs}, {"data": lengths})
        out = self.network.run(batch, state, keep_all=True).whole
        log_probs = tf.nn.log_softmax(out.logits[self.network.objective.main])
        after = {**out.state, LAST: ids[:, -1], _BEGUN: tf.ones_like(lengths)}
        return tf.gather(log_probs, ids, batch_dims=2), pack(after, self._specs)

    def read(self, ids: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the flat log-probabilities of ragged `ids`, and the state after them."""
        starts, ends = (tf.cast(x, tf.int32) for x in (ids.row_starts(), ids.row_limits()))
        return self._read_flat(ids.values, starts, ends, state)

    def _in_chunks(self, ids: Tensor, starts: Tensor, ends: Tensor, state: Tensor) -> Tensor:
        longest = tf.reduce_max(tf.concat([ends - starts, [0]], 0))

        def chunk(done: Tensor, each: Tensor, state: Tensor) -> Tensor:
            # Finished rows drop out, so one long text does not make the others pay.
            rows = tf.where(starts + done < ends)
            first, end = tf.gather_nd(starts, rows) + done, tf.gather_nd(ends, rows)
            places = first[:, None] + tf.range(tf.minimum(_CHUNK, longest - done))
            targets = tf.gather(ids, tf.minimum(places, end[:, None] - 1))
            lengths = tf.minimum(end - first, _CHUNK)
            chosen, after = self._run(tf.gather_nd(state, rows), targets, lengths)
            real = tf.where(places < end[:, None])
            each = tf.tensor_scatter_nd_update(
                each, tf.gather_nd(places, real)[:, None], tf.gather_nd(chosen, real)
            )
            state = tf.tensor_scatter_nd_update(state, rows, after)
            return done + _CHUNK, each, state

        loop = (0, tf.zeros_like(ids, tf.float32), state)
        return tf.while_loop(lambda done, *_: done < longest, chunk, loop)[1:]
