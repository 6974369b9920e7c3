"""Generated data and settings for every shipped config. As a script, it trains and exports each."""

import random
import sys
from pathlib import Path

from lab import TEXT
from small_llamas import write_chat_llama
from small_models import write_model
from small_t5 import write_t5
from sounds import write_recordings, write_whisper
from tiny import recordings, write_hdf

import tfseq
from tfseq.config.loader import shipped_configs

NARROW = {"network.hidden.n_out": 8, "network.hidden.unit_opts.depth": 2}
# Overrides that make a config quick to build and to train.
SMALLER = {
    "rhn": NARROW,
    "rhn_paper_enwik8": NARROW,
    "rhn_paper_ptb": NARROW | {"network.embed.n_out": 8},
    "translate": {"units": 8, "width": 8},
    "transformer_translate": {
        "width": 8,
        "network.encoder.num_layers": 1,
        "network.output.unit.blocks.num_layers": 1,
    },
    "transformer_lm": {"width": 8, "network.blocks.num_layers": 1},
    "linear_rnn_lm": {"width": 8, "depth": 1},
    "translate_paddle": {"size": 8},
    "translate_pretrained": {"pretrained": "t5", "prefix": "go"},
    "translate_toy": {"train.pairs": 99, "dev.pairs": 9},
    "ctc": {"units": 4},
    "speech": {"units": 4, "num_layers": 1},
    "speech_pretrained": {"pretrained": "whisper"},
    "tagger": {"depth": 1},
    "masked_words": {"depth": 1},
    "classify_pretrained": {"pretrained": "bert"},
    "tagger_pretrained": {"pretrained": "bert"},
    "sentence_vectors": {"pretrained": "bert"},
    "gpt2": {"pretrained": "gpt2"},
    "lm_pretrained": {"pretrained": "llama"},
    "lm_completions": {"width": 8, "network.blocks.num_layers": 1},
}
# The configs that read each kind of file, by its suffix.
FILES = {
    "labels": "classify classify_pretrained text_cnn",
    "tags": "tagger tagger_pretrained tagger_sticker",
    "pairs": """translate translate_paddle translate_pretrained transformer_translate
        sentence_vectors lm_completions""",
    "tsv": "speech speech_pretrained",
    "txt": "lstm_ptb lstm_regularized lstm_sentences masked_words rhn_paper_ptb",
}


def data_settings(name):
    """Returns the overrides that point the config `name` at the files of `write_data`."""
    for suffix, names in FILES.items():
        if name in names.split():
            return {"train.path": f"train.{suffix}", "dev.path": f"dev.{suffix}"}
    if name == "ctc":
        return {"train.files": "train.hdf", "dev.files": "dev.hdf"}
    if name == "translate_toy":
        return {}  # It generates its data.
    return {"data": "train.txt"}


def write_data(folder):
    """Writes tiny pretrained models, and a training and a dev file of each kind."""
    rng = random.Random(0)
    words = [word for word in TEXT.decode().split() if word.isalpha()]
    for family in ("bert", "gpt2"):
        write_model(folder / family, family)
    write_chat_llama(folder / "llama", max_position_embeddings=256)
    write_t5(folder / "t5", is_flan=False)
    write_whisper(folder / "whisper")
    for key, count in (("train", 600), ("dev", 30)):
        rows = [rng.choices(words, k=rng.randint(3, 25)) for _ in range(count)]
        lines_by_suffix = {
            "txt": (" ".join(row) for row in rows),
            "labels": (f"__label__{len(row) % 3} {' '.join(row)}" for row in rows),
            "pairs": (f"{' '.join(row)}\t{' '.join(row[::-1])}" for row in rows),
            "tags": ("".join(f"{word}\tT{len(word) % 4}\n" for word in row) for row in rows),
        }
        for suffix, lines in lines_by_suffix.items():
            (folder / f"{key}.{suffix}").write_text("".join(f"{line}\n" for line in lines))
        write_hdf(folder / f"{key}.hdf", *recordings(count, count))
        write_recordings(folder / f"{key}.tsv", count // 10, seed=count)


if __name__ == "__main__":
    write_data(Path())
    for name in sys.argv[1:] or shipped_configs():
        settings = {**data_settings(name), **SMALLER.get(name, {}), "num_steps": 3}
        run = tfseq.train(tfseq.load_config(name, {**settings, "log_verbosity": 0}))
        print(f"{name}: {run.export(f'exports/{name}')}", flush=True)
