"""Qwen3 (Yang et al., 2025): Qwen2 without biases, and with a norm on each query and key."""

from tfseq.pretrained.families.qwen2 import Qwen2
from tfseq.pretrained.family import register_family
from tfseq.pretrained.weights import LayerWeights, Tensors


@register_family("qwen3")
class Qwen3(Qwen2):
    """All heads of a block share the scales of those two norms."""

    config_defaults = {**Qwen2.config_defaults, "head_dim": 128}
    config_assumed = {**Qwen2.config_assumed, "attention_bias": False}
    block_options = {"query_key_norm": True}

    def block_weights(self, tensors: Tensors, stored: str, block: str) -> LayerWeights:
        yield from super().block_weights(tensors, stored, block)
        width = self.architecture.head_dim
        inner = f"{block}/attention_0/inner"
        yield f"{inner}/query_norm", tensors.rms_norm(f"{stored}.self_attn.q_norm", width)
        yield f"{inner}/key_norm", tensors.rms_norm(f"{stored}.self_attn.k_norm", width)
