"""Prompts with their completions, and conversations. A language model learns only the answers."""

import dataclasses
import functools
import math
from pathlib import Path
from typing import Annotated, Any

import numpy as np

from tfseq.core.errors import DataError
from tfseq.core.logs import log
from tfseq.core.options import Range
from tfseq.core.structs import Cut, Field
from tfseq.data.buckets import Buckets
from tfseq.data.cache import Cache, Writer
from tfseq.data.dataset import Batching, Dataset
from tfseq.formats.conversation_file import ConversationFile
from tfseq.formats.conversation_keys import Wanted
from tfseq.formats.files import find_files
from tfseq.formats.folder_files import without_readmes
from tfseq.formats.table import Column, Separator
from tfseq.formats.text import Encoding, TextFile, read_whole
from tfseq.preprocess.base import Preprocessor
from tfseq.preprocess.chat_format import END_OF_TEXT, START_OF_TEXT, ChatFormat, plain_template
from tfseq.preprocess.chat_template import ChatTemplate
from tfseq.preprocess.input_format import InputFormat
from tfseq.preprocess.running_text import RunningText
from tfseq.sources.base import OptionRoles, Start, register_source
from tfseq.sources.conversation_corpus import ConversationCorpus, EncodedConversations
from tfseq.sources.split import Part, Split
from tfseq.sources.text_files import PieceOption, check_path
from tfseq.vocab.base import Vocabulary
from tfseq.vocab.byte_pieces import BytePieceVocabulary
from tfseq.vocab.closed import ByteVocabulary

_MAX_SHARE_TOO_LONG = 0.1  # The share of the training data that the context may leave out.


