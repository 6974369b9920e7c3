"""A folder with a folder for each class, in which each file is one text."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

from tfseq.core.errors import DataError, show
from tfseq.core.logs import log
from tfseq.formats.base import Priority, register_format
from tfseq.formats.files import find_files, read_magic
from tfseq.formats.folder_files import is_readme_or_licence, partitioned_folder_problem
from tfseq.formats.label_cells import list_cell
from tfseq.formats.labelled import Examples, LabelledFormat, Reader, ReadingOptions
from tfseq.formats.parquet_rows import is_parquet
from tfseq.formats.text import TextFile, read_whole


@register_format("folders")
class ClassFolders(LabelledFormat):
    description = "a folder per class, a text per file"
    priority = Priority.GENERAL
    reads_folders = True

    def owns(self, file: TextFile) -> bool:
        return any(path.parent != file.path for path in find_files(str(file.path)))

    def open_labelled(
        self, file: TextFile, options: ReadingOptions, labels: Collection[str]
    ) -> Reader:
        root = file.path
        paths = find_files(str(root)) if root.is_dir() else []
        if all(path.parent == root for path in paths):
            raise DataError(root, "has no folders with files; give a folder per class")
        _refuse_parquet_partitions(root, paths)
        _check_loose_files(root, paths, is_named=options.format is not None)
        options.refuse_table_options(root)
        return _FolderReader(
            path=root,
            encoding=options.encoding,
            about=self.description,
            kind="folders",
            several=options.several,
        )


class _FolderReader(Reader):
    def columns(self) -> dict[str, Any]:
        return {"folders": True}

    def files(self) -> list[Path]:
        return _files_in_classes(self.path)

    def examples(self) -> Examples:
        for path in self.files():
            name = path.relative_to(self.path).parts[0]
            label = list_cell([name]) if self.several else name
            yield path, label, read_whole(path, self.encoding)


def _files_in_classes(root: Path) -> list[Path]:
    return [path for path in find_files(str(root)) if path.parent != root]


def _refuse_parquet_partitions(root: Path, paths: list[Path]) -> None:
    """Refuses Parquet files in folders such as label=spam, which are one table and no classes.

    Any other table can be read as a text, so `Checks.class_files` judges it.
    """
    first = next(path for path in paths if path.parent != root)
    problem = partitioned_folder_problem(root, first, is_parquet=True)
    if problem and is_parquet(read_magic(first)):
        raise DataError(root, problem)


def _check_loose_files(root: Path, paths: list[Path], is_named: bool) -> None:
    """Refuses files beside the folders, which may be the data itself, unless `format` is set."""
    loose = [path.name for path in paths if path.parent == root]
    unexplained = [name for name in loose if not is_readme_or_licence(root / name)]
    if unexplained and not is_named:
        folders = sorted({path.relative_to(root).parts[0] for path in paths} - set(loose))
        problem = f"has both files {show(unexplained)} and folders {show(folders, 120)}"
        fix = "name the files to read, or set `format` to 'folders' if each folder is a class"
        raise DataError(root, f"{problem}; {fix}", setting="format")
    if loose:
        log.info("%s: %s are in no class's folder, and are left out", root, show(loose))
