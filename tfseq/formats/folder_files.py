"""Tells the data in a folder or glob from the other files that lie there, by their names."""

import re
from collections.abc import Sequence
from pathlib import Path

from tfseq.core.errors import show
from tfseq.core.logs import log

_TABLE = re.compile(r"(?i).*\.(csv|tsv|jsonl?|ndjson|parquet|xlsx|conllu?|tmx)(\.(gz|bz2|xz|zip))?")
_ABOUT_THE_DATA = re.compile(r"(?i)(readme|licen[cs]e)(\.\w+)?")
_SUBMISSION = re.compile(r"(?i)sample[-_ ]?submission.*")
_BRAT_SETTINGS = ("annotation.conf", "visual.conf", "tools.conf", "kb_shortcuts.conf")
# The names that Spark, Hadoop and Hive give to the files that they write.
_JOB_PART = re.compile(r"(part-([mr]-)?\d{5}(-.+)?|00\d{4}_\d)(\.(gz|bz2|xz))?")
# Dask and Arrow number their files as a book's parts are, so these need a table's suffix too.
_NUMBERED_PART = re.compile(r"part[-.]\d+[-.].*")
_PARTITION = re.compile(r"(\w+)=.*")


def is_readme_or_licence(path: Path) -> bool:
    return bool(_ABOUT_THE_DATA.fullmatch(path.name))


def is_job_part(path: Path) -> bool:
    """Returns whether a file is named like one of those into which a job has split a table."""
    if _JOB_PART.fullmatch(path.name):
        return True
    return bool(_NUMBERED_PART.fullmatch(path.name) and _TABLE.fullmatch(path.name))


def holds_rows(path: Path) -> bool:
    """Returns whether a file is named like a table or like a job's output, not like one text."""
    return bool(_TABLE.fullmatch(path.name)) or is_job_part(path)


def readmes_beside_tables(files: Sequence[Path]) -> list[Path]:
    """Returns the READMEs and licences, if all other files are tables.

    Beside plain texts, such a file may be one of them.
    """
    others = [file for file in files if not _TABLE.fullmatch(file.name)]
    if len(others) < len(files) and all(map(is_readme_or_licence, others)):
        return others
    return []


def without_readmes(files: Sequence[Path]) -> list[Path]:
    """Leaves out the READMEs and licences beside tables, and logs their names."""
    readmes = readmes_beside_tables(files)
    for readme in readmes:
        log.info("%s: is no table, and is left out", readme)
    return [file for file in files if file not in readmes]


def without_brat_files(files: Sequence[Path]) -> list[Path]:
    """Leaves out what lies beside the texts of a brat collection: spans, settings and READMEs."""
    texts = {file for file in files if file.suffix == ".txt"}
    spans = {file for file in files if file.suffix == ".ann" and file.with_suffix(".txt") in texts}
    settings = {file for file in files if texts and file.name in _BRAT_SETTINGS}
    folders = {file.parent for file in spans | settings}
    left_out = spans | settings
    for file in filter(is_readme_or_licence, files):
        if file.parent in folders and file.with_suffix(".ann") not in spans:
            left_out.add(file)
    return [file for file in files if file not in left_out]


def sample_submission(files: Sequence[Path]) -> Path | None:
    """Returns Kaggle's table of dummy answers, if it is one of several files."""
    for file in files:
        if len(files) > 1 and _SUBMISSION.fullmatch(file.name) and _TABLE.fullmatch(file.name):
            return file
    return None


def partition_columns(path: Path) -> list[str]:
    """Returns the columns whose values Hive's layout has in folder names, such as label=spam."""
    matches = map(_PARTITION.fullmatch, path.parent.parts)
    return [match[1] for match in matches if match]


def partition_problem(columns: Sequence[str], is_parquet: bool) -> str:
    """Returns why such columns cannot be read, and the fix."""
    problem = f"is partitioned by {show(columns)}, whose values stand only in the folders' names"
    fix = "save it as one table with those columns"
    if is_parquet:
        fix += ", as pandas.read_parquet(FOLDER).to_parquet(FILE) does"
    return f"{problem}; {fix}"


def partitioned_folder_problem(root: Path, file: Path, is_parquet: bool) -> str | None:
    """Returns why the folders of `root` are no classes, if `file` lies in one like label=spam."""
    columns = partition_columns(file.relative_to(root))
    if not columns:
        return None
    glob = str(root / "**" / f"*{file.suffix}")
    other_fix = f"If those columns are not needed, give the glob {glob!r}"
    return f"{partition_problem(columns, is_parquet)}. {other_fix}"
