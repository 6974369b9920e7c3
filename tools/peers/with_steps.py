"""Times a language model's export as it reads a text byte by byte, each in a call of `step`."""

import os
from typing import Any

import numpy as np
import tensorflow as tf
from timing import take_turns, workload

import tfseq
import tfseq.lite

TEXT = "The quick brown fox jumps over the lazy dog, and the dog does not even open its eyes. " * 2

work = workload()
settings = {"num_steps": 1, "dev": None, **work["set"], "model": f"run{os.getpid()}"}
run = tfseq.train(tfseq.load_config(work["config"], {**settings, "cache_dir": "cache"}))
path = run.export(f"export{os.getpid()}", **work["export"])
texts: list[Any] = [np.array([letter.encode()], object) for letter in TEXT[: work["steps"]]]
if work["export"]:
    model = tfseq.lite.load(path)
else:
    model = tf.saved_model.load(str(path))
    texts = list(map(tf.constant, texts))
first_state = model.signatures["start"](text=texts[0])["state"]
step = model.signatures["step"]


def read() -> None:
    state = first_state
    for text in texts:
        state = step(text=text, state=state)["state"]


take_turns(work, read)
