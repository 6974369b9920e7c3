"""Spells out RETURNN's defaults where they differ from tfseq's, as ordinary settings.

The loader adds them to a config that was written for RETURNN, so its run stores them too.
"""

from collections.abc import Iterator, Mapping
from typing import Any

from tfseq.returnn.settings import optimizer_options

RETURNN_ADAM_EPSILON = 1e-16  # What optimizer_epsilon="returnn" gives Adam, and no other class.


def returnn_defaults(values: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the settings to replace in `values`, so that RETURNN's defaults fill their gaps.

    `values` are checked settings, as `Settings.values` returns them and a run stores them.
    """
    defaults: dict[str, Any] = {}
    if values.get("optimizer_epsilon") is None:
        optimizers = [values.get("optimizer"), *layer_optimizers(values["network"])]
        if any(_is_adam_without_epsilon(optimizer) for optimizer in optimizers):
            defaults["optimizer_epsilon"] = "returnn"

    cleanup = values.get("cleanup_old_models")
    if cleanup is True:
        cleanup = {}
    if isinstance(cleanup, dict) and cleanup.get("keep") is None:
        defaults["cleanup_old_models"] = {**cleanup, "keep": "returnn"}
    return defaults


def layer_optimizers(network: Mapping[str, Any]) -> Iterator[Any]:
    """Yields the optimizers that layers have for themselves, in sub-networks too."""
    for layer in network.values():
        if not isinstance(layer, dict):
            continue
        if isinstance(layer.get("updater_opts"), dict):
            yield layer["updater_opts"].get("optimizer")
        if isinstance(layer.get("unit"), dict):
            yield from layer_optimizers(layer["unit"])


def _is_adam_without_epsilon(optimizer: Any) -> bool:
    if not isinstance(optimizer, dict):
        optimizer = {"class": optimizer}
    name = str(optimizer_options(optimizer).get("class")).lower()
    return name in ("adam", "lazy_adam") and "epsilon" not in optimizer
