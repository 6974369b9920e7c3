"""Completes prompts as the flags ask: it frames them, and says how each is drawn and ends."""

import functools
import hashlib
import os
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from tfseq.answers.flags import LanguageModelFlags
from tfseq.answers.generation import Continuation, Ending, Generator, Spelling, Steps
from tfseq.answers.prompts import Prompt
from tfseq.core.errors import ConfigError, DataError, Place, flag, show
from tfseq.core.logs import log
from tfseq.core.philox import stateless_uniform
from tfseq.network.draws import Control, draw_by_race, draw_by_rank
from tfseq.preprocess.chat_format import ChatFormat
from tfseq.preprocess.chat_template import ChatTemplate, Encode
from tfseq.preprocess.context import Context
from tfseq.serving.batches import in_batches


class TextFacts(NamedTuple):
    """What a language model is, beside its network.

    Attributes:
        max_steps: The most symbols that its layers can read of one text, or of one window.
    """

    encode: Encode
    spelling: Spelling
    context: Context
    chat: ChatFormat
    max_steps: int


class Completer:
    """A completion depends only on its prompt and the flags, and not on the other prompts."""

    def __init__(self, steps: Steps, facts: TextFacts) -> None:
        self._facts = facts
        self.generator = Generator(steps, facts.context)

    def completions(
        self, flags: LanguageModelFlags, prompts: Iterable[Prompt], batch_size: int
    ) -> Iterator[Continuation]:
        """Yields the finished completion of each prompt, in their order."""

        def run(rows: list[Continuation]) -> list[Continuation]:
            self.generator.finish(rows)
            self._note_sliding(rows)
            return rows

        rows = (self.completion(flags, prompt) for prompt in prompts)
        return in_batches(run, rows, batch_size, lambda row: len(row.ids))

    def stream(self, row: Continuation) -> Iterator[str]:
        """Yields the text of a `completion` in parts."""
        yield from self.generator.stream(row)
        self._note_sliding([row])

    def _note_sliding(self, rows: list[Continuation]) -> None:
        context = self._facts.context
        count = sum(context.first_seen(len(row.ids) - 1) > 0 for row in rows)
        if count:
            problem = f"the model sees {context.room:,} pieces, and {count:,} of the texts had more"
            log.info(f"{problem}, so its window slid on by {context.stride:,} at a time")

    def completion(self, flags: LanguageModelFlags, prompt: Prompt) -> Continuation:
        """Returns one that is yet to be generated. It ends at the model's end symbols."""
        facts = self._facts
        length = flags.length
        is_chat = flags.chat
        if is_chat is None:
            is_chat = facts.chat.is_default or flags.system is not None
        if isinstance(prompt.content, bytes) and not is_chat:
            ids = self.known_ids(prompt.content, prompt.place)
            end_ids = self._text_end_ids()
        else:
            ids = self._conversation_ids(flags, prompt)
            end_ids = self._template.end_ids
            if facts.context.window:  # A window that slid on would lose the first messages.
                length = min(length, facts.context.room + 1 - len(ids))

        if facts.context.window is None:
            if len(ids) >= facts.max_steps:
                problem = f"has {len(ids):,} symbols, and the model reads {facts.max_steps:,}"
                raise DataError(prompt.place, f"{problem} with its answer; shorten it")
            length = min(length, facts.max_steps - len(ids))
        # With its ids in the seed, each prompt gets other numbers, wherever it stands in a file.
        digest = hashlib.sha256(ids.astype("<i4").tobytes()).digest()
        rng = np.random.default_rng([flags.seed or 0, *digest[:16]])
        draw = functools.partial(draw_by_race, control=flags.control(is_completion=True), rng=rng)
        return Continuation(
            ids, draw, facts.spelling, Ending(length, end_ids, flags.stop_strings())
        )

    def sample(
        self, ids: np.ndarray, control: Control, seed: int, ending: Ending, head: bytes = b""
    ) -> Continuation:
        """Returns a continuation that draws the symbols which the signature `sample` draws."""
        numbers = iter(stateless_uniform(ending.length, (seed, 0)))

        def draw(logits: np.ndarray) -> int:
            return draw_by_rank(logits, control, float(next(numbers)))

        return Continuation(ids, draw, self._facts.spelling, ending, head)

    def known_ids(self, text: bytes, place: Place) -> np.ndarray:
        ids = np.array(self._facts.encode([text])[0], np.int32)
        if np.any(ids < 0):
            problem = f"{show(os.fsdecode(text))} holds a symbol that the model's vocabulary lacks"
            raise DataError(place, f"{problem}; use only those of the training data")
        return ids

    def _text_end_ids(self) -> list[int]:
        facts = self._facts
        if facts.chat.end_ids:
            return facts.chat.end_ids
        if facts.context.window:  # A pretrained model's start symbol also ends its texts.
            return [facts.context.start_id]
        return [] if facts.spelling.line_end is None else [facts.spelling.line_end]

    @functools.cached_property
    def _template(self) -> ChatTemplate:
        facts = self._facts
        return ChatTemplate(facts.chat, facts.encode, facts.spelling.symbols)

    def _conversation_ids(self, flags: LanguageModelFlags, prompt: Prompt) -> np.ndarray:
        context = self._facts.context
        messages = prompt.content
        if not self._facts.chat.template:
            problem = "needs a chat template, and the model has none; train it on conversations"
            if isinstance(messages, bytes):
                raise ConfigError(flag("chat" if flags.chat else "system"), f"{problem} first")
            raise DataError(prompt.place, f"has messages, which {problem}, or give a plain text")
        if isinstance(messages, bytes):
            messages = [{"role": "user", "content": messages.decode(errors="replace")}]
        elif flags.chat is False:
            raise DataError(prompt.place, "has messages, but chat is turned off; give a plain text")
        if flags.system is not None and messages[0]["role"] != "system":
            system = flags.system.encode(errors="replace").decode()
            messages = [{"role": "system", "content": system}, *messages]

        [ids] = self._template.encode([self._template.prompt(messages, prompt.place)])
        ids = context.without_start(ids)
        if context.window and len(ids) > context.room:  # The model would not see its beginning.
            problem = f"has {len(ids):,} pieces, and the model sees {context.room:,}"
            fix = "shorten it, or train a run with a larger pretrained_opts.context"
            raise DataError(prompt.place, f"{problem}; {fix}")
        return ids
