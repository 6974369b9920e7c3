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
from tfseq.layers.lora import Adaptable
from tfseq.layers.multi_head import (
    AttendsToItself,
    CrossAttention,
    SelfAttention,
    Show,
    check_base,
    check_heads,
    single_step,
    zero_padding,
)
from tfseq.layers.noise import Noise
from tfseq.layers.pointwise import ActivationName, LayerNorm, activation_function
from tfseq.layers.rms_norm import RMSNorm

_FF_EXPANSION = 4  # The default ff_dim is this many times the input's width, as in the paper.


class _Residual(keras.layers.Layer):
    """Holds the weights of x + out(inner(x)), with its norm."""

    def __init__(self, inner: Layer, out: Linear, norm: Layer, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.inner = inner
        self.out = out
        self.norm = norm


class _Gated(Linear):
    """y = activation(g) * u, where [g | u] = x W + b (Shazeer, 2020)."""

    def __init__(self, width: int, activation: ActivationName, **kwargs: Any) -> None:
        super().__init__(2 * width, **kwargs)
        self._gate_activation = activation

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (*input_shape[:-1], self.n_out // 2)

    def call(
        self,
        inputs: Tensor,
        mask: Tensor | None = None,
        training: bool = False,
        noise: Noise | None = None,
        logits: bool = False,
    ) -> Tensor:
        both = super().call(inputs, mask, training, noise, logits)
        if self._gate_activation in ("silu", "swish"):
            return self.ops.swiglu(both)
        gates, values = tf.split(both, 2, -1)
        return activation_function(self._gate_activation, self.ops)(gates) * values


@register_layer("transformer")
class Transformer(AttendsToItself, Adaptable):
    """[B, T, F] -> [B, T, F]. Each block has these parts f, with a matrix after each:

        self-attention, attention over `base` if that is set, and activation(x W + b)

    With the norm "before", x = x + drop(f(norm(x))), and a `last_norm` ends the stack.
    With the norm "after", x = norm(x + drop(f(x))).

    Args:
        num_layers: The number of blocks.
        ff_dim: The width of x W. The default is 4 F.
        gated: The last part is activation(g) * u, where [g | u] = x W + b is twice as wide.
        head_dim: The width of each head. The default is F / num_heads.
        with_bias: With "projections", only the queries, keys and values have biases.
        norm_class: The layer class of the norms.
        query_key_norm: Whether queries and keys get an RMS norm.
        block_dropout: The rate of drop(), which varies along all axes.
        epsilon: That of the norms. The other options are those of SelfAttention.
    """

    links = {"base": Link(optional=True), **SelfAttention.links}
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
        rotary: bool | dict[str, Any] = False,
        block_dropout: Rate = 0.0,
        attention_dropout: Rate = 0.0,
        epsilon: NonNegative = 1e-6,
        forward_weights_init: Init = "glorot_uniform",
        kernel: str = "plain",
        span: Size | None = None,
        last_norm: bool = True,
        num_key_value_heads: Size | None = None,
        head_dim: Size | None = None,
        query_key_norm: bool = False,
        gated: bool = False,
        norm_class: Literal["layer_norm", "rms_norm"] = "layer_norm",
        with_bias: bool | Literal["projections"] = True,
        max_length: Size | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.set_view(attention_left_only, window, span, max_length)
        if norm == "after" and not last_norm:
            raise ConfigError("last_norm", "is for the norm 'before'; remove it")
        self._ends_in_norm = last_norm and norm == "before"
        self._zeros_padding = epsilon > 0  # Else the norm of a step of zeros is 0 / 0.
        self.num_layers = num_layers
        self.num_heads = num_heads
        self.ff_dim = ff_dim
        self.activation = activation
        self.norm = norm
        self.rotary = rotary
        self.block_dropout = block_dropout
        self.attention_dropout = attention_dropout
        self.epsilon = epsilon
        self.forward_weights_init = forward_weights_init
        self.kernel = kernel
        self.num_key_value_heads = num_key_value_heads
        self.head_dim = head_dim
        self.query_key_norm = query_key_norm
        self.gated = gated
        self.norm_class = norm_class
        self.with_bias = with_bias

    def output_field(self, inputs: list[Field], links: dict[str, Field]) -> None:
        self.check_view_links(links)
        if "base" in links:
            check_base(links["base"])

    def build(self, inputs_shape: Shape, base_shape: Shape | None = None) -> None:
        check_sequence(inputs_shape)
        width: Any = inputs_shape[-1]
        if self.head_dim is None:
            check_heads(self.num_heads, width, "the input's width")
        heads_width = self.num_heads * self.head_dim if self.head_dim else width
        attention_options = {
            **self._shared_options(),
            "num_heads": self.num_heads,
            "total_key_dim": heads_width,
            "n_out": heads_width,
            "attention_dropout": self.attention_dropout,
            "with_bias": bool(self.with_bias),
        }
        feed_class = _Gated if self.gated else Linear
        ff_dim = self.ff_dim or _FF_EXPANSION * width
        # The names of these three lists are part of the weights' names.
        self.attention: list[Any] = []
        self.cross: list[Any] = []
        self.feed: list[Any] = []
        for _ in range(self.num_layers):
            self_attention = SelfAttention(
                attention_left_only=self.causal,
                window=self.window,
                rotary=self.rotary,
                span=self.span,
                max_length=self.max_length,
                num_key_value_heads=self.num_key_value_heads,
                query_key_norm=self.epsilon if self.query_key_norm else None,
                **attention_options,
            )
            self_attention.padding_is_finite = self._zeros_padding
            self_attention.build(inputs_shape)
            self.attention.append(self._residual(self_attention, inputs_shape))
            if base_shape:
                cross_attention = CrossAttention(**attention_options)
                cross_attention.build(inputs_shape, base_shape)
                self.cross.append(self._residual(cross_attention, inputs_shape))
            feed_forward = feed_class(ff_dim, self.activation, **self._shared_options())
            feed_forward.build(inputs_shape)
            self.feed.append(self._residual(feed_forward, inputs_shape))
        self.last_norm = self._built_norm(inputs_shape) if self._ends_in_norm else None

    def _shared_options(self) -> dict[str, Any]:
        """Returns the arguments that every sub-layer with a matrix gets."""
        return {
            "forward_weights_init": self.forward_weights_init,
            "with_bias": self.with_bias is True,
            "lora": self.lora,
            "kernel": self.kernel,
            "dtype": self.dtype_policy,
        }

    def _residual(self, inner: Any, inputs_shape: Any) -> _Residual:
        out = Linear(inputs_shape[-1], **self._shared_options())
        out.build(inner.compute_output_shape(inputs_shape))
        return _Residual(inner, out, self._built_norm(inputs_shape), dtype=self.dtype_policy)

    def _built_norm(self, inputs_shape: Shape) -> Layer:
        norm_class = LayerNorm if self.norm_class == "layer_norm" else RMSNorm
        norm = norm_class(self.epsilon, self.kernel, dtype=self.dtype_policy)
        norm.build(inputs_shape)
        return norm

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape

    def finish_for_export(self) -> None:
        for part in (*self.attention, *self.cross, *self.feed):
            part.inner.finish_for_export()
            part.out.finish_for_export()

    def state_spec(self) -> Nest:
        if not self.causal:
            return ()
        return [part.inner.state_spec() for part in self.attention]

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
        offsets: Tensor | None = None,
        bias: Tensor | None = None,
    ) -> Any:
        """Returns y, and if there is a `state`, also the new one.

        `show_attention` gets the last block's weights: those over `base`, if there is one.
        """
        noise = Noise.or_fresh(noise) if training else None
        x = zero_padding(inputs, mask) if self._zeros_padding else inputs
        new_state = []
        for n in range(self.num_layers):
            show = show_attention if n == self.num_layers - 1 else None
            x, cache = self._apply_part(
                self.attention[n],
                x,
                mask,
                noise.fork(f"attention {n}") if noise else None,
                state=state[n] if state else None,
                positions=positions,
                offsets=offsets,
                bias=bias,
                show_attention=None if self.cross else show,
            )
            if cache is not None:
                new_state.append(cache)
            if self.cross:
                x, _ = self._apply_part(
                    self.cross[n],
                    x,
                    mask,
                    noise.fork(f"cross {n}") if noise else None,
                    base=base,
                    base_mask=base_mask,
                    prepared=prepared[n] if prepared else None,
                    show_attention=show,
                )
            feed_noise = noise.fork(f"feed {n}") if noise else None
            x, _ = self._apply_part(self.feed[n], x, mask, feed_noise)
        if self.last_norm is not None:
            x = self.last_norm(x)
        return x if state is None else (x, new_state)

    def _apply_part(
        self, part: _Residual, x: Tensor, mask: Tensor | None, noise: Noise | None, **arguments: Any
    ) -> tuple[Tensor, Nest]:
        """Returns x after one part of a block, and that part's new state if it was given one.

        There is a `noise` exactly in training. The `arguments` go to the part's inner layer.
        """
        y = part.norm(x) if self.norm == "before" else x
        y = part.inner(y, mask=mask, training=noise is not None, noise=noise, **arguments)
        new_state = None
        if arguments.get("state"):
            y, new_state = y
        y = part.out(y, mask=mask)
        if noise and self.block_dropout:
            y = part.out.ops.dropout(y, noise.fork("out").drop(self.block_dropout), residual=x)
        else:
            y = tf.ensure_shape(x + y, x.shape)
        if self.norm == "after":
            y = part.norm(y)
        return y, new_state
