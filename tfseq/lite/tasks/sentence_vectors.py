"""One vector per text, on LiteRT."""

from tfseq.answers.sentence_vectors import SentenceVectorAnswerer
from tfseq.lite.predictor import LITE_PREDICTORS
from tfseq.lite.whole_text import Finish, LiteWholeText


@LITE_PREDICTORS.register("sentence_vectors")
class LiteSentenceVectors(SentenceVectorAnswerer, LiteWholeText):
    """Every signature gives vectors, as it does for an encoder without a head."""

    def functions(self) -> dict[str, Finish]:
        return {}
