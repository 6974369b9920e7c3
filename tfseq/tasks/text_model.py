"""A language model as functions of raw text. The commands and the export share them."""

import tensorflow as tf

from tfseq.network.model import Network
from tfseq.search import draw
from tfseq.structs import Batch, Tensor
from tfseq.vocab.base import TextVocabulary

MAX_SAMPLE_LENGTH = 1_000_000
_CHUNK = 128  # Long texts go through the network in pieces, which bounds memory.


class TextModel:
    """Every argument and result has the batch axis first, and rows never affect each other.

    The state is all recurrent layers' states side by side, float32 [B, S], followed by the
    last symbol's id, which the network has yet to read, and a flag that the text has begun.
    So a state of zeros means the start of a text.
    """

    def __init__(self, network: Network, vocabulary: TextVocabulary) -> None:
        self._network, self._vocabulary = network, vocabulary
        self._sizes = {name: rec.state_size for name, rec in network.recurrent_layers().items()}
        self.state_size = sum(self._sizes.values()) + 2

    def score(self, text: Tensor) -> dict[str, Tensor]:
        """Returns `log_prob` [B] in nats, with the end symbol if the vocabulary has one."""
        ids, end = self._vocabulary.encode(text), self._vocabulary.end_id
        if end is not None:
            ids = tf.concat([ids, tf.fill([tf.size(text), 1], end)], axis=1)
        known = tf.reduce_all(ids >= 0, axis=1)
        total, _ = self._read(ids.with_values(tf.maximum(ids.values, 0)), self._fresh(text))
        return {"log_prob": tf.where(known, tf.cast(total, tf.float32), float("-inf"))}

    def start(self, text: Tensor) -> dict[str, Tensor]:
        """As `step`, from the start of a text."""
        return self.step(text, self._fresh(text))

    def step(self, text: Tensor, state: Tensor) -> dict[str, Tensor]:
        """Reads more text; returns the `state` and the next symbol's `log_probs` [B, V]."""
        _, state = self._read(self._known_ids(text), state)
        return {"log_probs": self._predict(state)[0], "state": state}

    def sample(
        self,
        text: Tensor,
        length: Tensor,
        temperature: Tensor,
        top_k: Tensor,
        top_p: Tensor,
        seed: Tensor,
    ) -> dict[str, Tensor]:
        """Returns `text_bytes` [B]: each text, continued by `length` symbols. See `draw`."""
        limit = f"length must be between 0 and {MAX_SAMPLE_LENGTH}"
        tf.debugging.assert_equal(tf.clip_by_value(length, 0, MAX_SAMPLE_LENGTH), length, limit)
        _, state = self._read(self._known_ids(text), self._fresh(text))
        rows, steps = tf.size(text), tf.reduce_max(tf.concat([length, [1]], 0))
        uniform = tf.map_fn(
            lambda key: tf.random.stateless_uniform([steps], [key, 0], alg="philox"),
            seed,
            fn_output_signature=tf.TensorSpec([None], tf.float32),
        )
        uniform = tf.reshape(uniform, [rows, steps])

        def extend(t: Tensor, state: Tensor, drawn: tf.TensorArray) -> Tensor:
            log_probs, layers = self._predict(state)
            ids = draw(log_probs, uniform[:, t], temperature, top_k, top_p)
            return t + 1, self._pack(layers, ids), drawn.write(t, ids)

        loop = (0, state, tf.TensorArray(tf.int32, steps, element_shape=[None]))
        _, _, drawn = tf.while_loop(lambda t, *_: t < steps, extend, loop)
        ids = tf.RaggedTensor.from_tensor(tf.transpose(drawn.stack()), lengths=length)
        return {"text_bytes": self._vocabulary.decode(text, ids)}

    def symbols(self, ids: Tensor) -> dict[str, Tensor]:
        """Returns `symbol_bytes` [B]: what the columns `ids` of `log_probs` stand for."""
        return {"symbol_bytes": tf.gather(self._vocabulary.symbols, ids)}

    def _fresh(self, text: Tensor) -> Tensor:
        return tf.zeros([tf.size(text), self.state_size])

    def _known_ids(self, text: Tensor) -> Tensor:
        ids = self._vocabulary.encode(text)
        return tf.ragged.boolean_mask(ids, ids >= 0)

    def _pack(self, layers: list[Tensor], last: Tensor) -> Tensor:
        last = tf.cast(last, tf.float32)[:, None]
        state = tf.concat([*layers, last, tf.ones_like(last)], axis=1)
        return tf.ensure_shape(state, [None, self.state_size])

    def _run(
        self, state: Tensor, following: Tensor, lengths: Tensor
    ) -> tuple[Tensor, list[Tensor]]:
        """Reads the state's last symbol and then `following` [B, T - 1]; gives [B, T, V]."""
        *layers, last, begun = tf.split(state, [*self._sizes.values(), 1, 1], axis=1)
        first = tf.where(begun > 0, tf.cast(last, tf.int32), self._vocabulary.start_id)
        inputs = tf.concat([first, following], axis=1)
        reset = tf.concat([begun <= 0, tf.zeros_like(following, tf.bool)], axis=1)
        batch = Batch({"data": inputs}, {"data": lengths}, reset)
        out = self._network.run(batch, dict(zip(self._sizes, layers, strict=True)))
        return tf.nn.log_softmax(out.logits[self._network.main_loss]), [
            out.state[name] for name in self._sizes
        ]

    def _predict(self, state: Tensor) -> tuple[Tensor, list[Tensor]]:
        """Returns the next symbol's log-probabilities [B, V], and the layers' new states."""
        rows = tf.shape(state)[0]
        log_probs, layers = self._run(
            state, tf.zeros([rows, 0], tf.int32), tf.ones([rows], tf.int32)
        )
        return log_probs[:, 0, : len(self._vocabulary)], layers

    def _read(self, ids: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the summed log-probability [B] of ragged `ids`, and the state after them."""
        starts, ends = (tf.cast(x, tf.int32) for x in (ids.row_starts(), ids.row_limits()))
        longest = tf.reduce_max(tf.concat([ends - starts, [0]], 0))

        def chunk(done: Tensor, total: Tensor, state: Tensor) -> Tensor:
            # Finished rows drop out, so one long text does not make the others pay.
            rows = tf.where(starts + done < ends)
            first, end = tf.gather_nd(starts, rows) + done, tf.gather_nd(ends, rows)
            places = first[:, None] + tf.range(tf.minimum(_CHUNK, longest - done))
            targets = tf.gather(ids.values, tf.minimum(places, end[:, None] - 1))
            lengths = tf.minimum(end - first, _CHUNK)
            log_probs, layers = self._run(tf.gather_nd(state, rows), targets[:, :-1], lengths)
            chosen = tf.cast(tf.gather(log_probs, targets, batch_dims=2), tf.float64)
            gained = tf.reduce_sum(tf.where(places < end[:, None], chosen, 0), axis=1)
            total = tf.tensor_scatter_nd_add(total, rows, gained)
            state = tf.tensor_scatter_nd_update(state, rows, self._pack(layers, targets[:, -1]))
            return done + _CHUNK, total, state

        loop = (0, tf.zeros_like(state[:, 0], tf.float64), state)
        return tf.while_loop(lambda done, *_: done < longest, chunk, loop)[1:]
