"""Reads sequences of numbers from RETURNN's HDF files and from NumPy's .npz files."""

import contextlib
import itertools
import math
import re
import textwrap
import weakref
import zipfile
import zlib
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from tfseq.core.errors import DataError, UserError, show
from tfseq.formats.marks import is_zero_padded, padding_id, trailing_id

LENGTH = "_length"  # In an .npz file, KEY_length has the lengths of KEY's sequences.
USUAL_KEYS = ("data", "classes")  # Networks read these unless they name others.
NUMBER_KINDS = "biuf"  # These are values of `dtype.kind`.

_HDF_MAGIC = b"\x89HDF"
_ZIP_MAGIC = b"PK"
_HDF_CACHE_BYTES = 1 << 20
_NUMBERS_PER_READ = 1 << 20
_NO_LABELS = ["dummy-label"]  # RETURNN writes this if ids have no names.
_LIKE_LENGTHS = re.compile(r"(?i)(.*[_. ]|seq)?(len|length|mask)s?|(len|length)s?_.*|n(um)?_frames")
_SAMPLE_SEQUENCES = 2000  # These show whether a key is padded.
_SAMPLE_NUMBERS = 1 << 23  # Of long sequences of features, fewer are read.


def holds_arrays(path: Path) -> bool:
    if not path.is_file():
        return False
    with open(path, "rb") as file:
        return file.read(len(_HDF_MAGIC)) == _HDF_MAGIC or path.suffix.lower() == ".npz"


