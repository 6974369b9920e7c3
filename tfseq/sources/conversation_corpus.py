"""Keeps conversations in the cache: as they were read, and as ids with their answers marked."""

import itertools
import json
from collections.abc import Iterator
from typing import Any

import numpy as np

from tfseq.core.errors import DataError, Line
from tfseq.core.structs import NO_TARGET, Batch
from tfseq.data.buckets import Sequences
from tfseq.data.cache import Cache, Entry, Writer
from tfseq.data.fingerprints import fingerprint_texts
from tfseq.data.streams import language_batch
from tfseq.formats.conversation_file import ConversationFile
from tfseq.formats.conversations import Conversation, is_learned
from tfseq.preprocess.chat_template import ChatTemplate
from tfseq.preprocess.running_text import RunningText
from tfseq.sources.split import Part

_BLOCK = 1024  # The conversations that are handled at a time.


class EncodedConversations:
    """R sequences. Each is a conversation, or a part of one; see `ChatTemplate.rows`.

    Attributes:
        conversations: The number [R] of each one's conversation.
        lengths: The steps [R] that the network takes for each.
        num_targets: How many [R] of those predict a symbol of an answer.
    """

    def __init__(self, entry: Entry) -> None:
        self.digest = entry.digest
        self.conversations = entry.arrays["conversations"]
        self.lengths = entry.arrays["lengths"]
        self.num_targets = entry.arrays["num_targets"]
        starts = np.concatenate([[0], np.cumsum(self.lengths)])
        self._inputs = Sequences(entry.arrays["inputs"], starts)
        self._targets = Sequences(entry.arrays["targets"], starts)

    def batch(self, chosen: np.ndarray) -> Batch:
        inputs, lengths = self._inputs.padded(chosen)
        targets, _ = self._targets.padded(chosen)
        return language_batch(inputs, targets, lengths, np.arange(inputs.shape[1]) == 0)


class ConversationCorpus:
    """The N conversations of some files. `options` are all else that their reading depends on."""

    def __init__(self, files: list[ConversationFile], options: list[Any], cache: Cache) -> None:
        self.files = files
        self._cache = cache
        paths = [file.table.path for file in files]
        recipe = [
            "conversations",
            options,
            [file.keys for file in files],
            [repr(file.table) for file in files],
        ]
        self._entry = cache.get(paths, recipe, self._write)
        self.digest = self._entry.digest

    def fingerprints(self) -> np.ndarray:
        """Returns uint64 [N]. Conversations that ask the same are copies, whatever the answers."""
        return self._entry.arrays["fingerprints"]

    def text(self, part: Part) -> np.ndarray:
        """Returns the messages of a part, with a line feed after each, as uint8."""
        lines = []
        for number in np.flatnonzero(part.chosen).tolist():
            lines += [message["content"] + "\n" for message in self._conversation(number)]
        return np.frombuffer("".join(lines).encode(), np.uint8)

    def encoded(self, preprocessor: RunningText) -> EncodedConversations:
        def write(writer: Writer) -> dict[str, Any]:
            vocabulary = preprocessor.vocabularies["data"]
            template = ChatTemplate(preprocessor.chat, vocabulary.id_lists, vocabulary.symbols)
            count = len(self.fingerprints())
            for first in range(0, count, _BLOCK):
                numbers = range(first, min(first + _BLOCK, count))
                self._encode_block(numbers, template, preprocessor, writer)
            return {}

        recipe = ["encoded conversations", self.digest, preprocessor.digest()]
        return EncodedConversations(self._cache.get([], recipe, write))

    def _encode_block(
        self, numbers: range, template: ChatTemplate, preprocessor: RunningText, writer: Writer
    ) -> None:
        rows = []
        for number in numbers:
            of_conversation = template.rows(self._conversation(number), self._place(number))
            rows += [(number, row) for row in of_conversation]
        encoded = iter(template.encode([segment.text for _, row in rows for segment in row]))
        for number, row in rows:
            parts = list(itertools.islice(encoded, len(row)))
            parts[0] = preprocessor.context.opening(preprocessor.context.without_start(parts[0]))
            ids = np.concatenate(parts).astype(np.int32)
            is_answer = np.repeat([segment.is_answer for segment in row], list(map(len, parts)))
            if ids.min() < 0:
                problem = "holds a symbol that the model's vocabulary lacks; remove it"
                raise DataError(self._place(number), problem)
            writer.append("inputs", ids[:-1])
            writer.append("targets", np.where(is_answer, ids, NO_TARGET)[1:].astype(np.int32))
            writer.append("conversations", np.array([number]))
            writer.append("lengths", np.array([len(ids) - 1]))
            writer.append("num_targets", np.array([is_answer.sum()]))

    def _conversation(self, number: int) -> Conversation:
        start, end = self._entry.arrays["starts"][number : number + 2]
        return json.loads(self._entry.arrays["json"][start:end].tobytes())

    def _place(self, number: int) -> Line:
        file, line = self._entry.arrays["places"][2 * number : 2 * number + 2].tolist()
        return Line(self.files[file].table.path, line)

    def _rows(self) -> Iterator[tuple[int, int, Conversation]]:
        """Yields each conversation after the numbers of its file and of its line."""
        for number, file in enumerate(self.files):
            for row, conversation in file.rows():
                yield number, row.number, conversation

    def _write(self, writer: Writer) -> dict[str, Any]:
        size = 0
        writer.append("starts", np.zeros(1, np.int64))
        rows = self._rows()
        while block := list(itertools.islice(rows, _BLOCK)):
            stored = [json.dumps(messages).encode() for _, _, messages in block]
            ends = size + np.cumsum(list(map(len, stored)))
            size = int(ends[-1])
            writer.append("json", np.frombuffer(b"".join(stored), np.uint8))
            writer.append("starts", ends)
            writer.append("places", np.array([row[:2] for row in block]).ravel())
            asked = [_asked(messages) for _, _, messages in block]
            writer.append("fingerprints", fingerprint_texts(asked).fingerprints)
        return {}


def _asked(messages: Conversation) -> bytes:
    return "\n".join(x["content"] for x in messages if not is_learned(x)).encode()
