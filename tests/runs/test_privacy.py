"""Which rights a copy of some files may have."""

import os
import stat
import tempfile
from pathlib import Path

import pytest

from tfseq.runs.privacy import withheld_rights


@pytest.mark.parametrize(
    ("folder_mode", "file_mode", "withheld"),
    [
        (0o755, 0o644, 0),
        (0o755, 0o640, 0o007),
        (0o755, 0o600, 0o077),
        (0o750, 0o644, 0o007),
        (0o700, 0o644, 0o077),
        (0o711, 0o644, 0),
    ],
)
def test_a_copy_is_closed_to_those_who_cannot_read_a_file(folder_mode, file_mode, withheld):
    # pytest's own folders are private, which would decide every case.
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name).resolve()
        if not all(parent.stat().st_mode & stat.S_IXOTH for parent in folder.parents):
            pytest.skip("the temporary folder is private")
        public = folder / "public.txt"
        file = folder / "file.txt"
        for path, mode in ((public, 0o644), (file, file_mode)):
            path.touch()
            os.chown(path, -1, os.getegid())
            path.chmod(mode)
        os.chown(folder, -1, os.getegid())
        folder.chmod(folder_mode)
        assert withheld_rights([public, file], folder) == withheld
