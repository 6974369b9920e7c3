"""Reads a model's config.json. Each setting that changes its numbers is honoured or refused."""

from collections.abc import Mapping
from typing import Any

from tfseq.core.errors import DataError, show
from tfseq.pretrained.files import ModelFiles, check_assumed, reading

# With another value, a model of any family computes something that tfseq does not.
_ASSUMED: dict[str, Any] = {
    "pruned_heads": {},
    "quantization_config": None,
    "auto_map": {},  # This names code of the model's own.
    "transformers_weights": "model.safetensors",
}
# The library `transformers` accepts these keys in every family, and lets them win over the
# family's own. So where both are present, they must agree.
_ALIASES = {
    "layers": "num_hidden_layers",
    "width": "hidden_size",
    "heads": "num_attention_heads",
    "positions": "max_position_embeddings",
    "symbols": "vocab_size",
}
# The name in config.json -> the name in tfseq.
_ACTIVATIONS = {
    "gelu": "gelu",
    "relu": "relu",
    "silu": "silu",
    "swish": "swish",
    "tanh": "tanh",
    "gelu_new": "gelu_tanh",
    "gelu_fast": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
}
_USUAL_INNER_FACTOR = 4  # A feed-forward part is so many times as wide as its model.


class ModelConfig:
    """The file config.json.

    Attributes:
        settings: Its content.
        model_type: The name of the model's family.
        model_name: What messages call the model.
        place: What messages call the file.
    """

    def __init__(self, files: ModelFiles) -> None:
        self.model_name = files.name
        self.place = files.place("config.json")
        self.settings: dict[str, Any] = files.json("config.json")
        with reading(self.place):
            self.model_type = self.settings.get("model_type")

    def check(self, assumed: Mapping[str, Any]) -> None:
        """Refuses a setting that differs from what all families assume, or from `assumed`."""
        check_assumed(self.place, self.settings, {**_ASSUMED, **assumed})

    def read(self, keys: Mapping[str, str], defaults: Mapping[str, Any]) -> dict[str, Any]:
        """Returns values for the fields of an Architecture.

        Args:
            keys: The key in config.json for each field.
            defaults: The value of each field whose key may be absent. For `inner`, None stands
                for four times the width.
        """
        values = dict(defaults)
        for field, key in keys.items():
            if self.settings.get(key) is not None:
                values[field] = self.settings[key]
            elif field not in defaults:
                raise DataError(self.place, f"{key} is missing; use the model's own config")

        aliases = {key: values[field] for field, key in _ALIASES.items() if field in values}
        check_assumed(self.place, self.settings, aliases)
        if values["inner"] is None:
            values["inner"] = _USUAL_INNER_FACTOR * values["width"]
        values["activation"] = self._activation(values["activation"])
        return values

    def _activation(self, name: str) -> str:
        if name not in _ACTIVATIONS:
            problem = f"has the activation {show(name)}"
            raise DataError(self.place, f"{problem}; those that work are {', '.join(_ACTIVATIONS)}")
        return _ACTIVATIONS[name]
