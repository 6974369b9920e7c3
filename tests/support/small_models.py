"""Writes tiny random models as the hub stores them, and computes them in NumPy."""

import json
import string
import unicodedata as u

import numpy as np
import regex
from safetensors.numpy import load_file, save_file
from scipy.special import erf, softmax

from tfseq.preprocess.base import Preprocessor
from tfseq.pretrained.model import Pretrained
from tfseq.pretrained.tokenizers.byte_bpe import SPELLING
from tfseq.sources.base import Start
from tfseq.vocab.base import Vocabulary

WIDTH, INNER, HEADS, LAYERS, POSITIONS = 8, 12, 2, 2, 16
LETTERS = string.ascii_lowercase + string.digits + ".,'!ασ"
WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *LETTERS, *(f"##{x}" for x in LETTERS)]
WORDS += "the cat dog old run ##ning an see home far ne 中 Rex".split()
MERGES = ["a a", "Ġ t", "h e", "Ġt he", "a t", "c at", "Ġ cat", "aa aa", "o g", "Ġ Ġ", "# #", "' s"]
PIECES = [*SPELLING.values(), *(merge.replace(" ", "") for merge in MERGES)]
SYMBOLS = dict(bert=WORDS, distilbert=WORDS, gpt2=[*PIECES, "<|endoftext|>"])
SYMBOLS["roberta"] = ["<s>", "<pad>", "</s>", "<unk>", *PIECES, "<mask>"]

# A block's prefix, and the names of its parts in the order of PARTS.
PARTS = "q k v out norm1 inner outer norm2".split()
BERT = """encoder.layer attention.self.query attention.self.key attention.self.value
attention.output.dense attention.output.LayerNorm
intermediate.dense output.dense output.LayerNorm"""
BLOCKS = dict(
    bert=BERT, roberta=BERT, gpt2="h - - attn.c_attn attn.c_proj ln_1 mlp.c_fc mlp.c_proj ln_2"
)
BLOCKS["distilbert"] = """transformer.layer attention.q_lin attention.k_lin attention.v_lin
attention.out_lin sa_layer_norm ffn.lin1 ffn.lin2 output_layer_norm"""


def block_names(family, number):
    prefix, *names = BLOCKS[family].split()
    return {part: f"{prefix}.{number}.{name}" for part, name in zip(PARTS, names, strict=True)}


def head_names(family, head):
    if head == "Token":
        return None, "classifier"
    first = dict(bert="bert.pooler.dense", distilbert="pre_classifier", roberta="classifier.dense")
    return first[family], "classifier.out_proj" if family == "roberta" else "classifier"


