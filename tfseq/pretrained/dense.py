"""The module Dense of Sentence Transformers, which is a dense layer on a text's pooled vector."""

from typing import Any

from tfseq.core.errors import DataError, show
from tfseq.pretrained.files import ModelFiles, check_assumed, reading

_ASSUMED = {
    "module_input_name": "sentence_embedding",
    "module_output_name": "sentence_embedding",
    "use_residual": False,
}
# The class in PyTorch -> the name in tfseq.
_ACTIVATIONS = {
    "Identity": None,
    "Tanh": "tanh",
    "ReLU": "relu",
    "GELU": "gelu",
    "SiLU": "silu",
    "Sigmoid": "sigmoid",
}


def read_dense(files: ModelFiles, folder: str) -> dict[str, Any]:
    """Returns the module's "folder", and the "options" of the `linear` layer that computes it."""
    file = f"{folder}/config.json"
    if not files.find(file):
        problem = f"has no {file}, which modules.json names"
        raise DataError(files.name, f"{problem}; copy the model with its subfolders")
    place = files.place(file)
    with reading(place):
        settings = files.json(file)
        check_assumed(place, settings, _ASSUMED)
        path = settings.get("activation_function", "torch.nn.Tanh")
        activation = path.rpartition(".")[2]
        if not path.startswith("torch.nn.") or activation not in _ACTIVATIONS:
            problem = f"activation_function is {show(path, 200)}"
            raise DataError(place, f"{problem}; those that work are {', '.join(_ACTIVATIONS)}")
        options = {
            "n_out": int(settings["out_features"]),
            "with_bias": bool(settings.get("bias", True)),
            "activation": _ACTIVATIONS[activation],
        }
    return {"folder": folder, "options": options}