@register_source("Completions")
@dataclasses.dataclass(eq=False, kw_only=True)
class Completions(Split, PieceOption):
    """Reads tables and records. Where an option for reading is None, it is detected.

    Its preprocessor is RunningText. The symbols are all 256 bytes, or `subwords` that are learned,
    or a pretrained model's `pieces`.
    """

    task = "language_model"
    most_held_out = 1000  # Each costs a large model about a second.
    object_keys = ("prompt", "completion")
    path_options = ("path", "chat_template")
    option_roles = OptionRoles(
        inherited=("prompt_column", "completion_column", "encoding", "allow"),
        file_format=("separator", "header"),
        training=("subwords", "chat_template"),
        shaping=("pieces",),
        reading=("encoding", "separator"),
        own_in_dev=("allow",),
    )

    path: str | None = None  # A file, a folder or a glob.
    separator: Separator | None = None
    header: bool | None = None
    encoding: Encoding = "utf-8"  # Of files without a byte-order mark.
    prompt_column: Column | None = None
    completion_column: Column | None = None
    chat_template: str | None = None  # A file of Jinja, in place of the model's template.
    subwords: Annotated[int, Range(256, 200_001)] | None = None  # Pieces to use in place of bytes.

    def __post_init__(self) -> None:
        self.units = {"data": ("piece",) if self.pieces else ("byte", "piece")}
        self.refuse_with_pieces(subwords=self.subwords)

    def fields(self) -> dict[str, Field]:
        return dict.fromkeys(["data", "classes"], Field("int32", "data"))

    def cuts(self) -> dict[str, Cut]:
        return {"data": "lines"}

    def check(self, batching: Batching, carries_state: bool) -> None:
        if self.has_data:
            check_path(self.path, batching)
            super().check(batching, carries_state)

    def fit(self, cache: Cache, start: Start) -> Preprocessor:
        if self.pieces:
            preprocessor = start.pretrained_text()
            chat = preprocessor.chat
            template = chat.template or plain_template("\n")
        else:
            vocabulary = self._vocabulary(cache, start.vocabularies.get("data"))
            preprocessor = RunningText(vocabularies=dict.fromkeys(self.fields(), vocabulary))
            chat = ChatFormat(
                named_tokens={"eos_token": END_OF_TEXT},
                control_tokens=[START_OF_TEXT, END_OF_TEXT],
                end_ids=[vocabulary.symbols.index(END_OF_TEXT.encode())],
            )
            template = plain_template(START_OF_TEXT)
        if self.chat_template:
            # Jinja drops the last line feed of a template, so an editor's does no harm.
            template = read_whole(Path(self.chat_template), "utf-8")
        chat = _as_learned(dataclasses.replace(chat, template=template), preprocessor)
        names = {}
        if self.has_data and isinstance(key := self._read(cache).files[0].keys.prompt, str):
            names["text"] = [key]
        input_format = InputFormat(column_names=names)
        return dataclasses.replace(preprocessor, chat=chat, input_format=input_format)

    def _vocabulary(self, cache: Cache, loaded: Vocabulary | None) -> Vocabulary:
        """Returns that of loaded weights if it is of the kind that is wanted, or else a new one."""
        kind = BytePieceVocabulary.kind if self.subwords else ByteVocabulary.kind
        if loaded and loaded.kind == kind and len(loaded) >= len(ByteVocabulary()):
            return loaded
        if not self.subwords:
            return ByteVocabulary()
        size = self.subwords
        corpus = self._read(cache)
        part = self._part(corpus.fingerprints(), None)

        def learn(writer: Writer) -> dict[str, Any]:
            return BytePieceVocabulary.learn(corpus.text(part), size).to_json()

        recipe = ["learned pieces", corpus.digest + part.suffix, size]
        return Vocabulary.from_json(cache.get([], recipe, learn).facts)

    def open(self, preprocessor: Any, batching: Batching, cache: Cache) -> Dataset:
        if not preprocessor.chat.template:
            problem = "holds conversations, but the model has no chat template"
            raise DataError(self.place, f"{problem}; give running text, or train it on these")
        corpus = self._read(cache)
        checks = self.checks(batching.key)
        for file in corpus.files:
            if file.table.doubt:
                checks.report("columns", file.table.doubt, place=file.table.path)
        encoded = corpus.encoded(preprocessor)
        chosen = self._fitting(encoded, preprocessor.max_length, batching)
        # Only conversations that fit are held out, so that dev is scored whole.
        conversations, numbers = np.unique(encoded.conversations[chosen], return_inverse=True)
        part = self._part(corpus.fingerprints()[conversations], batching)
        chosen[chosen] = part.chosen[numbers]
        rows = Part.of(chosen)
        lengths = functools.partial(rows.lengths, encoded.lengths)
        dataset = Buckets(lengths, encoded.batch, encoded.digest + rows.suffix, batching, cache)
        dataset.read_fingerprints = lambda: corpus.fingerprints()[encoded.conversations]
        dataset.formats = [file.about() for file in corpus.files]
        targets = encoded.num_targets[chosen].sum()
        dataset.describe("sequences", f" with {targets:,} symbols of answers{part.note}")
        checks.too_long(dataset.skipped, dataset.examples)
        return dataset

    def _fitting(
        self, encoded: EncodedConversations, context: int | None, batching: Batching
    ) -> np.ndarray:
        """Returns which sequences fit a pretrained model's context, as bool [R].

        Training may go without a few. A score without any would be that of other data.
        """
        fits = encoded.lengths <= (context or math.inf)
        total = len(fits)
        count = total - np.count_nonzero(fits)
        if not count:
            return fits
        problem = f"{count:,} of {total:,} sequences have more than the model's {context:,} pieces"
        fix = "raise pretrained_opts.context, or give shorter ones"
        if count == total:
            raise DataError(self.place, f"{problem}; {fix}")
        if self.subset == "validation":  # The training part has reported them.
            return fits
        if not batching.training or count > _MAX_SHARE_TOO_LONG * total:
            self.checks(batching.key).report("too_long", f"{problem}; {fix}")
        log.warning("%s: %s, and are left out", self.place, problem)
        return fits

    def _part(self, fingerprints: np.ndarray, batching: Batching | None) -> Part:
        return self.part(len(fingerprints), lambda: fingerprints, self.place, batching)

    def _read(self, cache: Cache) -> ConversationCorpus:
        wanted = Wanted(True, self.prompt_column, self.completion_column)
        files = [
            ConversationFile(TextFile(path, self.encoding), wanted, self.separator, self.header)
            for path in without_readmes(find_files(self.place))
        ]
        return ConversationCorpus(files, [self.encoding, wanted], cache)


def _as_learned(chat: ChatFormat, preprocessor: RunningText) -> ChatFormat:
    """Makes the format say all that training does, so that it holds in other programs too."""
    vocabulary = preprocessor.vocabularies["data"]
    template = ChatTemplate(chat, vocabulary.id_lists, vocabulary.symbols)
    chat = dataclasses.replace(chat, end_ids=template.end_ids, is_default=True)
    if not preprocessor.framed:
        return chat
    start = vocabulary.symbols[vocabulary.start_id].decode()
    if template.prompt([{"role": "user", "content": "?"}], "the chat template").startswith(start):
        return chat
    # Jinja drops the line feed after a comment, and the template still begins on a line of its own.
    source = "{{ bos_token }}{# The model always reads this first. #}\n" + str(chat.template)
    named_tokens = chat.named_tokens | {"bos_token": start}
    return dataclasses.replace(chat, template=source, named_tokens=named_tokens)
