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

    limits_dev = True  # As in RETURNN, `max_seq_length` applies to dev too.

    @classmethod
    def can_split(cls, train: DataDict) -> bool:
        """RETURNN trains on all sequences, so a share is held out only on request."""
        return train.get("held_out") is not None

    def shuffles(self, corpus: Corpus) -> bool:
        """Says whether to shuffle the training data, if the config names no order.

        A config that RETURNN could run keeps the files' order, unless that order harms. It does if
        the sequences are grouped by their targets, as when they are sorted by class.
        """
        has_options_of_tfseq = self.normalize or self.labels or self.held_out or self.subset
        if has_options_of_tfseq or not ArrayFile(self.paths()[0]).is_hdf:
            return True
        if "classes" in self.fields():
            return corpus.is_grouped_by("classes")
        return any(corpus.is_grouped_by(key) for key in self.fields() if key != "data")
