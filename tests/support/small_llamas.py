"""Writes tiny random models of Llama's kind as the hub stores them, and computes them in NumPy."""

import json

import numpy as np
from safetensors.numpy import save_file
from scipy.special import expit, log_softmax, softmax
from small_models import INNER, LAYERS, MERGES, SYMBOLS, WIDTH

HEADS, KEY_VALUE_HEADS, HEAD_DIM, POSITIONS, BASE, EPSILON = 4, 2, 6, 64, 50.0, 0.01
PIECES = SYMBOLS["gpt2"]


def write_llama(folder, family, tied=True, **config):
    """Returns the tensors that it has written."""
    folder.mkdir(parents=True)
    rng = np.random.default_rng(0)
    shapes = {"model.embed_tokens.weight": (len(PIECES), WIDTH), "model.norm.weight": (WIDTH,)}
    if not tied:
        shapes["lm_head.weight"] = (len(PIECES), WIDTH)
    for number in range(LAYERS):
        block = {
            "input_layernorm.weight": (WIDTH,),
            "post_attention_layernorm.weight": (WIDTH,),
            "self_attn.o_proj.weight": (WIDTH, HEADS * HEAD_DIM),
            "mlp.gate_proj.weight": (INNER, WIDTH),
            "mlp.up_proj.weight": (INNER, WIDTH),
            "mlp.down_proj.weight": (WIDTH, INNER),
        }
        for role, heads in [("q", HEADS), ("k", KEY_VALUE_HEADS), ("v", KEY_VALUE_HEADS)]:
            block[f"self_attn.{role}_proj.weight"] = (heads * HEAD_DIM, WIDTH)
            if family == "qwen2":
                block[f"self_attn.{role}_proj.bias"] = (heads * HEAD_DIM,)
            if family == "qwen3" and role != "v":
                block[f"self_attn.{role}_norm.weight"] = (HEAD_DIM,)
        shapes |= {f"model.layers.{number}.{name}": shape for name, shape in block.items()}
    tensors = {}
    for name, shape in shapes.items():
        tensors[name] = np.float32(rng.normal(1 if "norm" in name else 0, 0.4, shape))
    save_file(tensors, folder / "model.safetensors")

    settings = {
        "model_type": family,
        "num_hidden_layers": LAYERS,
        "hidden_size": WIDTH,
        "intermediate_size": INNER,
        "num_attention_heads": HEADS,
        "num_key_value_heads": KEY_VALUE_HEADS,
        "head_dim": HEAD_DIM,
        "max_position_embeddings": POSITIONS,
        "vocab_size": len(PIECES),
        "rms_norm_eps": EPSILON,
        "rope_theta": BASE,
        "tie_word_embeddings": tied,
    }
    if family == "llama":
        tokenizer = {"tokenizer_class": "GPT2Tokenizer"}
        (folder / "tokenizer_config.json").write_text(json.dumps(tokenizer))
    (folder / "config.json").write_text(json.dumps(settings | config))
    (folder / "vocab.json").write_text(json.dumps({x: n for n, x in enumerate(PIECES)}))
    (folder / "merges.txt").write_text("\n".join(["#version: 0.2", *MERGES, ""]), "utf-8")
    return tensors


def next_log_probs(tensors, ids):
    """Returns [T, V], by the published equations."""
    weights = {name.removeprefix("model."): np.float64(x) for name, x in tensors.items()}

    def norm(name, x):
        if f"{name}.weight" not in weights:
            return x
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + EPSILON) * weights[f"{name}.weight"]

    def dense(name, x):
        return x @ weights[f"{name}.weight"].T + weights.get(f"{name}.bias", 0)

    def heads(name, x):
        return dense(name, x).reshape(len(ids), -1, HEAD_DIM)

    def rotated(x):
        half = HEAD_DIM // 2
        angles = np.outer(np.arange(len(ids)), BASE ** (-np.arange(half) / half))
        turned = (x[..., :half] + 1j * x[..., half:]) * np.exp(1j * angles)[:, None]
        return np.concatenate([turned.real, turned.imag], -1)

    x = weights["embed_tokens.weight"][ids]
    for block in (f"layers.{number}" for number in range(LAYERS)):
        y = norm(f"{block}.input_layernorm", x)
        q = rotated(norm(f"{block}.self_attn.q_norm", heads(f"{block}.self_attn.q_proj", y)))
        k = rotated(norm(f"{block}.self_attn.k_norm", heads(f"{block}.self_attn.k_proj", y)))
        v = heads(f"{block}.self_attn.v_proj", y)
        k, v = (np.repeat(each, HEADS // KEY_VALUE_HEADS, 1) for each in (k, v))
        energies = np.einsum("thf,shf->hts", q, k) / np.sqrt(HEAD_DIM)
        shares = softmax(np.where(np.tri(len(ids)), energies, -np.inf), -1)
        y = np.einsum("hts,shf->thf", shares, v).reshape(len(ids), -1)
        x = x + dense(f"{block}.self_attn.o_proj", y)
        y = norm(f"{block}.post_attention_layernorm", x)
        gate = dense(f"{block}.mlp.gate_proj", y)
        y = gate * expit(gate) * dense(f"{block}.mlp.up_proj", y)
        x = x + dense(f"{block}.mlp.down_proj", y)
    output = weights.get("lm_head.weight", weights["embed_tokens.weight"])
    return log_softmax(norm("norm", x) @ output.T, -1)
