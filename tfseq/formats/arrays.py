"""Reads sequences of numbers from RETURNN's HDF files and from NumPy's .npz files."""

import contextlib
import io
import itertools
import math
import textwrap
import weakref
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from tfseq.core.errors import DataError, UserError, show
from tfseq.formats.objects import rows_of

LENGTH = "_length"

_HDF = b"\x89HDF"
_NUMBERS_PER_READ = 1 << 20
_USUAL_KEYS = ("data", "classes")  # Networks read these unless they name others.
_NO_LABELS = ["dummy-label"]  # RETURNN writes this if ids have no names.


def holds_arrays(path: Path) -> bool:
    if not path.is_file():
        return False
    with open(path, "rb") as file:
        return file.read(4) == _HDF or path.suffix.lower() == ".npz"


class ArrayFile:
    """An HDF file stays on disk; an .npz file is read whole.

    Attributes:
        arrays: By data key, all sequences end to end: ids [steps], or numbers [steps, ...].
        lengths: By data key, [N].
        sizes, labels: The number of ids of a key, and their names, where the file has them.
        is_hdf: Whether it is RETURNN's format.
    """

    def __init__(self, path: Path) -> None:
        self.path, self._names = path, list[Any]()
        self.arrays: dict[str, Any] = {}
        self.lengths: dict[str, np.ndarray] = {}
        self.sizes: dict[str, int] = {}
        self.labels: dict[str, list[str]] = {}
        weakref.finalize(self, (stack := contextlib.ExitStack()).close)
        with self._errors():
            # HDF5 would not let this process write a file that it had itself opened for reading.
            file = stack.enter_context(open(path, "rb"))  # noqa: SIM115
            head = file.peek(4)[:4]
            if head != _HDF and not head.startswith(b"PK"):
                raise DataError(path, "is no HDF or .npz file; unpack or convert it")
            self.is_hdf = head == _HDF
            if self.is_hdf:
                self._open_hdf(stack.enter_context(h5py.File(file, rdcc_nbytes=1 << 20)))
            else:
                with np.load(file) as archive:
                    self._open_numpy(dict(archive))
        self._drop_texts()
        if len(counts := {len(x) for x in self.lengths.values()}) != 1 or counts == {0}:
            found = {key: len(x) for key, x in self.lengths.items()}
            raise DataError(path, f"needs some sequences, as many for each key, but has {found}")
        for key, array in self.arrays.items():
            if array.dtype.kind not in "biuf" or array.ndim not in (1, 2):
                problem = f"{key!r} is {array.dtype} {list(array.shape)}"
                raise DataError(path, f"{problem}; give ids [steps] or numbers [steps, features]")
            if self.lengths[key].min() < 0 or self.lengths[key].sum() != len(array):
                problem = f"has {len(array):,} steps, but its lengths add up to"
                raise DataError(
                    path, f"{key!r} {problem} {self.lengths[key].sum():,}; write it anew"
                )
        self.starts = {key: np.cumsum([0, *x]) for key, x in self.lengths.items()}

    def __len__(self) -> int:
        return len(next(iter(self.lengths.values())))

    def name(self, number: int) -> str:
        """Returns what messages call a sequence."""
        tag = self._names[number] if number < len(self._names) else number
        return f"sequence {show(_text(tag)) if isinstance(tag, bytes | str) else tag}"

    def steps(self, key: str, first: int, last: int) -> np.ndarray:
        with self._errors():
            return self.arrays[key][first:last]

    def sequence(self, key: str, number: int) -> np.ndarray:
        return self.steps(key, *self.starts[key][number : number + 2])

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

    @contextlib.contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except UserError:
            raise
        except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile, zlib.error) as error:
            problem = (
                f"is cut or damaged, or holds Python objects ({textwrap.shorten(str(error), 160)})"
            )
            raise DataError(self.path, f"{problem}; write it anew") from None

    def _drop_texts(self) -> None:
        """Transcripts and the like are for people, and no network can read them."""
        for key, array in list(self.arrays.items()):
            if array.dtype.kind in "OSUT" and key not in _USUAL_KEYS:
                del self.arrays[key], self.lengths[key]

    def _open_hdf(self, file: Any) -> None:
        if not all(isinstance(file.get(x), h5py.Dataset) for x in ("inputs", "seqLengths")):
            problem = f"is not RETURNN's HDF: it has {show(list(file))}"
            raise DataError(self.path, f"{problem}, and needs 'inputs' and 'seqLengths'")
        targets = dict(sorted(file.get("targets/data", {}).items()))
        self.arrays, self._names = {"data": file["inputs"], **targets}, file.get("seqTags", [])
        table = np.asarray(file["seqLengths"], np.int64)
        table = table[:, None] if table.ndim == 1 else table
        if table.ndim != 2 or table.shape[1] < len(self.arrays):
            problem = f"seqLengths is {list(table.shape)}, for the keys {list(self.arrays)}"
            raise DataError(self.path, f"{problem}; give each a column")
        self.lengths = dict(zip(self.arrays, table.T, strict=False))
        sizes = {"data": file.attrs.get("inputPattSize"), "classes": file.attrs.get("numLabels")}
        sizes |= file["targets/size"].attrs if "targets/size" in file else {}
        for key, size in sizes.items():
            # RETURNN's SimpleHDFWriter stores 1 where it does not know the number of ids.
            if size is not None and np.ravel(size)[0] > 1:
                self.sizes[key] = int(np.ravel(size)[0])
        for key, stored in file.get("targets/labels", {}).items():
            names = list(map(_text, np.ravel(stored)))
            if names != _NO_LABELS:
                self.labels[key] = names

    def _open_numpy(self, found: dict[str, np.ndarray]) -> None:
        """KEY is [N, ...], or with KEY_length [N] either padded or end to end."""
        self._names = found.pop("names", np.zeros(0)).tolist()
        for key, array in found.items():
            if key.endswith(LENGTH) and key.removesuffix(LENGTH) in found:
                continue
            if array.ndim == 0:
                raise DataError(self.path, f"{key!r} is a single value; give one per sequence")
            has_steps = array.ndim > 2 or (array.ndim == 2 and array.dtype.kind in "iu")
            lengths = np.full(len(array), array.shape[1] if has_steps else 1)
            lengths = found.get(key + LENGTH, lengths)
            if lengths.ndim != 1 or lengths.dtype.kind not in "iu":
                raise DataError(self.path, f"{key + LENGTH!r} must be integers, one per sequence")
            lengths = lengths.astype(np.int64)
            is_flat = not has_steps and lengths.sum() == len(array)
            if not is_flat and array.ndim > 1 and len(array) == len(lengths):
                array = array[np.arange(array.shape[1]) < lengths[:, None]]
            self.arrays[key], self.lengths[key] = array, lengths
        if "data" not in self.arrays:
            raise DataError(self.path, f"has {show(list(found))}; call the input 'data'")


