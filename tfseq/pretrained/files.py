"""A model's files, in a folder or on the Hugging Face hub. None of them is run or unpickled."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tfseq.errors import ConfigError, DataError, show


class ModelFiles:
    """`commit` is that of a hub model, to which all its files are pinned."""

    def __init__(self, name: str, revision: str | None) -> None:
        self.name, self.commit, self._revision = name, None, revision
        self._folder = folder if (folder := Path(name).expanduser()).is_dir() else None
        if self._folder and revision:
            raise ConfigError("pretrained_opts.revision", "is for a hub name; remove it")
        if not self._folder and (folder.exists() or name.startswith(("/", ".", "~"))):
            raise ConfigError("pretrained", f"{name} is no folder; give the one with config.json")
        config = self.required("config.json")
        if not self._folder:
            self.commit = self._revision = config.parent.name

    def find(self, file: str) -> Path | None:
        """Returns the path of a file, after downloading it, or None if the model lacks it."""
        if Path(file).is_absolute() or ".." in Path(file).parts:
            raise DataError(self.name, f"names {show(file)}, which lies outside its folder")
        if not self._folder:
            return self._download(file)
        return path if (path := self._folder / file).is_file() else None

    def required(self, file: str) -> Path:
        if not (path := self.find(file)):
            raise ConfigError("pretrained", f"{self.name} has no {file}; check the name")
        return path

    def json(self, file: str) -> Any:
        """Returns {} for a file that the model lacks."""
        if not (path := self.find(file)):
            return {}
        with reading(path):
            return json.loads(path.read_bytes())

    def _download(self, file: str) -> Path | None:
        from huggingface_hub import errors, hf_hub_download  # Few runs need it.

        try:
            return Path(hf_hub_download(self.name, file, revision=self._revision))
        except errors.HFValidationError:
            problem = "is no folder, and no hub name such as 'distilbert/distilgpt2'"
        except errors.GatedRepoError:
            problem = "is gated; accept its terms on the hub, and set HF_TOKEN"
        except errors.RevisionNotFoundError:
            problem = f"has no revision {show(self._revision)}; check pretrained_opts.revision"
        except errors.RemoteEntryNotFoundError:
            return None
        except Exception as error:  # The client passes on those of its HTTP library.
            answers = (getattr(x, "response", None) for x in (error, error.__cause__))
            status = next((x.status_code for x in answers if x is not None), None)
            # Offline, a file that the model lacks looks like one that is not in the cache.
            unseen = isinstance(error, errors.LocalEntryNotFoundError) and status in (None, 404)
            if self.commit and unseen:
                return None
            if status in (401, 403, 404):
                problem = "is no folder and no public model; check the name, or set HF_TOKEN"
            else:
                cause = f"status {status}" if status else getattr(error, "strerror", None)
                problem = f"is not in the cache, and its download failed ({cause or 'no network'})"
                problem += "; try again, or give a folder with the model"
        raise ConfigError("pretrained", f"{show(self.name, 200)} {problem}")


@contextlib.contextmanager
def reading(place: object) -> Iterator[None]:
    """Turns what a damaged or strange file causes into one line."""
    try:
        yield
    except (ConfigError, DataError):
        raise
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        cause = f"{show(error.args[0])} is missing" if type(error) is KeyError else str(error)[:200]
        raise DataError(place, f"cannot be read ({cause}); fetch the model again") from None
