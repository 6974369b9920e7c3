"""Writes what `transformers` computes for a language model, and first makes it if it is random.

It runs in an environment of its own.
"""

import json
import sys
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub import hf_hub_download

PIECES_FROM = "HuggingFaceTB/SmolLM2-135M-Instruct"  # It lends its pieces and its chat template.
WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|DIGITS"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
TINY = {
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 1024,
    "vocab_size": 49152,
    "bos_token_id": 0,
    "eos_token_id": 2,
}


def write_random_model(folder: Path, config: dict[str, Any], kind: str) -> None:
    """Its tokenizer has the steps of Llama 3's or of Qwen's."""
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(
        transformers.AutoConfig.for_model(**TINY, **config)
    )
    for name, weight in model.named_parameters():  # Biases and norms would start without effect.
        torch.nn.init.normal_(weight, 1 if "norm" in name else 0, 0.15)
    model.save_pretrained(folder)

    tokenizer = json.loads(Path(hf_hub_download(PIECES_FROM, "tokenizer.json")).read_bytes())
    settings = json.loads(Path(hf_hub_download(PIECES_FROM, "tokenizer_config.json")).read_bytes())
    pattern = WORDS.replace("DIGITS", r"\p{N}{1,3}" if kind == "llama3" else r"\p{N}")
    steps = [
        dict(type="Split", pattern={"Regex": pattern}, behavior="Isolated", invert=False),
        dict(type="ByteLevel", add_prefix_space=False, trim_offsets=True, use_regex=False),
    ]
    tokenizer["pre_tokenizer"] = {"type": "Sequence", "pretokenizers": steps}
    if kind == "llama3":
        token = "<|endoftext|>"
        start = {"SpecialToken": {"id": token, "type_id": 0}}
        first, second = ({"Sequence": {"id": name, "type_id": 0}} for name in "AB")
        tokenizer["model"]["ignore_merges"] = True
        tokenizer["post_processor"] = {
            "type": "TemplateProcessing",
            "single": [start, first],
            "pair": [start, first, start, second],
            "special_tokens": {token: {"id": token, "ids": [0], "tokens": [token]}},
        }
        settings |= {"tokenizer_class": "PreTrainedTokenizerFast", "bos_token": token}
        settings["chat_template"] = "{{ bos_token }}" + settings["chat_template"]
    else:
        tokenizer["normalizer"] = {"type": "NFC"}
        settings["tokenizer_class"] = "Qwen2Tokenizer"
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))


def log_probs(text: str) -> list[float]:
    ids = torch.tensor(tokenizer(text).input_ids)
    logits = model(ids[None]).logits[0, :-1]
    return logits.log_softmax(-1).gather(1, ids[1:, None])[:, 0].tolist()


def greedy(ids: list[int], ends: bool) -> str:
    """With `ends` it stops at an end symbol, and leaves that out."""
    end_id = model.generation_config.eos_token_id if ends else -1
    options = dict(max_new_tokens=given["length"], do_sample=False, eos_token_id=end_id)
    mask = torch.ones(1, len(ids), dtype=torch.long)
    new = model.generate(torch.tensor([ids]), attention_mask=mask, pad_token_id=0, **options)
    return tokenizer.decode([number for number in new[0, len(ids) :].tolist() if number != end_id])


given = json.loads(Path(sys.argv[1]).read_text())
name = given["model"]
if isinstance(name, str):
    # AutoTokenizer would pass over SmolLM's rule for digits, which tokenizer.json has.
    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(name)
else:
    name = str(Path(sys.argv[1]).with_name("random"))
    write_random_model(Path(name), *given["model"])
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).eval()
chats = given["chats"] if tokenizer.chat_template else []
asked = [tokenizer.apply_chat_template(x, add_generation_prompt=True).input_ids for x in chats]
with torch.no_grad():
    found = {
        "name": name,
        "framed": bool(tokenizer("").input_ids),
        "log_probs": [log_probs(text) for text in given["texts"]],
        "samples": [x + greedy(tokenizer(x).input_ids, False) for x in given["prompts"]],
        "completions": [greedy(tokenizer(x).input_ids, True) for x in given["prompts"]],
        "answers": [greedy(ids, True) for ids in asked],
    }
Path(sys.argv[2]).write_text(json.dumps(found))
