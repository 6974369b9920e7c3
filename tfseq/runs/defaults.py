"""The values that a run keeps where the defaults have changed since it began."""

import dataclasses
from collections.abc import Collection, Mapping
from typing import Any


@dataclasses.dataclass(frozen=True)
class RunDefaults:
    """Ordinary settings and options that lie beneath those of the run's config.

    Attributes:
        settings: Top-level settings. A dict among them is merged with the config's.
        data: Options of each data set, by its key, such as "train".
    """

    settings: dict[str, Any] = dataclasses.field(default_factory=dict)
    data: dict[str, dict[str, Any]] = dataclasses.field(default_factory=dict)

    def settings_under(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Returns each of its `settings`, with what a config's `values` say laid over it."""
        merged = {}
        for name, default in self.settings.items():
            value = values.get(name)
            if isinstance(default, dict):
                merged[name] = _merged_options(default, value)
            else:
                merged[name] = default if value is None else value
        return merged

    def data_under(
        self, key: str, options: Mapping[str, Any], accepted: Collection[str]
    ) -> dict[str, Any]:
        """Returns the data dict `options`, with those of its defaults that the class accepts."""
        merged = dict(options)
        for name, default in self.data.get(key, {}).items():
            if name in accepted and options.get(name) is None:
                merged[name] = default
        return merged


def _merged_options(defaults: dict[str, Any], value: Any) -> Any:
    """Returns a setting's `value`, with the `defaults` for the options that it leaves out.

    The value is a dict of options, a class's name alone, or True. Any other value turns the setting
    off, and is returned as it is.
    """
    if value is True:
        return defaults
    if isinstance(value, str):
        return {"class": value} | defaults
    if isinstance(value, dict):
        return defaults | value
    return value
