"""What the benchmark runs, and the random data that it runs on."""

import dataclasses
import itertools
import random
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from environments import ROOT

HERE = Path(__file__).parent


def shipped(name: str) -> str:
    return str(ROOT / "configs" / f"{name}.py")


TEXT_CNN = shipped("text_cnn")


def both_modes(label: str, script: str) -> dict[str, tuple[str, dict[str, Any]]]:
    """Returns a peer's two sides: as it is, and under its compiler, `torch.compile` or XLA."""
    return {label: (script, {}), f"{label}, compiled": (script, {"compile": True})}


@dataclasses.dataclass(frozen=True)
class Workload:
    """A model, and the sides that run it: label -> (script, changes). The first is the base."""

    title: str
    work: dict[str, Any]
    sides: dict[str, tuple[str, dict[str, Any]]]
    write_data: Callable[[Path], None]
    flop: float = 0


def write_bytes(folder: Path) -> None:
    (folder / "enwik8").write_bytes(bytes(random.Random(0).choices(range(205), k=10**6)))


def write_titles(path: Path, titles: int, words: int, classes: int = 4225) -> None:
    """Titles of 20 words. Words are equally frequent, which is the worst case."""
    ids = np.random.default_rng(0).permutation(titles * 20).reshape(titles, 20) % words
    names = [f"w{number}" for number in range(words)]
    with open(path, "w") as file:
        for number, row in enumerate(ids):
            file.write(f"c{number % classes}\t{' '.join(map(names.__getitem__, row.tolist()))}\n")


def write_two_vocabularies(folder: Path) -> None:
    for words in (10_000, 640_000):
        write_titles(folder / f"{words}.tsv", 64_000, words)


def titles(words: int, **settings: Any) -> tuple[str, dict[str, Any]]:
    return "tfseq", {"set": {"train.path": f"{words}.tsv", **settings}}


def write_words(folder: Path) -> None:
    """Words follow Zipf's law, and each occurs at least once."""
    rng = np.random.default_rng(0)
    for words in (10_000, 200_000):
        drawn = (words ** rng.random(2_000_000)).astype(int) - 1
        rows = rng.permutation(np.concatenate([drawn, np.arange(words)])).reshape(-1, 20)
        np.savetxt(folder / f"{words}.txt", rows, "w%d")


def words(count: int, **settings: Any) -> tuple[str, dict[str, Any]]:
    lazy = {"optimizer.class": "lazy_adam", "train.path": f"{count}.txt"}
    return "tfseq", {"set": {**lazy, **settings}}


def write_pairs(folder: Path) -> None:
    ids = np.random.default_rng(0).integers(4000, size=(6400, 2, 15))
    lines = ("\t".join(" ".join(map(str, side)) for side in pair) for pair in ids)
    (folder / "pairs.tsv").write_text("\n".join(lines))


def translator(title: str, **work: Any) -> Workload:
    settings = {"train.path": "pairs.tsv", "train.subwords": None, "network.output.max_seq_len": 20}
    work.update(config=shipped("translate"), rows=64, steps=15, words=4000)
    sides = {"tfseq": ("tfseq", {"set": settings}), **both_modes("PyTorch", "torch_translator")}
    return Workload(f"configs/translate.py: {title}", work, sides, write_pairs)


def language_model(title: str, peers: list[str], **work: Any) -> Workload:
    work = {"depth": 1, "layers": 1, "dropout": 0, "config": str(HERE / "lm_config.py"), **work}
    n, gates = work["units"], {"rhn": 2, "lstm": 4, "gru": 3}[work["unit"]]
    inputs = work["embedding"] + (work["layers"] - 1) * n
    weights = gates * n * (inputs + work["layers"] * work["depth"] * n) + n * 205
    other = 0.3 - work["dropout"]
    sides = {
        "tfseq": ("tfseq", {}),
        f"tfseq, dropout {'on' if other else 'off'}": ("tfseq", {"dropout": other}),
        "tfseq, portable": ("tfseq", {"set": {"kernel": "portable"}}),
        **{peer: (peer.lower(), {}) for peer in peers},
        **both_modes("PyTorch", "torch"),
    }
    return Workload(title, work, sides, write_bytes, 6 * weights * work["rows"] * work["steps"])


