"""Writes the log-probabilities and the greedy outputs that `transformers` has for a T5."""

import json
import sys
from pathlib import Path

import torch
import transformers

name, prefix, pairs, max_length, lines = json.loads(Path(sys.argv[1]).read_text())
tokenizer = transformers.AutoTokenizer.from_pretrained(name)
model = transformers.AutoModelForSeq2SeqLM.from_pretrained(name, dtype=torch.float32).eval()
log_probs = []
translations = []
for source, target in pairs:
    inputs = tokenizer(prefix + source, return_tensors="pt")
    labels = tokenizer(target, return_tensors="pt").input_ids
    with torch.no_grad():
        logits = model(**inputs, labels=labels).logits[0]
        ids = model.generate(**inputs, do_sample=False, num_beams=1, max_new_tokens=max_length)[0]
    log_probs.append(logits.log_softmax(-1).gather(1, labels[0, :, None])[:, 0].tolist())
    text = tokenizer.decode(ids, skip_special_tokens=True, clean_up_tokenization_spaces=False)
    translations.append(text)
line_ids = tokenizer(lines, add_special_tokens=False).input_ids
Path(sys.argv[2]).write_text(json.dumps([log_probs, translations, line_ids]))
