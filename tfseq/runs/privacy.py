"""Keeps what tfseq writes as private as the data that it quotes."""

import functools
import os
import stat
from collections.abc import Iterable
from pathlib import Path


def withheld_rights(files: Iterable[Path], folder: Path) -> int:
    """Returns the mode bits that a copy of `files` must not have, if it is written in `folder`.

    Those are all rights of the copy's group, or of other users, if they cannot read some file.
    """
    folder_status = folder.stat()
    group = os.getegid()
    if folder_status.st_mode & stat.S_ISGID:
        group = folder_status.st_gid

    @functools.cache
    def locked_out_of(parent: Path) -> int:
        rights = _locked_out(parent, group, stat.S_IXGRP, stat.S_IXOTH)
        if parent != parent.parent:
            rights |= locked_out_of(parent.parent)
        return rights

    withheld = 0
    for file in files:
        real = file.resolve()
        withheld |= _locked_out(real, group, stat.S_IRGRP, stat.S_IROTH)
        withheld |= locked_out_of(real.parent)
    return withheld


def withhold(path: Path, rights: int) -> None:
    """Removes those mode bits from a file or folder."""
    mode = stat.S_IMODE(path.stat().st_mode)
    if mode & rights:
        path.chmod(mode & ~rights)


def _locked_out(path: Path, group: int, group_bit: int, others_bit: int) -> int:
    status = path.stat()
    rights = 0
    if not status.st_mode & others_bit:
        rights |= stat.S_IRWXO
    # To a file of another group, the members of `group` are other users.
    members_bit = group_bit if status.st_gid == group else others_bit
    if not status.st_mode & members_bit:
        rights |= stat.S_IRWXG | stat.S_IRWXO
    return rights
