"""Generated recordings, in which each letter is a tone, and a tiny random Whisper."""

import json
import random
from pathlib import Path

import numpy as np
import soundfile
from safetensors.numpy import save_file
from small_models import MERGES, PIECES

HERTZ = {"a": 500, "b": 1100, "c": 2000, " ": 3000}
WORDS = ["ab", "ca", "bc", "cab"]
LETTER_SECONDS = 0.08
PAUSE_SECONDS = 0.12

WIDTH, INNER, HEADS, AUDIO_POSITIONS, TEXT_POSITIONS = 8, 12, 2, 100, 24
LAYERS = {"encoder": 1, "decoder": 2}
SPECIAL = "endoftext startoftranscript en de translate transcribe notimestamps".split()
IDS = {name: len(PIECES) + number for number, name in enumerate(SPECIAL)}


def spoken(text, rate=8000):
    """Returns float32 samples, with a pause at both ends, and a longer one for a second space."""
    parts = []
    for letter in f".{text}.".replace("  ", " .."):
        seconds = PAUSE_SECONDS if letter == "." else LETTER_SECONDS
        times = np.arange(round(seconds * rate)) / rate
        parts.append(np.sin(2 * np.pi * HERTZ.get(letter, 0) * times) * np.hanning(len(times)) / 4)
    return np.concatenate(parts).astype(np.float32)


def write_recordings(table, count, seed=0):
    """Writes a TSV file and its recordings, and returns the transcripts."""
    table = Path(table)
    rng = random.Random(seed)
    texts = [" ".join(rng.choices(WORDS, k=rng.randint(1, 3))) for _ in range(count)]
    (table.parent / "audio").mkdir(exist_ok=True)
    rows = ["path\ttext\n"]
    for number, text in enumerate(texts):
        name = f"audio/{table.stem}-{number}.wav"
        samples = spoken(text)
        noise = np.random.default_rng([seed, number]).normal(0, 1e-3, len(samples))
        soundfile.write(table.parent / name, samples + noise, 8000)
        rows.append(f"{name}\t{text}\n")
    table.write_text("".join(rows))
    return texts


def write_whisper(folder):
    """Writes a model for windows of two seconds as the hub stores it, and returns its weights."""
    folder.mkdir()
    symbols = [*PIECES, *(f"<|{name}|>" for name in SPECIAL)]
    shapes = {
        "encoder.conv1": (WIDTH, 80, 3),
        "encoder.conv2": (WIDTH, WIDTH, 3),
        "encoder.embed_positions": (AUDIO_POSITIONS, WIDTH),
        "decoder.embed_positions": (TEXT_POSITIONS, WIDTH),
        "decoder.embed_tokens": (len(symbols), WIDTH),
    }
    for stack, count in LAYERS.items():
        shapes[f"{stack}.layer_norm"] = (WIDTH,)
        for block in (f"{stack}.layers.{number}" for number in range(count)):
            for kind in ["self_attn", "encoder_attn"][: 1 + (stack == "decoder")]:
                shapes[f"{block}.{kind}_layer_norm"] = (WIDTH,)
                for role in ("q", "k", "v", "out"):
                    shapes[f"{block}.{kind}.{role}_proj"] = (WIDTH, WIDTH)
            shapes[f"{block}.fc1"] = (INNER, WIDTH)
            shapes[f"{block}.fc2"] = (WIDTH, INNER)
            shapes[f"{block}.final_layer_norm"] = (WIDTH,)
    rng = np.random.default_rng(0)
    weights = {}
    for name, shape in shapes.items():
        weights[f"{name}.weight"] = rng.normal(
            "norm" in name, 0.1 if "conv1" in name else 0.5, shape
        )
        if "embed" not in name and "k_proj" not in name:
            weights[f"{name}.bias"] = rng.normal(0, 0.2, shape[0])
    save_file(
        {f"model.{k}": np.float32(x) for k, x in weights.items()}, folder / "model.safetensors"
    )

    config = {
        "model_type": "whisper",
        "d_model": WIDTH,
        "max_source_positions": AUDIO_POSITIONS,
        "max_target_positions": TEXT_POSITIONS,
        "vocab_size": len(symbols),
        "decoder_start_token_id": IDS["startoftranscript"],
        "eos_token_id": IDS["endoftext"],
    }
    for stack, count in LAYERS.items():
        config[f"{stack}_layers"] = count
        config[f"{stack}_attention_heads"] = HEADS
        config[f"{stack}_ffn_dim"] = INNER
    generation = {
        "is_multilingual": True,
        # A random model then writes plain text.
        "suppress_tokens": [n for n, x in enumerate(PIECES) if not x.lstrip("Ġ").isascii()],
        "begin_suppress_tokens": [PIECES.index("Ġ"), IDS["endoftext"]],
    }
    added = [{"id": IDS[name], "content": f"<|{name}|>", "special": True} for name in SPECIAL]
    tokenizer = {
        "model": {"type": "BPE", "vocab": {x: n for n, x in enumerate(PIECES)}, "merges": MERGES},
        "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": False},
        "added_tokens": added,
    }
    files = {"config": config, "generation_config": generation, "tokenizer": tokenizer}
    for name, content in files.items():
        (folder / f"{name}.json").write_text(json.dumps(content))
    return weights
