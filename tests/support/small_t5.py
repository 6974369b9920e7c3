"""Writes a tiny random T5 or Flan-T5 as the hub stores it."""

import json
import string

import numpy as np
from safetensors.numpy import save_file

WIDTH, INNER, HEADS, HEAD_DIM, BUCKETS, MAX_DISTANCE = 8, 12, 2, 3, 8, 6
LAYERS = {"encoder": 2, "decoder": 1}
PIECES = ["<pad>", "</s>", "<unk>", "▁", "▁go", "▁cat", "▁dog", *string.ascii_lowercase]
END = 1


def write_t5(folder, is_flan):
    folder.mkdir()
    shapes = {"shared": (len(PIECES), WIDTH)}
    if is_flan:
        shapes["lm_head"] = (len(PIECES), WIDTH)
    for stack, count in LAYERS.items():
        shapes[f"{stack}.final_layer_norm"] = (WIDTH,)
        shapes[f"{stack}.block.0.layer.0.SelfAttention.relative_attention_bias"] = (BUCKETS, HEADS)
        kinds = ["SelfAttention", "EncDecAttention"][: 1 + (stack == "decoder")]
        for block in (f"{stack}.block.{number}.layer" for number in range(count)):
            for place, kind in enumerate(kinds):
                shapes[f"{block}.{place}.layer_norm"] = (WIDTH,)
                shapes[f"{block}.{place}.{kind}.o"] = (WIDTH, HEADS * HEAD_DIM)
                for role in "qkv":
                    shapes[f"{block}.{place}.{kind}.{role}"] = (HEADS * HEAD_DIM, WIDTH)
            feed = f"{block}.{len(kinds)}"
            shapes[f"{feed}.layer_norm"] = (WIDTH,)
            shapes[f"{feed}.DenseReluDense.wo"] = (WIDTH, INNER)
            for name in ["wi_0", "wi_1"] if is_flan else ["wi"]:
                shapes[f"{feed}.DenseReluDense.{name}"] = (INNER, WIDTH)
    rng = np.random.default_rng(0)
    weights = {name: rng.normal("norm" in name, 0.5, shape) for name, shape in shapes.items()}
    stored = {f"{name}.weight": np.float32(x) for name, x in weights.items()}
    save_file(stored, folder / "model.safetensors")
    config = {
        "model_type": "t5",
        "num_layers": LAYERS["encoder"],
        "num_decoder_layers": LAYERS["decoder"],
        "d_model": WIDTH,
        "d_ff": INNER,
        "num_heads": HEADS,
        "d_kv": HEAD_DIM,
        "vocab_size": len(PIECES),
        "relative_attention_num_buckets": BUCKETS,
        "relative_attention_max_distance": MAX_DISTANCE,
    }
    if is_flan:
        config |= {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False}
    (folder / "config.json").write_text(json.dumps(config))
    model = {"type": "Unigram", "unk_id": 2, "vocab": [[piece, -1.0] for piece in PIECES]}
    (folder / "tokenizer.json").write_text(json.dumps({"model": model}))
    return weights
