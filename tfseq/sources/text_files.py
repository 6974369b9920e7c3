"""The options that the built-in sources of text files share."""

import contextlib
import dataclasses
from typing import Any

from tfseq.core.errors import ConfigError, DataError
from tfseq.data.dataset import Batching
from tfseq.formats.checks import Allow, Checks
from tfseq.formats.files import find_files
from tfseq.sources.base import DataDicts
from tfseq.sources.held_out import HoldsOut


@dataclasses.dataclass(eq=False, kw_only=True)
class CheckedSource(HoldsOut):
    """A source whose data is judged once it is read, for signs of a misread or broken file."""

    allow: Allow = None  # The checks to pass over.
    # With False, what the checks would refuse is only a warning, and where a column or a decimal
    # mark is in doubt the likeliest is taken. Runs that began before those refusals have False.
    strict: bool = True

    @property
    def place(self) -> str:
        """Its `path`, by which messages also call its data. A source without one overrides this."""
        return str(getattr(self, "path", None))

    def checks(self, key: str) -> Checks:
        return Checks(key, self.place, self.allow, self.strict)

    def check_file_names(self, key: str) -> None:
        """Refuses a folder or a glob that takes in the files of other splits."""
        for patterns in self.paths_in(self.options).values():
            for pattern in patterns:
                files = []
                with contextlib.suppress(DataError):  # Reading reports what is missing.
                    files = find_files(pattern)
                Checks(key, pattern, self.allow, self.strict).splits(files)


@dataclasses.dataclass(eq=False, kw_only=True)
class PieceOption(CheckedSource):
    """A source that can feed a pretrained model.

    With `pieces` it needs no data at all, and a run can then only take the model as it is.
    """

    pieces: bool = False  # Whether the pretrained model's tokenizer encodes the text.

    @classmethod
    def complete(cls, dicts: DataDicts) -> DataDicts:
        """With `pieces`, leaves out the data sets that have no file, since none is needed."""
        train = dicts["train"]
        if not train.get("pieces", cls.pieces) or "path" not in cls.built_in_options():
            return super().complete(dicts)
        if not train.get("path"):  # Without data, nothing can be held out.
            dicts = dicts | {"train": train | {"held_out": 0}}
        completed = super().complete(dicts)
        return {
            key: options
            for key, options in completed.items()
            if key == "train" or options.get("path")
        }

    @property
    def uses_pretrained(self) -> bool:
        return self.pieces

    @property
    def has_data(self) -> bool:
        lacks_path = hasattr(self, "path") and not self.path
        return not (self.pieces and lacks_path)

    def refuse_with_pieces(self, **options: Any) -> None:
        """With `pieces`, refuses any of these options that is set: the model has its vocabulary."""
        for name, value in options.items():
            if self.pieces and value is not None and value is not False:
                raise ConfigError(name, "does not go with a pretrained model's pieces; remove it")


def check_path(path: str | None, batching: Batching) -> None:
    if not path:
        raise ConfigError(f"{batching.key}.path", "is missing; name a file or folder")
