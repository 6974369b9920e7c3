"""Keeps what tfseq writes as private as the data that it quotes.

A run's vocabulary, log and reports contain pieces of its data. So whoever cannot read the data gets
no rights to them. Rights are the mode bits of `chmod`, and the owner always keeps them.
"""

import functools
import os
import stat
from collections.abc import Iterable
from pathlib import Path


def withheld_rights(files: Iterable[Path], folder: Path) -> int:
    """Returns the mode bits that a new file in `folder` must not have, if it quotes `files`.

    Other users lose all rights if there is a file that they cannot read, or a folder above one that
    they cannot enter. If that holds for the new file's group, then both lose all rights.
    """
    group = _group_of_new_files(folder)

    @functools.cache  # Thousands of files may have the same folders above them.
    def withheld_by_folder(parent: Path) -> int:
        rights = _withheld_by(parent, group, stat.S_IXGRP, stat.S_IXOTH)
        is_root = parent == parent.parent
        if not is_root:
            rights |= withheld_by_folder(parent.parent)
        return rights

    withheld = 0
    for file in files:
        real_path = file.resolve()
        withheld |= _withheld_by(real_path, group, stat.S_IRGRP, stat.S_IROTH)
        withheld |= withheld_by_folder(real_path.parent)
    return withheld


def withhold(path: Path, rights: int) -> None:
    """Removes the mode bits `rights` from a file or folder."""
    mode = stat.S_IMODE(path.stat().st_mode)
    if mode & rights:
        path.chmod(mode & ~rights)


def _group_of_new_files(folder: Path) -> int:
    """Returns the group that a new file in `folder` gets.

    A folder with the setgid bit passes its group on. Otherwise this process's group counts.
    """
    status = folder.stat()
    if status.st_mode & stat.S_ISGID:
        return status.st_gid
    return os.getegid()


def _withheld_by(path: Path, group: int, group_bit: int, others_bit: int) -> int:
    """Returns the rights of those who lack one permission on `path`.

    Args:
        group: The group of the file that will be written.
        group_bit: The permission's mode bit for the group of `path`.
        others_bit: Its mode bit for other users.
    """
    status = path.stat()
    others_have_it = bool(status.st_mode & others_bit)
    if status.st_gid == group:
        group_has_it = bool(status.st_mode & group_bit)
    else:  # To a file of another group, the members of `group` are other users.
        group_has_it = others_have_it

    if not group_has_it:
        return stat.S_IRWXG | stat.S_IRWXO
    if not others_have_it:
        return stat.S_IRWXO
    return 0
