"""Decides from a config's data dicts whether dev is held out from the training data.

If it is, `train` gets subset="training", and `dev` becomes a copy of it with subset="validation".
split.py then chooses the examples of each.
"""

from typing import Any

from tfseq.core.errors import ConfigError
from tfseq.core.options import parameters
from tfseq.sources.base import SOURCES, DataDict, DataDicts, Source

_SPLIT_OPTIONS = ("held_out", "split_seed")


class HoldsOut(Source):
    """A source with the options `held_out` and `subset`. A dev without data gets part of train."""

    @classmethod
    def complete(cls, dicts: DataDicts) -> DataDicts:
        """Also adds the dev that is held out, or drops a dev that would have no examples."""
        completed = super().complete(dicts)
        train = completed["train"]
        if not cls.can_split(train):
            return completed
        for key, options in completed.items():
            if key != "train":
                completed[key] = cls._split_as_train(key, options, train)
        without_dev = {key: options for key, options in completed.items() if key != "dev"}

        dev = dicts.get("dev", {})
        asks_for_share = dev.get("subset") == "validation"
        if dev and cls.has_own_data(dev, train):
            if asks_for_share and completed["dev"].get("held_out") == 0:
                return without_dev
            return completed
        if train.get("held_out") == 0:
            return without_dev
        if train.get("subset") and not (asks_for_share and train["subset"] == "training"):
            return without_dev  # The user has chosen a part of the file, and no dev to go with it.
        training_part = train | {"subset": "training"}
        return without_dev | {"train": training_part, "dev": cls.held_out_dev(train, dev)}

    @classmethod
    def can_split(cls, train: DataDict) -> bool:
        """Whether training data with these options gives a share to a dev without data."""
        return True

    @classmethod
    def has_own_data(cls, dev: DataDict, train: DataDict) -> bool:
        """Whether the config says where the examples of dev are."""
        dev_class = SOURCES.get(dev["class"], "dev.class")
        location = dev_class.option_roles.location
        if location and parameters(dev_class).keys() >= set(location):
            return any(dev.get(name) for name in location)
        # Its examples are generated, as its options say.
        return dev != {"class": train["class"]}

    @classmethod
    def held_out_dev(cls, train: DataDict, dev: DataDict) -> DataDict:
        """Returns the data dict of the held-out share. `dev` has what the config set for it."""
        options = {
            name: value for name, value in train.items() if name not in cls.option_roles.training
        }
        options = cls.without_limits(options)
        options["subset"] = "validation"
        for name, value in dev.items():
            if name in cls.option_roles.own_in_dev:
                options[name] = value
            elif name != "class" and value not in (None, options.get(name)):
                locations = cls.option_roles.location
                location = "path" if "path" in locations else locations[0]
                problem = f"is missing, but dev.{name} is set; give the file"
                raise ConfigError(f"dev.{location}", problem)
        return options

    @classmethod
    def _split_as_train(cls, key: str, options: DataDict, train: DataDict) -> DataDict:
        """Returns the options of the data set `key`, with train's `held_out` and `split_seed`.

        Those are added only if it is another subset of the same data, which must be cut alike.
        """
        if options["class"] != train["class"] or train.get("split_by") == "row":
            return options
        has_same_data = all(
            options.get(name) == train.get(name) for name in cls.option_roles.location
        )
        is_other_part = has_same_data and options.get("subset") and train.get("subset")
        for name in _SPLIT_OPTIONS:
            in_train = train.get(name, getattr(cls, name, None))
            differs = options.get(name) not in (None, in_train)
            if differs and (is_other_part or not options.get("subset")):
                raise ConfigError(f"{key}.{name}", "says how train is split; set it only there")
        if not is_other_part:
            return options
        return options | {name: train[name] for name in _SPLIT_OPTIONS if name in train}

    def options_for_file(self, path: str) -> dict[str, Any]:
        return super().options_for_file(path) | {"subset": None}

    def with_held_out(self, dev: Source) -> Source | None:
        if type(dev) is not type(self):
            return None
        for name in (*self.option_roles.location, *_SPLIT_OPTIONS):
            if dev.options.get(name) != self.options.get(name):
                return None
        if self.options.get("subset") != "training" or dev.options.get("subset") != "validation":
            return None
        return type(self)(**self.options | {"subset": None})
