"""What a model's config.json says, and the entries of the network dict that compute it."""

import dataclasses
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from tfseq.errors import ConfigError, DataError, show
from tfseq.options import Count, Range, Rate, Size, check_options
from tfseq.pretrained.files import ModelFiles, reading
from tfseq.structs import Field

Entries = dict[str, dict[str, Any]]

_SIZES = "layers width heads positions symbols inner activation epsilon".split()
_BERT = "num_hidden_layers hidden_size num_attention_heads max_position_embeddings vocab_size"
_KEYS = {
    "bert": f"{_BERT} intermediate_size hidden_act layer_norm_eps",
    "distilbert": "n_layers dim n_heads max_position_embeddings vocab_size hidden_dim activation -",
    "gpt2": "n_layer n_embd n_head n_positions vocab_size n_inner activation_function "
    "layer_norm_epsilon",
}
_KEYS["roberta"] = _KEYS["bert"]
_ACTIVATIONS = {name: name for name in ("gelu", "relu", "silu", "swish", "tanh")}
_ACTIVATIONS |= dict.fromkeys(["gelu_new", "gelu_fast", "gelu_pytorch_tanh"], "gelu_tanh")
# With another value, the model computes something else.
_ASSUMED = dict(position_embedding_type="absolute", is_decoder=False, add_cross_attention=False)
_ASSUMED |= dict(scale_attn_weights=True, scale_attn_by_inverse_layer_idx=False, pruned_heads={})
_ASSUMED |= dict(quantization_config=None)
_POOLING = {"mean": "mean", "mean_tokens": "mean", "cls": "first", "cls_token": "first"}
_POOLING |= {"max": "max", "max_tokens": "max"}


@dataclasses.dataclass(frozen=True)
class PretrainedOptions:
    """The setting `pretrained_opts`."""

    revision: str | None = None  # A branch, tag or commit on the hub.
    dropout: Rate = 0.1
    frozen: Count | Literal["all"] = 0  # The embeddings and so many blocks less one do not train.
    layer_decay: Annotated[float, Range(1e-3, 1.001)] = 1.0  # A block's rate, over the next one's.
    rate: Annotated[float, Range(0)] | Literal["auto"] = 1.0  # The last block's multiplier.


@dataclasses.dataclass(frozen=True)
class Architecture:
    """A run stores it as JSON."""

    family: str
    layers: Annotated[int, Range(1, 1025)]
    width: Size
    heads: Size
    positions: Annotated[int, Range(8)]  # Those that a text can use.
    symbols: Annotated[int, Range(1, 1 << 24)]
    inner: Size
    activation: str
    epsilon: float
    types: Count  # The rows of the table of token types.
    max_length: Annotated[int, Range(8)]  # The positions that it was made for.
    head: Literal["single", "multiple", "number", "tags"] | None = None
    labels: list[str] | None = None
    pooling: str = "mean"
    unit_length: bool = False  # Whether sentence vectors are scaled to length 1.

    @property
    def causal(self) -> bool:
        return self.family == "gpt2"

    def entries(self, fields: Mapping[str, Field], options: PretrainedOptions) -> Entries:
        """Returns layers up to `encoder`, and those that lead from there to the data's targets."""
        frozen = self.layers + 1 if options.frozen == "all" else options.frozen
        if frozen > self.layers + 1:
            problem = f"is {frozen}, but the model has its embeddings and {self.layers} blocks"
            raise ConfigError("pretrained_opts.frozen", f"{problem}; lower it")

        # Wider and deeper models need smaller steps: 0.1 for MiniLM, and 0.025 for BERT-base.
        top = (
            min(0.25, 230.4 / (self.width * self.layers))
            if options.rate == "auto"
            else options.rate
        )

        def tuned(level: int) -> dict[str, Any]:
            factor = top * options.layer_decay ** (self.layers - level)
            own = {"updater_opts": {"learning_rate_multiplier": float(f"{factor:.6g}")}}
            return {"trainable": False} if level < frozen else own if factor != 1 else {}

        tags = "positions" in fields
        span = {"span": self.max_length} if tags else {}
        found = {name: x | tuned(0) for name, x in self._embeddings("segments" in fields).items()}
        found["positions"] |= span
        block = {"class": "transformer", "num_layers": 1, "num_heads": self.heads, **span}
        block |= dict(ff_dim=self.inner, activation=self.activation, epsilon=self.epsilon)
        block |= dict.fromkeys(["block_dropout", "attention_dropout"], options.dropout)
        causal = dict(attention_left_only=True, window=self.positions, last_norm=False)
        block |= causal if self.causal else {"norm": "after"}
        for level in range(1, self.layers + 1):
            drop = {"dropout": options.dropout, "dropout_axis": "*"} if level == 1 else {}
            found[f"block{level}"] = {**block, "from": [*found][-1], **drop, **tuned(level)}
        norm = {"class": "layer_norm", "epsilon": self.epsilon, **tuned(self.layers)}
        found["encoder"] = {**(norm if self.causal else {"class": "copy"}), "from": [*found][-1]}
        if tags:
            found["words"] = {"class": "gather", "from": "encoder", "position": "data:positions"}
        if fields["classes"].time:
            return found
        return found | self._pooling(tuned(self.layers), "segments" in fields)

    def _embeddings(self, pairs: bool) -> Entries:
        """Where all tokens have one type, its vector is the bias of `embed`."""
        typed, table = pairs and self.types > 1, {"class": "linear", "n_out": self.width}
        found: Entries = {"embed": {**table, "with_bias": bool(self.types) and not typed}}
        if typed:
            found["types"] = {**table, "from": "data:segments", "with_bias": False}
        found["positions"] = {"class": "learned_positions", "from": "embed"}
        found["positions"]["max_length"] = self.positions
        if typed:
            found["typed"] = {"class": "combine", "kind": "add", "from": ["positions", "types"]}
        if not self.causal:
            found["norm"] = {"class": "layer_norm", "from": [*found][-1], "epsilon": self.epsilon}
        return found

    def _pooling(self, tuned: dict[str, Any], pairs: bool) -> Entries:
        """`sentence` is a text's vector, and `pooled` is what a head reads."""
        reduce = {"class": "reduce", "from": "encoder"}
        found: Entries = {"reduced": {**reduce, "mode": self.pooling}}
        scaled = {"class": "activation", "activation": "unit_length"} if self.unit_length else {}
        found["sentence"] = {"class": "copy", **scaled, "from": "reduced", "is_output_layer": True}
        found["pooled"] = {"class": "copy", "from": "reduced", "is_output_layer": True}
        if self.head not in (None, "tags"):
            found["first"] = {**reduce, "mode": "first"}
            found["pooled"] = {"class": "linear", "from": "first", "n_out": self.width, **tuned}
            found["pooled"]["activation"] = "relu" if self.family == "distilbert" else "tanh"
        elif pairs:
            found["compared"] = {"class": "compare_pair", "from": "encoder"}
            found["compared"]["segments"] = "data:segments"
            found["pooled"]["from"] = ["reduced", "compared"]
        return found


