"""Writes what `transformers` computes from a folder that tfseq wrote, in its own environment."""

import json
import sys
from pathlib import Path
from typing import Any

import torch
import transformers

CLASSES = {
    "classes": transformers.AutoModelForSequenceClassification,
    "tags": transformers.AutoModelForTokenClassification,
    "vectors": transformers.AutoModel,
    "scores": transformers.AutoModelForCausalLM,
    "pairs": transformers.AutoModelForSeq2SeqLM,
}


def computed(text: Any) -> torch.Tensor:
    if kind == "pairs":
        inputs = tokenizer(text[0], text_target=text[1], return_tensors="pt")
        log_probs = model(**inputs).logits[0].log_softmax(-1)
        return log_probs.gather(1, inputs.labels[0, :, None])[:, 0]
    inputs = tokenizer(text, is_split_into_words=kind == "tags", return_tensors="pt")
    if kind == "vectors":
        return torch.nn.functional.normalize(model(**inputs).last_hidden_state[0].mean(0), dim=0)
    logits = model(**inputs).logits[0]
    if kind == "scores":
        return logits[:-1].log_softmax(-1).gather(1, inputs.input_ids[0, 1:, None])[:, 0]
    if kind == "tags":
        logits = logits[[inputs.word_ids().index(number) for number in range(len(text))]]
    return logits.softmax(-1).max(-1).values


folder, kind, texts = json.loads(Path(sys.argv[1]).read_text())
tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
model, loading = CLASSES[kind].from_pretrained(folder, output_loading_info=True)
if loading["missing_keys"] or loading["unexpected_keys"]:
    sys.exit(f"the folder does not fit its class: {loading}")
with torch.no_grad():
    Path(sys.argv[2]).write_text(json.dumps([computed(text).tolist() for text in texts]))
