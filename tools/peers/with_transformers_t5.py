"""Times the beam search of `transformers` on a T5, from raw text to raw text."""

import torch
import transformers
from timing import take_turns, workload

work = workload()
tokenizer = transformers.AutoTokenizer.from_pretrained(work["name"])
model = transformers.AutoModelForSeq2SeqLM.from_pretrained(work["name"]).eval()


@torch.inference_mode()
def translate() -> None:
    for first in range(0, len(work["texts"]), work["rows"]):
        texts = [work["prefix"] + text for text in work["texts"][first : first + work["rows"]]]
        inputs = tokenizer(texts, padding=True, return_tensors="pt")
        # This ends a search as soon as it has a beam of finished hypotheses, the earliest rule.
        ids = model.generate(**inputs, num_beams=4, max_new_tokens=64, early_stopping=True)
        tokenizer.batch_decode(ids, skip_special_tokens=True)


take_turns(work, translate)
