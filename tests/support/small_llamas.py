"""Writes tiny random models of Llama's kind as the hub stores them, and computes them in NumPy."""

import json

import numpy as np
from safetensors.numpy import save_file
from scipy.special import expit, log_softmax, softmax
from small_models import INNER, LAYERS, MERGES, SYMBOLS, WIDTH

HEADS, KEY_VALUE_HEADS, HEAD_DIM, POSITIONS, BASE, EPSILON = 4, 2, 6, 64, 50.0, 0.01
PIECES = SYMBOLS["gpt2"]
CONTROLS = ["<|start|>", "<|turn|>", "<|end|>"]  # A chat model has these after the PIECES.
START, TURN, END = range(len(PIECES), len(PIECES) + len(CONTROLS))
TEMPLATE = """{{ bos_token }}
{%- for message in messages %}
<|turn|>{{ message.role }}
{{ message.content | trim }}<|end|>
{% endfor %}
{% if add_generation_prompt %}<|turn|>assistant
{% endif %}"""


def write_chat_llama(folder, **config):
    """Writes a model whose tokenizer frames with a start symbol, as Llama 3's does."""
    tensors = write_llama(folder, "llama", rows=END + 1, **config)
    start = {"SpecialToken": {"id": CONTROLS[0], "type_id": 0}}
    first, second = ({"Sequence": {"id": name, "type_id": 0}} for name in "AB")
    flags = dict(special=True, normalized=False, lstrip=False, rstrip=False, single_word=False)
    added = enumerate([PIECES[-1], *CONTROLS], START - 1)
    byte_level = dict(type="ByteLevel", add_prefix_space=False, trim_offsets=True, use_regex=True)
    tokenizer = {
        "added_tokens": [{"id": number, "content": token, **flags} for number, token in added],
        "pre_tokenizer": byte_level,
        "decoder": byte_level,
        "post_processor": {
            "type": "TemplateProcessing",
            "single": [start, first],
            "pair": [start, first, start, second],
            "special_tokens": {CONTROLS[0]: dict(id=CONTROLS[0], ids=[START], tokens=CONTROLS[:1])},
        },
        "model": {"type": "BPE", "vocab": {x: n for n, x in enumerate(PIECES)}, "merges": MERGES},
    }
    settings = {"bos_token": CONTROLS[0], "eos_token": PIECES[-1]}
    settings["tokenizer_class"] = "PreTrainedTokenizerFast"
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": [START - 1, END]}))
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    return tensors


def write_llama(folder, family, tied=True, rows=None, **config):
    """Returns the tensors that it has written."""
    rows = rows or len(PIECES)
    folder.mkdir(parents=True)
    rng = np.random.default_rng(0)
    shapes = {"model.embed_tokens.weight": (rows, WIDTH), "model.norm.weight": (WIDTH,)}
    if not tied:
        shapes["lm_head.weight"] = (rows, WIDTH)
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
        "vocab_size": rows,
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