def beside(title: str, config: str, write: Any, sides: Any, settings: Any, **work: Any) -> Workload:
    """`sides` may give a script without changes."""
    sides = {label: (x, {}) if isinstance(x, str) else x for label, x in sides.items()}
    work.update(config=shipped(config), set=settings)
    return Workload(f"configs/{config}.py: {title}", work, sides, write)


def write_sentences(folder: Path) -> None:
    lines = (f"c{n % 5}\t{text}\n" for n, text in enumerate(sentences(3200)))
    (folder / "texts.tsv").write_text("".join(lines))
    rows = ("".join(f"{x}\tT{len(x)}\n" for x in text.split()) for text in sentences(200))
    (folder / "tagged").write_text("\n".join(rows))


def sentences(count: int) -> list[str]:
    """Each has 20 words, which are one piece each for BERT."""
    rng = random.Random(0)
    return [" ".join(rng.sample(COMMON, 20)) for _ in range(count)]


def minilm(title: str, script: str) -> Workload:
    sides = {
        "tfseq": script,
        **both_modes("transformers", "transformers"),
        **both_modes("KerasHub", "keras_hub"),
    }
    settings = {"train.path": "texts.tsv", "train.held_out": 0, "calibration": False}
    work = dict(name="sentence-transformers/all-MiniLM-L6-v2", rows=32, texts=sentences(128))
    work["predict"] = script == "run"
    return beside(title, "classify_pretrained", write_sentences, sides, settings, **work)


def t5_search(rows: int, count: int) -> Workload:
    """A trained model ends its searches by itself, so it needs real sentences."""
    people = ["A man", "The old woman in a red coat", "Two children", "A group of young workers"]
    deeds = ["waited", "sold fresh fruit", "looked at the boats", "played loud music"]
    places = ["in the street.", "near a small house by the river."]
    texts = [" ".join(parts) for parts in itertools.product(people, deeds, places)]
    random.Random(0).shuffle(texts)
    return beside(
        f"t5-small with a beam of 4 on {count} sentences, {rows} at a time",
        *("translate_pretrained", lambda _: None),
        {"tfseq": "run", "transformers": "transformers_t5"},
        {"num_steps": 0},
        name="google-t5/t5-small",
        prefix="translate English to German: ",
        texts=texts[:count],
        rows=rows,
    )


