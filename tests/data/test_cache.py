"""The cache mends itself, and keeps no stale copy."""

import numpy as np
import pytest

from tfseq.data.cache import Cache


@pytest.fixture
def store(tmp_path):
    def get(path):
        """Returns the file's bytes, through an entry and one that is made from it."""

        def copying(read):
            return lambda writer: writer.append("x", read()) or {}

        cache = Cache(str(tmp_path / "cache"))
        first = cache.get([path], "own", copying(lambda: np.fromfile(path, np.uint8)))
        made = cache.get([], ["made", first.digest], copying(lambda: first.arrays["x"]))
        return first.arrays["x"].tobytes(), made.arrays["x"].tobytes()

    return get


def test_any_flipped_bit_is_mended(tmp_path, store):
    (path := tmp_path / "data").write_bytes(b"some text")
    store(path)
    rng = np.random.default_rng(0)
    for file in sorted((tmp_path / "cache").glob("*/*")) * 8:
        data = bytearray(file.read_bytes())
        data[rng.integers(len(data))] ^= 1 << rng.integers(8)
        file.write_bytes(data)
        assert store(path) == (b"some text", b"some text")


def test_changed_and_deleted_files_leave_nothing_behind(tmp_path, store):
    def copies():
        return sorted(file.read_bytes() for file in (tmp_path / "cache").glob("*/x"))

    first, second, third = (tmp_path / name for name in "abc")
    for path, content in ((first, b"old"), (first, b"old"), (second, b"other"), (first, b"newer")):
        path.write_bytes(content)
        store(path)
    assert copies() == [b"newer", b"newer", b"other", b"other"]
    second.unlink()
    third.write_bytes(b"third")
    store(third)
    assert copies() == [b"newer", b"newer", b"third", b"third"]