def write_model(folder, family, head=None, labels=("no", "yes", "maybe"), **config):
    """`head` is "Sequence" or "Token"."""
    folder.mkdir(parents=True)
    rng, tensors, symbols, causal = np.random.default_rng(0), {}, SYMBOLS[family], family == "gpt2"
    prefix = "transformer." if causal else f"{family}."

    def table(name, *shape):
        tensors[f"{name}.weight"] = np.float32(rng.normal(size=shape) / 2)

    def part(name, n_out=WIDTH, n_in=None):
        table(name, *([n_out] if not n_in else [n_in, n_out] if causal else [n_out, n_in]))
        tensors[f"{name}.weight"] += 0 if n_in else 1
        tensors[f"{name}.bias"] = np.float32(rng.normal(size=n_out) / 4)

    rows = POSITIONS + 2 * (family == "roberta")
    table(prefix + ("wte" if causal else "embeddings.word_embeddings"), len(symbols), WIDTH)
    table(prefix + ("wpe" if causal else "embeddings.position_embeddings"), rows, WIDTH)
    if types := {"bert": 2, "roberta": 1}.get(family):
        table(f"{prefix}embeddings.token_type_embeddings", types, WIDTH)
    part(prefix + ("ln_f" if causal else "embeddings.LayerNorm"))
    sizes = {"inner": (INNER, WIDTH), "outer": (WIDTH, INNER), "norm1": (), "norm2": ()}
    for number in range(LAYERS):
        for key, name in block_names(family, number).items():
            if name[-1] != "-":
                part(
                    prefix + name,
                    *sizes.get(key, (WIDTH * (3 if causal and key == "v" else 1), WIDTH)),
                )
    if head:
        first, last = head_names(family, head)
        part(last, len(labels), WIDTH)
        if first:
            part(first, WIDTH, WIDTH)
        config |= dict(
            architectures=[f"XFor{head}Classification"], id2label=dict(enumerate(labels))
        )
    save_file(tensors, folder / "model.safetensors")
    keys = "num_hidden_layers hidden_size num_attention_heads intermediate_size"
    keys = {"distilbert": "n_layers dim n_heads hidden_dim"}.get(family, keys)
    keys = "n_layer n_embd n_head n_inner" if causal else keys
    own = dict(zip(keys.split(), (LAYERS, WIDTH, HEADS, INNER), strict=True))
    own |= {"n_positions" if causal else "max_position_embeddings": rows, "model_type": family}
    own |= dict(type_vocab_size=types, layer_norm_eps=0.01) if types else {}
    (folder / "config.json").write_text(json.dumps(own | {"vocab_size": len(symbols)} | config))
    if symbols is WORDS:
        (folder / "vocab.txt").write_text("\n".join(WORDS) + "\n", "utf-8")
    else:
        (folder / "vocab.json").write_text(json.dumps({x: n for n, x in enumerate(symbols)}))
        (folder / "merges.txt").write_text("\n".join(["#version: 0.2", *MERGES, ""]), "utf-8")
    return folder


class Reference:
    """The published equations, on one row of ids."""

    def __init__(self, folder, family):
        stored, self.family = load_file(folder / "model.safetensors"), family
        self.prefix = "transformer." if family == "gpt2" else f"{family}."
        self.tensors = {k.removeprefix(self.prefix): np.float64(x) for k, x in stored.items()}

    def pair(self, name):
        return (self.tensors[f"{name.removeprefix(self.prefix)}.{x}"] for x in ("weight", "bias"))

    def dense(self, name, x):
        w, b = self.pair(name)
        return x @ (w if self.family == "gpt2" else w.T) + b

    def norm(self, name, x):
        scale, bias = self.pair(name)
        epsilon = {"gpt2": 1e-5, "distilbert": 1e-12}.get(self.family, 0.01)
        return (x - x.mean(1)[:, None]) / np.sqrt(x.var(1)[:, None] + epsilon) * scale + bias

    def attend(self, q, k, v):
        q, k, v = (x.reshape(len(x), HEADS, -1) for x in (q, k, v))
        energies = np.einsum("thf,shf->hts", q, k) / np.sqrt(WIDTH / HEADS)
        if self.family == "gpt2":
            energies = np.where(np.tri(len(q)), energies, -np.inf)
        return np.einsum("hts,shf->thf", softmax(energies, -1), v).reshape(len(q), WIDTH)

    def encode(self, ids, types=0):
        name = "embeddings.{}_embeddings.weight".format
        places = np.arange(len(ids))
        if self.family == "roberta":  # Its padding has the id 1 and the position 1.
            counted = np.array(ids) != 1
            places = 1 + np.where(counted, np.cumsum(counted), 0)
        x = self.tensors[name("word")][ids] + self.tensors[name("position")][places]
        if self.family != "distilbert":
            x = x + self.tensors[name("token_type")][types if self.family == "bert" else 0]
        x = self.norm("embeddings.LayerNorm", x)
        for names in (block_names(self.family, n) for n in range(LAYERS)):
            y = self.attend(*(self.dense(names[key], x) for key in "qkv"))
            x = self.norm(names["norm1"], x + self.dense(names["out"], y))
            y = self.dense(names["inner"], x)
            x = self.norm(
                names["norm2"], x + self.dense(names["outer"], y * (1 + erf(y / 2**0.5)) / 2)
            )
        return x

    def head(self, head, x):
        first, last = head_names(self.family, head)
        if first:
            x = self.dense(first, x[0])
            x = np.maximum(x, 0) if self.family == "distilbert" else np.tanh(x)
        return self.dense(last, x)

    def next_log_probs(self, ids):
        x = self.tensors["wte.weight"][ids] + self.tensors["wpe.weight"][: len(ids)]
        for names in (block_names("gpt2", n) for n in range(LAYERS)):
            y = np.split(self.dense(names["v"], self.norm(names["norm1"], x)), 3, 1)
            x = x + self.dense(names["out"], self.attend(*y))
            y = self.dense(names["inner"], self.norm(names["norm2"], x))
            y = y * (1 + np.tanh((2 / np.pi) ** 0.5 * (y + 0.044715 * y**3))) / 2
            x = x + self.dense(names["outer"], y)
        return np.log(softmax(self.norm("ln_f", x)[-1] @ self.tensors["wte.weight"].T))


