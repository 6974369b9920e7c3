"""Scores texts with a language model, samples from it, and completes prompts."""

import dataclasses
import functools
import math
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from tfseq.answers.completer import Completer, TextFacts
from tfseq.answers.flags import LanguageModelFlags
from tfseq.answers.generation import Continuation, Ending, Spelling, Steps
from tfseq.answers.prompts import Prompt, prompt_of_object, prompts_in_files
from tfseq.core.errors import ConfigError, DataError, Line, advice, flag, show
from tfseq.core.logs import log
from tfseq.core.options import check_options
from tfseq.formats.files import STDIN
from tfseq.formats.text import read_lines
from tfseq.formats.texts import input_files
from tfseq.serving.answerer import Answerer, strings
from tfseq.serving.batches import RowTooLong, in_batches
from tfseq.serving.flags import Flags
from tfseq.serving.outputs import Answer, plain, tab_separated
from tfseq.serving.padding import Arrays
from tfseq.serving.text_input import Inputs, TextInput

# The inputs [B] of the signature "sample" beside the text. Each is also a flag.
SAMPLE_INPUTS = {
    "length": np.int32,
    "temperature": np.float32,
    "top_k": np.int32,
    "top_p": np.float32,
    "seed": np.int64,
}

_WRITING_FLAGS = ("prompt", *SAMPLE_INPUTS, "generate", "chat", "system", "stop")
_INPUT_FLAGS = [field.name for field in dataclasses.fields(Flags) if field.name != "jsonl"]
_THE_PROMPT = "the prompt"  # The place of --prompt.
_WHOLE_SAMPLE = "the prompt with its continuation"


