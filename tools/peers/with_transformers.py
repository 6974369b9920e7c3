"""Times `transformers` from raw text: an update, a prediction, or sampling with its cache."""

import torch
import transformers
from timing import take_turns, workload
from torch_modes import maybe_compiled

work = workload()
tokenizer = transformers.AutoTokenizer.from_pretrained(work["name"])


def encoded(texts: list[str]) -> dict[str, torch.Tensor]:
    return tokenizer(texts, padding=True, return_tensors="pt")


def update() -> None:
    optimizer.zero_grad()
    forward(**batch, labels=torch.arange(work["rows"]) % 5).loss.backward()
    torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()


@torch.inference_mode()
def predict() -> None:
    for first in range(0, len(work["texts"]), work["rows"]):
        forward(**encoded(work["texts"][first : first + work["rows"]])).logits.softmax(1).tolist()


@torch.inference_mode()
def sample() -> None:
    sizes = dict.fromkeys(["min_new_tokens", "max_new_tokens"], work["length"])
    tokenizer.decode(model.generate(do_sample=True, top_k=0, **sizes)[0])


if "length" in work:
    model = transformers.AutoModelForCausalLM.from_pretrained(
        work["name"], dtype=work.get("dtype", "float32")
    )
    take_turns(work, sample)
model = transformers.AutoModelForSequenceClassification.from_pretrained(work["name"], num_labels=5)
forward = maybe_compiled(model.train(not work["predict"]))
optimizer = torch.optim.AdamW(model.parameters(), 1e-5, fused=True)  # As its Trainer does.
batch = encoded(work["texts"][: work["rows"]])
take_turns(work, predict if work["predict"] else update)
