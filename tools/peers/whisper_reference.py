"""Writes the features and the greedy transcripts that `transformers` has for a Whisper."""

import sys

import numpy as np
import torch
import transformers

name, given, found = sys.argv[1:]
processor = transformers.AutoProcessor.from_pretrained(name)
model = transformers.AutoModelForSpeechSeq2Seq.from_pretrained(name, dtype=torch.float32).eval()
features = []
texts = []
for samples in np.load(given).values():
    inputs = processor(samples, sampling_rate=16_000, return_tensors="pt").input_features
    with torch.no_grad():
        [ids] = model.generate(inputs, task="transcribe", do_sample=False, num_beams=1)
    features.append(inputs[0].numpy().T)
    texts.append(
        processor.decode(ids, skip_special_tokens=True, clean_up_tokenization_spaces=False)
    )
np.savez(found, features=features, texts=texts)
