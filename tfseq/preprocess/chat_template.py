"""Turns conversations into ids by a model's chat template, which runs in Jinja's sandbox.

A message may spell a control token, such as <|im_end|>. That must stay text, or the message could
end its own turn and speak for another role. So before the template runs, each such spelling gets a
_BREAK after its first character. The result is cut at the breaks, and the parts are encoded apart.
Only the template's own tokens are then whole.
"""

import functools
import itertools
import json
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from tfseq.core.errors import DataError, Place, show
from tfseq.formats.conversations import Conversation, is_learned
from tfseq.preprocess.chat_format import ChatFormat

Encode = Callable[[list[bytes]], list[list[int]]]  # It gives the ids of each text.

_BREAK = "\ud800"  # This is half of a surrogate pair, which the readers let into no message.
_GENERATION_TAG = re.compile(r"(\{%[-+]?\s*)(end)?generation(\s*[-+]?%\})")
_PROBE = [{"role": "user", "content": "?"}, {"role": "assistant", "content": "\ue000"}]


class Segment(NamedTuple):
    """A part of a rendered conversation."""

    text: str
    is_answer: bool


class ChatTemplate:
    """Renders as `transformers` does, except that a template gets no clock and no tools.

    Args:
        symbols: The bytes that each id stands for.
    """

    def __init__(self, chat: ChatFormat, encode: Encode, symbols: Sequence[bytes]) -> None:
        self._chat = chat
        self._encode = encode
        self._symbols = symbols
        self._template = _compiled(chat.template or "")
        self._controls = tuple(chat.control_tokens)
        self._first_letters = re.compile("|".join({re.escape(x[0]) for x in self._controls}))
        self._beginnings = {token[:n] for token in self._controls for n in range(1, len(token))}
        self._longest = max(map(len, self._controls), default=0)

    @functools.cached_property
    def end_ids(self) -> list[int]:
        """The model's end symbols, and the control token that the template puts after an answer."""
        after_answer = self._render(_PROBE, False, "the chat template").rpartition("\ue000")[2]
        closing = [token for token in self._controls if after_answer.lstrip().startswith(token)]
        ids = [int(row[0]) for row in self.encode(closing) if len(row) == 1]
        return list(dict.fromkeys([*self._chat.end_ids, *ids]))

    def prompt(self, messages: Conversation, place: Place) -> str:
        """Returns the text after which the model writes its answer, for `encode`."""
        return self._render(self._protected(messages, place), True, place)

    def rows(self, messages: Conversation, place: Place) -> list[list[Segment]]:
        """Returns the sequences in which each answer follows just what its `prompt` would be.

        That is usually one. But some templates rewrite the earlier answers of a conversation.
        """
        protected = self._protected(messages, place)
        rows: list[list[Segment]] = []
        so_far = ""  # The text of the last row.
        for number, message in enumerate(messages):
            if number == 0 or not is_learned(message):
                continue
            prompt = self._render(protected[:number], True, place)
            answered = self._render(protected[: number + 1], False, place)
            if not answered.startswith(prompt):
                problem = "the chat template writes an answer otherwise than it asks for one"
                fix = "name a file with another template"
                raise DataError(place, f"{problem}; {fix}", setting="chat_template")
            answer = self._up_to_its_end(answered[len(prompt) :])
            if not rows or not prompt.startswith(so_far):
                rows.append([])
                so_far = ""
            rows[-1] += [Segment(prompt[len(so_far) :], False), Segment(answer, True)]
            so_far = prompt + answer
        return rows

    def encode(self, texts: Sequence[str]) -> list[np.ndarray]:
        """Returns the ids of rendered texts."""
        if not texts:
            return []
        parts = [text.split(_BREAK) for text in texts]
        encoded = iter(self._encode([part.encode() for row in parts for part in row]))
        by_text = (itertools.chain(*itertools.islice(encoded, len(row))) for row in parts)
        return [np.fromiter(ids, np.int32) for ids in by_text]

    def _up_to_its_end(self, answer: str) -> str:
        """Cuts after the first end symbol, since the model stops there. Without any, adds one."""
        ends = [self._symbols[number].decode(errors="replace") for number in self.end_ids]
        places = [answer.index(end) + len(end) for end in ends if end in answer]
        if places:
            return answer[: min(places)]
        return answer + ends[0]

    def _protected(self, messages: Conversation, place: Place) -> Conversation:
        return [
            {"role": message["role"], "content": self._with_breaks(message["content"], place)}
            for message in messages
        ]

    def _with_breaks(self, text: str, place: Place) -> str:
        """A text that ends in the beginning of a token is broken too, as the next may go on."""
        if not self._controls:
            return text
        end = len(text.rstrip())  # A template may trim it.

        def broken(letter: re.Match[str]) -> str:
            if letter[0] in self._controls:
                problem = f"holds {show(letter[0])}, which is one of the model's control tokens"
                raise DataError(place, f"{problem}; remove it")
            start = letter.start()
            may_go_on = end - start < self._longest and text[start:end] in self._beginnings
            if may_go_on or text.startswith(self._controls, start):
                return letter[0] + _BREAK
            return letter[0]

        return self._first_letters.sub(broken, text)

    def _render(self, messages: Conversation, asks: bool, place: Place) -> str:
        variables = {"tools": None, "documents": None, **self._chat.named_tokens}
        try:
            return self._template.render(variables, messages=messages, add_generation_prompt=asks)
        except Exception as error:  # A template is a program, and may fail in any way.
            fix = "change the messages, or train with another `chat_template`"
            raise DataError(
                place, f"the chat template fails with {show(str(error), 200)}; {fix}"
            ) from None


def _compiled(source: str) -> Any:
    import jinja2.sandbox  # Few runs need it.

    environment = jinja2.sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.filters["tojson"] = functools.partial(json.dumps, ensure_ascii=False)
    environment.globals["raise_exception"] = _raise
    # The tag `generation` only marks the answers, which `rows` finds without it.
    source = _GENERATION_TAG.sub(
        lambda tag: tag[1] + ("endif" if tag[2] else "if true") + tag[3], source
    )
    try:
        return environment.from_string(source)
    except jinja2.TemplateSyntaxError as error:
        problem = f"line {error.lineno} is no valid Jinja ({error.message})"
        fix = "name a file with another template"
        raise DataError("the chat template", f"{problem}; {fix}", setting="chat_template") from None


def _raise(message: str) -> NoReturn:
    raise ValueError(message)
