"""Qwen2 (Yang et al., 2024): Llama, with biases on its queries, keys and values."""

from collections.abc import Mapping
from typing import Any, ClassVar

from tfseq.pretrained.families.llama import Llama
from tfseq.pretrained.family import register_family


@register_family("qwen2")
class Qwen2(Llama):
    """Every block sees the whole context."""

    config_assumed = {"use_sliding_window": False, "partial_rotary_factor": 1, "is_causal": True}
    tokenizer_class = "Qwen2Tokenizer"
    start_token = "<|endoftext|>"
    block_options: ClassVar[Mapping[str, Any]] = {"with_bias": "projections"}
