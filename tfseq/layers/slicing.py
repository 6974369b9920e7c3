"""A layer that keeps some of its input's features."""

from typing import Any, Literal

from tfseq.core.errors import ConfigError
from tfseq.core.options import Count, Size
from tfseq.core.structs import Tensor
from tfseq.layers.base import Layer, Shape, register_layer


@register_layer("slice")
class Slice(Layer):
    """y = x[..., slice_start:slice_end], with shape [..., F] -> [..., slice_end - slice_start]."""

    def __init__(
        self, axis: Literal["F"], slice_end: Size, slice_start: Count = 0, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        if slice_start >= slice_end:
            raise ConfigError("slice_start", f"is {slice_start}; keep it below slice_end")
        self.slice_start = slice_start
        self.slice_end = slice_end

    def build(self, input_shape: Shape) -> None:
        width = input_shape[-1] or 0
        if self.slice_end > width:
            problem = f"is {self.slice_end}, but the input is {width} wide; lower it"
            raise ConfigError("slice_end", problem)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (*input_shape[:-1], self.slice_end - self.slice_start)

    def call(self, inputs: Tensor) -> Tensor:
        return inputs[..., self.slice_start : self.slice_end]
