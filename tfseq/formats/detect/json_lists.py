"""Tells which way the lists of a tagger's JSON run, where a sentence is a list and has no keys.

    by token     [["Dogs", "NOUN"], ["bark", "VERB"], [".", "PUNCT"]]
    by column    [["Dogs", "bark", "."], ["NOUN", "VERB", "PUNCT"]]

An item of the first kind may also be a bare token, and one of the second a string with spaces.
"""

import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from tfseq.core.errors import DataError, show

_SPAN_TAG = re.compile(r"O|[BIOESLU]-\w.*")


def runs_by_token(sentences: Sequence[list[Any]], labels: Collection[str], path: Path) -> bool:
    """Returns whether each item of a sentence is one token, and not a whole column.

    The axis whose length varies is that of the tokens. If none does, the place of the tags decides.
    `labels` are the model's, if the sentences are input to predict on.
    """
    if len(set(map(len, sentences))) > 1:
        return True
    num_items = len(sentences[0])
    items = [item for sentence in sentences for item in sentence]
    widths = {len(item) for item in items if isinstance(item, list)}
    if not widths:
        return num_items != 2 or _are_bare_tokens(sentences, labels)
    if len(widths) > 1:
        return False

    width = widths.pop()
    if min(num_items, width) > 1 and all(isinstance(item, list) for item in items):
        by_token = _by_place_of_tags(sentences, labels)
        if by_token is not None:
            return by_token
        if num_items == width:
            problem = f"cannot tell whether {show(sentences[0])} has a list for each token"
            problem += ", or a list of tokens and one of tags"
            fix = 'write each sentence as {"tokens": [...], "tags": [...]}'
            raise DataError(path, f"{problem}; {fix}")
    return num_items != 2


def _are_bare_tokens(sentences: Sequence[list[Any]], labels: Collection[str]) -> bool:
    """Returns whether an input's two strings are two tokens, and not its words and their tags."""
    if not labels:
        return False
    for first, second in sentences:
        if " " in str(first).strip() or str(second) in labels:
            return False
    return True


def _by_place_of_tags(sentences: Sequence[list[Any]], labels: Collection[str]) -> bool | None:
    """Returns whether the tags end each item, or fill the last one. It is None if that is unclear.

    The very last cell is a tag either way, and so shows what tags look like.
    """
    last_cells = {str(sentence[-1][-1]) for sentence in sentences}
    # A punctuation mark may be its own tag, and so tells nothing.
    known_tags = {tag for tag in last_cells | set(labels) if re.search(r"\w", tag)}

    def are_tags(cells: list[Any]) -> bool:
        tags = [cell for cell in map(str, cells) if cell in known_tags or _SPAN_TAG.fullmatch(cell)]
        return len(tags) > len(cells) / 2

    end_items = are_tags([item[-1] for sentence in sentences for item in sentence[:-1]])
    fill_last_item = are_tags([cell for sentence in sentences for cell in sentence[-1][:-1]])
    if end_items == fill_last_item:
        return None
    return end_items
