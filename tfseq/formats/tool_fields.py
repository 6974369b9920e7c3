"""Chooses which field of an annotation tool's export is the text, and which answer is learned."""

from collections.abc import Sequence
from pathlib import Path

from tfseq.core.errors import DataError, show
from tfseq.formats.table import Column, Role
from tfseq.formats.verdicts import Item, Kind


class Names:
    """The names that occur in an export.

    Attributes:
        fields: Those of all fields, in the file's order.
        texts: Those of the fields that may be the text.
        kinds: What the answers to each question can be used as.
    """

    def __init__(self, path: Path, items: Sequence[Item]) -> None:
        self.path = path
        self.fields = list(dict.fromkeys(name for item in items for name in item.fields))
        self.texts = list(dict.fromkeys(name for item in items for name in item.text_names))
        self.kinds: dict[str, Kind] = {}
        for item in items:
            for annotation in item.annotations:
                for name, answer in annotation.answers.items():
                    self.kinds[name] = self.kinds.get(name, Kind(0)) | answer.kind

    def questions(self, kind: Kind) -> list[str]:
        return [name for name in self.kinds if self.kinds[name] & kind]

    def choose(
        self, text_role: Role, answer_role: Role, kind: Kind, taken: Sequence[str] = ()
    ) -> tuple[list[str], str]:
        """Returns the names of the text and of the answer, neither of which is among `taken`."""
        texts = self.set_by(text_role)
        answers = self.set_by(answer_role)
        if not texts:
            texts = _only(self.texts, text_role, [*taken, *answers], "text")
        if not answers:
            answers = _only(self.questions(kind), answer_role, [*taken, *texts])
        if not texts:  # Without the answer, one field may be left.
            texts = self.text(text_role, [*taken, *answers])
        if len(answers) != 1 or answers[0] in texts:
            candidates = [name for name in self.questions(kind) if name not in texts]
            if candidates:
                raise self._unclear("cannot tell which answer to learn", answer_role, candidates)
            problem = f"has no answer that holds {str(kind.name).lower()}"
            raise self._unclear(problem, answer_role, self._all_names())
        return texts, answers[0]

    def text(self, role: Role, taken: Sequence[str] = ()) -> list[str]:
        """Returns the names of the fields that make up the text."""
        names = self.set_by(role) or _only(self.texts, role, taken, "text")
        if not names:
            raise self._unclear("cannot tell which field is the text", role, self.texts)
        return names

    def set_by(self, role: Role) -> list[str]:
        """Returns the names that the training data or the role's option chooses."""
        by_lower_name = {name.lower(): name for name in self._all_names()}
        if role.trained and set(role.trained_names()) <= set(by_lower_name):
            return [by_lower_name[name] for name in role.trained_names()]
        return [self._name_of(column, role, by_lower_name) for column in role.wanted()]

    def _name_of(self, column: Column, role: Role, by_lower_name: dict[str, str]) -> str:
        if isinstance(column, int) and -len(self.fields) <= column < len(self.fields):
            return self.fields[column]
        if isinstance(column, str) and column.lower() in by_lower_name:
            return by_lower_name[column.lower()]
        raise self._unclear(f"has no field {show(column)}", role, self._all_names())

    def _all_names(self) -> list[str]:
        return list(dict.fromkeys([*self.kinds, *self.fields]))

    def _unclear(self, problem: str, role: Role, candidates: list[str]) -> DataError:
        fix = f"set `{role.option}`, choosing from {show(candidates, 200)}"
        return DataError(self.path, f"{problem}; {fix}", setting=role.setting)


def _only(names: list[str], role: Role, taken: Sequence[str], plain_name: str = "") -> list[str]:
    """Returns a list of the one name that is not `taken`, or an empty list if that is unclear.

    Of several such names, `plain_name` wins, or else the only one that is usual for the role.
    """
    free = [name for name in names if name not in taken]
    plain = [name for name in free if name.lower() == plain_name]
    usual = [name for name in free if role.fits(name)]
    for candidates in (free, plain, usual):
        if len(candidates) == 1:
            return candidates
    return []