def _text(name: Any) -> str:
    return name.decode(errors="replace") if isinstance(name, bytes) else str(name)


def objects_as_arrays(given: object, place: str) -> bytes:
    """Returns an .npz file for (inputs, targets), or for records with a sequence per data key."""
    columns: dict[str, list[np.ndarray]] = {}
    for number, row in enumerate(rows_of(given, ("data", "classes"), place)):
        if not isinstance(row, Mapping):
            pair = isinstance(row, list) and len(row) == 2
            row = dict(zip(("data", "classes"), row if pair else (row, None), strict=True))
        for key, value in row.items():
            steps, before = np.zeros(0, object), columns.setdefault(str(key), [])
            with contextlib.suppress(ValueError):
                steps = np.atleast_1d(value)
            first = next(filter(len, before), steps)
            if steps.dtype.kind not in "biuf" or (
                len(steps) and steps.shape[1:] != first.shape[1:]
            ):
                problem = f"{key!r} is {show(value)}; give numbers, as wide as the first sequence's"
                raise DataError(f"{place}[{number}]", problem)
            before.append(steps)
    arrays, file = dict[str, Any](), io.BytesIO()
    for key, parts in columns.items():
        joined = np.concatenate([x for x in parts if len(x)] or [np.zeros(0, int)])
        arrays[key] = np.float32(joined) if joined.ndim > 1 else joined
        arrays[key + LENGTH] = np.array(list(map(len, parts)))
    np.savez(file, **arrays)
    return file.getvalue() if arrays else b""
