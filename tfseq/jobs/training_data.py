"""Opens all the data that a run trains and is judged on."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from tfseq.core.logs import log
from tfseq.data.dataset import Dataset
from tfseq.jobs.experiment import Experiment
from tfseq.jobs.loaded_vocabularies import vocabularies_after
from tfseq.jobs.overlap import check_held_out, examples_of, loaded_examples, log_overlap
from tfseq.runs.checkpoint import Checkpoint
from tfseq.runs.trained import Trained
from tfseq.runs.trained_on import TrainedOn, no_examples
from tfseq.vocab.base import Vocabularies


class TrainingData(NamedTuple):
    """All that training reads."""

    vocabularies: Vocabularies
    datasets: dict[str, Dataset]  # By data key.
    whole: Dataset | None  # The data of the refit.
    trained_on: TrainedOn

    def held_out(self) -> dict[str, Dataset]:
        return {key: dataset for key, dataset in self.datasets.items() if key != "train"}


def open_data(
    experiment: Experiment, loaded: Trained | None, checkpoint: Checkpoint | None
) -> TrainingData:
    """A run resumes from its `checkpoint`, or else begins, perhaps from `loaded` weights."""
    settings = experiment.settings
    recorded = None
    if checkpoint and experiment.run:
        recorded = experiment.run.read_trained_on()
        if checkpoint.record["identity"].get("load") or settings.load or settings.pretrained:
            vocabularies = experiment.run.read_vocabularies()
        else:
            vocabularies = experiment.vocabularies()
    elif loaded:
        vocabularies = vocabularies_after(loaded, experiment)
    else:
        vocabularies = experiment.vocabularies()

    datasets = {"train": experiment.dataset("train", vocabularies)}
    seen = no_examples()
    if recorded:
        seen = recorded.loaded
    elif loaded:
        seen = loaded_examples(loaded, experiment, datasets["train"])
    for key in settings.held_out():
        datasets[key] = experiment.dataset(key, vocabularies, seen)
    whole = experiment.refit_data(vocabularies)
    if settings.refit and not whole:
        log.info("there is no refit, since no share of the training data is held out")
    data = TrainingData(vocabularies, datasets, whole, examples_of(seen, datasets["train"], whole))
    check_held_out(data.trained_on, data.held_out())
    for key, dataset in data.held_out().items():
        log_overlap(data.trained_on.until(1, refitted=False), key, dataset)
    return data


def quoted_files(experiment: Experiment) -> Iterator[Path]:
    """Yields the files whose words and texts may come to stand in the run."""
    settings = experiment.settings
    for key in ("train", *settings.held_out()):
        yield from experiment.files(experiment.sources[key])
    if settings.load:
        loaded = Path(settings.load)
        for path in (loaded / "vocabularies.json", loaded):
            if path.is_file():
                yield path
