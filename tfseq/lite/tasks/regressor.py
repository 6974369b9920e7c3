"""One number per text, on LiteRT."""

from tfseq.answers.regressor import RegressorAnswerer
from tfseq.lite.predictor import LITE_PREDICTORS
from tfseq.lite.whole_text import Finish, LiteWholeText


@LITE_PREDICTORS.register("regressor")
class LiteRegressor(RegressorAnswerer, LiteWholeText):
    """Its graph gives the value in the unit of the training labels."""

    def functions(self) -> dict[str, Finish]:
        return {"serving_default": lambda outputs: {"value": outputs[":scores"][:, 0]}}
