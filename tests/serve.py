"""Answers [signature, inputs] requests with an export, through the loader that a server uses."""

import json
import sys

import numpy as np
import tensorflow as tf

answers = []
with tf.Graph().as_default(), tf.compat.v1.Session() as session:
    meta = tf.compat.v1.saved_model.load(session, ["serve"], sys.argv[1])
    for name, inputs in json.loads(sys.argv[2]):
        signature = meta.signature_def[name]
        feeds = {
            signature.inputs[key].name: answers[-1][key] if value == "previous" else value
            for key, value in inputs.items()
        }
        answers.append(session.run({k: v.name for k, v in signature.outputs.items()}, feeds))
assert "tfseq" not in sys.modules
print(
    json.dumps(
        answers, default=lambda x: x.tolist() if isinstance(x, np.ndarray) else x.decode("latin-1")
    )
)
