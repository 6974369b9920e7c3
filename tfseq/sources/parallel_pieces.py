"""Pairs of texts for a pretrained model that turns one into the other."""

import dataclasses

from tfseq.core.errors import ConfigError
from tfseq.data.cache import Cache
from tfseq.data.dataset import Batching
from tfseq.preprocess.base import Preprocessor
from tfseq.preprocess.sentences import SentenceSplitter
from tfseq.preprocess.translation import PromptedTranslation
from tfseq.sources.base import DataDicts, Start, register_source
from tfseq.sources.parallel import ParallelText
from tfseq.sources.parallel_corpus import SIDES

_CHARACTERS_PER_PIECE = 4  # About so many, in English.


@register_source("ParallelPieces")
@dataclasses.dataclass(eq=False, kw_only=True)
class ParallelPieces(ParallelText):
    """Is ParallelText in the pieces of the pretrained model, whose prompt begins each source.

    It needs no data at all, and a run can then only take the model as it is.
    """

    units = dict.fromkeys(SIDES, ("piece",))
    pieces = True
    table_class = "ParallelPieces"

    @classmethod
    def complete(cls, dicts: DataDicts) -> DataDicts:
        """Leaves out the data sets that have no file, since none is needed."""

        def has_files(key: str, all_dicts: DataDicts) -> bool:
            return any(all_dicts[key].get(option) for option in cls.path_options)

        if not has_files("train", dicts):  # Without data, nothing can be held out.
            dicts = dicts | {"train": dicts["train"] | {"held_out": 0}}
        completed = super().complete(dicts)
        return {
            key: x for key, x in completed.items() if key == "train" or has_files(key, completed)
        }

    @property
    def uses_pretrained(self) -> bool:
        return True

    @property
    def has_data(self) -> bool:
        return bool(self.path or self.source or self.target)

    def check(self, batching: Batching, carries_state: bool) -> None:
        for name in self.option_roles.training:
            if getattr(self, name):
                problem = "does not go with a pretrained model's pieces; remove it"
                raise ConfigError(f"{batching.key}.{name}", problem)
        if self.has_data:
            super().check(batching, carries_state)

    def fit(self, cache: Cache, start: Start) -> Preprocessor:
        framing = start.pretrained_framing()
        vocabularies = dict.fromkeys(SIDES, start.vocabularies["data"])
        # Without data, a text stays whole up to about the length that the model knows.
        whole_texts = SentenceSplitter(passage_length=_CHARACTERS_PER_PIECE * framing.max_length)
        preprocessor = PromptedTranslation(
            vocabularies=vocabularies, prompt=framing.prompt, sentence_splitter=whole_texts
        )
        return self.fitted_to_files(preprocessor, cache) if self.has_data else preprocessor
