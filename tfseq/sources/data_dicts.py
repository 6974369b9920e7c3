"""Makes sources from the data dicts of a config, such as {"class": "WordCorpus", "path": ...}."""

from collections.abc import Mapping
from typing import Any

from tfseq.core.errors import ConfigError, errors_at
from tfseq.formats.files import absolute
from tfseq.sources.base import SOURCES, DataDict, Source
from tfseq.sources.held_out import HoldsOut


def source_class(options: Mapping[str, Any], key: str) -> type[Source]:
    return SOURCES.get(options.get("class"), f"{key}.class")


def resolve_source(options: DataDict, key: str) -> DataDict:
    """Checks the data dict of the data set `key`, and returns it with absolute paths."""
    cls = source_class(options, key)
    arguments = _arguments(options)
    if key == "dev" and issubclass(cls, HoldsOut) and not arguments:
        return dict(options)  # It is held out, and `complete` gives it the options of train.
    checked = cls.check_arguments(arguments, key)
    for option in cls.path_options:
        parent, _, name = option.rpartition(".")  # An option may be nested, as "vocabulary.file".
        holder = checked
        if parent:
            holder = checked.get(parent) or {}
        path = holder.get(name)
        if path == "":
            raise ConfigError(f"{key}.{option}", "is empty; give a path")
        if isinstance(path, str):
            holder[name] = absolute(path)
        elif isinstance(path, list):
            holder[name] = [absolute(each) for each in path]
    return {"class": options["class"], **checked}


def make_source(options: DataDict, key: str) -> Source:
    """Makes the source that a result of `resolve_source` describes."""
    cls = source_class(options, key)
    arguments = _arguments(options)
    for name in cls.option_roles.training:
        if key != "train" and arguments.get(name) is not None:
            raise ConfigError(f"{key}.{name}", "comes from the training data; set it in train")
    if not arguments:  # `resolve_source` left an empty dev unchecked, expecting it to be held out.
        cls.check_arguments(arguments, key)
    with errors_at(key):
        return cls.from_arguments(arguments)


def _arguments(options: DataDict) -> dict[str, Any]:
    return {name: value for name, value in options.items() if name != "class"}
