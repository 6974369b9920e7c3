"""The options of an export. They need no TensorFlow, so a mistake in them is reported at once."""

import dataclasses
import os
from collections.abc import Mapping
from typing import Any, Literal

from tfseq.core.errors import ConfigError, advice, flag, show
from tfseq.core.options import check_value

ExportFormat = Literal["saved_model", "litert", "transformers"]


@dataclasses.dataclass(frozen=True)
class ExportOptions:
    """The flags of `tfseq-export` with these names. A `max_loss` of infinity refuses nothing."""

    format: ExportFormat = "saved_model"
    int8: bool = False
    data: str | None = None
    max_loss: float | None = None
    encoder_only: bool = False

    @classmethod
    def checked(cls, chosen: Mapping[str, Any]) -> "ExportOptions":
        data = chosen["data"]
        if isinstance(data, str | os.PathLike):
            data = os.path.expanduser(data)
        options = cls(
            format=_checked(chosen["format"], ExportFormat, "format"),
            int8=_checked(chosen["int8"], bool, "int8"),
            data=_checked(data, str | None, "data"),
            max_loss=_checked_limit(chosen["max_loss"]),
            encoder_only=_checked(chosen["encoder_only"], bool, "encoder_only"),
        )
        if options.encoder_only and options.format != "transformers":
            fixes = ("add --format transformers", 'add format="transformers"')
            raise ConfigError(flag("encoder_only"), advice("is for `transformers`", *fixes))
        if options.int8 and options.format != "litert":
            problem = advice("is for LiteRT", "add --format litert", 'add format="litert"')
            raise ConfigError(flag("int8"), problem)
        for name in ("data", "max_loss"):
            if chosen[name] is not None and not options.int8:
                raise ConfigError(flag(name), advice("is for int8", "add --int8", "add int8=True"))
        return options


def _checked(value: Any, annotation: Any, name: str) -> Any:
    try:
        return check_value(value, annotation, name)
    except ConfigError as error:
        raise ConfigError(flag(name), error.problem) from None


def _checked_limit(value: Any) -> float | None:
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    if value is None or (is_number and value >= 0):
        return value
    raise ConfigError(flag("max_loss"), f"expected a number of at least 0, got {show(value)}")
