"""Keras layers and recurrent cells, for network dicts and for plain Keras."""

from tfseq.layers.attention import AdditiveAttention, DotAttention
from tfseq.layers.base import Layer, Link, register_layer
from tfseq.layers.cell import Cell, StepContext, register_cell
from tfseq.layers.conv import Conv, SequenceConvPool
from tfseq.layers.crf import CRF
from tfseq.layers.gated_feed_forward import GatedFeedForward
from tfseq.layers.linear import Linear, Softmax
from tfseq.layers.linear_attention import GatedLinearAttention
from tfseq.layers.min_gru import MinGRU
from tfseq.layers.multi_head import CrossAttention, SelfAttention
from tfseq.layers.neural_cache import NeuralCache
from tfseq.layers.pointwise import Activation, Combine, Copy, LayerNorm
from tfseq.layers.positions import LearnedPositions, PositionalEncoding
from tfseq.layers.rec import Rec
from tfseq.layers.reduce import Reduce
from tfseq.layers.rms_norm import RMSNorm
from tfseq.layers.short_conv import ShortConv
from tfseq.layers.steps import GRUStep
from tfseq.layers.transformer import Transformer
from tfseq.layers.word_encoder import WordEncoder

__all__ = [
    "Activation", "AdditiveAttention", "CRF", "Cell", "Combine", "Conv", "Copy", "CrossAttention",
    "DotAttention", "GRUStep", "GatedFeedForward", "GatedLinearAttention", "Layer", "LayerNorm",
    "LearnedPositions", "Linear", "Link", "MinGRU", "NeuralCache", "PositionalEncoding", "RMSNorm",
    "Rec", "Reduce", "SelfAttention", "SequenceConvPool", "ShortConv", "Softmax", "StepContext",
    "Transformer", "WordEncoder", "register_cell", "register_layer",
]  # fmt: skip
