"""The special tokens that a tokenizer puts around a text, or a pair of texts."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from tfseq.core.errors import DataError, show


@dataclasses.dataclass(frozen=True)
class Frame:
    """A text is `before` A `after`, and a pair is `before` A `between` B `after`.

    Attributes:
        typed: Whether B and what follows it have the token type 1. Otherwise all types are 0.
        takes_pairs: False if the tokenizer frames pairs in any other way.
    """

    before: list[int]
    between: list[int]
    after: list[int]
    typed: bool
    takes_pairs: bool = True


def bert_frame(cls: int, sep: int) -> Frame:
    """Returns the frame [CLS] A [SEP] B [SEP]."""
    return Frame([cls], [sep], [sep], typed=True)


def roberta_frame(cls: int, sep: int) -> Frame:
    """Returns the frame <s> A </s> </s> B </s>."""
    return Frame([cls], [sep, sep], [sep], typed=False)


def read_frame(place: str, processor: Mapping[str, Any] | None) -> Frame:
    """Reads the `post_processor` of tokenizer.json."""
    steps: list[Any] = []
    if processor and processor["type"] == "Sequence":
        steps = processor["processors"]
    elif processor:
        steps = [processor]
    steps = [step for step in steps if step["type"] != "ByteLevel"]  # That only moves offsets.
    kinds = [step["type"] for step in steps]
    if not steps:
        return Frame([], [], [], typed=True)
    if kinds == ["BertProcessing"]:
        return bert_frame(_id_of(steps[0], "cls"), _id_of(steps[0], "sep"))
    if kinds == ["RobertaProcessing"]:
        return roberta_frame(_id_of(steps[0], "cls"), _id_of(steps[0], "sep"))
    if kinds == ["TemplateProcessing"]:
        return _template_frame(place, steps[0])
    problem = f"post_processor is {show(kinds)}, which tfseq cannot compute"
    raise DataError(place, f"{problem}; those of BERT and RoBERTa work, and templates")


def _id_of(step: Mapping[str, Any], role: str) -> int:
    _spelling, token_id = step[role]
    return token_id


def _template_frame(place: str, template: Mapping[str, Any]) -> Frame:
    """Reads a template, which lists the tokens of a single text and of a pair one by one."""
    single, single_types = _expanded(template, "single")
    if single.count("A") != 1 or any(single_types):
        problem = "post_processor must hold a single text once, with the token type 0"
        raise DataError(place, f"{problem}; use a model with such a template")
    before = single[: single.index("A")]
    after = single[single.index("A") + 1 :]

    pair, pair_types = _expanded(template, "pair")
    second = len(pair) - len(after) - 1  # Where B stands, if the pair ends as a single text does.
    between = pair[len(before) + 1 : second]
    typed = any(pair_types)
    usual_types = [0] * second + [1] * (len(after) + 1)
    has_usual_ids = pair == [*before, "A", *between, "B", *after]
    has_usual_types = not typed or pair_types == usual_types
    if not (has_usual_ids and has_usual_types):
        return Frame(before, [], after, typed=False, takes_pairs=False)
    return Frame(before, between, after, typed)


def _expanded(template: Mapping[str, Any], name: str) -> tuple[list[Any], list[int]]:
    """Returns a template's ids, with "A" and "B" for the texts, and the token type of each."""
    ids = []
    types = []
    for item in template[name]:
        if "Sequence" in item:
            part = item["Sequence"]
            part_ids = [part["id"]]
        else:
            part = item["SpecialToken"]
            part_ids = template["special_tokens"][part["id"]]["ids"]
        ids += part_ids
        types += [part["type_id"]] * len(part_ids)
    return ids, types
