"""Affine layers: dense, embedding and softmax."""

from typing import Any

import keras
import tensorflow as tf

from tfseq.core.errors import ConfigError
from tfseq.core.internals import own_copy
from tfseq.core.options import Rate, Size
from tfseq.core.structs import Pair, Tensor
from tfseq.kernels.chain import Step
from tfseq.kernels.fused import affine, native_if
from tfseq.layers.base import Layer, Shape, register_layer
from tfseq.layers.initializers import Init, in_place, initializer
from tfseq.layers.noise import Noise
from tfseq.layers.pointwise import ActivationName, activation_function


@register_layer("linear")
class Linear(Layer):
    """y = activation(x W + b), with shape [..., F] -> [..., n_out].

    Args:
        n_out: The output width.
        activation: The name of a function, or None.
        with_bias: Whether there is a b.
        forward_weights_init: The initialiser of W.
        bias_init: The initialiser of b.
        vocab_size: Makes the layer an embedding: x is ids [...], and selects rows of W.
        embedding_dropout: Drops every occurrence of an id within a row, with this probability.
        tie_to: An embedding, whose transposed W this layer uses in place of its own.
        use_transposed_weights: Stores W as [n_out, F], so that each output has a row.
        kernel: "native" multiplies in the C kernel, which cannot be exported or saved.
    """

    def __init__(
        self,
        n_out: Size,
        activation: ActivationName = None,
        with_bias: bool = True,
        forward_weights_init: Init = "glorot_uniform",
        bias_init: Init = 0.0,
        vocab_size: int | None = None,
        embedding_dropout: Rate = 0.0,
        tie_to: "Linear | None" = None,
        kernel: str = "plain",
        use_transposed_weights: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if embedding_dropout and not vocab_size:
            raise ConfigError("embedding_dropout", "needs ids as input; use `dropout` here")
        if use_transposed_weights and vocab_size:
            raise ConfigError("use_transposed_weights", "is not for an embedding; remove it")
        self.n_out, self.activation, self.with_bias = n_out, activation, with_bias
        self.forward_weights_init, self.bias_init = forward_weights_init, bias_init
        self.vocab_size, self.embedding_dropout = vocab_size, embedding_dropout
        self.tie_to, self.use_transposed_weights = tie_to, use_transposed_weights
        self.backend = native_if(kernel, self.compute_dtype)

    def idle_options(self) -> dict[str, str]:
        idle = {}
        if not self.with_bias:
            idle["bias_init"] = "with_bias is False"
        if self.tie_to is not None:
            idle["forward_weights_init"] = "tie_to gives the matrix"
        return idle

    def build(self, input_shape: Shape) -> None:
        n_in = self.vocab_size or input_shape[-1]
        if self.tie_to is None:
            # Only the rows that are looked up get cast under mixed precision.
            init = in_place(initializer(self.forward_weights_init))
            shape = (self.n_out, n_in) if self.use_transposed_weights else (n_in, self.n_out)
            self.W = self.add_weight(shape, init, name="W", autocast=False)
        elif (self.tie_to.vocab_size, self.tie_to.n_out) != (self.n_out, n_in):
            other = self.tie_to
            found = f"{other.name!r} has {other.vocab_size} ids and n_out={other.n_out}"
            problem = f"needs an embedding of {self.n_out} ids with n_out={n_in}, but {found}"
            raise ConfigError("tie_to", problem)
        if self.with_bias:
            bias_init = initializer(self.bias_init)
            self.b = self.add_weight(name="b", shape=(self.n_out,), initializer=bias_init)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (*(input_shape if self.vocab_size else input_shape[:-1]), self.n_out)

    def call(
        self,
        inputs: Tensor,
        mask: Tensor | None = None,
        training: bool = False,
        noise: Noise | None = None,
        logits: bool = False,
    ) -> Tensor:
        """Returns y, or with `logits` the value before the activation."""
        bias = tf.convert_to_tensor(self.b) if self.with_bias else None
        if self.vocab_size:
            y = self._embed(tf.cast(inputs, tf.int32), mask, training, noise)
            y = y if bias is None else tf.nn.bias_add(y, bias)
        else:
            matrix = tf.cast(tf.convert_to_tensor((self.tie_to or self).W), inputs.dtype)
            y = affine(self.backend, inputs, matrix, bias, transpose=self._by_rows)
        return y if logits else activation_function(self.activation, self.backend)(y)

    def native_step(self, is_output: bool) -> Step | None:
        if type(self).call is not Linear.call or (self.activation and not is_output):
            return None
        bias = tf.convert_to_tensor(self.b) if self.with_bias else None
        return Step(tf.convert_to_tensor((self.tie_to or self).W), bias, self._by_rows)

    def weights_of(self, outputs: Tensor) -> Pair:
        """Returns the float32 weights [N, F] and biases [N] of the outputs numbered [N].

        If W has a row per output, only those rows are read and get a gradient.
        """
        matrix = own_copy((self.tie_to or self).W)
        rows = tf.gather(matrix if self._by_rows else tf.transpose(matrix), outputs)
        if not self.with_bias:
            return rows, tf.zeros_like(outputs, tf.float32)
        return rows, tf.gather(own_copy(self.b), outputs)

    @property
    def _by_rows(self) -> bool:
        return self.use_transposed_weights or self.tie_to is not None

    def _embed(
        self, ids: Tensor, mask: Tensor | None, training: bool, noise: Noise | None
    ) -> Tensor:
        table = own_copy(self.W)
        if not training:
            return tf.cast(tf.gather(table, ids), self.compute_dtype)
        # Padding is not looked up, or a lazy optimizer would count its row as touched.
        places = tf.where(tf.ones_like(ids, tf.bool) if mask is None else mask)
        rows = tf.cast(tf.gather(table, tf.gather_nd(ids, places)), self.compute_dtype)
        y = tf.scatter_nd(places, rows, tf.concat([tf.shape(ids, tf.int64), [self.n_out]], 0))
        y.set_shape([*ids.shape, self.n_out])
        if not self.embedding_dropout:
            return y
        keep = (noise or Noise.fresh()).mask_by_id(self.embedding_dropout, ids)
        return y * tf.cast(keep[..., None], y.dtype)

    def get_config(self) -> dict[str, Any]:
        names = ("n_out", "activation", "with_bias", "forward_weights_init", "bias_init")
        others = ("vocab_size", "embedding_dropout", "use_transposed_weights", "trainable")
        config = {name: getattr(self, name) for name in (*names, *others)}
        tie_to = keras.saving.serialize_keras_object(self.tie_to)
        return {**config, "tie_to": tie_to, "name": self.name, "dtype": self.dtype_policy.name}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "Linear":
        return cls(**{**config, "tie_to": keras.saving.deserialize_keras_object(config["tie_to"])})


@register_layer("softmax")
class Softmax(Linear):
    """y = softmax(x W + b). It takes the options of Linear."""

    def __init__(self, n_out: Size, activation: ActivationName = "softmax", **kwargs: Any) -> None:
        super().__init__(n_out, activation, **kwargs)
