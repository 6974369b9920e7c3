"""T5 (Raffel et al., 2020) and Flan-T5: an encoder and a decoder, with biases for distances."""

import dataclasses
from collections.abc import Mapping
from typing import Annotated, Any

import numpy as np

from tfseq.core.errors import DataError, show
from tfseq.core.options import Range, Size
from tfseq.core.structs import Field
from tfseq.pretrained.architecture import Architecture
from tfseq.pretrained.config import ModelConfig
from tfseq.pretrained.family import Entries, register_family
from tfseq.pretrained.files import check_assumed
from tfseq.pretrained.text_to_text import TextToText
from tfseq.pretrained.tuning import Tuning
from tfseq.pretrained.weights import LayerWeights, Tensors, Weights, joined_by_head

# By `feed_forward_proj`, the activation and whether it is a gate.
_FEED_FORWARD = {
    "relu": ("relu", False),
    "gated-gelu": ("gelu_tanh", True),
    "gated-silu": ("silu", True),
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class T5Architecture(Architecture):
    """The further settings of this family. `layers` counts the encoder's blocks.

    Attributes:
        buckets, max_distance: Those of the layer `distance_bias`.
        tied: Whether the output's matrix is the table of embeddings, over the root of the width.
    """

    decoder_layers: Annotated[int, Range(1, 1025)]
    head_dim: Size
    gated: bool
    buckets: Annotated[int, Range(4)]
    max_distance: Size
    tied: bool


@register_family("t5")
class T5(TextToText):
    """Two factors are folded into its weights, so that it needs no layers of its own.

    Its attention does not divide by the root of a head's width, so the queries' matrices are
    multiplied by that. And the scale of a tied output goes into the decoder's last norm.
    """

    architecture: T5Architecture
    architecture_class = T5Architecture
    config_keys = {
        "layers": "num_layers",
        "decoder_layers": "num_decoder_layers",
        "width": "d_model",
        "heads": "num_heads",
        "head_dim": "d_kv",
        "positions": "n_positions",
        "symbols": "vocab_size",
        "inner": "d_ff",
        "epsilon": "layer_norm_epsilon",
        "buckets": "relative_attention_num_buckets",
        "max_distance": "relative_attention_max_distance",
        "tied": "tie_word_embeddings",
    }
    config_defaults = {
        "decoder_layers": None,
        "positions": 512,
        "activation": "relu",
        "epsilon": 1e-6,
        "buckets": 32,
        "max_distance": 128,
        "tied": True,
    }
    config_assumed = {"decoder_start_token_id": 0, "eos_token_id": 1, "is_encoder_decoder": True}
    tokenizer_class = "T5Tokenizer"
    end_id = 1

    @classmethod
    def read_config(cls, config: ModelConfig) -> dict[str, Any]:
        values = super().read_config(config)
        check_assumed(config.place, config.settings, {"scale_decoder_outputs": values["tied"]})
        values["decoder_layers"] = values["decoder_layers"] or values["layers"]
        kind = config.settings.get("feed_forward_proj", "relu")
        if kind not in _FEED_FORWARD:
            problem = f"has the feed_forward_proj {show(kind)}"
            raise DataError(
                config.place, f"{problem}; those that work are {', '.join(_FEED_FORWARD)}"
            )
        values["activation"], values["gated"] = _FEED_FORWARD[kind]
        return values

    def check_sizes(self, config: ModelConfig) -> None:
        """Its heads have a width of their own."""

    def num_weights(self) -> int:
        model = self.architecture
        attention = 4 * model.heads * model.head_dim
        feed = (3 if model.gated else 2) * model.inner
        tables = model.symbols if model.tied else 2 * model.symbols
        encoder = model.layers * (attention + feed)
        decoder = model.decoder_layers * (2 * attention + feed)
        return model.width * (tables + encoder + decoder)

    def entries(self, fields: Mapping[str, Field], tuning: Tuning) -> Entries:
        model = self.architecture
        embed = {"class": "linear", "n_out": model.width, "with_bias": False}
        distances = {
            "class": "distance_bias",
            "from": "embed",
            "num_heads": model.heads,
            "num_buckets": model.buckets,
            "max_distance": model.max_distance,
            **tuning.at_level(0),
        }
        return {
            "embed": embed | tuning.at_level(0),
            "distances": distances,
            **self._stack(model.layers, "encoder", tuning, {"bias": "distances"}),
            "decoder_distances": distances | {"attention_left_only": True},
            "output": {
                "class": "rec",
                "from": [],
                "target": "classes",
                "unit": self._decoder(embed, tuning),
            },
            "decision": {"class": "decide", "from": "output"},
        }

    def _decoder(self, embed: dict[str, Any], tuning: Tuning) -> Entries:
        model = self.architecture
        options = {
            "attention_left_only": True,
            "bias": "base:decoder_distances",
            "base": "base:encoder",
        }
        prob = {"class": "softmax", "from": "decoded", "with_bias": False}
        if model.tied:
            prob["tie_to"] = "embed"
        else:
            prob |= {"use_transposed_weights": True} | tuning.at_level(model.layers)
        return {
            "embed": {**embed, "from": "prev:output", "reuse_params": "base:embed"},
            **self._stack(model.decoder_layers, "decoded", tuning, options),
            "prob": prob,
            "output": {"class": "choice", "from": "prob"},
            "end": {"class": "compare", "from": "output", "value": self.end_id},
        }

    def _stack(self, count: int, name: str, tuning: Tuning, options: dict[str, Any]) -> Entries:
        """Returns `count` blocks on the layer `embed`, and their last norm under this name."""
        model = self.architecture
        shared = {
            "head_dim": model.head_dim,
            "gated": model.gated,
            "norm_class": "rms_norm",
            "last_norm": False,
            "with_bias": False,
        }
        entries = self.block_entries("embed", tuning, shared | options, count)
        norm = {"class": "rms_norm", "from": f"block{count}", "epsilon": model.epsilon}
        entries[name] = norm | tuning.at_level(model.layers)
        return entries

    def weights(self, tensors: Tensors) -> LayerWeights:
        model = self.architecture
        tensors.check_blocks("encoder.block.", model.layers)
        tensors.check_blocks("decoder.block.", model.decoder_layers)
        embeddings = tensors.get("shared.weight", model.symbols, model.width)
        yield "embed", {"W": embeddings}
        for stack in ("encoder", "decoder"):
            tensors.check_tied(f"{stack}.embed_tokens.weight", embeddings)
        last_norm = tensors.rms_norm("decoder.final_layer_norm", model.width)
        if model.tied:
            tensors.check_tied("lm_head.weight", embeddings)
            last_norm["scale"] = last_norm["scale"] * np.float32(model.width**-0.5)
        else:
            yield "output/prob", {"W": tensors.get("lm_head.weight", model.symbols, model.width)}
        yield "encoder", tensors.rms_norm("encoder.final_layer_norm", model.width)
        yield "output/decoded", last_norm

        for layer, stack in [("distances", "encoder"), ("decoder_distances", "decoder")]:
            name = f"{stack}.block.0.layer.0.SelfAttention.relative_attention_bias.weight"
            yield layer, {"W": tensors.get(name, model.buckets, model.heads)}
        for number in range(model.layers):
            stored = f"encoder.block.{number}.layer"
            block = f"block{number + 1}"
            yield from self._attention(tensors, f"{stored}.0", f"{block}/attention_0", False)
            yield from self._feed_forward(tensors, f"{stored}.1", f"{block}/feed_0")
        for number in range(model.decoder_layers):
            stored = f"decoder.block.{number}.layer"
            block = f"output/block{number + 1}"
            yield from self._attention(tensors, f"{stored}.0", f"{block}/attention_0", False)
            yield from self._attention(tensors, f"{stored}.1", f"{block}/cross_0", True)
            yield from self._feed_forward(tensors, f"{stored}.2", f"{block}/feed_0")
        # The first files also have biases for the attention over the source, which nothing reads.
        unused = r".*\.EncDecAttention\.relative_attention_bias\.weight"
        tensors.check_all_read(prefixes=("encoder.", "decoder."), buffers=unused)

    def _attention(self, tensors: Tensors, stored: str, part: str, is_cross: bool) -> LayerWeights:
        model = self.architecture
        heads_width = model.heads * model.head_dim
        kind = "EncDecAttention" if is_cross else "SelfAttention"

        def matrix(name: str, n_in: int, n_out: int) -> Weights:
            return tensors.linear(f"{stored}.{kind}.{name}", n_in, n_out, with_bias=False)

        query, key, value = (matrix(name, model.width, heads_width) for name in "qkv")
        query["W"] = query["W"] * np.float32(model.head_dim**0.5)
        if is_cross:
            yield f"{part}/inner", joined_by_head([query], model.heads, "Q")
            yield f"{part}/inner", joined_by_head([key, value], model.heads, "KV")
        else:
            yield f"{part}/inner", joined_by_head([query, key, value], model.heads)
        yield f"{part}/out", matrix("o", heads_width, model.width)
        yield f"{part}/norm", tensors.rms_norm(f"{stored}.layer_norm", model.width)

    def _feed_forward(self, tensors: Tensors, stored: str, part: str) -> LayerWeights:
        model = self.architecture

        def matrix(name: str, n_in: int, n_out: int) -> Weights:
            return tensors.linear(f"{stored}.DenseReluDense.{name}", n_in, n_out, with_bias=False)

        names = ["wi_0", "wi_1"] if model.gated else ["wi"]
        halves = [matrix(name, model.width, model.inner)["W"] for name in names]
        yield f"{part}/inner", {"W": np.hstack(halves)}
        yield f"{part}/out", matrix("wo", model.inner, model.width)
        yield f"{part}/norm", tensors.rms_norm(f"{stored}.layer_norm", model.width)
