"""A model's files, in a folder or on the Hugging Face hub. None of them is run or unpickled."""

import contextlib
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from tfseq.core.errors import ConfigError, DataError, Place, show


class ModelFiles:
    """Finds the files of one model. Those on the hub are downloaded when they are asked for.

    Attributes:
        name: A folder, or a name on the hub.
        commit: The commit of a hub model. All its files come from that one.
        found: The path of each file that has been asked for and exists, by its name.
    """

    def __init__(self, name: str, revision: str | None) -> None:
        self.name = name
        self.commit: str | None = None
        self.found: dict[str, Path] = {}
        self._revision = revision
        self._folder: Path | None = None
        self._downloads: dict[str, Path | None] = {}

        path = Path(name).expanduser()
        if path.is_dir():
            if revision:
                raise ConfigError("pretrained_opts.revision", "is for a hub name; remove it")
            self._folder = path
        elif path.exists() or name.startswith(("/", ".", "~")):
            raise ConfigError("pretrained", f"{name} is no folder; give the one with config.json")

        config = self.required("config.json")
        if not self._folder:
            self.commit = config.parent.name  # The hub's cache has a folder for each commit.
            self._revision = self.commit

    def find(self, file: str) -> Path | None:
        """Returns the path of a file, after downloading it, or None if the model lacks it.

        Most files are optional and change the numbers, so one that may exist but cannot be
        reached is an error.
        """
        if Path(file).is_absolute() or ".." in Path(file).parts:
            raise DataError(self.name, f"names {show(file)}, which lies outside its folder")
        if self._folder:
            path = _existing(self._folder, file)
        else:
            if file not in self._downloads:
                self._downloads[file] = self._download(file)
            path = self._downloads[file]
        if path:
            self.found[file] = path
        return path

    def required(self, file: str) -> Path:
        """Returns the path of a file that the model must have."""
        path = self.find(file)
        if not path:
            raise ConfigError("pretrained", f"{self.name} has no {file}; check the name")
        return path

    def json(self, file: str) -> Any:
        """Returns the content of a JSON file, or {} if the model lacks it."""
        path = self.find(file)
        if not path:
            return {}
        with reading(path):
            return json.loads(path.read_bytes())

    def place(self, file: str) -> str:
        """Names a file in a message."""
        return f"{self.name}/{file}"

    def _download(self, file: str) -> Path | None:
        """Returns None only if the hub says that the model lacks the file."""
        from huggingface_hub import errors, hf_hub_download  # Few runs need it.

        if self._is_noted_as_absent(file):
            return None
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
        except Exception as error:  # The client passes on the errors of its HTTP library.
            status = _http_status(error)
            # `commit` is known once config.json has been found, so the model then exists.
            if self.commit and status == 404:  # A mirror's 404 lacks the hub's error header.
                return None
            if not self.commit and status in (401, 403, 404):
                problem = "is no folder and no public model; check the name, or set HF_TOKEN"
            else:
                cause = f"status {status}" if status else getattr(error, "strerror", None)
                problem = (
                    f"has no {file} in the cache, and the hub could not be asked for it "
                    f"({cause or 'no network'}); try again online, or give a folder with all "
                    "of the model's files"
                )
        raise ConfigError("pretrained", f"{show(self.name, 200)} {problem}")

    def _is_noted_as_absent(self, file: str) -> bool:
        """Says whether the cache of the hub's client has a note that the commit lacks the file."""
        from huggingface_hub import try_to_load_from_cache

        if not self.commit:
            return False
        cached = try_to_load_from_cache(self.name, file, revision=self.commit)
        # The answer is a path for a cached file, None for an unknown one, and else that note.
        return cached is not None and not isinstance(cached, str)


def _existing(folder: Path, file: str) -> Path | None:
    """Returns a file's path, or None if it is absent. A broken link or a folder is an error."""
    path = folder / file
    try:
        path.lstat()
    except FileNotFoundError:
        return None
    except OSError as error:
        raise DataError(path, f"cannot be reached ({error.strerror}); check its folder") from None
    if not path.is_file():
        raise DataError(path, "is a broken link, or no file; copy the model with its contents")
    return path


def _http_status(error: Exception) -> int | None:
    """Returns the status of the answer that caused an error, if there was an answer."""
    for cause in (error, error.__cause__):
        response = getattr(cause, "response", None)
        if response is not None:
            return response.status_code
    return None


def check_assumed(place: Place, settings: Mapping[str, Any], assumed: Mapping[str, Any]) -> None:
    """Refuses a setting that is present with another value than the one in `assumed`."""
    for key, value in assumed.items():
        if settings.get(key) not in (None, value):
            problem = f"{key} is {show(settings[key])}, which tfseq cannot compute"
            raise DataError(place, f"{problem}; use a model without that setting")


@contextlib.contextmanager
def reading(place: Place) -> Iterator[None]:
    """Turns the Python errors that a damaged or strange file causes into one DataError."""
    try:
        yield
    except (ConfigError, DataError):
        raise
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        if type(error) is KeyError:
            cause = f"{show(error.args[0])} is missing"
        else:
            cause = str(error)[:200]
        raise DataError(place, f"cannot be read ({cause}); fetch the model again") from None
