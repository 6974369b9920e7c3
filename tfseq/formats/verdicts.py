"""What annotators have made of each text, and the rule that gives it one answer."""

import collections
import enum
import statistics
from collections.abc import Callable
from typing import Any, NamedTuple

from tfseq.core.errors import Line
from tfseq.formats.records import Record

# Why a text is left out. Each follows "since" in the log.
UNANNOTATED = "nobody has annotated them"
SKIPPED = "their annotator skipped them"
REJECTED = "their `answer` is 'reject'"
UNANSWERED = "they have no answer"
DISPUTED = "their annotators disagree"

Values = tuple[Any, ...]  # One annotator's labels, spans or translations, sorted.


class Kind(enum.Flag):
    """What an answer can be used as. Numbers count as labels."""

    LABELS = enum.auto()
    TEXTS = enum.auto()
    SPANS = enum.auto()


class Answer(NamedTuple):
    kind: Kind
    values: list[Any]  # Strings and numbers, or spans in a form that `parse_span` takes.


class Annotation(NamedTuple):
    """One person's work on one text.

    Attributes:
        answers: They are under the names of their questions.
        is_final: A reviewer has chosen it, so it wins over the others.
        is_rejected: The person says that these answers are wrong.
        is_partial: Its spans are right, but the text may have more.
        may_be_unread: The tool also writes it, without answers, if the person never saw the text.
        proposal: The one label that the person was asked about, with yes or no.
    """

    answers: dict[str, Answer]
    is_final: bool = False
    is_rejected: bool = False
    is_partial: bool = False
    proposal: str | None = None
    may_be_unread: bool = False

    def values_of(self, question: str) -> list[Any]:
        answer = self.answers.get(question)
        return answer.values if answer else []


class Item(NamedTuple):
    """One record of an export.

    Attributes:
        fields: The values that an option can name as a column.
        text_names: Those of the fields that may be the text.
        key: Records with the same key and texts are the same item. None makes it one of its own.
        why_empty: The reason to leave it out, if it has no annotations.
    """

    line: int
    fields: Record
    text_names: list[str]
    annotations: list[Annotation]
    key: str | None = None
    why_empty: str = UNANNOTATED


class Vote(NamedTuple):
    annotation: Annotation
    values: Values


class Ballot(NamedTuple):
    """All votes on one item. `item` is the first of its records."""

    item: Item
    texts: tuple[str, ...]
    votes: list[Vote]
    place: Line


class Verdict(NamedTuple):
    values: Values
    left_out: str | None = None  # Why the item is left out, or None if it is kept.


Rule = Callable[[list[Values]], Values | None]  # It joins several answers, or gives None.


def verdict_of(ballot: Ballot, rule: Rule, may_be_empty: bool) -> Verdict:
    """Returns the one answer of an item, or the reason to leave the item out.

    The votes on each proposed label are settled apart by `rule`, and the results are joined.
    Unless an answer `may_be_empty`, an annotator who gave none has no say.
    """
    if not ballot.votes:
        return Verdict((), ballot.item.why_empty)
    votes = [vote for vote in ballot.votes if vote.annotation.is_final] or ballot.votes
    votes = [vote for vote in votes if vote.values or not vote.annotation.may_be_unread] or votes
    by_proposal = collections.defaultdict(list)
    for vote in votes:
        if vote.values or may_be_empty or vote.annotation.is_rejected:
            by_proposal[vote.annotation.proposal].append(vote)
    if not by_proposal:
        return Verdict((), UNANSWERED)
    verdicts = [_settled(proposal_votes, rule) for proposal_votes in by_proposal.values()]
    standing = [verdict.values for verdict in verdicts if verdict.left_out is None]
    if not standing:
        return verdicts[0]
    return Verdict(union(standing))


def _settled(votes: list[Vote], rule: Rule) -> Verdict:
    """Joins the accepting votes by `rule`, provided that they outnumber the rejecting ones."""
    accepted = [vote.values for vote in votes if not vote.annotation.is_rejected]
    num_rejected = len(votes) - len(accepted)
    if num_rejected > len(accepted):
        return Verdict((), REJECTED)
    values = rule(accepted)
    if values is None or num_rejected == len(accepted):
        return Verdict((), DISPUTED)
    return Verdict(values)


def majority(answers: list[Values]) -> Values | None:
    """Returns the answer that more than half have given."""
    values, count = collections.Counter(answers).most_common(1)[0]
    return values if count > len(answers) / 2 else None


def mean(answers: list[Values]) -> Values | None:
    """Returns the mean of differing numbers. Other answers are left to the majority."""
    if len(set(answers)) > 1:
        try:
            return (repr(statistics.fmean(float(number) for (number,) in answers)),)
        except ValueError:
            pass
    return majority(answers)


def union(answers: list[Values]) -> Values:
    """Returns every distinct value of the answers."""
    return tuple(sorted(set().union(*answers)))
