"""A stack of Transformer blocks (Vaswani et al., 2017)."""

from typing import Annotated, Any, Literal

import keras
import tensorflow as tf

from tfseq.core.errors import ConfigError
from tfseq.core.options import NonNegative, Range, Rate, Size
from tfseq.core.structs import Field, Nest, Tensor
from tfseq.layers.base import Layer, Link, Offered, Shape, check_sequence, register_layer
from tfseq.layers.initializers import Init
from tfseq.layers.linear import Linear
from tfseq.layers.multi_head import (
    Causal,
    CrossAttention,
    SelfAttention,
    Show,
    check_base,
    check_heads,
    cleared,
    single_step,
)
from tfseq.layers.noise import Noise
from tfseq.layers.pointwise import ActivationName, LayerNorm


class _Residual(keras.layers.Layer):
    """Holds the weights of x + out(inner(x)), with its norm."""

    def __init__(self, inner: Layer, out: Linear, norm: LayerNorm, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.inner, self.out, self.norm = inner, out, norm


@register_layer("transformer")
class Transformer(Causal, Layer):
    """[B, T, F] -> [B, T, F]. Each block has these parts f, with a matrix after each:

        self-attention, attention over `base` if that is set, and activation(x W + b)

    With the norm "before", x = x + drop(f(norm(x))), and a `last_norm` ends the stack.
    With the norm "after", x = norm(x + drop(f(x))).

    Args:
        num_layers: The number of blocks.
        ff_dim: The width of x W. The default is 4 F.
        block_dropout: The rate of drop(), which varies along all axes.
        epsilon: That of the norms. The other options are those of SelfAttention.
    """

    links = {"base": Link(optional=True)}
    causal_fix = SelfAttention.causal_fix

    def __init__(
        self,
        num_layers: Annotated[int, Range(1, 1025)],
        num_heads: Size,
        ff_dim: Size | None = None,
        activation: ActivationName = "relu",
        norm: Literal["before", "after"] = "before",
        attention_left_only: bool = False,
        window: Size | None = None,
        rotary: bool = False,
        block_dropout: Rate = 0.0,
        attention_dropout: Rate = 0.0,
        epsilon: NonNegative = 1e-6,
        forward_weights_init: Init = "glorot_uniform",
        kernel: str = "plain",
        span: Size | None = None,
        last_norm: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.look_back(attention_left_only, window, span)
        if norm == "after" and not last_norm:
            raise ConfigError("last_norm", "is for the norm 'before'; remove it")
        self._ends_in_norm = last_norm and norm == "before"
        self._clears_padding = epsilon > 0  # Else the norm of a cleared step is 0 / 0.
        self.num_layers, self.num_heads, self.ff_dim = num_layers, num_heads, ff_dim
        self.activation, self.norm, self.rotary = activation, norm, rotary
        self.block_dropout, self.attention_dropout = block_dropout, attention_dropout
        self.epsilon, self.forward_weights_init, self.kernel = epsilon, forward_weights_init, kernel

    def output_field(self, inputs: list[Field], links: dict[str, Field]) -> None:
        if links:
            check_base(links["base"])

    def build(self, inputs_shape: Shape, base_shape: Shape | None = None) -> None:
        check_sequence(inputs_shape)
        width: Any = inputs_shape[-1]
        check_heads(self.num_heads, width, "the input's width")
        own = dict[str, Any](dtype=self.dtype_policy)
        products = {**own, "forward_weights_init": self.forward_weights_init, "kernel": self.kernel}
        heads = {**products, "attention_dropout": self.attention_dropout, "with_bias": True}
        sizes = self.num_heads, width, width
        views: Any = self.causal, self.window, self.rotary, self.span

        def norm() -> LayerNorm:
            (made := LayerNorm(self.epsilon, self.kernel, **own)).build(inputs_shape)
            return made

        def part(inner: Any, *others: Shape) -> _Residual:
            inner.build(inputs_shape, *others)
            (out := Linear(width, **products)).build((None, None, inner.n_out))
            return _Residual(inner, out, norm(), **own)

        self.attention, self.cross, self.feed = list[Any](), list[Any](), list[Any]()
        for _ in range(self.num_layers):
            self.attention.append(part(SelfAttention(*sizes, *views, **heads)))
            self.attention[-1].inner.finite_padding = self._clears_padding
            if base_shape:
                self.cross.append(part(CrossAttention(*sizes, **heads), base_shape))
            self.feed.append(part(Linear(self.ff_dim or 4 * width, self.activation, **products)))
        self.last_norm = norm() if self._ends_in_norm else None

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape

    def state_spec(self) -> Nest:
        return [part.inner.state_spec() for part in self.attention] if self.causal else ()

    def prepare_links(self, offered: Offered) -> Nest:
        return [part.inner.prepare_links(offered) for part in self.cross]

    def step_in_network(self, x: Tensor, offered: Offered, t: Tensor) -> Any:
        return single_step(self, x, offered, t)

    def call(
        self,
        inputs: Tensor,
        state: Nest = None,
        mask: Tensor | None = None,
        positions: Tensor | None = None,
        base: Tensor | None = None,
        base_mask: Tensor | None = None,
        prepared: Nest = None,
        training: bool = False,
        noise: Noise | None = None,
        show_attention: Show | None = None,
    ) -> Any:
        """Returns y, and if there is a `state`, also the new one. It shows the last attention."""
        noise, after = (noise or Noise.fresh()) if training else None, []
        x = cleared(inputs, mask) if self._clears_padding else inputs

        def add(x: Tensor, part: _Residual, name: str, **given: Any) -> Tensor:
            key = noise and noise.fork(name)
            y = part.norm(x) if self.norm == "before" else x
            y = part.inner(y, training=training, noise=key, **given)
            if given.get("state"):
                y, own = y
                after.append(own)
            y = part.out(y)
            if key and self.block_dropout:
                rows, *shape = tf.unstack(tf.shape(y))
                y *= tf.cast(key.fork("out").mask(self.block_dropout, rows, shape), y.dtype)
            y = tf.ensure_shape(x + y, x.shape)
            return y if self.norm == "before" else part.norm(y)

        for n in range(self.num_layers):
            show = show_attention if n == self.num_layers - 1 else None
            own = dict(state=state and state[n], mask=mask, positions=positions)
            own["show_attention"] = None if self.cross else show
            x = add(x, self.attention[n], f"attention {n}", **own)
            if self.cross:
                other = dict(base=base, base_mask=base_mask, prepared=prepared and prepared[n])
                x = add(x, self.cross[n], f"cross {n}", show_attention=show, **other)
            x = add(x, self.feed[n], f"feed {n}")
        y = self.last_norm(x) if self.last_norm else x
        return y if state is None else (y, after)