def read_architecture(files: ModelFiles) -> Architecture:
    config, place = files.json("config.json"), files.required("config.json")
    with reading(place):
        if (family := config.get("model_type")) not in _KEYS:
            problem = f"{files.name} is of the kind {show(family)}"
            raise ConfigError("pretrained", f"{problem}; those that work are {', '.join(_KEYS)}")
        assumed = _ASSUMED | ({"tie_word_embeddings": True} if family == "gpt2" else {})
        for key in (key for key, x in assumed.items() if config.get(key) not in (None, x)):
            raise DataError(place, f"{key} is {show(config[key])}, which tfseq cannot compute")
        keys = dict(zip(_SIZES, _KEYS[family].split(), strict=True))
        found = {name: config[keys[name]] for name in _SIZES[:5]}
        usual = ("gelu_new", 1e-5) if family == "gpt2" else ("gelu", 1e-12)
        defaults = zip(_SIZES[5:], (4 * found["width"], *usual), strict=True)
        found |= {name: config.get(keys[name]) or default for name, default in defaults}
        if found["activation"] not in _ACTIVATIONS:
            problem = f"has the activation {show(found['activation'])}"
            raise DataError(place, f"{problem}; those that work are {', '.join(_ACTIVATIONS)}")
        found["activation"] = _ACTIVATIONS[found["activation"]]
        if family == "roberta":  # Its positions start after the id of padding.
            found["positions"] -= config.get("pad_token_id", 1) + 1
        found["types"] = config.get("type_vocab_size", 2) if family in ("bert", "roberta") else 0
        found |= {"family": family, **_head(config), **_sentences(files, found["positions"])}
    try:
        return Architecture(**check_options(Architecture, found, ""))
    except ConfigError as error:
        raise DataError(place, f"{keys.get(error.place, error.place)} {error.problem}") from None


def _head(config: Mapping[str, Any]) -> dict[str, Any]:
    kind, named = " ".join(config.get("architectures") or ()), config.get("id2label")
    if "ForSequenceClassification" not in kind and "ForTokenClassification" not in kind:
        return {}
    count = len(named) if named else config.get("num_labels", 2)
    labels = [str(named[str(n)]) if named else f"LABEL_{n}" for n in range(count)]
    if len(set(labels)) < count:
        raise ValueError("id2label has a label twice")
    several = config.get("problem_type") == "multi_label_classification"
    head = "multiple" if several else "number" if count == 1 else "single"
    return {"head": "tags" if "Token" in kind else head, "labels": labels}


def _sentences(files: ModelFiles, positions: int) -> dict[str, Any]:
    """Reads what a model of Sentence Transformers adds."""
    found: dict[str, Any] = {"max_length": positions}
    for module in files.json("modules.json"):
        if (kind := module["type"].rpartition(".")[2]) == "Transformer":
            limit = files.json("sentence_bert_config.json").get("max_seq_length")
            found["max_length"] = min(positions, limit or positions)
        elif kind == "Pooling":
            given = files.json(f"{module['path']}/config.json")
            modes = [key[13:] for key, x in given.items() if key[:13] == "pooling_mode_" and x]
            if (mode := "+".join(modes) or str(given.get("pooling_mode", "mean"))) not in _POOLING:
                raise DataError(files.name, f"pools by {mode}; mean, max and cls work")
            found["pooling"] = _POOLING[mode]
        elif kind == "Normalize":
            found["unit_length"] = True
        else:
            fix = "to use the encoder alone, remove modules.json from a copy of its folder"
            raise DataError(files.name, f"has a module {show(kind)}, which tfseq lacks; {fix}")
    return found