COMMON = """a the of in on was were we they small green quickly house river government yesterday
music station people between international walked under three morning because paper would""".split()
DRAW = dict(text="", temperature=1, top_k=0, top_p=1, seed=0)
BYTES = {"data": "enwik8", "train.allow": "binary"}
# The peers train with Adam, and sample from an RHN of this size.
WITH_ADAM = {"optimizer": {"class": "adam", "beta_2": 0.98, "weight_decay": 0.1}}
RHN_256_BY_3 = {"network.hidden.n_out": 256, "network.hidden.unit_opts.depth": 3}
TORCH = {"tfseq": "tfseq", **both_modes("PyTorch", "torch_transformer")}
STACK = dict(embedding=650, units=650, layers=2, rows=20, steps=35)
WORKLOADS = {
    "rhn": language_model(
        "RETURNN's demo: RHN 1000 x 5, batch 10 x 200, with dropout",
        ["RETURNN"],
        **dict(unit="rhn", embedding=128, units=1000, depth=5, rows=10, steps=200, dropout=0.3),
    ),
    "rhn_small": language_model(
        "RHN 256 x 3, batch 32 x 100",
        [],
        **dict(unit="rhn", embedding=64, units=256, depth=3, rows=32, steps=100),
    ),
    "lstm": language_model("LSTM 2 x 650, batch 20 x 35", ["Keras"], unit="lstm", **STACK),
    "gru": language_model("GRU 2 x 650, batch 20 x 35", ["Keras"], unit="gru", **STACK),
    "user_gru": Workload(
        "A user's GRU cell of 256 units beside the built-in one, batch 32 x 100",
        dict(config=str(HERE / "user_gru_config.py")),
        {
            "built-in": ("tfseq", {}),
            "user's": ("tfseq", {"set": {"network.hidden.unit": "user_gru"}}),
            "user's, with prepare": ("tfseq", {"set": {"network.hidden.unit": "prepared_gru"}}),
        },
        write_bytes,
    ),
    "classifier": Workload(
        "configs/text_cnn.py: 64 titles of 20 words, 640,000 words, 4,225 classes",
        dict(config=TEXT_CNN, rows=64, steps=20, words=640_000, classes=4225),
        {
            "tfseq": titles(640_000),
            "tfseq, 10,000 words": titles(10_000),
            "tfseq, 4 replicas": titles(640_000, replicas=4),
            "Keras": ("keras", {}),
        },
        write_two_vocabularies,
    ),
    "sampled": Workload(
        "configs/lstm_regularized.py with lazy_adam: the sampled softmax",
        dict(config=shipped("lstm_regularized")),
        {
            "10,000 words": words(10_000),
            "200,000 words": words(200_000),
            "200,000 words, exact": words(
                200_000, **{"network.output.loss": "ce", "network.output.loss_opts": None}
            ),
        },
        write_words,
    ),
    "translate": translator("an update on 64 pairs of 15 words, 4,000 words"),
    "search": translator("beam search, 64 sentences x 5 hypotheses x 20 steps", search=20),
    "search_t5": t5_search(rows=32, count=32),
    "search_t5_one": t5_search(rows=1, count=4),
    "transformer_lm": beside(
        "an update on 12 x 128 bytes",
        *("transformer_lm", write_bytes, TORCH, BYTES | WITH_ADAM | {"max_seqs": 12}),
        **dict(rows=12, steps=128, symbols=256, window=96),
    ),
    "transformer_translate": beside(
        "an update on 64 pairs of 15 words",
        *("transformer_translate", write_pairs, TORCH),
        {"train.path": "pairs.tsv", "train.subwords": None, "max_seqs": 64},
        **dict(rows=64, steps=16, symbols=4002),
    ),
    "linear_rnn_lm": beside(
        "an update on 32 x 64 bytes",
        *("linear_rnn_lm", write_bytes),
        {"tfseq": "tfseq", **both_modes("PyTorch", "torch_linear_rnn")},
        BYTES | WITH_ADAM,
        **dict(rows=32, steps=64, symbols=256),
    ),
    "fine_tune": minilm("an update on 32 texts of 20 words", "tfseq"),
    "predict": minilm("128 texts of 20 words, 32 at a time", "run"),
    "sample": beside(
        "2,000 bytes",
        *("rhn_small", write_bytes),
        {
            "tfseq": "run",
            "tfseq, exported": ("run", dict(signature="sample", request={**DRAW, "length": 2000})),
            "NumPy": "numpy",
        },
        BYTES | RHN_256_BY_3,
        length=2000,
    ),
    "lite_step": beside(
        "100 calls of `step`, each with one byte",
        *("rhn_small", write_bytes),
        {
            "light": ("steps", {"export": {"format": "litert"}}),
            "light, int8": ("steps", {"export": {"format": "litert", "int8": True}}),
            "SavedModel": ("steps", {"export": {}}),
        },
        BYTES,
        steps=100,
    ),
    "sample_words": beside(
        "50 of 200,000 words",
        *("lstm_regularized", write_words, {"tfseq": "run", "NumPy, the product": "numpy"}),
        words(200_000)[1]["set"],
        **dict(length=50, words=200_000),
    ),
    "sample_gpt2": beside(
        "64 pieces",
        *("gpt2", lambda _: None, {"tfseq": "run", "transformers": "transformers"}),
        {"num_steps": 0},
        **dict(length=64, name="distilbert/distilgpt2"),
    ),
    "sample_smollm2": beside(
        "64 pieces",
        *("lm_pretrained", lambda _: None),
        {
            "tfseq": "run",
            "tfseq, a completion": ("run", {"prompts": ["Once upon a time"]}),
            "transformers": "transformers",
            "transformers, bfloat16": ("transformers", {"dtype": "bfloat16"}),
        },
        {"num_steps": 0},
        **dict(length=64, name="HuggingFaceTB/SmolLM2-135M"),
    ),
    "tagger": beside(
        "a sentence of 20 words, through the export",
        *("tagger", write_sentences, {"tfseq": "run"}),
        {"train.path": "tagged"},
        **dict(signature="serving_default", request={"text": sentences(1)[0]}),
    ),
}
