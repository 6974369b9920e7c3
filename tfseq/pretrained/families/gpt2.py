"""GPT-2 (Radford et al., 2019): learned positions, and a norm before each part of a block."""

from collections.abc import Mapping

import numpy as np

from tfseq.core.structs import Field
from tfseq.pretrained.family import Entries, register_family
from tfseq.pretrained.language_model import LanguageModel
from tfseq.pretrained.tuning import Tuning
from tfseq.pretrained.weights import LayerWeights, Tensors, Weights, joined_by_head


@register_family("gpt2")
class Gpt2(LanguageModel):
    """Its output layer has no weights of its own, and uses the embedding table."""

    config_keys = {
        "layers": "n_layer",
        "width": "n_embd",
        "heads": "n_head",
        "positions": "n_positions",
        "symbols": "vocab_size",
        "inner": "n_inner",
        "activation": "activation_function",
        "epsilon": "layer_norm_epsilon",
    }
    config_defaults = {"inner": None, "activation": "gelu_new", "epsilon": 1e-5}
    config_assumed = {
        "position_embedding_type": "absolute",
        "is_decoder": False,
        "is_causal": True,
        "add_cross_attention": False,
        "scale_attn_weights": True,
        "scale_attn_by_inverse_layer_idx": False,
        "tie_word_embeddings": True,
    }
    tokenizer_class = "GPT2Tokenizer"
    start_token = "<|endoftext|>"
    weight_prefix = "transformer."

    def entries(self, fields: Mapping[str, Field], tuning: Tuning) -> Entries:
        model = self.architecture
        embed = {"class": "linear", "n_out": model.width, "with_bias": False}
        positions = {"class": "learned_positions", "from": "embed", "max_length": model.positions}
        entries = {"embed": embed | tuning.at_level(0), "positions": positions | tuning.at_level(0)}

        options = {"attention_left_only": True, "window": model.positions, "last_norm": False}
        entries |= self.block_entries("positions", tuning, options)
        entries["encoder"] = {
            "class": "layer_norm",
            "epsilon": model.epsilon,
            **tuning.at_level(model.layers),
            "from": f"block{model.layers}",
        }
        entries["output"] = self.output_entry(tuning, tied=True)
        return entries

    def weights(self, tensors: Tensors) -> LayerWeights:
        model = self.architecture
        tensors.check_blocks("h.", model.layers)

        embeddings = tensors.get("wte.weight", model.symbols, model.width)
        tensors.check_tied("lm_head.weight", embeddings)
        yield "embed", {"W": embeddings}
        yield "positions", {"W": tensors.get("wpe.weight", model.positions, model.width)}
        yield "encoder", tensors.norm("ln_f", model.width)

        for number in range(model.layers):
            yield from self._block_weights(tensors, number)
        tensors.check_all_read(prefixes=("h.",), buffers=r"h\.\d+\.attn\.(masked_)?bias")

    def _block_weights(self, tensors: Tensors, number: int) -> LayerWeights:
        width = self.architecture.width
        inner = self.architecture.inner
        stored = f"h.{number}"
        attention = f"block{number + 1}/attention_0"
        feed = f"block{number + 1}/feed_0"

        joined = _conv1d(tensors, f"{stored}.attn.c_attn", width, 3 * width)
        thirds = zip(np.hsplit(joined["W"], 3), np.hsplit(joined["b"], 3), strict=True)
        projections = [{"W": matrix, "b": bias} for matrix, bias in thirds]
        yield f"{attention}/inner", joined_by_head(projections, self.architecture.heads)
        yield f"{attention}/out", _conv1d(tensors, f"{stored}.attn.c_proj", width, width)
        yield f"{attention}/norm", tensors.norm(f"{stored}.ln_1", width)
        yield f"{feed}/inner", _conv1d(tensors, f"{stored}.mlp.c_fc", width, inner)
        yield f"{feed}/out", _conv1d(tensors, f"{stored}.mlp.c_proj", inner, width)
        yield f"{feed}/norm", tensors.norm(f"{stored}.ln_2", width)


def _conv1d(tensors: Tensors, name: str, n_in: int, n_out: int) -> Weights:
    """Reads one of GPT-2's dense layers, whose matrix is already [n_in, n_out], as tfseq's is."""
    matrix = tensors.get(f"{name}.weight", n_in, n_out)
    return {"W": matrix, "b": tensors.get(f"{name}.bias", n_out)}
