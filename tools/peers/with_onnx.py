"""Times MiniLM in int8 on ONNX Runtime, with `tokenizers` and a linear head, on one thread."""

import os

from timing import answer_in_turns, workload

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime
import tokenizers

FOLDER = "onnx"
MODEL = "onnx/model_quantized.onnx"

if not os.path.exists(f"{FOLDER}/{MODEL}"):
    from huggingface_hub import hf_hub_download

    for name in ("tokenizer.json", MODEL):
        hf_hub_download("Xenova/all-MiniLM-L6-v2", name, local_dir=FOLDER)

options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session = onnxruntime.InferenceSession(f"{FOLDER}/{MODEL}", options)
tokenizers.set_max_threads(1)
tokenizer = tokenizers.Tokenizer.from_file(f"{FOLDER}/tokenizer.json")
tokenizer.padding = tokenizers.Padding()  # The file would pad every text to 128 pieces.
compiled = tokenizer.compile()
head = np.ones((384, 5), np.float32)


def answer(texts: list[str]) -> np.ndarray:
    encodings = compiled.encode_batch(texts)
    ids = np.array([encoding.ids for encoding in encodings], np.int64)
    mask = np.array([encoding.attention_mask for encoding in encodings], np.int64)
    inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
    [hidden] = session.run(None, inputs)
    weights = (mask / mask.sum(axis=1, keepdims=True)).astype(np.float32)
    return ((weights[:, None] @ hidden)[:, 0] @ head).argmax(axis=1)


answer_in_turns(workload(), answer)
