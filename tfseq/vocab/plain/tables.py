"""Stores the data of plain forms so that it loads fast: a large value is parsed only when used."""

import itertools
import json
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

Entries = dict[str, dict[str, Any]]  # By name, a value itself or its place in the packed bytes.

_MAX_INLINE_SIZE = 2000  # Longer JSON goes among the packed bytes, compressed.
_ALIGNMENT = 8  # NumPy is slow on an array that does not start at a multiple of its item size.


class TableWriter:
    """Packs arrays with one axis, lists of bytes and JSON data into the bytes `packed`."""

    def __init__(self) -> None:
        self.packed = bytearray()

    def add(self, values: Mapping[str, Any]) -> Entries:
        """Returns the JSON data with which `Tables` finds the values again."""
        return {name: self._entry(value) for name, value in values.items()}

    def _entry(self, value: Any) -> dict[str, Any]:
        if isinstance(value, np.ndarray):
            return {"dtype": value.dtype.str, "span": self._append(value.tobytes())}
        if isinstance(value, list) and value and isinstance(value[0], bytes):
            separator = _separator_for(value)
            return {"separator": separator.hex(), "span": self._append(separator.join(value))}
        text = json.dumps(value)
        if len(text) > _MAX_INLINE_SIZE:
            return {"span": self._append(zlib.compress(text.encode()))}
        return {"value": value}

    def _append(self, data: bytes) -> list[int]:
        self.packed += bytes(-len(self.packed) % _ALIGNMENT)
        start = len(self.packed)
        self.packed += data
        return [start, len(self.packed)]


class Tables:
    """The values of one `TableWriter.add`. Each look-up parses its value anew."""

    def __init__(self, entries: Entries, packed: bytes) -> None:
        self._entries = entries
        self._packed = memoryview(packed)

    def __getitem__(self, name: str) -> Any:
        entry = self._entries[name]
        if "value" in entry:
            return entry["value"]
        start, end = entry["span"]
        data = self._packed[start:end]
        if "dtype" in entry:
            return np.frombuffer(data, entry["dtype"])
        if "separator" in entry:
            return bytes(data).split(bytes.fromhex(entry["separator"]))
        return json.loads(zlib.decompress(data))


def _separator_for(items: list[bytes]) -> bytes:
    """Returns bytes that no item holds. They cannot overlap with themselves either."""
    joined = b"".join(items)
    longer = (b"\xff%d\xfe" % number for number in itertools.count())
    return next(x for x in itertools.chain([b"\xff"], longer) if x not in joined)