def word_pieces(text):
    """BERT's uncased tokenizer, a character at a time."""
    text = "".join(x for x in text if x in "\t\n\r" or u.category(x) not in ("Cc", "Cf", "Co"))
    text = "".join(x.lower() for x in u.normalize("NFD", text) if u.category(x) != "Mn")
    alone = {x for x in text if x in string.punctuation + "中文" or u.category(x)[0] == "P"}
    found = []
    for word in "".join(f" {x} " if x in alone else x for x in text).split():
        pieces, rest = [], word
        while rest and len(word) <= 100:
            tried = ("##" * bool(pieces) + rest[:n] for n in range(len(rest), 0, -1))
            if not (piece := next((x for x in tried if x in WORDS), None)):
                break
            pieces, rest = [*pieces, piece], rest[len(piece) - 2 * bool(pieces) :]
        found += ["[UNK]"] if rest else pieces
    return found


def byte_pairs(text):
    """GPT-2's tokenizer, one merge at a time."""
    found = []
    for word in regex.findall(
        r"'(?:[stmd]|re|ve|ll)| ?\pL+| ?\pN+| ?[^\s\pL\pN]+|\s+(?!\S)|\s+", text
    ):
        parts = [SPELLING[byte] for byte in word.encode()]
        while pairs := [
            (MERGES.index(x), n)
            for n in range(len(parts) - 1)
            if (x := " ".join(parts[n : n + 2])) in MERGES
        ]:
            n = min(pairs)[1]
            parts[n : n + 2] = ["".join(parts[n : n + 2])]
        found += parts
    return found


def pieces_of(family, text):
    split = word_pieces if SYMBOLS[family] is WORDS else byte_pairs
    return [SYMBOLS[family].index(piece) for piece in split(text)]


def framed(family, first, second=None):
    """Returns the ids and the token types of a text's pieces, or of a pair's."""
    start, end = (0, 2) if family == "roberta" else (2, 3)
    ids = [start, *first, end]
    more = [] if second is None else [end] * (family == "roberta") + [*second, end]
    return ids + more, [0] * len(ids) + [1] * len(more)


def start_from(folder):
    """Returns what a source's preprocessor takes over from the pretrained model in `folder`."""
    model = Pretrained(str(folder), {}, {})
    return Start(model.vocabularies(None), model.framing())


def stored(preprocessor):
    """Returns the preprocessor as a run that has stored it reads it back."""
    vocabularies = {
        key: Vocabulary.from_json(json.loads(json.dumps(vocabulary.to_json())))
        for key, vocabulary in preprocessor.vocabularies.items()
    }
    return Preprocessor.from_config(json.loads(json.dumps(preprocessor.get_config())), vocabularies)
