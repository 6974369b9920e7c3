"""Writes what `transformers` computes for a model. It runs in an environment of its own."""

import json
import sys
from pathlib import Path
from typing import Any

import torch
import transformers

CLASSES = {
    "vectors": transformers.AutoModel,
    "classes": transformers.AutoModelForSequenceClassification,
    "pairs": transformers.AutoModelForSequenceClassification,
    "tags": transformers.AutoModelForTokenClassification,
    "scores": transformers.AutoModelForCausalLM,
}


def computed(kind: str, text: Any) -> torch.Tensor:
    options = {"return_tensors": "pt", "truncation": True, "max_length": limit}
    if kind == "tags":
        inputs = tokenizer(text.split(), is_split_into_words=True, **options)
        firsts = [inputs.word_ids().index(n) for n in range(len(text.split()))]
        return model(**inputs).logits[0, firsts].softmax(-1).max(-1).values
    inputs = tokenizer(*([[text[0]], [text[1]]] if kind == "pairs" else [text]), **options)
    if kind == "vectors":
        mean = model(**inputs).last_hidden_state[0].mean(0)
        return mean / mean.norm() if name.startswith("sentence-transformers/all-") else mean
    logits = model(**inputs).logits[0]
    if kind == "scores":
        return logits[:-1].log_softmax(-1).gather(1, inputs.input_ids[0, 1:, None])[:, 0]
    return logits if kind == "pairs" else logits.softmax(-1).max()[None]


name, kind, limit, texts, lines = json.loads(Path(sys.argv[1]).read_text())
tokenizer = transformers.AutoTokenizer.from_pretrained(name)
model = CLASSES[kind].from_pretrained(name, dtype=torch.float32).eval()
with torch.no_grad():
    outputs = [computed(kind, text).tolist() for text in texts]
blocks = (lines[n : n + 4096] for n in range(0, len(lines), 4096))
ids = [row for block in blocks for row in tokenizer(block, add_special_tokens=False).input_ids]
Path(sys.argv[2]).write_text(json.dumps([outputs, ids]))
