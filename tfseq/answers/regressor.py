"""Answers with one number per text."""

from typing import Any

from tfseq.answers.flags import WholeTextFlags
from tfseq.answers.whole_text import WholeTextAnswerer
from tfseq.serving.outputs import Answer


class RegressorAnswerer(WholeTextAnswerer):
    """Gives the `value`, in the unit of the training labels."""

    flags = WholeTextFlags

    def cells(self, flags: WholeTextFlags, answer: Answer) -> list[Any]:
        return [answer["value"]]