class ArrayFile:
    """The N sequences of one file. An HDF file stays on disk, and an .npz file is read whole.

    Attributes:
        arrays: By data key, all sequences end to end: ids [steps], or numbers [steps, ...].
        lengths: By data key, the length of each sequence, [N].
        starts: By data key, the step at which each sequence starts and the last ends, [N + 1].
        sizes: The number of ids of a key, where the file has it.
        labels: The names of a key's ids, where the file has them.
        passed_over: The problem of each further key that no network could read, such as texts.
        is_hdf: Whether it is RETURNN's format.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.arrays: dict[str, Any] = {}
        self.lengths: dict[str, np.ndarray] = {}
        self.sizes: dict[str, int] = {}
        self.labels: dict[str, list[str]] = {}
        self.passed_over: dict[str, str] = {}
        self._names: Any = []
        open_files = contextlib.ExitStack()
        weakref.finalize(self, open_files.close)
        with self._reading_errors():
            # HDF5 would not let this process write a file that it had itself opened for reading.
            file = open_files.enter_context(open(path, "rb"))  # noqa: SIM115
            magic = file.peek(len(_HDF_MAGIC))
            self.is_hdf = magic.startswith(_HDF_MAGIC)
            if self.is_hdf:
                h5py = _h5py(path)
                hdf = open_files.enter_context(h5py.File(file, rdcc_nbytes=_HDF_CACHE_BYTES))
                self._open_hdf(hdf)
            elif magic.startswith(_ZIP_MAGIC):
                with np.load(file) as archive:
                    self._open_numpy(self._stored_arrays(archive))
            else:
                raise DataError(path, "is no HDF or .npz file; unpack or convert it")
        self._check_arrays()
        self.starts = {key: np.pad(each.cumsum(), (1, 0)) for key, each in self.lengths.items()}

    def __len__(self) -> int:
        return len(next(iter(self.lengths.values())))

    def name(self, number: int) -> str:
        """Returns what messages call a sequence."""
        name = self._names[number] if number < len(self._names) else number
        if isinstance(name, bytes | str):
            name = show(_text(name))
        return f"sequence {name}"

    def steps(self, key: str, first: int, last: int) -> np.ndarray:
        """Returns a key's steps from `first` up to but not including `last`, across sequences."""
        with self._reading_errors():
            return self.arrays[key][first:last]

    def sequence(self, key: str, number: int) -> np.ndarray:
        starts = self.starts[key]
        return self.steps(key, starts[number], starts[number + 1])

    def sequences(self, key: str) -> Iterator[np.ndarray]:
        """Yields each in turn. It reads many at a time, since every read of HDF5 is slow."""
        starts = self.starts[key].tolist()
        steps_per_read = _NUMBERS_PER_READ // max(1, math.prod(self.arrays[key].shape[1:]))
        block = self.steps(key, 0, 0)
        first = 0
        for start, end in itertools.pairwise(starts):
            if end > first + len(block):
                first = start
                block = self.steps(key, first, max(end, first + steps_per_read))
            yield block[start - first : end - first]

    def padding(self, key: str) -> int | None:
        """Returns the id that makes all sequences of a key of ids equally long, if one does."""
        if not self._are_equally_long(key):
            return None
        num_rows = min(len(self), _SAMPLE_SEQUENCES)
        rows = self.steps(key, 0, self.starts[key][num_rows]).reshape(num_rows, -1)
        padding = padding_id(rows)
        has_label_per_frame = np.array_equal(self.lengths[key], self.lengths["data"])
        if padding is None and not has_label_per_frame:
            return trailing_id(rows)
        return padding

    def has_zero_padding(self, key: str) -> bool:
        """Returns whether zeros make all sequences of a key of floats equally long."""
        lengths = self.lengths[key]
        width = math.prod(self.arrays[key].shape[1:])
        is_target = key != "data"
        if is_target and np.all(lengths == 1):  # An array [N, T] is read as one vector each.
            shape = (width, 1)
        elif is_target and np.array_equal(lengths, self.lengths["data"]):
            return False  # Its zeros are answers, unless the frames of "data" are padding too.
        elif self._are_equally_long(key):
            shape = (int(lengths[0]), width)
        else:
            return False
        num_rows = min(len(self), _SAMPLE_SEQUENCES, _SAMPLE_NUMBERS // max(1, math.prod(shape)))
        rows = self.steps(key, 0, self.starts[key][num_rows])
        return is_zero_padded(rows.reshape(num_rows, *shape))

    def misnamed_lengths(self, read_keys: Collection[str]) -> list[str]:
        """Returns the unread keys that are named like lengths, if a read key may be padded."""
        if not any(self._are_equally_long(key) for key in read_keys):
            return []
        return [key for key in self.arrays if key not in read_keys and _LIKE_LENGTHS.fullmatch(key)]

    def _are_equally_long(self, key: str) -> bool:
        lengths = self.lengths[key]
        return bool(lengths[0] > 1 and np.all(lengths == lengths[0]))

    @contextlib.contextmanager
    def _reading_errors(self) -> Iterator[None]:
        try:
            yield
        except UserError:
            raise
        except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile, zlib.error) as error:
            reason = textwrap.shorten(str(error), 160)
            problem = f"is cut or damaged, or holds Python objects ({reason})"
            raise DataError(self.path, f"{problem}; write it anew") from None

    def _check_arrays(self) -> None:
        for key in list(self.arrays):
            problem = self._problem_of(key)
            if problem:
                self._pass_over(key, problem)

    def _problem_of(self, key: str) -> str | None:
        array = self.arrays[key]
        lengths = self.lengths[key]
        if not len(lengths) or len(lengths) != len(self.lengths["data"]):
            counts = {name: len(each) for name, each in self.lengths.items()}
            problem = f"needs some sequences, as many for each key, but has {counts}"
            if any(map(_LIKE_LENGTHS.fullmatch, counts)):
                problem += f"; call the lengths of a key KEY{LENGTH}"
            return problem
        if array.dtype.kind not in NUMBER_KINDS or array.ndim not in (1, 2):
            problem = f"{key!r} is {array.dtype} {list(array.shape)}"
            return f"{problem}; give ids [steps] or numbers [steps, features]"
        total = lengths.sum()
        if lengths.min() < 0 or total != len(array):
            problem = f"{key!r} has {len(array):,} steps, but its lengths add up to {total:,}"
            return f"{problem}; write it anew"
        return None

    def _pass_over(self, key: str, problem: str) -> None:
        """Drops a key that cannot be read. A usual key, or one named like lengths, is refused."""
        if key in USUAL_KEYS or (key in self.arrays and _LIKE_LENGTHS.fullmatch(key)):
            raise DataError(self.path, problem)
        self.passed_over[key] = problem
        self.arrays.pop(key, None)
        self.lengths.pop(key, None)

    def _open_hdf(self, file: Any) -> None:
        h5py = _h5py(self.path)
        if not all(isinstance(file.get(name), h5py.Dataset) for name in ("inputs", "seqLengths")):
            problem = f"is not RETURNN's HDF: it has {show(list(file))}"
            raise DataError(self.path, f"{problem}, and needs 'inputs' and 'seqLengths'")
        targets = dict(sorted(file.get("targets/data", {}).items()))
        self.arrays = {"data": file["inputs"], **targets}
        self._names = file.get("seqTags", [])

        lengths = np.asarray(file["seqLengths"], np.int64)  # [N, keys]
        if lengths.ndim == 1:
            lengths = lengths[:, None]
        if lengths.ndim != 2 or lengths.shape[1] < len(self.arrays):
            problem = f"seqLengths is {list(lengths.shape)}, for the keys {list(self.arrays)}"
            raise DataError(self.path, f"{problem}; give each a column")
        self.lengths = dict(zip(self.arrays, lengths.T, strict=False))

        sizes = {"data": file.attrs.get("inputPattSize"), "classes": file.attrs.get("numLabels")}
        if "targets/size" in file:
            sizes.update(file["targets/size"].attrs)
        for key, size in sizes.items():
            # RETURNN's SimpleHDFWriter stores 1 where it does not know the number of ids.
            if size is not None and np.ravel(size)[0] > 1:
                self.sizes[key] = int(np.ravel(size)[0])
        for key, stored in file.get("targets/labels", {}).items():
            names = [_text(name) for name in np.ravel(stored)]
            if names != _NO_LABELS:
                self.labels[key] = names

    def _stored_arrays(self, archive: Any) -> dict[str, np.ndarray]:
        stored = {}
        for key in archive:
            try:
                stored[key] = archive[key]
            except ValueError:  # Only `pickle` could load it.
                if key in USUAL_KEYS or key.endswith(LENGTH):
                    raise
                self._pass_over(key, f"{key!r} holds Python objects; give numbers")
        return stored

    def _open_numpy(self, stored: dict[str, np.ndarray]) -> None:
        if "names" in stored:
            self._names = stored.pop("names").tolist()
        for key, array in stored.items():
            holds_lengths = key.endswith(LENGTH) and key.removesuffix(LENGTH) in stored
            if not holds_lengths:
                self._add_numpy_array(key, array, stored.get(key + LENGTH))
        if "data" not in self.arrays:
            raise DataError(self.path, f"has {show(list(stored))}; call the input 'data'")

    def _add_numpy_array(self, key: str, array: np.ndarray, lengths: np.ndarray | None) -> None:
        """Takes an array [N, ...]. With `lengths` [N], it is either padded or end to end."""
        if array.ndim == 0:
            self._pass_over(key, f"{key!r} is a single value; give one per sequence")
            return
        has_time_axis = array.ndim > 2 or (array.ndim == 2 and array.dtype.kind in "iu")
        if lengths is None:
            lengths = np.full(len(array), array.shape[1] if has_time_axis else 1)
        if lengths.ndim != 1 or lengths.dtype.kind not in "iu":
            raise DataError(self.path, f"{key + LENGTH!r} must be integers, one per sequence")
        lengths = lengths.astype(np.int64)
        is_end_to_end = not has_time_axis and lengths.sum() == len(array)
        if not is_end_to_end and array.ndim > 1 and len(array) == len(lengths):
            mask = np.arange(array.shape[1]) < lengths[:, None]
            array = array[mask]
        self.arrays[key] = array
        self.lengths[key] = lengths


def _text(name: Any) -> str:
    return name.decode(errors="replace") if isinstance(name, bytes) else str(name)


def _h5py(path: Path) -> Any:
    """Imports the library for the file at `path`. The runtime of a light export may lack it."""
    try:
        import h5py
    except ImportError:
        raise DataError(path, "is an HDF file; run `pip install h5py`") from None
    return h5py