class LanguageModelAnswerer(Answerer):
    """A sample is a prompt with just `length` more symbols. A completion ends by itself."""

    flags = LanguageModelFlags

    # What a runtime defines.

    @property
    def steps(self) -> Steps:
        raise NotImplementedError

    @property
    def max_steps(self) -> int:
        """The most symbols that the layers can read of one text."""
        raise NotImplementedError

    def normalized_prompt(self, prompt: bytes) -> bytes:
        """Returns a prompt as a sample begins with it: `Vocabulary.decode` without further ids."""
        raise NotImplementedError

    # The command, and `Run.predict`.

    @functools.cached_property
    def text_input(self) -> TextInput:
        return TextInput(self.preprocessor.input_format, finds_tables=False, takes_tokens=True)

    def read(self, flags: LanguageModelFlags, path: Path) -> Inputs:
        """With --score it yields texts, and else each as a Prompt."""
        self._check_flags(flags, path)
        if flags.score:
            yield from self._texts_to_score(flags, path)
        elif flags.prompt or not self._completes(flags):
            yield _THE_PROMPT, Prompt(_THE_PROMPT, os.fsencode(flags.prompt))
        else:
            for prompt in prompts_in_files(self.text_input, flags, path):
                yield prompt.place, prompt

    def predict(
        self, flags: LanguageModelFlags, inputs: Iterable[Any], batch_size: int
    ) -> Iterator[Answer]:
        if flags.score:
            return self._noting_impossible(self._scores(inputs, batch_size))
        if self._completes(flags):
            return map(_answer_of, self.completer.completions(flags, inputs, batch_size))
        return ({"text": self.continuation(flags)} for _ in inputs)

    def line(self, flags: LanguageModelFlags, value: Any, answer: Answer) -> bytes:
        if flags.score:
            return tab_separated([answer["log_prob"]]) + b"\t" + value.replace(b"\n", rb"\n")
        if not self._completes(flags):
            return answer["text"]
        return answer["text"].encode() if flags.prompt else tab_separated([answer["text"]])

    def streams(
        self, flags: LanguageModelFlags, path: Path, is_typed: bool
    ) -> Iterator[Iterator[str]] | None:
        reads_input = self._completes(flags) and not flags.prompt
        if flags.score or (reads_input and not is_typed):
            return None
        return (self._stream(flags, prompt) for _, prompt in self.read(flags, path))

    def answers(
        self, flags: LanguageModelFlags, inputs: Inputs, batch_size: int
    ) -> Iterator[Answer]:
        """Yields completions where the command would, and else the `log_prob` of each text."""
        if not flags.score and self._completes(flags):
            self._check_flags(flags, Path())
            prompts = (prompt_of_object(self.text_input, item, place) for place, item in inputs)
            return self.predict(flags, prompts, batch_size)
        self._check_flags(
            dataclasses.replace(flags, score=True, generate=flags.generate or None), STDIN
        )
        texts = self.text_input.from_objects(inputs)
        if flags.score:
            return self.predict(flags, texts, batch_size)
        return self.default_outputs(texts, batch_size)

    def for_file(self, options: dict[str, Any]) -> dict[str, Any]:
        if self.preprocessor.chat.is_default or options.keys() & {"generate", "chat", "system"}:
            return options
        return options | {"score": True}

    def _completes(self, flags: LanguageModelFlags) -> bool:
        if flags.generate is None and self.preprocessor.chat.is_default:
            return True
        return flags.asks_for_completions()

    def _check_flags(self, flags: LanguageModelFlags, path: Path) -> None:
        """Refuses the flags that do nothing in what the others ask for."""
        defaults = LanguageModelFlags()
        writing = [x for x in _WRITING_FLAGS if getattr(flags, x) != getattr(defaults, x)]
        reading = [name for name in _INPUT_FLAGS if getattr(flags, name) is not None]
        if path != STDIN:
            reading.insert(0, "input")
        if flags.score:
            if writing:
                fixes = ("remove it, or remove --score", "remove it, or call generate")
                raise ConfigError(flag(writing[0]), advice("is for sampling", *fixes))
        elif flags.generate is False and (flags.chat or flags.system is not None):
            raise ConfigError(flag("generate"), "is turned off, but a chat needs it; remove that")
        elif flags.chat is False and flags.system is not None:
            raise ConfigError(flag("system"), "needs the chat template; remove one of the two")
        elif reading and not self._completes(flags):
            problem = "needs --score, or --generate to complete each input"
            raise ConfigError(flag(reading[0]), f"{problem}; to continue one text, use --prompt")
        elif reading and flags.prompt:
            raise ConfigError(flag("prompt"), "takes the place of other inputs; remove it")

    # Scores.

    def score(self, inputs: Inputs, batch_size: int) -> Iterator[Answer]:
        """Yields what --score --jsonl prints for each of some Python objects, for `Run.score`."""
        for _, answer in self._scores(self.text_input.from_objects(inputs), batch_size):
            yield answer

    def _texts_to_score(self, flags: LanguageModelFlags, path: Path) -> Inputs:
        if self.text_input.kind_of_input(flags, path) != "text":
            yield from self.text_input.from_file(flags, path)
            return
        for file in input_files(path):  # Lines are read as bytes, since a byte model takes any.
            lines = read_lines(file, self.preprocessor.input_format.encoding)
            for number, line in enumerate(lines, 1):
                yield Line(file, number), line

    def _scores(self, texts: Iterable[bytes], batch_size: int) -> Iterator[tuple[bytes, Answer]]:
        """Yields each text with its `log_prob`, `tokens` and `token_log_probs`."""

        def run(batch: list[bytes]) -> Iterator[tuple[bytes, Answer]]:
            arrays = self.ask("token_scores", {"text": strings(*batch)})
            for row, text in enumerate(batch):
                length = arrays["length"][row]
                tokens = arrays["token_bytes"][row, :length]
                self._note_sliding("a text", length)
                answer = {
                    "log_prob": plain(arrays["log_prob"][row]),
                    "tokens": [token.decode(errors="backslashreplace") for token in tokens],
                    "token_log_probs": plain(arrays["token_log_probs"][row, :length]),
                }
                yield text, answer

        return in_batches(run, texts, batch_size, len)

    def _noting_impossible(self, scores: Iterable[tuple[bytes, Answer]]) -> Iterator[Answer]:
        """Yields each answer, and then warns of the texts that the vocabulary cannot spell."""
        num_impossible = 0
        first_impossible = b""
        for text, answer in scores:
            if answer["log_prob"] == -math.inf:
                num_impossible += 1
                first_impossible = first_impossible or text
            yield answer
        if num_impossible:
            problem = f"{num_impossible} lines hold a symbol outside the vocabulary, and score -inf"
            log.warning(f"{problem}; the first is {show(first_impossible)}")

    # Samples and completions.

    @functools.cached_property
    def completer(self) -> Completer:
        vocabulary = self.vocabularies["data"]
        spelling = Spelling(vocabulary.symbols, vocabulary.separator, vocabulary.end_id)
        preprocessor = self.preprocessor
        facts = TextFacts(
            vocabulary.id_lists, spelling, preprocessor.context, preprocessor.chat, self.max_steps
        )
        return Completer(self.steps, facts)

    def sample(self, **options: Any) -> str:
        """Samples with the checked `options` of its flags, for `Run.sample`."""
        flags = LanguageModelFlags(**check_options(LanguageModelFlags, options, ""))
        return self.continuation(flags).decode(errors="replace")

    def stream(self, flags: LanguageModelFlags, item: Any) -> Iterator[str]:
        """Returns the parts of the completion of one Python object, for `Run.stream`."""
        self._check_flags(flags, STDIN)
        return self._stream(flags, prompt_of_object(self.text_input, item, _THE_PROMPT))

    def continuation(self, flags: LanguageModelFlags) -> bytes:
        """Returns the prompt with its continuation."""
        if flags.stop:
            row = self._stepwise_sample(flags)
            self.completer.generator.finish([row])
            return bytes(row.text)
        self._prompt_ids(flags)
        request = sample_request(strings(os.fsencode(flags.prompt)), flags)
        try:
            return self.ask("sample", request)["text_bytes"][0]
        except RowTooLong as error:
            raise DataError(_WHOLE_SAMPLE, error.problem) from None

    def _stream(self, flags: LanguageModelFlags, prompt: Prompt) -> Iterator[str]:
        if self._completes(flags):
            return self.completer.stream(self.completer.completion(flags, prompt))
        return self.completer.generator.stream(self._stepwise_sample(flags))

    def _stepwise_sample(self, flags: LanguageModelFlags) -> Continuation:
        """Returns the text of `continuation` as one that can be watched, and stopped."""
        ids = self._prompt_ids(flags)
        if not self.preprocessor.max_length and len(ids) + flags.length > self.max_steps:
            problem = f"has {len(ids) + flags.length:,} steps, and the model takes"
            raise DataError(_WHOLE_SAMPLE, f"{problem} {self.max_steps:,}; lower the length")
        head = self.normalized_prompt(os.fsencode(flags.prompt))
        ending = Ending(flags.length, stop_strings=flags.stop_strings())
        return self.completer.sample(ids, flags.control(False), flags.seed or 0, ending, head)

    def _prompt_ids(self, flags: LanguageModelFlags) -> np.ndarray:
        ids = self.completer.known_ids(os.fsencode(flags.prompt), _THE_PROMPT)
        self._note_sliding(_WHOLE_SAMPLE, len(ids) + flags.length)
        return ids

    def _note_sliding(self, subject: str, length: int) -> None:
        """Logs a line if a text of `length` pieces exceeds a pretrained model's window."""
        context = self.preprocessor.context
        if context.first_seen(length - 1):
            problem = f"{subject} has {length:,} pieces, and the model sees {context.room:,}"
            log.info(f"{problem}, so its window slides on by {context.stride:,} at a time")


def _answer_of(row: Continuation) -> Answer:
    return {"text": row.text.decode(errors="replace"), "finish_reason": row.finish_reason}


def sample_request(text: np.ndarray, flags: LanguageModelFlags) -> Arrays:
    """Returns the inputs of "sample" for prompts [B], with the same controls in every row."""
    values = {"length": flags.length, "seed": flags.seed or 0, **flags.control(False)._asdict()}
    request = {"text": text}
    for name, dtype in SAMPLE_INPUTS.items():
        request[name] = np.full(len(text), values[name], dtype)
    return request
