"""Affine layers: dense, embedding and softmax."""

from typing import Any

import keras
import tensorflow as tf

from tfseq.core.errors import ConfigError
from tfseq.core.internals import own_copy
from tfseq.core.options import Rate, Size
from tfseq.core.structs import Pair, Tensor
from tfseq.kernels.ops import Step, noted, ops_for
from tfseq.layers.base import Shape, register_layer
from tfseq.layers.initializers import Init, in_place, initializer
from tfseq.layers.lora import Adaptable
from tfseq.layers.noise import Noise
from tfseq.layers.pointwise import ActivationName, activation_function


@register_layer("linear")
class Linear(Adaptable):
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

    native_in_loops = True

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
        if self.lora and (vocab_size or tie_to is not None or use_transposed_weights):
            raise ConfigError(
                "lora", "needs features as input, and a plain W of its own; remove it"
            )
        self.n_out = n_out
        self.activation = activation
        self.with_bias = with_bias
        self.forward_weights_init = forward_weights_init
        self.bias_init = bias_init
        self.vocab_size = vocab_size
        self.embedding_dropout = embedding_dropout
        self.tie_to = tie_to
        self.use_transposed_weights = use_transposed_weights
        self.ops = ops_for(kernel, self.compute_dtype)

    def idle_options(self) -> dict[str, str]:
        idle = {}
        if not self.with_bias:
            idle["bias_init"] = "with_bias is False"
        if self.tie_to is not None:
            idle["forward_weights_init"] = "tie_to gives the matrix"
        return idle

    def build(self, input_shape: Shape) -> None:
        n_in = self.vocab_size if self.vocab_size else input_shape[-1]
        embedding = self.tie_to
        if embedding is None:
            init = in_place(initializer(self.forward_weights_init))
            shape = (self.n_out, n_in) if self.use_transposed_weights else (n_in, self.n_out)
            # Without autocast, mixed precision casts only the rows that are looked up.
            self.W = self.add_weight(shape, init, name="W", autocast=False)
            self.add_adapter(self.W)
        elif embedding.vocab_size != self.n_out or embedding.n_out != n_in:
            needed = f"an embedding of {self.n_out} ids with n_out={n_in}"
            actual = f"has {embedding.vocab_size} ids and n_out={embedding.n_out}"
            raise ConfigError("tie_to", f"needs {needed}, but {embedding.name!r} {actual}")
        if self.with_bias:
            bias_init = initializer(self.bias_init)
            self.b = self.add_weight(name="b", shape=(self.n_out,), initializer=bias_init)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        if self.vocab_size:
            return (*input_shape, self.n_out)
        return (*input_shape[:-1], self.n_out)

    def call(
        self,
        inputs: Tensor,
        mask: Tensor | None = None,
        training: bool = False,
        noise: Noise | None = None,
        logits: bool = False,
    ) -> Tensor:
        """Returns y, or with `logits` the value before the activation."""
        bias = self._read_bias()
        if self.vocab_size:
            y = self._embed(tf.cast(inputs, tf.int32), mask, training, noise)
            if bias is not None:
                y = tf.nn.bias_add(y, bias)
        else:
            matrix = tf.cast(tf.convert_to_tensor(self._matrix()), inputs.dtype)
            needed = mask if inputs.shape.rank == 3 else None  # A single step has no such mask.
            arguments = (inputs, matrix, bias, self._has_row_per_output())
            y = noted(self.ops.affine(*arguments, needed), "affine", *arguments)
            y = self.adapted(y, inputs, self._matrix(), needed)
        return y if logits else activation_function(self.activation, self.ops)(y)

    def native_step(self, is_output: bool) -> Step | None:
        if type(self).call is not Linear.call or self.lora:  # It computes something else.
            return None
        if self.activation and not is_output:  # Of the output layer, only the logits are needed.
            return None
        matrix = tf.convert_to_tensor(self._matrix())
        return Step(matrix, self._read_bias(), transposed=self._has_row_per_output())

    def weights_of(self, outputs: Tensor) -> Pair:
        """Returns the float32 weights [N, F] and biases [N] of the outputs numbered [N].

        If W has a row per output, only those rows are read and get a gradient.
        """
        matrix = own_copy(self._matrix())
        if not self._has_row_per_output():
            matrix = tf.transpose(matrix)
        rows = tf.gather(matrix, outputs)
        if not self.with_bias:
            return rows, tf.zeros_like(outputs, tf.float32)
        return rows, tf.gather(own_copy(self.b), outputs)

    def _matrix(self) -> keras.Variable:
        return self.W if self.tie_to is None else self.tie_to.W

    def _read_bias(self) -> Tensor | None:
        return tf.convert_to_tensor(self.b) if self.with_bias else None

    def _has_row_per_output(self) -> bool:
        return self.use_transposed_weights or self.tie_to is not None

    def _embed(
        self, ids: Tensor, mask: Tensor | None, training: bool, noise: Noise | None
    ) -> Tensor:
        """Returns the rows of W for `ids`. In training, they are zeros at padding."""
        if not training:
            return tf.cast(self.ops.lookup(self.W, ids), self.compute_dtype)
        # A lazy optimizer updates only the rows that were read, so padding is not looked up.
        if mask is None:
            mask = tf.ones_like(ids, tf.bool)
        real_steps = tf.where(mask)
        rows = tf.cast(self.ops.lookup(self.W, tf.gather_nd(ids, real_steps)), self.compute_dtype)
        shape = tf.concat([tf.shape(ids, tf.int64), [self.n_out]], 0)
        y = tf.scatter_nd(real_steps, rows, shape)
        y.set_shape([*ids.shape, self.n_out])
        if not self.embedding_dropout:
            return y
        keep = Noise.or_fresh(noise).mask_by_id(self.embedding_dropout, ids)
        return y * tf.cast(keep[..., None], y.dtype)

    def get_config(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "dtype": self.dtype_policy.name,
            "trainable": self.trainable,
            "n_out": self.n_out,
            "lora": self.lora,
            "activation": self.activation,
            "with_bias": self.with_bias,
            "forward_weights_init": self.forward_weights_init,
            "bias_init": self.bias_init,
            "vocab_size": self.vocab_size,
            "embedding_dropout": self.embedding_dropout,
            "use_transposed_weights": self.use_transposed_weights,
            "tie_to": keras.saving.serialize_keras_object(self.tie_to),
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "Linear":
        arguments = dict(config)
        arguments["tie_to"] = keras.saving.deserialize_keras_object(config["tie_to"])
        return cls(**arguments)


@register_layer("softmax")
class Softmax(Linear):
    """y = softmax(x W + b). It takes the options of Linear."""

    def __init__(self, n_out: Size, activation: ActivationName = "softmax", **kwargs: Any) -> None:
        super().__init__(n_out, activation, **kwargs)
