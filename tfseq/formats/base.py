"""The registry of file formats, and the rule by which a file finds its format.

A format is a class in `readers/`, or in a user's config. It says in `owns` whether a file is its
own, and it subclasses one base for each kind of data that such files can hold:

    Base              In               Implement           Gives
    LabelledFormat    labelled.py      labelled_texts      texts with their labels
    TaggedFormat      token_files.py   tagged_sentences    tokens with their tags
    PairFormat        pairs.py         sentence_pairs      sentences with their translations
    SideFormat        pairs.py         sentences           one side of two aligned files
    UnlabelledFormat  texts.py         texts               the bare texts to predict on
    TableFormat       table_format.py  open_table          rows, whose columns tfseq chooses
    ToolFormat        tool_format.py   item                texts with what annotators made of them

`readers/fasttext.py` is a small example.
"""

import enum
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import ClassVar, TypeVar

from tfseq.core.errors import DataError, unknown
from tfseq.core.registry import Registry
from tfseq.formats.text import TextFile


class Priority(enum.IntEnum):
    """The order in which formats are asked whether they own a file."""

    BINARY = 0  # These come first, since `TextFile.head` refuses a file that holds no text.
    SPECIFIC = 1  # The files of one tool, which may also be valid JSON or CSV.
    GENERAL = 2  # A layout that many tools write.
    FALLBACK = 3  # It takes every file that is left, and guesses the layout.


class FileFormat:
    """One format of data files. An instance has no state.

    Attributes:
        description: What the log and messages call it, such as "fastText's format".
        priority: When it is asked whether it owns a file.
        reads_folders: Whether it reads a whole folder, and not single files.
    """

    description: ClassVar[str] = "a format of its own"
    priority: ClassVar[Priority] = Priority.SPECIFIC
    reads_folders: ClassVar[bool] = False

    def owns(self, file: TextFile) -> bool:
        """Returns whether the file is certainly in this format.

        It may look at `file.path`, `file.magic`, `file.head` and `file.first_lines()`, but must
        not read on, since the file may be a pipe. A format that owns no file is only used by name.
        """
        return False

    def group_of(self, file: TextFile) -> str | None:
        """Returns a name that the file shares with those that must be read with it, if any."""
        return None

    def refuse_options(self, file: TextFile, options: Mapping[str, object]) -> None:
        """Refuses those of the options, given by name, that are set. They have no meaning here."""
        for name, value in options.items():
            if value is not None:
                problem = f"is read as {self.description}, so `{name}` has no meaning"
                raise DataError(file.path, f"{problem}; set it to None", setting=name)


FORMATS = Registry[FileFormat]("format", "tfseq.formats.readers")
register_format = FORMATS.register

F = TypeVar("F", bound=FileFormat)


def formats_of(base: type[F]) -> dict[str, type[F]]:
    """Returns, by lower-case name, the registered formats that subclass `base`."""
    formats = {}
    for name in FORMATS.names():
        format_class = FORMATS.get(name, "format")
        if issubclass(format_class, base):
            formats[name.lower()] = format_class
    return formats


def check_format_name(base: type[FileFormat], name: str) -> None:
    """Raises the ValueError of an option's check, unless a format of this kind has the name."""
    formats = formats_of(base)
    if name not in formats:
        raise ValueError(unknown("value", name, formats))


def owner_of(file: TextFile, base: type[F]) -> F | None:
    """Returns the first format of the kind `base` that owns a file or a folder."""
    is_folder = file.path.is_dir()
    format_classes = dict.fromkeys(formats_of(base).values())
    for format_class in sorted(format_classes, key=lambda each: each.priority):
        file_format = format_class()
        if file_format.reads_folders == is_folder and file_format.owns(file):
            return file_format
    return None


def find_format(file: TextFile, base: type[F], name: str | None = None) -> F:
    """Returns the format that the user named, or else the one that owns the file."""
    if name is not None:
        formats = formats_of(base)
        if name not in formats:
            raise DataError(file.path, unknown("format", name, formats), setting="format")
        return formats[name]()
    file_format = owner_of(file, base)
    if file_format is None:
        raise DataError(file.path, "is in no known format; set `format`", setting="format")
    return file_format


def grouped(
    files: Iterable[TextFile], format_of: Callable[[TextFile], FileFormat]
) -> Iterator[TextFile]:
    """Yields the files to open. Of each group, that is the first, with the rest as `companions`.

    The groups come last.
    """
    groups: dict[str, TextFile] = {}
    for file in files:
        group = format_of(file).group_of(file)
        if group is None:
            yield file
        elif group in groups:
            groups[group].companions.append(TextFile(file.path, file.encoding))
        else:
            groups[group] = file
    yield from groups.values()
