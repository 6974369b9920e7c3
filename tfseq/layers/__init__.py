"""Keras layers and recurrent cells, for network dicts and for plain Keras."""

from tfseq.layers.attention import AdditiveAttention, DotAttention
from tfseq.layers.base import Layer, Link, register_layer
from tfseq.layers.cell import Cell, register_cell
from tfseq.layers.conv import Conv, SequenceConvPool
from tfseq.layers.crf import CRF
from tfseq.layers.linear import Linear, Softmax
from tfseq.layers.pointwise import Activation, Combine, Copy, LayerNorm
from tfseq.layers.rec import Rec
from tfseq.layers.reduce import Reduce
from tfseq.layers.steps import GRUStep
from tfseq.layers.word_encoder import WordEncoder

__all__ = [
    "Activation", "AdditiveAttention", "CRF", "Cell", "Combine", "Conv", "Copy", "DotAttention",
    "GRUStep", "Layer", "LayerNorm", "Linear", "Link", "Rec", "Reduce", "SequenceConvPool",
    "Softmax", "WordEncoder", "register_cell", "register_layer",
]  # fmt: skip
