"""Any fields in, and what the losses decode out, on LiteRT."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tfseq.answers.generic import GenericAnswerer
from tfseq.core.structs import Field
from tfseq.lite.decoding import real_steps
from tfseq.lite.graphs import LiteGraph
from tfseq.lite.predictor import LITE_PREDICTORS, Faults, LitePredictor
from tfseq.serving.outputs import suffix_of
from tfseq.serving.padding import NETWORK, Arrays, length_name, padded_to


@LITE_PREDICTORS.register("generic")
class LiteGeneric(GenericAnswerer, LitePredictor):
    """`GenericPredictor` describes its signature."""

    def __init__(
        self, manifest: dict[str, Any], graphs: Mapping[str, LiteGraph], preprocessor: Any
    ) -> None:
        super().__init__(manifest, graphs, preprocessor)
        self.inputs = {key: Field(**field) for key, field in self.settings["inputs"].items()}

    def make_signatures(self) -> dict[str, Any]:
        return {"serving_default": self._run}

    def _run(self, /, **request: np.ndarray) -> Arrays:
        values = {}
        lengths = {}
        for key, field in self.inputs.items():
            values[key] = self.preprocessor.encode_field(key, request[key])
            if field.time:
                lengths[key] = np.clip(request[length_name(field)], 0, values[key].shape[1])
        outputs = self.run_padded(NETWORK, values, lengths)
        for name in self.sequence_outputs():  # Each is padded as the request is.
            key = self.settings["keys_along"][suffix_of(name, self.suffixes)]
            outputs[name] = padded_to(outputs[name], values[key].shape[1])
        return self.decoded(outputs)

    def faults(self, signature: str, request: Arrays) -> Faults:
        """Finds the rows with an id that its embedding lacks."""
        faults: dict[str, Any] = {}
        for key, problem in self.settings["id_problems"].items():
            field = self.inputs[key]
            ids = request[key]
            is_wrong = (ids < 0) | (ids >= field.width)
            if field.time:
                is_wrong[~real_steps(request[length_name(field)], ids.shape[1])] = False
            faults[problem] = is_wrong.any(axis=tuple(range(1, ids.ndim)))
        return faults
