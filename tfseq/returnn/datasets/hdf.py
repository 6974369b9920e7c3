"""RETURNN's HDFDataset."""

import dataclasses

from tfseq.data.ordered import Corpus
from tfseq.formats.arrays import ArrayFile
from tfseq.sources.arrays import Arrays
from tfseq.sources.base import DataDict, register_source


@register_source("HDFDataset")
@dataclasses.dataclass(eq=False, kw_only=True)
class HDFDataset(Arrays):
    """Arrays with RETURNN's defaults: it trains on all sequences, in the order of the files."""

    limits_dev = True

    @classmethod
    def can_split(cls, train: DataDict) -> bool:
        return train.get("held_out") is not None

    def shuffles(self, corpus: Corpus) -> bool:
        """The files' order is kept only where RETURNN could run the config, and it does no harm."""
        has_options_of_tfseq = self.normalize or self.labels or self.held_out or self.subset
        if has_options_of_tfseq or not ArrayFile(self.paths()[0]).is_hdf:
            return True
        if "classes" in self.fields():
            return corpus.is_grouped_by("classes")
        return any(corpus.is_grouped_by(key) for key in self.fields() if key != "data")
