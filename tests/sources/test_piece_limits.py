"""Each data set of labelled pieces is cut to its own `max_length`."""

import pytest

from tfseq.data.cache import Cache
from tfseq.data.dataset import Batching
from tfseq.preprocess.framing import Framing
from tfseq.preprocess.texts import TextPieces
from tfseq.sources.labelled import LabelledPieces
from tfseq.vocab.closed import ByteVocabulary, LabelVocabulary


@pytest.mark.parametrize("max_length, expected", [(8, 8), (12, 12), (None, 20)])
def test_dev_may_have_another_limit_than_train(tmp_path, max_length, expected):
    path = tmp_path / "dev.tsv"
    path.write_text("text\tlabel\n" + "a text of over twenty letters\tyes\n")
    trained = TextPieces(
        vocabularies={"data": ByteVocabulary(), "classes": LabelVocabulary(["no", "yes"])},
        framing=Framing(before=[1], between=[], after=[2], max_length=20),
        limit=8,
    )
    dev = LabelledPieces(path=str(path), max_length=max_length)
    batch = dev.open(trained, Batching("dev", max_seqs=1), Cache()).batch(0, 0)
    assert batch.lengths["data"].tolist() == [expected]
