"""Times fastText's answers to raw texts. It is trained as for the benchmark of accuracy."""

from timing import answer_in_turns, workload
from with_classifiers import fasttext

work = workload()
predict, _ = fasttext(work["train"], work["folder"], seed=1)
answer_in_turns(work, predict)
