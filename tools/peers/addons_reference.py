"""Runs tensorflow-addons on the arrays in a file, inside the reference environment."""

import sys

import numpy as np
import tensorflow as tf
import tensorflow_addons as tfa


def lazy_adam(given: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    table, optimizer = tf.Variable(given["table"]), tfa.optimizers.LazyAdam(0.01, epsilon=1e-7)
    for ids, rows in zip(given["ids"], given["rows"], strict=True):
        optimizer.apply_gradients([(tf.IndexedSlices(tf.constant(rows), tf.constant(ids)), table)])
    return {"table": table.numpy()}


def beam_search(given: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    (symbols, width), (rows, units) = given["embedding"].shape, given["start"].shape
    cell, output = tf.keras.layers.LSTMCell(units), tf.keras.layers.Dense(symbols)
    cell.build((None, width))
    output.build((None, units))
    cell.set_weights([given[name] for name in ("W", "R", "b")])
    output.set_weights([given["output"], np.zeros(symbols)])
    beam, steps = given["sizes"].tolist()
    decoder = tfa.seq2seq.BeamSearchDecoder(
        cell, beam, output_layer=output, maximum_iterations=steps
    )
    start = tfa.seq2seq.tile_batch([tf.constant(given["start"])] * 2, beam)
    found, state, _ = decoder(
        tf.constant(given["embedding"]),
        start_tokens=tf.zeros([rows], tf.int32),
        end_token=0,
        initial_state=start,
    )
    ids = found.predicted_ids.numpy().transpose(0, 2, 1)
    ids = np.pad(ids, [(0, 0), (0, 0), (0, steps - ids.shape[2])])
    return {"ids": ids, "log_probs": state.log_probs.numpy()}


def crf(given: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    logits, lengths, transitions = (tf.constant(given[k]) for k in ("logits", "lengths", "chain"))
    with tf.GradientTape() as tape:
        tape.watch(logits)
        total = tfa.text.crf_log_norm(logits, lengths, transitions)
    return {
        "likelihood": tfa.text.crf_log_likelihood(logits, given["labels"], lengths, transitions)[0],
        "path": tfa.text.crf_decode(logits, transitions, lengths)[0],
        "marginals": tape.gradient(total, logits),  # It has no function for them.
    }


np.savez(sys.argv[3], **globals()[sys.argv[1]](dict(np.load(sys.argv[2]))))
