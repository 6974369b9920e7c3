"""The layers that steer a search. They pass ids on; network/decoder.py does the searching."""

from typing import Annotated, Any, Literal

import tensorflow as tf

from tfseq.core.options import Count, NonNegative, Range
from tfseq.core.structs import Tensor
from tfseq.layers.base import Layer, Shape, register_layer
from tfseq.layers.pointwise import Copy

BeamSize = Annotated[int, Range(1, 1025)]


@register_layer("choice")
class Choice(Copy):
    """Gives the target's ids in training, and in a search the ids that the beam has chosen.

    Its `from` names the softmax that a search chooses from. The network feeds it the ids, so the
    layer itself only copies them.

    Args:
        beam_size: The hypotheses kept for each input.
        length_normalization: Ranks by log-probability / symbols ^ this. True is 1.
    """

    takes_ids = True
    passes_ids = True
    search_role = "choice"

    def __init__(
        self,
        beam_size: BeamSize = 5,
        length_normalization: bool | NonNegative = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.beam_size = beam_size
        self.length_normalization = length_normalization


@register_layer("decide")
class Decide(Copy):
    """Marks the result of a search: its best hypothesis.

    Args:
        length_normalization: Ranks the final beam anew, by log-probability per symbol.
    """

    takes_ids = True
    passes_ids = True
    search_role = "decision"

    def __init__(self, length_normalization: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.length_normalization = length_normalization


@register_layer("compare")
class Compare(Layer):
    """Maps ids [...] to [..., 1], which is 1 where they equal `value`, and else 0."""

    takes_ids = True

    def __init__(
        self, value: Count, kind: Literal["equal", "not_equal"] = "equal", **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.value = value
        self.kind = kind

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (*input_shape, 1)

    def call(self, inputs: Tensor) -> Tensor:
        if self.kind == "equal":
            holds = inputs == self.value
        else:
            holds = inputs != self.value
        return tf.cast(holds[..., None], self.compute_dtype)
